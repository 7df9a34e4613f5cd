// Launches rotary positions.
#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_rope, oa_shader_rope_into_cache;

static void rotate_into_cache(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *out = launch->outputs.items, *const *in = launch->inputs.items;
  const oa_matrix *q = in[0], *k = in[3], *v = in[4];
  int64_t invocations = (oa_elements(q) + oa_elements(k)) / 2 + oa_elements(v);
  if (!OA_CHECK(gpu->ctx, invocations < INT32_MAX - OA_GPU_THREADS, "q, k and v together are too large for Vulkan"))
    return;
  struct {
    oa_address out, keys, values, count, length, q, turns, k, v, full, ticket;
    int32_t q_rows, k_rows, positions, pairs, value_width, capacity;
  } args = {oa_gpu_writes(gpu, out[0]),
            oa_gpu_writes(gpu, out[1]),
            oa_gpu_writes(gpu, out[2]),
            oa_gpu_writes(gpu, out[3]),
            oa_gpu_writes(gpu, out[4]),
            oa_gpu_reads(gpu, q),
            oa_gpu_reads(gpu, in[1]),
            oa_gpu_reads(gpu, k),
            oa_gpu_reads(gpu, v),
            oa_gpu_bad_index(gpu, "the KV cache is full: position"),
            oa_gpu_tickets(gpu, 1),
            (int32_t)(oa_size(q, 0) * oa_size(q, 1)),
            (int32_t)(oa_size(k, 0) * oa_size(k, 1)),
            (int32_t)oa_size(q, 1),
            (int32_t)(oa_size(q, 2) / 2),
            (int32_t)oa_size(v, 2),
            (int32_t)oa_size(out[1], -2)};
  const oa_rope_params *params = launch->params.data;
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_rope_into_cache,
                                     .groups = oa_gpu_groups(invocations),
                                     .constants = {params->interleaved},
                                     .arguments = OA_PARAMS(args)});
}

void oa_gpu_rope(oa_gpu *gpu, const oa_launch *launch) {
  if (launch->outputs.count > 1) {
    rotate_into_cache(gpu, launch);
    return;
  }
  const oa_rope_params *params = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0];
  struct {
    oa_address out, x, turns, offset;
    int64_t first_position;
    int32_t rows, positions, pairs, interleaved, inverse;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]),
            oa_gpu_reads(gpu, x),
            oa_gpu_reads(gpu, launch->inputs.items[1]),
            oa_gpu_reads(gpu, launch->inputs.items[2]),
            params->first_position,
            (int32_t)(oa_size(x, 0) * oa_size(x, 1)),
            (int32_t)oa_size(x, 1),
            (int32_t)(oa_size(x, 2) / 2),
            params->interleaved,
            params->inverse};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_rope,
                                     .groups = oa_gpu_groups(oa_elements(x) / 2),
                                     .constants = {args.offset != 0},
                                     .arguments = OA_PARAMS(args)});
}
