// Sorting, and what follows from the order: the largest few elements, medians and quantiles.
#include <math.h>

#include "core/observer.h"
#include "core/ops/axes.h"

static oa_matrix *run_sort(oa_context *ctx, oa_matrix *x, int axis, int64_t count, oa_sort_params params) {
  if (oa_failed(ctx)) return NULL;
  if (oa_size(x, axis) > INT32_MAX) return oa_fail(ctx, "shape %s has positions beyond i32", OA_TEXT(x->shape));
  int last = x->shape.rank - 1;
  oa_matrix *swapped = oa_alias_swapped(ctx, x, axis, last), *rows = oa_as_rows(ctx, swapped);
  if (!rows) return NULL;
  oa_matrix *order = oa_new(ctx, OA_I32, OA_SHAPE(oa_size(rows, 0), count));
  oa_run(ctx, oa_kernel_sort, OA_LIST(order), OA_LIST(rows), OA_PARAMS(params));
  return oa_dense(
      ctx, oa_alias_swapped(ctx, oa_regroup(ctx, order, oa_shape_with(swapped->shape, last, count)), axis, last));
}

oa_matrix *oa_sort_order(oa_context *ctx, oa_matrix *x, int axis, int64_t count, bool descending) {
  return run_sort(ctx, x, axis, count, (oa_sort_params){.descending = descending});
}

static oa_matrix *taken(oa_context *ctx, oa_matrix *x, oa_matrix *positions, int axis) {
  return oa_gather(ctx, x, positions, axis, (oa_index_params){0});
}

static oa_value first_in_order(oa_context *ctx, oa_matrix *x, int64_t dim, int64_t count, bool descending) {
  int axis = oa_resolve_axis(ctx, dim, x->shape.rank);
  if (!oa_expect_at_least(ctx, "k", count, 0)) return oa_nil();
  oa_matrix *order = oa_sort_order(ctx, x, axis, oa_min(count, oa_size(x, axis)), descending);
  oa_matrix *values = taken(ctx, x, order, axis);
  return OA_FIELDS(ctx, {"values", oa_of(values)}, {"indices", oa_of(order)});
}

static oa_value top_k(oa_context *ctx, const oa_value *args) {
  return first_in_order(ctx, args[0].matrix, args[2].integer, args[1].integer, true);
}

static oa_value sort(oa_context *ctx, const oa_value *args) {
  return first_in_order(ctx, args[0].matrix, args[1].integer, INT64_MAX, args[2].boolean);
}

static oa_value argsort(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int axis = oa_resolve_axis(ctx, args[1].integer, x->shape.rank);
  return oa_of(axis < 0 ? NULL : oa_sort_order(ctx, x, axis, oa_size(x, axis), args[2].boolean));
}

// The arguments `axis` and `keepDims` of a statistic of the order. Gives `x` as [outer, length, inner], where no axis
// stands for all elements, and the shape of a result.
static oa_matrix *read_rows(oa_context *ctx, oa_matrix *x, const oa_value *args, oa_shape *result) {
  bool whole = args[0].type == OA_NIL, keeps_axes = args[1].boolean;
  int axis = whole ? 0 : oa_resolve_axis(ctx, args[0].integer, x->shape.rank);
  if (axis < 0) return NULL;
  oa_shape parts = whole ? OA_SHAPE(1, oa_elements(x), 1) : oa_shape_around(&x->shape, axis);
  if (parts.size[1] == 0) return oa_fail(ctx, "shape %s has no elements to reduce", OA_TEXT(x->shape));
  *result = keeps_axes ? oa_reduced_shape(x->shape, whole ? OA_ALL_AXES(x) : 1U << axis)
            : whole    ? OA_SHAPE(1)
                       : oa_shape_without(x->shape, axis);
  return oa_reshape(ctx, x, parts);
}

// `positions` along the middle axis of `rows`, except that a row with a NaN gets the position of its first one.
static oa_matrix *unless_nan(oa_context *ctx, oa_matrix *rows, oa_matrix *positions) {
  if (!rows || !oa_is_float(rows->dtype)) return positions;
  oa_matrix *top = oa_reduce(ctx, OA_POSITION_OF_MAXIMUM, rows, 1U << 1);
  oa_value largest = oa_of(taken(ctx, oa_alias(ctx, rows), top, 1));
  return oa_where(ctx, oa_compare(ctx, oa_formula_isnan, largest, oa_nil(), OA_BOOL), oa_of(top), oa_of(positions),
                  OA_I32);
}

