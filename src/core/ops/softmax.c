// Softmax and its logarithm, along any axis or over scaled and masked scores.
#include "core/kernels/layers.h"
#include "core/ops/ops.h"

// Exchanges an axis with the last one.
static oa_matrix *exchanged(oa_context *ctx, oa_matrix *x, int axis) {
  return x && axis != x->shape.rank - 1 ? oa_dense(ctx, oa_swap_axes(ctx, x, axis, x->shape.rank - 1)) : x;
}

// Whether the CPU's kernel can take the axis where it is. The rows must be short enough to lie side by side in the
// cache, and enough of them neighbours to fill a vector.
static bool stays_in_place(const oa_context *ctx, const oa_matrix *x, int axis) {
  enum { LONGEST_ROW = 256, FEWEST_NEIGHBOURS = 8 };
  return oa_device_of(x) == ctx->cpu && oa_size(x, axis) <= LONGEST_ROW &&
         oa_shape_product(&x->shape, axis + 1, x->shape.rank) >= FEWEST_NEIGHBOURS;
}

// Runs a kernel along an axis, the second input being optional; the result has the first one's shape. The axis is the
// last one, or stays in place.
static oa_matrix *run_along(oa_context *ctx, oa_kernel kernel, oa_matrix *x, oa_matrix *dy, int axis,
                            oa_softmax_params params) {
  oa_matrix *y = oa_new_like(ctx, x);
  if (!y) return NULL;
  oa_shape parts = oa_shape_around(&x->shape, axis);
  if (axis == x->shape.rank - 1) parts.rank = 2;
  oa_matrix *first = oa_reshape(ctx, oa_alias(ctx, x), parts);
  oa_matrix *second = dy ? oa_reshape(ctx, oa_alias(ctx, dy), parts) : NULL;
  oa_run(ctx, kernel, OA_LIST(oa_reshape(ctx, y, parts)), OA_LIST(first, second), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : y;
}

static oa_matrix *run_on_rows(oa_context *ctx, oa_kernel kernel, oa_matrix *x, oa_matrix *dy,
                              oa_softmax_params params) {
  return x ? run_along(ctx, kernel, x, dy, x->shape.rank - 1, params) : NULL;
}

typedef struct {
  oa_softmax_params params;
  int axis;
} softmax_memo;

// What the kernel computes: y (dy - sum(dy y)), or dy - e^y sum(dy) for the logarithm.
static oa_matrix *plain_gradient(oa_context *ctx, oa_matrix *y, oa_matrix *dy, const softmax_memo *memo) {
  const bool logarithm = memo->params.logarithm;
  oa_matrix *total = oa_sum(ctx, logarithm ? dy : oa_binary(ctx, oa_formula_mul, dy, y), 1U << memo->axis);
  if (!logarithm) return oa_binary(ctx, oa_formula_mul, y, oa_binary(ctx, oa_formula_sub, dy, total));
  return oa_binary(ctx, oa_formula_sub, dy, oa_binary(ctx, oa_formula_mul, oa_unary(ctx, oa_formula_exp, y), total));
}

static void softmax_gradient(oa_context *ctx, const oa_backward *pass) {
  const softmax_memo *memo = pass->params;
  oa_matrix *y = pass->saved[0], *dy = pass->dy[0];
  pass->dx[0] = pass->builds_graph ? plain_gradient(ctx, y, dy, memo)
                                   : run_along(ctx, oa_kernel_softmax_backward, y, dy, memo->axis, memo->params);
}

static oa_matrix *softmax_along(oa_context *ctx, oa_matrix *x, softmax_memo memo) {
  oa_matrix *y = run_along(ctx, oa_kernel_softmax, x, NULL, memo.axis, memo.params);
  return oa_track_differentiable(ctx, softmax_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(y), OA_PARAMS(memo));
}

oa_matrix *oa_softmax(oa_context *ctx, oa_matrix *x, bool logarithm) {
  return x ? softmax_along(ctx, x, (softmax_memo){{.logarithm = logarithm}, x->shape.rank - 1}) : NULL;
}

oa_matrix *oa_softmax_of_scores(oa_context *ctx, oa_matrix *scores) {
  return scores ? softmax_along(ctx, scores, (softmax_memo){{.zero_if_masked = true}, scores->shape.rank - 1}) : NULL;
}

enum { PLAIN, LOGARITHM };

static oa_value softmax(oa_context *ctx, const oa_value *args) {
  int axis = oa_resolve_axis(ctx, args[1].integer, args[0].matrix->shape.rank);
  oa_matrix *x = args[0].matrix;
  const bool logarithm = ctx->frame.variant == LOGARITHM;
  if (axis < 0) return oa_nil();
  if (stays_in_place(ctx, x, axis)) return oa_of(softmax_along(ctx, x, (softmax_memo){{.logarithm = logarithm}, axis}));
  return oa_of(exchanged(ctx, oa_softmax(ctx, exchanged(ctx, x, axis), logarithm), axis));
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
