// Borders, diagonals and bands, and the causal mask, which is a band.
#include "core/ops/ops.h"

static void pad_gradient(oa_context *ctx, const oa_backward *pass) {
  const oa_padding *padding = pass->params;
  const oa_shape *shape = &pass->inputs[0].shape;
  oa_selection inside = oa_everything(shape);
  for (int axis = 0; axis < shape->rank; axis++) inside.ranges[axis].start = padding->before[axis];
  pass->dx[0] = oa_select(ctx, pass->dy[0], inside);
}

static oa_matrix *new_padded(oa_context *ctx, const oa_matrix *x, const oa_padding *padding) {
  if (oa_failed(ctx)) return NULL;
  oa_shape shape = x->shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (__builtin_add_overflow(shape.size[axis], padding->before[axis], &shape.size[axis]) ||
        __builtin_add_overflow(shape.size[axis], padding->after[axis], &shape.size[axis])) {
      return oa_fail(ctx, "axis %d of shape %s grows too large", axis, OA_TEXT(x->shape));
    }
  }
  return oa_new(ctx, x->dtype, shape);
}

oa_matrix *oa_pad(oa_context *ctx, oa_matrix *x, oa_padding padding, oa_value number) {
  oa_matrix *y = new_padded(ctx, x, &padding), *inside = y;
  for (int axis = 0; y && axis < y->shape.rank; axis++) {
    int64_t start = padding.before[axis], length = x->shape.size[axis];
    oa_fill(ctx, oa_alias_range(ctx, inside, axis, 0, start), number);
    oa_fill(ctx, oa_alias_range(ctx, inside, axis, start + length, padding.after[axis]), number);
    inside = oa_alias_range(ctx, inside, axis, start, length);
  }
  oa_copy_into(ctx, inside, x);
  return oa_track_differentiable(ctx, pad_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(padding));
}

// The other modes fill each border with elements from inside. Axis by axis, the part that is done grows by the borders
// of that axis, so a corner is the border of a border.
typedef enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR } border_mode;

typedef struct {
  border_mode mode;
  oa_padding padding;
} border_memo;

// A view of `padded` without the borders of the axes from `first_axis` on.
static oa_matrix *without_borders(oa_context *ctx, oa_matrix *padded, const oa_padding *padding, int first_axis) {
  for (int axis = first_axis; padded && axis < padded->shape.rank; axis++) {
    int64_t before = padding->before[axis];
    padded = oa_alias_range(ctx, padded, axis, before, oa_size(padded, axis) - before - padding->after[axis]);
  }
  return padded;
}

// Fills `border` from `source`, or else adds it to `source`, which may have size 1 along the axis.
static void pass_between(oa_context *ctx, oa_matrix *border, oa_matrix *source, bool sums_back) {
  if (!sums_back) {
    oa_copy_into(ctx, border, source);
  } else if (!oa_failed(ctx)) {
    if (!oa_same_shape(&border->shape, &source->shape)) border = oa_sum_to(ctx, border, source->shape);
    oa_evaluate_into(ctx, source, oa_formula_add, oa_of(source), oa_of(border), oa_nil());
  }
}

// Does that for one border of an axis of `padded`, and the elements that it repeats.
static void pass_border(oa_context *ctx, oa_matrix *padded, const border_memo *memo, int axis, bool after,
                        bool sums_back) {
  enum { NARROW = 4 }; // rows of so few elements are slower than a launch for each column
  int64_t width = after ? memo->padding.after[axis] : memo->padding.before[axis];
  int64_t start = memo->padding.before[axis], end = oa_size(padded, axis) - memo->padding.after[axis];
  // Position i of the border repeats position origin + i * step.
  int64_t step = memo->mode == REFLECT ? -1 : memo->mode == CIRCULAR;
  int64_t origin = memo->mode == REFLECT     ? (after ? end - 2 : start + width)
                   : memo->mode == REPLICATE ? (after ? end - 1 : start)
                                             : (after ? start : end - width);
  int64_t piece = axis == padded->shape.rank - 1 && width <= NARROW ? 1 : width;
  for (int64_t i = 0; i < width; i += piece) {
    oa_matrix *done = without_borders(ctx, padded, &memo->padding, axis + 1);
    oa_matrix *source = oa_alias_range(ctx, done, axis, origin + i * step, 1);
    if (!source) return;
    if (step != 0) source->shape.size[axis] = piece, source->stride[axis] *= step;
    pass_between(ctx, oa_alias_range(ctx, done, axis, (after ? end : 0) + i, piece), source, sums_back);
  }
}

