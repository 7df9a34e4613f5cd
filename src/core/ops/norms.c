// Normalisation over the last axis.
#include "core/ops/norms.h"

#include <float.h>

bool oa_expect_norm(oa_context *ctx, const oa_matrix *x, const oa_matrix *weight, const oa_matrix *bias, double eps) {
  if (oa_failed(ctx)) return false;
  oa_shape width = OA_SHAPE(oa_size(x, -1));
  return oa_expect_at_least(ctx, "the width of x", width.size[0], 1) && oa_expect_shape(ctx, "weight", weight, width) &&
         oa_expect_shape(ctx, "bias", bias, width) && OA_CHECK(ctx, eps >= 0, "eps must be at least 0, got %g", eps);
}

void oa_norm_backward(oa_context *ctx, oa_matrix *x, oa_matrix *weight, bool with_bias, oa_matrix *dy,
                      oa_norm_params params, oa_matrix *gradients[3]) {
  gradients[0] = gradients[1] = gradients[2] = NULL;
  if (oa_failed(ctx)) return;
  gradients[0] = oa_new_like(ctx, x);
  for (int i = 1; i <= 1 + with_bias; i++)
    gradients[i] = (oa_elements(x) > 0 ? oa_new : oa_zeros)(ctx, x->dtype, weight->shape);
  oa_matrix *rows = oa_as_rows(ctx, x);
  oa_run(ctx, oa_kernel_norm_backward, (oa_matrices){gradients, 3},
         OA_LIST(rows, oa_dense(ctx, weight), oa_dense(ctx, dy)), OA_PARAMS(params));
}

// With u the normalised x, and g = dy * weight: dx = (g - mean(g) - u mean(g u)) / deviation. RMS norm omits mean(g).
void oa_norm_backward_in_steps(oa_context *ctx, const oa_backward *pass, oa_matrix *x, oa_matrix *weight, unsigned axes,
                               oa_norm_params params) {
  oa_matrix *dy = pass->dy[0];
  if (params.centered) x = oa_binary(ctx, oa_formula_sub, x, oa_mean(ctx, x, axes));
  oa_matrix *variance = oa_mean(ctx, oa_binary(ctx, oa_formula_mul, x, x), axes);
  oa_matrix *padded = oa_with_number(ctx, oa_formula_add, variance, params.eps);
  oa_matrix *scale = oa_unary(ctx, oa_formula_reciprocal, oa_unary(ctx, oa_formula_sqrt, padded));
  oa_matrix *u = oa_binary(ctx, oa_formula_mul, x, scale);
  if (oa_wanted(pass, 1)) pass->dx[1] = oa_binary(ctx, oa_formula_mul, dy, u);
  if (oa_wanted(pass, 2)) pass->dx[2] = dy;
  if (!oa_wanted(pass, 0)) return;
  oa_matrix *g = oa_binary(ctx, oa_formula_mul, dy, weight);
  oa_matrix *slope = oa_mean(ctx, oa_binary(ctx, oa_formula_mul, g, u), axes);
  if (params.centered) g = oa_binary(ctx, oa_formula_sub, g, oa_mean(ctx, g, axes));
  g = oa_binary(ctx, oa_formula_sub, g, oa_binary(ctx, oa_formula_mul, u, slope));
  pass->dx[0] = oa_binary(ctx, oa_formula_mul, g, scale);
}

static void norm_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *x = pass->saved[0], *weight = pass->saved[1];
  oa_norm_params params = *(const oa_norm_params *)pass->params;
  if (pass->builds_graph) {
    oa_norm_backward_in_steps(ctx, pass, x, weight, 1U << (x->shape.rank - 1), params);
  } else {
    oa_norm_backward(ctx, x, weight, oa_wanted(pass, 2), pass->dy[0], params, pass->dx);
  }
}

oa_matrix *oa_given_or(oa_context *ctx, oa_matrix *given, const oa_matrix *x, int64_t count, int value) {
  return given || !x ? given : oa_full(ctx, x->dtype, OA_SHAPE(count), oa_integer(value));
}

oa_matrix *oa_norm(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_norm_params params) {
  if (!oa_expect_norm(ctx, x, weight, bias, params.eps)) return NULL;
  weight = oa_given_or(ctx, weight, x, oa_size(x, -1), 1);
  x = oa_dense(ctx, x);
  oa_matrix *y = oa_new_like(ctx, x), *rows = oa_as_rows(ctx, oa_alias(ctx, x));
  oa_run(ctx, oa_kernel_norm, OA_LIST(y), OA_LIST(rows, oa_dense(ctx, weight), oa_dense(ctx, bias)), OA_PARAMS(params));
  return oa_track_differentiable(ctx, norm_gradient, OA_LIST(y), OA_LIST(x, weight, bias), OA_LIST(x, weight),
                                 OA_PARAMS(params));
}

static oa_value layer_norm(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_norm(ctx, args[0].matrix, args[1].matrix, args[2].matrix, (oa_norm_params){true, args[3].number}));
}

// As in PyTorch, eps is by default the precision of the dtype that the norm computes in.
static oa_norm_params rms_params(const oa_matrix *x, oa_value eps) {
  return (oa_norm_params){false, eps.type != OA_NIL ? eps.number : x->dtype == OA_F64 ? DBL_EPSILON : FLT_EPSILON};
}

static oa_value rms_norm(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_norm(ctx, args[0].matrix, args[1].matrix, NULL, rms_params(args[0].matrix, args[2])));
}

