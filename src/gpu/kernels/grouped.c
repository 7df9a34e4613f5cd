// Launches the kernels that borrow the product's tiles: the grouped products, and the search for the nearest code.
#include "gpu/kernels/gemm.h"

extern const oa_gpu_shader oa_shader_grouped, oa_shader_grouped_dots, oa_shader_nearest, oa_shader_nearest_finish;

enum { MOST_DOT_ROWS_PER_GROUP = 2 };
enum { OTHER_LOOPS = 500 }; // beside those over the depth

// The layout of an operand of rank 2 or 3, whose depth is axis -2 or -1.
static uint32_t layout_of(oa_gpu *gpu, const oa_matrix *m, int depth_axis) {
  oa_shape shape = OA_SHAPE(1, m->shape.rank == 3 ? oa_size(m, 0) : 1, oa_size(m, -2), oa_size(m, -1));
  const oa_matrix *view = oa_alias_reshaped(gpu->ctx, m, shape);
  return view ? oa_gpu_layout(view, 4 + depth_axis) : 0;
}

// A group starts at any row, so nothing may be loaded four rows at a time, as a single column otherwise would be.
static uint32_t layout_of_rows(oa_gpu *gpu, const oa_matrix *m, int depth_axis) {
  return oa_size(m, 1) > 1 ? layout_of(gpu, m, depth_axis) : 0;
}

// Fills in the arguments of shaders/grouped/grouped.glsl, runs the dispatch, and adds up the splits.
static void run_grouped(oa_gpu *gpu, const oa_launch *launch, const oa_gpu_product *p, oa_gpu_dispatch dispatch) {
  const oa_matrix *offsets = launch->inputs.items[launch->inputs.count - 1];
  struct {
    oa_address out, a, b, bias, offsets;
    int32_t groups, m, n, k, splits, split_depth, b_strides[3], team;
  } args = {oa_gpu_writes(gpu, p->splits > 1 ? p->partials : p->out),
            oa_gpu_reads(gpu, p->a),
            oa_gpu_reads(gpu, p->b),
            oa_gpu_reads(gpu, p->addend),
            oa_gpu_reads(gpu, offsets),
            (int32_t)oa_size(offsets, 0) - 1,
            (int32_t)p->m,
            (int32_t)p->n,
            (int32_t)p->k,
            (int32_t)p->splits,
            (int32_t)p->split_depth,
            {0},
            p->team};
  for (int axis = 0; axis < p->b->shape.rank; axis++) args.b_strides[axis] = (int32_t)p->b->stride[axis];
  dispatch.arguments = OA_PARAMS(args);
  oa_gpu_run(gpu, &dispatch);
  if (p->splits > 1) oa_gpu_sum_pieces(gpu, launch->outputs.items[0], p->partials);
}

void oa_gpu_grouped_gemm(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *a = launch->inputs.items[0], *b = launch->inputs.items[1];
  oa_gpu_product p = {.out = out, .a = a, .b = b, .addend = launch->inputs.items[2], .batches = 1, .splits = 1};
  p.m = oa_size(out, 0);
  p.n = oa_size(out, 1);
  p.k = oa_size(a, 1);
  int64_t groups = oa_size(b, 0);
  if (groups == 0) return; // no offsets fit these rows, which their check reports
  p.a_layout = layout_of_rows(gpu, a, -1);
  p.b_layout = layout_of(gpu, b, -2);
  if (p.m <= MOST_DOT_ROWS_PER_GROUP * groups && b->stride[1] == 1) {
    oa_gpu_dispatch dots = oa_gpu_plan_dots(gpu, &p, 1);
    dots.shader = &oa_shader_grouped_dots;
    dots.loops += OTHER_LOOPS;
    run_grouped(gpu, launch, &p, dots);
    return;
  }
  oa_gpu_product typical = p;
  typical.batches = groups;
  typical.m = oa_divide_up(p.m, groups);
  oa_gpu_tiling tiling = oa_gpu_choose_tiles(gpu, &typical);
  oa_gpu_split_product(gpu, &p, &tiling);
  oa_gpu_dispatch tiles = tiling.dispatch;
  tiles.shader = &oa_shader_grouped;
  tiles.groups = (p.m / tiling.rows + groups) * oa_divide_up(p.n, tiling.columns) * p.splits;
  tiles.loops = 2 * p.split_depth + OTHER_LOOPS;
  tiles.work *= p.split_depth;
  run_grouped(gpu, launch, &p, tiles);
}

