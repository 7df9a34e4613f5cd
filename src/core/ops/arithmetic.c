// Element-wise arithmetic, functions and comparisons. A row's variant is its formula.
#include <math.h>

#include "core/ops/ops.h"

static oa_value unary(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_unary(ctx, oa_row_formula(ctx), args[0].matrix));
}

// The operands, with a number converted to the matrix's dtype, or to the one that it computes in.
static bool read_pair(oa_context *ctx, const oa_value *args, bool widened, oa_value pair[2]) {
  const oa_matrix *m = oa_matrix_in(args[args[0].type == OA_MATRIX ? 0 : 1]);
  if (!OA_CHECK(ctx, m, "a or b must be a matrix, got %s and %s", OA_DESCRIBE(args[0]), OA_DESCRIBE(args[1])))
    return false;
  for (int i = 0; i < 2; i++) {
    pair[i] = oa_adopt_operand(ctx, args[i], widened ? oa_widened(m->dtype) : m->dtype);
  }
  oa_formula formula = oa_row_formula(ctx);
  bool bitwise = formula >= oa_formula_bitwiseAnd;
  bool suits = oa_is_float(m->dtype) ? !bitwise : formula != oa_formula_div;
  return !oa_failed(ctx) && OA_CHECK(ctx, suits, "takes %s matrices, got %s%s", bitwise ? "integer" : "float",
                                     oa_dtype_name(m->dtype), bitwise ? "" : "; cast first, or use idiv");
}

static oa_value arithmetic(oa_context *ctx, const oa_value *args) {
  oa_value pair[2];
  return read_pair(ctx, args, true, pair) ? oa_of(oa_map(ctx, oa_row_formula(ctx), pair[0], pair[1])) : oa_nil();
}

static oa_value in_place(oa_context *ctx, const oa_value *args) {
  oa_value pair[2];
  if (read_pair(ctx, args, true, pair)) oa_update(ctx, oa_row_formula(ctx), args[0].matrix, pair[1]);
  return oa_nil();
}

static oa_value power_of(oa_context *ctx, const oa_value pair[2]) {
  bool squares = oa_is_number(pair[1]) && pair[1].number == 2 && oa_is_float(pair[0].matrix->dtype);
  return oa_of(squares ? oa_unary(ctx, oa_formula_square, pair[0].matrix)
                       : oa_map(ctx, oa_formula_power, pair[0], pair[1]));
}

static oa_value scalar_power(oa_context *ctx, const oa_value *args) { return power_of(ctx, args); }

static oa_value binary(oa_context *ctx, const oa_value *args) {
  oa_value pair[2];
  if (!read_pair(ctx, args, false, pair)) return oa_nil();
  return oa_row_formula(ctx) == oa_formula_power ? power_of(ctx, pair)
                                                 : oa_of(oa_map(ctx, oa_row_formula(ctx), pair[0], pair[1]));
}

static oa_value compare(oa_context *ctx, const oa_value *args) {
  oa_value pair[2];
  return read_pair(ctx, args, false, pair) ? oa_of(oa_compare(ctx, oa_row_formula(ctx), pair[0], pair[1], OA_U8))
                                           : oa_nil();
}

// Integers meet the value unrounded: x >= 1.5 is x >= 2, and a value outside the dtype settles every element at once.
static oa_value compare_with_value(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_formula formula = oa_row_formula(ctx);
  if (oa_is_float(x->dtype)) return oa_of(oa_compare(ctx, formula, args[0], oa_convert(args[1], x->dtype), OA_F32));
  oa_value value = formula == oa_formula_ge && args[1].type == OA_NUMBER ? oa_number(ceil(args[1].number)) : args[1];
  int64_t integer;
  if (oa_whole_number(value, &integer) && oa_convert(value, x->dtype).integer == integer) {
    return oa_of(oa_compare(ctx, formula, args[0], oa_integer(integer), OA_F32));
  }
  return oa_of(oa_fill(ctx, oa_new(ctx, OA_F32, x->shape), oa_integer(formula == oa_formula_ge && value.number < 0)));
}