// The elements that equal the median of all share its gradient.
static void shared_median_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *hits = oa_binary(ctx, oa_formula_isExtreme, pass->saved[0], pass->saved[1]);
  oa_matrix *share = oa_binary(ctx, oa_formula_div, pass->dy[0], oa_reduce(ctx, OA_SUM, hits, 1U << 1));
  pass->dx[0] = oa_where(ctx, hits, oa_of(share), oa_integer(0), pass->dy[0]->dtype);
}

static oa_value median(oa_context *ctx, const oa_value *args) {
  oa_shape shape = {0};
  oa_matrix *rows = read_rows(ctx, args[0].matrix, args + 1, &shape);
  if (!rows) return oa_nil();
  oa_sort_params middle = {.skipped = (oa_size(rows, 1) - 1) / 2};
  oa_matrix *positions = unless_nan(ctx, rows, run_sort(ctx, rows, 1, 1, middle));
  if (args[1].type != OA_NIL) {
    oa_matrix *values = oa_regroup(ctx, taken(ctx, rows, positions, 1), shape);
    return OA_FIELDS(ctx, {"values", oa_of(values)}, {"indices", oa_of(oa_regroup(ctx, positions, shape))});
  }
  oa_matrix *y = taken(ctx, oa_alias(ctx, rows), positions, 1);
  y = oa_track_differentiable(ctx, shared_median_gradient, OA_LIST(y), OA_LIST(rows), OA_LIST(rows, y), OA_NO_PARAMS);
  return oa_of(oa_regroup(ctx, y, shape));
}

typedef enum { LINEAR, LOWER, HIGHER, NEAREST, MIDPOINT } interpolation;

// The fractional rank of the quantile q among `length` elements. For a `single` q it is rounded to f32 too, so that 0.1
// of 10 is still 1.
static double rank_of(double q, int64_t length, interpolation method, bool single) {
  double last = (double)(length - 1), rank = single ? fmin((float)(q * last), last) : q * last, below = floor(rank),
         above = ceil(rank);
  const double ranks[] = {rank, below, above, nearbyint(rank), (below + above) / 2};
  return ranks[method];
}

// [outer, Q, inner]: the elements of `rows` that have the Q ranks.
static oa_matrix *ranked(oa_context *ctx, oa_matrix *rows, oa_matrix *order, const int32_t *ranks, int count) {
  oa_matrix *positions = taken(ctx, order, oa_upload(ctx, OA_I32, OA_SHAPE(1, count, 1), ranks), 1);
  return taken(ctx, rows, unless_nan(ctx, rows, positions), 1);
}

// Each quantile is near + weight * (far - near), from the nearer of its two neighbours. The weight is then at most a
// half, and is multiplied in first, so that the difference cannot overflow.
static oa_matrix *quantiles_of(oa_context *ctx, oa_matrix *rows, const oa_table *qs, interpolation method,
                               bool single) {
  int count = qs->item_count;
  int32_t *near = oa_scratch(ctx, 2 * (size_t)count, sizeof *near);
  void *weights = oa_scratch(ctx, (size_t)count, sizeof(double));
  if (oa_failed(ctx)) return NULL;
  int32_t *far = near + count;
  int64_t length = oa_min(oa_size(rows, 1), INT32_MAX), needed = 1;
  for (int i = 0; i < count; i++) {
    oa_value q = qs->items[i];
    if (!oa_is_number(q) || !(q.number >= 0 && q.number <= 1))
      return oa_fail(ctx, "q must be a number in [0, 1], or an array of those, got %s", OA_DESCRIBE(q));
    double rank = rank_of(q.number, length, method, single);
    near[i] = (int32_t)floor(rank + 0.5);
    far[i] = (int32_t)(near[i] > rank ? floor(rank) : ceil(rank));
    oa_write_float(weights, i, rows->dtype, fabs(rank - near[i]));
    needed = oa_max(needed, (int64_t)ceil(rank) + 1);
  }
  oa_matrix *order = oa_sort_order(ctx, rows, 1, needed, false), *y = ranked(ctx, rows, order, near, count);
  if (method != LINEAR && method != MIDPOINT) return y;
  oa_matrix *weight = oa_upload(ctx, rows->dtype, OA_SHAPE(count, 1), weights);
  oa_matrix *toward = oa_binary(ctx, oa_formula_mul, ranked(ctx, rows, order, far, count), weight);
  return oa_binary(ctx, oa_formula_add, y,
                   oa_binary(ctx, oa_formula_sub, toward, oa_binary(ctx, oa_formula_mul, y, weight)));
}

