// Sliding windows, and the ops that copy them out of an image and add them back.
#include "core/ops/windows.h"

// Any padded axis is shorter, so that sums of a few positions cannot overflow.
#define LONGEST_AXIS 0x1p60

// The part of an argument that is about one axis.
static oa_value entry_for(oa_context *ctx, const char *name, oa_value value, int axis, int axes) {
  if (value.type != OA_TABLE) return value;
  const oa_table *table = value.table;
  if (table->item_count == axes && table->field_count == 0 && table->items[axis].type != OA_NIL)
    return table->items[axis];
  return OA_REFUSE(ctx, "%s must be an integer or an array of %d, got %d entries", name, axes,
                   table->item_count + table->field_count);
}

// Nil stands for the lowest value.
static int64_t read_entry(oa_context *ctx, const char *name, oa_value value, int axis, int axes, int64_t lowest) {
  int64_t integer = lowest;
  value = entry_for(ctx, name, value, axis, axes);
  if (value.type != OA_NIL) oa_expect_integer(ctx, value, name, &integer);
  return oa_expect_at_least(ctx, name, integer, lowest) ? integer : lowest;
}

oa_padded_window oa_read_window(oa_context *ctx, int axes, oa_value kernel, oa_value stride, oa_value dilation,
                                oa_value padding) {
  oa_window_axis read[2] = {{1, 1, 1, 0}, {1, 1, 1, 0}};
  int64_t after[2] = {0, 0};
  for (int axis = 0, slot = 2 - axes; axis < axes; axis++, slot++) {
    oa_value widths = entry_for(ctx, "the padding", padding, axis, axes);
    read[slot].taps = read_entry(ctx, "the kernel size", kernel, axis, axes, 1);
    read[slot].stride = read_entry(ctx, "the stride", stride, axis, axes, 1);
    read[slot].dilation = read_entry(ctx, "the dilation", dilation, axis, axes, 1);
    read[slot].before = read_entry(ctx, "the padding", widths, 0, 2, 0);
    after[slot] = read_entry(ctx, "the padding", widths, 1, 2, 0);
  }
  return (oa_padded_window){{.down = read[0], .across = read[1]}, after[0], after[1], false};
}

static int64_t count_windows(oa_context *ctx, oa_window_axis *axis, int64_t length, int64_t after, bool ceil_mode) {
  if (oa_failed(ctx) || !OA_CHECK(ctx, (double)length + (double)axis->before + (double)after < LONGEST_AXIS,
                                  "a padding of %" PRId64 " is too large", oa_max(axis->before, after))) {
    return 1;
  }
  int64_t padded = length + axis->before + after;
  int64_t room = padded + (ceil_mode ? oa_min(axis->stride - 1, (int64_t)LONGEST_AXIS) : 0);
  if (!OA_CHECK(ctx, padded > 0 && axis->taps - 1 <= (room - 1) / axis->dilation,
                "a kernel of size %" PRId64 " and dilation %" PRId64 " does not fit an axis of size %" PRId64
                " (%" PRId64 " with its padding)",
                axis->taps, axis->dilation, length, padded)) {
    return 1;
  }
  axis->dilation = axis->taps > 1 ? axis->dilation : 1;
  int64_t count = (room - oa_window_span(axis)) / axis->stride + 1;
  if (ceil_mode && (count - 1) * axis->stride >= axis->before + length) count--;
  axis->stride = oa_min(axis->stride, padded);
  return count;
}

oa_shape oa_place_windows(oa_context *ctx, oa_padded_window *padded, oa_shape images) {
  images.size[2] = count_windows(ctx, &padded->window.down, images.size[2], padded->below, padded->ceil_mode);
  images.size[3] = count_windows(ctx, &padded->window.across, images.size[3], padded->right, padded->ceil_mode);
  oa_check_shape(ctx, &images);
  return images;
}

oa_shape oa_image_shape(oa_shape shape) {
  return shape.rank == 3 ? OA_SHAPE(shape.size[0], shape.size[1], 1, shape.size[2]) : shape;
}

