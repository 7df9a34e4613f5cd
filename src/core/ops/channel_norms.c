// Normalisation with one weight per channel: over the batch, over groups of channels, and over all channels.
#include "core/ops/norms.h"
#include "core/ops/windows.h"

// Over the batch

// `names` go with the four vectors, any of which may be nil.
static bool expect_batch_norm(oa_context *ctx, const oa_matrix *x, const oa_value *vectors, const char *const names[4],
                              double eps) {
  if (oa_failed(ctx)) return false;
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

// The same in tracked ops, which can be differentiated again.
static void batch_norm_gradient_in_steps(oa_context *ctx, const oa_backward *pass, oa_batch_norm_params params) {
  oa_matrix *x = pass->saved[0], *dy = pass->dy[0];
  oa_shape column = OA_SHAPE(oa_size(x, 1), 1, 1), weights = column;
  if (pass->saved[1]->shape.rank == 2) weights.size[1] = oa_size(x, 2);
  oa_matrix *gamma = oa_regroup(ctx, pass->saved[1], weights);
  if (params.training) {
    oa_norm_backward_in_steps(ctx, pass, x, gamma, OA_ALL_AXES(x) & ~2U, (oa_norm_params){true, params.eps});
  } else {
    oa_matrix *variance = oa_regroup(ctx, pass->saved[3], column);
    oa_matrix *padded = oa_with_number(ctx, oa_formula_add, variance, params.eps);
    oa_matrix *scaled = oa_binary(ctx, oa_formula_div, dy, oa_unary(ctx, oa_formula_sqrt, padded));
    oa_matrix *centred = oa_binary(ctx, oa_formula_sub, x, oa_regroup(ctx, pass->saved[2], column));
    pass->dx[0] = oa_binary(ctx, oa_formula_mul, scaled, gamma);
    pass->dx[1] = oa_binary(ctx, oa_formula_mul, scaled, centred);
    pass->dx[2] = dy;
  }
  unsigned shared_over = 1U | 1U << 3 | (weights.size[1] == 1 ? 1U << 2 : 0);
  for (int i = 1; i < 3; i++) pass->dx[i] = oa_wanted(pass, i) ? oa_sum(ctx, pass->dx[i], shared_over) : NULL;
}

static void batch_norm_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_batch_norm_params params = *(const oa_batch_norm_params *)pass->params;
  if (pass->builds_graph) {
    batch_norm_gradient_in_steps(ctx, pass, params);
  } else {
    batch_norm_gradients(ctx, pass->saved, pass->dy[0], params, pass->dx);
  }
}

// With the running statistics it is all element-wise, so a captured step can make it part of the kernel before.
static void normalise_by_running(oa_context *ctx, oa_matrix *y, oa_matrix *const inputs[5], double eps) {
  oa_shape column = OA_SHAPE(oa_size(inputs[0], 1), 1, 1);
  oa_value vectors[5];
  for (int i = 1; i < 5; i++) vectors[i] = oa_of(oa_alias_reshaped(ctx, inputs[i], column));
  oa_matrix *scale = oa_evaluate(ctx, oa_formula_overDeviation, vectors[1], vectors[4], oa_number(eps));
  oa_evaluate_into(ctx, y, oa_formula_sub, oa_of(inputs[0]), vectors[3], oa_nil());
  oa_evaluate_into(ctx, y, oa_formula_mulAdd, oa_of(y), oa_of(scale), vectors[2]);
}

// These are the kernel's five inputs and five results.
static void run_batch_norm(oa_context *ctx, oa_matrix *inputs[5], oa_batch_norm_params params, oa_matrix *results[5]) {
  for (int i = 0; i < 5; i++) results[i] = NULL, inputs[i] = oa_dense(ctx, inputs[i]);
  if (oa_failed(ctx)) return;
  oa_matrix *x = inputs[0];
  results[0] = oa_new_like(ctx, x);
  bool measures = params.training && oa_elements(x) > 0;
  for (int i = 0; i < 2; i++) { // the statistics that are used, and the new running ones
    oa_matrix *running = oa_alias(ctx, inputs[3 + i]);
    results[1 + i] = params.training ? (measures ? oa_new : oa_zeros)(ctx, x->dtype, OA_SHAPE(oa_size(x, 1)))
                                     : oa_copy(ctx, running);
    results[3 + i] = measures ? oa_new_like(ctx, running) : oa_copy(ctx, running);
  }
  if (params.training) {
    oa_run(ctx, oa_kernel_batch_norm, (oa_matrices){results, 5}, (oa_matrices){inputs, 5}, OA_PARAMS(params));
  } else {
    normalise_by_running(ctx, results[0], inputs, params.eps);
  }
  oa_track_differentiable(ctx, batch_norm_gradient, OA_LIST(results[0]), (oa_matrices){inputs, 3},
                          OA_LIST(x, inputs[1], results[1], results[2]), OA_PARAMS(params));
}

