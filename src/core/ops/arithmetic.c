// Element-wise arithmetic, functions and comparisons. A row's variant is its formula.
#include <float.h>
#include <math.h>

#include "core/ops/map.h"

static oa_value unary(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_formula formula = oa_row_formula(ctx);
  if (x->dtype == OA_BOOL && formula == oa_formula_neg) x = oa_cast(ctx, x, OA_I32);
  return oa_of(oa_unary(ctx, formula, x));
}

// The matrix among two operands.
static oa_matrix *matrix_of_pair(oa_context *ctx, oa_value a, oa_value b) {
  oa_matrix *m = oa_matrix_in(a.type == OA_MATRIX ? a : b);
  return m ? m : oa_fail(ctx, "a or b must be a matrix, got %s and %s", OA_DESCRIBE(a), OA_DESCRIBE(b));
}

// A Lua number raises a matrix to its own kind, and no further: a float makes integers f32, an integer makes a mask
// i32.
static oa_dtype raised_by_numbers(oa_dtype dtype, const oa_value *pair) {
  for (int i = 0; i < 2 && !oa_is_float(dtype); i++) {
    if (pair[i].type == OA_NUMBER) dtype = OA_F32;
    if (pair[i].type == OA_INTEGER && dtype == OA_BOOL) dtype = OA_I32;
  }
  return dtype;
}

// A matrix in `dtype`, or a number in `number_dtype`.
static oa_value operand_as(oa_context *ctx, oa_value operand, oa_dtype dtype, oa_dtype number_dtype) {
  return operand.type == OA_MATRIX ? oa_of(oa_as(ctx, operand.matrix, dtype)) : oa_adopt(ctx, operand, number_dtype);
}

static bool is_bitwise(oa_formula formula) { return formula >= oa_formula_bitwiseAnd; }

// Whether two masks give a mask.
static bool is_logical(oa_formula formula) {
  return is_bitwise(formula) || formula == oa_formula_mul || formula == oa_formula_maximum ||
         formula == oa_formula_minimum || formula == oa_formula_clampMin || formula == oa_formula_clampMax;
}

// The dtype in which the formula is right for operands of `dtype`.
static oa_dtype suitable_dtype(oa_context *ctx, oa_formula formula, oa_dtype dtype) {
  if (oa_is_float(dtype)) {
    if (is_bitwise(formula)) oa_fail(ctx, "takes integers or masks, got %s", oa_dtype_name(dtype));
    return dtype;
  }
  if (formula == oa_formula_div) return OA_F32;
  if (dtype != OA_BOOL || is_logical(formula)) return dtype;
  if (formula == oa_formula_add) {
    oa_fail(ctx, "the sum of two masks may mean either of two things; write a | b, or a:cast \"i32\" + b to count");
  }
  return OA_I32;
}

// Where a result can jump with a number, the number is rounded as the matrix's elements were. Elsewhere it keeps the
// precision of the arithmetic.
static bool rounds_number(oa_formula formula) {
  return formula == oa_formula_maximum || formula == oa_formula_minimum || formula == oa_formula_clampMin ||
         formula == oa_formula_clampMax || formula == oa_formula_idiv || formula == oa_formula_mod ||
         formula == oa_formula_power;
}

static oa_matrix *power_of(oa_context *ctx, oa_value a, oa_value b, oa_dtype dtype) {
  if (oa_is_number(b) && b.number == 2 && oa_is_float(dtype)) return oa_unary(ctx, oa_formula_square, a.matrix);
  if (oa_is_number(b) && b.number < 0 && !oa_is_float(dtype)) {
    return oa_fail(ctx, "%s to the power %s is no integer; cast it to a float dtype", OA_DESCRIBE(a), OA_DESCRIBE(b));
  }
  return oa_map(ctx, oa_is_number(b) && oa_is_float(dtype) ? oa_formula_fixedPower : oa_formula_power, a, b);
}

