// Holds the frame rate, and measures how well that went.
#ifndef PACE_H
#define PACE_H

#include "pond.h"

enum { MEASURED_FRAMES = 10 * 60 * FRAMES_PER_SECOND };

// Times are in milliseconds. The arrays are rings of the latest frames.
typedef struct {
  double frame_began, frame_due;
  int frames;
  float work[MEASURED_FRAMES], length[MEASURED_FRAMES];
} pace;

void pace_start(pace *self);
// Sleeps until the next frame is due.
void pace_end_frame(pace *self);
// Prints percentiles, which leaves the rings sorted.
void pace_report(pace *self);

#endif
