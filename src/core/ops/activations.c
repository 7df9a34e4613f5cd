// Activations, their explicit backward forms, and gated units. A row's variant is its formula.
#include "core/ops/ops.h"

static oa_value activate(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_unary(ctx, oa_row_formula(ctx), args[0].matrix));
}

static oa_value activate_with_slope(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_map(ctx, oa_row_formula(ctx), args[0], args[1]));
}

static oa_value backward(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "dOut", args[1].matrix, args[0].matrix->shape);
  return oa_of(oa_evaluate(ctx, oa_row_formula(ctx), args[0], oa_nil(), args[1]));
}

static oa_value backward_with_slope(oa_context *ctx, const oa_value *args) {
  if (!(args[2].number >= 0)) return OA_REFUSE(ctx, "alpha must be at least 0, got %s", OA_DESCRIBE(args[2]));
  oa_expect_shape(ctx, "dOut", args[1].matrix, args[0].matrix->shape);
  return oa_of(oa_evaluate(ctx, oa_row_formula(ctx), args[0], args[2], args[1]));
}

static oa_value swiglu(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "up", args[1].matrix, args[0].matrix->shape);
  return oa_of(oa_map(ctx, oa_formula_swiglu, args[0], args[1]));
}

static oa_value swiglu_backward(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "up", args[1].matrix, args[0].matrix->shape);
  oa_expect_shape(ctx, "dOut", args[3].matrix, args[0].matrix->shape);
  oa_matrix *dgate = oa_evaluate(ctx, oa_formula_swigluBwd, args[0], args[1], args[3]);
  oa_matrix *dup = oa_evaluate(ctx, oa_formula_swigluBwdB, args[0], args[1], args[3]);
  return OA_FIELDS(ctx, {"dGate", oa_of(dgate)}, {"dUp", oa_of(dup)});
}

// The first or second half of each row.
static oa_matrix *half_of(oa_context *ctx, oa_matrix *x, int half) {
  return x ? oa_alias_range(ctx, x, x->shape.rank - 1, half * (oa_size(x, -1) / 2), oa_size(x, -1) / 2) : NULL;
}

static oa_matrix *differentiate_halves(oa_context *ctx, oa_formula formula, oa_matrix *x, oa_matrix *dy) {
  oa_matrix *dx = oa_new_like(ctx, x);
  oa_value first = oa_of(half_of(ctx, x, 0)), second = oa_of(half_of(ctx, x, 1));
  for (int half = 0; half < 2; half++)
    oa_evaluate_into(ctx, half_of(ctx, dx, half), oa_derivative(formula, half), first, second, oa_of(dy));
  return dx;
}

static void halves_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_formula formula = *(const oa_formula *)pass->params;
  oa_matrix *x = pass->saved[0], *halves[2];
  int64_t half = oa_size(x, -1) / 2;
  if (!pass->builds_graph) {
    pass->dx[0] = differentiate_halves(ctx, formula, x, pass->dy[0]);
  } else if (oa_pieces(ctx, x, x->shape.rank - 1, (int64_t[]){half, half}, 2, halves)) {
    oa_differentiate(ctx, pass, OA_LIST(oa_binary(ctx, formula, halves[0], halves[1])));
  }
}

static bool expect_halves(oa_context *ctx, const oa_matrix *x, int64_t half) {
  return OA_CHECK(ctx, oa_size(x, -1) % 2 == 0 && oa_size(x, -1) / 2 == half,
                  "the last axis of x must have 2 * %" PRId64 " elements, got shape %s", half, OA_TEXT(x->shape));
}

static oa_value gate_halves(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_formula formula = oa_row_formula(ctx);
  expect_halves(ctx, x, args[1].integer);
  oa_matrix *y = oa_binary(ctx, formula, half_of(ctx, x, 0), half_of(ctx, x, 1));
  return oa_of(oa_track_differentiable(ctx, halves_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(x), OA_PARAMS(formula)));
}

static oa_value gate_halves_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *dy = args[1].matrix;
  expect_halves(ctx, x, oa_size(dy, -1));
  oa_expect_shape(ctx, "dOut", dy, oa_shape_with(x->shape, x->shape.rank - 1, oa_size(dy, -1)));
  return oa_of(differentiate_halves(ctx, oa_row_formula(ctx), x, dy));
}

#define X OA_ARG(FLOAT, x)
#define FROM_INPUT X, OA_ARG(FLOAT, dOut)
#define FROM_OUTPUT OA_ARG(FLOAT, y), OA_ARG(FLOAT, dOut)
#define GATED OA_ARG(FLOAT, gate), OA_ARG(FLOAT, up)

