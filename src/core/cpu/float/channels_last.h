// Images and weights have their channels first, but most methods of convolution want a vector of neighbouring channels.
// These functions move a part that fits the cache between the two layouts. They are for tasks.
#ifndef OA_CPU_CHANNELS_LAST_H
#define OA_CPU_CHANNELS_LAST_H

#include "core/cpu/float/strips.h"

// Moves a pointer on, out of the compiler's sight. It would otherwise compute all the addresses of an unrolled loop
// ahead, and spill them.
#define ADVANCE(pointer, step)                                                                                         \
  do {                                                                                                                 \
    (pointer) += (step);                                                                                               \
    __asm__("" : "+r"(pointer));                                                                                       \
  } while (0)

// The rows [top, top + rows) by the columns [left, left + columns) of one image. It may reach beyond the image.
typedef struct {
  int64_t image, top, left, rows, columns;
} rectangle;

// Channel c of the rectangle's pixel (i, j) is data[i * row + j * pixel + c]. Behind the last pixel there must be room
// for LANES more.
typedef struct {
  real *data;
  int64_t row, pixel;
} pixels;

// So many channels of an image, `step` apart.
typedef struct {
  int64_t first, count, step;
} channel_range;

// From the dense x [N, C, H, W]. What lies outside the image is 0. Other elements of x may fill up the last vector.
void VARIANT(oa_cpu_gather_channels)(pixels to, const oa_matrix *x, rectangle part, channel_range channels);

// To the launch's first output, with its epilogue. What lies below or to the right of the image is dropped.
void VARIANT(oa_cpu_scatter_channels)(const oa_launch *launch, pixels from, rectangle part, channel_range channels);

// Where the rectangle lies in so many images of x or y, for a prefetcher. Nothing if that would be mostly gaps.
FUNCTION region region_of_images(const oa_matrix *m, rectangle part, int64_t images, channel_range channels) {
  const int64_t *stride = m->stride, top = oa_max(part.top, 0), end = oa_min(part.top + part.rows, oa_size(m, 2));
  const real *first = (const real *)oa_data(m) + part.image * stride[0] + channels.first * stride[1];
  if (images > 1) return (region){first, images, stride[0], channels.count * channels.step * stride[1]};
  if (end <= top || 2 * part.columns < oa_size(m, 3)) return (region){0};
  return (region){first + top * stride[2], channels.count, channels.step * stride[1], (end - top) * stride[2]};
}

// Some weights of w [G, O, C, Kh, Kw]: so many outputs from `first` on, `step` apart, and of each the taps
// t = (c, u, v) in [first_tap, first_tap + depth).
typedef struct {
  const oa_matrix *w;
  const real *first;
  int64_t outputs, step, first_tap, depth;
} weight_block;

// panel[t * row + o] is the block's tap t of output o. Zeros fill up the last vector.
void VARIANT(oa_cpu_gather_weights)(real *panel, int64_t row, const weight_block *block);

// Whether each output's weights lie one behind the other.
FUNCTION bool has_dense_filters(const oa_matrix *w) {
  int64_t expected = 1;
  for (int axis = 4; axis >= 2; expected *= oa_size(w, axis--)) {
    if (oa_size(w, axis) > 1 && w->stride[axis] != expected) return false;
  }
  return true;
}

// Where the block lies, for a prefetcher. Nothing if it is scattered.
FUNCTION region region_of(const weight_block *block) {
  if (!has_dense_filters(block->w)) return (region){0};
  return (region){block->first + block->first_tap, block->outputs, block->step, block->depth};
}

#endif