bool oa_expect_images(oa_context *ctx, const char *name, const oa_shape *shape, int rank) {
  bool valid = shape->rank == rank;
  for (int axis = 0; axis < shape->rank; axis++) valid = valid && shape->size[axis] >= (axis > 0);
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, valid, "%s must have shape %s, with only N allowed to be 0, got %s", name,
                  rank == 3 ? "[N, C, L]" : "[N, C, H, W]", OA_TEXT(*shape)) &&
         oa_check_shape(ctx, shape);
}

// Every window of a pool needs a tap inside the image.
static void check_pool_axis(oa_context *ctx, const oa_window_axis *axis, int64_t after, int64_t length) {
  int64_t padding = oa_max(axis->before, after);
  if (padding >= axis->taps)
    oa_fail(ctx, "the padding, %" PRId64 ", must be below the kernel size, %" PRId64, padding, axis->taps);
  if (axis->before > 0 && axis->dilation > length) {
    oa_fail(ctx, "from the padding, a dilation of %" PRId64 " steps over an axis of size %" PRId64, axis->dilation,
            length);
  }
}

oa_shape oa_read_pool(oa_context *ctx, const oa_matrix *x, int rank, const oa_value *args, oa_value dilation,
                      bool ceil_mode, oa_padded_window *padded) {
  *padded = oa_read_window(ctx, rank - 2, args[0], args[args[1].type == OA_NIL ? 0 : 1], dilation, args[2]);
  padded->ceil_mode = ceil_mode;
  oa_expect_images(ctx, "x", &x->shape, rank);
  oa_shape images = oa_image_shape(x->shape);
  check_pool_axis(ctx, &padded->window.down, padded->below, images.size[2]);
  check_pool_axis(ctx, &padded->window.across, padded->right, images.size[3]);
  return oa_place_windows(ctx, padded, images);
}

// Unfolding

typedef struct {
  oa_padded_window padded;
  oa_shape images; // [N, C, H, W]
  oa_shape taps;   // [N, C, Kh, Kw, windows down, windows across]
} unfolding;

static bool plan_unfolding(oa_context *ctx, unfolding *plan, oa_padded_window padded, oa_shape shape) {
  oa_shape images = oa_image_shape(shape);
  if (oa_failed(ctx) || !oa_check_shape(ctx, &images)) return false;
  oa_shape placed = oa_place_windows(ctx, &padded, images);
  *plan = (unfolding){padded, images,
                      OA_SHAPE(placed.size[0], placed.size[1], padded.window.down.taps, padded.window.across.taps,
                               placed.size[2], placed.size[3])};
  return !oa_failed(ctx) && oa_check_shape(ctx, &plan->taps);
}

// [N, C * taps, windows].
static oa_shape column_shape(const unfolding *plan) {
  return OA_SHAPE(plan->taps.size[0], oa_shape_product(&plan->taps, 1, 4), oa_shape_product(&plan->taps, 4, 6));
}

static oa_matrix *padded_zeros(oa_context *ctx, const unfolding *plan, oa_dtype dtype) {
  oa_shape shape = plan->images;
  shape.size[2] += plan->padded.window.down.before + plan->padded.below;
  shape.size[3] += plan->padded.window.across.before + plan->padded.right;
  return oa_zeros(ctx, dtype, shape);
}

static oa_matrix *inside_padding(oa_context *ctx, const unfolding *plan, const oa_matrix *padded) {
  oa_matrix *rows = oa_alias_range(ctx, padded, 2, plan->padded.window.down.before, plan->images.size[2]);
  return oa_alias_range(ctx, rows, 3, plan->padded.window.across.before, plan->images.size[3]);
}

// A view in which the taps of different windows overlap.
static oa_matrix *taps_of(oa_context *ctx, const unfolding *plan, const oa_matrix *padded) {
  oa_matrix *view = oa_alias(ctx, padded);
  if (!view) return NULL;
  const oa_window *window = &plan->padded.window;
  view->shape = plan->taps;
  view->stride[2] = window->down.dilation * padded->stride[2];
  view->stride[3] = window->across.dilation;
  view->stride[4] = window->down.stride * padded->stride[2];
  view->stride[5] = window->across.stride;
  return view;
}

