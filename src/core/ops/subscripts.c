// Reading and assigning through the brackets of x[index]. Integers and ranges make a view. Index matrices and masks
// then become one matrix of flat positions along the axes that they index, for a single gather or scatter.
#include "core/ops/routing.h"

enum { NOWHERE = -1 }; // a position that a write skips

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
  if (!OA_CHECK(ctx, oa_whole_number(given, &position), "an index must be an integer, a range or a matrix, got %s",
                OA_DESCRIBE(given)) ||
      !OA_CHECK(ctx, position >= -size && position < size, "index %" PRId64 " is outside [0, %" PRId64 ") on axis %d",
                position, size, axis)) {
    return false;
  }
  *range = (struct oa_range){position < 0 ? position + size : position, 1, 0};
  return true;
}

// An index, read against the shape that it is for.
typedef struct {
  oa_selection chosen; // by the integers and ranges; the axes that a matrix indexes are whole
  struct {
    oa_matrix *matrix;
    int axis, span; // a mask spans as many axes as it has
  } picks[OA_MAX_RANK];
  int pick_count;
  bool separated; // a range stands between two entries that are integers or matrices
} subscripts;

static bool read_pick(oa_context *ctx, oa_value entry, const oa_matrix *x, int axis, subscripts *index) {
  oa_matrix *m = entry.matrix;
  if (!oa_check_device(ctx, m, oa_device_of(x)) ||
      !OA_CHECK(ctx, m->dtype != OA_U8, "%s could be positions or a mask; cast it to 'i32' or to 'bool'",
                OA_DESCRIBE(entry)) ||
      !OA_CHECK(ctx, !oa_is_float(m->dtype), "an index matrix must hold integers or be a mask, got %s",
                OA_DESCRIBE(entry))) {
    return false;
  }
  int span = m->dtype == OA_BOOL ? m->shape.rank : 1;
  for (int i = 0; m->dtype == OA_BOOL && i < span; i++) {
    if (!OA_CHECK(ctx, axis + i < x->shape.rank && m->shape.size[i] == x->shape.size[axis + i],
                  "a mask of shape %s does not fit shape %s from axis %d on", OA_TEXT(m->shape), OA_TEXT(x->shape),
                  axis)) {
      return false;
    }
  }
  index->picks[index->pick_count].matrix = m;
  index->picks[index->pick_count].axis = axis;
  index->picks[index->pick_count++].span = span;
  return true;
}

static bool read_subscripts(oa_context *ctx, const oa_matrix *x, const oa_table *given, subscripts *index) {
  if (oa_failed(ctx) || !oa_expect_array(ctx, "the index", given)) return false;
  index->chosen = oa_everything(&x->shape);
  index->pick_count = 0;
  index->separated = false;
  for (int i = 0, axis = 0, last_pick = -1; i < given->item_count; i++) {
    oa_value entry = given->items[i];
    if (!OA_CHECK(ctx, axis < x->shape.rank, "%d indices are too many for shape %s", axis + given->item_count - i,
                  OA_TEXT(x->shape))) {
      return false;
    }
    int64_t size = x->shape.size[axis];
    bool valid = entry.type == OA_TABLE    ? read_range(ctx, entry.table, size, &index->chosen.ranges[axis])
                 : entry.type == OA_MATRIX ? read_pick(ctx, entry, x, axis, index)
                                           : read_position(ctx, entry, axis, size, &index->chosen.ranges[axis]);
    if (!valid) return false;
    axis += entry.type == OA_MATRIX ? index->picks[index->pick_count - 1].span : 1;
    if (entry.type == OA_TABLE) continue;
    index->separated |= last_pick >= 0 && last_pick < i - 1;
    last_pick = i;
  }
  return true;
}

// What the integers and ranges choose, with the axes that matrices index side by side: [first, end). As in NumPy, they
// stay in place unless they are separated, and else come first.
typedef struct {
  oa_matrix *view;
  int first, end;
} arrangement;

// A step that changes nothing is left out, so that the gradient of x[ids] can be added straight into that of `x`.
static arrangement arrange(oa_context *ctx, oa_matrix *x, const subscripts *index) {
  unsigned picked = 0;
  for (int i = 0; i < index->pick_count; i++) picked |= ((1U << index->picks[i].span) - 1) << index->picks[i].axis;
  int order[OA_MAX_RANK] = {0}, others[OA_MAX_RANK], span = 0, other_count = 0;
  bool narrows = false;
  for (int axis = 0, kept = 0; axis < x->shape.rank; axis++) {
    struct oa_range range = index->chosen.ranges[axis];
    narrows |= range.step != 1 || range.count != x->shape.size[axis];
    if (range.step != 0) *(picked >> axis & 1 ? &order[span++] : &others[other_count++]) = kept++;
  }
  oa_matrix *view = narrows ? oa_select(ctx, x, index->chosen) : x;
  if (!index->separated) return (arrangement){view, order[0], order[0] + span};
  memcpy(order + span, others, (size_t)other_count * sizeof(int));
  return (arrangement){oa_permute(ctx, view, order), 0, span};
}

