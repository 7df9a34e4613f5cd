// The convolve kernel, and its direct method: the product of patches.h. A thread multiplies a patch by a panel of
// weights, and transposes the sums, [windows, outputs], into the planes of y. One operand is copied first, for all
// threads, and the other by the thread that then multiplies it out of its cache:
//
//   many patches:                 the panels first; a thread takes a patch, and several panels
//   few patches and many weights: the patches first; a thread takes a panel, a block of its depth at a time
#include "core/cpu/float/depthwise.h"
#include "core/cpu/float/patches.h"
#include "core/cpu/float/winograd.h"
#include "core/cpu/general/program.h"

// Up to `depth` taps from `k` on. If `narrow`, one output's weight fills a vector.
static weight_block weights_of(const convolution_job *job, int64_t group, int64_t panel, int64_t k, int64_t depth) {
  const int64_t *stride = job->w->stride;
  const real *first = (const real *)oa_data(job->w) + group * stride[0] + panel * job->panel_outputs * stride[1];
  return (weight_block){
      job->w, first, panel_width(job, panel), job->narrow ? 0 : stride[1], k, oa_min(depth, job->depth - k)};
}

// An item is one panel of one group.
static void pack_weights(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const convolution_job *job = context;
  for (int64_t item = first, done = 0; item < end; item++) {
    int64_t group = item / job->panel_count, panel = item % job->panel_count;
    for (int64_t k = 0; k < job->depth; k += DEPTH_BLOCK) {
      weight_block block = weights_of(job, group, panel, k, DEPTH_BLOCK);
      if (!oa_cpu_affords(&done, block.depth * TILE_COLUMNS)) return;
      VARIANT(oa_cpu_gather_weights)(panel_of(job, 0, group, panel) + k * TILE_COLUMNS, TILE_COLUMNS, &block);
    }
  }
}

// If `narrow`, each row of the sums starts with a vector of windows, all of one plane.
static void store_rows(const convolution_job *job, const patch *p, real *y) {
  const int64_t *stride = job->y->stride, rows = p->part.rows, columns = p->part.columns;
  const int64_t count = oa_min(columns, LANES);
  const real *sums = p->panel;
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j += LANES, sums += TILE_COLUMNS) {
      real *to = y + i * stride[2] + oa_min(j, columns - count) * stride[3];
      if (stride[3] == 1) store_part(to, load(sums), count);
      for (int lane = 0; stride[3] != 1 && lane < count; lane++) to[lane * stride[3]] = sums[lane];
    }
  }
  finish_outputs(job->launch, y, rows, stride[2], columns);
}

static void store_results(const convolution_job *job, patch *p, int64_t group, int64_t panel) {
  if (job->narrow) {
    store_rows(job, p, results_of(job, p, group, panel));
    return;
  }
  for (int64_t n = 0; n < p->images; n++)
    VARIANT(oa_cpu_scatter_channels)(job->launch, panel_pixels(p, n), part_of(p, n), outputs_of(job, group, panel));
}

// The sums start from the bias, and take the depth in even blocks. If the patches came first, `p->elements` is free to
// hold a block of the panel.
static void convolve_panel(const convolution_job *job, patch *p, const real *elements, int64_t group, int64_t panel) {
  const real *bias = oa_cpu_input(job->launch, 2);
  int64_t width = panel_width(job, panel), step = oa_cpu_even_share(job->depth, DEPTH_BLOCK);
  real start[TILE_COLUMNS] = {0};
  for (int64_t o = 0; bias && o < width; o++) start[o] = bias[first_output(job, group, panel) + (job->narrow ? 0 : o)];
  for (int64_t k = 0, done = 0; k < job->depth; k += step) {
    if (!affords_products(&done, oa_max(p->count, TILE_ROWS) * step * TILE_COLUMNS)) return;
    patch_product product = {.patch = elements,
                             .panel = job->panels ? panel_of(job, 0, group, panel) + k * TILE_COLUMNS : p->elements,
                             .row_offsets = p->window_offsets,
                             .depth_offsets = job->tap_offsets + k,
                             .sums = p->panel,
                             .rows = p->count,
                             .depth = oa_min(step, job->depth - k),
                             .columns = width,
                             .start = k == 0 ? start : NULL,
                             .narrow = job->narrow};
    if (k + step >= job->depth && !job->narrow)
      product.next = region_of_images(job->y, p->part, p->images, outputs_of(job, group, panel));
    if (!job->panels) {
      weight_block block = weights_of(job, group, panel, k, step);
      VARIANT(oa_cpu_gather_weights)(p->elements, TILE_COLUMNS, &block);
      bool last = k + step >= job->depth;
      if (panel + last < job->panel_count) {
        block = weights_of(job, group, panel + last, last ? 0 : k + step, step);
        product.next = region_of(&block);
      }
    }
    VARIANT(oa_cpu_multiply_patch)(&product);
  }
  store_results(job, p, group, panel);
}

