#version 460
// An element-wise formula on floats.
#include "common.glsl"
#include "dtypes.glsl"
#include "formulas.glsl"
#include "map.glsl"

CONSTANT(1) bool BY_FOURS = false; // all f32, and aligned or constant along the innermost axis

vec4 read_four(int operand, ivec4 offsets) {
  if (args.operands[operand] == 0) return vec4(intBitsToFloat(args.constants[operand - 1]));
  if (args.strides[0][operand] == 0) return vec4(f32_at(args.operands[operand], offsets[operand]));
  return vec4_at(args.operands[operand], offsets[operand]);
}

void main() {
  int width = BY_FOURS ? 4 : 1;
  if (INVOCATION >= args.count / width) return;
  ivec4 offsets = offsets_of(INVOCATION * width);
  vec4 inputs[3], result;
  [[unroll]] for (int i = 0; i < 3; i++) {
    inputs[i] = BY_FOURS ? read_four(i + 1, offsets) : vec4(intBitsToFloat(read_word(i + 1, offsets, false)));
  }
  [[unroll]] for (int i = 0; i < width; i++) {
    result[i] = apply_formula(inputs[0][i], inputs[1][i], inputs[2][i]);
  }
  if (BY_FOURS) {
    vec4_at(args.operands[0], offsets[0]) = result;
  } else {
    store_float(args.operands[0], offsets[0], dtype_of(0), result.x);
  }
}
