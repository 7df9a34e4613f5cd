// Rotary position embedding. Each position's sines and cosines are computed once, for all heads.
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

static void rotate_positions(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const oa_rope_params *params = launch->params.data;
  const oa_matrix *input = launch->inputs.items[0];
  const uint32_t *turns = oa_cpu_input(launch, 1);
  const int32_t *offset = oa_cpu_input(launch, 2);
  uint64_t start = (uint64_t)params->first_position + (offset ? (uint64_t)*offset : 0);
  int64_t positions = oa_size(input, 1), width = oa_size(input, 2), pairs = width / 2;
  real *cosines = scratch, *sines = cosines + pairs;
  for (int64_t position = first; position < end; position++) {
    for (int64_t i = 0; i < pairs; i++) {
      uint64_t turn = (turns[2 * i] | (uint64_t)turns[2 * i + 1] << 32) * (start + (uint64_t)position);
      double angle = (double)(int64_t)turn * (0x1p-63 * M_PI);
      cosines[i] = R(cos(angle));
      sines[i] = R(params->inverse ? -sin(angle) : sin(angle));
    }
    for (int64_t row = position; row < oa_size(input, 0) * positions; row += positions) {
      const real *x = (const real *)oa_data(input) + row * width;
      real *y = (real *)oa_cpu_output(launch, 0) + row * width;
      if (params->interleaved) {
        rotate(y, x, cosines, sines, pairs, 2, 1);
      } else {
        rotate(y, x, cosines, sines, pairs, 1, pairs);
      }
    }
  }
}

void VARIANT(oa_cpu_rope)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t width = oa_size(x, 2);
  oa_cpu_for(cpu, oa_size(x, 1), oa_cpu_grain((oa_size(x, 0) + 64) * width), (size_t)width * sizeof(real),
             rotate_positions, launch);
}
