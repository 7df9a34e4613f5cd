// Launches the element-wise shaders.
#include "core/kernels/general.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_map, oa_shader_map_integer, oa_shader_refuse;

enum { OPERANDS = 1 + OA_MAP_INPUTS, PUSHED_AXES = OA_GPU_PUSHED_AXES };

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

void oa_gpu_map(oa_gpu *gpu, const oa_launch *launch) {
  const oa_map_params *params = launch->params.data;
  bool integer = !oa_is_float(params->compute);
  oa_map_loop loop;
  oa_plan_map(launch, &loop);
  struct {
    oa_address operands[OPERANDS];
    uint32_t constants[OA_MAP_INPUTS];
    int32_t count, dtypes, sizes[PUSHED_AXES], strides[PUSHED_AXES][OPERANDS];
  } args = {.count = (int32_t)oa_elements(launch->outputs.items[0]), .dtypes = loop.rank << 4 * OPERANDS};
  struct oa_gpu_map_axis table[OA_MAX_RANK - PUSHED_AXES];

  bool by_fours = !integer && loop.size[loop.rank - 1] % 4 == 0;
  for (int operand = 0; operand < OPERANDS; operand++) {
    const oa_matrix *m = operand ? launch->inputs.items[operand - 1] : launch->outputs.items[0];
    args.operands[operand] = (operand ? oa_gpu_reads : oa_gpu_writes)(gpu, m);
    if (m) args.dtypes |= (int32_t)m->dtype << 4 * operand;
    by_fours = by_fours && goes_by_fours(m, &loop, loop.stride[operand]);
    for (int back = 0, axis = loop.rank - 1; axis >= 0; back++, axis--) {
      *(back < PUSHED_AXES ? &args.sizes[back] : &table[back - PUSHED_AXES].size) = (int32_t)loop.size[axis];
      (back < PUSHED_AXES ? args.strides[back] : table[back - PUSHED_AXES].strides)[operand] =
          (int32_t)loop.stride[operand][axis];
    }
  }
  for (int i = 0; i < OA_MAP_INPUTS; i++) {
    oa_value constant = params->constants[i];
    if (!oa_is_number(constant)) continue;
    args.constants[i] = integer ? (uint32_t)oa_truncate(constant.number) : oa_float_bits((float)constant.number);
  }
  oa_gpu_run(gpu, &(oa_gpu_dispatch){
                      .shader = integer ? &oa_shader_map_integer : &oa_shader_map,
                      .groups = oa_gpu_groups(by_fours ? args.count / 4 : args.count),
                      .constants = {integer ? integer_row(params->formula) : params->formula, by_fours},
                      .arguments = OA_PARAMS(args),
                      .table = {table, (size_t)oa_max(loop.rank - PUSHED_AXES, 0) * sizeof *table},
                  });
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
