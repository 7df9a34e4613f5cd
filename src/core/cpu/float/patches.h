// Convolution as a matrix product whose left operand is never built. For one group, with the taps t = (c, u, v):
//
//   y[window, output] = the sum over t of x[window, t] w[t, output]
//
// The matrix x[window, t] would repeat each element of the image once per tap. Instead a patch of the image is copied,
// with its zero padding, and the element is found at the sum of two offsets, each from a table:
//
//   x[window, t] = elements[window_offsets[window] + tap_offsets[t]]
//
//   0 0 0 0 0      A patch of 2 by 3 windows of 3 by 3 taps, at the corner of an image with a padding of 1:
//   0 a b c d        window_offsets = 0 1 2   5 6 7
//   0 e f g h        tap_offsets    = 0 1 2   5 6 7   10 11 12, and the same again for each further channel
//   0 i j k l
//
// The product uses the register tile of multiply.h. Vectors run along the outputs, so no lane is wasted whatever the
// image's size, stride or dilation. A `narrow` convolution, such as the last of a decoder, has too few outputs for
// that. Its vectors run along a row of windows instead, and each panel serves a single output.
#ifndef OA_CPU_PATCHES_H
#define OA_CPU_PATCHES_H

#include "core/cpu/float/channels_last.h"
#include "core/kernels/images.h"

// Both are empirical. They bound a patch's sums and a block of a panel, which every tile goes back to, to a size that
// stays in the cache: 16 KB and 20 KB with AVX2.
enum { PATCH_WINDOWS = 256, DEPTH_BLOCK = 320 };

// How the windows of one axis are cut into patches, and how a patch stores that axis: as `runs` runs of `run_length`
// positions, which lie `source_step` apart in the image. That is one run of neighbours or, where the stride or dilation
// leaves many of those unread, a run for each tap.
typedef struct {
  oa_window_axis window;
  int64_t length, windows;        // of the whole axis
  int64_t patches, patch_windows; // the last patch may have fewer
  int64_t runs, run_length, source_step;
  int64_t window_step, tap_step; // within a patch
} patch_axis;

typedef struct {
  const oa_launch *launch;
  const oa_matrix *x, *y, *w; // `y` and `w` stand for their gradients too
  patch_axis down, across;
  int64_t groups, outputs, channels; // the last two per group
  int64_t taps, depth;               // per channel, and per group
  int64_t patches;                   // over the whole batch
  int64_t patch_images;              // more than one only if they are small, and the patch has all their windows
  int64_t patch_row, patch_image, patch_plane; // strides within a patch
  bool narrow;
  int64_t panel_outputs, panel_count; // per panel, and per group
  int64_t block, blocks;              // an item's share of a group: panels going forward, channels for the weights
  int64_t pieces;                     // of the batch, each with its own sums for the weights
  int64_t pass_start, pass_patches;   // which patches of each piece are in hand
  int64_t *tap_offsets;               // [depth]
  real *panels;                       // [pieces, groups, panel_count, depth, TILE_COLUMNS]: w, or the sums for dw
  real *patches_first;                // [patches, groups * channels, patch_plane], in place of the panels
} convolution_job;

// One thread's patch: the same rectangle of windows in so many images.
typedef struct {
  _Alignas(OA_CPU_ALIGNMENT) real panel[(PATCH_WINDOWS + LANES) * TILE_COLUMNS]; // y or dy, with the channels last
  int64_t window_offsets[PATCH_WINDOWS], count; // if `narrow`, of vectors of windows; a row's last may overlap
  rectangle part;                               // of the first image
  int64_t images;
  _Alignas(OA_CPU_ALIGNMENT) real elements[]; // [channels, patch_plane]
} patch;

// The windows of the patch's nth image, and their place in its panel.
FUNCTION rectangle part_of(const patch *p, int64_t n) {
  rectangle part = p->part;
  part.image += n;
  return part;
}