// Repeating elements and summing the repeats back are each other's gradient.
static oa_gradient_rule sum_borders_back, repeat_borders_again;

static oa_matrix *with_borders(oa_context *ctx, oa_matrix *x, const border_memo *memo) {
  oa_matrix *y = new_padded(ctx, x, &memo->padding);
  oa_copy_into(ctx, without_borders(ctx, y, &memo->padding, 0), x);
  for (int side = 0; y && side < 2 * y->shape.rank; side++) pass_border(ctx, y, memo, side / 2, side % 2, false);
  return oa_track_differentiable(ctx, sum_borders_back, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(*memo));
}

static void sum_borders_back(oa_context *ctx, const oa_backward *pass) {
  const border_memo *memo = pass->params;
  oa_matrix *dy = pass->dy[0], *sums = oa_cast(ctx, oa_alias(ctx, dy), oa_widened(dy->dtype));
  for (int side = 2 * dy->shape.rank - 1; sums && side >= 0; side--)
    pass_border(ctx, sums, memo, side / 2, side % 2, true);
  oa_matrix *dx = oa_alias(ctx, without_borders(ctx, sums, &memo->padding, 0));
  pass->dx[0] =
      oa_track_differentiable(ctx, repeat_borders_again, OA_LIST(dx), OA_LIST(dy), OA_NO_MATRICES, OA_PARAMS(*memo));
}

static void repeat_borders_again(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = with_borders(ctx, pass->dy[0], pass->params);
}

static bool read_width(oa_context *ctx, oa_value given, int64_t *width) {
  return oa_expect_integer(ctx, given, "a width", width) && oa_expect_at_least(ctx, "a width", *width, 0);
}

// Reads one integer, or an array with an integer or {before, after} for each of the axes.
static bool read_padding(oa_context *ctx, oa_value widths, int axes, oa_padding *padding) {
  *padding = (oa_padding){{0}, {0}};
  bool listed = widths.type == OA_TABLE;
  if (listed && !OA_CHECK(ctx, widths.table->item_count == axes && widths.table->field_count == 0,
                          "the widths must be one integer, or an array of %d, one per axis", axes)) {
    return false;
  }
  for (int axis = 0; axis < axes; axis++) {
    oa_value entry = listed ? widths.table->items[axis] : widths;
    const oa_table *sides = entry.type == OA_TABLE ? entry.table : NULL;
    if (!OA_CHECK(ctx, !sides || (sides->item_count == 2 && sides->field_count == 0),
                  "the widths of axis %d must be an integer or {before, after}", axis) ||
        !read_width(ctx, sides ? sides->items[0] : entry, &padding->before[axis]) ||
        !read_width(ctx, sides ? sides->items[1] : entry, &padding->after[axis])) {
      return false;
    }
  }
  return true;
}

static oa_value pad(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int mode = oa_read_choice(ctx, "mode", args[3], OA_CHOICES("constant", "reflect", "replicate", "circular"));
  if (mode < 0) return oa_nil();
  border_memo memo = {.mode = (border_mode)mode};
  if (!read_padding(ctx, args[1], x->shape.rank, &memo.padding)) return oa_nil();
  if (memo.mode == CONSTANT) return oa_of(oa_pad(ctx, x, memo.padding, oa_adopt(ctx, args[2], x->dtype)));
  if (args[2].number != 0) return OA_REFUSE(ctx, "mode '%s' takes no value, got %g", args[3].text, args[2].number);
  for (int axis = 0; axis < x->shape.rank; axis++) {
    int64_t width = oa_max(memo.padding.before[axis], memo.padding.after[axis]);
    bool paired = args[1].type == OA_TABLE && args[1].table->items[axis].type == OA_TABLE;
    if (width > 0 && !paired && axis < oa_min(x->shape.rank - 2, 2)) {
      return OA_REFUSE(ctx,
                       "this would pad axis %d of shape %s, a batch or channels. The widths go by axis, as in "
                       "{0, 0, {top, bottom}, {left, right}}; if you mean that axis, give it {before, after}",
                       axis, OA_TEXT(x->shape));
    }
    int64_t needed = memo.mode == REPLICATE ? 1 : width, size = oa_size(x, axis) - (memo.mode == REFLECT);
    if (width > 0 && size < needed) {
      return OA_REFUSE(ctx, "axis %d of shape %s is too short for a width of %" PRId64 " in mode '%s'", axis,
                       OA_TEXT(x->shape), width, args[3].text);
    }
  }
  return oa_of(with_borders(ctx, x, &memo));
}

