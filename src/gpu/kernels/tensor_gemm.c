// Launches the product on tensor cores.
#include "gpu/kernels/gemm.h"

#if defined(OA_TENSOR_CORES)

extern const oa_gpu_shader oa_shader_tensor_gemm;

enum { SMALLEST_SIZE = 32 };

// The shader loads 16 bytes at a time. An operand that does not allow that is copied into longer lines.
static const oa_matrix *with_aligned_lines(oa_gpu *gpu, const oa_matrix *m, int axis) {
  oa_context *ctx = gpu->ctx;
  int64_t run = 16 / (int64_t)oa_dtype_size(m->dtype), length = oa_size(m, axis);
  if (oa_gpu_has_aligned_runs(m, axis, run)) return m;
  oa_shape padded = OA_SHAPE(oa_size(m, 0), oa_size(m, 1), oa_size(m, 5 - axis), oa_round_up(length, run));
  oa_matrix *copy = oa_alias_range(ctx, oa_new(ctx, m->dtype, padded), 3, 0, length);
  if (axis == 2) copy = oa_alias_swapped(ctx, copy, 2, 3);
  if (copy) oa_gpu_copy(gpu, copy, oa_alias(ctx, m));
  return copy;
}

// Fewer subgroups have larger parts, and so load less from shared memory. They also need more registers, which an
// operand that waits to be converted would leave too few of.
static oa_gpu_tiling choose_tiles(const oa_gpu *gpu, const oa_gpu_product *p) {
  oa_gpu_tiling small = oa_gpu_cover(p, 64, 64, 4), large = oa_gpu_cover(p, 128, 128, 2);
  bool is_large = gpu->registers > 128 && oa_gpu_prefers_larger(gpu, p, &large, &small);
  oa_gpu_tiling tiling = is_large ? large : small;
  int threads = is_large && p->out->dtype == OA_F16 && gpu->subgroup_size == 32 ? 128 : OA_GPU_THREADS;
  tiling.dispatch = (oa_gpu_dispatch){
      .shader = &oa_shader_tensor_gemm,
      .threads = threads,
      .constants = {[4] = tiling.rows, tiling.columns, gpu->tile.m, gpu->tile.n, gpu->tile.k, threads},
      .work = 8};
  return tiling;
}

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  bool allowed = p->out->dtype == OA_F16 || p->params->may_round;
  if (gpu->tile.m == 0 || !allowed || oa_min(oa_min(p->m, p->n), p->k) < SMALLEST_SIZE) return false;
  p->a_layout &= OA_GPU_ALONG_DEPTH;
  p->b_layout &= OA_GPU_ALONG_DEPTH;
  p->a = with_aligned_lines(gpu, p->a, p->a_layout ? 3 : 2);
  p->b = with_aligned_lines(gpu, p->b, p->b_layout ? 2 : 3);
  if (oa_failed(gpu->ctx)) return true;
  oa_gpu_tiling tiling = choose_tiles(gpu, p);
  oa_gpu_split_product(gpu, p, &tiling);
  tiling.dispatch.groups = tiling.count * p->splits;
  tiling.dispatch.work *= p->split_depth;
  oa_gpu_run_product(gpu, p, tiling.dispatch);
  return true;
}

#else

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  (void)gpu, (void)p;
  return false;
}

#endif
