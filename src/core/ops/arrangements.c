// Ops that lay elements out anew: flattened, repeated, rotated, or as a grid.
#include "core/ops/ops.h"
#include "core/ops/routing.h"

static oa_matrix *flat(oa_context *ctx, oa_matrix *x) { return oa_regroup(ctx, x, OA_SHAPE(oa_elements(x))); }

static oa_value flatten(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_shape shape = x->shape;
  int first = oa_resolve_axis(ctx, args[1].integer, shape.rank);
  int last = oa_resolve_axis(ctx, args[2].integer, shape.rank);
  if (oa_failed(ctx)) return oa_nil();
  if (first > last) return OA_REFUSE(ctx, "startDim must not come after endDim, got axes %d and %d", first, last);
  for (int axis = last; axis > first; axis--) shape = oa_shape_without(shape, axis);
  return oa_of(oa_reshape(ctx, x, oa_shape_with(shape, first, oa_shape_product(&x->shape, first, last + 1))));
}

// A copy in which the axis is `repeats` times as long: a b becomes a a b b if `interleaved`, and else a b a b.
static oa_matrix *repeated(oa_context *ctx, oa_matrix *x, int axis, int64_t repeats, bool interleaved) {
  if (!oa_expect_at_least(ctx, "repeats", repeats, 0)) return NULL;
  oa_shape around = oa_shape_around(&x->shape, axis);
  int64_t length = around.size[1];
  oa_shape apart =
      OA_SHAPE(around.size[0], interleaved ? length : repeats, interleaved ? repeats : length, around.size[2]);
  oa_shape grown = x->shape;
  if (__builtin_mul_overflow(length, repeats, &grown.size[axis]))
    return oa_fail(ctx, "axis %d of shape %s grows too large in %" PRId64 " repeats", axis, OA_TEXT(x->shape), repeats);
  if (!oa_check_shape(ctx, &grown)) return NULL;
  if (length == 0) return oa_copy(ctx, x);
  oa_matrix *stretched = oa_expand(ctx, oa_regroup(ctx, x, oa_shape_with(apart, interleaved ? 2 : 1, 1)), apart);
  return oa_regroup(ctx, oa_copy(ctx, stretched), grown);
}

static oa_value tile(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  const oa_shape *repeats = args[1].shape;
  while (x && x->shape.rank < repeats->rank) x = oa_unsqueeze(ctx, x, 0);
  oa_matrix *y = x;
  for (int back = 1; y && back <= repeats->rank; back++) {
    int64_t count = repeats->size[repeats->rank - back];
    if (count != 1) y = repeated(ctx, y, y->shape.rank - back, count, false);
  }
  return oa_of(y == x ? oa_copy(ctx, x) : y);
}

// The counts of a Lua array, on the CPU.
static oa_matrix *listed_counts(oa_context *ctx, const oa_table *list) {
  if (!oa_expect_array(ctx, "repeats", list)) return NULL;
  int32_t *counts = oa_scratch(ctx, (size_t)list->item_count, sizeof *counts);
  for (int i = 0; i < list->item_count && !oa_failed(ctx); i++)
    counts[i] = (int32_t)oa_adopt(ctx, list->items[i], OA_I32).integer;
  return oa_upload(ctx, OA_I32, OA_SHAPE(list->item_count), counts);
}

// The sum of the counts, which sizes the result and so must be known on the host. `given` is the user's argument.
static int64_t total_of(oa_context *ctx, oa_matrix *counts, oa_value given) {
  int64_t length = oa_elements(counts), total = 0;
  bool listed = given.type == OA_TABLE, stretched = counts->stride[0] == 0;
  if (!listed &&
      !OA_CHECK(ctx, !ctx->observer, "the result's shape depends on repeats; inside oa.capture, give outputSize"))
    return 0;
  void *elements = listed ? NULL : oa_scratch(ctx, oa_bytes(counts), 1);
  if (!listed && !oa_download(ctx, counts, elements)) return 0;
  for (int64_t i = 0; i < length; i++) {
    int64_t count =
        listed ? (int64_t)given.table->items[stretched ? 0 : i].number : oa_read_integer(elements, i, counts->dtype);
    if (!oa_expect_at_least(ctx, "repeats", count, 0)) return 0;
    total += oa_min(count, (int64_t)INT32_MAX + 1);
    if (total > INT32_MAX) break;
  }
  return total;
}

