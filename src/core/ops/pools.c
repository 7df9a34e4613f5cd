// The largest or smallest element of each window. Averages are in resampling.c.
#include "core/ops/windows.h"

static void pool_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = oa_new(ctx, pass->dy[0]->dtype, pass->inputs[0].shape);
  oa_run(ctx, oa_kernel_pool_backward, OA_LIST(pass->dx[0]), OA_LIST(pass->saved[0], oa_dense(ctx, pass->dy[0])),
         (oa_params){pass->params, sizeof(oa_pool_params)});
}

enum { WIDEST_WINDOW = 1 << 26 }; // kernels count the columns of several at once in i32
enum { MAXIMUM, MINIMUM, MAXIMUM_ALONE };

static oa_value pool(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_pool_params params = {.minimum = ctx->frame.variant == MINIMUM};
  oa_shape shape = oa_read_pool(ctx, x, args + 1, &params.window);
  const oa_window_axis *across = &params.window.across;
  if (oa_elements(x) > INT32_MAX || oa_max(across->taps, across->stride) > WIDEST_WINDOW)
    return OA_REFUSE(ctx, "the windows of shape %s have positions beyond i32", OA_TEXT(x->shape));
  bool alone = ctx->frame.variant == MAXIMUM_ALONE;
  oa_matrix *y = oa_new(ctx, x->dtype, shape);
  oa_matrix *indices = !alone || oa_needs_tracking(ctx, OA_LIST(x)) ? oa_new(ctx, OA_I32, shape) : NULL;
  oa_run(ctx, oa_kernel_pool, OA_LIST(y, indices), OA_LIST(oa_dense(ctx, oa_alias(ctx, x))), OA_PARAMS(params));
  y = oa_track(ctx, pool_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(indices), OA_PARAMS(params));
  return alone ? oa_of(y) : OA_FIELDS(ctx, {"out", oa_of(y)}, {"indices", oa_of(indices)});
}

// The pool's own kernel trusts each index to lie in its window, which a caller's need not.
static oa_value pool_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[1].matrix, *dy = args[2].matrix;
  oa_shape shape = oa_read_pool(ctx, x, args + 3, &(oa_window){0}), flat = OA_SHAPE(oa_elements(dy));
  if (!oa_expect_shape(ctx, "indices", indices, shape) || !oa_expect_shape(ctx, "dy", dy, shape)) return oa_nil();
  oa_matrix *dx = oa_scatter_sum(ctx, oa_elements(x), oa_regroup(ctx, indices, flat), oa_regroup(ctx, dy, flat), 0,
                                 (oa_index_params){0});
  return oa_of(oa_regroup(ctx, dx, x->shape));
}

const oa_op oa_pools_ops[] = {
    OA_OP("maxPool2d", pool, MAXIMUM, OA_WIDEN,
          "{out, indices}: each window's maximum and its offset in x. x is [N, C, H, W]; K, s and p are the window, "
          "stride and padding.",
          OA_ARG(FLOAT, x), OA_POOL_WINDOW),
    OA_OP("maxPool2dBwd", pool_backward, 0, OA_NO_GRADIENT, "The gradient of maxPool2d.", OA_ARG(FLOAT, x),
          OA_ARG(INDICES, indices), OA_ARG(FLOAT, dy), OA_POOL_WINDOW),
    OA_OP("minPool2d", pool, MINIMUM, OA_WIDEN,
          "{out, indices}: each window's minimum and its offset in x. x is [N, C, H, W].", OA_ARG(FLOAT, x),
          OA_ARG(INTEGER, kernelSize), OA_ARG(INTEGER, stride), OA_ARG(INTEGER, padding)),
    OA_OP("nn.MaxPool2d", pool, MAXIMUM_ALONE, OA_WIDEN | OA_PRIVATE, "maxPool2d with settings per axis.",
          OA_ARG(FLOAT, x), OA_POOL_WINDOW_PER_AXIS),
    {0},
};
