#include "core/profile.h"

#include <math.h>

#include "core/kernels/layers.h"
#include "core/kernels/ssm.h"
#include "core/kernels/update.h"

const char *oa_kernel_name(oa_kernel kernel) {
  static const char *const names[OA_KERNEL_COUNT] = {
#define OA_GENERAL_KERNEL(name) [oa_kernel_##name] = #name,
#define OA_FLOAT_KERNEL OA_GENERAL_KERNEL
#include "core/kernels/kernels.def"
  };
  return names[kernel];
}

static double elements(const oa_matrix *m) { return m ? (double)oa_elements(m) : 0; }
static double size(const oa_matrix *m, int axis) { return (double)oa_size(m, axis); }

// A stretched axis is read once.
static double bytes_of(oa_matrices operands) {
  double total = 0;
  for (int i = 0; i < operands.count; i++) {
    const oa_matrix *m = operands.items[i];
    double bytes = m ? (double)oa_dtype_size(m->dtype) : 0;
    for (int axis = 0; m && axis < m->shape.rank; axis++) bytes *= m->stride[axis] == 0 ? 1 : size(m, axis);
    total += bytes;
  }
  return total;
}

// A lookup touches only the part of its table that the indices name.
static double traffic(const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  if (launch->kernel == oa_kernel_gather) return 2 * (double)oa_bytes(out);
  if (launch->kernel == oa_kernel_scatter) return 2 * (double)oa_bytes(launch->inputs.items[0]);
  return bytes_of(launch->outputs) * (launch->kernel == oa_kernel_update ? 2 : 1) + bytes_of(launch->inputs);
}

// Of one product over the pairs of a query and a key that it sees, at the mean width of keys and values.
static double attention_multiply_adds(const oa_launch *launch) {
  const oa_matrix *q = launch->inputs.items[0], *k = launch->inputs.items[1];
  const oa_attention_params *params = launch->params.data;
  double keys = size(k, 2) - (params->ahead == 0 ? (fmin(size(q, 2), size(k, 2)) - 1) / 2 : 0);
  double width = (size(k, 3) + size(launch->inputs.items[2], 3)) / 2;
  return elements(q) / size(q, 3) * width * fmin(keys, (double)(params->behind + 1 + params->ahead));
}

static double all_elements(oa_matrices operands, int every) {
  double total = 0;
  for (int i = 0; i < operands.count; i += every) total += elements(operands.items[i]);
  return total;
}

static double largest_operand(const oa_launch *launch) {
  if (launch->kernel == oa_kernel_gather) return elements(launch->outputs.items[0]);
  if (launch->kernel == oa_kernel_scatter) return elements(launch->inputs.items[0]);
  if (launch->kernel == oa_kernel_update) return all_elements(launch->outputs, OA_UPDATE_OUTPUTS);
  if (launch->kernel == oa_kernel_length) return all_elements(launch->inputs, 1);
  return fmax(elements(launch->outputs.items[0]), launch->inputs.count > 0 ? elements(launch->inputs.items[0]) : 0);
}

// Two for each multiply-add of a kernel that is made of products, and one for each element of any other.
static double flops(const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  oa_matrix *const *in = launch->inputs.items;
  switch (launch->kernel) {
  case oa_kernel_gemm:
  case oa_kernel_grouped_gemm:
  case oa_kernel_quantized_product: return 2 * elements(out) * size(in[0], -1);
  case oa_kernel_grouped_outer: return 2 * elements(in[0]) * size(in[1], 1);
  case oa_kernel_nearest: return 2 * elements(out) * elements(in[1]);
  case oa_kernel_attention: return 2 * 2 * attention_multiply_adds(launch);
  case oa_kernel_attention_backward: return 2 * 5 * attention_multiply_adds(launch);
  case oa_kernel_convolve: return 2 * elements(out) * elements(in[1]) / size(out, 1);
  case oa_kernel_convolve_weight_backward: return 2 * elements(in[1]) * elements(out) / size(in[1], 1);
  case oa_kernel_recurrent:
  case oa_kernel_recurrent_backward: return in[1] ? 2 * elements(in[0]) * size(in[1], 1) : elements(in[0]);
  case oa_kernel_ssm: return 2 * 2 * elements(out) * size(in[OA_SSM_C], -1);
  case oa_kernel_ssm_backward: return 2 * 4 * elements(in[OA_SSM_V]) * size(in[OA_SSM_C], -1);
  default: return largest_operand(launch);
  }
}

static oa_profile_row *row_for(oa_context *ctx, const oa_launch *launch) {
  oa_profile *profile = ctx->profile;
  const char *op = launch->op ? launch->op : "";
  for (oa_profile_row *row = profile->rows; row < profile->rows + profile->count; row++) {
    if (row->kernel == launch->kernel && strcmp(row->op, op) == 0) return row;
  }
  if (profile->count == OA_PROFILE_ROWS) {
    return oa_fail(ctx, "a profile holds at most %d pairs of op and kernel", OA_PROFILE_ROWS);
  }
  profile->rows[profile->count] = (oa_profile_row){.op = op, .kernel = launch->kernel};
  return &profile->rows[profile->count++];
}

void oa_profile_launch(oa_context *ctx, oa_device *device, const oa_launch *launch) {
  oa_profile_row *row = row_for(ctx, launch);
  if (!device->times_launches) device->backend->sync(ctx, device);
  if (oa_failed(ctx)) return;
  double start = oa_clock();
  ctx->profile->launching = row;
  device->backend->launch(ctx, device, launch);
  ctx->profile->launching = NULL;
  if (!device->times_launches) {
    device->backend->sync(ctx, device);
    row->seconds += oa_clock() - start;
  }
  row->calls++;
  row->flops += flops(launch);
  row->bytes += traffic(launch);
}
