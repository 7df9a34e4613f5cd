// Reading and writing at the positions that an index matrix gives.
#include "core/ops/ops.h"
#include "core/ops/quantized.h"
#include "core/ops/routing.h"

// `x` stretched to `shape` and seen as [outer, count, inner].
static oa_matrix *in_three_parts(oa_context *ctx, oa_matrix *x, oa_shape shape, int axis) {
  return oa_regroup(ctx, oa_alias_broadcast(ctx, x, shape), oa_shape_around(&shape, axis));
}

oa_matrix *oa_scatter_into(oa_context *ctx, oa_matrix *out, oa_matrix *indices, oa_matrix *source, int axis,
                           oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_shape shape = oa_shape_with(out->shape, axis, oa_size(indices, axis));
  if (oa_elements(out) == 0) oa_gather(ctx, out, indices, axis, params); // no scatter would run to check the indices
  oa_matrix *target = in_three_parts(ctx, out, out->shape, axis);
  source = in_three_parts(ctx, source, shape, axis);
  indices = in_three_parts(ctx, indices, shape, axis);
  oa_run(ctx, oa_kernel_scatter, OA_LIST(target), OA_LIST(source, indices), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : out;
}

typedef struct {
  int axis;
  oa_index_params params;
} gather_memo;

static void gather_gradient(oa_context *ctx, const oa_backward *pass) {
  const gather_memo *memo = pass->params;
  oa_matrix *indices = pass->saved[0], *dy = pass->dy[0];
  int64_t length = pass->inputs[0].shape.size[memo->axis];
  // Many terms are summed apart, as adding them one by one to a large sum would lose their last bits.
  bool few = oa_size(indices, memo->axis) < length && !oa_is_half(dy->dtype);
  oa_matrix *sum = few ? oa_gradient_so_far(ctx, pass, 0) : NULL;
  oa_index_params adding = memo->params;
  adding.add = true;
  if (sum && oa_is_dense(sum)) {
    oa_scatter_into(ctx, sum, indices, dy, memo->axis, adding);
  } else {
    pass->dx[0] = oa_scatter_sum(ctx, length, indices, dy, memo->axis, adding);
  }
}

// The kernel reads a dense source. Copying a whole view for a few of its rows would make a pass in batches quadratic,
// so each element is read from the view's storage instead, at the offset sum over the axes of position * stride. Says
// whether that applied: it costs more per element than a copy, and offsets are i32.
static bool gather_by_offsets(oa_context *ctx, oa_matrix *y, oa_matrix *x, oa_matrix *indices, int axis) {
  enum { COST_RATIO = 16, FIXED_COST = 1024 }; // of an element beside a copied one; of the launches, in elements
  if (oa_is_dense(x) || oa_elements(y) == 0 || oa_elements(y) + FIXED_COST >= oa_elements(x) / COST_RATIO) return false;
  int64_t first, end;
  oa_extent(x, &first, &end);
  if (end - first > INT32_MAX) return false;
  oa_matrix *offsets = oa_full(ctx, OA_I32, y->shape, oa_integer(x->offset - first));
  for (int along = 0; along < x->shape.rank; along++) {
    int64_t size = oa_size(x, along);
    if (along != axis && size == 1) continue;
    oa_matrix *positions = along == axis ? oa_checked_indices(ctx, "index", indices, size)
                                         : oa_along_axis(ctx, oa_counting(ctx, size), x->shape.rank, along);
    oa_matrix *steps = oa_with_integer(ctx, oa_formula_mul, positions, size > 1 ? x->stride[along] : 0);
    oa_evaluate_into(ctx, offsets, oa_formula_add, oa_of(offsets), oa_of(steps), oa_nil());
  }
  oa_matrix *storage = oa_alias(ctx, x);
  if (!storage) return true;
  storage->shape = OA_SHAPE(1, end - first, 1);
  storage->offset = first;
  storage->stride[0] = storage->stride[1] = storage->stride[2] = 1;
  oa_shape flat = OA_SHAPE(1, oa_elements(y), 1);
  oa_index_params params = {0};
  oa_run(ctx, oa_kernel_gather, OA_LIST(oa_regroup(ctx, y, flat)), OA_LIST(storage, oa_regroup(ctx, offsets, flat)),
         OA_PARAMS(params));
  return true;
}

oa_matrix *oa_gather(oa_context *ctx, oa_matrix *x, oa_matrix *indices, int axis, oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_shape shape = oa_shape_with(x->shape, axis, oa_size(indices, axis));
  oa_matrix *y = oa_new(ctx, x->dtype, shape);
  if (!y) return NULL;
  bool unchecked = oa_elements(y) == 0 && oa_elements(indices) > 0 && !params.ignore; // as no gather will run
  if (unchecked) oa_checked_indices(ctx, "index", indices, oa_size(x, axis));
  if (params.ignore || !gather_by_offsets(ctx, y, x, indices, axis)) {
    oa_matrix *source = oa_dense(ctx, in_three_parts(ctx, x, x->shape, axis));
    oa_matrix *target = in_three_parts(ctx, y, shape, axis), *positions = in_three_parts(ctx, indices, shape, axis);
    oa_run(ctx, oa_kernel_gather, OA_LIST(target), OA_LIST(source, positions), OA_PARAMS(params));
  }
  gather_memo memo = {axis, params};
  return oa_track_differentiable(ctx, gather_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(indices), OA_PARAMS(memo));
}

oa_matrix *oa_along_axis(oa_context *ctx, oa_matrix *indices, int rank, int axis) {
  if (oa_failed(ctx)) return NULL;
  return oa_regroup(ctx, indices,
                    oa_shape_with((oa_shape){rank, {1, 1, 1, 1, 1, 1, 1, 1}}, axis, oa_elements(indices)));
}

oa_matrix *oa_gather_rows(oa_context *ctx, oa_matrix *x, oa_matrix *indices) {
  if (oa_failed(ctx)) return NULL;
  return oa_gather(ctx, x, oa_along_axis(ctx, indices, x->shape.rank, 0), 0, (oa_index_params){0});
}

static oa_value gather(oa_context *ctx, const oa_value *args) {
  if (args[0].type == OA_QUANTIZED) return oa_of(oa_gather_quantized(ctx, args[0].matrix, args[1].matrix));
  return oa_of(oa_gather_rows(ctx, args[0].matrix, args[1].matrix));
}

static oa_value gather_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *indices = args[0].matrix, *dy = oa_as_rows(ctx, args[1].matrix);
  const oa_shape *given = &args[1].matrix->shape;
  oa_expect_aligned(ctx, "indices", indices, "dOut", oa_shape_without(*given, given->rank - 1));
  oa_expect_shape(ctx, "dOut, as rows,", dy, OA_SHAPE(oa_elements(indices), args[3].integer));
  return oa_of(oa_scatter_sum(ctx, args[2].integer, oa_along_axis(ctx, indices, 2, 0), dy, 0, (oa_index_params){0}));
}