static oa_matrix *copy_windows(oa_context *ctx, const unfolding *plan, oa_matrix *x) {
  oa_matrix *padded = padded_zeros(ctx, plan, x->dtype);
  oa_copy_into(ctx, inside_padding(ctx, plan, padded), oa_regroup(ctx, oa_alias(ctx, x), plan->images));
  return oa_regroup(ctx, oa_copy(ctx, taps_of(ctx, plan, padded)), column_shape(plan));
}

// One tap of every window, like every tap of one window, touches no position twice. Each axis loops over the fewer.
static oa_matrix *add_windows(oa_context *ctx, const unfolding *plan, oa_matrix *columns) {
  oa_matrix *padded = padded_zeros(ctx, plan, oa_widened(columns->dtype));
  oa_matrix *sums = taps_of(ctx, plan, padded), *terms = oa_regroup(ctx, oa_alias(ctx, columns), plan->taps);
  const int64_t *size = plan->taps.size;
  int down = size[2] <= size[4] ? 2 : 4, across = size[3] <= size[5] ? 3 : 5;
  for (int64_t step = 0; step < size[down] * size[across] && !oa_failed(ctx) && oa_elements(sums) > 0; step++) {
    oa_frame enclosing = ctx->frame;
    int64_t i = step / size[across], j = step % size[across];
    oa_matrix *sum = oa_alias_range(ctx, oa_alias_range(ctx, sums, down, i, 1), across, j, 1);
    oa_matrix *term = oa_alias_range(ctx, oa_alias_range(ctx, terms, down, i, 1), across, j, 1);
    oa_evaluate_into(ctx, sum, oa_formula_add, oa_of(sum), oa_of(term), oa_nil());
    oa_leave(ctx, enclosing);
  }
  return oa_cast(ctx, inside_padding(ctx, plan, padded), columns->dtype);
}

// Each of the two is linear, and the other's gradient.
static oa_gradient_rule unfold_gradient, fold_gradient;

static oa_matrix *unfolded(oa_context *ctx, const unfolding *plan, oa_matrix *x) {
  return oa_track_differentiable(ctx, unfold_gradient, OA_LIST(copy_windows(ctx, plan, x)), OA_LIST(x), OA_NO_MATRICES,
                                 OA_PARAMS(*plan));
}

static oa_matrix *folded(oa_context *ctx, const unfolding *plan, oa_matrix *columns) {
  return oa_track_differentiable(ctx, fold_gradient, OA_LIST(add_windows(ctx, plan, columns)), OA_LIST(columns),
                                 OA_NO_MATRICES, OA_PARAMS(*plan));
}

static void unfold_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = folded(ctx, pass->params, pass->dy[0]);
}

static void fold_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = unfolded(ctx, pass->params, pass->dy[0]);
}

static oa_matrix *unfold_images(oa_context *ctx, oa_matrix *x, oa_padded_window padded) {
  unfolding plan;
  return plan_unfolding(ctx, &plan, padded, x->shape) ? unfolded(ctx, &plan, x) : NULL;
}

// From the arguments (kernel, stride, dilation, padding). Gives the number of axes, or 0 after an error.
static int read_unfolding(oa_context *ctx, const oa_value *args, oa_padded_window *padded) {
  int axes = args[0].table->item_count;
  if (!OA_CHECK(ctx, axes == 1 || axes == 2, "kernel must have 1 or 2 sizes, got %d", axes)) return 0;
  *padded = oa_read_window(ctx, axes, args[0], args[1], args[2], args[3]);
  return oa_failed(ctx) ? 0 : axes;
}

static oa_value unfold(oa_context *ctx, const oa_value *args) {
  oa_padded_window padded;
  int axes = read_unfolding(ctx, args + 1, &padded);
  if (axes == 0 || !oa_expect_rank(ctx, "x", args[0].matrix, axes + 2, axes + 2)) return oa_nil();
  return oa_of(unfold_images(ctx, args[0].matrix, padded));
}

