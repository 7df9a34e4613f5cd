// Keeping some rows of a matrix and adding them back, in shapes that do not depend on how many are kept.
#include "core/ops/routing.h"

enum { NO_ROW = -1, DISPATCH_GROUP = 256 };

static const oa_index_params skipping = {.ignore = true, .ignored = NO_ROW};

static oa_matrix *for_rows_of(oa_context *ctx, oa_matrix *map, const oa_matrix *x) {
  return oa_along_axis(ctx, map, x->shape.rank, 0);
}

static oa_matrix *among_first(oa_context *ctx, oa_matrix *count, int64_t rows) {
  return oa_compare(ctx, oa_formula_lt, oa_of(oa_counting(ctx, rows)), oa_of(count), OA_BOOL);
}

// The first `count` entries of the map, checked, and then NO_ROW.
static oa_matrix *live_rows(oa_context *ctx, const oa_matrix *x, oa_matrix *map, oa_matrix *count) {
  int64_t rows = oa_size(x, 0);
  if (!oa_expect_shape(ctx, "rowMap", map, OA_SHAPE(rows)) || !oa_expect_shape(ctx, "count", count, OA_SHAPE(1)))
    return NULL;
  oa_matrix *live = among_first(ctx, oa_checked_indices(ctx, "count", count, rows + 1), rows);
  map = oa_checked_indices(ctx, "row", oa_where(ctx, live, oa_of(map), oa_integer(0), map->dtype), rows);
  return for_rows_of(ctx, oa_where(ctx, live, oa_of(map), oa_integer(NO_ROW), OA_I32), x);
}

static oa_matrix *dispatch_size(oa_context *ctx, const oa_matrix *x, oa_matrix *count) {
  oa_matrix *sizes = oa_full(ctx, OA_I32, OA_SHAPE(3), oa_integer(1));
  if (oa_elements(x) > INT32_MAX - DISPATCH_GROUP) count = oa_cast(ctx, count, OA_I64);
  oa_matrix *elements = oa_with_integer(ctx, oa_formula_mul, count, oa_shape_product(&x->shape, 1, x->shape.rank));
  oa_matrix *padded = oa_with_integer(ctx, oa_formula_add, elements, DISPATCH_GROUP - 1);
  oa_evaluate_into(ctx, oa_alias_range(ctx, sizes, 0, 0, 1), oa_formula_idiv, oa_of(padded), oa_integer(DISPATCH_GROUP),
                   oa_nil());
  return sizes;
}

static oa_value compact_rows(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t rows = oa_size(x, 0);
  oa_expect_elements(ctx, "mask", args[1].matrix, rows);
  oa_partition kept_first = oa_partition_keys(ctx, oa_compare(ctx, oa_formula_eq, args[1], oa_integer(0), OA_I32), 2);
  oa_matrix *count = oa_alias_range(ctx, kept_first.offsets, 0, 1, 1);
  oa_matrix *map = oa_where(ctx, among_first(ctx, count, rows), oa_of(kept_first.order), oa_integer(NO_ROW), OA_I32);
  oa_matrix *values = oa_gather(ctx, x, for_rows_of(ctx, map, x), 0, skipping), *sizes = dispatch_size(ctx, x, count);
  return OA_FIELDS(ctx, {"values", oa_of(values)}, {"rowMap", oa_of(map)}, {"count", oa_of(count)},
                   {"dispatchArgs", oa_of(sizes)});
}

static bool expect_dispatch_size(oa_context *ctx, oa_value sizes) {
  return sizes.type == OA_NIL || (oa_expect_indices(ctx, "dispatchArgs", sizes) &&
                                  oa_expect_shape(ctx, "dispatchArgs", sizes.matrix, OA_SHAPE(3)));
}

static bool spells_shape(oa_value sizes, const oa_shape *shape) {
  bool same = sizes.type == OA_TABLE && sizes.table->item_count == shape->rank && sizes.table->field_count == 0;
  for (int axis = 0; same && axis < shape->rank; axis++) {
    int64_t size;
    same = oa_whole_number(sizes.table->items[axis], &size) && size == shape->size[axis];
  }
  return same;
}

