// Runs the program of formulas that the pipeline's constants spell out. It follows the arguments and dtypes.glsl.
#include "formula_rows.glsl"
#include "gpu/program.h"

CONSTANT(OA_GPU_PROGRAM_COUNTS) int PROGRAM_COUNTS = 0;
const int LENGTH = PROGRAM_COUNTS & 255, OUTPUTS = PROGRAM_COUNTS >> 8 & 255, INPUTS = PROGRAM_COUNTS >> 16;

#define EACH_INSTRUCTION(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DECLARE_INSTRUCTION(n) CONSTANT(OA_GPU_PROGRAM_CODE + n) int INSTRUCTION_##n = 0;
EACH_INSTRUCTION(DECLARE_INSTRUCTION)

// `x` itself, but the driver cannot know that, nor that two with different keys are equal. So it compiles a formula in
// the same way wherever that stands: it merges no product of one with a sum of the next, and shares no terms.
float veiled(float x, int key) { return intBitsToFloat(floatBitsToInt(x) ^ first_group >> 31 & key); }

float rounded_to(int dtype, float x) {
  if (dtype == OA_F16) return from_f16(to_f16(x));
  if (dtype == OA_BF16) return uintBitsToFloat(to_bf16(x) << 16);
  return dtype == OA_BOOL ? float((floatBitsToUint(x) << 1) != 0u) : x;
}

float registers[OA_GPU_PROGRAM_REGISTERS];
float last_result;

#define OPERAND(n, i) veiled(registers[INSTRUCTION_##n >> 13 + 5 * i & 31], 4 * n + i + 1)
#define RUN_INSTRUCTION(n) \
  if (n < LENGTH) { \
    float result = veiled(apply_row(INSTRUCTION_##n & 255, OPERAND(n, 0), OPERAND(n, 1), OPERAND(n, 2)), 4 * n + 4); \
    registers[INSTRUCTION_##n >> 8 & 31] = last_result = rounded_to(INSTRUCTION_##n >> 28, result); \
  }

// src/gpu/specialize.c finds this function by its name, and counts on its one call of `apply_row` per instruction.
void run_program() { EACH_INSTRUCTION(RUN_INSTRUCTION) }
