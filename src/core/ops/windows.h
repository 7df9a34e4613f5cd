// The geometry of sliding windows, shared by convolutions, pools, `unfold` and `fold`.
#ifndef OA_WINDOWS_H
#define OA_WINDOWS_H

#include "core/kernels/images.h"
#include "core/ops/ops.h"

// A window with the padding behind each axis, which decides how many there are.
typedef struct {
  oa_window window;
  int64_t below, right;
  bool ceil_mode; // a last window may reach beyond that padding, if it starts before it
} oa_padded_window;

// From arguments that are each nil, one integer or an array with one entry for each of 1 or 2 axes. An entry of
// `padding` may be {before, after}. A single axis is the one across.
oa_padded_window oa_read_window(oa_context *ctx, int axes, oa_value kernel, oa_value stride, oa_value dilation,
                                oa_value padding);

// [N, C, windows down, windows across] for images of shape [N, C, H, W], or an error. Leaves no stride longer than
// the padded image, and no window of 2^61 positions, so that no position overflows.
oa_shape oa_place_windows(oa_context *ctx, oa_padded_window *padded, oa_shape images);

// [N, C, L] as [N, C, 1, L]; a shape of rank 4 stays as it is.
oa_shape oa_image_shape(oa_shape shape);
// That `shape`, which belongs to `name`, has the given rank and no empty axis but the first.
bool oa_expect_images(oa_context *ctx, const char *name, const oa_shape *shape, int rank);

// An argument that is one integer, or an array with an entry for each axis.
// clang-format off
#define OA_SIZES_OR(NAME, n) {#NAME, OA_ARG_ANY, true, {.type = OA_INTEGER, .number = (n), .integer = (n)}}
// clang-format on
#define OA_POOL_WINDOW OA_ARG(ANY, kernel), OA_OPTIONAL(ANY, stride), OA_SIZES_OR(padding, 0)
#define OA_BACKWARD_POOL_WINDOW OA_ARG(INTEGER, K), OA_ARG(INTEGER, s), OA_ARG(INTEGER, p)

// Reads either of those for a pool of `x`, which must have this rank: 3 or 4. Gives [N, C, H', W'], as for images.
oa_shape oa_read_pool(oa_context *ctx, const oa_matrix *x, int rank, const oa_value *args, oa_value dilation,
                      bool ceil_mode, oa_padded_window *padded);

#endif
