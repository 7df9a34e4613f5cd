// Linear layers in which each group of rows has its own weight and bias.
#include "core/ops/routing.h"

// `b` is [E, K, N]. This and the next two track nothing, and take checked offsets.
static oa_matrix *multiply_groups(oa_context *ctx, oa_matrix *a, oa_matrix *b, oa_matrix *bias, oa_matrix *offsets) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *out = oa_new(ctx, a->dtype, OA_SHAPE(oa_size(a, 0), oa_size(b, 2)));
  oa_run(ctx, oa_kernel_grouped_gemm, OA_LIST(out), OA_LIST(oa_dense(ctx, a), b, oa_dense(ctx, bias), offsets),
         OA_NO_PARAMS);
  return out;
}

static oa_matrix *sum_outer_products(oa_context *ctx, oa_matrix *a, oa_matrix *b, oa_matrix *offsets) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *out = oa_new(ctx, a->dtype, OA_SHAPE(oa_size(offsets, 0) - 1, oa_size(a, 1), oa_size(b, 1)));
  oa_run(ctx, oa_kernel_grouped_outer, OA_LIST(out), OA_LIST(oa_dense(ctx, a), oa_dense(ctx, b), offsets),
         OA_NO_PARAMS);
  return out;
}

// The bias is the weight of an input that is always 1.
static oa_matrix *bias_gradient(oa_context *ctx, oa_matrix *dy, oa_matrix *offsets) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *ones = oa_full(ctx, dy->dtype, OA_SHAPE(oa_size(dy, 0), 1), oa_integer(1));
  oa_matrix *sums = sum_outer_products(ctx, ones, dy, offsets);
  return oa_regroup(ctx, sums, OA_SHAPE(oa_size(offsets, 0) - 1, oa_size(dy, 1)));
}

static void grouped_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *dy = oa_dense(ctx, pass->dy[0]), *x = pass->saved[0], *weight = pass->saved[1], *offsets = pass->saved[2];
  if (oa_wanted(pass, 0)) pass->dx[0] = multiply_groups(ctx, dy, weight, NULL, offsets);
  if (oa_wanted(pass, 1)) pass->dx[1] = sum_outer_products(ctx, dy, x, offsets);
  if (oa_wanted(pass, 2)) pass->dx[2] = bias_gradient(ctx, dy, offsets);
}

// Checks all three and returns the checked offsets.
static oa_matrix *offsets_for(oa_context *ctx, const oa_matrix *x, const oa_matrix *weight, oa_matrix *offsets) {
  if (!oa_expect_rank(ctx, "x", x, 2, 2) || !oa_expect_rank(ctx, "weight", weight, 3, 3)) return NULL;
  if (oa_size(x, 1) != oa_size(weight, 2))
    return oa_fail(ctx, "x of shape %s does not fit weight of shape %s", OA_TEXT(x->shape), OA_TEXT(weight->shape));
  return oa_checked_offsets(ctx, offsets, oa_size(weight, 0), oa_size(x, 0));
}

enum { WITHOUT_BIAS, WITH_BIAS };

static oa_value grouped_linear(oa_context *ctx, const oa_value *args) {
  bool biased = ctx->frame.variant == WITH_BIAS;
  oa_matrix *x = args[0].matrix, *weight = args[1].matrix, *bias = biased ? args[2].matrix : NULL;
  oa_matrix *offsets = offsets_for(ctx, x, weight, args[2 + biased].matrix);
  if (!offsets || !oa_expect_shape(ctx, "bias", bias, OA_SHAPE(oa_size(weight, 0), oa_size(weight, 1))))
    return oa_nil();
  oa_matrix *y = multiply_groups(ctx, x, oa_alias_swapped(ctx, weight, 1, 2), bias, offsets);
  oa_matrices saved = OA_LIST(weight->node ? x : NULL, x->node ? weight : NULL, offsets);
  return oa_of(oa_track(ctx, grouped_gradient, OA_LIST(y), OA_LIST(x, weight, bias), saved, OA_NO_PARAMS));
}

static oa_value grouped_linear_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = oa_dense(ctx, args[0].matrix), *x = args[1].matrix, *weight = args[2].matrix;
  oa_matrix *offsets = offsets_for(ctx, x, weight, args[3].matrix);
  if (!offsets || !oa_expect_shape(ctx, "dOut", dy, OA_SHAPE(oa_size(x, 0), oa_size(weight, 1)))) return oa_nil();
  oa_matrix *dx = multiply_groups(ctx, dy, weight, NULL, offsets), *dweight = sum_outer_products(ctx, dy, x, offsets);
  oa_matrix *dbias = ctx->frame.variant == WITH_BIAS ? bias_gradient(ctx, dy, offsets) : NULL;
  return OA_FIELDS(ctx, {"dInput", oa_of(dx)}, {"dWeight", oa_of(dweight)}, {"dBias", oa_of(dbias)});
}

static oa_value grouped_bias_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix;
  oa_expect_rank(ctx, "dOut", dy, 2, 2);
  oa_expect_at_least(ctx, "numExperts", args[2].integer, 1);
  return oa_of(bias_gradient(ctx, dy, oa_checked_offsets(ctx, args[1].matrix, args[2].integer, oa_size(dy, 0))));
}

#define WEIGHTED OA_ARG(FLOAT, x), OA_ARG(FLOAT, weight)
#define OFFSETS OA_ARG(INDICES, offsets)

const oa_op oa_grouped_ops[] = {
    OA_OP("groupedGemmM", grouped_linear, WITHOUT_BIAS, OA_WIDEN,
          "Each row times the transpose of its group's weight. x [R, I] and weight [E, O, I] give [R, O]; group e has "
          "the rows from offsets[e] up to offsets[e + 1].",
          WEIGHTED, OFFSETS),
    OA_OP("groupedLinearM", grouped_linear, WITH_BIAS, OA_WIDEN,
          "groupedGemmM plus each group's bias. bias is [E, O], or nil.", WEIGHTED, OA_OPTIONAL(FLOAT, bias), OFFSETS),
    OA_OP("groupedGemmMBwd", grouped_linear_backward, WITHOUT_BIAS, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dInput, dWeight} of groupedGemmM.", OA_ARG(FLOAT, dOut), WEIGHTED, OFFSETS),
    OA_OP("groupedLinearMBwd", grouped_linear_backward, WITH_BIAS, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dInput, dWeight, dBias} of groupedLinearM.", OA_ARG(FLOAT, dOut), WEIGHTED, OFFSETS),
    OA_OP("groupedLinearMBiasBwd", grouped_bias_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradient of groupedLinearM to bias.", OA_ARG(FLOAT, dOut), OFFSETS, OA_ARG(INTEGER, numExperts)),
    {0},
};
