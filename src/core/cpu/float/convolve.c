// Convolution as a matrix product whose left operand, the matrix of windows, is never built. A patch of the image is
// copied with its padding, and element (window, tap) is then at the sum of two offsets from tables. Vectors run along
// the output channels, so no lane is wasted whatever the image's size, stride or dilation. Only with very few
// outputs per group do they run along the windows instead, `by_rows`, and then each panel serves a single output.
#include "core/cpu/float/multiply.h"
#include "core/cpu/rows.h"
#include "core/kernels/images.h"

enum {
  PATCH_WINDOWS = 256, // at most; with DEPTH_BLOCK it keeps a panel and its sums in the first-level cache
  PATCH_WIDTH = 64,    // wider patches would copy more rows twice
  DEPTH_BLOCK = 320,
  CACHE_LINE = OA_CPU_ALIGNMENT / sizeof(real),
  WEIGHT_PIECES = 16,
  MOST_WEIGHT_ROWS = 128 * TILE_ROWS, // of a weight's gradient, between two chances to stop
};

// The product

// sums [rows, TILE_COLUMNS] (+)= a b, where a(i, k) = patch[row_offsets[i] + depth_offsets[k]] and b is a panel
// [depth, TILE_COLUMNS], of which only the first `columns` matter. `by_rows`, a(i, k) is the vector that starts there.
typedef struct {
  const real *patch, *panel;
  const int64_t *row_offsets, *depth_offsets;
  real *sums;
  int64_t rows, depth, columns;
  const real *start; // what each row of sums starts from; NULL to add to the sums as they are
  bool by_rows;
} patch_product;

FUNCTION void multiply_rows(const patch_product *p, int64_t first, const int rows, const int vectors,
                            const bool by_rows) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  const real *a[TILE_ROWS], *b = p->panel;
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++) {
    a[i] = p->patch + p->row_offsets[first + i];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) sums[i][v] = (vector){0};
  }
#pragma GCC unroll 2
  for (const int64_t *k = p->depth_offsets, *end = k + p->depth; k < end; k++, b += TILE_COLUMNS) {
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
      vector factor = by_rows ? load(a[i] + *k) : splat(a[i][*k]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; v++) sums[i][v] += factor * load(b + v * LANES);
      END_OF_ROW;
    }
  }
  real *out = p->sums + first * TILE_COLUMNS;
  const real *from = p->start ? p->start : out;
  const int64_t from_row = p->start ? 0 : TILE_COLUMNS;
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++)
      store(out + i * TILE_COLUMNS + v * LANES, sums[i][v] + load(from + i * from_row + v * LANES));
  }
}

FUNCTION void multiply_all_rows(const patch_product *p, const int vectors, const bool by_rows) {
  int64_t i = 0;
  for (; i + TILE_ROWS <= p->rows; i += TILE_ROWS) multiply_rows(p, i, TILE_ROWS, vectors, by_rows);
  switch (p->rows - i) {
  case 5: multiply_rows(p, i, 5, vectors, by_rows); break;
  case 4: multiply_rows(p, i, 4, vectors, by_rows); break;
  case 3: multiply_rows(p, i, 3, vectors, by_rows); break;
  case 2: multiply_rows(p, i, 2, vectors, by_rows); break;
  case 1: multiply_rows(p, i, 1, vectors, by_rows); break;
  }
}

static void multiply_patch(const patch_product *p) {
  if (p->by_rows) {
    multiply_all_rows(p, 1, true);
  } else if (p->columns <= LANES) {
    multiply_all_rows(p, 1, false);
#if TILE_VECTORS > 2
  } else if (p->columns <= 2 * LANES) {
    multiply_all_rows(p, 2, false);
#endif
  } else {
    multiply_all_rows(p, TILE_VECTORS, false);
  }
}

// Patches

// A patch holds `runs` runs of `run_length` positions along an axis. That is one run of neighbours or, where the
// stride or dilation leaves many of those unread, a run for each tap.
typedef struct {
  oa_window_axis window;
  int64_t length, windows;        // of the whole axis
  int64_t patches, patch_windows; // the last patch may have fewer
  int64_t runs, run_length, source_step;
  int64_t window_step, tap_step; // within a patch
} patch_axis;

