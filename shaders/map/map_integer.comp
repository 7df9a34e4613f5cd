#version 460
// An element-wise formula on integers.
#include "common.glsl"
#include "dtypes.glsl"
#include "arguments.glsl"

const int OPERANDS = 1 + OA_MAP_INPUTS;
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

int dtype_of(int operand) { return args.dtypes.x >> 4 * operand & 15; }

int read_operand(int operand) {
  if (dtype_of(operand) == OA_GPU_CONSTANT_DTYPE) return word_at(2 * operand);
  return load_integer(address_of(operand), offsets[operand], dtype_of(operand));
}

void main() {
  if (INVOCATION >= args.count) return;
  find_offsets(INVOCATION);
  int result = apply_formula(read_operand(1), read_operand(2), read_operand(3));
  if (FORMULA_ROW == 0 && dtype_of(0) == OA_U8) result = clamp(result, 0, 255);
  store_integer(address_of(0), offsets[0], dtype_of(0), result);
}
