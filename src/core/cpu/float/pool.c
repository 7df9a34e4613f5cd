// The extreme of each window, with a vector of neighbouring windows at a time.
#include "core/cpu/real.h"
#include "core/kernels/images.h"

typedef int32_t index_vector __attribute__((vector_size(LANES * sizeof(int32_t))));

typedef struct {
  oa_window window;
  const real *x;
  real *y;
  int32_t *indices;
  int64_t elements, height, width, rows, columns;
  real sign; // a minimum is the maximum of the negated elements
} pool_job;

FUNCTION vector_bits lane_numbers(void) {
  vector_bits numbers;
  for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

FUNCTION vector_bits choose_bits(vector_bits condition, vector_bits a, vector_bits b) {
  return (a & condition) | (b & ~condition);
}

FUNCTION vector even_lanes(vector low, vector high) {
  vector v;
#pragma GCC unroll 16
  for (int lane = 0; lane < LANES; lane++) v[lane] = lane < LANES / 2 ? low[2 * lane] : high[2 * lane - LANES];
  return v;
}

// Lane l is x[at + l * stride]. Lanes that leave the row get anything, which the caller masks.
FUNCTION vector load_every(const pool_job *job, int64_t at, int64_t stride) {
  vector v;
  if (stride <= 2 && at >= 0 && at + stride * LANES <= job->elements) {
    if (stride == 1) return load(job->x + at);
    return even_lanes(load(job->x + at), load(job->x + at + LANES));
  }
  for (int lane = 0; lane < LANES; lane++, at += stride) v[lane] = at >= 0 && at < job->elements ? job->x[at] : 0;
  return v;
}

// The windows from column `j` over the rows of x that start at offsets [first_row, end_row).
FUNCTION vector pool_windows(const pool_job *job, int64_t first_row, int64_t end_row, int64_t j, int64_t stride,
                             vector_bits *offsets) {
  int64_t left = j * stride - job->window.across.before;
  int64_t last = left + (oa_min(LANES, job->columns - j) - 1) * stride;
  int64_t first_tap = oa_max(-last, 0), end_tap = oa_min(job->window.across.taps, job->width - left);
  vector_bits columns = lane_numbers() * (real_bits)stride + (real_bits)left;
  vector best = splat(-INFINITY);
  *offsets = (columns & (columns > 0)) + (real_bits)first_row; // the first element wins if all are -inf
  for (int64_t row = first_row; row < end_row; row += job->width) {
    for (int64_t tap = first_tap; tap < end_tap; tap++) {
      vector v = load_every(job, row + left + tap, stride) * job->sign;
      vector_bits column = columns + (real_bits)tap;
      vector_bits wins = ~(v <= best) & (best == best) & (column >= 0) & (column < (real_bits)job->width);
      best = choose(wins, v, best);
      *offsets = choose_bits(wins, column + (real_bits)row, *offsets);
    }
  }
  return best * job->sign;
}

FUNCTION void pool_planes_by(const pool_job *job, int64_t first, int64_t end, int64_t stride) {
  const oa_window_axis *down = &job->window.down;
  int64_t at = first * job->rows * job->columns, stop = end * job->rows * job->columns;
  for (int64_t plane = first; plane < end; plane++) {
    for (int64_t i = 0; i < job->rows; i++, at += job->columns) {
      int64_t top = i * down->stride - down->before;
      int64_t first_row = (plane * job->height + oa_max(top, 0)) * job->width;
      int64_t end_row = (plane * job->height + oa_min(top + down->taps, job->height)) * job->width;
      for (int64_t j = 0; j < job->columns; j += LANES) {
        vector_bits offsets;
        vector best = pool_windows(job, first_row, end_row, j, stride, &offsets);
        index_vector indices = __builtin_convertvector(offsets, index_vector);
        if (at + j + LANES <= stop) { // what spills into the next row is overwritten in its turn
          store(job->y + at + j, best);
          if (job->indices) memcpy(job->indices + at + j, &indices, sizeof indices);
          continue;
        }
        for (int64_t lane = 0; at + j + lane < stop; lane++) {
          job->y[at + j + lane] = best[lane];
          if (job->indices) job->indices[at + j + lane] = indices[lane];
        }
      }
    }
  }
}

static void pool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const pool_job job = *(const pool_job *)context; // a copy, which no store can be suspected of changing
  if (job.window.across.stride == 2) {
    pool_planes_by(&job, first, end, 2);
  } else {
    pool_planes_by(&job, first, end, job.window.across.stride);
  }
}

void VARIANT(oa_cpu_pool)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_pool_params *params = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0], *y = launch->outputs.items[0];
  pool_job job = {.window = params->window,
                  .x = oa_data(x),
                  .y = oa_data(y),
                  .indices = oa_cpu_output(launch, 1),
                  .elements = oa_elements(x),
                  .height = oa_size(x, 2),
                  .width = oa_size(x, 3),
                  .rows = oa_size(y, 2),
                  .columns = oa_size(y, 3),
                  .sign = params->minimum ? -1 : 1};
  oa_cpu_for(cpu, oa_size(x, 0) * oa_size(x, 1), oa_cpu_grain(job.height * job.width), 0, pool_planes, &job);
}

static void unpool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t sources = oa_shape_product(&launch->outputs.items[0]->shape, 2, 4);
  int64_t results = oa_shape_product(&launch->inputs.items[0]->shape, 2, 4);
  const int32_t *indices = oa_cpu_input(launch, 0);
  const real *dy = oa_cpu_input(launch, 1);
  real *dx = oa_cpu_output(launch, 0);
  memset(dx + first * sources, 0, (size_t)((end - first) * sources) * sizeof(real));
  for (int64_t i = first * results; i < end * results; i++) dx[indices[i]] += dy[i];
}

void VARIANT(oa_cpu_pool_backward)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_shape *shape = &launch->outputs.items[0]->shape;
  oa_cpu_for(cpu, oa_shape_product(shape, 0, 2), oa_cpu_grain(2 * oa_shape_product(shape, 2, 4)), 0, unpool_planes,
             launch);
}
