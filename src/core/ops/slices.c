// Ops that take matrices apart and put them together.
#include "core/ops/ops.h"

oa_selection oa_everything(const oa_shape *shape) {
  oa_selection all = {.rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++) all.ranges[axis] = (struct oa_range){0, shape->size[axis], 1};
  return all;
}

static oa_matrix *selected(oa_context *ctx, const oa_matrix *x, const oa_selection *chosen) {
  oa_matrix *y = oa_alias(ctx, x);
  if (!y) return NULL;
  int kept = 0;
  for (int axis = 0; axis < chosen->rank; axis++) {
    struct oa_range range = chosen->ranges[axis];
    if (range.count > 0) y->offset += range.start * x->stride[axis];
    if (range.step == 0) continue;
    y->shape.size[kept] = range.count;
    y->stride[kept++] = range.count > 1 ? range.step * x->stride[axis] : 1;
  }
  y->shape.rank = kept;
  if (kept == 0) y->shape = OA_SHAPE(1);
  return y;
}

static void spread_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = oa_select(ctx, pass->dy[0], *(const oa_selection *)pass->params);
}

oa_matrix *oa_spread(oa_context *ctx, oa_matrix *x, oa_shape shape, oa_selection chosen) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *y = oa_zeros(ctx, x->dtype, shape);
  oa_copy_into(ctx, selected(ctx, y, &chosen), x);
  return oa_track_differentiable(ctx, spread_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(chosen));
}

static void selection_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *sum = oa_gradient_so_far(ctx, pass, 0), *part = sum ? selected(ctx, sum, pass->params) : NULL;
  if (sum) {
    oa_evaluate_into(ctx, part, oa_formula_add, oa_of(part), oa_of(pass->dy[0]), oa_nil());
  } else {
    pass->dx[0] = oa_spread(ctx, pass->dy[0], pass->inputs[0].shape, *(const oa_selection *)pass->params);
  }
}

oa_matrix *oa_select(oa_context *ctx, oa_matrix *x, oa_selection chosen) {
  oa_matrix *y = selected(ctx, x, &chosen);
  return oa_track_differentiable(ctx, selection_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(chosen));
}

static oa_selection along(const oa_shape *shape, int axis, int64_t start, int64_t length) {
  oa_selection chosen = oa_everything(shape);
  chosen.ranges[axis] = (struct oa_range){start, length, 1};
  return chosen;
}

oa_matrix *oa_narrow(oa_context *ctx, oa_matrix *x, int axis, int64_t start, int64_t length) {
  return oa_failed(ctx) ? NULL : oa_select(ctx, x, along(&x->shape, axis, start, length));
}

typedef struct {
  int axis;
  int64_t stride[OA_MAX_RANK], sizes[];
} pieces_memo;

static oa_matrix *joined_gradients(oa_context *ctx, const oa_backward *pass) {
  const pieces_memo *memo = pass->params;
  const oa_edge *x = &pass->inputs[0];
  oa_matrix **parts = oa_scratch(ctx, (size_t)pass->output_count, sizeof(oa_matrix *));
  oa_matrix *zero = oa_zeros(ctx, x->dtype, OA_SHAPE(1));
  for (int i = 0; parts && i < pass->output_count; i++) {
    parts[i] = pass->dy[i] ? pass->dy[i] : oa_expand(ctx, zero, oa_shape_with(x->shape, memo->axis, memo->sizes[i]));
  }
  return oa_concat(ctx, (oa_matrices){parts, pass->output_count}, memo->axis);
}

// One node serves all pieces, so the gradient is written once. It is laid out like the input, which makes the way back
// through a permutation free.
static void pieces_gradient(oa_context *ctx, const oa_backward *pass) {
  if (pass->builds_graph) {
    pass->dx[0] = joined_gradients(ctx, pass);
    return;
  }
  const pieces_memo *memo = pass->params;
  oa_matrix *dx = oa_new_ordered(ctx, pass->inputs[0].dtype, pass->inputs[0].shape, memo->stride);
  int64_t start = 0;
  for (int i = 0; i < pass->output_count; start += memo->sizes[i++]) {
    oa_matrix *part = oa_alias_range(ctx, dx, memo->axis, start, memo->sizes[i]);
    oa_evaluate_into(ctx, part, oa_formula_copy, pass->dy[i] ? oa_of(pass->dy[i]) : oa_integer(0), oa_nil(), oa_nil());
  }
  pass->dx[0] = dx;
}

