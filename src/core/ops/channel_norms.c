// Normalisation with one weight per channel: over the batch, and over the channels themselves.
#include "core/ops/norms.h"
#include "core/ops/windows.h"

// Over the batch

// `names` go with the four vectors, any of which may be nil.
static bool expect_batch_norm(oa_context *ctx, const oa_matrix *x, const oa_value *vectors, const char *const names[4],
                              double eps) {
  if (!oa_expect_images(ctx, "x", &x->shape, 4)) return false;
  for (int i = 0; i < 4; i++) oa_expect_shape(ctx, names[i], vectors[i].matrix, OA_SHAPE(oa_size(x, 1)));
  return !oa_failed(ctx) && OA_CHECK(ctx, eps >= 0, "eps must be at least 0, got %g", eps);
}

// From x, gamma, the mean and the variance to the gradients of x, gamma and beta.
static void batch_norm_gradients(oa_context *ctx, oa_matrix *const saved[4], oa_matrix *dy, oa_batch_norm_params params,
                                 oa_matrix *gradients[3]) {
  gradients[0] = oa_new_like(ctx, saved[0]);
  for (int i = 1; i < 3; i++) gradients[i] = (oa_elements(dy) > 0 ? oa_new : oa_zeros)(ctx, dy->dtype, saved[1]->shape);
  oa_matrix *inputs[] = {saved[0], saved[1], saved[2], saved[3], dy};
  for (int i = 0; i < 5; i++) inputs[i] = oa_dense(ctx, inputs[i]);
  oa_run(ctx, oa_kernel_batch_norm_backward, (oa_matrices){gradients, 3}, (oa_matrices){inputs, 5}, OA_PARAMS(params));
}

static void batch_norm_gradient(oa_context *ctx, const oa_backward *pass) {
  batch_norm_gradients(ctx, pass->saved, pass->dy[0], *(const oa_batch_norm_params *)pass->params, pass->dx);
}

static bool expect_statistics(oa_context *ctx, const oa_matrix *x, const oa_value *running, bool training) {
  bool has_mean = running[0].matrix, has_variance = running[1].matrix;
  if (oa_needs_tracking(ctx, OA_LIST(running[0].matrix, running[1].matrix)))
    return oa_refuse_detaching(ctx, "runningMean or runningVar");
  if (!training) return OA_CHECK(ctx, has_mean && has_variance, "evaluation needs runningMean and runningVar");
  return OA_CHECK(ctx, has_mean == has_variance, "give both runningMean and runningVar, or neither") &&
         OA_CHECK(ctx, oa_elements(x) != oa_size(x, 1), "training needs more than one value per channel, got shape %s",
                  OA_TEXT(x->shape));
}

static oa_value batch_norm(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *gamma = args[1].matrix, *beta = args[2].matrix;
  oa_batch_norm_params params = {args[5].boolean, args[6].number, args[7].number};
  if (!expect_batch_norm(ctx, x, args + 1, (const char *[]){"gamma", "beta", "runningMean", "runningVar"},
                         params.eps) ||
      !expect_statistics(ctx, x, args + 3, params.training)) {
    return oa_nil();
  }
  oa_matrix *inputs[5], *results[5] = {oa_new_like(ctx, x)};
  for (int i = 0; i < 5; i++) inputs[i] = oa_dense(ctx, oa_alias(ctx, args[i].matrix));
  bool measures = params.training && oa_elements(x) > 0;
  for (int i = 0; i < 2; i++) { // the statistics that are used, and the new running ones
    results[1 + i] =
        params.training ? (measures ? oa_new : oa_zeros)(ctx, x->dtype, gamma->shape) : oa_copy(ctx, inputs[3 + i]);
    results[3 + i] = measures ? oa_new_like(ctx, inputs[3 + i]) : oa_copy(ctx, inputs[3 + i]);
  }
  oa_run(ctx, oa_kernel_batch_norm, (oa_matrices){results, 5}, (oa_matrices){inputs, 5}, OA_PARAMS(params));
  oa_track(ctx, batch_norm_gradient, OA_LIST(results[0]), OA_LIST(x, gamma, beta),
           OA_LIST(inputs[0], gamma, results[1], results[2]), OA_PARAMS(params));
  return OA_FIELDS(ctx, {"out", oa_of(results[0])}, {"mean", oa_of(results[1])}, {"var", oa_of(results[2])},
                   {"runningMean", oa_of(results[3])}, {"runningVar", oa_of(results[4])});
}

static oa_value batch_norm_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *dy = args[6].matrix, *gradients[3];
  oa_batch_norm_params params = {.training = args[8].boolean, .eps = args[7].number};
  if (!expect_batch_norm(ctx, x, args + 1, (const char *[]){"gamma", "beta", "mean", "var"}, params.eps) ||
      !oa_expect_shape(ctx, "dy", dy, x->shape)) {
    return oa_nil();
  }
  batch_norm_gradients(ctx, (oa_matrix *[]){x, args[1].matrix, args[3].matrix, args[4].matrix}, dy, params, gradients);
  return OA_FIELDS(ctx, {"dX", oa_of(gradients[0])}, {"dGamma", oa_of(gradients[1])}, {"dBeta", oa_of(gradients[2])});
}

// Over the channels: a layer norm of the transposed [B, T, C].

