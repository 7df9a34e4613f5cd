// Launches the product: as dot products for very few rows, on tensor cores where that is allowed, or in register tiles.
#include "gpu/kernels/gemm.h"

#include <stdlib.h>

extern const oa_gpu_shader oa_shader_gemm, oa_shader_gemm_dots, oa_shader_gemm_finish;

// Dot products serve a few rows. They also serve long sums into a small output, which would leave a tile all but empty.
enum { MOST_DOT_ROWS = 4, SMALL_OUTPUT = 256, LONG_SUM = 4096, DEEPEST_DOT = 1 << 16 };

// Splits of the depth fill the device, and bound an invocation's loop. Each costs a store and a load of every sum, so
// none is very shallow and their number is limited.
enum { SHALLOWEST_SPLIT = 128, DEEPEST_SPLIT = 16384, MOST_FILLING_SPLITS = 64 };

static void split_depth(oa_gpu *gpu, oa_gpu_product *p, int64_t splits) {
  p->split_depth = oa_round_up(oa_divide_up(oa_max(p->k, 1), oa_max(splits, 1)), OA_GPU_SPLIT_STEP);
  p->splits = oa_divide_up(oa_max(p->k, 1), p->split_depth);
  if (p->splits > 1) p->partials = oa_gpu_temporary(gpu, OA_F32, p->splits * oa_elements(p->out));
}

void oa_gpu_split_product(oa_gpu *gpu, oa_gpu_product *p, int64_t tiles) {
  int64_t filling = oa_min(oa_min(OA_GPU_RESIDENT_GROUPS / tiles, p->k / SHALLOWEST_SPLIT), MOST_FILLING_SPLITS);
  split_depth(gpu, p, oa_max(filling, oa_divide_up(p->k, DEEPEST_SPLIT)));
}

oa_gpu_dispatch oa_gpu_split_dots(oa_gpu *gpu, oa_gpu_product *p) {
  split_depth(gpu, p, oa_divide_up(p->k, DEEPEST_DOT));
  int64_t loops = p->split_depth / OA_GPU_DOT_TEAM + 10;
  return (oa_gpu_dispatch){
      .groups = oa_gpu_groups(p->splits * oa_elements(p->out) * OA_GPU_DOT_TEAM), .loops = loops, .work = 10 * loops};
}

bool oa_gpu_is_aligned_along(const oa_matrix *m, int axis) {
  bool aligned = oa_gpu_aligned(m) && m->stride[axis] == 1 && oa_size(m, axis) % 4 == 0;
  for (int other = 0; other < 4; other++)
    aligned = aligned && (other == axis || m->stride[other] % 4 == 0 || oa_size(m, other) == 1);
  return aligned;
}

static bool is_aligned_along(const oa_matrix *m, int axis) {
  return m->dtype == OA_F32 && oa_gpu_is_aligned_along(m, axis);
}

static void run_shader(oa_gpu *gpu, const oa_gpu_product *p, oa_gpu_dispatch dispatch, bool finishes) {
  const oa_matrix *operands[] = {p->out, p->a, p->b, p->addend};
  struct oa_gpu_product_table table = p->table;
  int32_t *batch_strides[] = {table.out_strides, table.a_strides, table.b_strides, table.addend_strides};
  int32_t strides[4][2] = {{0}};
  for (int i = 0; i < 4; i++) {
    for (int axis = 0; operands[i] && operands[i]->shape.rank == 4 && axis < 2; axis++) {
      batch_strides[i][axis] = (int32_t)operands[i]->stride[axis];
      strides[i][axis] = (int32_t)operands[i]->stride[2 + axis];
    }
  }
  bool by_fours =
      p->splits > 1 ? p->n % 4 == 0 : is_aligned_along(p->out, 3) && (!p->addend || is_aligned_along(p->addend, 3));
  struct {
    oa_address out, a, b, addend, partials;
    int32_t m, n, k, batches, inner_batches, splits, split_depth;
    float alpha, beta;
    int32_t strides[3][2], out_row, by_fours;
  } args = {finishes ? oa_gpu_writes(gpu, p->out) : 0,
            oa_gpu_reads(gpu, p->a),
            oa_gpu_reads(gpu, p->b),
            oa_gpu_reads(gpu, p->addend),
            oa_gpu_writes(gpu, p->partials),
            (int32_t)p->m,
            (int32_t)p->n,
            (int32_t)p->k,
            (int32_t)p->batches,
            (int32_t)oa_size(p->out, 1),
            (int32_t)p->splits,
            (int32_t)p->split_depth,
            (float)p->params->alpha,
            (float)p->params->beta,
            {{0}},
            strides[0][0],
            by_fours};
  memcpy(args.strides, strides + 1, sizeof args.strides);
  dispatch.constants[0] = finishes ? p->params->activation : oa_formula_copy;
  dispatch.constants[1] = p->out->dtype;
  dispatch.arguments = OA_PARAMS(args);
  if (table.padded_k > 0 || p->batches > 1) dispatch.table = OA_PARAMS(table);
  oa_gpu_run(gpu, &dispatch);
}