// i32 [total]: position i, counts[i] times. A mark where each run ends makes the running sum of the marks that list.
static oa_matrix *repeated_positions(oa_context *ctx, oa_matrix *counts, int64_t total) {
  if (!OA_CHECK(ctx, total >= 0 && total < INT32_MAX,
                "the repeats must add up to a size in [0, 2^31 - 1), got %" PRId64, total))
    return NULL;
  counts = oa_checked_indices(ctx, "count", counts, total + 1);
  oa_matrix *sum = oa_reduce(ctx, OA_SUM, counts, 1);
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_ne, oa_of(sum), oa_integer(total), OA_BOOL),
                  oa_cast(ctx, sum, OA_F32), "outputSize must be the sum of the repeats");
  oa_matrix *ends = oa_scan(ctx, counts, 0, (oa_scan_params){0}, OA_I32);
  oa_matrix *one = oa_full(ctx, OA_I32, OA_SHAPE(1), oa_integer(1));
  oa_matrix *marks = oa_scatter_sum(ctx, total + 1, ends, one, 0, (oa_index_params){0});
  return oa_scan(ctx, oa_alias_range(ctx, marks, 0, 0, total), 0, (oa_scan_params){0}, OA_I32);
}

static oa_value repeat_interleave(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[2].type == OA_NIL ? flat(ctx, args[0].matrix) : args[0].matrix;
  int axis = x ? oa_resolve_axis(ctx, args[2].integer, x->shape.rank) : -1;
  if (axis < 0) return oa_nil();
  oa_value given = args[1], output_size = args[3];
  if (given.type != OA_TABLE && given.type != OA_MATRIX) {
    int64_t repeats;
    oa_matrix *y = oa_expect_integer(ctx, given, "repeats", &repeats) ? repeated(ctx, x, axis, repeats, true) : NULL;
    if (!y || output_size.type == OA_NIL || output_size.integer == oa_size(y, axis)) return oa_of(y);
    return OA_REFUSE(ctx, "outputSize must be %" PRId64 ", got %" PRId64, oa_size(y, axis), output_size.integer);
  }
  oa_matrix *counts = given.type == OA_TABLE ? listed_counts(ctx, given.table) : given.matrix;
  if (!counts || !oa_expect_indices(ctx, "repeats", oa_of(counts)) ||
      !oa_expect_broadcast(ctx, "repeats", counts, OA_SHAPE(oa_size(x, axis))) ||
      !(counts = oa_alias_broadcast(ctx, counts, OA_SHAPE(oa_size(x, axis))))) {
    return oa_nil();
  }
  int64_t total = output_size.type == OA_NIL ? total_of(ctx, counts, given) : output_size.integer;
  oa_matrix *positions = oa_along_axis(ctx, repeated_positions(ctx, counts, total), x->shape.rank, axis);
  return oa_of(oa_gather(ctx, x, positions, axis, (oa_index_params){0}));
}

static oa_value repeat_interleave_backward(oa_context *ctx, const oa_value *args) {
  const oa_shape *shape = args[1].shape;
  int64_t repeats = args[2].integer;
  int axis = oa_resolve_axis(ctx, args[3].integer, shape->rank);
  if (!oa_expect_at_least(ctx, "repeats", repeats, 1) || !oa_check_shape(ctx, shape)) return oa_nil();
  oa_shape around = oa_shape_around(shape, axis),
           apart = OA_SHAPE(around.size[0], around.size[1], repeats, around.size[2]);
  if (!oa_check_shape(ctx, &apart) ||
      !oa_expect_shape(ctx, "dOut", args[0].matrix, oa_shape_with(*shape, axis, around.size[1] * repeats))) {
    return oa_nil();
  }
  return oa_of(oa_regroup(ctx, oa_reduce(ctx, OA_SUM, oa_regroup(ctx, args[0].matrix, apart), 1U << 2), *shape));
}

// How far each axis moves on, from 0 to below its length.
typedef struct {
  int64_t moved[OA_MAX_RANK];
} rotation;

// Each axis that moves cuts both matrices in two, crosswise. So every element is copied once, however many axes move.
static void copy_rolled(oa_context *ctx, oa_matrix *to, oa_matrix *from, const rotation *by, int axis) {
  if (oa_failed(ctx) || !to || !from) return;
  while (axis < to->shape.rank && by->moved[axis] == 0) axis++;
  if (axis == to->shape.rank) return (void)oa_copy_into(ctx, to, from);
  int64_t moved = by->moved[axis], rest = oa_size(to, axis) - moved;
  copy_rolled(ctx, oa_alias_range(ctx, to, axis, moved, rest), oa_alias_range(ctx, from, axis, 0, rest), by, axis + 1);
  copy_rolled(ctx, oa_alias_range(ctx, to, axis, 0, moved), oa_alias_range(ctx, from, axis, rest, moved), by, axis + 1);
}

static oa_matrix *rolled(oa_context *ctx, oa_matrix *x, rotation by);

static void roll_gradient(oa_context *ctx, const oa_backward *pass) {
  rotation back = *(const rotation *)pass->params;
  for (int axis = 0; axis < pass->dy[0]->shape.rank; axis++) {
    if (back.moved[axis] > 0) back.moved[axis] = oa_size(pass->dy[0], axis) - back.moved[axis];
  }
  pass->dx[0] = rolled(ctx, pass->dy[0], back);
}

