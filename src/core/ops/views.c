// Ops that rearrange whole axes.
#include "core/ops/ops.h"

oa_matrix *oa_regroup(oa_context *ctx, oa_matrix *x, oa_shape shape) {
  oa_matrix *y = oa_alias_reshaped(ctx, x, shape);
  if (!y) y = oa_alias_reshaped(ctx, oa_copy_into(ctx, oa_new_like(ctx, x), x), shape);
  return oa_track_unchanged(ctx, y, x);
}

oa_matrix *oa_reshape(oa_context *ctx, oa_matrix *x, oa_shape shape) {
  return oa_note_copy(oa_regroup(ctx, oa_dense(ctx, x), shape), x);
}

oa_matrix *oa_as_rows(oa_context *ctx, oa_matrix *x) {
  return x ? oa_reshape(ctx, x, OA_SHAPE(oa_shape_product(&x->shape, 0, x->shape.rank - 1), oa_size(x, -1))) : NULL;
}

oa_matrix *oa_expand(oa_context *ctx, oa_matrix *x, oa_shape shape) {
  return oa_track_unchanged(ctx, oa_alias_broadcast(ctx, x, shape), x);
}

oa_matrix *oa_unsqueeze(oa_context *ctx, oa_matrix *x, int axis) {
  if (!x || !oa_expect_rank(ctx, "x", x, 1, OA_MAX_RANK - 1)) return NULL;
  oa_shape shape = x->shape;
  for (int i = shape.rank++; i > axis; i--) shape.size[i] = shape.size[i - 1];
  return oa_regroup(ctx, x, oa_shape_with(shape, axis, 1));
}

static void permute_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = oa_permute(ctx, pass->dy[0], pass->params);
}

oa_matrix *oa_permute(oa_context *ctx, oa_matrix *x, const int *axes) {
  oa_matrix *y = oa_alias(ctx, x);
  if (!y) return NULL;
  int inverse[OA_MAX_RANK] = {0};
  for (int i = 0; i < x->shape.rank; i++) {
    y->shape.size[i] = x->shape.size[axes[i]];
    y->stride[i] = x->stride[axes[i]];
    inverse[axes[i]] = i;
  }
  return oa_track_differentiable(ctx, permute_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(inverse));
}

oa_matrix *oa_swap_axes(oa_context *ctx, oa_matrix *x, int first_axis, int second_axis) {
  int axes[OA_MAX_RANK];
  for (int i = 0; i < OA_MAX_RANK; i++) axes[i] = i == first_axis ? second_axis : i == second_axis ? first_axis : i;
  return oa_permute(ctx, x, axes);
}

static void flip_gradient(oa_context *ctx, const oa_backward *pass);

static oa_matrix *flipped(oa_context *ctx, oa_matrix *x, unsigned axes) {
  oa_matrix *y = oa_alias(ctx, x);
  for (int axis = 0; y && axis < x->shape.rank; axis++) {
    if (!(axes >> axis & 1) || oa_elements(x) == 0) continue;
    y->offset += (x->shape.size[axis] - 1) * x->stride[axis];
    y->stride[axis] = -x->stride[axis];
  }
  return oa_track_differentiable(ctx, flip_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(axes));
}

static void flip_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = flipped(ctx, pass->dy[0], *(const unsigned *)pass->params);
}

static oa_value flip(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  unsigned axes;
  oa_read_axes(ctx, args[1], x->shape.rank, &axes);
  return oa_of(flipped(ctx, x, axes));
}

static oa_value reshape(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_shape shape = *args[1].shape;
  int inferred = 0;
  while (inferred < shape.rank && shape.size[inferred] != -1) inferred++;
  if (inferred < shape.rank) shape.size[inferred] = 1;
  for (int axis = inferred; axis < shape.rank; axis++) {
    if (shape.size[axis] == -1) return OA_REFUSE(ctx, "only one size may be -1, got %s", OA_TEXT(*args[1].shape));
  }
  if (!oa_check_shape(ctx, &shape)) return oa_nil();
  int64_t known = oa_shape_product(&shape, 0, shape.rank), elements = oa_elements(x);
  if (inferred < shape.rank ? known == 0 || elements % known != 0 : known != elements) {
    return OA_REFUSE(ctx, "the %" PRId64 " elements of shape %s do not fit shape %s", elements, OA_TEXT(x->shape),
                     OA_TEXT(*args[1].shape));
  }
  if (inferred < shape.rank) shape.size[inferred] = elements / known;
  return oa_of(oa_reshape(ctx, x, shape));
}

static oa_value contiguous(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_reshape(ctx, args[0].matrix, args[0].matrix->shape));
}

static oa_value transpose(oa_context *ctx, const oa_value *args) {
  int rank = args[0].matrix->shape.rank;
  int first = oa_resolve_axis(ctx, args[1].integer, rank), second = oa_resolve_axis(ctx, args[2].integer, rank);
  return oa_of(oa_note_copy(oa_copy(ctx, oa_swap_axes(ctx, args[0].matrix, first, second)), NULL));
}

static oa_value permute(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int rank = x->shape.rank, axes[OA_MAX_RANK] = {0};
  unsigned named;
  if (!oa_read_axes(ctx, args[1], rank, &named)) return oa_nil();
  const oa_table *given = args[1].table;
  if (given->item_count != rank)
    return OA_REFUSE(ctx, "shape %s needs %d axes, got %d", OA_TEXT(x->shape), rank, given->item_count);
  for (int i = 0; i < rank; i++) axes[i] = oa_resolve_axis(ctx, (int64_t)given->items[i].number, rank);
  return oa_of(oa_permute(ctx, x, axes));
}

