// The gradients of the element-wise formulas as tracked ops, so that they have gradients in turn.
//
// The gradient of an operand is g f'(a, b), for the result's gradient g. It is linear in g, so that given a gradient h
// of its own, it passes h f'(a, b) to g: the same formula again. To a and b it passes g h f''(a, b). This file writes
// those second derivatives in tracked formulas, which gives every higher order too.
#include <math.h>

#include "core/constants.h"
#include "core/ops/map.h"

// The notation of this file. An operand is a value or a C number.
static oa_value itself(oa_value value) { return value; }
#define VALUE(x) _Generic((x), oa_value : itself, default : oa_number)(x)
#define OF(name, x) oa_of(oa_map(ctx, oa_formula_##name, x, oa_nil()))
#define OF_TWO(name, x, y) oa_of(oa_map(ctx, oa_formula_##name, VALUE(x), VALUE(y)))
#define ADD(x, y) OF_TWO(add, x, y)
#define SUB(x, y) OF_TWO(sub, x, y)
#define MUL(x, y) OF_TWO(mul, x, y)
// w times the formula's derivative by its first or second operand, in one launch.
#define BY_A(name, x, y, w) oa_of(oa_chain(ctx, oa_formula_##name, 0, VALUE(x), VALUE(y), oa_matrix_in(w)))
#define BY_B(name, x, y, w) oa_of(oa_chain(ctx, oa_formula_##name, 1, VALUE(x), VALUE(y), oa_matrix_in(w)))
#define SLOPE(name, x, w) BY_A(name, x, oa_nil(), w)
// 2 (x - y) w.
#define TWICE_GAP(x, y, w) BY_A(squaredError, x, y, w)
#define GH MUL(g, h)

// The two operands by which a formula is differentiated, as the sum of their positions.
typedef enum { AA, AB, BB } operand_pair;

// w where x < bound, else 0.
static oa_value only_below(oa_context *ctx, oa_value x, double bound, oa_value w) {
  oa_matrix *mask = oa_matrix_in(OF_TWO(lt, x, bound));
  return mask ? oa_of(oa_where(ctx, mask, w, oa_integer(0), w.matrix->dtype)) : oa_nil();
}

// The GELUs are straight beyond these bounds, and powers of x cannot overflow within them.
static oa_value within_bend(oa_context *ctx, oa_value x, double bound) {
  return OF_TWO(clampMax, OF_TWO(clampMin, x, -bound), bound);
}

// s (1 - s) w for s = sigmoid(x). The slope of logSigmoid is that 1 - s, without its cancellation.
static oa_value sigmoid_slope(oa_context *ctx, oa_value x, oa_value s, oa_value w) {
  return SLOPE(logSigmoid, x, MUL(s, w));
}

// With s = sigmoid(x): s (1 - s) (2 + x (1 - 2 s)) w.
static oa_value silu_curvature(oa_context *ctx, oa_value x, oa_value w) {
  oa_value s = OF(sigmoid, x);
  return sigmoid_slope(ctx, x, s, MUL(w, ADD(2, TWICE_GAP(0.5, s, x))));
}

// For x s, with s = sigmoid(u) and u = linear x + cubic x^3: s (1 - s) (2 u' + x u'' + x u'^2 (1 - 2 s)) w.
// The terms are grouped so that none overflows f16.
static oa_value gelu_curvature(oa_context *ctx, oa_value unbounded, oa_value w) {
  const double linear = 2 * sqrt(2 / OA_PI), cubic = 0.044715 * linear;
  oa_value x = within_bend(ctx, unbounded, 30), square = OF(square, x);
  oa_value u = MUL(x, ADD(linear, MUL(cubic, square))), s = OF(sigmoid, u), rate = ADD(linear, MUL(3 * cubic, square));
  oa_value spread = sigmoid_slope(ctx, u, s, w), turn = MUL(MUL(spread, rate), TWICE_GAP(0.5, s, MUL(x, rate)));
  return ADD(MUL(spread, ADD(2 * linear, MUL(12 * cubic, square))), turn);
}

// The normal density times (2 - x^2) w.
static oa_value gelu_erf_curvature(oa_context *ctx, oa_value x, oa_value w) {
  oa_value square = OF(square, within_bend(ctx, x, 40));
  return MUL(MUL(OF(exp, MUL(-0.5, square)), SUB(2, square)), MUL(w, 1 / sqrt(2 * OA_PI)));
}

