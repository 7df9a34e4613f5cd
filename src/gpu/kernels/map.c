// Launches the element-wise shaders.
#include "gpu/kernels/program.h"

extern const oa_gpu_shader oa_shader_map, oa_shader_map_integer, oa_shader_refuse;

static uint32_t integer_row(oa_formula formula) {
  static const oa_formula rows[] = {
#define FORMULA(name, value) oa_formula_##name,
#include "core/kernels/integer_formulas.def"
  };
  uint32_t row = 0;
  while (row + 1 < OA_COUNT(rows) && rows[row] != formula) row++;
  return row;
}

static bool goes_by_fours(const oa_matrix *m, const oa_map_loop *loop, const int64_t *strides) {
  int inner = loop->rank - 1;
  if (!m || m->dtype != OA_F32 || strides[inner] == 0) return !m || m->dtype == OA_F32;
  bool aligned = strides[inner] == 1 && oa_gpu_aligned(m);
  for (int axis = 0; axis < inner; axis++) aligned = aligned && strides[axis] % 4 == 0;
  return aligned;
}

void oa_gpu_chain(oa_gpu *gpu, const oa_launch *launch) {
  const oa_program *program = launch->params.data;
  const bool integer = !oa_is_float(program->compute);
  const int outputs = launch->outputs.count, operands = outputs + launch->inputs.count;
  oa_map_loop loop;
  oa_plan_map(launch, &loop);
  struct {
    int32_t count, rank;
    uint32_t dtypes[2], words[OA_GPU_PUSHED_WORDS];
  } args = {.count = (int32_t)oa_elements(launch->outputs.items[0]), .rank = loop.rank};
  uint32_t words[2 * OA_PROGRAM_OPERANDS + OA_MAX_RANK * (1 + OA_PROGRAM_OPERANDS)], *next = words;

  bool by_fours = !integer && loop.size[loop.rank - 1] % 4 == 0;
  for (int operand = 0; operand < operands; operand++) {
    const oa_matrix *m = operand < outputs ? launch->outputs.items[operand] : launch->inputs.items[operand - outputs];
    uint64_t bits = (operand < outputs ? oa_gpu_writes : oa_gpu_reads)(gpu, m);
    if (!m && oa_is_number(program->constants[operand - outputs])) {
      double number = program->constants[operand - outputs].number;
      bits = integer ? (uint32_t)oa_truncate(number) : oa_float_bits((float)number);
    }
    *next++ = (uint32_t)bits;
    *next++ = (uint32_t)(bits >> 32);
    args.dtypes[operand / 8] |= (m ? (uint32_t)m->dtype : OA_GPU_CONSTANT_DTYPE) << 4 * (operand % 8);
    by_fours = by_fours && goes_by_fours(m, &loop, loop.stride[operand]);
  }
  for (int axis = loop.rank - 1; axis >= 0; axis--) {
    *next++ = (uint32_t)loop.size[axis];
    for (int operand = 0; operand < operands; operand++) *next++ = (uint32_t)loop.stride[operand][axis];
  }
  const size_t bytes = (size_t)(next - words) * sizeof *words;
  memcpy(args.words, words, (size_t)oa_min((int64_t)bytes, sizeof args.words));

  oa_gpu_dispatch dispatch = {
      .shader = integer ? &oa_shader_map_integer : &oa_shader_map,
      .groups = oa_gpu_groups(by_fours ? args.count / 4 : args.count),
      .constants = {integer ? integer_row(program->code[0].formula) : 0, by_fours},
      .arguments = OA_PARAMS(args),
      .table = {words, bytes > sizeof args.words || loop.rank > OA_GPU_PUSHED_AXES ? bytes : 0},
      .work = 100 * (int64_t)program->length,
  };
  if (!integer) oa_gpu_add_program(launch, &dispatch);
  if (program->length > 1) memcpy(dispatch.constants + 2, args.dtypes, sizeof args.dtypes);
  oa_gpu_run(gpu, &dispatch);
}

void oa_gpu_map(oa_gpu *gpu, const oa_launch *launch) {
  if (launch->kernel == oa_kernel_chain) {
    oa_gpu_chain(gpu, launch);
    return;
  }
  const oa_map_params *params = launch->params.data;
  oa_program program = {params->compute, 1, {{(uint8_t)params->formula, 0, {1, 2, 3}, 0}}, {{0}}};
  memcpy(program.constants, params->constants, sizeof params->constants);
  oa_launch chain = *launch;
  chain.params = OA_PARAMS(program);
  oa_gpu_chain(gpu, &chain);
}

void oa_gpu_refuse(oa_gpu *gpu, const oa_launch *launch) {
  const oa_refuse_params *params = launch->params.data;
  const oa_matrix *suspects = launch->outputs.items[0];
  struct {
    oa_address suspects, fault;
    int32_t count, unused;
  } args = {oa_gpu_reads(gpu, suspects), oa_gpu_fault(gpu, params->complaint), (int32_t)oa_elements(suspects), 0};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){
                      .shader = &oa_shader_refuse, .groups = oa_gpu_groups(args.count), .arguments = OA_PARAMS(args)});
}

void oa_gpu_copy(oa_gpu *gpu, oa_matrix *out, oa_matrix *source) {
  oa_map_params copy = {.formula = oa_formula_copy, .compute = OA_F32};
  oa_run(gpu->ctx, oa_kernel_map, OA_LIST(out), OA_LIST(source, NULL, NULL), OA_PARAMS(copy));
}
