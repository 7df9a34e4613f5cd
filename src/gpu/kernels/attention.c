// Launches attention.
#include "gpu/kernels/gemm.h"
#include "gpu/kernels/tensor_layers.h"

extern const oa_gpu_shader oa_shader_attention, oa_shader_attention_backward, oa_shader_attention_decode,
    oa_shader_tensor_attention, oa_shader_tensor_attention_backward;

enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, DY }; // a launch's inputs; the first three are also its gradients
enum { OPERANDS = OA_GPU_ATTENTION_OPERANDS, SIDE = OA_GPU_ATTENTION_SIDE };
// So few cannot hold the sums of both dk and dv. With tensor cores, a tile then also waits in shared memory.
enum { FEW_REGISTERS = 128, PARKING_BYTES = 44 << 10 };

// For attention_decode.comp. Up to FEW_QUERIES would leave a tile all but empty. Its invocations each take four columns
// of the values, in at most four lanes. One workgroup combines the splits, so their number is limited.
enum { FEW_QUERIES = 4, DECODE_KEYS = OA_GPU_THREADS / OA_GPU_DECODE_ROWS, FEWEST_QUADS = DECODE_KEYS / 4 };
enum { MOST_SPLITS = 64, SPLITS_PER_CORE = 4 };

// `written` has a bit for each operand that the shader writes.
static void run(oa_gpu *gpu, const oa_launch *launch, oa_gpu_dispatch dispatch, struct oa_gpu_attention_table table,
                oa_matrix *const *operands, unsigned written) {
  const oa_attention_params *params = launch->params.data;
  const oa_matrix *q = operands[OA_GPU_Q], *k = operands[OA_GPU_K];
  struct {
    int32_t heads, group, queries, width, value_width, behind, ahead;
    float scale;
    int32_t has_mask;
  } args = {(int32_t)oa_size(q, 1),
            (int32_t)(oa_size(q, 1) / oa_size(k, 1)),
            (int32_t)oa_size(q, 2),
            (int32_t)oa_size(q, 3),
            (int32_t)oa_size(operands[OA_GPU_V], 3),
            (int32_t)params->behind,
            (int32_t)params->ahead,
            (float)params->scale,
            operands[OA_GPU_MASK] != NULL};
  table.key_length = oa_gpu_reads(gpu, launch->inputs.items[LENGTH]);
  table.keys = (int32_t)oa_size(k, 2);
  bool aligned = true;
  for (int i = 0; i < OPERANDS; i++) {
    const oa_matrix *m = operands[i];
    table.operands[i] = (written >> i & 1 ? oa_gpu_writes : oa_gpu_reads)(gpu, m);
    if (!m || i == OA_GPU_STATISTICS) continue;
    for (int axis = 0; axis < 4; axis++) table.strides[i][axis] = (int32_t)m->stride[axis];
    aligned = aligned && (i == OA_GPU_MASK || oa_gpu_is_aligned_along(m, 3));
  }
  dispatch.constants[0] = aligned;
  dispatch.constants[1] = table.key_length != 0;
  dispatch.arguments = OA_PARAMS(args);
  dispatch.table = OA_PARAMS(table);
  oa_gpu_run(gpu, &dispatch);
}

static int64_t widest_of(const oa_launch *launch) {
  return oa_max(oa_size(launch->inputs.items[Q], 3), oa_size(launch->inputs.items[V], 3));
}

// The workgroups that own the positions of q or of k.
static int64_t count_owners(const oa_launch *launch, int operand) {
  const oa_matrix *owned = launch->inputs.items[operand];
  return oa_size(owned, 0) * oa_size(owned, 1) * oa_divide_up(oa_size(owned, 2), SIDE) *
         oa_divide_up(widest_of(launch), SIDE);
}

// The most tiles of q or of k that one workgroup meets in one head.
static int64_t count_met(const oa_launch *launch, int operand) {
  const oa_attention_params *params = launch->params.data;
  return oa_divide_up(oa_min(oa_size(launch->inputs.items[operand], 2), params->behind + params->ahead + SIDE), SIDE);
}

// `tensor_shader` may be NULL. Both passes of a call must choose alike, to get the same scores.
static oa_gpu_dispatch by_tiles(const oa_gpu *gpu, const oa_launch *launch, const oa_gpu_shader *shader,
                                const oa_gpu_shader *tensor_shader, int64_t groups, int64_t tiles_met) {
  int64_t widest = widest_of(launch);
  oa_gpu_dispatch dispatch = {.shader = shader,
                              .groups = groups,
                              .loops = tiles_met * (widest + 384), // over all passes
                              .work = tiles_met * 32 * (widest + SIDE)};
  int64_t smallest = oa_min(oa_size(launch->inputs.items[Q], 2), oa_size(launch->inputs.items[K], 2));
  const oa_attention_params *params = launch->params.data;
  bool has_room = gpu->registers > FEW_REGISTERS || gpu->shared_bytes >= PARKING_BYTES;
  if (params->may_round && has_room)
    oa_gpu_prefer_tensor_cores(gpu, &dispatch, tensor_shader, oa_min(smallest, widest));
  return dispatch;
}