static oa_value gradients_of(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_matrix *dy,
                             oa_norm_params params) {
  oa_matrix *gradients[3];
  oa_expect_norm(ctx, x, weight, bias, params.eps);
  oa_expect_shape(ctx, "dy", dy, x->shape);
  oa_norm_backward(ctx, x, weight, bias != NULL, dy, params, gradients);
  return OA_FIELDS(ctx, {"dX", oa_of(gradients[0])}, {"dWeight", oa_of(gradients[1])}, {"dBias", oa_of(gradients[2])});
}

static oa_value layer_norm_backward(oa_context *ctx, const oa_value *args) {
  return gradients_of(ctx, args[0].matrix, args[1].matrix, args[2].matrix, args[6].matrix,
                      (oa_norm_params){true, args[7].number});
}

static oa_value rms_norm_backward(oa_context *ctx, const oa_value *args) {
  return gradients_of(ctx, args[0].matrix, args[1].matrix, NULL, args[2].matrix,
                      (oa_norm_params){false, args[3].number});
}

static oa_value residual_rms_norm(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "z", args[1].matrix, args[0].matrix->shape);
  oa_matrix *residual = oa_map(ctx, oa_formula_add, args[0], args[1]);
  oa_matrix *out = oa_norm(ctx, residual, args[2].matrix, NULL, rms_params(args[0].matrix, args[3]));
  return OA_FIELDS(ctx, {"out", oa_of(out)}, {"residual", oa_of(residual)});
}

static oa_value rms_norm_gated(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *gate = args[3].matrix;
  bool gates_last = args[5].boolean;
  oa_expect_shape(ctx, "z", gate, x->shape);
  if (!gates_last) x = oa_binary(ctx, oa_formula_swiglu, gate, x);
  oa_matrix *y = oa_norm(ctx, x, args[1].matrix, args[2].matrix, rms_params(args[0].matrix, args[4]));
  return oa_of(gates_last ? oa_binary(ctx, oa_formula_swiglu, gate, y) : y);
}

static oa_value rms_norm_gated_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *weight = args[1].matrix, *bias = args[2].matrix, *gradients[3];
  oa_value gate = args[3], dy = args[4];
  oa_norm_params params = {false, args[5].number};
  oa_expect_shape(ctx, "z", gate.matrix, x->shape);
  oa_expect_shape(ctx, "dy", dy.matrix, x->shape);
  oa_value normed = oa_of(oa_norm(ctx, x, weight, bias, params));
  oa_matrix *dgate = oa_evaluate(ctx, oa_formula_swigluBwd, gate, normed, dy);
  oa_matrix *dnormed = oa_evaluate(ctx, oa_formula_swigluBwdB, gate, oa_nil(), dy);
  oa_norm_backward(ctx, x, weight, bias != NULL, dnormed, params, gradients);
  return OA_FIELDS(ctx, {"dX", oa_of(gradients[0])}, {"dWeight", oa_of(gradients[1])}, {"dBias", oa_of(gradients[2])},
                   {"dZ", oa_of(dgate)});
}

#define WEIGHTED OA_ARG(FLOAT, x), OA_ARG(FLOAT, w)
#define WEIGHT OA_OPTIONAL(FLOAT, weight)
#define BIAS OA_OPTIONAL(FLOAT, bias)

const oa_op oa_norms_ops[] = {
    OA_OP("layerNorm", layer_norm, 0, OA_WIDEN, "Standardises each row, then scales and shifts it.", OA_ARG(FLOAT, x),
          WEIGHT, BIAS, OA_NUMBER_OR(eps, 1e-5)),
    OA_OP("layerNormBwd", layer_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of layerNorm.", WEIGHTED, OA_OPTIONAL(FLOAT, b), OA_OPTIONAL(MATRIX, out),
          OA_OPTIONAL(MATRIX, mean), OA_OPTIONAL(MATRIX, rstd), OA_ARG(FLOAT, dy), OA_NUMBER_OR(eps, 1e-5)),
    OA_OP("rmsNorm", rms_norm, 0, OA_WIDEN,
          "Divides each row by its root mean square, then scales it. eps is by default 2^-23, or 2^-52 in f64.",
          OA_ARG(FLOAT, x), WEIGHT, OA_OPTIONAL(NUMBER, eps)),
    OA_OP("rmsNormBwd", rms_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT, "The gradients {dX, dWeight} of rmsNorm.",
          WEIGHTED, OA_ARG(FLOAT, dy), OA_NUMBER_OR(eps, 1e-5)),
    OA_OP("residualRmsNorm", residual_rms_norm, 0, OA_WIDEN, "{out, residual}: x + z, and its rmsNorm.",
          OA_ARG(FLOAT, x), OA_ARG(FLOAT, z), WEIGHT, OA_OPTIONAL(NUMBER, eps)),
    OA_OP("rmsNormGated", rms_norm_gated, 0, OA_WIDEN, "RMS norm with a bias, gated by silu(z) after or before.",
          OA_ARG(FLOAT, x), WEIGHT, BIAS, OA_ARG(FLOAT, z), OA_OPTIONAL(NUMBER, eps),
          OA_BOOLEAN_OR(normBeforeGate, true)),
    OA_OP("rmsNormGatedBwd", rms_norm_gated_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias, dZ} of rmsNormGated.", WEIGHTED, OA_OPTIONAL(FLOAT, b), OA_ARG(FLOAT, z),
          OA_ARG(FLOAT, dy), OA_ARG(NUMBER, eps)),
    {0},
};
