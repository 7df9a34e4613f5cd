#include "gpu/kernels/program.h"

_Static_assert(OA_GPU_PROGRAM_LENGTH == OA_PROGRAM_LENGTH && OA_GPU_PROGRAM_OPERANDS == OA_PROGRAM_OPERANDS &&
                   OA_GPU_PROGRAM_REGISTERS == OA_PROGRAM_REGISTERS && OA_PROGRAM_INPUTS <= 12,
               "the shaders hold the core's programs");

void oa_gpu_add_program(const oa_launch *map, oa_gpu_dispatch *dispatch) {
  const oa_program *program = map->params.data;
  dispatch->constants[OA_GPU_PROGRAM_COUNTS] =
      (uint32_t)(program->length | map->outputs.count << 8 | map->inputs.count << 16);
  for (int i = 0; i < program->length; i++) {
    const oa_instruction *at = &program->code[i];
    dispatch->constants[OA_GPU_PROGRAM_CODE + i] =
        (uint32_t)(at->formula | at->result << 8 | at->operands[0] << 13 | at->operands[1] << 18 |
                   at->operands[2] << 23 | at->rounding << 28);
  }
}

static uint32_t kind_of(const oa_matrix *input, int64_t repeats, int64_t size) {
  if (!input || size == 1 || repeats % 4 == 0) return OA_GPU_REPEATED;
  if (repeats > 1 || !oa_gpu_aligned(input)) return OA_GPU_SCATTERED;
  return size == oa_elements(input) ? OA_GPU_WHOLE : size % 4 == 0 ? OA_GPU_COLUMNS : OA_GPU_SCATTERED;
}

void oa_gpu_add_epilogue(oa_gpu *gpu, const oa_epilogue *epilogue, oa_gpu_dispatch *dispatch,
                         struct oa_gpu_epilogue *table) {
  if (!epilogue) return;
  const oa_launch *map = &epilogue->map;
  const oa_program *program = map->params.data;
  const oa_matrix *result = map->inputs.items[0];
  const bool follows = map->outputs.count > 0; // its first input is then the kernel's result; a source has no outputs
  const oa_matrix *first = follows ? map->outputs.items[0] : NULL;
  uint32_t layout = OA_GPU_ALIGNED_OUTPUTS;
  if (first && first->storage == result->storage && first->offset == result->offset) layout |= OA_GPU_REPLACES_RESULT;
  for (int i = 0; i < map->outputs.count; i++) {
    table->addresses[i] = oa_gpu_writes(gpu, map->outputs.items[i]);
    if (!oa_gpu_aligned(map->outputs.items[i])) layout &= ~(uint32_t)OA_GPU_ALIGNED_OUTPUTS;
  }
  for (int i = follows, operand = map->outputs.count + follows; i < map->inputs.count; i++, operand++) {
    const oa_matrix *input = map->inputs.items[i];
    const int64_t repeats = input ? epilogue->inputs[i].repeats : 1, size = input ? epilogue->inputs[i].size : 0;
    table->addresses[operand] = input ? oa_gpu_reads(gpu, input) : oa_float_bits((float)program->constants[i].number);
    table->repeats[operand] = (int32_t)repeats;
    table->sizes[operand] = (int32_t)size;
    layout |= kind_of(input, repeats, size) << 2 * i;
  }
  oa_gpu_add_program(map, dispatch);
  dispatch->constants[OA_GPU_EPILOGUE_LAYOUT] = layout;
}
