// The gradient of a convolution's weights, for one group:
//
//   dw[t, output] = the sum over all windows of the batch of x[window, t] dy[window, output]
//
// That is the product of patches.h with the two tables swapped, and with dy in place of the weights. The output is
// small and the sum long, so the batch is cut into pieces, each with sums of its own, which are then added in order.
// The gradient of x needs no kernel: it is a convolution of dy.
#include "core/cpu/float/depthwise.h"
#include "core/cpu/float/patches.h"
#include "core/cpu/float/winograd.h"
#include "core/cpu/rows.h"

enum {
  MOST_WEIGHT_ROWS = 128 * TILE_ROWS, // between two chances to stop
  LOADING_ROWS = 16,                  // filling the panel counts as multiplying so many rows by it
};

// Transposes the patch's dy, [outputs, windows], into the panel.
static void load_gradients(const convolution_job *job, patch *p, channel_range outputs) {
  for (int64_t n = 0; n < p->images; n++)
    VARIANT(oa_cpu_gather_channels)(panel_pixels(p, n), job->y, part_of(p, n), outputs);
}

// The same if `narrow`: a vector of windows goes to each row of the panel. Where the last vector of a row of windows
// overlaps its neighbour, zeros keep those windows from counting twice.
static void load_gradient_rows(const convolution_job *job, patch *p, const real *dy) {
  real *to = p->panel;
  for (int64_t i = 0; i < p->part.rows; i++, dy += job->y->stride[2]) {
    for (int64_t j = 0; j < p->part.columns; j += LANES, to += TILE_COLUMNS) {
      int64_t at = oa_min(j, p->part.columns - LANES);
      store(to, choose(lane_numbers() >= (real_bits)(j - at), load(dy + at), splat(0)));
    }
  }
}

// Adds a patch to the sums of one panel. False if the task is to stop.
static bool sum_patch(patch_product p, int64_t *done) {
  for (int64_t left = p.rows; left > 0; left -= p.rows) {
    p.rows = oa_min(left, MOST_WEIGHT_ROWS);
    if (!affords_products(done, (p.rows + LOADING_ROWS) * (p.depth + STORING_DEPTH) * TILE_COLUMNS)) return false;
    VARIANT(oa_cpu_multiply_patch)(&p);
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
      VARIANT(oa_cpu_place_patch)(job, p, index);
      VARIANT(oa_cpu_load_patch)(job, p, p->elements, group * job->channels + channel, channels);
      for (int64_t panel = 0; panel < job->panel_count; panel++) {
        real *sums = panel_of(job, piece, group, panel) + channel * job->taps * TILE_COLUMNS;
        if (job->narrow) {
          load_gradient_rows(job, p, results_of(job, p, group, panel));
        } else {
          load_gradients(job, p, outputs_of(job, group, panel));
        }
        patch_product product = {.patch = p->elements,
                                 .panel = p->panel,
                                 .row_offsets = job->tap_offsets,
                                 .depth_offsets = p->window_offsets,
                                 .sums = sums,
                                 .rows = channels * job->taps,
                                 .depth = p->count,
                                 .columns = panel_width(job, panel),
                                 .start = index == first_patch ? zeros : NULL,
                                 .narrow = job->narrow};
        if (panel + 1 < job->panel_count && !job->narrow)
          product.next = region_of_images(job->y, p->part, p->images, outputs_of(job, group, panel + 1));
        if (!sum_patch(product, &done)) return;
      }
    }
  }
}

// Adds up the pieces, and transposes the total into dw. If `narrow`, each lane has summed its own windows, and the
// lanes are added too. An item is one panel of one group.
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
    for (int64_t k = 0; job->narrow && k < job->depth && oa_cpu_reaches(k); k++)
      dw[k] = sum_of_lanes(load(total + k * TILE_COLUMNS));
    if (!job->narrow) VARIANT(oa_cpu_pack)(dw, job->depth, (strided){total, 1, TILE_COLUMNS}, width, job->depth);
  }
}

void VARIANT(oa_cpu_combine_pieces)(oa_cpu *cpu, const convolution_job *job) {
  oa_cpu_for(cpu, job->groups * job->panel_count, oa_cpu_grain(job->pieces * job->depth * TILE_COLUMNS), 0,
             combine_pieces, job);
}

// The pieces depend on the shapes alone, so the sums do not depend on the threads. A long piece takes several passes.
void VARIANT(oa_cpu_convolve_weight_backward)(oa_cpu *cpu, const oa_launch *launch) {
  if (HAS_WINOGRAD && VARIANT(oa_cpu_weight_gradient_by_tiles)(cpu, launch)) return;
  if (VARIANT(oa_cpu_weight_gradient_across_groups)(cpu, launch)) return;
  convolution_job job = VARIANT(oa_cpu_plan_convolution)(launch, launch->inputs.items[1], launch->outputs.items[0]);
  job.block = oa_cpu_even_share(job.channels, oa_divide_up(DEPTH_BLOCK, job.taps));
  job.blocks = oa_divide_up(job.channels, job.block);
  int64_t work = work_per_patch(&job, job.panel_count, job.block * job.taps);
  job.pieces = oa_min(oa_divide_up(job.patches, oa_divide_up(LEAST_PIECE, work)),
                      oa_divide_up(AMPLE_ITEMS, job.groups * job.blocks));
  if (!reserve_panels(cpu, &job)) return;
  int64_t piece_patches = oa_divide_up(job.patches, job.pieces);
  job.pass_patches = oa_cpu_even_share(piece_patches, oa_divide_up(MOST_PIECE, work));
  for (; job.pass_start < piece_patches && !oa_failed(cpu->ctx); job.pass_start += job.pass_patches) {
    oa_cpu_for(cpu, job.pieces * job.groups * job.blocks, oa_divide_up(LEAST_PIECE, work * job.pass_patches),
               patch_bytes(&job, job.block), sum_pieces, &job);
  }
  VARIANT(oa_cpu_combine_pieces)(cpu, &job);
}
