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

vec4 operands_of_four[OA_GPU_PROGRAM_OPERANDS];

// Loads the inputs from number `first` on, and runs the program at four neighbouring positions. Returns its last results.
vec4 run_four(int first, int position) {
  [[unroll]] for (int i = OUTPUTS + first; i < OUTPUTS + INPUTS; i++) {
    if (epilogue_kind(i) <= OA_GPU_COLUMNS) {
      operands_of_four[i] = read_vec4(table.epilogue.addresses[i], epilogue_index(i, position));
    } else if (epilogue_kind(i) == OA_GPU_REPEATED) {
      operands_of_four[i] = vec4(epilogue_input(i, position));
    } else {
      [[unroll]] for (int c = 0; c < 4; c++) operands_of_four[i][c] = epilogue_input(i, position + c);
    }
  }
  vec4 results;
  [[unroll]] for (int c = 0; c < 4; c++) {
    [[unroll]] for (int i = OUTPUTS; i < OUTPUTS + INPUTS; i++) registers[i] = operands_of_four[i][c];
    run_program();
    results[c] = last_result;
    [[unroll]] for (int i = 0; i < OUTPUTS; i++) operands_of_four[i][c] = registers[i];
  }
  return results;
}

// For four neighbours, at a position that is a multiple of 4 in an aligned result.
void finish_four(address result, int position, vec4 values) {
  if ((EPILOGUE_LAYOUT & OA_GPU_REPLACES_RESULT) == 0) vec4_at(result, position) = values;
  operands_of_four[OUTPUTS] = values;
  run_four(1, position);
  [[unroll]] for (int i = 0; i < OUTPUTS; i++) {
    if ((EPILOGUE_LAYOUT & OA_GPU_ALIGNED_OUTPUTS) != 0) {
      vec4_at(table.epilogue.addresses[i], position) = operands_of_four[i];
    } else {
      [[unroll]] for (int c = 0; c < 4; c++) f32_at(table.epilogue.addresses[i], position + c) = operands_of_four[i][c];
    }
  }
}

// What a reduction takes from its chain, at one position or at four from a multiple of 4 on.
float source_one(int position) {
  [[unroll]] for (int i = 0; i < INPUTS; i++) registers[i] = epilogue_input(i, position);
  run_program();
  return last_result;
}

vec4 source_four(int position) { return run_four(0, position); }
