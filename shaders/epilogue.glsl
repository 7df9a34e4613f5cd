// Stores a kernel's results through its epilogue, which core/kernels/program.h defines. It follows dtypes.glsl, the
// arguments, and a table with a member `epilogue`. `position` counts the elements of the result, which is dense f32.
#include "program.glsl"

CONSTANT(OA_GPU_EPILOGUE_LAYOUT) int EPILOGUE_LAYOUT = 0;
const bool HAS_EPILOGUE = PROGRAM_COUNTS != 0;

#define epilogue_kind(operand) (EPILOGUE_LAYOUT >> 2 * ((operand) - OUTPUTS) & 3)

int epilogue_index(int operand, int position) {
  if (epilogue_kind(operand) == OA_GPU_WHOLE) return position;
  uint repeats = epilogue_kind(operand) == OA_GPU_COLUMNS ? 1u : uint(table.epilogue.repeats[operand]);
  return int(uint(position) / repeats % uint(table.epilogue.sizes[operand]));
}

float epilogue_input(int operand, int position) {
  address at = table.epilogue.addresses[operand];
  if (epilogue_kind(operand) == OA_GPU_REPEATED && table.epilogue.sizes[operand] == 0) return uintBitsToFloat(uint(at));
  return read_f32(at, epilogue_index(operand, position));
}

void finish_one(address result, int position, float value) {
  if ((EPILOGUE_LAYOUT & OA_GPU_REPLACES_RESULT) == 0) f32_at(result, position) = value;
  registers[OUTPUTS] = value;
  [[unroll]] for (int i = OUTPUTS + 1; i < OUTPUTS + INPUTS; i++) registers[i] = epilogue_input(i, position);
  run_program();
  [[unroll]] for (int i = 0; i < OUTPUTS; i++) f32_at(table.epilogue.addresses[i], position) = registers[i];
}

// For four neighbours, at a position that is a multiple of 4 in an aligned result.
void finish_four(address result, int position, vec4 values) {
  if ((EPILOGUE_LAYOUT & OA_GPU_REPLACES_RESULT) == 0) vec4_at(result, position) = values;
  vec4 operands[OA_GPU_PROGRAM_OPERANDS];
  operands[OUTPUTS] = values;
  [[unroll]] for (int i = OUTPUTS + 1; i < OUTPUTS + INPUTS; i++) {
    if (epilogue_kind(i) <= OA_GPU_COLUMNS) {
      operands[i] = read_vec4(table.epilogue.addresses[i], epilogue_index(i, position));
    } else {
      [[unroll]] for (int c = 0; c < 4; c++)
        operands[i][c] = c == 0 || epilogue_kind(i) == OA_GPU_SCATTERED ? epilogue_input(i, position + c) : operands[i].x;
    }
  }
  [[unroll]] for (int c = 0; c < 4; c++) {
    [[unroll]] for (int i = OUTPUTS; i < OUTPUTS + INPUTS; i++) registers[i] = operands[i][c];
    run_program();
    [[unroll]] for (int i = 0; i < OUTPUTS; i++) operands[i][c] = registers[i];
  }
  [[unroll]] for (int i = 0; i < OUTPUTS; i++) {
    if ((EPILOGUE_LAYOUT & OA_GPU_ALIGNED_OUTPUTS) != 0) {
      vec4_at(table.epilogue.addresses[i], position) = operands[i];
    } else {
      [[unroll]] for (int c = 0; c < 4; c++) f32_at(table.epilogue.addresses[i], position + c) = operands[i][c];
    }
  }
}