void oa_gpu_grouped_outer(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *a = launch->inputs.items[0], *b = launch->inputs.items[1];
  oa_gpu_product p = {
      .out = out, .a = a, .b = b, .batches = oa_size(out, 0), .m = oa_size(out, 1), .n = oa_size(out, 2)};
  // The splits suit groups of the mean size, unless the driver would cut the loop of a group that had every row.
  int64_t rows = oa_size(a, 0), mean_rows = oa_divide_up(rows, p.batches);
  p.k = 2 * rows + OTHER_LOOPS > gpu->loop_budget ? rows : mean_rows;
  p.a_layout = layout_of_rows(gpu, a, -2);
  p.b_layout = layout_of_rows(gpu, b, -2);
  oa_gpu_tiling tiling = oa_gpu_choose_tiles(gpu, &p);
  oa_gpu_split_product(gpu, &p, &tiling);
  oa_gpu_dispatch tiles = tiling.dispatch;
  tiles.shader = &oa_shader_grouped;
  tiles.constants[0] = true;
  tiles.groups = tiling.count * p.splits;
  tiles.loops = 2 * rows / p.splits + OTHER_LOOPS;
  tiles.work *= mean_rows / p.splits;
  run_grouped(gpu, launch, &p, tiles);
}

void oa_gpu_nearest(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *points = launch->inputs.items[0], *codes = launch->inputs.items[1];
  oa_gpu_product p = {.batches = 1, .m = oa_size(points, 0), .n = oa_size(codes, 0), .k = oa_size(codes, 1)};
  p.a_layout = layout_of(gpu, points, -1);
  p.b_layout = layout_of(gpu, codes, -1);
  oa_gpu_tiling tiling = oa_gpu_choose_tiles(gpu, &p);
  int64_t tiles = oa_divide_up(p.n, tiling.columns);
  const oa_matrix *distances = oa_gpu_temporary(gpu, OA_F32, tiles * p.m);
  const oa_matrix *candidates = oa_gpu_temporary(gpu, OA_I32, tiles * p.m);
  oa_gpu_dispatch search = tiling.dispatch;
  search.shader = &oa_shader_nearest;
  search.groups = tiling.count;
  search.loops = 2 * p.k + OTHER_LOOPS;
  search.work *= 2 * p.k;
  struct {
    oa_address out, distances, candidates, points, codes;
    int32_t count, code_count, width, tiles;
  } args = {0,
            oa_gpu_writes(gpu, distances),
            oa_gpu_writes(gpu, candidates),
            oa_gpu_reads(gpu, points),
            oa_gpu_reads(gpu, codes),
            (int32_t)p.m,
            (int32_t)p.n,
            (int32_t)p.k,
            (int32_t)tiles};
  search.arguments = OA_PARAMS(args);
  oa_gpu_run(gpu, &search);
  args.out = oa_gpu_writes(gpu, out);
  args.distances = oa_gpu_reads(gpu, distances);
  args.candidates = oa_gpu_reads(gpu, candidates);
  args.points = oa_gpu_reads(gpu, points);
  args.codes = oa_gpu_reads(gpu, codes);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_nearest_finish,
                                     .groups = oa_gpu_groups(p.m),
                                     .arguments = OA_PARAMS(args),
                                     .loops = tiles,
                                     .work = 10 * tiles});
}
