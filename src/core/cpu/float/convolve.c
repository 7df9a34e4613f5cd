// Convolution, by the product of patches.h. The weights are packed into panels once. A thread then copies a patch,
// multiplies it by each panel, and transposes the sums, [windows, outputs], into the planes of y.
#include "core/cpu/float/patches.h"

// panel[t, o] = w[group, o, t], padded with zeros. If `narrow`, one output's weight fills a vector.
// An item is one panel of one group.
static void pack_weights(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const convolution_job *job = context;
  const int64_t *stride = job->w->stride;
  for (int64_t item = first; item < end; item++) {
    int64_t group = item / job->panel_count, panel = item % job->panel_count, width = panel_width(job, panel);
    const real *w = (const real *)oa_data(job->w) + group * stride[0] + panel * job->panel_outputs * stride[1];
    int64_t step = job->narrow ? 0 : stride[1];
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

// From the patch's sums, [windows, TILE_COLUMNS], to `width` planes of y.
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

// The same if `narrow`: each row of the sums starts with a vector of windows, all of one plane.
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

// The sums start from the bias, and take the depth in even blocks.
static void convolve_panel(const convolution_job *job, patch *p, int64_t group, int64_t panel) {
  const real *bias = oa_cpu_input(job->launch, 2);
  int64_t width = panel_width(job, panel), step = oa_cpu_even_share(job->depth, DEPTH_BLOCK);
  real start[TILE_COLUMNS] = {0};
  for (int64_t o = 0; bias && o < width; o++) start[o] = bias[first_output(job, group, panel) + (job->narrow ? 0 : o)];
  for (int64_t k = 0, done = 0; k < job->depth; k += step) {
    if (!affords_products(&done, oa_max(p->count, TILE_ROWS) * step * TILE_COLUMNS)) return;
    patch_product product = {.patch = p->elements,
                             .panel = panel_of(job, 0, group, panel) + k * TILE_COLUMNS,
                             .row_offsets = p->window_offsets,
                             .depth_offsets = job->tap_offsets + k,
                             .sums = p->panel,
                             .rows = p->count,
                             .depth = oa_min(step, job->depth - k),
                             .columns = width,
                             .start = k == 0 ? start : NULL,
                             .narrow = job->narrow};
    VARIANT(oa_cpu_multiply_patch)(&product);
  }
  if (job->narrow) {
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
    VARIANT(oa_cpu_load_patch)(job, scratch, item / job->blocks / job->groups, group * job->channels, job->channels);
    for (int64_t panel = first_panel; panel < oa_min(first_panel + job->block, job->panel_count); panel++)
      convolve_panel(job, scratch, group, panel);
  }
}

void VARIANT(oa_cpu_convolve)(oa_cpu *cpu, const oa_launch *launch) {
  convolution_job job = VARIANT(oa_cpu_plan_convolution)(launch, launch->outputs.items[0], launch->inputs.items[1]);
  if (!VARIANT(oa_cpu_reserve_panels)(cpu, &job)) return;
  oa_cpu_for(cpu, job.groups * job.panel_count, oa_cpu_grain(job.depth * TILE_COLUMNS), 0, pack_weights, &job);
  // Each block of panels copies its patch again. So panels are cut into blocks only to keep an item short, or to have
  // about four items for every thread after the first.
  int64_t wanted_items = 1 + 4 * ((int64_t)cpu->thread_count - 1);
  int64_t wanted_blocks = oa_divide_up(wanted_items, job.patches * job.groups);
  int64_t most_panels = oa_divide_up(MOST_PIECE, work_per_patch(&job, 1, job.depth));
  job.block = oa_cpu_even_share(job.panel_count, oa_min(most_panels, oa_divide_up(job.panel_count, wanted_blocks)));
  job.blocks = oa_divide_up(job.panel_count, job.block);
  oa_cpu_for(cpu, job.patches * job.groups * job.blocks,
             oa_divide_up(LEAST_PIECE, work_per_patch(&job, job.block, job.depth)), patch_bytes(&job, job.channels),
             convolve_patches, &job);
}
