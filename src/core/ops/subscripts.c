// Reading and assigning through the brackets of x[index].
#include "core/ops/ops.h"

static bool read_range(oa_context *ctx, const oa_table *given, int64_t size, struct oa_range *range) {
  if (!OA_CHECK(ctx, given->item_count <= 3 && given->field_count == 0, "a range is {start, stop, step}")) return false;
  int64_t step = 1;
  if (given->item_count == 3 && !oa_expect_integer(ctx, given->items[2], "a range's step", &step)) return false;
  if (!OA_CHECK(ctx, step != 0, "a range's step must not be 0")) return false;
  int64_t lowest = step > 0 ? 0 : -1, highest = lowest + size;
  int64_t bounds[2] = {step > 0 ? lowest : highest, step > 0 ? highest : lowest};
  for (int i = 0; i < oa_min(given->item_count, 2); i++) {
    if (given->items[i].type == OA_NIL) continue;
    if (!oa_expect_integer(ctx, given->items[i], "a range's bound", &bounds[i])) return false;
    bounds[i] = oa_max(lowest, oa_min(bounds[i] < 0 ? bounds[i] + size : bounds[i], highest));
  }
  int64_t span = bounds[1] - bounds[0];
  bool moves = step > 0 ? span > 0 : span < 0;
  *range = (struct oa_range){bounds[0], moves ? (span - (step > 0 ? 1 : -1)) / step + 1 : 0, step};
  return true;
}

static bool read_position(oa_context *ctx, oa_value given, int axis, int64_t size, struct oa_range *range) {
  int64_t position;
  if (!OA_CHECK(ctx, oa_whole_number(given, &position), "an index must be an integer or a range, got %s",
                OA_DESCRIBE(given)) ||
      !OA_CHECK(ctx, position >= -size && position < size, "index %" PRId64 " is outside [0, %" PRId64 ") on axis %d",
                position, size, axis)) {
    return false;
  }
  *range = (struct oa_range){position < 0 ? position + size : position, 1, 0};
  return true;
}

oa_matrix *oa_subscript(oa_context *ctx, oa_matrix *x, const oa_table *index) {
  if (oa_failed(ctx)) return NULL;
  if (!oa_expect_array(ctx, "the index", index)) return NULL;
  if (index->item_count > x->shape.rank)
    return oa_fail(ctx, "%d indices are too many for shape %s", index->item_count, OA_TEXT(x->shape));
  oa_selection chosen = oa_everything(&x->shape);
  for (int axis = 0; axis < index->item_count; axis++) {
    oa_value entry = index->items[axis];
    bool valid = entry.type == OA_TABLE ? read_range(ctx, entry.table, x->shape.size[axis], &chosen.ranges[axis])
                                        : read_position(ctx, entry, axis, x->shape.size[axis], &chosen.ranges[axis]);
    if (!valid) return NULL;
  }
  return oa_select(ctx, x, chosen);
}

static oa_value subscript(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_subscript(ctx, args[0].matrix, args[1].table));
}

static oa_value assign(oa_context *ctx, const oa_value *args) {
  oa_matrix *target = args[2].table ? oa_subscript(ctx, args[0].matrix, args[2].table) : args[0].matrix;
  oa_update(ctx, oa_formula_copy, target, oa_storable(ctx, args[1], args[0].matrix->dtype));
  return oa_nil();
}

const oa_op oa_subscripts_ops[] = {
    OA_OP("subscript", subscript, 0, 0,
          "A view chosen by a position or a range per axis. index is an array of integers and ranges {start, stop, "
          "step}; {} is a whole axis.",
          OA_ARG(OPERAND, x), OA_ARG(TABLE, index)),
    OA_OP("assign", assign, 0, 0,
          "Writes src into dst, or into a subscript of it. src is a number, or a matrix that broadcasts.",
          OA_ARG(OPERAND, dst), OA_ARG(SOURCE, src), OA_OPTIONAL(TABLE, index)),
    {0},
};