// With s = sigmoid(x) and t = tanh(softplus(x)): s (1 - t^2) (2 + x (1 - s (1 + 2 t))) w.
static oa_value mish_curvature(oa_context *ctx, oa_value x, oa_value w) {
  oa_value s = OF(sigmoid, x), t = OF(tanh, OF(softplus, x)), spread = SLOPE(tanh, t, MUL(w, s));
  return ADD(MUL(2, spread), MUL(MUL(spread, x), SUB(1, MUL(s, ADD(1, MUL(2, t))))));
}

// b (b - 1) a^(b - 2) w, then a^(b - 1) (1 + b log a) w, then a^b log^2 a w.
static oa_value power_curvature(oa_context *ctx, operand_pair pair, oa_value a, oa_value b, oa_value w) {
  if (pair == BB) return BY_B(power, a, b, MUL(w, oa_is_number(a) ? oa_number(log(a.number)) : OF(log, a)));
  if (oa_is_number(b)) return b.number == 0 ? oa_nil() : BY_A(power, a, b.number - 1, MUL(w, b));
  oa_value lowered = SUB(b, 1), scaled = MUL(w, b);
  if (pair == AB) return ADD(MUL(w, OF_TWO(power, a, lowered)), BY_B(power, a, lowered, scaled));
  // a^0 is flat at 0 too, where the formula would give 0 times infinity. So that 0 becomes a 1.
  return BY_A(power, ADD(a, MUL(OF_TWO(eq, a, 0), OF_TWO(eq, b, 0))), lowered, scaled);
}

// With the first derivatives p and q: 2 p q w, then (q^2 - p^2) w, then -2 p q w.
static oa_value angle_curvature(oa_context *ctx, operand_pair pair, oa_value a, oa_value b, oa_value w) {
  oa_value q = BY_B(atan2, a, b, w);
  if (pair != AB) return MUL(pair == AA ? 2 : -2, BY_A(atan2, a, b, q));
  return SUB(BY_B(atan2, a, b, q), BY_A(atan2, a, b, BY_A(atan2, a, b, w)));
}