static oa_value is_nan(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_compare(ctx, oa_formula_isnan, args[0], oa_nil(), OA_U8));
}

static oa_value where(oa_context *ctx, const oa_value *args) {
  const oa_matrix *m = oa_matrix_in(args[args[1].type == OA_MATRIX ? 1 : 2]);
  oa_dtype dtype = m ? m->dtype : OA_F32;
  oa_value a = oa_adopt_operand(ctx, args[1], dtype), b = oa_adopt_operand(ctx, args[2], dtype);
  oa_matrix *mask = args[0].matrix;
  if (mask->dtype != OA_U8) mask = oa_compare(ctx, oa_formula_ne, args[0], oa_integer(0), OA_U8);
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
#define TARGET OA_ARG(OPERAND, a), OA_ARG(OPERAND_OR_NUMBER, b)
#define SCALAR X, OA_ARG(NUMBER, s)

const oa_op oa_arithmetic_ops[] = {
    OA_OP("add", arithmetic, oa_formula_add, 0, "a + b, broadcast.", PAIR),
    OA_OP("sub", arithmetic, oa_formula_sub, 0, "a - b, broadcast.", PAIR),
    OA_OP("mul", arithmetic, oa_formula_mul, 0, "a * b, element by element, broadcast.", PAIR),
    OA_OP("div", arithmetic, oa_formula_div, 0, "a / b, broadcast.", PAIR),
    OA_OP("addInPlace", in_place, oa_formula_add, 0, "Adds b to a.", TARGET),
    OA_OP("subInPlace", in_place, oa_formula_sub, 0, "Subtracts b from a.", TARGET),
    OA_OP("mulInPlace", in_place, oa_formula_mul, 0, "Multiplies a by b.", TARGET),
    OA_OP("divInPlace", in_place, oa_formula_div, 0, "Divides a by b.", TARGET),
    OA_OP("addScalar", arithmetic, oa_formula_add, 0, "x + s.", SCALAR),
    OA_OP("subScalar", arithmetic, oa_formula_sub, 0, "x - s.", SCALAR),
    OA_OP("scale", arithmetic, oa_formula_mul, 0, "x * s.", SCALAR),
    OA_OP("divScalar", arithmetic, oa_formula_div, 0, "x / s.", SCALAR),
    OA_OP("addScalarInPlace", in_place, oa_formula_add, 0, "Adds s to x.", SCALAR),
    OA_OP("subScalarInPlace", in_place, oa_formula_sub, 0, "Subtracts s from x.", SCALAR),
    OA_OP("scaleInPlace", in_place, oa_formula_mul, 0, "Multiplies x by s.", SCALAR),
    OA_OP("divScalarInPlace", in_place, oa_formula_div, 0, "Divides x by s.", SCALAR),
    OA_OP("biasAdd", bias_add, 0, 0, "Adds a bias to each row.", FLOAT_X, OA_ARG(FLOAT, bias)),
    OA_OP("pow", scalar_power, 0, 0, "x to the power of a number.", FLOAT_X, OA_ARG(NUMBER, exponent)),
    OA_OP("clampMin", arithmetic, oa_formula_clampMin, 0, "max(x, lo).", FLOAT_X, OA_ARG(NUMBER, lo)),
    OA_OP("clampMax", arithmetic, oa_formula_clampMax, 0, "min(x, hi).", FLOAT_X, OA_ARG(NUMBER, hi)),

    OA_OP("maximum", binary, oa_formula_maximum, 0, "The larger of a and b, broadcast.", PAIR),
    OA_OP("minimum", binary, oa_formula_minimum, 0, "The smaller of a and b, broadcast.", PAIR),
    OA_OP("idiv", binary, oa_formula_idiv, 0, "a // b, as in Lua.", PAIR),
    OA_OP("mod", binary, oa_formula_mod, 0, "a % b, as in Lua.", PAIR),
    OA_OP("power", binary, oa_formula_power, 0, "a ^ b, broadcast.", PAIR),
    OA_OP("bitwiseAnd", binary, oa_formula_bitwiseAnd, 0, "a & b, on integers.", PAIR),
    OA_OP("bitwiseOr", binary, oa_formula_bitwiseOr, 0, "a | b, on integers.", PAIR),
    OA_OP("bitwiseXor", binary, oa_formula_bitwiseXor, 0, "a ~ b, on integers.", PAIR),

    OA_OP("lt", compare, oa_formula_lt, 0, "A u8 mask of a < b.", PAIR),
    OA_OP("le", compare, oa_formula_le, 0, "A u8 mask of a <= b.", PAIR),
    OA_OP("gt", compare, oa_formula_gt, 0, "A u8 mask of a > b.", PAIR),
    OA_OP("ge", compare, oa_formula_ge, 0, "A u8 mask of a >= b.", PAIR),
    OA_OP("eq", compare, oa_formula_eq, 0, "A u8 mask of a == b.", PAIR),
    OA_OP("ne", compare, oa_formula_ne, 0, "A u8 mask of a ~= b.", PAIR),
    OA_OP("equal", compare_with_value, oa_formula_eq, 0, "An f32 mask of x == value.", X, OA_ARG(NUMBER, value)),
    OA_OP("greaterEqual", compare_with_value, oa_formula_ge, 0, "An f32 mask of x >= value.", X, OA_ARG(NUMBER, value)),
    OA_OP("isnan", is_nan, 0, 0, "A u8 mask of the NaNs.", X),
    OA_OP("where", where, 0, 0, "a where the condition is not 0, else b.", OA_ARG(MATRIX, condition), PAIR),

    OA_OP("neg", unary, oa_formula_neg, 0, "-x.", X),
    OA_OP("abs", unary, oa_formula_abs, 0, "The absolute value.", X),
    OA_OP("floor", unary, oa_formula_floor, 0, "Rounds down.", X),
    OA_OP("ceil", unary, oa_formula_ceil, 0, "Rounds up.", X),
    OA_OP("round", unary, oa_formula_round, 0, "Rounds to nearest, halves to even.", X),
    OA_OP("sign", unary, oa_formula_sign, 0, "-1, 0 or 1.", X),
    OA_OP("heaviside", unary, oa_formula_heaviside, 0, "1 where x > 0, else 0.", X),
    OA_OP("reciprocal", unary, oa_formula_reciprocal, 0, "1 / x.", FLOAT_X),
    OA_OP("sqrt", unary, oa_formula_sqrt, 0, "The square root.", FLOAT_X),
    OA_OP("exp", unary, oa_formula_exp, 0, "e ^ x.", FLOAT_X),
    OA_OP("exp2", unary, oa_formula_exp2, 0, "2 ^ x.", FLOAT_X),
    OA_OP("log", unary, oa_formula_log, 0, "The natural logarithm.", FLOAT_X),
    OA_OP("log2", unary, oa_formula_log2, 0, "The logarithm to base 2.", FLOAT_X),
    OA_OP("sin", unary, oa_formula_sin, 0, "The sine, of radians.", FLOAT_X),
    OA_OP("cos", unary, oa_formula_cos, 0, "The cosine, of radians.", FLOAT_X),
    OA_OP("tan", unary, oa_formula_tan, 0, "The tangent, of radians.", FLOAT_X),
    OA_OP("sinh", unary, oa_formula_sinh, 0, "The hyperbolic sine.", FLOAT_X),
    OA_OP("cosh", unary, oa_formula_cosh, 0, "The hyperbolic cosine.", FLOAT_X),
    OA_OP("erf", unary, oa_formula_erf, 0, "The error function.", FLOAT_X),
    {0},
};