static oa_value compact_rows_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix;
  bool has_dispatch_size = args[4].type != OA_NIL;
  if (has_dispatch_size) expect_dispatch_size(ctx, args[3]);
  if (!spells_shape(args[3 + has_dispatch_size], &dy->shape))
    return OA_REFUSE(ctx, "inputShape must be an array equal to the shape of gradOut, %s", OA_TEXT(dy->shape));
  return oa_of(
      oa_scatter_sum(ctx, oa_size(dy, 0), live_rows(ctx, dy, args[1].matrix, args[2].matrix), dy, 0, skipping));
}

static oa_value scatter_rows(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *source = args[1].matrix;
  bool planned = args[2].type == OA_TABLE && args[3].type == OA_NIL;
  oa_value map = planned ? oa_field_named(args[2], "rowMap") : args[2];
  oa_value count = planned ? oa_field_named(args[2], "count") : args[3];
  if (!oa_expect_indices(ctx, "rowMap", map) || !oa_expect_indices(ctx, "count", count) ||
      !oa_expect_shape(ctx, "source", source, x->shape)) {
    return oa_nil();
  }
  oa_matrix *live = live_rows(ctx, x, map.matrix, count.matrix);
  return oa_of(oa_scatter(ctx, x, live, source, 0, (oa_index_params){.add = true, .ignore = true, .ignored = NO_ROW}));
}

static oa_value scatter_rows_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix;
  expect_dispatch_size(ctx, args[3]);
  return oa_of(oa_gather(ctx, dy, live_rows(ctx, dy, args[1].matrix, args[2].matrix), 0, skipping));
}

static oa_value scatter_add_rows(oa_context *ctx, const oa_value *args) {
  oa_matrix *source = args[0].matrix;
  int64_t rows = args[2].integer;
  oa_expect_at_least(ctx, "outRows", rows, 1);
  oa_expect_shape(ctx, "indices", args[1].matrix, OA_SHAPE(oa_size(source, 0)));
  oa_matrix *map = for_rows_of(ctx, oa_checked_indices(ctx, "index", args[1].matrix, rows), source);
  return oa_of(oa_scatter_sum(ctx, rows, map, source, 0, (oa_index_params){0}));
}

#define MAPPED_GRADIENT OA_ARG(FLOAT, gradOut), OA_ARG(INDICES, rowMap), OA_ARG(INDICES, count)

const oa_op oa_compaction_ops[] = {
    OA_OP("compactRows", compact_rows, 0, 0,
          "Moves the rows that a mask keeps to the front: {values, rowMap, count, dispatchArgs}. x is [T, ...], and "
          "mask has T elements.",
          OA_ARG(OPERAND, x), OA_ARG(MATRIX, mask)),
    OA_OP("compactRowsBwd", compact_rows_backward, 0, OA_NO_GRADIENT,
          "The gradient of compactRows; dispatchArgs may be left out.", MAPPED_GRADIENT, OA_OPTIONAL(ANY, dispatchArgs),
          OA_OPTIONAL(ANY, inputShape)),
    OA_OP("scatterRows", scatter_rows, 0, OA_WIDEN,
          "x with compacted rows added back; a compactRows result may stand for rowMap and count.", OA_ARG(OPERAND, x),
          OA_ARG(OPERAND, source), OA_ARG(RECORD, rowMap), OA_OPTIONAL(INDICES, count)),
    OA_OP("scatterRowsBwdSource", scatter_rows_backward, 0, OA_NO_GRADIENT, "The gradient of scatterRows to source.",
          MAPPED_GRADIENT, OA_OPTIONAL(INDICES, dispatchArgs)),
    OA_OP("scatterAddRows", scatter_add_rows, 0, OA_WIDEN,
          "Sums the rows of source into the rows that indices names. source [R, ...] and indices [R] give [outRows, "
          "...].",
          OA_ARG(OPERAND, source), OA_ARG(INDICES, indices), OA_ARG(INTEGER, outRows)),
    {0},
};
