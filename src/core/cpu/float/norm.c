// Layer norm and RMS norm over rows. The backward pass recomputes the statistics while the row is in cache.
#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

enum { MOST_PARTIALS = 64 };

// A normalised element is (x - mean - rest) * scale; `rest` is what rounding the mean to `real` lost.
typedef struct {
  real mean, rest, scale;
} row_statistics;

FUNCTION row_statistics statistics_of(const oa_norm_params *params, const real *x, int64_t width) {
  wide per_element = 1 / (wide)width;
  wide exact_mean = params->centered ? x[0] + row_sum(x, width, x[0]) * per_element : 0;
  real mean = R(exact_mean), rest = R(exact_mean - mean);
  real variance = R(row_sum_squares(x, width, mean) * per_element) - rest * rest;
  return (row_statistics){mean, rest, 1 / real_sqrt((variance < 0 ? 0 : variance) + R(params->eps))};
}

static void norm_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t width = oa_size(launch->inputs.items[0], 1);
  const real *weight = oa_cpu_input(launch, 1), *bias = oa_cpu_input(launch, 2);
  const real *x = (const real *)oa_cpu_input(launch, 0) + first * width;
  real *restrict y = (real *)oa_cpu_output(launch, 0) + first * width;
  for (int64_t row = first; row < end; row++, x += width, y += width) {
    row_statistics s = statistics_of(launch->params.data, x, width);
    for (int64_t i = 0; i < width; i++) y[i] = (x[i] - s.mean - s.rest) * s.scale * weight[i] + (bias ? bias[i] : 0);
  }
}

void VARIANT(oa_cpu_norm)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  oa_cpu_for(cpu, oa_size(x, 0), oa_cpu_grain(2 * oa_size(x, 1) + 64), 0, norm_rows, launch);
}

typedef struct {
  const oa_launch *launch;
  int64_t width, grain, ranges;
  real *partials; // [ranges, 2, width]: each range's share of dweight and dbias
} backward_job;

// With u the normalised row and g = dy * weight: dx = scale * (g - mean(g) - u mean(g u)); RMS norm omits mean(g).
static void norm_backward_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  const backward_job *job = context;
  const oa_norm_params *params = job->launch->params.data;
  int64_t width = job->width;
  const real *weight = oa_cpu_input(job->launch, 1);
  real *u = scratch, *g = u + width, *dweight = g + width, *dbias = dweight + width;
  memset(dweight, 0, 2 * (size_t)width * sizeof(real));
  for (int64_t row = first; row < end; row++) {
    const real *x = (const real *)oa_cpu_input(job->launch, 0) + row * width;
    const real *dy = (const real *)oa_cpu_input(job->launch, 2) + row * width;
    real *restrict dx = (real *)oa_cpu_output(job->launch, 0) + row * width;
    row_statistics s = statistics_of(params, x, width);
    INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < width; i++) {
      u[i] = (x[i] - s.mean - s.rest) * s.scale;
      g[i] = dy[i] * weight[i];
      dweight[i] += dy[i] * u[i];
      dbias[i] += dy[i];
    }
    real shift = params->centered ? R(row_sum(g, width, 0)) / R(width) : 0, slope = R(row_dot(g, u, width)) / R(width);
    for (int64_t i = 0; i < width; i++) dx[i] = s.scale * (g[i] - shift - u[i] * slope);
  }
  memcpy(job->partials + first / job->grain * 2 * width, dweight, 2 * (size_t)width * sizeof(real));
}

void VARIANT(oa_cpu_norm_backward)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t rows = oa_size(launch->inputs.items[0], 0), width = oa_size(launch->inputs.items[0], 1);
  backward_job job = {.launch = launch, .width = width};
  job.grain = oa_max(oa_max(oa_cpu_grain(3 * width + 64), 8), oa_divide_up(rows, MOST_PARTIALS));
  job.ranges = oa_divide_up(rows, job.grain);
  job.partials = oa_cpu_shared_scratch(cpu, (size_t)(job.ranges * 2 * width) * sizeof(real));
  oa_cpu_for(cpu, rows, job.grain, 4 * (size_t)width * sizeof(real), norm_backward_rows, &job);
  if (oa_failed(cpu->ctx)) return;
  for (int64_t range = 1; range < job.ranges; range++) {
    for (int64_t i = 0; i < 2 * width; i++) job.partials[i] += job.partials[range * 2 * width + i];
  }
  memcpy(oa_cpu_output(launch, 1), job.partials, (size_t)width * sizeof(real));
  if (launch->outputs.items[2]) memcpy(oa_cpu_output(launch, 2), job.partials + width, (size_t)width * sizeof(real));
}
