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
#define veiled(x, key) intBitsToFloat(floatBitsToInt(x) ^ first_group >> 31 & (key))

float registers[OA_GPU_PROGRAM_REGISTERS];
float last_result;

void round_result(int dtype) {
  if (dtype == OA_F16) last_result = from_f16(to_f16(last_result));
  if (dtype == OA_BF16) last_result = uintBitsToFloat(to_bf16(last_result) << 16);
  if (dtype == OA_BOOL) last_result = float((floatBitsToUint(last_result) << 1) != 0u);
}

#define OPERAND(n, i) veiled(registers[INSTRUCTION_##n >> 13 + 5 * i & 31], 4 * n + i + 1)
#define DEFINE_INSTRUCTION(n) \
  void instruction_##n() { \
    if (n < LENGTH) { \
      last_result = veiled(apply_row(INSTRUCTION_##n & 255, OPERAND(n, 0), OPERAND(n, 1), OPERAND(n, 2)), 4 * n + 4); \
      round_result(INSTRUCTION_##n >> 28); \
      registers[INSTRUCTION_##n >> 8 & 31] = last_result; \
    } \
  }
EACH_INSTRUCTION(DEFINE_INSTRUCTION)

// src/gpu/specialize.c finds this function and `round_result` by their names, and counts on one call per instruction.
#define RUN_INSTRUCTION(n) instruction_##n();
void run_program() { EACH_INSTRUCTION(RUN_INSTRUCTION) }