static patch_axis cut_axis(oa_window_axis window, int64_t length, int64_t windows, int64_t count, bool adjacent) {
  int64_t patches = oa_divide_up(windows, count);
  int64_t span = (count - 1) * window.stride + (window.taps - 1) * window.dilation + 1;
  if (span <= count * window.taps && (window.stride == 1 || !adjacent))
    return (patch_axis){window, length, windows, patches, count, 1, span, 1, window.stride, window.dilation};
  return (patch_axis){window, length, windows, patches, count, window.taps, count, window.stride, 1, count};
}

typedef struct {
  const oa_launch *launch;
  const oa_matrix *x, *y, *w; // `y` and `w` stand for their gradients too
  patch_axis down, across;
  int64_t groups, outputs, channels; // the last two per group
  int64_t taps, depth;               // per channel, and per group
  int64_t patches;                   // over the whole batch
  int64_t patch_row, patch_plane;    // strides within a patch
  bool by_rows;
  int64_t panel_outputs, panel_count; // per panel, and per group
  int64_t block, blocks;              // an item's share of a group: panels going forward, channels for the weights
  int64_t pieces;                     // of the batch, each with its own sums for the weights
  int64_t pass_start, pass_patches;   // which patches of each piece are in hand
  int64_t *tap_offsets;               // [depth]
  real *panels;                       // [pieces, groups, panel_count, depth, TILE_COLUMNS]
} convolution_job;

static convolution_job job_for(const oa_launch *launch, const oa_matrix *y, const oa_matrix *w) {
  const oa_window *window = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0];
  convolution_job job = {.launch = launch, .x = x, .y = y, .w = w, .pieces = 1};
  job.groups = oa_size(w, 0), job.outputs = oa_size(w, 1), job.channels = oa_size(w, 2);
  int64_t rows = oa_size(y, 2), columns = oa_size(y, 3);
  int64_t patch_columns = oa_cpu_even_share(columns, oa_max(PATCH_WIDTH, PATCH_WINDOWS / rows));
  job.by_rows = job.outputs <= LANES / 2 && (columns - 1) % patch_columns + 1 >= LANES; // the last patch too
  job.across = cut_axis(window->across, oa_size(x, 3), columns, patch_columns, job.by_rows);
  int64_t most_rows = PATCH_WINDOWS / (job.by_rows ? oa_divide_up(patch_columns, LANES) : patch_columns);
  job.down = cut_axis(window->down, oa_size(x, 2), rows, oa_cpu_even_share(rows, most_rows), false);
  job.taps = window->down.taps * window->across.taps;
  job.depth = job.channels * job.taps;
  job.patches = oa_size(x, 0) * job.down.patches * job.across.patches;
  job.patch_row = job.across.runs * job.across.run_length;
  // An odd number of cache lines spreads the channels over the cache's sets.
  job.patch_plane = (oa_divide_up(job.down.runs * job.down.run_length * job.patch_row, CACHE_LINE) | 1) * CACHE_LINE;
  job.panel_outputs = job.by_rows ? 1 : TILE_COLUMNS;
  job.panel_count = oa_divide_up(job.outputs, job.panel_outputs);
  return job;
}

static bool reserve_shared(oa_cpu *cpu, convolution_job *job) {
  int64_t elements = job->pieces * job->groups * job->panel_count * job->depth * TILE_COLUMNS;
  job->panels = oa_cpu_shared_scratch(cpu, (size_t)elements * sizeof(real) + (size_t)job->depth * sizeof(int64_t));
  if (!job->panels) return false;
  int64_t *offset = job->tap_offsets = (int64_t *)(job->panels + elements);
  for (int64_t c = 0; c < job->channels; c++) {
    for (int64_t u = 0; u < job->down.window.taps; u++) {
      for (int64_t v = 0; v < job->across.window.taps; v++) {
        if (!oa_reaches(cpu->ctx, offset - job->tap_offsets)) return false;
        *offset++ = c * job->patch_plane + u * job->down.tap_step * job->patch_row + v * job->across.tap_step;
      }
    }
  }
  return true;
}

