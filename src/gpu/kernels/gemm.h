// What the ways of launching a product share.
#ifndef OA_GPU_GEMM_H
#define OA_GPU_GEMM_H

#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

enum { OA_GPU_SPLIT_STEP = 32 }; // a split's depth is a multiple of this

typedef struct {
  const oa_gemm_params *params;
  const oa_matrix *out, *a, *b, *addend, *partials;
  int64_t batches, m, n, k, splits, split_depth;
  struct oa_gpu_product_table table; // the part for the tensor cores; the strides are filled in later
} oa_gpu_product;

// The constants of shaders/gemm_tiles.glsl. An operand has rank 4, and its `depth_axis` is 2 or 3.
uint32_t oa_gpu_tile_layout(const oa_matrix *m, int depth_axis);
uint32_t oa_gpu_tile_quads(const oa_gpu_product *p);
int64_t oa_gpu_count_tiles(const oa_gpu_product *p, uint32_t quads);

// Decides how to split the depth of a product with that many output tiles.
void oa_gpu_split_product(oa_gpu *gpu, oa_gpu_product *p, int64_t tiles);
// The same for a product that goes by dot products. Returns the dispatch, but for its shader.
oa_gpu_dispatch oa_gpu_split_dots(oa_gpu *gpu, oa_gpu_product *p);
// Fills in the arguments of shaders/gemm.glsl and its two constants, runs the dispatch, and adds up the splits.
void oa_gpu_run_product(oa_gpu *gpu, const oa_gpu_product *p, oa_gpu_dispatch dispatch);
// Whether the elements can be loaded four at a time along `axis`, 2 or 3.
bool oa_gpu_is_aligned_along(const oa_matrix *m, int axis);

// Does the product on tensor cores and returns true, if it suits them.
bool oa_gpu_tensor_product(oa_gpu *gpu, oa_gpu_product *p);

#endif