void oa_gpu_run_product(oa_gpu *gpu, const oa_gpu_product *p, oa_gpu_dispatch dispatch) {
  run_shader(gpu, p, dispatch, p->splits == 1);
  if (p->splits == 1) return;
  run_shader(gpu, p,
             (oa_gpu_dispatch){.shader = &oa_shader_gemm_finish,
                               .groups = oa_gpu_groups(oa_elements(p->out)),
                               .loops = p->splits,
                               .work = 4 * p->splits},
             true);
}

uint32_t oa_gpu_tile_layout(const oa_matrix *m, int depth_axis) {
  int side_axis = 5 - depth_axis;
  bool along_depth = oa_size(m, side_axis) == 1 || llabs(m->stride[depth_axis]) < llabs(m->stride[side_axis]);
  return (along_depth ? OA_GPU_ALONG_DEPTH : 0) |
         (is_aligned_along(m, along_depth ? depth_axis : side_axis) ? OA_GPU_ALIGNED : 0);
}

int64_t oa_gpu_count_tiles(const oa_gpu_product *p, uint32_t quads) {
  int64_t side = (int64_t)OA_GPU_TILE_SIDE * quads;
  return p->batches * oa_divide_up(p->m, side) * oa_divide_up(p->n, side);
}

// Large tiles do twice the arithmetic per load. They are chosen if they fill half the device, counting splits that are
// still deep, and if with their padding they cover at most half as much again as small ones would.
uint32_t oa_gpu_tile_quads(const oa_gpu_product *p) {
  int64_t large = oa_gpu_count_tiles(p, 2), small = oa_gpu_count_tiles(p, 1);
  bool plenty = large * oa_max(p->k / (4 * (int64_t)SHALLOWEST_SPLIT), 1) >= OA_GPU_RESIDENT_GROUPS / 2;
  return plenty && 4 * large <= small * 3 / 2 ? 2 : 1;
}

static void multiply_tiles(oa_gpu *gpu, oa_gpu_product *p) {
  uint32_t quads = oa_gpu_tile_quads(p);
  int64_t tiles = oa_gpu_count_tiles(p, quads);
  oa_gpu_split_product(gpu, p, tiles);
  oa_gpu_run_product(
      gpu, p,
      (oa_gpu_dispatch){.shader = &oa_shader_gemm,
                        .groups = tiles * p->splits,
                        .constants = {[2] = oa_gpu_tile_layout(p->a, 3), oa_gpu_tile_layout(p->b, 2), quads},
                        .loops = 2 * p->split_depth,
                        .work = p->split_depth * 16 * quads * quads});
}

void oa_gpu_gemm(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *a = launch->inputs.items[0], *b = launch->inputs.items[1];
  oa_gpu_product p = {.params = launch->params.data,
                      .out = out,
                      .a = a,
                      .b = b,
                      .addend = launch->inputs.items[2],
                      .batches = oa_size(out, 0) * oa_size(out, 1),
                      .m = oa_size(out, 2),
                      .n = oa_size(out, 3),
                      .k = oa_size(a, 3),
                      .splits = 1};
  if ((p.m <= MOST_DOT_ROWS && b->stride[2] == 1) || (p.m * p.n <= SMALL_OUTPUT && p.k >= LONG_SUM)) {
    oa_gpu_dispatch dots = oa_gpu_split_dots(gpu, &p);
    dots.shader = &oa_shader_gemm_dots;
    oa_gpu_run_product(gpu, &p, dots);
  } else if (!oa_gpu_tensor_product(gpu, &p)) {
    multiply_tiles(gpu, &p);
  }
}