static oa_value combine(oa_context *ctx, oa_formula formula, oa_value first, oa_value second) {
  const oa_value args[] = {first, second};
  const oa_matrix *m = matrix_of_pair(ctx, first, second);
  if (!m) return oa_nil();
  // As in Lua, 2^8 - 1 serves as bits.
  oa_dtype dtype = is_bitwise(formula) && m->dtype != OA_BOOL ? m->dtype : raised_by_numbers(m->dtype, args);
  dtype = suitable_dtype(ctx, formula, dtype);
  oa_dtype number_dtype = rounds_number(formula) ? dtype : oa_widened(dtype);
  oa_value a = operand_as(ctx, args[0], dtype, number_dtype), b = operand_as(ctx, args[1], dtype, number_dtype);
  if (oa_failed(ctx)) return oa_nil();
  if (!oa_is_float(dtype) && formula == oa_formula_clampMin) formula = oa_formula_maximum;
  if (!oa_is_float(dtype) && formula == oa_formula_clampMax) formula = oa_formula_minimum;
  return oa_of(formula == oa_formula_power ? power_of(ctx, a, b, dtype) : oa_map(ctx, formula, a, b));
}

static oa_value binary(oa_context *ctx, const oa_value *args) {
  return combine(ctx, oa_row_formula(ctx), args[0], args[1]);
}

// Unlike `power`, this leaves the exponent of a float matrix unrounded.
static oa_value scalar_power(oa_context *ctx, const oa_value *args) {
  oa_dtype dtype = args[0].matrix->dtype;
  return oa_is_float(dtype) ? oa_of(power_of(ctx, args[0], args[1], dtype)) : binary(ctx, args);
}

// The bounds are applied one after the other, so the upper one wins where they cross.
static oa_value clamp(oa_context *ctx, const oa_value *args) {
  if (args[1].type == OA_NIL && args[2].type == OA_NIL) return OA_REFUSE(ctx, "needs min or max, got neither");
  oa_value x = oa_of(oa_as(ctx, args[0].matrix, raised_by_numbers(args[0].matrix->dtype, args + 1)));
  if (oa_failed(ctx)) return oa_nil();
  const oa_dtype dtype = x.matrix->dtype;
  const bool tracked = oa_needs_tracking(ctx, OA_LIST(x.matrix, oa_matrix_in(args[1]), oa_matrix_in(args[2])));
  if (!tracked && dtype != OA_BOOL && args[1].type != OA_NIL && args[2].type != OA_NIL) {
    oa_value lowest = operand_as(ctx, args[1], dtype, dtype), highest = operand_as(ctx, args[2], dtype, dtype);
    return oa_of(oa_evaluate(ctx, oa_formula_clamp, x, lowest, highest));
  }
  for (int i = 1; i <= 2 && !oa_failed(ctx); i++) {
    if (args[i].type != OA_NIL) x = combine(ctx, i == 1 ? oa_formula_clampMin : oa_formula_clampMax, x, args[i]);
  }
  return x;
}

// y = a + weight (b - a). A weight that is a number is in the params.
static void lerp_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_value dy = oa_of(pass->dy[0]), weight = pass->saved[2] ? oa_of(pass->saved[2]) : *(const oa_value *)pass->params;
  if (oa_wanted(pass, 0)) {
    oa_value rest =
        pass->saved[2] ? oa_of(oa_map(ctx, oa_formula_sub, oa_integer(1), weight)) : oa_number(1 - weight.number);
    pass->dx[0] = oa_map(ctx, oa_formula_mul, dy, rest);
  }
  if (oa_wanted(pass, 1)) pass->dx[1] = oa_map(ctx, oa_formula_mul, dy, weight);
  if (oa_wanted(pass, 2))
    pass->dx[2] =
        oa_map(ctx, oa_formula_mul, dy, oa_of(oa_binary(ctx, oa_formula_sub, pass->saved[1], pass->saved[0])));
}

static oa_value lerp(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix, *b = args[1].matrix, *weights = oa_matrix_in(args[2]);
  oa_value number = weights ? oa_nil() : oa_adopt(ctx, args[2], a->dtype);
  oa_matrix *y = oa_evaluate(ctx, oa_formula_lerp, args[0], args[1], weights ? args[2] : number);
  bool needs_ends = weights && weights->node;
  return oa_of(oa_track_differentiable(ctx, lerp_gradient, OA_LIST(y), OA_LIST(a, b, weights),
                                       OA_LIST(needs_ends ? a : NULL, needs_ends ? b : NULL, weights),
                                       OA_PARAMS(number)));
}