// That x is [N, C, ...], with a rank in this range and no empty axis but the first.
static bool expect_channels(oa_context *ctx, const oa_matrix *x, int lowest, int highest, const char *layout) {
  bool valid = x->shape.rank >= lowest && x->shape.rank <= highest;
  return OA_CHECK(ctx, valid && oa_shape_product(&x->shape, 1, x->shape.rank) > 0,
                  "x must have shape %s, with only N allowed to be 0, got %s", layout, OA_TEXT(x->shape));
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

enum { PLANAR, LINEAR };

static oa_value batch_norm(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *results[5];
  oa_batch_norm_params params = {args[5].boolean, args[6].number, args[7].number};
  bool linear = ctx->frame.variant == LINEAR;
  if (!expect_channels(ctx, x, linear ? 2 : 4, linear ? 3 : 4, linear ? "[N, C] or [N, C, L]" : "[N, C, H, W]") ||
      !expect_batch_norm(ctx, x, args + 1, (const char *[]){"gamma", "beta", "runningMean", "runningVar"},
                         params.eps) ||
      !expect_statistics(ctx, x, args + 3, params.training)) {
    return oa_nil();
  }
  int64_t count = oa_size(x, 0), channels = oa_size(x, 1), plane = oa_shape_product(&x->shape, 2, x->shape.rank);
  oa_matrix *images = linear ? oa_reshape(ctx, x, OA_SHAPE(count, channels, 1, plane)) : x;
  run_batch_norm(ctx,
                 (oa_matrix *[]){images, oa_given_or(ctx, args[1].matrix, x, channels, 1),
                                 oa_given_or(ctx, args[2].matrix, x, channels, 0), args[3].matrix, args[4].matrix},
                 params, results);
  if (linear) results[0] = oa_reshape(ctx, results[0], x->shape);
  return OA_FIELDS(ctx, {"out", oa_of(results[0])}, {"mean", oa_of(results[1])}, {"var", oa_of(results[2])},
                   {"runningMean", oa_of(results[3])}, {"runningVar", oa_of(results[4])});
}

static oa_value batch_norm_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *dy = args[6].matrix, *gradients[3];
  oa_batch_norm_params params = {.training = args[8].boolean, .eps = args[7].number};
  if (!oa_expect_images(ctx, "x", &x->shape, 4) ||
      !expect_batch_norm(ctx, x, args + 1, (const char *[]){"gamma", "beta", "mean", "var"}, params.eps) ||
      !oa_expect_shape(ctx, "dy", dy, x->shape)) {
    return oa_nil();
  }
  batch_norm_gradients(ctx, (oa_matrix *[]){x, args[1].matrix, args[3].matrix, args[4].matrix}, dy, params, gradients);
  return OA_FIELDS(ctx, {"dX", oa_of(gradients[0])}, {"dGamma", oa_of(gradients[1])}, {"dBeta", oa_of(gradients[2])});
}

// Over groups: a batch norm of one image [1, N * groups, C / groups, positions], with a weight for each row.

static oa_matrix *for_each_row(oa_context *ctx, oa_matrix *weights, const oa_matrix *x, oa_shape rows) {
  return oa_reshape(ctx, oa_expand(ctx, weights, OA_SHAPE(oa_size(x, 0), oa_size(x, 1))), rows);
}