static int64_t clamped(int64_t value, int64_t lowest, int64_t highest) {
  return oa_max(lowest, oa_min(value, highest));
}

oa_matrix *oa_alias_diagonal(oa_context *ctx, const oa_matrix *x, int64_t offset) {
  oa_matrix *view = oa_alias(ctx, x);
  if (!view) return NULL;
  int row_axis = --view->shape.rank - 1, column_axis = row_axis + 1;
  offset = clamped(offset, -oa_size(x, -2), oa_size(x, -1));
  int64_t row = oa_max(-offset, 0), column = oa_max(offset, 0);
  view->shape.size[row_axis] = oa_min(oa_size(x, -2) - row, oa_size(x, -1) - column);
  view->stride[row_axis] += x->stride[column_axis];
  if (oa_elements(view) > 0) view->offset += row * x->stride[row_axis] + column * x->stride[column_axis];
  return view;
}

// Taking a diagonal and surrounding it with zeros are each other's gradient.
static oa_gradient_rule diag_gradient;

static oa_matrix *copy_of_diagonal(oa_context *ctx, oa_matrix *x, int64_t offset) {
  oa_matrix *y = oa_copy(ctx, oa_alias_diagonal(ctx, x, offset));
  return oa_track_differentiable(ctx, diag_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(offset));
}

static oa_matrix *zeros_with_diagonal(oa_context *ctx, oa_shape shape, oa_matrix *diagonal, int64_t offset) {
  oa_matrix *y = oa_zeros(ctx, diagonal->dtype, shape);
  oa_copy_into(ctx, oa_alias_diagonal(ctx, y, offset), diagonal);
  return oa_track_differentiable(ctx, diag_gradient, OA_LIST(y), OA_LIST(diagonal), OA_NO_MATRICES, OA_PARAMS(offset));
}

static void diag_gradient(oa_context *ctx, const oa_backward *pass) {
  int64_t offset = *(const int64_t *)pass->params;
  oa_shape shape = pass->inputs[0].shape;
  oa_matrix *dy = pass->dy[0];
  pass->dx[0] =
      shape.rank < dy->shape.rank ? copy_of_diagonal(ctx, dy, offset) : zeros_with_diagonal(ctx, shape, dy, offset);
}

static oa_value diag(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t offset = clamped(args[1].integer, -INT64_MAX / 2, INT64_MAX / 2);
  int64_t side = oa_size(x, 0) + imaxabs(offset);
  return oa_of(x->shape.rank == 1 ? zeros_with_diagonal(ctx, OA_SHAPE(side, side), x, offset)
                                  : oa_note_copy(copy_of_diagonal(ctx, x, offset), x));
}

static oa_value fill_diagonal(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  if (!oa_expect_rank(ctx, "x", x, 2, OA_MAX_RANK)) return oa_nil();
  // Tracked, so that the write is refused if `x` needs a gradient.
  oa_matrix *target = oa_track_unchanged(ctx, oa_alias_diagonal(ctx, x, args[2].integer), x);
  if (oa_expect_unstretched(ctx, x)) oa_update(ctx, oa_formula_copy, target, oa_storable(ctx, args[1], x->dtype));
  return oa_nil();
}

// bool [rows, columns]: whether -below <= j - i <= above. That depends on j - i alone, so the rows are overlapping
// views of one line, whose element rows + j - i serves position (i, j).
static oa_matrix *band_mask(oa_context *ctx, int64_t rows, int64_t columns, int64_t below, int64_t above) {
  int64_t first = rows - clamped(below, -columns, rows), last = rows + clamped(above, -rows, columns - 1);
  oa_matrix *line = oa_zeros(ctx, OA_BOOL, OA_SHAPE(rows + columns)), *mask = oa_alias(ctx, line);
  oa_fill(ctx, oa_alias_range(ctx, line, 0, first, oa_max(last + 1 - first, 0)), oa_integer(1));
  if (!mask) return NULL;
  mask->shape = OA_SHAPE(rows, columns);
  mask->offset = rows;
  mask->stride[0] = -1;
  mask->stride[1] = 1;
  return mask;
}

