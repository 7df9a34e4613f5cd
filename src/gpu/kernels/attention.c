// Launches attention and rotary positions.
#include "gpu/kernels/gemm.h"

extern const oa_gpu_shader oa_shader_attention, oa_shader_attention_statistics, oa_shader_attention_backward,
    oa_shader_rope;

enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, DY }; // a launch's inputs; the first three are also its gradients
enum { OPERANDS = OA_GPU_ATTENTION_OPERANDS, SIDE = OA_GPU_ATTENTION_SIDE };

// `written` has a bit for each operand that the shader writes.
static void run(oa_gpu *gpu, const oa_launch *launch, const oa_gpu_shader *shader, oa_matrix *const *operands,
                unsigned written) {
  if (oa_failed(gpu->ctx)) return;
  const oa_attention_params *params = launch->params.data;
  const oa_matrix *q = launch->inputs.items[Q], *k = launch->inputs.items[K];
  struct {
    oa_address operands[OPERANDS];
    int32_t heads, group, queries, width, value_width, behind, ahead;
    float scale;
  } args = {{0},
            (int32_t)oa_size(q, 1),
            (int32_t)(oa_size(q, 1) / oa_size(k, 1)),
            (int32_t)oa_size(q, 2),
            (int32_t)oa_size(q, 3),
            (int32_t)oa_size(launch->inputs.items[V], 3),
            (int32_t)params->behind,
            (int32_t)params->ahead,
            (float)params->scale};
  struct oa_gpu_attention_table table = {.key_length = oa_gpu_reads(gpu, launch->inputs.items[LENGTH]),
                                         .keys = (int32_t)oa_size(k, 2)};
  bool aligned = true, owns_keys = written >> OA_GPU_DK & 1;
  for (int i = 0; i < OPERANDS; i++) {
    const oa_matrix *m = operands[i];
    args.operands[i] = (written >> i & 1 ? oa_gpu_writes : oa_gpu_reads)(gpu, m);
    if (!m || i == OA_GPU_STATISTICS) continue;
    for (int axis = 0; axis < 4; axis++) table.strides[i][axis] = (int32_t)m->stride[axis];
    aligned = aligned && (i == OA_GPU_MASK || oa_gpu_is_aligned_along(m, 3));
  }
  const oa_matrix *owned = owns_keys ? k : q;
  int64_t others = oa_min(owns_keys ? args.queries : table.keys, params->behind + params->ahead + SIDE);
  int64_t tiles_met = (owns_keys ? args.group : 1) * oa_divide_up(others, SIDE);
  int64_t widest = oa_max(args.width, args.value_width);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){
                      .shader = shader,
                      .groups = oa_size(owned, 0) * oa_size(owned, 1) * oa_divide_up(oa_size(owned, 2), SIDE) *
                                oa_divide_up(widest, SIDE),
                      .constants = {aligned, owns_keys, table.key_length != 0},
                      .arguments = OA_PARAMS(args),
                      .table = OA_PARAMS(table),
                      .loops = tiles_met * (3 * widest + 256), // over all passes
                      .work = tiles_met * 32 * (widest + SIDE),
                  });
}

#define SCORED(in) [OA_GPU_Q] = (in)[Q], [OA_GPU_K] = (in)[K], [OA_GPU_V] = (in)[V], [OA_GPU_MASK] = (in)[MASK]

void oa_gpu_attention(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *in = launch->inputs.items, *const *out = launch->outputs.items;
  oa_matrix *operands[OPERANDS] = {SCORED(in), [OA_GPU_OUT] = out[0], [OA_GPU_STATISTICS] = out[1]};
  run(gpu, launch, &oa_shader_attention, operands, 1U << OA_GPU_OUT | 1U << OA_GPU_STATISTICS);
}

void oa_gpu_attention_backward(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *in = launch->inputs.items, *const *out = launch->outputs.items;
  oa_matrix *statistics = oa_new(gpu->ctx, OA_F32, oa_shape_with(in[STATISTICS]->shape, 3, 4));
  oa_matrix *to_statistics[OPERANDS] = {
      [OA_GPU_OUT] = in[OUT], [OA_GPU_DY] = in[DY], [OA_GPU_DQ] = statistics, [OA_GPU_STATISTICS] = in[STATISTICS]};
  oa_matrix *to_queries[OPERANDS] = {
      SCORED(in), [OA_GPU_DY] = in[DY], [OA_GPU_DQ] = out[Q], [OA_GPU_STATISTICS] = statistics};
  oa_matrix *to_keys[OPERANDS] = {
      SCORED(in), [OA_GPU_DY] = in[DY], [OA_GPU_DK] = out[K], [OA_GPU_DV] = out[V], [OA_GPU_STATISTICS] = statistics};
  run(gpu, launch, &oa_shader_attention_statistics, to_statistics, 1U << OA_GPU_DQ);
  run(gpu, launch, &oa_shader_attention_backward, to_queries, 1U << OA_GPU_DQ);
  run(gpu, launch, &oa_shader_attention_backward, to_keys, 1U << OA_GPU_DK | 1U << OA_GPU_DV);
}

void oa_gpu_rope(oa_gpu *gpu, const oa_launch *launch) {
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
