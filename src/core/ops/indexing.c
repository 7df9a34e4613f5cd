// Reading and writing at the positions that an index matrix gives.
#include "core/ops/ops.h"

// `x` stretched to `shape` and seen as [outer, count, inner].
static oa_matrix *in_three_parts(oa_context *ctx, oa_matrix *x, oa_shape shape, int axis) {
  return oa_regroup(ctx, oa_alias_broadcast(ctx, x, shape), oa_shape_around(&shape, axis));
}

oa_matrix *oa_scatter_into(oa_context *ctx, oa_matrix *out, oa_matrix *indices, oa_matrix *source, int axis,
                           oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_shape shape = oa_shape_with(out->shape, axis, oa_size(indices, axis));
  if (oa_size(out, axis) == 0 && oa_shape_product(&shape, 0, shape.rank) > 0 && !params.ignore) {
    return oa_fail(ctx, "no index fits axis %d of shape %s", axis, OA_TEXT(out->shape));
  }
  oa_matrix *target = in_three_parts(ctx, out, out->shape, axis);
  source = in_three_parts(ctx, source, shape, axis);
  indices = in_three_parts(ctx, indices, shape, axis);
  oa_run(ctx, oa_kernel_scatter, OA_LIST(target), OA_LIST(source, indices), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : out;
}

oa_matrix *oa_scatter_sum(oa_context *ctx, int64_t length, oa_matrix *indices, oa_matrix *source, int axis,
                          oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  params.add = true;
  oa_matrix *sums = oa_zeros(ctx, oa_widened(source->dtype), oa_shape_with(source->shape, axis, length));
  return oa_as(ctx, oa_scatter_into(ctx, sums, indices, source, axis, params), source->dtype);
}

typedef struct {
  int axis;
  oa_index_params params;
} gather_record;

static void gather_gradient(oa_context *ctx, const oa_backward *pass) {
  const gather_record *record = pass->params;
  pass->dx[0] = oa_scatter_sum(ctx, pass->inputs[0].shape.size[record->axis], pass->saved[0], pass->dy[0], record->axis,
                               record->params);
}

oa_matrix *oa_gather(oa_context *ctx, oa_matrix *x, oa_matrix *indices, int axis, oa_index_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_shape shape = oa_shape_with(x->shape, axis, oa_size(indices, axis));
  oa_matrix *y = oa_new(ctx, x->dtype, shape);
  if (!y) return NULL;
  oa_matrix *source = oa_dense(ctx, in_three_parts(ctx, x, x->shape, axis));
  oa_matrix *target = in_three_parts(ctx, y, shape, axis), *positions = in_three_parts(ctx, indices, shape, axis);
  oa_run(ctx, oa_kernel_gather, OA_LIST(target), OA_LIST(source, positions), OA_PARAMS(params));
  gather_record record = {axis, params};
  return oa_record(ctx, gather_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(indices), OA_PARAMS(record));
}

// [count, 1, ..., 1].
static oa_matrix *as_column(oa_context *ctx, oa_matrix *indices, int rank) {
  return oa_regroup(ctx, indices, (oa_shape){rank, {oa_elements(indices), 1, 1, 1, 1, 1, 1, 1}});
}

oa_matrix *oa_gather_rows(oa_context *ctx, oa_matrix *x, oa_matrix *indices) {
  return oa_failed(ctx) ? NULL : oa_gather(ctx, x, as_column(ctx, indices, x->shape.rank), 0, (oa_index_params){0});
}

static oa_value gather(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_gather_rows(ctx, args[0].matrix, args[1].matrix));
}

static oa_value gather_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *indices = args[0].matrix, *dy = oa_as_rows(ctx, args[1].matrix);
  oa_expect_shape(ctx, "dOut, as rows,", dy, OA_SHAPE(oa_elements(indices), args[3].integer));
  return oa_of(oa_scatter_sum(ctx, args[2].integer, as_column(ctx, indices, 2), dy, 0, (oa_index_params){0}));
}

static oa_value gather_last_dim(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *indices = args[1].matrix;
  oa_expect_shape(ctx, "indices", indices, oa_shape_with(x->shape, x->shape.rank - 1, oa_size(indices, -1)));
  return oa_of(oa_gather(ctx, x, indices, x->shape.rank - 1, (oa_index_params){0}));
}

static oa_value gather_last_dim_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix, *indices = args[1].matrix;
  oa_expect_shape(ctx, "dOut", dy, indices->shape);
  return oa_of(oa_scatter_sum(ctx, args[2].integer, indices, dy, dy->shape.rank - 1, (oa_index_params){0}));
}

#define INDICES OA_ARG(INDICES, indices)

const oa_op oa_indexing_ops[] = {
    OA_OP("gather", gather, 0, 0, "The rows of a table at the flattened indices.", OA_ARG(OPERAND, table), INDICES),
    OA_OP("gatherBwd", gather_backward, 0, OA_NO_GRADIENT, "The gradient of gather.", INDICES, OA_ARG(FLOAT, dOut),
          OA_ARG(INTEGER, vocabSize), OA_ARG(INTEGER, embedDim)),
    OA_OP("gatherLastDim", gather_last_dim, 0, 0, "The elements of each row at that row's indices.", OA_ARG(OPERAND, x),
          INDICES),
    OA_OP("gatherLastDimBwd", gather_last_dim_backward, 0, OA_NO_GRADIENT, "The gradient of gatherLastDim.",
          OA_ARG(FLOAT, dOut), INDICES, OA_ARG(INTEGER, inputWidth)),
    {0},
};
