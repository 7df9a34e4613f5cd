#include "pace.h"

#include <SDL.h>
#include <stdio.h>
#include <stdlib.h>

static const double FRAME_MILLISECONDS = 1000.0 / FRAMES_PER_SECOND;

static double now(void) { return 1000 * (double)SDL_GetPerformanceCounter() / (double)SDL_GetPerformanceFrequency(); }

void pace_start(pace *self) { self->frame_began = self->frame_due = now(); }

// Frames are due at even intervals, so the rounding of one sleep is made up by the next. Time lost to a late one is
// not.
void pace_end_frame(pace *self) {
  double worked_until = now();
  self->frame_due = SDL_max(self->frame_due + FRAME_MILLISECONDS, worked_until);
  SDL_Delay((Uint32)(self->frame_due - worked_until));
  double ended = now();
  int slot = self->frames++ % MEASURED_FRAMES;
  self->work[slot] = (float)(worked_until - self->frame_began);
  self->length[slot] = (float)(ended - self->frame_began);
  self->frame_began = ended;
}

static int ascending(const void *a, const void *b) {
  float left = *(const float *)a, right = *(const float *)b;
  return (left > right) - (left < right);
}

static void print_percentiles(const char *what, float *times, int count) {
  qsort(times, (size_t)count, sizeof *times, ascending);
  printf("%s: median %.2f ms, 99%% %.2f ms, 99.9%% %.2f ms, most %.2f ms\n", what, times[count / 2],
         times[count * 99 / 100], times[count * 999 / 1000], times[count - 1]);
}

void pace_report(pace *self) {
  int count = SDL_min(self->frames, MEASURED_FRAMES);
  if (count == 0) return;
  double total = 0;
  for (int i = 0; i < count; i++) total += self->length[i];
  printf("%d frames, %.2f per second\n", count, 1000 * count / total);
  print_percentiles("work in a frame", self->work, count);
  print_percentiles("frame to frame", self->length, count);
}
