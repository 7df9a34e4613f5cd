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

// Heads [count, positions, width] and where they go: rows from `first_row` on of a `y` with `rows` to a head.
typedef struct {
  const real *x;
  real *y;
  int64_t count, rows, first_row, width;
} heads;

typedef struct {
  const oa_launch *launch;
  uint64_t start;
  int64_t positions;
  heads turned[2], copied;
} job;

static heads heads_of(const oa_launch *launch, int input, int output, int64_t first_row) {
  const oa_matrix *x = launch->inputs.items[input];
  return (heads){oa_data(x),    oa_cpu_output(launch, output),
                 oa_size(x, 0), oa_size(launch->outputs.items[output], -2),
                 first_row,     oa_size(x, 2)};
}

static const real *source_row(const job *j, const heads *h, int64_t head, int64_t position) {
  return h->x + (head * j->positions + position) * h->width;
}

static real *target_row(const heads *h, int64_t head, int64_t position) {
  return h->y + (head * h->rows + h->first_row + position) * h->width;
}

// Pairs [first, first + count) of one position, in all heads. False if the task is to stop.
static bool rotate_pairs(const job *j, int64_t position, int64_t first, int64_t count, real *scratch) {
  const oa_rope_params *params = j->launch->params.data;
  const uint32_t *turns = (const uint32_t *)oa_cpu_input(j->launch, 1) + 2 * first;
  int64_t done = 0;
  real *cosines = scratch, *sines = cosines + count;
  for (int64_t i = 0; i < count; i++) {
    uint64_t turn = (turns[2 * i] | (uint64_t)turns[2 * i + 1] << 32) * (j->start + (uint64_t)position);
    double angle = (double)(int64_t)turn * (0x1p-63 * OA_PI); // 2^64 is a full turn, so whole turns have wrapped away
    cosines[i] = R(cos(angle));
    sines[i] = R(params->inverse ? -sin(angle) : sin(angle));
  }
  const bool interleaved = params->interleaved;
  for (const heads *h = j->turned; h < j->turned + OA_COUNT(j->turned); h++) {
    for (int64_t head = 0; head < h->count; head++) {
      if (!oa_cpu_affords(&done, 2 * count + 16)) return false;
      const real *x = source_row(j, h, head, position);
      real *y = target_row(h, head, position);
      if (interleaved) {
        rotate(y + 2 * first, x + 2 * first, cosines, sines, count, 2, 1);
      } else {
        rotate(y + first, x + first, cosines, sines, count, 1, h->width / 2);
      }
    }
  }
  return true;
}

static void rotate_positions(const void *context, int64_t first, int64_t end, void *scratch) {
  const job *j = context;
  const heads *values = &j->copied;
  int64_t pairs = j->turned[0].width / 2, done = 0;
  for (int64_t position = first; position < end; position++) {
    for (int64_t pair = 0; pair < pairs; pair += MOST_PAIRS) {
      if (pair > 0 && !oa_cpu_may_go_on()) return;
      if (!rotate_pairs(j, position, pair, oa_min(MOST_PAIRS, pairs - pair), scratch)) return;
    }
    for (int64_t head = 0; head < values->count; head++) {
      if (!oa_cpu_affords(&done, values->width)) return;
      memcpy(target_row(values, head, position), source_row(j, values, head, position),
             (size_t)values->width * sizeof(real));
    }
  }
}

static void run(oa_cpu *cpu, const job *j) {
  int64_t work =
      (j->turned[0].count + j->turned[1].count + 64) * j->turned[0].width + j->copied.count * j->copied.width;
  oa_cpu_for(cpu, j->positions, oa_cpu_grain(work), sizeof(real[2][MOST_PAIRS]), rotate_positions, j);
}

static void rotate_into_cache(oa_cpu *cpu, job *j) {
  const oa_launch *launch = j->launch;
  int32_t *held = oa_cpu_output(launch, 3), *length = oa_cpu_output(launch, 4);
  int64_t limit = oa_size(launch->outputs.items[1], -2) - j->positions + 1;
  *length = 0;
  if (*held < 0 || *held >= limit) {
    oa_cpu_bad_index(cpu, "the KV cache is full: position", *held, limit);
    return;
  }
  j->start = (uint64_t)*held;
  j->turned[1] = heads_of(launch, 3, 1, *held);
  j->copied = heads_of(launch, 4, 2, *held);
  run(cpu, j);
  if (!oa_failed(cpu->ctx)) *length = *held += (int32_t)j->positions;
}

void VARIANT(oa_cpu_rope)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_rope_params *params = launch->params.data;
  const int32_t *offset = oa_cpu_input(launch, 2);
  job j = {.launch = launch,
           .start = (uint64_t)params->first_position + (offset ? (uint64_t)*offset : 0),
           .positions = oa_size(launch->inputs.items[0], 1),
           .turned = {heads_of(launch, 0, 0, 0)}};
  if (launch->outputs.count > 1) {
    rotate_into_cache(cpu, &j);
  } else {
    run(cpu, &j);
  }
}