static oa_value angle(oa_context *ctx, const oa_value *args) {
  const oa_matrix *m = matrix_of_pair(ctx, args[0], args[1]);
  if (!m) return oa_nil();
  oa_dtype dtype = oa_is_float(m->dtype) ? m->dtype : OA_F32;
  oa_value a = operand_as(ctx, args[0], dtype, oa_widened(dtype)),
           b = operand_as(ctx, args[1], dtype, oa_widened(dtype));
  return oa_of(oa_map(ctx, oa_formula_atan2, a, b));
}

static oa_value in_place(oa_context *ctx, const oa_value *args) {
  oa_matrix *target = args[0].matrix;
  oa_formula formula = oa_row_formula(ctx);
  oa_dtype needed = suitable_dtype(ctx, formula, target->dtype);
  if (needed != target->dtype) {
    return OA_REFUSE(ctx, "the result is %s, which does not fit %s; cast it first", oa_dtype_name(needed),
                     OA_DESCRIBE(args[0]));
  }
  oa_update(ctx, formula, target, oa_storable(ctx, args[1], oa_widened(target->dtype)));
  return oa_nil();
}

static oa_value bitwise_not(oa_context *ctx, const oa_value *args) {
  oa_dtype dtype = suitable_dtype(ctx, oa_formula_bitwiseXor, args[0].matrix->dtype);
  int64_t all_ones = oa_dtypes[dtype].lowest < 0 ? -1 : oa_dtypes[dtype].highest;
  return oa_of(oa_map(ctx, oa_formula_bitwiseXor, args[0], oa_integer(all_ones)));
}

static oa_formula mirrored(oa_formula comparison) {
  switch (comparison) {
  case oa_formula_lt: return oa_formula_gt;
  case oa_formula_le: return oa_formula_ge;
  case oa_formula_gt: return oa_formula_lt;
  case oa_formula_ge: return oa_formula_le;
  default: return comparison;
  }
}

// Integers meet the number unrounded: x >= 1.5 is x >= 2. A number that is then still no value of the dtype settles
// every element at once, as it does 0.
static oa_matrix *compare_with_number(oa_context *ctx, oa_formula formula, oa_matrix *x, oa_value number,
                                      oa_dtype result) {
  if (oa_is_float(x->dtype) || number.type == OA_BOOLEAN)
    return oa_compare(ctx, formula, oa_of(x), oa_adopt(ctx, number, x->dtype), result);
  bool upward = formula == oa_formula_ge || formula == oa_formula_lt;
  bool downward = formula == oa_formula_gt || formula == oa_formula_le;
  if (number.type == OA_NUMBER && (upward || downward)) number = oa_number((upward ? ceil : floor)(number.number));
  int64_t integer;
  if (oa_whole_number(number, &integer) && oa_convert(number, x->dtype).integer == integer)
    return oa_compare(ctx, formula, oa_of(x), oa_integer(integer), result);
  bool holds = formula == oa_formula_lt || formula == oa_formula_le   ? number.number > 0
               : formula == oa_formula_gt || formula == oa_formula_ge ? number.number < 0
                                                                      : formula == oa_formula_ne;
  return oa_full(ctx, result, x->shape, oa_integer(holds));
}

static oa_value compare(oa_context *ctx, const oa_value *args) {
  oa_matrix *m = matrix_of_pair(ctx, args[0], args[1]);
  oa_formula formula = oa_row_formula(ctx);
  if (!m) return oa_nil();
  if (args[0].type != OA_MATRIX) return oa_of(compare_with_number(ctx, mirrored(formula), m, args[0], OA_BOOL));
  if (args[1].type != OA_MATRIX) return oa_of(compare_with_number(ctx, formula, m, args[1], OA_BOOL));
  return oa_of(oa_compare(ctx, formula, args[0], args[1], OA_BOOL));
}

static oa_value compare_as_f32(oa_context *ctx, const oa_value *args) {
  return oa_of(compare_with_number(ctx, oa_row_formula(ctx), args[0].matrix, args[1], OA_F32));
}

static oa_value is_nan(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_compare(ctx, oa_formula_isnan, args[0], oa_nil(), OA_BOOL));
}

static oa_value is_finite(oa_context *ctx, const oa_value *args) {
  const oa_matrix *x = args[0].matrix;
  if (!oa_is_float(x->dtype)) return oa_of(oa_full(ctx, OA_BOOL, x->shape, oa_integer(1)));
  return oa_of(oa_compare(ctx, oa_formula_isFinite, args[0], oa_nil(), OA_BOOL));
}