// The view's shape with other axes in the place of the indexed ones.
static oa_shape replacing_indexed(oa_context *ctx, arrangement parts, oa_shape middle) {
  const oa_shape *whole = &parts.view->shape;
  int after = whole->rank - parts.end;
  oa_shape shape = *whole;
  shape.rank = parts.first + middle.rank + after;
  if (!OA_CHECK(ctx, shape.rank <= OA_MAX_RANK, "indices of shape %s would give %d axes, and %d are the most",
                OA_TEXT(middle), shape.rank, OA_MAX_RANK)) {
    return *whole;
  }
  memcpy(shape.size + parts.first, middle.size, (size_t)middle.rank * sizeof(int64_t));
  memcpy(shape.size + parts.first + middle.rank, whole->size + parts.end, (size_t)after * sizeof(int64_t));
  oa_check_shape(ctx, &shape);
  return shape;
}

static int64_t indexed_size(arrangement parts) { return oa_shape_product(&parts.view->shape, parts.first, parts.end); }

// The matrices as one: row-major positions among the indexed axes, in the shape to which they broadcast. A GPU reports
// a bad index later, and meanwhile has the position `fallback` there, which is 0 or NOWHERE.
static oa_matrix *flat_positions(oa_context *ctx, const oa_matrix *x, const subscripts *index, int32_t fallback) {
  static const char *const nouns[OA_MAX_RANK] = {
      "on axis 0, index", "on axis 1, index", "on axis 2, index", "on axis 3, index",
      "on axis 4, index", "on axis 5, index", "on axis 6, index", "on axis 7, index",
  };
  oa_matrix *flat = NULL;
  int64_t reach = 1;
  for (int i = 0; i < index->pick_count; i++) {
    oa_matrix *given = index->picks[i].matrix;
    int axis = index->picks[i].axis;
    int64_t size = oa_shape_product(&x->shape, axis, axis + index->picks[i].span);
    reach *= size;
    if (reach > INT32_MAX) return oa_fail(ctx, "shape %s has positions beyond i32", OA_TEXT(x->shape));
    oa_matrix *own = given->dtype == OA_BOOL ? oa_true_positions(ctx, given)
                                             : oa_checked_subscripts(ctx, nouns[axis], given, size, fallback);
    if (i == 0) {
      flat = own;
      continue;
    }
    oa_matrix *joined = oa_binary(ctx, oa_formula_add, oa_with_integer(ctx, oa_formula_mul, flat, size), own);
    if (fallback == NOWHERE) {
      oa_matrix *lower = oa_binary(ctx, oa_formula_minimum, flat, own);
      oa_matrix *lost = oa_compare(ctx, oa_formula_eq, oa_of(lower), oa_integer(NOWHERE), OA_I32);
      joined = oa_where(ctx, lost, oa_integer(NOWHERE), oa_of(joined), OA_I32);
    }
    flat = joined;
  }
  return oa_failed(ctx) ? NULL : flat;
}

oa_matrix *oa_subscript(oa_context *ctx, oa_matrix *x, const oa_table *index) {
  subscripts read;
  if (!read_subscripts(ctx, x, index, &read)) return NULL;
  if (read.pick_count == 0) return oa_select(ctx, x, read.chosen);
  arrangement parts = arrange(ctx, x, &read);
  oa_matrix *positions = flat_positions(ctx, x, &read, 0), *source = parts.view;
  if (!positions) return NULL;
  oa_shape shape = replacing_indexed(ctx, parts, positions->shape);
  if (parts.end > parts.first + 1)
    source = oa_regroup(ctx, source, replacing_indexed(ctx, parts, OA_SHAPE(indexed_size(parts))));
  if (oa_failed(ctx)) return NULL;
  positions = oa_along_axis(ctx, positions, source->shape.rank, parts.first);
  return oa_regroup(ctx, oa_gather(ctx, source, positions, parts.first, (oa_index_params){0}), shape);
}

static oa_value subscript(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_subscript(ctx, args[0].matrix, args[1].table));
}

