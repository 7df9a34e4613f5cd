#include "core/kernels/kernels.h"

#include "core/kernels/program.h"

static const bool is_general[OA_KERNEL_COUNT] = {
#define OA_GENERAL_KERNEL(name) [oa_kernel_##name] = true,
#define OA_FLOAT_KERNEL(name)
#include "core/kernels/kernels.def"
};

static const oa_matrix *first_float(oa_matrices operands) {
  for (int i = 0; i < operands.count; i++) {
    if (operands.items[i] && oa_is_float(operands.items[i]->dtype)) return operands.items[i];
  }
  return NULL;
}

oa_dtype oa_compute_dtype(const oa_launch *launch) {
  if (launch->kernel == oa_kernel_map) return ((const oa_map_params *)launch->params.data)->compute;
  if (launch->kernel == oa_kernel_chain) return ((const oa_program *)launch->params.data)->compute;
  if (is_general[launch->kernel]) return launch->inputs.items[0]->dtype;
  const oa_matrix *operand = first_float(launch->outputs);
  if (!operand) operand = first_float(launch->inputs);
  return operand ? operand->dtype : OA_F32;
}