static double largest_float(oa_dtype dtype) {
  return dtype == OA_F64 ? DBL_MAX : dtype == OA_F16 ? 65504 : dtype == OA_BF16 ? 0x1.fep127 : FLT_MAX;
}

static oa_value nan_to_number(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  if (!oa_is_float(x->dtype)) return oa_of(oa_copy(ctx, x));
  oa_value above = args[2].type == OA_NIL ? oa_number(largest_float(x->dtype)) : args[2];
  oa_value below = args[3].type == OA_NIL ? oa_number(-largest_float(x->dtype)) : args[3];
  // The formula negates what it is given for -inf, so opposite numbers need no pass of their own.
  if (above.number == 0 || above.number != -below.number)
    above = oa_of(oa_evaluate(ctx, oa_formula_bySign, args[0], above, oa_number(-below.number)));
  return oa_of(oa_map_with(ctx, oa_formula_finiteOr, args[0], above, args[1]));
}

static oa_value where(oa_context *ctx, const oa_value *args) {
  const oa_matrix *m = oa_matrix_in(args[args[1].type == OA_MATRIX ? 1 : 2]);
  oa_dtype dtype = m ? raised_by_numbers(m->dtype, args + 1) : args[1].type == OA_BOOLEAN ? OA_BOOL : OA_F32;
  oa_value a = operand_as(ctx, args[1], dtype, dtype), b = operand_as(ctx, args[2], dtype, dtype);
  oa_matrix *mask = args[0].matrix;
  if (mask->dtype != OA_BOOL) mask = oa_compare(ctx, oa_formula_ne, args[0], oa_integer(0), OA_BOOL);
  return oa_of(oa_where(ctx, mask, a, b, dtype));
}

static oa_value bias_add(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *bias = args[1].matrix;
  int64_t width = oa_size(x, -1);
  if (oa_size(bias, -1) != width || oa_shape_product(&bias->shape, 0, bias->shape.rank - 1) != 1) {
    return OA_REFUSE(ctx, "bias must have shape [%" PRId64 "] to fit x of shape %s, got %s", width, OA_TEXT(x->shape),
                     OA_TEXT(bias->shape));
  }
  return oa_of(oa_binary(ctx, oa_formula_add, x, oa_regroup(ctx, bias, OA_SHAPE(width))));
}

#define X OA_ARG(OPERAND, x)
#define FLOAT_X OA_ARG(FLOAT, x)
#define PAIR OA_ARG(OPERAND_OR_NUMBER, a), OA_ARG(OPERAND_OR_NUMBER, b)
#define TARGET OA_ARG(OPERAND, a), OA_ARG(SOURCE, b)
#define SCALAR X, OA_ARG(NUMBER, s)