FUNCTION real *panel_of(const convolution_job *job, int64_t piece, int64_t group, int64_t panel) {
  return job->panels + ((piece * job->groups + group) * job->panel_count + panel) * job->depth * TILE_COLUMNS;
}

FUNCTION int64_t panel_width(const convolution_job *job, int64_t panel) {
  return job->by_rows ? LANES : oa_min(TILE_COLUMNS, job->outputs - panel * TILE_COLUMNS);
}

FUNCTION int64_t first_output(const convolution_job *job, int64_t group, int64_t panel) {
  return group * job->outputs + panel * job->panel_outputs;
}

// One thread's patch: the windows [top, top + rows) by [left, left + columns) of an image.
typedef struct {
  _Alignas(OA_CPU_ALIGNMENT) real panel[PATCH_WINDOWS * TILE_COLUMNS]; // y or dy, with the channels last
  int64_t window_offsets[PATCH_WINDOWS], count; // `by_rows`, of vectors of windows; a row's last may overlap
  int64_t image, top, left, rows, columns;
  _Alignas(OA_CPU_ALIGNMENT) real elements[];
} patch;

static size_t patch_bytes(const convolution_job *job, int64_t channels) {
  return sizeof(patch) + (size_t)(channels * job->patch_plane) * sizeof(real);
}

// The elements [*first, *end) of a run that starts at `origin` lie inside the image.
FUNCTION void clip_run(const patch_axis *axis, int64_t origin, int64_t *first, int64_t *end) {
  *end = oa_min(axis->run_length, oa_divide_up(oa_max(axis->length - origin, 0), axis->source_step));
  *first = oa_min(*end, oa_divide_up(oa_max(-origin, 0), axis->source_step));
}

FUNCTION int64_t run_origin(const patch_axis *axis, int64_t first_window, int64_t run) {
  return first_window * axis->window.stride + run * axis->window.dilation - axis->window.before;
}

// Copies one run down by one run across, of each channel.
static void copy_runs(const convolution_job *job, real *to, const real *planes, int64_t channels, int64_t top,
                      int64_t left) {
  int64_t first_row, end_row, first, end, width = job->across.length;
  clip_run(&job->down, top, &first_row, &end_row);
  clip_run(&job->across, left, &first, &end);
  if (first == end || first_row == end_row) return;
  to += first_row * job->patch_row + first;
  strided from = strided_from((strided){planes, width, 1}, top + first_row * job->down.source_step,
                              left + first * job->across.source_step);
  from.row *= job->down.source_step;
  from.column = job->across.source_step;
  int64_t done = 0, work = (end_row - first_row) * (end - first) / 4 + 8;
  for (int64_t c = 0; c < channels && oa_cpu_affords(&done, work); c++) {
    VARIANT(oa_cpu_pack)(to, job->patch_row, from, end_row - first_row, end - first);
    to += job->patch_plane;
    from.data += job->down.length * width;
  }
}

static void load_patch(const convolution_job *job, patch *p, int64_t index, int64_t first_channel, int64_t channels) {
  const patch_axis *down = &job->down, *across = &job->across;
  p->image = index / across->patches / down->patches;
  p->top = index / across->patches % down->patches * down->patch_windows;
  p->left = index % across->patches * across->patch_windows;
  p->rows = oa_min(down->patch_windows, down->windows - p->top);
  p->columns = oa_min(across->patch_windows, across->windows - p->left);
  int64_t *offset = p->window_offsets, step = job->by_rows ? LANES : 1, last = p->columns - step;
  for (int64_t i = 0; i < p->rows; i++) {
    for (int64_t j = 0; j < last + step; j += step)
      *offset++ = i * down->window_step * job->patch_row + oa_min(j, last) * across->window_step;
  }
  p->count = offset - p->window_offsets;
  const real *planes =
      (const real *)oa_data(job->x) + (p->image * oa_size(job->x, 1) + first_channel) * down->length * across->length;
  oa_cpu_clear(p->elements, (size_t)(channels * job->patch_plane) * sizeof(real));
  for (int64_t u = 0, done = 0; u < down->runs; u++) {
    for (int64_t v = 0; v < across->runs; v++) {
      if (!oa_cpu_affords(&done, channels * (down->run_length * across->run_length / 4 + 8))) return;
      copy_runs(job, p->elements + u * down->run_length * job->patch_row + v * across->run_length, planes, channels,
                run_origin(down, p->top, u), run_origin(across, p->left, v));
    }
  }
}