// From the arguments (B, C, T).
static oa_shape read_layout(oa_context *ctx, const oa_matrix *x, const oa_value *args) {
  oa_shape layout = OA_SHAPE(args[0].integer, args[1].integer, args[2].integer);
  for (int axis = 0; axis < 3; axis++)
    oa_expect_at_least(ctx, (const char *[]){"B", "C", "T"}[axis], layout.size[axis], axis > 0);
  if (!oa_failed(ctx) && oa_check_shape(ctx, &layout)) oa_expect_elements(ctx, "x", x, oa_shape_product(&layout, 0, 3));
  if (!oa_failed(ctx) && x->shape.rank >= 3 && (oa_size(x, 0) != layout.size[0] || oa_size(x, 1) != layout.size[1]))
    oa_fail(ctx, "x of shape %s does not begin with B and C of %s", OA_TEXT(x->shape), OA_TEXT(layout));
  return layout;
}

static oa_matrix *channels_last(oa_context *ctx, oa_matrix *x, oa_shape layout) {
  return oa_transposed(ctx, oa_regroup(ctx, x, layout));
}

static oa_matrix *channels_back(oa_context *ctx, oa_matrix *y, oa_shape shape) {
  return oa_reshape(ctx, oa_transposed(ctx, y), shape);
}

enum { PLAIN, RECTIFIED };

static oa_value channel_norm(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *rows = channels_last(ctx, x, read_layout(ctx, x, args + 3));
  oa_matrix *normalised = oa_norm(ctx, rows, args[1].matrix, args[2].matrix, (oa_norm_params){true, args[6].number});
  oa_matrix *y = channels_back(ctx, normalised, x->shape);
  return oa_of(ctx->frame.variant == RECTIFIED ? oa_unary(ctx, oa_formula_relu, y) : y);
}

static oa_value channel_norm_backward(oa_context *ctx, const oa_value *args) {
  bool rectified = ctx->frame.variant == RECTIFIED;
  const oa_value *rest = args + 2 + rectified; // (dy, B, C, T, eps)
  oa_matrix *x = args[0].matrix, *weight = args[1].matrix, *dy = rest[0].matrix, *gradients[3];
  oa_shape layout = read_layout(ctx, x, rest + 1);
  oa_expect_shape(ctx, "dy", dy, x->shape);
  if (rectified && oa_expect_shape(ctx, "out", args[2].matrix, x->shape))
    dy = oa_evaluate(ctx, oa_formula_reluBwd, args[2], oa_nil(), oa_of(dy));
  oa_matrix *rows = channels_last(ctx, x, layout);
  oa_expect_norm(ctx, rows, weight, NULL, rest[4].number);
  oa_norm_backward(ctx, rows, weight, true, channels_last(ctx, dy, layout), (oa_norm_params){true, rest[4].number},
                   gradients);
  return OA_FIELDS(ctx, {"dX", oa_of(channels_back(ctx, gradients[0], x->shape))}, {"dWeight", oa_of(gradients[1])},
                   {"dBias", oa_of(gradients[2])});
}

#define WEIGHTED OA_ARG(FLOAT, x), OA_ARG(FLOAT, w)
#define LAYOUT OA_ARG(INTEGER, B), OA_ARG(INTEGER, C), OA_ARG(INTEGER, T), OA_ARG(NUMBER, eps)

const oa_op oa_channel_norms_ops[] = {
    OA_OP("batchNorm2d", batch_norm, 0, OA_WIDEN,
          "{out, mean, var, runningMean, runningVar}: standardises each channel over the batch. x is [N, C, H, W]. It "
          "changes no argument.",
          OA_ARG(FLOAT, x), OA_ARG(FLOAT, gamma), OA_ARG(FLOAT, beta), OA_OPTIONAL(FLOAT, runningMean),
          OA_OPTIONAL(FLOAT, runningVar), OA_BOOLEAN_OR(training, false), OA_NUMBER_OR(eps, 1e-5),
          OA_NUMBER_OR(momentum, 0.1)),
    OA_OP("batchNorm2dBwd", batch_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dGamma, dBeta} of batchNorm2d.", OA_ARG(FLOAT, x), OA_ARG(FLOAT, gamma),
          OA_OPTIONAL(FLOAT, beta), OA_ARG(FLOAT, mean), OA_ARG(FLOAT, var), OA_OPTIONAL(MATRIX, out),
          OA_ARG(FLOAT, dy), OA_ARG(NUMBER, eps), OA_ARG(BOOLEAN, training)),
    OA_OP("channelNorm", channel_norm, PLAIN, OA_WIDEN,
          "Standardises the channels at each position. x is read as [B, C, T]; w and b are [C].", WEIGHTED,
          OA_OPTIONAL(FLOAT, b), LAYOUT),
    OA_OP("channelNormRelu", channel_norm, RECTIFIED, OA_WIDEN, "relu(channelNorm(...)).", WEIGHTED,
          OA_OPTIONAL(FLOAT, b), LAYOUT),
    OA_OP("channelNormBwd", channel_norm_backward, PLAIN, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of channelNorm.", WEIGHTED, OA_ARG(FLOAT, dy), LAYOUT),
    OA_OP("channelNormReluBwd", channel_norm_backward, RECTIFIED, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of channelNormRelu.", WEIGHTED, OA_ARG(FLOAT, out), OA_ARG(FLOAT, dy),
          LAYOUT),
    {0},
};