FUNCTION pixels panel_pixels(patch *p, int64_t n) {
  int64_t row = p->part.columns * TILE_COLUMNS;
  return (pixels){p->panel + n * p->part.rows * row, row, TILE_COLUMNS};
}

FUNCTION size_t patch_bytes(const convolution_job *job, int64_t channels) {
  return sizeof(patch) + (size_t)(channels * job->patch_plane) * sizeof(real);
}

FUNCTION real *panel_of(const convolution_job *job, int64_t piece, int64_t group, int64_t panel) {
  return job->panels + ((piece * job->groups + group) * job->panel_count + panel) * job->depth * TILE_COLUMNS;
}

// The columns of a panel that are in use.
FUNCTION int64_t panel_width(const convolution_job *job, int64_t panel) {
  return job->narrow ? LANES : oa_min(TILE_COLUMNS, job->outputs - panel * TILE_COLUMNS);
}

FUNCTION int64_t first_output(const convolution_job *job, int64_t group, int64_t panel) {
  return group * job->outputs + panel * job->panel_outputs;
}

FUNCTION channel_range outputs_of(const convolution_job *job, int64_t group, int64_t panel) {
  return (channel_range){first_output(job, group, panel), panel_width(job, panel), 1};
}

// Where the patch starts in a panel's first channel of y.
FUNCTION real *results_of(const convolution_job *job, const patch *p, int64_t group, int64_t panel) {
  const int64_t *stride = job->y->stride;
  return (real *)oa_data(job->y) + p->part.image * stride[0] + first_output(job, group, panel) * stride[1] +
         p->part.top * stride[2] + p->part.left * stride[3];
}

// In multiply-adds.
FUNCTION int64_t work_per_patch(const convolution_job *job, int64_t panels, int64_t depth) {
  return job->patch_images * job->down.patch_windows * job->across.patch_windows * panels * job->panel_outputs * depth;
}

// In patches.c.

// Fills in the sizes and the cut into patches. The launch's first input is x.
convolution_job VARIANT(oa_cpu_plan_convolution)(const oa_launch *launch, const oa_matrix *y, const oa_matrix *w);
// Finds memory for so many elements, and fills `tap_offsets`. NULL if the launch has failed.
real *VARIANT(oa_cpu_reserve_with_offsets)(oa_cpu *cpu, convolution_job *job, int64_t elements);
// These two are for tasks. The first makes `p` patch `index` of the batch, and the second copies some of its channels.
void VARIANT(oa_cpu_place_patch)(const convolution_job *job, patch *p, int64_t index);
void VARIANT(oa_cpu_load_patch)(const convolution_job *job, const patch *p, real *elements, int64_t first_channel,
                                int64_t channels);

FUNCTION bool reserve_panels(oa_cpu *cpu, convolution_job *job) {
  int64_t elements = job->pieces * job->groups * job->panel_count * job->depth * TILE_COLUMNS;
  return (job->panels = VARIANT(oa_cpu_reserve_with_offsets)(cpu, job, elements));
}

// In convolve_backward.c.

// For the threads. The batch is cut into pieces only as far as it takes to have so many.
enum { AMPLE_ITEMS = 16 };

// Writes dw from the pieces' sums.
void VARIANT(oa_cpu_combine_pieces)(oa_cpu *cpu, const convolution_job *job);

// In patch_product.c.

// sums [rows, TILE_COLUMNS] (+)= a b, where a(i, k) = patch[row_offsets[i] + depth_offsets[k]] and b is a panel
// [depth, TILE_COLUMNS], of which only the first `columns` matter. If `narrow`, a(i, k) is the vector from there on.
typedef struct {
  const real *patch, *panel;
  const int64_t *row_offsets, *depth_offsets;
  real *sums;
  int64_t rows, depth, columns;
  const real *start; // what each row of sums starts from; NULL to add to the sums as they are
  bool narrow;
  region next; // to be fetched meanwhile
} patch_product;

void VARIANT(oa_cpu_multiply_patch)(const patch_product *p);

#endif