// Where the patch starts in a panel's first channel of y.
FUNCTION real *results_of(const convolution_job *job, const patch *p, int64_t group, int64_t panel) {
  const int64_t *stride = job->y->stride;
  return (real *)oa_data(job->y) + p->image * stride[0] + first_output(job, group, panel) * stride[1] +
         p->top * stride[2] + p->left * stride[3];
}

// How many of the patch's rows follow each other in y without a gap.
FUNCTION int64_t rows_per_run(const convolution_job *job, const patch *p) {
  return job->y->stride[2] == p->columns * job->y->stride[3] ? p->rows : 1;
}

// Forward

// An item is one panel of one group.
static void pack_weights(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const convolution_job *job = context;
  const int64_t *stride = job->w->stride;
  for (int64_t item = first; item < end; item++) {
    int64_t group = item / job->panel_count, panel = item % job->panel_count, width = panel_width(job, panel);
    const real *w = (const real *)oa_data(job->w) + group * stride[0] + panel * job->panel_outputs * stride[1];
    int64_t step = job->by_rows ? 0 : stride[1];
    real *to = panel_of(job, 0, group, panel);
    if (width < TILE_COLUMNS) oa_cpu_clear(to, (size_t)job->depth * sizeof(real[TILE_COLUMNS]));
    for (int64_t c = 0, done = 0; c < job->channels; c++) {
      for (int64_t u = 0; u < job->down.window.taps; u++) {
        for (int64_t v = 0; v < job->across.window.taps; v++, to += TILE_COLUMNS) {
          if (!oa_cpu_affords(&done, TILE_COLUMNS)) return;
          const real *from = w + c * stride[2] + u * stride[3] + v * stride[4];
          for (int64_t o = 0; o < width; o++) to[o] = from[o * step];
        }
      }
    }
  }
}

static void store_results(const convolution_job *job, const patch *p, real *y, int64_t width) {
  const int64_t *stride = job->y->stride;
  int64_t rows = rows_per_run(job, p), count = rows * p->columns;
  for (int64_t i = 0; i < p->rows; i += rows, y += stride[2]) {
    const real *sums = p->panel + i * p->columns * TILE_COLUMNS;
    if (stride[3] == 1) {
      VARIANT(oa_cpu_pack)(y, stride[1], (strided){sums, 1, TILE_COLUMNS}, width, count);
      continue;
    }
    for (int64_t o = 0; o < width; o++) {
      for (int64_t j = 0; j < count; j++) y[o * stride[1] + j * stride[3]] = sums[j * TILE_COLUMNS + o];
    }
  }
}

static void store_rows(const convolution_job *job, const patch *p, real *y) {
  const int64_t *stride = job->y->stride;
  const real *sums = p->panel;
  for (int64_t i = 0; i < p->rows; i++, y += stride[2]) {
    for (int64_t j = 0; j < p->columns; j += LANES, sums += TILE_COLUMNS) {
      real *to = y + oa_min(j, p->columns - LANES) * stride[3];
      if (stride[3] == 1) store(to, load(sums));
      for (int lane = 0; stride[3] != 1 && lane < LANES; lane++) to[lane * stride[3]] = sums[lane];
    }
  }
}

static void convolve_panel(const convolution_job *job, patch *p, int64_t group, int64_t panel) {
  const real *bias = oa_cpu_input(job->launch, 2);
  int64_t width = panel_width(job, panel), step = oa_cpu_even_share(job->depth, DEPTH_BLOCK);
  real start[TILE_COLUMNS] = {0};
  for (int64_t o = 0; bias && o < width; o++) start[o] = bias[first_output(job, group, panel) + (job->by_rows ? 0 : o)];
  for (int64_t k = 0, done = 0; k < job->depth; k += step) {
    if (!affords_products(&done, oa_max(p->count, TILE_ROWS) * step * TILE_COLUMNS)) return;
    multiply_patch(&(patch_product){p->elements, panel_of(job, 0, group, panel) + k * TILE_COLUMNS, p->window_offsets,
                                    job->tap_offsets + k, p->panel, p->count, oa_min(step, job->depth - k), width,
                                    k == 0 ? start : NULL, job->by_rows});
  }
  if (job->by_rows) {
    store_rows(job, p, results_of(job, p, group, panel));
  } else {
    store_results(job, p, results_of(job, p, group, panel), width);
  }
}

