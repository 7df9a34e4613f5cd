// Normalisation over the last axis.
#include "core/ops/norms.h"

bool oa_expect_norm(oa_context *ctx, const oa_matrix *x, const oa_matrix *weight, const oa_matrix *bias, double eps) {
  if (oa_failed(ctx)) return false;
  oa_shape width = OA_SHAPE(oa_size(x, -1));
  return oa_expect_at_least(ctx, "the width of x", width.size[0], 1) && oa_expect_shape(ctx, "w", weight, width) &&
         oa_expect_shape(ctx, "b", bias, width) && OA_CHECK(ctx, eps >= 0, "eps must be at least 0, got %g", eps);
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

static void norm_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_norm_backward(ctx, pass->saved[0], pass->saved[1], oa_wanted(pass, 2), pass->dy[0],
                   *(const oa_norm_params *)pass->params, pass->dx);
}

oa_matrix *oa_norm(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_norm_params params) {
  if (!oa_expect_norm(ctx, x, weight, bias, params.eps)) return NULL;
  x = oa_dense(ctx, x);
  oa_matrix *y = oa_new_like(ctx, x), *rows = oa_as_rows(ctx, oa_alias(ctx, x));
  oa_run(ctx, oa_kernel_norm, OA_LIST(y), OA_LIST(rows, oa_dense(ctx, weight), oa_dense(ctx, bias)), OA_PARAMS(params));
  return oa_track(ctx, norm_gradient, OA_LIST(y), OA_LIST(x, weight, bias), OA_LIST(x, weight), OA_PARAMS(params));
}

static oa_value layer_norm(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_norm(ctx, args[0].matrix, args[1].matrix, args[2].matrix, (oa_norm_params){true, args[3].number}));
}

static oa_value rms_norm(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_norm(ctx, args[0].matrix, args[1].matrix, NULL, (oa_norm_params){false, args[2].number}));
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
  oa_matrix *out = oa_norm(ctx, residual, args[2].matrix, NULL, (oa_norm_params){false, args[3].number});
  return OA_FIELDS(ctx, {"out", oa_of(out)}, {"residual", oa_of(residual)});
}

static oa_value rms_norm_gated(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *gate = args[3].matrix;
  bool gates_last = args[5].boolean;
  oa_expect_shape(ctx, "z", gate, x->shape);
  if (!gates_last) x = oa_binary(ctx, oa_formula_swiglu, gate, x);
  oa_matrix *y = oa_norm(ctx, x, args[1].matrix, args[2].matrix, (oa_norm_params){false, args[4].number});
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
#define GATED WEIGHTED, OA_OPTIONAL(FLOAT, b), OA_ARG(FLOAT, z)

const oa_op oa_norms_ops[] = {
    OA_OP("layerNorm", layer_norm, 0, OA_WIDEN, "Standardises each row, then scales and shifts it.", WEIGHTED,
          OA_OPTIONAL(FLOAT, b), OA_ARG(NUMBER, eps)),
    OA_OP("layerNormBwd", layer_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias} of layerNorm.", WEIGHTED, OA_OPTIONAL(FLOAT, b), OA_OPTIONAL(MATRIX, out),
          OA_OPTIONAL(MATRIX, mean), OA_OPTIONAL(MATRIX, rstd), OA_ARG(FLOAT, dy), OA_NUMBER_OR(eps, 1e-5)),
    OA_OP("rmsNorm", rms_norm, 0, OA_WIDEN, "Divides each row by its root mean square, then scales it.", WEIGHTED,
          OA_ARG(NUMBER, eps)),
    OA_OP("rmsNormBwd", rms_norm_backward, 0, OA_WIDEN | OA_NO_GRADIENT, "The gradients {dX, dWeight} of rmsNorm.",
          WEIGHTED, OA_ARG(FLOAT, dy), OA_NUMBER_OR(eps, 1e-5)),
    OA_OP("residualRmsNorm", residual_rms_norm, 0, OA_WIDEN, "{out, residual}: x + z, and its rmsNorm.",
          OA_ARG(FLOAT, x), OA_ARG(FLOAT, z), OA_ARG(FLOAT, w), OA_ARG(NUMBER, eps)),
    OA_OP("rmsNormGated", rms_norm_gated, 0, OA_WIDEN, "RMS norm with a bias, gated by silu(z) after or before.", GATED,
          OA_ARG(NUMBER, eps), OA_BOOLEAN_OR(normBeforeGate, true)),
    OA_OP("rmsNormGatedBwd", rms_norm_gated_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dX, dWeight, dBias, dZ} of rmsNormGated.", GATED, OA_ARG(FLOAT, dy), OA_ARG(NUMBER, eps)),
    {0},
};
