// The largest or smallest element of each window. Averages are in resampling.c.
#include "core/ops/windows.h"

// A pool picks elements, its gradient puts them back, and the gradient of that picks them again.
static void unpool_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *indices = pass->saved[0], *source = oa_regroup(ctx, pass->dy[0], OA_SHAPE(oa_elements(pass->dy[0])));
  pass->dx[0] =
      oa_gather(ctx, source, oa_regroup(ctx, indices, OA_SHAPE(oa_elements(indices))), 0, (oa_index_params){0});
}

static void pool_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *dy = oa_dense(ctx, pass->dy[0]), *dx = oa_new(ctx, pass->dy[0]->dtype, pass->inputs[0].shape);
  oa_run(ctx, oa_kernel_pool_backward, OA_LIST(dx), OA_LIST(pass->saved[0], dy),
         (oa_params){pass->params, sizeof(oa_pool_params)});
  pass->dx[0] =
      oa_track_differentiable(ctx, unpool_gradient, OA_LIST(dx), OA_LIST(dy), OA_LIST(pass->saved[0]), OA_NO_PARAMS);
}

enum { WIDEST_WINDOW = 1 << 26 };                         // kernels count the columns of several at once in i32
enum { MAXIMUM = 0, MINIMUM = 1, ALONE = 2, LINEAR = 4 }; // bits of a row's variant; ALONE is without the indices

static oa_value pool(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  bool alone = ctx->frame.variant & ALONE, linear = ctx->frame.variant & LINEAR;
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, x, linear ? 3 : 4, args + 1, args[4], args[5].boolean, &padded);
  if (oa_failed(ctx)) return oa_nil();
  oa_pool_params params = {padded.window, ctx->frame.variant & MINIMUM};
  const oa_window_axis *across = &params.window.across;
  if (oa_elements(x) > INT32_MAX || oa_max(oa_window_span(across), across->stride) > WIDEST_WINDOW)
    return OA_REFUSE(ctx, "the windows of shape %s have positions beyond i32", OA_TEXT(x->shape));
  if (linear) x = oa_unsqueeze(ctx, x, 2);
  oa_matrix *y = oa_new(ctx, args[0].matrix->dtype, shape);
  oa_matrix *indices = !alone || oa_needs_tracking(ctx, OA_LIST(x)) ? oa_new(ctx, OA_I32, shape) : NULL;
  oa_run(ctx, oa_kernel_pool, OA_LIST(y, indices), OA_LIST(oa_dense(ctx, oa_alias(ctx, x))), OA_PARAMS(params));
  y = oa_track_differentiable(ctx, pool_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(indices), OA_PARAMS(params));
  if (linear) y = oa_regroup(ctx, y, oa_shape_without(shape, 2));
  return alone ? oa_of(y) : OA_FIELDS(ctx, {"out", oa_of(y)}, {"indices", oa_of(indices)});
}

// The pool's own kernel trusts each index to lie in its window, which a caller's need not.
static oa_value pool_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[1].matrix, *dy = args[2].matrix;
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, x, 4, args + 3, oa_nil(), false, &padded), flat = OA_SHAPE(oa_elements(dy));
  if (!oa_expect_shape(ctx, "indices", indices, shape) || !oa_expect_shape(ctx, "dy", dy, shape)) return oa_nil();
  oa_matrix *dx = oa_scatter_sum(ctx, oa_elements(x), oa_regroup(ctx, indices, flat), oa_regroup(ctx, dy, flat), 0,
                                 (oa_index_params){0});
  return oa_of(oa_regroup(ctx, dx, x->shape));
}

#define POOL OA_ARG(FLOAT, x), OA_POOL_WINDOW, OA_SIZES_OR(dilation, 1), OA_BOOLEAN_OR(ceilMode, false)

const oa_op oa_pools_ops[] = {
    OA_OP("maxPool2d", pool, MAXIMUM, OA_WIDEN,
          "{out, indices}: each window's maximum and its offset in x. x is [N, C, H, W]. The stride is the kernel by "
          "default.",
          POOL),
    OA_OP("maxPool2dBwd", pool_backward, 0, OA_NO_GRADIENT, "The gradient of maxPool2d.", OA_ARG(FLOAT, x),
          OA_ARG(INDICES, indices), OA_ARG(FLOAT, dy), OA_BACKWARD_POOL_WINDOW),
    OA_OP("minPool2d", pool, MINIMUM, OA_WIDEN,
          "{out, indices}: each window's minimum and its offset in x. x is [N, C, H, W]. The stride is the kernel by "
          "default.",
          POOL),
    OA_OP("nn.MaxPool1d", pool, ALONE | LINEAR, OA_WIDEN | OA_PRIVATE, "nn.MaxPool2d for sequences.", POOL),
    OA_OP("nn.MaxPool2d", pool, ALONE, OA_WIDEN | OA_PRIVATE, "maxPool2d without the cost of its indices.", POOL),
    {0},
};