static oa_value fold(oa_context *ctx, const oa_value *args) {
  oa_matrix *columns = args[0].matrix;
  const oa_shape *size = args[1].shape;
  oa_padded_window padded;
  int axes = read_unfolding(ctx, args + 2, &padded);
  if (axes == 0 || !oa_expect_rank(ctx, "columns", columns, 3, 3)) return oa_nil();
  if (size->rank != axes) return OA_REFUSE(ctx, "size has %d entries, but kernel has %d", size->rank, axes);
  int64_t channels = oa_size(columns, 1) / padded.window.down.taps / padded.window.across.taps;
  oa_shape shape = {axes + 2, {oa_size(columns, 0), channels, size->size[0], size->size[axes - 1]}};
  unfolding plan;
  if (!plan_unfolding(ctx, &plan, padded, shape)) return oa_nil();
  oa_shape expected = column_shape(&plan);
  if (!oa_same_shape(&columns->shape, &expected)) {
    return OA_REFUSE(ctx, "columns must have shape [N, C * %" PRId64 ", %" PRId64 "], got %s",
                     oa_shape_product(&plan.taps, 2, 4), expected.size[2], OA_TEXT(columns->shape));
  }
  return oa_of(oa_regroup(ctx, folded(ctx, &plan, columns), shape));
}

static oa_value sequence_to_columns(oa_context *ctx, const oa_value *args) {
  oa_expect_images(ctx, "x", &args[0].matrix->shape, 3);
  oa_matrix *columns = unfold_images(ctx, args[0].matrix, oa_read_window(ctx, 1, args[1], args[2], args[4], args[3]));
  return oa_of(oa_as_rows(ctx, oa_transposed(ctx, columns)));
}

static oa_value columns_to_sequence(oa_context *ctx, const oa_value *args) {
  oa_shape shape = OA_SHAPE(args[1].integer, args[2].integer, args[3].integer);
  unfolding plan;
  oa_expect_images(ctx, "the result", &shape, 3);
  if (!plan_unfolding(ctx, &plan, oa_read_window(ctx, 1, args[4], args[5], args[7], args[6]), shape)) return oa_nil();
  int64_t width = column_shape(&plan).size[1], windows = column_shape(&plan).size[2];
  if (args[8].integer != windows)
    return OA_REFUSE(ctx, "outL must be %" PRId64 ", got %" PRId64, windows, args[8].integer);
  oa_expect_shape(ctx, "cols", args[0].matrix, OA_SHAPE(shape.size[0] * windows, width));
  oa_matrix *columns = oa_transposed(ctx, oa_regroup(ctx, args[0].matrix, OA_SHAPE(shape.size[0], windows, width)));
  return oa_of(columns ? oa_regroup(ctx, add_windows(ctx, &plan, columns), shape) : NULL);
}

#define WINDOW OA_ARG(TABLE, kernel), OA_SIZES_OR(stride, 1), OA_SIZES_OR(dilation, 1), OA_SIZES_OR(padding, 0)
#define STEPS OA_ARG(INTEGER, K), OA_ARG(INTEGER, s), OA_ARG(INTEGER, p)

const oa_op oa_windows_ops[] = {
    OA_OP("unfold", unfold, 0, 0,
          "Every window of x as a column. [N, C, W] or [N, C, H, W] gives [N, C * K, L], for K taps and L windows.",
          OA_ARG(OPERAND, x), WINDOW),
    OA_OP("fold", fold, 0, 0,
          "Adds columns back at the positions that unfold reads. [N, C * K, L] gives [N, C, W] or [N, C, H, W], as "
          "size says.",
          OA_ARG(OPERAND, columns), OA_ARG(SHAPE, size), WINDOW),
    OA_OP("im2Col1d", sequence_to_columns, 0, 0,
          "Every window of the sequences x as a row. [N, C, L] gives [N * L', C * K].", OA_ARG(FLOAT, x), STEPS,
          OA_INTEGER_OR(d, 1)),
    OA_OP("col2Im1d", columns_to_sequence, 0, OA_NO_GRADIENT, "The gradient of im2Col1d.", OA_ARG(FLOAT, cols),
          OA_ARG(INTEGER, N), OA_ARG(INTEGER, C), OA_ARG(INTEGER, L), STEPS, OA_ARG(INTEGER, d), OA_ARG(INTEGER, outL)),
    {0},
};
