#include "pond.h"

#include <math.h>
#include <string.h>

static const float FULL_TURN = 6.2831853F, FIELD_OF_VIEW = 4.0F, TURN_PER_FRAME = 0.08F; // radians
static const float FISH_SPEED = 2, DRIFT_SPEED = 0.3F, FISH_RADIUS = 6, SIGHT = 90;      // pixels
static const float RADIUS_OF[KIND_COUNT] = {[FOOD] = 4, [JELLYFISH] = 12};
static const int REWARD_OF[KIND_COUNT] = {[FOOD] = 1, [JELLYFISH] = -1};

// From a linear congruential generator.
static float random_below(pond *world, float limit) {
  world->random_state = world->random_state * 6364136223846793005U + 1442695040888963407U;
  return limit * (float)(world->random_state >> 40) * 0x1p-24F;
}

static pose random_pose(pond *world) {
  float x = random_below(world, POND_WIDTH), y = random_below(world, POND_HEIGHT);
  return (pose){x, y, random_below(world, FULL_TURN)};
}

// Into [0, size), and into [-size / 2, size / 2).
static float wrap(float value, float size) { return value - size * floorf(value / size); }
static float wrap_around_zero(float value, float size) { return wrap(value + size / 2, size) - size / 2; }

static void swim(pose *body, float speed) {
  body->x = wrap(body->x + speed * cosf(body->heading), POND_WIDTH);
  body->y = wrap(body->y + speed * sinf(body->heading), POND_HEIGHT);
}

typedef struct {
  float x, y, length;
} offset;

static offset shortest_way(const pose *from, const pose *to) {
  float x = wrap_around_zero(to->x - from->x, POND_WIDTH), y = wrap_around_zero(to->y - from->y, POND_HEIGHT);
  return (offset){x, y, sqrtf(x * x + y * y)};
}

void pond_start(pond *world, uint64_t seed) {
  *world = (pond){.random_state = seed};
  for (int i = 0; i < FISH_COUNT; i++) {
    world->fish[i] = random_pose(world);
    world->controls.turns[i] = KEEP_STRAIGHT;
  }
  for (int i = 0; i < DRIFTER_COUNT; i++) {
    drifter_kind kind = i < FOOD_COUNT ? FOOD : JELLYFISH;
    world->drifters[i] = (drifter){random_pose(world), kind, RADIUS_OF[kind]};
  }
}

static void notice(const pose *fish, const drifter *other, float closeness[SECTOR_COUNT]) {
  offset way = shortest_way(fish, &other->pose);
  if (way.length >= SIGHT) return;
  float bearing = wrap_around_zero(atan2f(way.y, way.x) - fish->heading, FULL_TURN);
  int sector = (int)floorf((bearing / FIELD_OF_VIEW + 0.5F) * SECTOR_COUNT);
  if (sector >= 0 && sector < SECTOR_COUNT) closeness[sector] = fmaxf(closeness[sector], 1 - way.length / SIGHT);
}

void pond_sense(pond *world) {
  memset(world->controls.senses, 0, sizeof world->controls.senses);
  for (int i = 0; i < FISH_COUNT; i++) {
    for (const drifter *other = world->drifters; other < world->drifters + DRIFTER_COUNT; other++) {
      notice(&world->fish[i], other, world->controls.senses[i][other->kind]);
    }
  }
}

// What a fish touches comes back somewhere else.
static int collect_rewards(pond *world, const pose *fish) {
  int reward = 0;
  for (drifter *other = world->drifters; other < world->drifters + DRIFTER_COUNT; other++) {
    if (shortest_way(fish, &other->pose).length > FISH_RADIUS + other->radius) continue;
    reward += REWARD_OF[other->kind];
    other->pose = random_pose(world);
  }
  return reward;
}

int pond_advance(pond *world) {
  int total = 0;
  for (int i = 0; i < DRIFTER_COUNT; i++) swim(&world->drifters[i].pose, DRIFT_SPEED);
  for (int i = 0; i < FISH_COUNT; i++) {
    pose *fish = &world->fish[i];
    int32_t chosen = world->controls.turns[i]; // any value at all: a script wrote it
    int direction = (chosen == TURN_RIGHT) - (chosen == TURN_LEFT);
    fish->heading = wrap(fish->heading + TURN_PER_FRAME * (float)direction, FULL_TURN);
    swim(fish, FISH_SPEED);
    int reward = collect_rewards(world, fish);
    world->controls.rewards[i] += (float)reward;
    total += reward;
  }
  return total;
}