// An item is one block of one group's panels, on one patch.
static void convolve_patches(const void *context, int64_t first, int64_t end, void *scratch) {
  const convolution_job *job = context;
  for (int64_t item = first; item < end; item++) {
    int64_t first_panel = item % job->blocks * job->block, group = item / job->blocks % job->groups;
    load_patch(job, scratch, item / job->blocks / job->groups, group * job->channels, job->channels);
    for (int64_t panel = first_panel; panel < oa_min(first_panel + job->block, job->panel_count); panel++)
      convolve_panel(job, scratch, group, panel);
  }
}

FUNCTION int64_t work_per_patch(const convolution_job *job, int64_t panels, int64_t depth) {
  return job->down.patch_windows * job->across.patch_windows * panels * job->panel_outputs * depth;
}

void VARIANT(oa_cpu_convolve)(oa_cpu *cpu, const oa_launch *launch) {
  convolution_job job = job_for(launch, launch->outputs.items[0], launch->inputs.items[1]);
  if (!reserve_shared(cpu, &job)) return;
  oa_cpu_for(cpu, job.groups * job.panel_count, oa_cpu_grain(job.depth * TILE_COLUMNS), 0, pack_weights, &job);
  int64_t wanted_blocks = oa_divide_up(4 * (int64_t)cpu->thread_count - 3, job.patches * job.groups);
  int64_t most_panels = oa_divide_up(MOST_PIECE, work_per_patch(&job, 1, job.depth));
  job.block = oa_cpu_even_share(job.panel_count, oa_min(most_panels, oa_divide_up(job.panel_count, wanted_blocks)));
  job.blocks = oa_divide_up(job.panel_count, job.block);
  oa_cpu_for(cpu, job.patches * job.groups * job.blocks,
             oa_divide_up(LEAST_PIECE, work_per_patch(&job, job.block, job.depth)), patch_bytes(&job, job.channels),
             convolve_patches, &job);
}

// The weights' gradient: the same product with the two tables swapped, and dy in place of the weights.

static void load_gradients(const convolution_job *job, patch *p, const real *dy, int64_t width) {
  int64_t rows = rows_per_run(job, p);
  if (width < TILE_COLUMNS) memset(p->panel, 0, (size_t)(p->rows * p->columns) * sizeof(real[TILE_COLUMNS]));
  for (int64_t i = 0; i < p->rows; i += rows, dy += job->y->stride[2]) {
    VARIANT(oa_cpu_pack)
    (p->panel + i * p->columns * TILE_COLUMNS, TILE_COLUMNS, (strided){dy, 1, job->y->stride[1]}, rows * p->columns,
     width);
  }
}

// Where a row's last vector overlaps, zeros keep windows from counting twice.
static void load_gradient_rows(const convolution_job *job, patch *p, const real *dy) {
  real *to = p->panel;
  for (int64_t i = 0; i < p->rows; i++, dy += job->y->stride[2]) {
    for (int64_t j = 0; j < p->columns; j += LANES, to += TILE_COLUMNS) {
      int64_t at = oa_min(j, p->columns - LANES);
      store(to, choose(lane_numbers() >= (real_bits)(j - at), load(dy + at), splat(0)));
    }
  }
}

// Adds a patch to the sums of one panel. False if the task is to stop.
static bool sum_patch(patch_product p, int64_t *done) {
  for (int64_t left = p.rows; left > 0; left -= p.rows) {
    p.rows = oa_min(left, MOST_WEIGHT_ROWS);
    if (!affords_products(done, (p.rows + 16) * (p.depth + 8) * TILE_COLUMNS)) return false;
    multiply_patch(&p);
    p.row_offsets += p.rows;
    p.sums += p.rows * TILE_COLUMNS;
  }
  return true;
}