// An item is one block of one group's panels, on one patch.
static void convolve_patches(const void *context, int64_t first, int64_t end, void *scratch) {
  const convolution_job *job = context;
  patch *p = scratch;
  for (int64_t item = first; item < end; item++) {
    int64_t first_panel = item % job->blocks * job->block, group = item / job->blocks % job->groups;
    VARIANT(oa_cpu_place_patch)(job, p, item / job->blocks / job->groups);
    real *elements =
        job->panels ? p->elements : job->patches_first + item / job->blocks * job->channels * job->patch_plane;
    if (job->panels) VARIANT(oa_cpu_load_patch)(job, p, elements, group * job->channels, job->channels);
    for (int64_t panel = first_panel; panel < oa_min(first_panel + job->block, job->panel_count); panel++)
      convolve_panel(job, p, elements, group, panel);
  }
}

// An item is one channel of one patch.
static void load_patches(const void *context, int64_t first, int64_t end, void *scratch) {
  const convolution_job *job = context;
  for (int64_t item = first, all = job->groups * job->channels, count; item < end; item += count) {
    count = oa_min(end - item, all - item % all);
    VARIANT(oa_cpu_place_patch)(job, scratch, item / all);
    VARIANT(oa_cpu_load_patch)(job, scratch, job->patches_first + item * job->patch_plane, item % all, count);
  }
}

static void convolve_patches_first(oa_cpu *cpu, convolution_job *job) {
  int64_t planes = job->patches * job->groups * job->channels;
  job->patches_first = VARIANT(oa_cpu_reserve_with_offsets)(cpu, job, planes * job->patch_plane);
  oa_cpu_for(cpu, planes, oa_cpu_grain(job->patch_plane), sizeof(patch), load_patches, job);
  job->block = 1, job->blocks = job->panel_count;
  oa_cpu_for(cpu, job->patches * job->groups * job->blocks,
             oa_divide_up(LEAST_PIECE, work_per_patch(job, 1, job->depth)),
             sizeof(patch) + sizeof(real[DEPTH_BLOCK][TILE_COLUMNS]), convolve_patches, job);
}

static void convolve_panels_first(oa_cpu *cpu, convolution_job *job) {
  if (!reserve_panels(cpu, job)) return;
  oa_cpu_for(cpu, job->groups * job->panel_count, oa_cpu_grain(job->depth * TILE_COLUMNS), 0, pack_weights, job);
  // Each block of panels copies its patch again. So panels are cut into blocks only to keep an item short, or to have
  // about four items for every thread after the first.
  int64_t wanted_items = 1 + 4 * ((int64_t)cpu->thread_count - 1);
  int64_t wanted_blocks = oa_divide_up(wanted_items, job->patches * job->groups);
  int64_t most_panels = oa_divide_up(MOST_PIECE, work_per_patch(job, 1, job->depth));
  job->block = oa_cpu_even_share(job->panel_count, oa_min(most_panels, oa_divide_up(job->panel_count, wanted_blocks)));
  job->blocks = oa_divide_up(job->panel_count, job->block);
  oa_cpu_for(cpu, job->patches * job->groups * job->blocks,
             oa_divide_up(LEAST_PIECE, work_per_patch(job, job->block, job->depth)), patch_bytes(job, job->channels),
             convolve_patches, job);
}

// The shapes alone choose the method. Both orders of the direct one give the same bits.
void VARIANT(oa_cpu_convolve)(oa_cpu *cpu, const oa_launch *launch) {
  if (HAS_WINOGRAD && VARIANT(oa_cpu_convolve_by_tiles)(cpu, launch)) return;
  if (VARIANT(oa_cpu_convolve_across_groups)(cpu, launch)) return;
  convolution_job job = VARIANT(oa_cpu_plan_convolution)(launch, launch->outputs.items[0], launch->inputs.items[1]);
  // With the patches first, each of them gathers the weights again. That is cheap beside many windows.
  enum { FEW_PATCHES = 4, MANY_WINDOWS = 128 };
  bool few =
      job.patches == 1 || (job.patches <= FEW_PATCHES && work_per_patch(&job, 1, 1) >= MANY_WINDOWS * TILE_COLUMNS &&
                           has_dense_filters(job.w));
  (few && job.panel_count > 1 && !job.narrow ? convolve_patches_first : convolve_panels_first)(cpu, &job);
}