const oa_op oa_arithmetic_ops[] = {
    OA_OP("add", binary, oa_formula_add, OA_PROMOTE,
          "a + b, broadcast. Shapes align at the last axis, and either may be a number.", PAIR),
    OA_OP("sub", binary, oa_formula_sub, OA_PROMOTE,
          "a - b, broadcast. Shapes align at the last axis, and either may be a number.", PAIR),
    OA_OP("mul", binary, oa_formula_mul, OA_PROMOTE,
          "a * b, element by element, broadcast. Shapes align at the last axis, and either may be a number.", PAIR),
    OA_OP("div", binary, oa_formula_div, OA_PROMOTE,
          "a / b, broadcast. Shapes align at the last axis, and either may be a number.", PAIR),
    OA_OP("addInPlace", in_place, oa_formula_add, 0, "Adds b to a. b is a number, or broadcasts to a.", TARGET),
    OA_OP("subInPlace", in_place, oa_formula_sub, 0, "Subtracts b from a. b is a number, or broadcasts to a.", TARGET),
    OA_OP("mulInPlace", in_place, oa_formula_mul, 0, "Multiplies a by b. b is a number, or broadcasts to a.", TARGET),
    OA_OP("divInPlace", in_place, oa_formula_div, 0, "Divides a by b. b is a number, or broadcasts to a.", TARGET),
    OA_OP("addScalar", binary, oa_formula_add, 0, "x + s.", SCALAR),
    OA_OP("subScalar", binary, oa_formula_sub, 0, "x - s.", SCALAR),
    OA_OP("scale", binary, oa_formula_mul, 0, "x * s.", SCALAR),
    OA_OP("divScalar", binary, oa_formula_div, 0, "x / s.", SCALAR),
    OA_OP("addScalarInPlace", in_place, oa_formula_add, 0, "Adds s to x.", SCALAR),
    OA_OP("subScalarInPlace", in_place, oa_formula_sub, 0, "Subtracts s from x.", SCALAR),
    OA_OP("scaleInPlace", in_place, oa_formula_mul, 0, "Multiplies x by s.", SCALAR),
    OA_OP("divScalarInPlace", in_place, oa_formula_div, 0, "Divides x by s.", SCALAR),
    OA_OP("biasAdd", bias_add, 0, 0, "Adds a bias to each row. x is [..., C] and bias is [C].", FLOAT_X,
          OA_ARG(FLOAT, bias)),
    OA_OP("pow", scalar_power, oa_formula_power, 0, "x to the power of a number.", X, OA_ARG(NUMBER, exponent)),
    OA_OP("clampMin", binary, oa_formula_clampMin, 0, "max(x, lo).", X, OA_ARG(NUMBER, lo)),
    OA_OP("clampMax", binary, oa_formula_clampMax, 0, "min(x, hi).", X, OA_ARG(NUMBER, hi)),
    OA_OP("clamp", clamp, 0, OA_PROMOTE,
          "x, raised to min and then lowered to max. Each is a number, a matrix that broadcasts, or nil.", X,
          OA_OPTIONAL(OPERAND_OR_NUMBER, min), OA_OPTIONAL(OPERAND_OR_NUMBER, max)),
    OA_OP("lerp", lerp, 0, OA_PROMOTE | OA_WIDEN | OA_EXACT,
          "a + weight * (b - a), broadcast. The weight may be a number.", OA_ARG(FLOAT, a), OA_ARG(FLOAT, b),
          OA_ARG(OPERAND_OR_NUMBER, weight)),

    OA_OP("maximum", binary, oa_formula_maximum, OA_PROMOTE, "The larger of a and b, broadcast.", PAIR),
    OA_OP("minimum", binary, oa_formula_minimum, OA_PROMOTE, "The smaller of a and b, broadcast.", PAIR),
    OA_OP("idiv", binary, oa_formula_idiv, OA_PROMOTE, "a // b, as in Lua.", PAIR),
    OA_OP("mod", binary, oa_formula_mod, OA_PROMOTE, "a % b, as in Lua.", PAIR),
    OA_OP("power", binary, oa_formula_power, OA_PROMOTE, "a ^ b, broadcast.", PAIR),
    OA_OP("bitwiseAnd", binary, oa_formula_bitwiseAnd, OA_PROMOTE, "a & b, on masks or integers.", PAIR),
    OA_OP("bitwiseOr", binary, oa_formula_bitwiseOr, OA_PROMOTE, "a | b, on masks or integers.", PAIR),
    OA_OP("bitwiseXor", binary, oa_formula_bitwiseXor, OA_PROMOTE, "a ~ b, on masks or integers.", PAIR),
    OA_OP("bitwiseNot", bitwise_not, 0, 0, "~x, on masks or integers.", X),

    OA_OP("lt", compare, oa_formula_lt, OA_PROMOTE, "A mask of a < b.", PAIR),
    OA_OP("le", compare, oa_formula_le, OA_PROMOTE, "A mask of a <= b.", PAIR),
    OA_OP("gt", compare, oa_formula_gt, OA_PROMOTE, "A mask of a > b.", PAIR),
    OA_OP("ge", compare, oa_formula_ge, OA_PROMOTE, "A mask of a >= b.", PAIR),
    OA_OP("eq", compare, oa_formula_eq, OA_PROMOTE, "A mask of a == b.", PAIR),
    OA_OP("ne", compare, oa_formula_ne, OA_PROMOTE, "A mask of a ~= b.", PAIR),
    OA_OP("equal", compare_as_f32, oa_formula_eq, 0, "An f32 mask of x == value.", X, OA_ARG(NUMBER, value)),
    OA_OP("greaterEqual", compare_as_f32, oa_formula_ge, 0, "An f32 mask of x >= value.", X, OA_ARG(NUMBER, value)),
    OA_OP("isnan", is_nan, 0, 0, "A mask of the NaNs.", X),
    OA_OP("isFinite", is_finite, 0, 0, "A mask of the elements that are neither NaN nor infinite.", X),
    OA_OP("nanToNum", nan_to_number, 0, 0,
          "Replaces NaN and the infinities by numbers. Those for the infinities are by default the dtype's extremes.",
          X, OA_NUMBER_OR(nan, 0), OA_OPTIONAL(NUMBER, posInf), OA_OPTIONAL(NUMBER, negInf)),
    OA_OP("where", where, 0, OA_PROMOTE, "a where the condition is not 0, else b. All three broadcast.",
          OA_ARG(MATRIX, condition), PAIR),

    OA_OP("neg", unary, oa_formula_neg, 0, "-x.", X),
    OA_OP("abs", unary, oa_formula_abs, 0, "The absolute value.", X),
    OA_OP("floor", unary, oa_formula_floor, 0, "Rounds down.", X),
    OA_OP("ceil", unary, oa_formula_ceil, 0, "Rounds up.", X),
    OA_OP("round", unary, oa_formula_round, 0, "Rounds to nearest, halves to even.", X),
    OA_OP("sign", unary, oa_formula_sign, 0, "-1, 0 or 1.", X),
    OA_OP("heaviside", unary, oa_formula_heaviside, 0, "1 where x > 0, else 0.", X),
    OA_OP("reciprocal", unary, oa_formula_reciprocal, OA_PROMOTE, "1 / x.", FLOAT_X),
    OA_OP("sqrt", unary, oa_formula_sqrt, OA_PROMOTE, "The square root.", FLOAT_X),
    OA_OP("rsqrt", unary, oa_formula_rsqrt, OA_PROMOTE, "1 / sqrt(x).", FLOAT_X),
    OA_OP("exp", unary, oa_formula_exp, OA_PROMOTE, "e ^ x.", FLOAT_X),
    OA_OP("exp2", unary, oa_formula_exp2, OA_PROMOTE, "2 ^ x.", FLOAT_X),
    OA_OP("expm1", unary, oa_formula_expm1, OA_PROMOTE, "e ^ x - 1, accurate near 0.", FLOAT_X),
    OA_OP("log", unary, oa_formula_log, OA_PROMOTE, "The natural logarithm.", FLOAT_X),
    OA_OP("log2", unary, oa_formula_log2, OA_PROMOTE, "The logarithm to base 2.", FLOAT_X),
    OA_OP("log1p", unary, oa_formula_log1p, OA_PROMOTE, "log(1 + x), accurate near 0.", FLOAT_X),
    OA_OP("sin", unary, oa_formula_sin, OA_PROMOTE, "The sine, of radians.", FLOAT_X),
    OA_OP("cos", unary, oa_formula_cos, OA_PROMOTE, "The cosine, of radians.", FLOAT_X),
    OA_OP("tan", unary, oa_formula_tan, OA_PROMOTE, "The tangent, of radians.", FLOAT_X),
    OA_OP("asin", unary, oa_formula_asin, OA_PROMOTE, "The inverse sine, in [-pi/2, pi/2].", FLOAT_X),
    OA_OP("acos", unary, oa_formula_acos, OA_PROMOTE, "The inverse cosine, in [0, pi].", FLOAT_X),
    OA_OP("atan", unary, oa_formula_atan, OA_PROMOTE, "The inverse tangent, in [-pi/2, pi/2].", FLOAT_X),
    OA_OP("atan2", angle, 0, OA_PROMOTE,
          "The angle of the point with ordinate a and abscissa b, in [-pi, pi]. Either may be a number.", PAIR),
    OA_OP("sinh", unary, oa_formula_sinh, OA_PROMOTE, "The hyperbolic sine.", FLOAT_X),
    OA_OP("cosh", unary, oa_formula_cosh, OA_PROMOTE, "The hyperbolic cosine.", FLOAT_X),
    OA_OP("atanh", unary, oa_formula_atanh, OA_PROMOTE, "The inverse hyperbolic tangent.", FLOAT_X),
    OA_OP("erf", unary, oa_formula_erf, OA_PROMOTE, "The error function.", FLOAT_X),
    {0},
};
