// The extreme of each window of x [N, C, H, W], and its offset in x. A vector holds neighbouring windows of one row, so
// lane l of a tap is the element `stride` further on than lane l - 1. For strides of 1 and 2, that is a plain load or
// the even lanes of two; other strides load lane by lane.
#include "core/cpu/general/program.h"
#include "core/cpu/parts.h"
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

// Nearly every pool of a network halves the image: it takes maxima of 2 or 3 neighbours, with a stride of 2. With those
// known, two loads serve two taps. A NaN is only noticed, and its plane then goes back to the strips.

// Lane l works on window WINDOW_OF(l). AVX2 is slow to move lanes between the halves of a register, so there lanes 2
// and 3 change places with 4 and 5, until they are stored.
#define WINDOW_OF(lane, n) (VECTOR_BYTES == 32 && ((lane) + 2) % 8 >= 4 ? (lane) ^ 6 : (lane))
#define TAP_OF(lane, tap) (2 * WINDOW_OF(lane, 0) + (tap))

enum {
  PAIRS_READ = 2 * LANES + 2, // elements, for a vector of windows
  AHEAD = 1024,               // how many elements early an image is fetched: the processor loses track of short rows
};

// What would be read from `at` on, near either end of x.
static __attribute__((cold, noinline)) const real *copy_from_ends(const pool_job *job, int64_t at, real *copy) {
  for (int64_t i = 0; i < PAIRS_READ; i++) copy[i] = at + i >= 0 && at + i < job->elements ? job->x[at + i] : 0;
  return copy;
}

// Lanes past the last column spill into what follows, as far as result `stop`. False if the plane may hold a NaN, or if
// the task is to stop.
FUNCTION bool halve_plane(const pool_job *job, int64_t plane, int64_t stop, int64_t *done, const int taps,
                          const bool padded, const bool indexed) {
  const oa_window_axis down = job->window.down;
  const int64_t width = job->width;
  vector_bits unordered = {0};
  real copy[PAIRS_READ];
  for (int64_t i = 0, top = -down.before; i < job->rows; i++, top += down.stride) {
    if (!oa_cpu_affords(done, job->columns * oa_min(down.taps, job->height))) return false;
    const int64_t first_row = (plane * job->height + oa_max(top, 0)) * width;
    const int64_t end_row = (plane * job->height + oa_min(top + down.taps, job->height)) * width;
    for (int64_t j = 0, left = -job->window.across.before; j < job->columns; j += LANES, left += 2 * LANES) {
      const vector_bits columns = (vector_bits){EACH_LANE(TAP_OF, 0)} + (real_bits)left;
      vector best = splat(-INFINITY);
      vector_bits offsets = (columns & (columns > 0)) + (real_bits)first_row;
      for (int64_t row = first_row; row < end_row; row += width) {
        bool inside = row + left >= 0 && row + left + PAIRS_READ <= job->elements;
        const real *x = inside ? job->x + row + left : copy_from_ends(job, row + left, copy);
        __builtin_prefetch(x + AHEAD);
#pragma GCC unroll 3
        for (int tap = 0; tap < taps; tap++) {
          vector low = load(x + tap / 2 * 2), high = load(x + tap / 2 * 2 + LANES);
          vector v = tap == 1 ? SHUFFLE(low, high, TAP_OF, 1) : SHUFFLE(low, high, TAP_OF, 0);
          unordered |= ~(v <= INFINITY);
          vector_bits wins = v > best;
          if (padded) wins &= (columns + tap >= 0) & (columns + tap < (real_bits)width);
          best = choose(wins, v, best);
          if (indexed) offsets = choose_bits(wins, columns + (real_bits)row + tap, offsets);
        }
      }
      int64_t at = (plane * job->rows + i) * job->columns + j;
      store_windows(job, at, stop - at, SHUFFLE(best, best, WINDOW_OF, 0), SHUFFLE(offsets, offsets, WINDOW_OF, 0));
    }
  }
  real_bits any = 0;
  for (int lane = 0; lane < LANES; lane++) any |= unordered[lane];
  return !any;
}

FUNCTION bool try_halving(const pool_job *job, int64_t plane, int64_t stop, int64_t *done) {
  const oa_window_axis across = job->window.across;
  if (sizeof(real) > 4 || job->sign < 0 || across.stride != 2 || across.dilation != 1 ||
      job->window.down.dilation != 1 || job->columns * oa_min(job->window.down.taps, job->height) > OA_STRETCH) {
    return false;
  }
  if (across.taps == 2 && across.before == 0 && 2 * job->columns <= job->width) {
    return job->indices ? halve_plane(job, plane, stop, done, 2, false, true)
                        : halve_plane(job, plane, stop, done, 2, false, false);
  }
  return across.taps == 3 && (job->indices ? halve_plane(job, plane, stop, done, 3, true, true)
                                           : halve_plane(job, plane, stop, done, 3, true, false));
}