// `m` in `dtype`, and in storage that a write into `target` cannot change.
static oa_matrix *apart_from(oa_context *ctx, const oa_matrix *target, oa_matrix *m, oa_dtype dtype) {
  bool shares = target->storage == m->storage || oa_may_share_memory(target->storage, m->storage);
  return shares ? oa_cast(ctx, m, dtype) : oa_as(ctx, m, dtype);
}

// A source that is the same for all that one mask picks needs no count of them, so this also works in a capture.
static bool assign_where(oa_context *ctx, arrangement parts, oa_matrix *mask, oa_value source) {
  oa_matrix *target = parts.view, *values = oa_matrix_in(source);
  int after = target->shape.rank - parts.end;
  oa_shape each = replacing_indexed(ctx, parts, OA_SHAPE(1));
  if (values &&
      !(oa_broadcasts_to(&values->shape, &each) && (values->shape.rank <= after + 1 || mask->shape.rank == 1)))
    return false;
  oa_shape aligned = mask->shape;
  for (int i = 0; i < after; i++) aligned.size[aligned.rank++] = 1;
  mask = oa_regroup(ctx, apart_from(ctx, target, mask, OA_BOOL), aligned);
  if (values) source = oa_of(values = apart_from(ctx, target, values, target->dtype));
  if (oa_begin_write(ctx, target, OA_LIST(values)))
    oa_evaluate_into(ctx, target, oa_formula_where, source, oa_of(target), oa_of(mask));
  return true;
}

// The scatter kernel writes into a dense matrix, so any other target goes through a copy.
static void assign_at(oa_context *ctx, arrangement parts, oa_matrix *positions, oa_value source) {
  oa_matrix *target = parts.view, *values = oa_matrix_in(source);
  oa_shape picked = replacing_indexed(ctx, parts, positions->shape);
  if (!oa_expect_broadcast(ctx, "the source", values, picked)) return;
  values = values ? apart_from(ctx, target, values, target->dtype) : oa_full(ctx, target->dtype, OA_SHAPE(1), source);
  int64_t outer = oa_shape_product(&target->shape, 0, parts.first);
  int64_t inner = oa_shape_product(&target->shape, parts.end, target->shape.rank);
  oa_matrix *rows =
      oa_regroup(ctx, oa_alias_broadcast(ctx, values, picked), OA_SHAPE(outer, oa_elements(positions), inner));
  oa_matrix *dense = oa_dense(ctx, oa_alias(ctx, target));
  oa_matrix *out = oa_regroup(ctx, dense, OA_SHAPE(outer, indexed_size(parts), inner));
  positions = oa_along_axis(ctx, positions, 3, 1);
  if (!oa_begin_write(ctx, target, OA_LIST(values))) return;
  oa_scatter_into(ctx, out, positions, rows, 1, (oa_index_params){.ignore = true, .ignored = NOWHERE});
  if (!oa_is_dense(target)) oa_copy_into(ctx, target, dense);
}

static oa_value assign(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  subscripts index = {.pick_count = 0};
  if (args[2].table && !read_subscripts(ctx, x, args[2].table, &index)) return oa_nil();
  oa_value source = oa_storable(ctx, args[1], x->dtype);
  if (index.pick_count == 0) {
    oa_update(ctx, oa_formula_copy, args[2].table ? oa_select(ctx, x, index.chosen) : x, source);
    return oa_nil();
  }
  arrangement parts = arrange(ctx, x, &index);
  bool one_mask = index.pick_count == 1 && index.picks[0].matrix->dtype == OA_BOOL;
  if (oa_failed(ctx) || (one_mask && assign_where(ctx, parts, index.picks[0].matrix, source))) return oa_nil();
  oa_matrix *positions = flat_positions(ctx, x, &index, NOWHERE);
  if (positions) assign_at(ctx, parts, positions, source);
  return oa_nil();
}

const oa_op oa_subscripts_ops[] = {
    OA_OP("subscript", subscript, 0, 0,
          "The elements that an index picks, as in NumPy. index is an array of integers, ranges {start, stop, step}, "
          "integer matrices and masks; {} is a whole axis. Without a matrix, the result is a view.",
          OA_ARG(OPERAND, x), OA_ARG(TABLE, index)),
    OA_OP("assign", assign, 0, 0,
          "Writes src into dst, or into a subscript of it. src is a number, or a matrix that broadcasts.",
          OA_ARG(OPERAND, dst), OA_ARG(SOURCE, src), OA_OPTIONAL(TABLE, index)),
    {0},
};