#define SCORED(in) [OA_GPU_Q] = (in)[Q], [OA_GPU_K] = (in)[K], [OA_GPU_V] = (in)[V], [OA_GPU_MASK] = (in)[MASK]
enum { RESULTS = 1U << OA_GPU_OUT | 1U << OA_GPU_STATISTICS };

static void decode(oa_gpu *gpu, const oa_launch *launch, oa_matrix *const *operands) {
  const oa_attention_params *params = launch->params.data;
  const oa_matrix *q = operands[OA_GPU_Q], *v = operands[OA_GPU_V];
  int64_t rows = oa_size(q, 1) / oa_size(v, 1) * oa_size(q, 2);
  int64_t items = oa_size(v, 0) * oa_size(v, 1) * oa_divide_up(rows, OA_GPU_DECODE_ROWS);
  int64_t tiles = oa_divide_up(oa_min(oa_size(v, 2), params->behind + oa_size(q, 2)), DECODE_KEYS);
  int64_t splits =
      oa_min(oa_min(oa_divide_up(SPLITS_PER_CORE * (int64_t)gpu->cores, oa_max(items, 1)), tiles), MOST_SPLITS);
  int quads = oa_gpu_team(oa_max(oa_divide_up(oa_size(v, 3), 4), FEWEST_QUADS), DECODE_KEYS);
  struct oa_gpu_attention_table table = {.splits = (int32_t)splits, .quads = quads};
  if (splits > 1) { // a piece is two vec4s for each row and quad
    table.pieces = oa_gpu_writes(gpu, oa_gpu_temporary(gpu, OA_F32, items * splits * OA_GPU_DECODE_ROWS * quads * 8));
    table.tickets = oa_gpu_tickets(gpu, items);
  }
  int64_t loops = oa_divide_up(tiles, splits) * (oa_size(q, 3) / 2 + quads / 2 + 16) + MOST_SPLITS;
  run(gpu, launch, (oa_gpu_dispatch){&oa_shader_attention_decode, items * splits, .loops = loops, .work = 50 * loops},
      table, operands, RESULTS);
}

void oa_gpu_attention(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *in = launch->inputs.items, *const *out = launch->outputs.items;
  oa_matrix *operands[OPERANDS] = {SCORED(in), [OA_GPU_OUT] = out[0], [OA_GPU_STATISTICS] = out[1]};
  if (oa_size(in[Q], 2) <= FEW_QUERIES && oa_size(in[V], 3) <= 4 * (int64_t)DECODE_KEYS) {
    decode(gpu, launch, operands);
    return;
  }
  oa_gpu_dispatch dispatch = by_tiles(gpu, launch, &oa_shader_attention, OA_TENSOR_SHADER(attention),
                                      count_owners(launch, Q), count_met(launch, K));
  run(gpu, launch, dispatch, (struct oa_gpu_attention_table){0}, operands, RESULTS);
}

void oa_gpu_attention_backward(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *in = launch->inputs.items, *const *out = launch->outputs.items;
  oa_matrix *operands[OPERANDS] = {SCORED(in),           [OA_GPU_OUT] = in[OUT], [OA_GPU_STATISTICS] = in[STATISTICS],
                                   [OA_GPU_DY] = in[DY], [OA_GPU_DQ] = out[Q],   [OA_GPU_DK] = out[K],
                                   [OA_GPU_DV] = out[V]};
  int64_t key_groups = count_owners(launch, K), group = oa_size(in[Q], 1) / oa_size(in[K], 1);
  bool dv_apart = gpu->registers <= FEW_REGISTERS;
  oa_gpu_dispatch dispatch = by_tiles(gpu, launch, &oa_shader_attention_backward, OA_TENSOR_SHADER(attention_backward),
                                      (1 + dv_apart) * key_groups + count_owners(launch, Q),
                                      oa_max(group * count_met(launch, Q), count_met(launch, K)));
  dispatch.constants[2] = dv_apart;
  run(gpu, launch, dispatch, (struct oa_gpu_attention_table){.key_groups = (int32_t)key_groups}, operands,
      1U << OA_GPU_DQ | 1U << OA_GPU_DK | 1U << OA_GPU_DV);
}