// g h times the formula's second derivative, or nil where that is 0 throughout. Where the first derivative reads the
// result, that is `a` here too, and the second derivative is taken by it. Quotients divide g before they meet h, as
// g / a may be moderate where 1 / a^2 overflows.
static oa_value curvature(oa_context *ctx, oa_formula formula, operand_pair pair, oa_value a, oa_value b, oa_value g,
                          oa_value h) {
  switch (formula) {
  case oa_formula_copy:
  case oa_formula_add:
  case oa_formula_sub:
  case oa_formula_neg:
  case oa_formula_mod:
  case oa_formula_abs:
  case oa_formula_maximum:
  case oa_formula_minimum:
  case oa_formula_clampMin:
  case oa_formula_clampMax:
  case oa_formula_finiteOr:
  case oa_formula_relu:
  case oa_formula_leakyRelu:
  case oa_formula_absoluteError:
  case oa_formula_negatedAtLeast: return oa_nil();

  case oa_formula_mul:
  case oa_formula_weighted: return pair == AB ? GH : oa_nil();
  case oa_formula_div:
    if (pair == BB) return MUL(-2, BY_A(div, a, b, MUL(BY_B(div, a, b, g), h)));
    return pair == AB ? BY_B(div, g, b, h) : oa_nil();
  case oa_formula_fixedPower:
  case oa_formula_power: return power_curvature(ctx, pair, a, b, GH);
  case oa_formula_atan2: return angle_curvature(ctx, pair, a, b, GH);

  case oa_formula_square: return SLOPE(square, g, h);
  case oa_formula_reciprocal: return TWICE_GAP(0, a, GH);
  case oa_formula_sqrt: return MUL(0.5, BY_B(div, g, a, h));
  case oa_formula_rsqrt: return SLOPE(reciprocal, a, MUL(1.5, GH));
  case oa_formula_exp:
  case oa_formula_expm1: return GH;
  case oa_formula_exp2: return MUL(OA_LN2, GH);
  case oa_formula_log: return BY_B(div, g, a, h);
  case oa_formula_log2: return MUL(OA_LOG2E, BY_B(div, g, a, h));
  case oa_formula_log1p: return BY_B(div, g, ADD(1, a), h);
  case oa_formula_sin: return SLOPE(cos, a, GH);
  case oa_formula_cos: return OF(neg, SLOPE(sin, a, GH));
  case oa_formula_tan: return SLOPE(square, a, GH);
  case oa_formula_asin: return SLOPE(asin, a, SLOPE(atanh, a, MUL(a, GH)));
  case oa_formula_acos: return SLOPE(acos, a, SLOPE(atanh, a, MUL(a, GH)));
  case oa_formula_atan: return MUL(-2, SLOPE(atan, a, MUL(a, SLOPE(atan, a, GH))));
  case oa_formula_sinh: return SLOPE(cosh, a, GH);
  case oa_formula_cosh: return SLOPE(sinh, a, GH);
  case oa_formula_atanh: return SLOPE(square, a, SLOPE(atanh, a, SLOPE(atanh, a, GH)));
  case oa_formula_erf: return MUL(-2, MUL(a, SLOPE(erf, a, GH)));

  case oa_formula_elu: return BY_A(elu, a, b, only_below(ctx, a, 0, GH));
  case oa_formula_sigmoid: return TWICE_GAP(0.5, a, GH);
  case oa_formula_tanh: return TWICE_GAP(0, a, GH);
  case oa_formula_softplus: return MUL(OF(exp, OF(neg, a)), GH);
  case oa_formula_logSigmoid: return sigmoid_slope(ctx, a, OF(sigmoid, a), OF(neg, GH));
  case oa_formula_hardSwish: return only_below(ctx, OF(abs, a), 3, MUL(1.0 / 3, GH));
  case oa_formula_silu: return silu_curvature(ctx, a, GH);
  case oa_formula_gelu: return gelu_curvature(ctx, a, GH);
  case oa_formula_geluErf: return gelu_erf_curvature(ctx, a, GH);
  case oa_formula_mish: return mish_curvature(ctx, a, GH);
  case oa_formula_swiglu:
    return pair == AA ? silu_curvature(ctx, a, MUL(b, GH)) : pair == AB ? SLOPE(silu, a, GH) : oa_nil();
  case oa_formula_geglu:
    return pair == BB ? gelu_curvature(ctx, b, MUL(a, GH)) : pair == AB ? SLOPE(gelu, b, GH) : oa_nil();
  case oa_formula_heavyTail: return SLOPE(heavyTail, a, only_below(ctx, a, 0, SLOPE(square, OF(heavyTail, a), GH)));

  case oa_formula_squaredError: return MUL(pair == AB ? -2 : 2, GH);
  case oa_formula_logisticLoss:
    return pair == AA ? sigmoid_slope(ctx, a, OF(sigmoid, a), GH) : pair == AB ? OF(neg, GH) : oa_nil();
  case oa_formula_huber: return only_below(ctx, OF(abs, a), b.number, GH);

  default: return OA_REFUSE(ctx, "it has no higher derivative, so its gradient cannot be differentiated");
  }
}

typedef struct {
  oa_formula formula;
  int operand;
  oa_value constants[2];
} chain_memo;

// The inputs are a, b and g.
static void chain_gradient(oa_context *ctx, const oa_backward *pass) {
  const chain_memo *memo = pass->params;
  oa_value a = pass->saved[0] ? oa_of(pass->saved[0]) : memo->constants[0];
  oa_value b = pass->saved[1] ? oa_of(pass->saved[1]) : memo->constants[1];
  for (int i = 0; i < 2; i++) {
    if (!oa_wanted(pass, i)) continue;
    operand_pair pair = (operand_pair)(memo->operand + i);
    pass->dx[i] = oa_matrix_in(curvature(ctx, memo->formula, pair, a, b, oa_of(pass->saved[2]), oa_of(pass->dy[0])));
  }
  if (oa_wanted(pass, 2)) pass->dx[2] = oa_chain(ctx, memo->formula, memo->operand, a, b, pass->dy[0]);
}

oa_matrix *oa_chain(oa_context *ctx, oa_formula formula, int operand, oa_value a, oa_value b, oa_matrix *g) {
  oa_matrix *dx = oa_evaluate(ctx, oa_derivative(formula, operand), a, b, oa_of(g));
  oa_matrices operands = OA_LIST(oa_matrix_in(a), oa_matrix_in(b), g);
  if (!dx || !oa_needs_tracking(ctx, operands)) return dx;
  chain_memo memo = {formula, operand, {operands.items[0] ? oa_nil() : a, operands.items[1] ? oa_nil() : b}};
  bool needs_g = oa_needs_tracking(ctx, (oa_matrices){operands.items, 2});
  return oa_track_differentiable(ctx, chain_gradient, OA_LIST(dx), operands,
                                 OA_LIST(operands.items[0], operands.items[1], needs_g ? g : NULL), OA_PARAMS(memo));
}