static oa_value gather_last_dim(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[1].matrix;
  oa_expect_rank(ctx, "indices", indices, x->shape.rank, x->shape.rank);
  oa_expect_shape(ctx, "indices", indices, oa_shape_with(x->shape, x->shape.rank - 1, oa_size(indices, -1)));
  return oa_of(oa_gather(ctx, x, indices, x->shape.rank - 1, (oa_index_params){0}));
}

static oa_value gather_last_dim_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix, *indices = args[1].matrix;
  oa_expect_shape(ctx, "dOut", dy, indices->shape);
  return oa_of(oa_scatter_sum(ctx, args[2].integer, indices, dy, dy->shape.rank - 1, (oa_index_params){0}));
}

// Checks that the indices fit `x` off the axis. Gives the axis, or -1.
static int read_along(oa_context *ctx, const oa_matrix *x, const oa_matrix *indices, int64_t given, oa_value ignored,
                      oa_index_params *params) {
  *params = (oa_index_params){.ignore = ignored.type != OA_NIL, .ignored = ignored.integer};
  int axis = oa_resolve_axis(ctx, given, x->shape.rank);
  bool fits = oa_expect_rank(ctx, "indices", indices, x->shape.rank, x->shape.rank) &&
              oa_expect_shape(ctx, "indices", indices, oa_shape_with(x->shape, axis, oa_size(indices, axis)));
  return fits ? axis : -1;
}