bool oa_pieces(oa_context *ctx, oa_matrix *x, int axis, const int64_t *sizes, int count, oa_matrix **pieces) {
  size_t bytes = sizeof(pieces_memo) + (size_t)count * sizeof *sizes;
  pieces_memo *memo = oa_scratch(ctx, 1, bytes);
  if (!memo || count == 0) return memo != NULL;
  memo->axis = axis;
  memcpy(memo->stride, x->stride, sizeof memo->stride);
  memcpy(memo->sizes, sizes, (size_t)count * sizeof *sizes);
  int64_t start = 0;
  for (int i = 0; i < count; start += sizes[i++]) pieces[i] = oa_alias_range(ctx, x, axis, start, sizes[i]);
  return oa_track_differentiable(ctx, pieces_gradient, (oa_matrices){pieces, count}, OA_LIST(x), OA_NO_MATRICES,
                                 (oa_params){memo, bytes});
}

static void concat_gradient(oa_context *ctx, const oa_backward *pass) {
  int axis = *(const int *)pass->params;
  int64_t start = 0;
  for (int i = 0; i < pass->input_count; start += pass->inputs[i++].shape.size[axis]) {
    if (oa_wanted(pass, i)) pass->dx[i] = oa_narrow(ctx, pass->dy[0], axis, start, pass->inputs[i].shape.size[axis]);
  }
}

oa_matrix *oa_concat(oa_context *ctx, oa_matrices parts, int axis) {
  if (oa_failed(ctx)) return NULL;
  const oa_shape *first = &parts.items[0]->shape;
  oa_shape shape = oa_shape_with(*first, axis, 0);
  for (int i = 0; i < parts.count; i++) {
    const oa_shape *own = &parts.items[i]->shape, expected = oa_shape_with(*first, axis, own->size[axis]);
    if (!oa_same_shape(own, &expected))
      return oa_fail(ctx, "shapes %s and %s differ outside axis %d", OA_TEXT(*first), OA_TEXT(*own), axis);
    shape.size[axis] += own->size[axis];
    if (!oa_check_shape(ctx, &shape)) return NULL;
  }
  oa_matrix *y = oa_new(ctx, parts.items[0]->dtype, shape);
  int64_t start = 0;
  for (int i = 0; i < parts.count; start += oa_size(parts.items[i++], axis)) {
    oa_copy_into(ctx, oa_alias_range(ctx, y, axis, start, oa_size(parts.items[i], axis)), parts.items[i]);
  }
  return oa_track_differentiable(ctx, concat_gradient, OA_LIST(y), parts, OA_NO_MATRICES, OA_PARAMS(axis));
}

static oa_value concat(oa_context *ctx, const oa_value *args) {
  oa_matrices parts = args[0].matrices;
  return oa_of(oa_concat(ctx, parts, oa_resolve_axis(ctx, args[1].integer, parts.items[0]->shape.rank)));
}

static oa_value stack(oa_context *ctx, const oa_value *args) {
  oa_matrices given = args[0].matrices;
  // With no rank 0, a [1] matrix may stand for a number, whose stack would have one axis, or for a vector.
  if (args[1].type == OA_NIL && oa_same_shape(&given.items[0]->shape, &OA_SHAPE(1))) {
    return OA_REFUSE(ctx,
                     "the inputs have shape [1]; write oa.concat(inputs) for [%d], or oa.stack(inputs, 0) for [%d, 1]",
                     given.count, given.count);
  }
  int axis = oa_resolve_axis(ctx, args[1].integer, given.items[0]->shape.rank + 1);
  oa_matrix **parts = oa_scratch(ctx, (size_t)given.count, sizeof(oa_matrix *));
  for (int i = 0; i < given.count && oa_expect_shape(ctx, "every input", given.items[i], given.items[0]->shape); i++) {
    parts[i] = oa_unsqueeze(ctx, given.items[i], axis);
  }
  return oa_of(oa_concat(ctx, (oa_matrices){parts, given.count}, axis));
}

static oa_value split(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int count = args[1].table->item_count, axis = oa_resolve_axis(ctx, args[2].integer, x->shape.rank);
  int64_t *sizes = oa_scratch(ctx, (size_t)count, sizeof *sizes), total = 0;
  oa_matrix **pieces = oa_scratch(ctx, (size_t)count, sizeof(oa_matrix *));
  if (!oa_expect_array(ctx, "sizes", args[1].table) || !oa_expect_at_least(ctx, "the number of sizes", count, 1))
    return oa_nil();
  for (int i = 0; i < count; i++) {
    if (!oa_expect_integer(ctx, args[1].table->items[i], "a size", &sizes[i]) ||
        !oa_expect_at_least(ctx, "a size", sizes[i], 0))
      return oa_nil();
    if (__builtin_add_overflow(total, sizes[i], &total)) total = INT64_MAX;
  }
  if (total != oa_size(x, axis)) {
    return OA_REFUSE(ctx, "the sizes add up to %" PRId64 ", but axis %d of shape %s has %" PRId64, total, axis,
                     OA_TEXT(x->shape), oa_size(x, axis));
  }
  if (!oa_pieces(ctx, x, axis, sizes, count, pieces)) return oa_nil();
  for (int i = 0; i < count; i++) pieces[i] = oa_note_copy(oa_copy(ctx, pieces[i]), x);
  return oa_array_of(ctx, (oa_matrices){pieces, count});
}

