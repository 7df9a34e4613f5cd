// Rotary position embedding: pair i of a head at position p turns by the angle p * turns[i]. Each position's sines and
// cosines are computed once, for all heads.
#include "core/cpu/real.h"
#include "core/kernels/layers.h"

// Pair i is (x[i * step], x[i * step + gap]).
FUNCTION void rotate(real *restrict y, const real *x, const real *cosines, const real *sines, int64_t pairs,
                     int64_t step, int64_t gap) {
  INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < pairs; i++) {
    real a = x[i * step], b = x[i * step + gap];
    y[i * step] = a * cosines[i] - b * sines[i];
    y[i * step + gap] = a * sines[i] + b * cosines[i];
  }
}

enum { MOST_PAIRS = 1024 }; // whose sines are taken at once

// Pairs [first, first + count) of one position, in all heads. False if the task is to stop.
static bool rotate_pairs(const oa_launch *launch, int64_t position, int64_t first, int64_t count, real *scratch) {
  const oa_rope_params *params = launch->params.data;
  const oa_matrix *input = launch->inputs.items[0];
  const uint32_t *turns = (const uint32_t *)oa_cpu_input(launch, 1) + 2 * first;
  const int32_t *offset = oa_cpu_input(launch, 2);
  uint64_t start = (uint64_t)params->first_position + (offset ? (uint64_t)*offset : 0);
  int64_t positions = oa_size(input, 1), width = oa_size(input, 2), done = 0;
  real *cosines = scratch, *sines = cosines + count;
  for (int64_t i = 0; i < count; i++) {
    uint64_t turn = (turns[2 * i] | (uint64_t)turns[2 * i + 1] << 32) * (start + (uint64_t)position);
    double angle = (double)(int64_t)turn * (0x1p-63 * OA_PI); // 2^64 is a full turn, so whole turns have wrapped away
    cosines[i] = R(cos(angle));
    sines[i] = R(params->inverse ? -sin(angle) : sin(angle));
  }
  const real *x = (const real *)oa_data(input) + position * width;
  real *y = (real *)oa_cpu_output(launch, 0) + position * width;
  const bool interleaved = params->interleaved;
  for (int64_t head = 0, heads = oa_size(input, 0), at = 0; head < heads; head++, at += positions * width) {
    if (!oa_cpu_affords(&done, 2 * count + 16)) return false;
    if (interleaved) {
      rotate(y + at + 2 * first, x + at + 2 * first, cosines, sines, count, 2, 1);
    } else {
      rotate(y + at + first, x + at + first, cosines, sines, count, 1, width / 2);
    }
  }
  return true;
}

static void rotate_positions(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  int64_t pairs = oa_size(launch->inputs.items[0], 2) / 2;
  for (int64_t position = first; position < end; position++) {
    for (int64_t pair = 0; pair < pairs; pair += MOST_PAIRS) {
      if (pair > 0 && !oa_cpu_may_go_on()) return;
      if (!rotate_pairs(launch, position, pair, oa_min(MOST_PAIRS, pairs - pair), scratch)) return;
    }
  }
}

void VARIANT(oa_cpu_rope)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t width = oa_size(x, 2);
  oa_cpu_for(cpu, oa_size(x, 1), oa_cpu_grain((oa_size(x, 0) + 64) * width), sizeof(real[2][MOST_PAIRS]),
             rotate_positions, launch);
}
