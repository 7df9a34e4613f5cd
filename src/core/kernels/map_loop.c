#include "core/kernels/general.h"

// The stride of `m` along an axis of the loop's output; 0 where it is stretched or absent.
static int64_t stride_along(const oa_matrix *m, int axis, int rank) {
  int own = m ? axis - (rank - m->shape.rank) : -1;
  return own >= 0 && m->shape.size[own] != 1 ? m->stride[own] : 0;
}

// The axes longer than 1, outermost in the output's memory first.
static int order_axes(const oa_matrix *out, int *axes) {
  int count = 0;
  for (int axis = 0; axis < out->shape.rank; axis++) {
    if (out->shape.size[axis] == 1) continue;
    int place = count++;
    for (; place > 0 && out->stride[axes[place - 1]] < out->stride[axis]; place--) axes[place] = axes[place - 1];
    axes[place] = axis;
  }
  if (count == 0) axes[count++] = 0;
  return count;
}

void oa_plan_map(const oa_launch *launch, oa_map_loop *loop) {
  const oa_matrix *out = launch->outputs.items[0];
  int axes[OA_MAX_RANK], count = order_axes(out, axes);
  const int outputs = launch->outputs.count, operands = outputs + launch->inputs.count;
  loop->rank = 0;
  for (int i = 0; i < count; i++) {
    int64_t size = out->shape.size[axes[i]], strides[OA_PROGRAM_OPERANDS];
    bool merges = loop->rank > 0;
    for (int operand = 0; operand < operands; operand++) {
      const oa_matrix *m = operand < outputs ? launch->outputs.items[operand] : launch->inputs.items[operand - outputs];
      strides[operand] = stride_along(m, axes[i], out->shape.rank);
      merges = merges && loop->stride[operand][loop->rank - 1] == strides[operand] * size;
    }
    if (!merges) loop->size[loop->rank++] = 1;
    loop->size[loop->rank - 1] *= size;
    for (int operand = 0; operand < operands; operand++) loop->stride[operand][loop->rank - 1] = strides[operand];
  }
}
