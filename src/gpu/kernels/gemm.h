// What the ways of launching a product share.
#ifndef OA_GPU_GEMM_H
#define OA_GPU_GEMM_H

#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

// The operands have the four axes of the kernel gemm. If `b` is quantized, its depth counts bytes.
typedef struct {
  const oa_gemm_params *params;
  const oa_epilogue *epilogue;
  const oa_matrix *out, *a, *b, *addend, *partials;
  int64_t batches, m, n, k;
  uint32_t a_layout, b_layout; // see shaders/operands.glsl
  int64_t splits, split_depth;
  int team;
} oa_gpu_product;

// The layout of an operand of rank 4, whose `depth_axis` is 2 or 3.
uint32_t oa_gpu_layout(const oa_matrix *m, int depth_axis);
// Whether the elements can be loaded four at a time along `axis`, 2 or 3.
bool oa_gpu_is_aligned_along(const oa_matrix *m, int axis);
// Whether every line along `axis` is contiguous and starts at a multiple of `run` elements.
bool oa_gpu_has_aligned_runs(const oa_matrix *m, int axis, int64_t run);

// A way to cover the result with tiles, one for each workgroup.
typedef struct {
  int64_t rows, columns, count;
  int resident;             // the workgroups that a core runs at once
  oa_gpu_dispatch dispatch; // its threads, constants, and work for each term of a sum
} oa_gpu_tiling;

// Leaves the dispatch empty.
oa_gpu_tiling oa_gpu_cover(const oa_gpu_product *p, int rows, int columns, int resident);
bool oa_gpu_prefers_larger(const oa_gpu *gpu, const oa_gpu_product *p, const oa_gpu_tiling *larger,
                           const oa_gpu_tiling *smaller);
// For shaders/gemm_tiles.glsl.
oa_gpu_tiling oa_gpu_choose_tiles(const oa_gpu *gpu, const oa_gpu_product *p);
// Decides how to split the depth.
void oa_gpu_split_product(oa_gpu *gpu, oa_gpu_product *p, const oa_gpu_tiling *tiling);
// Decides the teams and splits of shaders/gemm_dots.glsl, for blocks of 1 or 4 rows. The dispatch lacks its shader.
oa_gpu_dispatch oa_gpu_plan_dots(oa_gpu *gpu, oa_gpu_product *p, int rows);

// Fills in the arguments of shaders/gemm.glsl and the first four constants, runs the dispatch, and adds up the splits.
void oa_gpu_run_product(oa_gpu *gpu, const oa_gpu_product *p, oa_gpu_dispatch dispatch);
// Does the product in whichever way suits it.
void oa_gpu_multiply(oa_gpu *gpu, oa_gpu_product *p);
// Does the product on tensor cores and returns true, if it suits them.
bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p);

#endif