static oa_value group_norm(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *results[5];
  int64_t groups = args[1].integer;
  oa_batch_norm_params params = {.training = true, .eps = args[4].number};
  if (!expect_channels(ctx, x, 2, OA_MAX_RANK, "[N, C, ...]") || !oa_expect_at_least(ctx, "groups", groups, 1) ||
      !OA_CHECK(ctx, oa_size(x, 1) % groups == 0, "%" PRId64 " groups do not divide the %" PRId64 " channels of x %s",
                groups, oa_size(x, 1), OA_TEXT(x->shape)) ||
      !expect_batch_norm(ctx, x, (oa_value[4]){args[2], args[3]}, (const char *[4]){"weight", "bias"}, params.eps)) {
    return oa_nil();
  }
  int64_t channels = oa_size(x, 1), positions = oa_shape_product(&x->shape, 2, x->shape.rank);
  oa_shape rows = OA_SHAPE(oa_size(x, 0) * groups, channels / groups);
  oa_matrix *inputs[5] = {oa_reshape(ctx, x, OA_SHAPE(1, rows.size[0], rows.size[1], positions))};
  inputs[1] = for_each_row(ctx, oa_given_or(ctx, args[2].matrix, x, channels, 1), x, rows);
  inputs[2] = for_each_row(ctx, oa_given_or(ctx, args[3].matrix, x, channels, 0), x, rows);
  run_batch_norm(ctx, inputs, params, results);
  return oa_of(oa_regroup(ctx, results[0], x->shape));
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
#define AFFINE OA_OPTIONAL(FLOAT, weight), OA_OPTIONAL(FLOAT, bias)
#define EPS OA_NUMBER_OR(eps, 1e-5)
#define LAYOUT OA_ARG(INTEGER, B), OA_ARG(INTEGER, C), OA_ARG(INTEGER, T), EPS
#define BATCH_NORM                                                                                                     \
  OA_ARG(FLOAT, x), OA_OPTIONAL(FLOAT, gamma), OA_OPTIONAL(FLOAT, beta), OA_OPTIONAL(FLOAT, runningMean),              \
      OA_OPTIONAL(FLOAT, runningVar), OA_BOOLEAN_OR(training, false), EPS, OA_NUMBER_OR(momentum, 0.1)

const oa_op oa_channel_norms_ops[] = {
    OA_OP("batchNorm2d", batch_norm, PLANAR, OA_WIDEN,
          "{out, mean, var, runningMean, runningVar}: standardises each channel over the batch. x is [N, C, H, W]. It "
          "changes no argument.",
          BATCH_NORM),
    OA_OP("nn.BatchNorm1d", batch_norm, LINEAR, OA_WIDEN | OA_PRIVATE, "batchNorm2d for [N, C] and [N, C, L].",
          BATCH_NORM),
    OA_OP("batchNorm2dBwd", batch_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dGamma, dBeta} of batchNorm2d.", OA_ARG(FLOAT, x), OA_ARG(FLOAT, gamma),
          OA_OPTIONAL(FLOAT, beta), OA_ARG(FLOAT, mean), OA_ARG(FLOAT, var), OA_OPTIONAL(MATRIX, out),
          OA_ARG(FLOAT, dy), OA_ARG(NUMBER, eps), OA_ARG(BOOLEAN, training)),
    OA_OP("groupNorm", group_norm, 0, OA_WIDEN,
          "Standardises each group of channels in each sample, then scales and shifts each channel. x is [N, C, ...]; "
          "weight and bias are [C].",
          OA_ARG(FLOAT, x), OA_ARG(INTEGER, groups), AFFINE, EPS),
    OA_OP("channelNorm", channel_norm, PLAIN, OA_WIDEN,
          "Standardises the channels at each position. x is read as [B, C, T]; weight and bias are [C].",
          OA_ARG(FLOAT, x), AFFINE, LAYOUT),
    OA_OP("channelNormRelu", channel_norm, RECTIFIED, OA_WIDEN, "relu(channelNorm(...)).", OA_ARG(FLOAT, x), AFFINE,
          LAYOUT),
    OA_OP("channelNormBwd", channel_norm_backward, PLAIN, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of channelNorm.", WEIGHTED, OA_ARG(FLOAT, dy), LAYOUT),
    OA_OP("channelNormReluBwd", channel_norm_backward, RECTIFIED, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of channelNormRelu.", WEIGHTED, OA_ARG(FLOAT, out), OA_ARG(FLOAT, dy),
          LAYOUT),
    {0},
};