// The strips go from right to left, so that each overwrites what the last one spilt.
static void pool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const pool_job job = *(const pool_job *)context; // a copy, which no store can be suspected of changing
  int64_t size = job.height * job.width, stop = end * job.rows * job.columns, stride = job.window.across.stride;
  int64_t done = 0;
  if (job.window_work > 64 * (int64_t)OA_STRETCH) stride = 0; // a huge window must be able to stop within itself
  for (int64_t plane = first; plane < end; plane++) {
    if (try_halving(&job, plane, stop, &done)) continue;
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

#define HALF_OF(lane, n) (((lane) + (n)) / 2)

// Whether windows do not overlap, and have a stride of 2 across. Element (i, j) of dx can then hear only from the
// window (i / stride, j / 2), and a vector of them finds out by comparing that window's index with their own.
FUNCTION bool is_doubling(const oa_window *window, int64_t plane) {
  const oa_window_axis *down = &window->down, *across = &window->across;
  return sizeof(real) == 4 && across->stride == 2 && oa_window_span(across) <= 2 && across->before == 0 &&
         oa_window_span(down) <= down->stride && down->before == 0 && plane <= 16 * (int64_t)OA_STRETCH;
}

// For all but the last few planes of [first, end); returns the first of those. Lanes past a row's end spill into what
// follows. An index that is read from beyond its row does no harm, as it matches only its own element.
static int64_t double_planes(const oa_launch *launch, int64_t first, int64_t end) {
  const oa_matrix *result = launch->inputs.items[0], *source = launch->outputs.items[0];
  const int64_t height = oa_size(source, 2), width = oa_size(source, 3);
  const int64_t rows = oa_size(result, 2), columns = oa_size(result, 3);
  const int64_t stride = ((const oa_pool_params *)launch->params.data)->window.down.stride;
  const real *indices = oa_data(result), *dy = oa_cpu_input(launch, 1);
  real *dx = oa_data(source);
  end -= oa_max(oa_divide_up(2 * LANES, height * width), oa_divide_up(LANES + 1, rows * columns));
  for (int64_t at = first * height * width, done = 0; first < end && oa_cpu_affords(&done, height * width); first++) {
    for (int64_t i = 0, row = first * rows * columns, next = stride; i < height; i++, at += width) {
      if (i == next && next < rows * stride) row += columns, next += stride;
      vector_bits positions = lane_numbers() + (real_bits)at;
      for (int64_t j = 0; 2 * j < width; j += LANES, positions += 2 * LANES) {
        vector gradients = load(dy + row + j) + 0, chosen = load(indices + row + j); // as in a sum, -0 becomes 0
        vector_bits left = (vector_bits)SHUFFLE(chosen, chosen, HALF_OF, 0) == positions;
        vector_bits right = (vector_bits)SHUFFLE(chosen, chosen, HALF_OF, LANES) == positions + LANES;
        __builtin_prefetch(dx + at + 2 * j + AHEAD);
        store(dx + at + 2 * j, choose(left, SHUFFLE(gradients, gradients, HALF_OF, 0), splat(0)));
        store(dx + at + 2 * j + LANES, choose(right, SHUFFLE(gradients, gradients, HALF_OF, LANES), splat(0)));
      }
    }
  }
  return first;
}

// dx is 0 but for dx[indices[i]] += dy[i]. A window's index lies in its own plane, so threads take whole planes.
static void unpool_planes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const oa_pool_params *params = launch->params.data;
  int64_t sources = oa_shape_product(&launch->outputs.items[0]->shape, 2, 4);
  int64_t results = oa_shape_product(&launch->inputs.items[0]->shape, 2, 4);
  int64_t rest = is_doubling(&params->window, sources) ? double_planes(launch, first, end) : first;
  const int32_t *indices = (const int32_t *)oa_data(launch->inputs.items[0]) + rest * results;
  const real *dy = (const real *)oa_data(launch->inputs.items[1]) + rest * results;
  real *dx = oa_cpu_output(launch, 0);
  oa_cpu_clear(dx + rest * sources, (size_t)((end - rest) * sources) * sizeof(real));
  OA_FOR_LONG(i, (end - rest) * results) dx[indices[i]] += dy[i];
  finish_outputs(launch, dx + first * sources, end - first, sources, sources);
}

void VARIANT(oa_cpu_pool_backward)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_shape *shape = &launch->outputs.items[0]->shape;
  oa_cpu_for(cpu, oa_shape_product(shape, 0, 2), oa_cpu_grain(oa_shape_product(shape, 2, 4) / 2), 0, unpool_planes,
             launch);
}
