// The extreme of each window of x [N, C, H, W], and its offset in x. A vector holds neighbouring windows of one row, so
// lane l of a tap is the element `stride` further on than lane l - 1. For strides of 1 and 2, that is a plain load or
// the even lanes of two; other strides load lane by lane.
#include "core/cpu/shuffles.h"
#include "core/kernels/images.h"

typedef int32_t index_vector __attribute__((vector_size(LANES * sizeof(int32_t))));

typedef struct {
  oa_window window;
  const real *x;
  real *y;
  int32_t *indices;
  int64_t elements, height, width, rows, columns;
  int64_t window_work; // for a vector of them
  real sign;           // a minimum is the maximum of the negated elements
} pool_job;

// Lane l is x[at + l * stride]. Lanes that leave the row get anything, which the caller masks.
FUNCTION vector load_every(const pool_job *job, int64_t at, const int known_stride) {
  if (known_stride == 1) return load(job->x + at);
  if (known_stride == 2) return even_lanes(load(job->x + at), load(job->x + at + LANES));
  vector v = {0};
  for (int lane = 0; lane < LANES; lane++, at += job->window.across.stride)
    v[lane] = at >= 0 && at < job->elements ? job->x[at] : 0;
  return v;
}

FUNCTION void store_windows(const pool_job *job, int64_t at, int64_t room, vector best, vector_bits offsets) {
  index_vector indices = __builtin_convertvector(offsets, index_vector);
  if (room >= LANES) {
    store(job->y + at, best);
    if (job->indices) memcpy(job->indices + at, &indices, sizeof indices);
    return;
  }
  for (int64_t lane = 0; lane < room; lane++) {
    job->y[at + lane] = best[lane];
    if (job->indices) job->indices[at + lane] = indices[lane];
  }
}

// The position of a window's first tap that does not lie before the image.
FUNCTION int64_t first_inside(int64_t start, int64_t dilation) {
  if (start >= 0) return start;
  return dilation == 1 ? 0 : start + oa_round_up(-start, dilation);
}

// A strip of windows, from column `j`, down one plane. Lanes past the last column spill into the rows below, as far
// as result `stop`. With a known stride, whole vectors are read, which may reach into the neighbouring planes.
// False if the task is to stop. Only without a known stride can it stop within a window.
FUNCTION bool pool_strip(const pool_job *job, int64_t plane, int64_t j, int64_t stop, int64_t *done,
                         const int known_stride) {
  const oa_window_axis down = job->window.down, across = job->window.across;
  int64_t left = j * across.stride - across.before, width = job->width;
  int64_t last = left + (oa_min(LANES, job->columns - j) - 1) * across.stride;
  // Taps go by their distance from the window's start. Those outside these bounds miss the image in every lane.
  int64_t first_tap = first_inside(last, across.dilation) - last,
          end_tap = oa_min(oa_window_span(&across), width - left);
  vector_bits columns = lane_numbers() * (real_bits)across.stride + (real_bits)left, first_columns = columns;
  for (int lane = 0; left < 0 && lane < LANES; lane++)
    first_columns[lane] = (real_bits)first_inside(columns[lane], across.dilation);
  int64_t row_step = oa_min(down.dilation, job->height) * width;
  for (int64_t i = 0, top = -down.before; i < job->rows; i++, top += down.stride) {
    if (known_stride > 0 && !oa_cpu_affords(done, job->window_work)) return false;
    int64_t row = (plane * job->height + first_inside(top, down.dilation)) * width;
    int64_t end_row = (plane * job->height + oa_min(top + oa_window_span(&down), job->height)) * width;
    vector best = splat(-INFINITY);
    vector_bits offsets = first_columns + (real_bits)row; // the first element wins if all are -inf
    for (; row < end_row; row += row_step) {
      vector_bits column = columns + (real_bits)first_tap, row_offset = (real_bits)row - (vector_bits){0};
      for (int64_t tap = first_tap; tap < end_tap; tap += across.dilation, column += (real_bits)across.dilation) {
        if (known_stride == 0 && !oa_cpu_affords(done, LANES)) return false;
        vector v = load_every(job, row + left + tap, known_stride) * job->sign;
        // A NaN fails both comparisons: it beats any number, and nothing beats it.
        vector_bits wins = ~(v <= best) & (best <= INFINITY) & (column >= 0) & (column < (real_bits)width);
        best = choose(wins, v, best);
        offsets = choose_bits(wins, column + row_offset, offsets);
      }
    }
    int64_t at = (plane * job->rows + i) * job->columns + j;
    store_windows(job, at, stop - at, best * job->sign, offsets);
  }
  return true;
}

// The strips go from right to left, so that each overwrites what the last one spilt.
static void pool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const pool_job job = *(const pool_job *)context; // a copy, which no store can be suspected of changing
  int64_t size = job.height * job.width, stop = end * job.rows * job.columns, stride = job.window.across.stride;
  int64_t done = 0;
  if (job.window_work > 64 * (int64_t)OA_STRETCH) stride = 0; // a huge window must be able to stop within itself
  for (int64_t plane = first; plane < end; plane++) {
    // Whole vectors may be read only where x goes on for two of them on both sides of the plane.
    bool surrounded = oa_min(plane * size, job.elements - (plane + 1) * size) >= 2 * LANES;
    for (int64_t j = (job.columns - 1) / LANES * LANES; j >= 0; j -= LANES) {
      bool whole = surrounded && stride == 1   ? pool_strip(&job, plane, j, stop, &done, 1)
                   : surrounded && stride == 2 ? pool_strip(&job, plane, j, stop, &done, 2)
                                               : pool_strip(&job, plane, j, stop, &done, 0);
      if (!whole) return;
    }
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
  job.window_work = 4 * oa_min(job.window.down.taps, job.height) * oa_min(job.window.across.taps, job.width + LANES);
  oa_cpu_for(cpu, oa_size(x, 0) * oa_size(x, 1), oa_cpu_grain(job.height * job.width), 0, pool_planes, &job);
}

// dx is 0 but for dx[indices[i]] += dy[i]. A window's index lies in its own plane, so threads take whole planes.
static void unpool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t sources = oa_shape_product(&launch->outputs.items[0]->shape, 2, 4);
  int64_t results = oa_shape_product(&launch->inputs.items[0]->shape, 2, 4);
  const int32_t *indices = (const int32_t *)oa_data(launch->inputs.items[0]) + first * results;
  const real *dy = (const real *)oa_data(launch->inputs.items[1]) + first * results;
  real *dx = oa_cpu_output(launch, 0);
  oa_cpu_clear(dx + first * sources, (size_t)((end - first) * sources) * sizeof(real));
  OA_FOR_LONG(i, (end - first) * results) dx[indices[i]] += dy[i];
}

void VARIANT(oa_cpu_pool_backward)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_shape *shape = &launch->outputs.items[0]->shape;
  oa_cpu_for(cpu, oa_shape_product(shape, 0, 2), oa_cpu_grain(2 * oa_shape_product(shape, 2, 4)), 0, unpool_planes,
             launch);
}