const oa_op oa_activations_ops[] = {
    OA_OP("relu", activate, oa_formula_relu, 0, "max(x, 0).", X),
    OA_OP("leakyRelu", activate_with_slope, oa_formula_leakyRelu, 0, "max(alpha x, x).", X, OA_ARG(NUMBER, alpha)),
    OA_OP("elu", activate_with_slope, oa_formula_elu, 0, "x above 0, else alpha (e^x - 1).", X, OA_ARG(NUMBER, alpha)),
    OA_OP("sigmoid", activate, oa_formula_sigmoid, OA_PROMOTE, "1 / (1 + e^-x).", X),
    OA_OP("tanh", activate, oa_formula_tanh, OA_PROMOTE, "The hyperbolic tangent.", X),
    OA_OP("softplus", activate, oa_formula_softplus, 0, "log(1 + e^x).", X),
    OA_OP("logSigmoid", activate, oa_formula_logSigmoid, 0, "log(sigmoid(x)), finite for every finite x.", X),
    OA_OP("hardSwish", activate, oa_formula_hardSwish, 0, "x clamp(x + 3, 0, 6) / 6.", X),
    OA_OP("silu", activate, oa_formula_silu, 0, "x sigmoid(x).", X),
    OA_OP("gelu", activate, oa_formula_gelu, 0, "GELU in its tanh form.", X),
    OA_OP("geluErf", activate, oa_formula_geluErf, OA_PRIVATE, "GELU in its exact form.", X),
    OA_OP("mish", activate, oa_formula_mish, 0, "x tanh(softplus(x)).", X),

    OA_OP("reluBwd", backward, oa_formula_reluBwd, OA_NO_GRADIENT, "The gradient of relu, from its output.",
          FROM_OUTPUT),
    OA_OP("leakyReluBwd", backward_with_slope, oa_formula_leakyReluBwd, OA_NO_GRADIENT,
          "The gradient of leakyRelu, from its output.", FROM_OUTPUT, OA_NUMBER_OR(alpha, 0.01)),
    OA_OP("eluBwd", backward_with_slope, oa_formula_eluBwdFromResult, OA_NO_GRADIENT,
          "The gradient of elu, from its output.", FROM_OUTPUT, OA_NUMBER_OR(alpha, 1)),
    OA_OP("sigmoidBwd", backward, oa_formula_sigmoidBwd, OA_NO_GRADIENT, "The gradient of sigmoid, from its output.",
          FROM_OUTPUT),
    OA_OP("tanhBwd", backward, oa_formula_tanhBwd, OA_NO_GRADIENT, "The gradient of tanh, from its output.",
          FROM_OUTPUT),
    OA_OP("softplusBwd", backward, oa_formula_softplusBwd, OA_NO_GRADIENT, "The gradient of softplus, from its output.",
          FROM_OUTPUT),
    OA_OP("siluBwd", backward, oa_formula_siluBwd, OA_NO_GRADIENT, "The gradient of silu, from its input.", FROM_INPUT),
    OA_OP("geluBwd", backward, oa_formula_geluBwd, OA_NO_GRADIENT, "The gradient of gelu, from its input.", FROM_INPUT),
    OA_OP("mishBwd", backward, oa_formula_mishBwd, OA_NO_GRADIENT, "The gradient of mish, from its input.", FROM_INPUT),

    OA_OP("swiglu", swiglu, 0, 0, "silu(gate) * up.", GATED),
    OA_OP("swigluBwd", swiglu_backward, 0, OA_NO_GRADIENT, "The gradients {dGate, dUp} of swiglu.", GATED,
          OA_OPTIONAL(FLOAT, out), OA_ARG(FLOAT, dOut)),
    OA_OP("siluMul", gate_halves, oa_formula_swiglu, 0,
          "silu(first half) * second half of each row. [..., 2 n] gives [..., n].", X, OA_ARG(INTEGER, n)),
    OA_OP("geglu", gate_halves, oa_formula_geglu, 0,
          "First half * gelu(second half) of each row. [..., 2 n] gives [..., n].", X, OA_ARG(INTEGER, n)),
    OA_OP("siluMulBwd", gate_halves_backward, oa_formula_swiglu, OA_NO_GRADIENT, "The gradient of siluMul.",
          FROM_INPUT),
    OA_OP("gegluBwd", gate_halves_backward, oa_formula_geglu, OA_NO_GRADIENT, "The gradient of geglu.", FROM_INPUT),
    {0},
};
