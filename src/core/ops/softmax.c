// Softmax and its logarithm, along any axis or over scaled and masked scores.
#include "core/kernels/layers.h"
#include "core/ops/ops.h"

// Runs a kernel over rows, the second input being optional; the result has the first one's shape.
static oa_matrix *run_on_rows(oa_context *ctx, oa_kernel kernel, oa_matrix *x, oa_matrix *dy,
                              oa_softmax_params params) {
  oa_matrix *y = oa_new_like(ctx, x), *out = oa_as_rows(ctx, y);
  oa_matrix *first = oa_as_rows(ctx, oa_alias(ctx, x)), *second = oa_as_rows(ctx, oa_alias(ctx, dy));
  oa_run(ctx, kernel, OA_LIST(out), OA_LIST(first, second), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : y;
}

// What the kernel computes: y (dy - sum(dy y)), or dy - e^y sum(dy) for the logarithm.
static oa_matrix *plain_gradient(oa_context *ctx, oa_matrix *y, oa_matrix *dy, bool logarithm) {
  oa_matrix *terms = logarithm ? dy : oa_binary(ctx, oa_formula_mul, dy, y);
  oa_matrix *total = oa_sum(ctx, terms, 1U << (y->shape.rank - 1));
  if (!logarithm) return oa_binary(ctx, oa_formula_mul, y, oa_binary(ctx, oa_formula_sub, dy, total));
  return oa_binary(ctx, oa_formula_sub, dy, oa_binary(ctx, oa_formula_mul, oa_unary(ctx, oa_formula_exp, y), total));
}

static void softmax_gradient(oa_context *ctx, const oa_backward *pass) {
  const oa_softmax_params *params = pass->params;
  oa_matrix *y = pass->saved[0], *dy = pass->dy[0];
  pass->dx[0] = pass->builds_graph ? plain_gradient(ctx, y, dy, params->logarithm)
                                   : run_on_rows(ctx, oa_kernel_softmax_backward, y, dy, *params);
}

static oa_matrix *softmax_last(oa_context *ctx, oa_matrix *x, oa_softmax_params params) {
  oa_matrix *y = run_on_rows(ctx, oa_kernel_softmax, x, NULL, params);
  return oa_track_differentiable(ctx, softmax_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(y), OA_PARAMS(params));
}

oa_matrix *oa_softmax(oa_context *ctx, oa_matrix *x, bool logarithm) {
  return softmax_last(ctx, x, (oa_softmax_params){.logarithm = logarithm});
}

oa_matrix *oa_softmax_of_scores(oa_context *ctx, oa_matrix *scores) {
  return softmax_last(ctx, scores, (oa_softmax_params){.zero_if_masked = true});
}

// Exchanges an axis with the last one.
static oa_matrix *exchanged(oa_context *ctx, oa_matrix *x, int axis) {
  return x && axis != x->shape.rank - 1 ? oa_dense(ctx, oa_swap_axes(ctx, x, axis, x->shape.rank - 1)) : x;
}

enum { PLAIN, LOGARITHM };

static oa_value softmax(oa_context *ctx, const oa_value *args) {
  int axis = oa_resolve_axis(ctx, args[1].integer, args[0].matrix->shape.rank);
  oa_matrix *y = oa_softmax(ctx, exchanged(ctx, args[0].matrix, axis), ctx->frame.variant == LOGARITHM);
  return oa_of(exchanged(ctx, y, axis));
}

static oa_value softmax_backward(oa_context *ctx, const oa_value *args) {
  int axis = oa_resolve_axis(ctx, args[2].integer, args[0].matrix->shape.rank);
  oa_expect_shape(ctx, "dOut", args[1].matrix, args[0].matrix->shape);
  oa_matrix *y = exchanged(ctx, args[0].matrix, axis), *dy = exchanged(ctx, args[1].matrix, axis);
  oa_softmax_params params = {.logarithm = ctx->frame.variant == LOGARITHM};
  return oa_of(exchanged(ctx, run_on_rows(ctx, oa_kernel_softmax_backward, y, dy, params), axis));
}

static oa_value scaled_masked(oa_context *ctx, const oa_value *args) {
  oa_matrix *mask = oa_score_mask(ctx, args[1].matrix, args[0].matrix->dtype, args[0].matrix->shape);
  oa_matrix *scores = oa_scale(ctx, args[0].matrix, args[2].number);
  if (mask) scores = oa_binary(ctx, oa_formula_add, scores, mask);
  return oa_of(oa_softmax_of_scores(ctx, scores));
}

static oa_value scaled_masked_backward(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "dy", args[1].matrix, args[0].matrix->shape);
  oa_matrix *dscores =
      run_on_rows(ctx, oa_kernel_softmax_backward, args[0].matrix, args[1].matrix, (oa_softmax_params){0});
  return oa_of(oa_scale(ctx, dscores, args[2].number));
}

#define FORWARD OA_ARG(FLOAT, x), OA_INTEGER_OR(dim, -1)
#define BACKWARD OA_ARG(FLOAT, y), OA_ARG(FLOAT, dOut), OA_INTEGER_OR(dim, -1)

const oa_op oa_softmax_ops[] = {
    OA_OP("softmax", softmax, PLAIN, OA_WIDEN, "Probabilities along an axis. dim -1 is the last.", FORWARD),
    OA_OP("logSoftmax", softmax, LOGARITHM, OA_WIDEN, "Log-probabilities along an axis. dim -1 is the last.", FORWARD),
    OA_OP("softmaxBwd", softmax_backward, PLAIN, OA_WIDEN | OA_NO_GRADIENT, "The gradient of softmax, from its output.",
          BACKWARD),
    OA_OP("logSoftmaxBwd", softmax_backward, LOGARITHM, OA_WIDEN | OA_NO_GRADIENT,
          "The gradient of logSoftmax, from its output.", BACKWARD),
    OA_OP("softmaxScaledMasked", scaled_masked, 0, OA_WIDEN, "softmax(scores * scale + mask).", OA_ARG(FLOAT, scores),
          OA_OPTIONAL(MATRIX, mask), OA_ARG(NUMBER, scale)),
    OA_OP("softmaxScaledMaskedBwd", scaled_masked_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradient of softmaxScaledMasked.", OA_ARG(FLOAT, out), OA_ARG(FLOAT, dy), OA_ARG(NUMBER, scale)),
    {0},
};
