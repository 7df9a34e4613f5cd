#version 460
// An element-wise formula on integers.
#include "common.glsl"
#include "dtypes.glsl"
#include "map.glsl"

#define real int
#define R(x) int(x)
#define FUNCTION
#define WRAP(a, operator, b) ((a) operator (b))
#include "core/kernels/integer_functions.h"

CONSTANT(0) int FORMULA_ROW = 0; // in integer_formulas.def, whose first is the cast

int apply_formula(int a, int b, int g) {
  int row = 0;
#define FORMULA(name, value) if (FORMULA_ROW == row++) return value;
#include "core/kernels/integer_formulas.def"
  return a;
}

void main() {
  if (INVOCATION >= args.count) return;
  ivec4 offsets = offsets_of(INVOCATION);
  int result = apply_formula(read_word(1, offsets, true), read_word(2, offsets, true), read_word(3, offsets, true));
  if (FORMULA_ROW == 0 && dtype_of(0) == OA_U8) result = clamp(result, 0, 255);
  store_integer(args.operands[0], offsets[0], dtype_of(0), result);
}
