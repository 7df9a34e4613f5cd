// Launches the product on tensor cores. Packing the operands costs a pass over each, and leaves the product's shader
// one layout and no edges.
#include <stdlib.h>

#include "gpu/kernels/gemm.h"

#if defined(OA_TENSOR_CORES)

extern const oa_gpu_shader oa_shader_tensor_pack, oa_shader_tensor_gemm;

enum { GRID_ROWS = 2, GRID_COLUMNS = 2, STEP_TILES = 2, SMALLEST_SIZE = 32 };

// `m` is [P, Q, side, depth]. A measured maximum, if there is to be one, goes to `largest`.
static oa_matrix *pack(oa_gpu *gpu, const oa_matrix *m, int64_t padded_side, int64_t padded_depth,
                       const oa_matrix *largest) {
  if (oa_failed(gpu->ctx)) return NULL;
  int64_t batches = oa_size(m, 0) * oa_size(m, 1);
  oa_matrix *packed = oa_new(gpu->ctx, OA_F16, OA_SHAPE(batches, padded_side, padded_depth));
  bool along_depth = llabs(m->stride[3]) < llabs(m->stride[2]);
  bool aligned = m->dtype != OA_BF16 && oa_gpu_is_aligned_along(m, along_depth ? 3 : 2);
  for (int measures = largest != NULL; measures >= 0; measures--) {
    struct {
      oa_address packed, source, largest;
      int32_t side, depth, padded_side, padded_depth, inner_batches, strides[4];
    } args = {measures ? 0 : oa_gpu_writes(gpu, packed),
              oa_gpu_reads(gpu, m),
              (measures ? oa_gpu_writes : oa_gpu_reads)(gpu, largest),
              (int32_t)oa_size(m, 2),
              (int32_t)oa_size(m, 3),
              (int32_t)padded_side,
              (int32_t)padded_depth,
              (int32_t)oa_size(m, 1),
              {0}};
    for (int axis = 0; axis < 4; axis++) args.strides[axis] = (int32_t)m->stride[axis];
    oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_tensor_pack,
                                       .groups = batches * (padded_side / OA_GPU_PACK_BLOCK) *
                                                 (padded_depth / OA_GPU_PACK_BLOCK),
                                       .constants = {measures, m->dtype, gpu->tensor_tile, along_depth, aligned},
                                       .arguments = OA_PARAMS(args),
                                       .work = 500});
  }
  return packed;
}

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  oa_context *ctx = gpu->ctx;
  bool exact = p->out->dtype == OA_F16;
  if (gpu->tensor_tile == 0 || !(exact || p->params->may_round) || oa_min(oa_min(p->m, p->n), p->k) < SMALLEST_SIZE)
    return false;
  int64_t rows = (int64_t)gpu->tensor_tile * 4 * GRID_ROWS, columns = (int64_t)gpu->tensor_tile * 4 * GRID_COLUMNS;
  int64_t m = oa_round_up(p->m, rows), n = oa_round_up(p->n, columns), k = oa_round_up(p->k, OA_GPU_PACK_BLOCK);
  const oa_matrix *maxima = exact ? NULL : oa_upload(ctx, OA_F32, OA_SHAPE(2), (float[]){0, 0});
  const oa_matrix *a_largest = oa_alias_range(ctx, maxima, 0, 0, 1), *b_largest = oa_alias_range(ctx, maxima, 0, 1, 1);
  p->a = pack(gpu, p->a, m, k, a_largest);
  p->b = pack(gpu, oa_alias_swapped(ctx, p->b, 2, 3), n, k, b_largest);
  int64_t tiles = p->batches * (m / rows) * (n / columns);
  oa_gpu_split_product(gpu, p, tiles);
  p->table = (struct oa_gpu_product_table){.a_largest = oa_gpu_reads(gpu, a_largest),
                                           .b_largest = oa_gpu_reads(gpu, b_largest),
                                           .padded_m = (int32_t)m,
                                           .padded_n = (int32_t)n,
                                           .padded_k = (int32_t)k};
  oa_gpu_run_product(gpu, p,
                     (oa_gpu_dispatch){.shader = &oa_shader_tensor_gemm,
                                       .groups = tiles * p->splits,
                                       .threads = GRID_ROWS * GRID_COLUMNS * gpu->subgroup_size,
                                       .constants = {[2] = gpu->tensor_tile, GRID_ROWS, GRID_COLUMNS, STEP_TILES},
                                       .work = 16 * p->split_depth});
  return true;
}

#else

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  (void)gpu, (void)p;
  return false;
}

#endif
