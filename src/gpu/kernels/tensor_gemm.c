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

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  bool allowed = p->out->dtype == OA_F16 || p->params->may_round;
  if (gpu->tile.m == 0 || !allowed || oa_min(oa_min(p->m, p->n), p->k) < SMALLEST_SIZE) return false;
  p->a_layout &= OA_GPU_ALONG_DEPTH;
  p->b_layout &= OA_GPU_ALONG_DEPTH;
  p->a = with_aligned_lines(gpu, p->a, p->a_layout ? 3 : 2);
  p->b = with_aligned_lines(gpu, p->b, p->b_layout ? 2 : 3);
  if (oa_failed(gpu->ctx)) return true;
  int rows = 128, columns = 128, threads = 256, depth = 32, buffers = 1, grid = gpu->subgroup_size == 64 ? 2 : 4;
  if (gpu->registers <= 128 ||
      p->batches * oa_divide_up(p->m, rows) * oa_divide_up(p->n, columns) * oa_max(p->k / 512, 1) < gpu->cores)
    rows = columns = 64;
  int64_t tiles = p->batches * oa_divide_up(p->m, rows) * oa_divide_up(p->n, columns);
  oa_gpu_split_product(gpu, p, tiles, rows * columns > 128 * 128 ? 1 : 2);
  oa_gpu_run_product(gpu, p,
                     (oa_gpu_dispatch){.shader = &oa_shader_tensor_gemm,
                                       .groups = tiles * p->splits,
                                       .threads = threads,
                                       .constants = {[4] = rows,
                                                     columns,
                                                     gpu->tile.m << 16 | gpu->tile.n << 8 | gpu->tile.k,
                                                     depth << 16 | buffers << 8 | grid,
                                                     threads},
                                       .work = 8 * p->split_depth});
  return true;
}

#else

bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p) {
  (void)gpu, (void)p;
  return false;
}

#endif
