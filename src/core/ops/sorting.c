// Sorting, and the largest few elements.
#include "core/ops/ops.h"

oa_matrix *oa_sort_order(oa_context *ctx, oa_matrix *x, int axis, int64_t count, bool descending) {
  if (oa_failed(ctx)) return NULL;
  if (oa_size(x, axis) > INT32_MAX) return oa_fail(ctx, "shape %s has positions beyond i32", OA_TEXT(x->shape));
  int last = x->shape.rank - 1;
  oa_matrix *swapped = oa_alias_swapped(ctx, x, axis, last), *rows = oa_as_rows(ctx, swapped);
  if (!rows) return NULL;
  oa_matrix *order = oa_new(ctx, OA_I32, OA_SHAPE(oa_size(rows, 0), count));
  oa_sort_params params = {.descending = descending};
  oa_run(ctx, oa_kernel_sort, OA_LIST(order), OA_LIST(rows), OA_PARAMS(params));
  return oa_dense(
      ctx, oa_alias_swapped(ctx, oa_regroup(ctx, order, oa_shape_with(swapped->shape, last, count)), axis, last));
}

static oa_value first_in_order(oa_context *ctx, oa_matrix *x, int64_t dim, int64_t count, bool descending) {
  int axis = oa_resolve_axis(ctx, dim, x->shape.rank);
  if (!oa_expect_at_least(ctx, "k", count, 0)) return oa_nil();
  oa_matrix *order = oa_sort_order(ctx, x, axis, oa_min(count, oa_size(x, axis)), descending);
  oa_matrix *values = oa_gather(ctx, x, order, axis, (oa_index_params){0});
  return OA_FIELDS(ctx, {"values", oa_of(values)}, {"indices", oa_of(order)});
}

static oa_value top_k(oa_context *ctx, const oa_value *args) {
  return first_in_order(ctx, args[0].matrix, args[2].integer, args[1].integer, true);
}

static oa_value sort(oa_context *ctx, const oa_value *args) {
  return first_in_order(ctx, args[0].matrix, args[1].integer, INT64_MAX, args[2].boolean);
}

const oa_op oa_sorting_ops[] = {
    OA_OP("topK", top_k, 0, 0,
          "The k largest {values, indices} along an axis. They descend, with the lower index first among equals.",
          OA_ARG(FLOAT, x), OA_ARG(INTEGER, k), OA_INTEGER_OR(dim, -1)),
    OA_OP("sort", sort, 0, 0,
          "The stably sorted {values, indices} along an axis. The indices are i32, and NaNs count as the largest.",
          OA_ARG(OPERAND, x), OA_INTEGER_OR(axis, -1), OA_BOOLEAN_OR(descending, false)),
    {0},
};