static oa_matrix *rolled(oa_context *ctx, oa_matrix *x, rotation by) {
  oa_matrix *y = oa_new_like(ctx, x);
  copy_rolled(ctx, y, x, &by, 0);
  return oa_track_differentiable(ctx, roll_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(by));
}

static oa_value roll(oa_context *ctx, const oa_value *args) {
  bool whole = args[2].type == OA_NIL;
  oa_value given[] = {args[1], whole ? oa_integer(0) : args[2]};
  oa_table shifts = oa_as_list(&given[0]), axes = oa_as_list(&given[1]);
  if (!oa_expect_array(ctx, "shifts", &shifts) || !oa_expect_array(ctx, "axes", &axes)) return oa_nil();
  if (shifts.item_count != axes.item_count || shifts.item_count == 0) {
    return OA_REFUSE(ctx, "it takes one shift, or one for each of some axes, got %d for %d axes", shifts.item_count,
                     whole ? 0 : axes.item_count);
  }
  oa_matrix *y = whole ? flat(ctx, args[0].matrix) : args[0].matrix;
  if (!y) return oa_nil();
  rotation by = {{0}};
  for (int i = 0; i < axes.item_count; i++) {
    int64_t named, shift;
    if (!oa_expect_integer(ctx, axes.items[i], "an axis", &named)) return oa_nil();
    int axis = oa_resolve_axis(ctx, named, y->shape.rank);
    if (oa_failed(ctx) || !oa_expect_integer(ctx, shifts.items[i], "a shift", &shift)) return oa_nil();
    int64_t length = oa_size(y, axis);
    if (length > 0) by.moved[axis] = (by.moved[axis] + shift % length + length) % length;
  }
  y = rolled(ctx, y, by);
  return oa_of(whole ? oa_regroup(ctx, y, args[0].matrix->shape) : y);
}

static oa_value meshgrid(oa_context *ctx, const oa_value *args) {
  oa_matrices vectors = args[0].matrices;
  int indexing = oa_read_choice(ctx, "indexing", args[1], OA_CHOICES("ij", "xy"));
  if (indexing < 0) return oa_nil();
  bool cartesian = indexing == 1;
  if (vectors.count > OA_MAX_RANK)
    return OA_REFUSE(ctx, "it takes at most %d vectors, got %d", OA_MAX_RANK, vectors.count);
  oa_shape shape = {.rank = vectors.count};
  int axes[OA_MAX_RANK];
  for (int i = 0; i < vectors.count; i++) {
    oa_expect_rank(ctx, "each of the vectors", vectors.items[i], 1, 1);
    axes[i] = cartesian && vectors.count > 1 && i < 2 ? 1 - i : i;
    shape.size[axes[i]] = oa_size(vectors.items[i], 0);
  }
  if (oa_failed(ctx) || !oa_check_shape(ctx, &shape)) return oa_nil();
  oa_matrix *grids[OA_MAX_RANK];
  for (int i = 0; i < vectors.count; i++)
    grids[i] = oa_expand(ctx, oa_along_axis(ctx, vectors.items[i], vectors.count, axes[i]), shape);
  return oa_array_of(ctx, (oa_matrices){grids, vectors.count});
}

#define X OA_ARG(OPERAND, x)

const oa_op oa_arrangements_ops[] = {
    OA_OP("flatten", flatten, 0, 0, "Merges the axes from startDim to endDim into one. It is a view where reshape is.",
          X, OA_INTEGER_OR(startDim, 0), OA_INTEGER_OR(endDim, -1)),
    OA_OP("tile", tile, 0, 0,
          "Repeats the whole along each axis. a b becomes a b a b; repeats aligns at the last axis.", X,
          OA_ARG(SHAPE, repeats)),
    OA_OP(
        "repeatInterleave", repeat_interleave, 0, 0,
        "Repeats each position along an axis, or each element. a b becomes a a b b. repeats is one count, or an array "
        "or matrix with one per position.",
        X, OA_ARG(ANY, repeats), OA_OPTIONAL(INTEGER, dim), OA_OPTIONAL(INTEGER, outputSize)),
    OA_OP("repeatInterleaveBwd", repeat_interleave_backward, 0, OA_NO_GRADIENT, "The gradient of repeatInterleave.",
          OA_ARG(FLOAT, dOut), OA_ARG(SHAPE, inputShape), OA_ARG(INTEGER, repeats), OA_ARG(INTEGER, dim)),
    OA_OP("roll", roll, 0, 0,
          "Moves elements on, and the last ones to the front. shifts and axes are integers or arrays; without axes, x "
          "counts as flat.",
          X, OA_ARG(ANY, shifts), OA_OPTIONAL(ANY, axes)),
    OA_OP("meshgrid", meshgrid, 0, 0,
          "An array of views, each with one vector stretched over the grid of all. indexing is 'ij' or 'xy'.",
          OA_ARG(OPERANDS, vectors), OA_STRING_OR(indexing, "ij")),
    {0},
};