static oa_value gather_along(oa_context *ctx, const oa_value *args) {
  oa_index_params params;
  int axis = read_along(ctx, args[0].matrix, args[1].matrix, args[2].integer, args[3], &params);
  return oa_of(oa_gather(ctx, args[0].matrix, args[1].matrix, axis, params));
}

// bool, shaped as `indices`: whether a position is the last one to hit its element of a matrix of `shape`.
static oa_matrix *last_hits(oa_context *ctx, oa_shape shape, oa_matrix *indices, const gather_memo *memo) {
  oa_matrix *ones = oa_full(ctx, OA_I32, indices->shape, oa_integer(1));
  oa_matrix *turns = oa_scan(ctx, ones, memo->axis, (oa_scan_params){0}, OA_I32);
  oa_matrix *last = oa_scatter_into(ctx, oa_zeros(ctx, OA_I32, shape), indices, turns, memo->axis, memo->params);
  oa_matrix *winners = oa_gather(ctx, last, indices, memo->axis, memo->params);
  return oa_compare(ctx, oa_formula_eq, oa_of(winners), oa_of(turns), OA_BOOL);
}

// Gathering and scattering are each other's transposes, so each is the other's gradient, to any order.
static void scatter_gradient(oa_context *ctx, const oa_backward *pass) {
  const gather_memo *memo = pass->params;
  oa_matrix *dy = pass->dy[0], *indices = pass->saved[0];
  pass->dx[0] = dy;
  if (oa_wanted(pass, 1)) pass->dx[1] = oa_gather(ctx, dy, indices, memo->axis, memo->params);
  if (memo->params.add) return;
  if (oa_wanted(pass, 0))
    pass->dx[0] = oa_scatter(ctx, dy, indices, oa_zeros(ctx, dy->dtype, OA_SHAPE(1)), memo->axis, memo->params);
  if (oa_wanted(pass, 1)) {
    pass->dx[1] = oa_where(ctx, last_hits(ctx, dy->shape, indices, memo), oa_of(pass->dx[1]), oa_integer(0), dy->dtype);
  }
}

// `y` is a new matrix with the values of `x`, or zeros if that is NULL. Sums of halves are rounded once, at the end.
static oa_matrix *scatter_onto(oa_context *ctx, oa_matrix *y, oa_matrix *x, oa_matrix *indices, oa_matrix *source,
                               gather_memo memo) {
  y = oa_as(ctx, oa_scatter_into(ctx, y, indices, source, memo.axis, memo.params), source->dtype);
  return oa_track_differentiable(ctx, scatter_gradient, OA_LIST(y), OA_LIST(x, source), OA_LIST(indices),
                                 OA_PARAMS(memo));
}

oa_matrix *oa_scatter(oa_context *ctx, oa_matrix *x, oa_matrix *indices, oa_matrix *source, int axis,
                      oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *y = oa_cast(ctx, oa_alias(ctx, x), params.add ? oa_widened(x->dtype) : x->dtype);
  return scatter_onto(ctx, y, x, indices, source, (gather_memo){axis, params});
}

oa_matrix *oa_scatter_sum(oa_context *ctx, int64_t length, oa_matrix *indices, oa_matrix *source, int axis,
                          oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  params.add = true;
  oa_matrix *sums = oa_zeros(ctx, oa_widened(source->dtype), oa_shape_with(source->shape, axis, length));
  return scatter_onto(ctx, sums, NULL, indices, source, (gather_memo){axis, params});
}

static bool expect_countable(oa_context *ctx, const oa_matrix *x) {
  return OA_CHECK(ctx, x->dtype != OA_BOOL, "a mask cannot count; cast x to 'i32' first");
}