static oa_value unstack(oa_context *ctx, const oa_value *args) {
  enum { MOST_PIECES = 1 << 24 };
  oa_matrix *x = args[0].matrix;
  int axis = oa_resolve_axis(ctx, args[1].integer, x->shape.rank);
  if (axis < 0) return oa_nil();
  if (oa_size(x, axis) > MOST_PIECES)
    return OA_REFUSE(ctx, "axis %d of shape %s gives more than %d views", axis, OA_TEXT(x->shape), MOST_PIECES);
  int count = (int)oa_size(x, axis);
  int64_t *ones = oa_scratch(ctx, (size_t)count, sizeof *ones);
  oa_matrix **pieces = oa_scratch(ctx, (size_t)count, sizeof(oa_matrix *));
  if (!ones) return oa_nil();
  for (int i = 0; i < count; i++) ones[i] = 1;
  if (!oa_pieces(ctx, x, axis, ones, count, pieces)) return oa_nil();
  for (int i = 0; i < count; i++) pieces[i] = oa_regroup(ctx, pieces[i], oa_shape_without(x->shape, axis));
  return oa_array_of(ctx, (oa_matrices){pieces, count});
}

// From the arguments dim, start and end.
static bool read_slice(oa_context *ctx, const oa_shape *shape, const oa_value *args, int *axis) {
  *axis = oa_resolve_axis(ctx, args[0].integer, shape->rank);
  int64_t start = args[1].integer, end = args[2].integer;
  return *axis >= 0 && OA_CHECK(ctx, start >= 0 && start <= end && end <= shape->size[*axis],
                                "[%" PRId64 ", %" PRId64 ") is no range within axis %d of shape %s", start, end, *axis,
                                OA_TEXT(*shape));
}

static oa_value slice(oa_context *ctx, const oa_value *args) {
  int axis;
  if (!read_slice(ctx, &args[0].matrix->shape, args + 1, &axis)) return oa_nil();
  oa_matrix *part = oa_narrow(ctx, args[0].matrix, axis, args[2].integer, args[3].integer - args[2].integer);
  return oa_of(oa_note_copy(oa_copy(ctx, part), part));
}

static oa_value slice_backward(oa_context *ctx, const oa_value *args) {
  const oa_shape *shape = args[0].shape;
  int axis;
  if (!read_slice(ctx, shape, args + 1, &axis)) return oa_nil();
  int64_t length = args[3].integer - args[2].integer;
  oa_expect_shape(ctx, "dOut", args[4].matrix, oa_shape_with(*shape, axis, length));
  return oa_of(oa_spread(ctx, args[4].matrix, *shape, along(shape, axis, args[2].integer, length)));
}

#define X OA_ARG(OPERAND, x)
#define RANGE OA_ARG(INTEGER, dim), OA_ARG(INTEGER, start), OA_ARG(INTEGER, end)

const oa_op oa_slices_ops[] = {
    OA_OP("slice", slice, 0, 0, "A copy of [start, end) along an axis.", X, RANGE),
    OA_OP("sliceBwd", slice_backward, 0, OA_NO_GRADIENT, "The gradient of slice.", OA_ARG(SHAPE, inputShape), RANGE,
          OA_ARG(FLOAT, dOut)),
    OA_OP("split", split, 0, 0, "Copies of consecutive pieces along an axis. sizes add up to that of dim.", X,
          OA_ARG(TABLE, sizes), OA_INTEGER_OR(dim, 0)),
    OA_OP("unstack", unstack, 0, 0, "One view per position along an axis.", X, OA_INTEGER_OR(axis, 0)),
    OA_OP("concat", concat, 0, OA_PROMOTE, "Joins matrices along an axis. They agree in every other size.",
          OA_ARG(OPERANDS, matrices), OA_INTEGER_OR(dim, 0)),
    OA_OP("stack", stack, 0, OA_PROMOTE, "Joins matrices along a new axis, by default the first. They share one shape.",
          OA_ARG(OPERANDS, inputs), OA_OPTIONAL(INTEGER, axis)),
    {0},
};
