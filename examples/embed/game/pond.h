// The game itself: fish swim in a pond whose edges wrap around, eat food and are stung by jellyfish.
#ifndef POND_H
#define POND_H

#include <stdint.h>

enum { POND_WIDTH = 720, POND_HEIGHT = 400, FRAMES_PER_SECOND = 60 };
enum { FISH_COUNT = 16, FOOD_COUNT = 36, JELLYFISH_COUNT = 14, DRIFTER_COUNT = FOOD_COUNT + JELLYFISH_COUNT };
enum { SECTOR_COUNT = 9 };

typedef enum { FOOD, JELLYFISH, KIND_COUNT } drifter_kind;
typedef enum { TURN_LEFT, KEEP_STRAIGHT, TURN_RIGHT, TURN_COUNT } turn;

typedef struct {
  float x, y, heading;
} pose;

typedef struct {
  pose pose;
  drifter_kind kind;
  float radius;
} drifter;

// The memory that the game shares with the script.
typedef struct {
  // In each sector from left to right, how close the nearest of a kind is: 0 out of sight, 1 on top of the fish.
  float senses[FISH_COUNT][KIND_COUNT][SECTOR_COUNT];
  float rewards[FISH_COUNT]; // since the last decision
  int32_t turns[FISH_COUNT]; // the script's answer
} controls;

typedef struct {
  pose fish[FISH_COUNT];
  drifter drifters[DRIFTER_COUNT];
  controls controls;
  uint64_t random_state;
} pond;

void pond_start(pond *world, uint64_t seed);
// Fills in `controls.senses`.
void pond_sense(pond *world);
// Moves everything by one frame, and returns the reward of all fish together.
int pond_advance(pond *world);

#endif