// An item is one block of one group's channels, over one piece of the batch.
static void sum_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  static const real zeros[TILE_COLUMNS];
  const convolution_job *job = context;
  patch *p = scratch;
  for (int64_t item = first, done = 0; item < end; item++) {
    int64_t channel = item % job->blocks * job->block, channels = oa_min(job->block, job->channels - channel);
    int64_t group = item / job->blocks % job->groups, piece = item / job->blocks / job->groups;
    int64_t first_patch = piece * job->patches / job->pieces, end_patch = (piece + 1) * job->patches / job->pieces;
    end_patch = oa_min(end_patch, first_patch + job->pass_start + job->pass_patches);
    for (int64_t index = first_patch + job->pass_start; index < end_patch; index++) {
      load_patch(job, p, index, group * job->channels + channel, channels);
      for (int64_t panel = 0; panel < job->panel_count; panel++) {
        real *sums = panel_of(job, piece, group, panel) + channel * job->taps * TILE_COLUMNS;
        if (job->by_rows) {
          load_gradient_rows(job, p, results_of(job, p, group, panel));
        } else {
          load_gradients(job, p, results_of(job, p, group, panel), panel_width(job, panel));
        }
        patch_product product = {p->elements,
                                 p->panel,
                                 job->tap_offsets,
                                 p->window_offsets,
                                 sums,
                                 channels * job->taps,
                                 p->count,
                                 panel_width(job, panel),
                                 index == first_patch ? zeros : NULL,
                                 job->by_rows};
        if (!sum_patch(product, &done)) return;
      }
    }
  }
}

// An item is one panel of one group.
static void combine_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const convolution_job *job = context;
  for (int64_t item = first; item < end; item++) {
    int64_t group = item / job->panel_count, panel = item % job->panel_count, width = panel_width(job, panel);
    real *total = panel_of(job, 0, group, panel);
    for (int64_t piece = 1; piece < job->pieces; piece++) {
      const real *sums = panel_of(job, piece, group, panel);
      for (int64_t k = 0; k < job->depth * TILE_COLUMNS && oa_cpu_reaches(k); k += TILE_COLUMNS) {
        for (int64_t i = k; i < k + width; i += LANES) store(total + i, load(total + i) + load(sums + i));
      }
    }
    real *dw = (real *)oa_data(job->w) + first_output(job, group, panel) * job->depth;
    for (int64_t k = 0; job->by_rows && k < job->depth && oa_cpu_reaches(k); k++)
      dw[k] = sum_of_lanes(load(total + k * TILE_COLUMNS));
    if (!job->by_rows) VARIANT(oa_cpu_pack)(dw, job->depth, (strided){total, 1, TILE_COLUMNS}, width, job->depth);
  }
}

// The pieces depend on the shapes alone, so the sums do not depend on the threads.
void VARIANT(oa_cpu_convolve_weight_backward)(oa_cpu *cpu, const oa_launch *launch) {
  convolution_job job = job_for(launch, launch->inputs.items[1], launch->outputs.items[0]);
  job.block = oa_cpu_even_share(job.channels, oa_divide_up(DEPTH_BLOCK, job.taps));
  job.blocks = oa_divide_up(job.channels, job.block);
  int64_t work = work_per_patch(&job, job.panel_count, job.block * job.taps);
  job.pieces = oa_min(oa_divide_up(job.patches, oa_divide_up(LEAST_PIECE, work)),
                      oa_divide_up(WEIGHT_PIECES, job.groups * job.blocks));
  if (!reserve_shared(cpu, &job)) return;
  int64_t piece_patches = oa_divide_up(job.patches, job.pieces);
  job.pass_patches = oa_cpu_even_share(piece_patches, oa_divide_up(MOST_PIECE, work));
  for (; job.pass_start < piece_patches && !oa_failed(cpu->ctx); job.pass_start += job.pass_patches) {
    oa_cpu_for(cpu, job.pieces * job.groups * job.blocks, oa_divide_up(LEAST_PIECE, work * job.pass_patches),
               patch_bytes(&job, job.block), sum_pieces, &job);
  }
  oa_cpu_for(cpu, job.groups * job.panel_count, oa_cpu_grain(job.pieces * job.depth * TILE_COLUMNS), 0, combine_pieces,
             &job);
}