// The elements of a vector as an array.
static oa_value listed(oa_context *ctx, oa_matrix *q) {
  if (oa_needs_tracking(ctx, OA_LIST(q))) return oa_of(oa_refuse_detaching(ctx, "q"));
  if (!oa_expect_rank(ctx, "q", q, 1, 1) || !oa_expect_readable(ctx) ||
      !OA_CHECK(ctx, oa_elements(q) <= INT32_MAX, "q of shape %s is too long", OA_TEXT(q->shape)))
    return oa_nil();
  oa_value list = oa_new_table(ctx, (int)oa_elements(q), 0);
  void *elements = oa_scratch(ctx, oa_bytes(q), 1);
  if (oa_failed(ctx) || !oa_download(ctx, q, elements)) return oa_nil();
  for (int i = 0; i < list.table->item_count; i++) list.table->items[i] = oa_read_element(elements, i, q->dtype);
  return list;
}

static oa_value quantile(oa_context *ctx, const oa_value *args) {
  int method =
      oa_read_choice(ctx, "interpolation", args[4], OA_CHOICES("linear", "lower", "higher", "nearest", "midpoint"));
  if (method < 0) return oa_nil();
  const oa_matrix *vector = oa_matrix_in(args[1]);
  oa_value q = vector ? listed(ctx, args[1].matrix) : args[1];
  oa_table qs = oa_as_list(&q);
  oa_shape shape = {0};
  oa_matrix *rows = read_rows(ctx, args[0].matrix, args + 2, &shape);
  if (!rows || !oa_expect_array(ctx, "q", &qs)) return oa_nil();
  bool leaves_axes = args[3].boolean || (args[2].type != OA_NIL && args[0].matrix->shape.rank > 1);
  if (q.type == OA_TABLE) {
    int rank = leaves_axes ? shape.rank : 0;
    if (rank == OA_MAX_RANK) return OA_REFUSE(ctx, "shape %s has no room for the axis of q", OA_TEXT(shape));
    memmove(shape.size + 1, shape.size, (size_t)rank * sizeof *shape.size);
    shape.size[0] = qs.item_count;
    shape.rank = rank + 1;
  }
  oa_matrix *y = quantiles_of(ctx, rows, &qs, (interpolation)method, vector && vector->dtype == OA_F32);
  return oa_of(oa_reshape(ctx, oa_swap_axes(ctx, y, 0, 1), shape));
}

#define ROWS OA_OPTIONAL(INTEGER, axis), OA_BOOLEAN_OR(keepDims, false)

const oa_op oa_sorting_ops[] = {
    OA_OP("topK", top_k, 0, 0,
          "The k largest {values, indices} along an axis. They descend, with the lower index first among equals.",
          OA_ARG(OPERAND, x), OA_ARG(INTEGER, k), OA_INTEGER_OR(dim, -1)),
    OA_OP("sort", sort, 0, 0,
          "The stably sorted {values, indices} along an axis. The indices are i32, and NaNs count as the largest.",
          OA_ARG(OPERAND, x), OA_INTEGER_OR(axis, -1), OA_BOOLEAN_OR(descending, false)),
    OA_OP("argsort", argsort, 0, 0, "The i32 positions that sort x along an axis. Equal elements keep their order.",
          OA_ARG(OPERAND, x), OA_INTEGER_OR(axis, -1), OA_BOOLEAN_OR(descending, false)),
    OA_OP("median", median, 0, OA_WIDEN,
          "The middle element, or the lower of two. Along an axis, the result has the fields values and indices.",
          OA_ARG(OPERAND, x), ROWS),
    OA_OP("quantile", quantile, 0, OA_WIDEN | OA_PROMOTE | OA_EXACT,
          "The value below which the share q of the elements lies. An array or vector of q gives a new first axis.",
          OA_ARG(FLOAT, x), OA_ARG(ANY, q), ROWS, OA_STRING_OR(interpolation, "linear")),
    {0},
};