static oa_value scatter_along(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[1].matrix, *source = oa_matrix_in(args[2]);
  oa_index_params params;
  int axis = read_along(ctx, x, indices, args[3].integer, args[5], &params);
  params.add = oa_read_choice(ctx, "mode", args[4], OA_CHOICES("set", "add")) == 1;
  if (oa_failed(ctx)) return oa_nil();
  if (params.add && !expect_countable(ctx, x)) return oa_nil();
  if (!source) source = oa_full(ctx, x->dtype, OA_SHAPE(1), oa_adopt(ctx, args[2], x->dtype));
  oa_expect_broadcast(ctx, "src", source, indices->shape);
  return oa_of(oa_scatter(ctx, x, indices, source, axis, params));
}

static oa_value index_add(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[2].matrix, *source = args[3].matrix;
  int axis = oa_resolve_axis(ctx, args[1].integer, x->shape.rank);
  if (!oa_expect_rank(ctx, "indices", indices, 1, 1) || !expect_countable(ctx, x) ||
      !oa_expect_shape(ctx, "src", source, oa_shape_with(x->shape, axis, oa_size(indices, 0)))) {
    return oa_nil();
  }
  if (args[4].number != 1) source = oa_map(ctx, oa_formula_mul, oa_of(source), oa_adopt(ctx, args[4], x->dtype));
  return oa_of(oa_scatter(ctx, x, oa_along_axis(ctx, indices, x->shape.rank, axis), source, axis,
                          (oa_index_params){.add = true}));
}

static oa_value masked_fill(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *value = oa_matrix_in(args[2]);
  if (!oa_expect_elements(ctx, "value", value, 1)) return oa_nil();
  oa_value filling = value ? oa_of(oa_regroup(ctx, value, OA_SHAPE(1))) : oa_adopt(ctx, args[2], x->dtype);
  return oa_of(oa_where(ctx, args[1].matrix, filling, args[0], x->dtype));
}

#define INDICES OA_ARG(INDICES, indices)

const oa_op oa_indexing_ops[] = {
    OA_OP("gather", gather, 0, 0,
          "The rows of a table at the flattened indices. [V, ...] and n indices of any shape give [n, ...].",
          OA_ARG(WEIGHTS, table), INDICES),
    OA_OP("gatherBwd", gather_backward, 0, OA_NO_GRADIENT, "The gradient of gather.", INDICES, OA_ARG(FLOAT, dOut),
          OA_ARG(INTEGER, vocabSize), OA_ARG(INTEGER, embedDim)),
    OA_OP("gatherLastDim", gather_last_dim, 0, 0,
          "The elements of each row at that row's indices. [..., E] and indices [..., K] give [..., K].",
          OA_ARG(OPERAND, x), INDICES),
    OA_OP("gatherLastDimBwd", gather_last_dim_backward, 0, OA_NO_GRADIENT, "The gradient of gatherLastDim.",
          OA_ARG(FLOAT, dOut), INDICES, OA_ARG(INTEGER, inputWidth)),
    OA_OP("gatherAlong", gather_along, 0, 0,
          "The elements at the indices along an axis. The result has the shape of the indices.", OA_ARG(OPERAND, x),
          INDICES, OA_ARG(INTEGER, axis), OA_OPTIONAL(INTEGER, ignoreIndex)),
    OA_OP("scatterAlong", scatter_along, 0, 0,
          "A copy with src set or added at the indices along an axis. mode is 'set' or 'add'; src is a number, or "
          "broadcasts to the indices.",
          OA_ARG(OPERAND, x), INDICES, OA_ARG(OPERAND_OR_NUMBER, src), OA_ARG(INTEGER, axis), OA_STRING_OR(mode, "set"),
          OA_OPTIONAL(INTEGER, ignoreIndex)),
    OA_OP("indexAdd", index_add, 0, OA_WIDEN,
          "A copy of x with alpha times each slice of src added at its index along an axis. indices is a vector.",
          OA_ARG(OPERAND, x), OA_ARG(INTEGER, axis), INDICES, OA_ARG(OPERAND, src), OA_NUMBER_OR(alpha, 1)),
    OA_OP("maskedFill", masked_fill, 0, 0,
          "A copy of x with a value wherever the mask is true. The two broadcast, and value is a single number.",
          OA_ARG(OPERAND, x), OA_ARG(MATRIX, mask), OA_ARG(OPERAND_OR_NUMBER, value)),
    {0},
};