static oa_value keep_band(oa_context *ctx, const char *name, oa_matrix *x, int64_t below, int64_t above,
                          oa_value outside) {
  if (!oa_expect_rank(ctx, name, x, 2, OA_MAX_RANK)) return oa_nil();
  if (oa_elements(x) == 0) return oa_of(oa_copy(ctx, x));
  oa_matrix *mask = band_mask(ctx, oa_size(x, -2), oa_size(x, -1), below, above);
  return oa_of(oa_where(ctx, mask, oa_of(x), oa_convert(outside, x->dtype), x->dtype));
}

static oa_value band(oa_context *ctx, const oa_value *args) {
  int64_t below = args[1].type == OA_NIL ? INT64_MAX : args[1].integer;
  int64_t above = args[2].type == OA_NIL ? INT64_MAX : args[2].integer;
  return keep_band(ctx, "x", args[0].matrix, below, above, oa_integer(0));
}

enum { LOWER, UPPER };

static oa_value triangle(oa_context *ctx, const oa_value *args) {
  int64_t diagonal = oa_max(args[1].integer, -INT64_MAX);
  bool upper = ctx->frame.variant == UPPER;
  return keep_band(ctx, "x", args[0].matrix, upper ? -diagonal : INT64_MAX, upper ? INT64_MAX : diagonal,
                   oa_integer(0));
}

static oa_value lower_triangle(oa_context *ctx, const char *name, oa_matrix *x, double outside) {
  if (!oa_expect_rank(ctx, name, x, 2, OA_MAX_RANK)) return oa_nil();
  oa_expect_at_least(ctx, "each of the last two sizes", oa_min(oa_size(x, -2), oa_size(x, -1)), 1);
  return keep_band(ctx, name, x, INT64_MAX, 0, oa_number(outside));
}

static oa_value causal_mask(oa_context *ctx, const oa_value *args) {
  const double masked = -1e9;
  oa_matrix *scores = oa_matrix_in(args[0]);
  int64_t side;
  if (scores ? !oa_is_float(scores->dtype) : !oa_whole_number(args[0], &side)) {
    return OA_REFUSE(ctx, "scores must be a float matrix or an integer, got %s", OA_DESCRIBE(args[0]));
  }
  if (!scores && oa_expect_at_least(ctx, "S", side, 1) && oa_check_shape(ctx, &OA_SHAPE(side, side))) {
    scores = oa_alias_broadcast(ctx, oa_zeros(ctx, OA_F32, OA_SHAPE(1)), OA_SHAPE(side, side));
  }
  return lower_triangle(ctx, "scores", scores, masked);
}

static oa_value causal_mask_backward(oa_context *ctx, const oa_value *args) {
  return lower_triangle(ctx, "dy", args[0].matrix, 0);
}

#define X OA_ARG(OPERAND, x)

const oa_op oa_structure_ops[] = {
    OA_OP("pad", pad, 0, 0,
          "Surrounds x with a value, or with its own elements. widths is one integer, or for each axis an integer or "
          "{before, after}. mode is 'constant', 'reflect', 'replicate' or 'circular'.",
          X, OA_ARG(ANY, widths), OA_NUMBER_OR(value, 0), OA_STRING_OR(mode, "constant")),
    OA_OP("diag", diag, 0, 0,
          "A copy of a diagonal, or a square with a vector on one. [..., R, C] gives [..., D], and [D] a square; "
          "offset is the column less the row.",
          X, OA_INTEGER_OR(offset, 0)),
    OA_OP("fillDiagonal", fill_diagonal, 0, 0, "Writes a value over a diagonal.", X, OA_ARG(SOURCE, value),
          OA_INTEGER_OR(offset, 0)),
    OA_OP("band", band, 0, 0, "A copy with zeros outside a band of diagonals. band(x, nil, 0) is the lower triangle.",
          X, OA_OPTIONAL(INTEGER, below), OA_OPTIONAL(INTEGER, above)),
    OA_OP("tril", triangle, LOWER, 0, "The lower triangle: a copy with zeros above a diagonal.", X,
          OA_INTEGER_OR(diagonal, 0)),
    OA_OP("triu", triangle, UPPER, 0, "The upper triangle: a copy with zeros below a diagonal.", X,
          OA_INTEGER_OR(diagonal, 0)),
    OA_OP("causalMask", causal_mask, 0, 0, "Scores with -1e9 above the diagonal; for a size, such a square of zeros.",
          OA_ARG(OPERAND_OR_NUMBER, scores)),
    OA_OP("causalMaskBwd", causal_mask_backward, 0, OA_NO_GRADIENT, "The gradient of causalMask.", OA_ARG(FLOAT, dy)),
    {0},
};