static oa_value expand(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_shape shape = *args[1].shape;
  for (int back = 1; back <= oa_min(shape.rank, x->shape.rank); back++) {
    if (shape.size[shape.rank - back] == -1) shape.size[shape.rank - back] = oa_size(x, -back);
  }
  if (!oa_check_shape(ctx, &shape) || !oa_expect_broadcast(ctx, "x", x, shape)) return oa_nil();
  return oa_of(oa_expand(ctx, x, shape));
}

static oa_value squeeze(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_shape shape = x->shape;
  unsigned axes;
  if (!oa_read_axes(ctx, args[1], shape.rank, &axes)) return oa_nil();
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    if (!(axes >> axis & 1)) continue;
    if (x->shape.size[axis] == 1) {
      shape = oa_shape_without(shape, axis);
    } else if (args[1].type != OA_NIL) {
      return OA_REFUSE(ctx, "axis %d of shape %s does not have size 1", axis, OA_TEXT(x->shape));
    }
  }
  return oa_of(oa_regroup(ctx, x, shape));
}

static oa_value unsqueeze(oa_context *ctx, const oa_value *args) {
  return oa_of(
      oa_unsqueeze(ctx, args[0].matrix, oa_resolve_axis(ctx, args[1].integer, args[0].matrix->shape.rank + 1)));
}

// Reads B, S and H, and checks that they are sizes.
static bool read_heads(oa_context *ctx, const oa_value *args, oa_shape *sizes) {
  *sizes = OA_SHAPE(args[0].integer, args[1].integer, args[2].integer);
  return oa_expect_at_least(ctx, "B", sizes->size[0], 1) && oa_expect_at_least(ctx, "S", sizes->size[1], 1) &&
         oa_expect_at_least(ctx, "H", sizes->size[2], 1) && oa_check_shape(ctx, sizes);
}

// A copy of `x`, seen as four axes, with the middle two swapped.
static oa_value with_middle_swapped(oa_context *ctx, oa_matrix *x, oa_shape apart, oa_shape result) {
  return oa_of(oa_regroup(ctx, oa_copy(ctx, oa_swap_axes(ctx, oa_regroup(ctx, x, apart), 1, 2)), result));
}

static oa_value split_heads(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_shape sizes;
  if (!read_heads(ctx, args + 1, &sizes) || !oa_expect_rank(ctx, "x", x, 2, 3)) return oa_nil();
  int64_t batch = sizes.size[0], length = sizes.size[1], heads = sizes.size[2], width = oa_size(x, -1);
  if (width == 0 || width % heads != 0) {
    return OA_REFUSE(ctx, "the last axis of shape %s does not split into %" PRId64 " heads", OA_TEXT(x->shape), heads);
  }
  oa_expect_shape(ctx, "x", x, x->shape.rank == 2 ? OA_SHAPE(batch * length, width) : OA_SHAPE(batch, length, width));
  return with_middle_swapped(ctx, x, OA_SHAPE(batch, length, heads, width / heads),
                             OA_SHAPE(batch * heads, length, width / heads));
}

static oa_value merge_heads(oa_context *ctx, const oa_value *args) {
  oa_matrix *y = args[0].matrix;
  oa_shape sizes;
  if (!read_heads(ctx, args + 1, &sizes)) return oa_nil();
  int64_t batch = sizes.size[0], length = sizes.size[1], heads = sizes.size[2], depth = oa_size(y, -1);
  if (!oa_expect_shape(ctx, "y", y, OA_SHAPE(batch * heads, length, oa_max(depth, 1)))) return oa_nil();
  return with_middle_swapped(ctx, y, OA_SHAPE(batch, heads, length, depth), OA_SHAPE(batch * length, heads * depth));
}

#define HEADS OA_ARG(INTEGER, B), OA_ARG(INTEGER, S), OA_ARG(INTEGER, H)
#define X OA_ARG(OPERAND, x)

const oa_op oa_views_ops[] = {
    OA_OP("reshape", reshape, 0, 0,
          "The same elements in another shape; one size may be -1. It is a view if x is dense and row-major, else a "
          "copy.",
          X, OA_ARG(SHAPE, shape)),
    OA_OP("contiguous", contiguous, 0, 0,
          "The same values, dense and row-major. It shares the storage of x if that already is so.", X),
    OA_OP("transpose", transpose, 0, 0, "A copy with two axes swapped.", X, OA_INTEGER_OR(dim0, -2),
          OA_INTEGER_OR(dim1, -1)),
    OA_OP("permute", permute, 0, 0, "A view with the axes in another order. Axis i of the result is axis axes[i] of x.",
          X, OA_ARG(TABLE, axes)),
    OA_OP("expand", expand, 0, 0, "A view stretched to a shape; -1 keeps a size.", X, OA_ARG(SHAPE, shape)),
    OA_OP("flip", flip, 0, 0, "A view reversed along some axes. axes is one, an array, or nil for all.", X,
          OA_OPTIONAL(ANY, axes)),
    OA_OP("squeeze", squeeze, 0, 0, "A view without axes of size 1. nil removes them all.", X, OA_OPTIONAL(ANY, axes)),
    OA_OP("unsqueeze", unsqueeze, 0, 0, "A view with a new axis of size 1.", X, OA_ARG(INTEGER, axis)),
    OA_OP("splitHeads", split_heads, 0, 0, "[B * S, H * D] as [B * H, S, D].", OA_ARG(FLOAT, x), HEADS),
    OA_OP("mergeHeads", merge_heads, 0, 0, "[B * H, S, D] as [B * S, H * D].", OA_ARG(FLOAT, y), HEADS),
    {0},
};
