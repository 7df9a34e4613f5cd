#version 460
// A program of element-wise formulas on floats. A map is the program of one formula.
#include "common.glsl"
#include "dtypes.glsl"
#include "arguments.glsl"
#include "program.glsl"

const int OPERANDS = OUTPUTS + INPUTS;
#include "map.glsl"

CONSTANT(1) bool BY_FOURS = false; // all f32, and aligned or constant along the innermost axis
// A chain has a pipeline of its own anyway, which then holds no conversions that it does not need.
CONSTANT(2) int LOW_DTYPES = 0;
CONSTANT(3) int HIGH_DTYPES = 0;

int dtype_of(int operand) {
  ivec2 dtypes = LENGTH > 1 ? ivec2(LOW_DTYPES, HIGH_DTYPES) : args.dtypes;
  return (operand < 8 ? dtypes.x : dtypes.y) >> 4 * (operand & 7) & 15;
}

vec4 read_operand(int operand) {
  if (dtype_of(operand) == OA_GPU_CONSTANT_DTYPE) return vec4(intBitsToFloat(word_at(2 * operand)));
  if (!BY_FOURS) return vec4(read_float(address_of(operand), offsets[operand], dtype_of(operand)));
  if (word_at(axis_word(0) + 1 + operand) == 0) return vec4(read_f32(address_of(operand), offsets[operand]));
  return read_vec4(address_of(operand), offsets[operand]);
}

void main() {
  const int WIDTH = BY_FOURS ? 4 : 1;
  if (INVOCATION >= args.count / WIDTH) return;
  find_offsets(INVOCATION * WIDTH);
  vec4 operands[OA_GPU_PROGRAM_OPERANDS];
  [[unroll]] for (int i = OUTPUTS; i < OPERANDS; i++) operands[i] = read_operand(i);
  [[unroll]] for (int c = 0; c < WIDTH; c++) {
    [[unroll]] for (int i = OUTPUTS; i < OPERANDS; i++) registers[i] = operands[i][c];
    run_program();
    [[unroll]] for (int i = 0; i < OUTPUTS; i++) operands[i][c] = registers[i];
  }
  [[unroll]] for (int i = 0; i < OUTPUTS; i++) {
    if (BY_FOURS) {
      vec4_at(address_of(i), offsets[i]) = operands[i];
    } else {
      store_float(address_of(i), offsets[i], dtype_of(i), operands[i].x);
    }
  }
}
