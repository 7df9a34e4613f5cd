// Average pools. Each is a sparse matrix along the rows and another along the columns.
#include "core/ops/sparse.h"
#include "core/ops/windows.h"

static oa_source_span window_sources(const oa_sparse *m, int64_t result) {
  int64_t start = result * m->window.stride - m->window.before;
  int64_t padded_end = oa_min(start + m->window.taps, m->length + m->after);
  int64_t first = oa_max(start, 0), end = oa_min(padded_end, m->length);
  return (oa_source_span){first, end, .divisor = (double)(m->counts_padding ? padded_end - start : end - first)};
}

// Pools `x` to `shape` or, given `dy`, returns the gradient of doing so.
static oa_matrix *averaged(oa_context *ctx, oa_matrix *x, oa_matrix *dy, oa_shape shape, oa_padded_window padded,
                           bool counts_padding) {
  if (!oa_expect_shape(ctx, "dy", dy, shape) || !oa_expect_images(ctx, "the result", &shape, 4)) return NULL;
  oa_sparse matrices[2];
  for (int i = 0; i < 2; i++) {
    matrices[i] = (oa_sparse){.length = oa_size(x, 2 + i),
                              .count = shape.size[2 + i],
                              .sources = window_sources,
                              .transposed = dy != NULL,
                              .window = i == 0 ? padded.window.down : padded.window.across,
                              .after = i == 0 ? padded.below : padded.right,
                              .counts_padding = counts_padding};
  }
  // A sequence has no height to pool.
  if (oa_size(x, 2) == 1 && shape.size[2] == 1 && padded.window.down.taps <= 1) matrices[0].sources = NULL;
  return oa_resample(ctx, dy ? dy : x, matrices);
}

enum { PLANAR, LINEAR };

static oa_value average_pool(oa_context *ctx, const oa_value *args) {
  bool linear = ctx->frame.variant == LINEAR;
  oa_matrix *x = args[0].matrix;
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, x, linear ? 3 : 4, args + 1, oa_nil(), args[4].boolean, &padded);
  oa_matrix *y = averaged(ctx, linear ? oa_unsqueeze(ctx, x, 2) : x, NULL, shape, padded, args[5].boolean);
  return oa_of(linear ? oa_regroup(ctx, y, oa_shape_without(shape, 2)) : y);
}

static oa_value average_pool_backward(oa_context *ctx, const oa_value *args) {
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, args[0].matrix, 4, args + 2, oa_nil(), false, &padded);
  return oa_of(averaged(ctx, args[0].matrix, args[1].matrix, shape, padded, false));
}

#define IMAGES OA_ARG(FLOAT, x)
#define AVERAGE_POOL IMAGES, OA_POOL_WINDOW, OA_BOOLEAN_OR(ceilMode, false), OA_BOOLEAN_OR(countIncludePad, false)

const oa_op oa_resampling_ops[] = {
    OA_OP("avgPool2d", average_pool, PLANAR, OA_WIDEN,
          "The mean of each window. x is [N, C, H, W]. The stride is the kernel by default. Unlike in PyTorch, padding "
          "counts only with countIncludePad.",
          AVERAGE_POOL),
    OA_OP("avgPool2dBwd", average_pool_backward, 0, OA_WIDEN | OA_NO_GRADIENT, "The gradient of avgPool2d.", IMAGES,
          OA_ARG(FLOAT, dy), OA_BACKWARD_POOL_WINDOW),
    OA_OP("nn.AvgPool1d", average_pool, LINEAR, OA_WIDEN | OA_PRIVATE, "avgPool2d for sequences.", AVERAGE_POOL),
    {0},
};
