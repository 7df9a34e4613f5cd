// Reductions and running sums and products.
#include "core/ops/axes.h"

// A view with the reduced axes behind the others; `order` receives the permutation.
static oa_matrix *reduced_axes_last(oa_context *ctx, oa_matrix *x, unsigned axes, int *order) {
  int count = 0;
  for (unsigned reduced = 0; reduced < 2; reduced++) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
      if ((axes >> axis & 1) == reduced) order[count++] = axis;
    }
  }
  return oa_permute(ctx, x, order);
}

static oa_dtype result_dtype(oa_reduction kind, oa_dtype dtype) {
  return kind >= OA_POSITION_OF_MAXIMUM || ((dtype == OA_U8 || dtype == OA_BOOL) && kind <= OA_PRODUCT) ? OA_I32
                                                                                                        : dtype;
}

// The last run [*first, *end) of reduced axes, across those of size 1. Returns the axes that it leaves unreduced.
static unsigned last_run(const oa_shape *shape, unsigned axes, int *first, int *end) {
  for (*end = shape->rank; *end > 0 && (!(axes >> (*end - 1) & 1) || shape->size[*end - 1] == 1);) --*end;
  for (*first = *end; *first > 0 && (axes >> (*first - 1) & 1 || shape->size[*first - 1] == 1);) --*first;
  unsigned rest = axes & ((1U << *first) - 1);
  return oa_reduced_count(shape, rest) == 1 ? 0 : rest;
}

// `x` as the kernel takes it, untracked. That is dense, but the CPU lets f32 have any stride along the first axis.
static oa_matrix *in_parts(oa_context *ctx, oa_matrix *x, oa_shape parts) {
  const bool may_skip = x && x->dtype == OA_F32 && oa_device_of(x) == ctx->cpu && oa_elements(x) > 0 && !oa_is_dense(x);
  oa_matrix *view = may_skip ? oa_alias_reshaped(ctx, x, parts) : NULL;
  const oa_matrix *slab = view ? oa_alias_range(ctx, view, 0, 0, 1) : NULL;
  return slab && oa_is_dense(slab) ? view : oa_reshape(ctx, oa_alias(ctx, x), parts);
}

static oa_matrix *reduce_to(oa_context *ctx, oa_dtype dtype, oa_reduce_params params, oa_matrix *x, unsigned axes);

// A permuted view of dense elements is reduced as they lie, and only the result is permuted. NULL for any other view.
static oa_matrix *reduce_as_it_lies(oa_context *ctx, oa_dtype dtype, oa_reduce_params params, oa_matrix *x,
                                    unsigned axes) {
  int order[OA_MAX_RANK] = {0}, inverse[OA_MAX_RANK] = {0};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    int place = axis;
    for (; place > 0 && x->stride[order[place - 1]] < x->stride[axis]; place--) order[place] = order[place - 1];
    order[place] = axis;
  }
  unsigned moved = 0;
  for (int place = 0; place < x->shape.rank; place++) {
    inverse[order[place]] = place;
    moved |= (axes >> order[place] & 1) << place;
  }
  oa_matrix *lying = oa_permute(ctx, oa_alias(ctx, x), order);
  if (!lying || !oa_is_dense(lying)) return NULL;
  return oa_dense(ctx, oa_permute(ctx, reduce_to(ctx, dtype, params, lying, moved), inverse));
}

static oa_matrix *reduce_to(oa_context *ctx, oa_dtype dtype, oa_reduce_params params, oa_matrix *x, unsigned axes) {
  if (oa_failed(ctx)) return NULL;
  // A position among several axes depends on their order.
  if (!oa_is_dense(x) && (params.kind < OA_POSITION_OF_MAXIMUM || (axes & (axes - 1)) == 0)) {
    oa_matrix *y = reduce_as_it_lies(ctx, dtype, params, x, axes);
    if (y || oa_failed(ctx)) return y;
  }
  const oa_shape shape = x->shape;
  int first, end, order[OA_MAX_RANK] = {0};
  unsigned rest = last_run(&shape, axes, &first, &end);
  oa_shape parts = OA_SHAPE(oa_shape_product(&shape, 0, first), oa_shape_product(&shape, first, end),
                            oa_shape_product(&shape, end, shape.rank));
  // Separate runs are reduced one after another, unless that would round or square twice, or overflow in between.
  if (rest != 0 && (oa_is_half(x->dtype) || params.kind == OA_SUM_SQUARES || params.kind == OA_PRODUCT)) {
    oa_shape kept = oa_reduced_shape(shape, axes);
    parts = OA_SHAPE(oa_shape_product(&kept, 0, kept.rank), oa_reduced_count(&shape, axes), 1);
    x = reduced_axes_last(ctx, oa_alias(ctx, x), axes, order);
    rest = 0;
  }
  if (params.kind >= OA_POSITION_OF_MAXIMUM && parts.size[1] > INT32_MAX)
    return oa_fail(ctx, "shape %s has positions beyond i32", OA_TEXT(shape));
  x = in_parts(ctx, x, parts);
  oa_matrix *y = x ? oa_new(ctx, dtype, oa_reduced_shape(shape, axes & ~rest)) : NULL;
  oa_run(ctx, oa_kernel_reduce, OA_LIST(y), OA_LIST(x), OA_PARAMS(params));
  if (!y || oa_failed(ctx)) return NULL;
  return rest != 0 ? reduce_to(ctx, dtype, params, y, rest) : y;
}

static oa_matrix *reduce(oa_context *ctx, oa_reduce_params params, oa_matrix *x, unsigned axes) {
  return oa_failed(ctx) ? NULL : reduce_to(ctx, result_dtype(params.kind, x->dtype), params, x, axes);
}

oa_matrix *oa_wide_squares(oa_context *ctx, oa_matrix *x, unsigned axes) {
  return reduce_to(ctx, OA_F64, (oa_reduce_params){.kind = OA_SUM_SQUARES}, x, axes);
}

oa_matrix *oa_reduce(oa_context *ctx, oa_reduction kind, oa_matrix *x, unsigned axes) {
  return reduce(ctx, (oa_reduce_params){.kind = kind}, x, axes);
}

oa_matrix *oa_sum_to(oa_context *ctx, oa_matrix *x, oa_shape shape) {
  if (oa_failed(ctx)) return NULL;
  unsigned axes = 0;
  for (int axis = 0, own = shape.rank - x->shape.rank; axis < x->shape.rank; axis++, own++) {
    if (own < 0 || shape.size[own] != x->shape.size[axis]) axes |= 1U << axis;
  }
  return oa_regroup(ctx, oa_sum(ctx, x, axes), shape);
}

oa_matrix *oa_scan(oa_context *ctx, oa_matrix *x, int axis, oa_scan_params params, oa_dtype dtype) {
  if (oa_failed(ctx)) return NULL;
  oa_shape parts = oa_shape_around(&x->shape, axis);
  oa_matrix *y = oa_new(ctx, dtype, parts), *source = oa_reshape(ctx, oa_alias(ctx, x), parts);
  oa_run(ctx, oa_kernel_scan, OA_LIST(y), OA_LIST(source), OA_PARAMS(params));
  return oa_regroup(ctx, y, x->shape);
}

typedef struct {
  oa_reduce_params params;
  unsigned axes;
} reduce_memo;

static void sum_gradient(oa_context *ctx, const oa_backward *pass) {
  const reduce_memo *memo = pass->params;
  oa_matrix *dy = pass->dy[0];
  oa_value count = oa_integer(oa_reduced_count(&pass->inputs[0].shape, memo->axes));
  if (memo->params.mean) dy = oa_map(ctx, oa_formula_div, oa_of(dy), count);
  pass->dx[0] = oa_expand(ctx, dy, pass->inputs[0].shape);
}

// Tied elements share the gradient. A NaN is the extreme of its elements, and gets NaN.
static void extreme_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *x = pass->saved[0];
  oa_matrix *hits = oa_evaluate(ctx, oa_formula_isExtreme, oa_of(x), oa_of(pass->saved[1]), oa_nil());
  oa_matrix *ties = oa_reduce(ctx, OA_SUM, hits, ((const reduce_memo *)pass->params)->axes);
  pass->dx[0] = oa_where(ctx, hits, oa_of(oa_binary(ctx, oa_formula_div, pass->dy[0], ties)), oa_integer(0), x->dtype);
}

// The product of each row, by multiplying one half with the other until one column is left. Every derivative of that
// is a product too, and so is right where factors are 0.
static oa_matrix *multiply_halves(oa_context *ctx, oa_matrix *rows) {
  while (rows && oa_size(rows, 1) > 1) {
    int64_t half = oa_size(rows, 1) / 2;
    oa_matrix *parts[3] = {NULL};
    if (!oa_pieces(ctx, rows, 1, (int64_t[]){half, half, oa_size(rows, 1) % 2}, 3, parts)) return NULL;
    rows = oa_concat(ctx, OA_LIST(oa_binary(ctx, oa_formula_mul, parts[0], parts[1]), parts[2]), 1);
  }
  return rows;
}

// The product of the others is that of those before times that of those after, which needs no division by zeros.
static void product_gradient(oa_context *ctx, const oa_backward *pass) {
  unsigned axes = ((const reduce_memo *)pass->params)->axes;
  oa_matrix *x = pass->saved[0];
  if (oa_elements(x) == 0) {
    pass->dx[0] = oa_new_like(ctx, x);
    return;
  }
  int order[OA_MAX_RANK] = {0};
  oa_matrix *rows = oa_reshape(ctx, reduced_axes_last(ctx, x, axes, order),
                               OA_SHAPE(oa_elements(pass->dy[0]), oa_reduced_count(&x->shape, axes)));
  if (pass->builds_graph) {
    oa_differentiate(ctx, pass, OA_LIST(multiply_halves(ctx, rows)));
    return;
  }
  oa_matrix *before = oa_scan(ctx, rows, 1, (oa_scan_params){.product = true, .exclusive = true}, x->dtype);
  oa_matrix *after =
      oa_scan(ctx, rows, 1, (oa_scan_params){.product = true, .exclusive = true, .reverse = true}, x->dtype);
  oa_matrix *others = oa_new_like(ctx, x), *target = oa_permute(ctx, others, order);
  if (!target) return;
  before = oa_regroup(ctx, before, target->shape), after = oa_regroup(ctx, after, target->shape);
  oa_matrix *dy = oa_permute(ctx, pass->dy[0], order),
            *all = oa_binary(ctx, oa_formula_mul, pass->saved[1], pass->dy[0]);
  oa_evaluate_into(ctx, target, oa_formula_product, oa_of(before), oa_of(after), oa_of(dy));
  pass->dx[0] = oa_evaluate_into(ctx, others, oa_formula_otherFactors, oa_of(others), oa_of(x), oa_of(all));
}

// Whether a sum or product of `count` elements of `x` is an i32 that may have wrapped.
static bool may_wrap(const oa_matrix *x, oa_reduction kind, int64_t count) {
  if (kind > OA_PRODUCT || result_dtype(kind, x->dtype) != OA_I32 || count < 2) return false;
  return kind == OA_PRODUCT ? x->dtype != OA_BOOL : count > INT32_MAX / oa_dtypes[x->dtype].highest;
}

// Wrapping moves the i32 `y` by a multiple of 2^32, so the same result in floats tells, however it is rounded.
void oa_refuse_wrapped(oa_context *ctx, oa_matrix *y, oa_matrix *estimate) {
  oa_matrix *distance = oa_evaluate(ctx, oa_formula_absoluteError, oa_of(estimate), oa_of(y), oa_integer(1));
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_gt, oa_of(distance), oa_number(0x1p31), OA_BOOL), estimate,
                  "the result does not fit i32, so cast to 'i64' or a float dtype first");
}

static oa_matrix *reduce_tracked(oa_context *ctx, oa_reduce_params params, oa_matrix *x, unsigned axes) {
  oa_matrix *y = reduce(ctx, params, x, axes);
  if (y && may_wrap(x, params.kind, oa_reduced_count(&x->shape, axes)))
    oa_refuse_wrapped(ctx, y, reduce(ctx, params, oa_cast(ctx, x, OA_F32), axes));
  reduce_memo memo = {params, axes};
  bool sums = params.kind == OA_SUM, multiplies = params.kind == OA_PRODUCT;
  if (sums) return oa_track_differentiable(ctx, sum_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(memo));
  return oa_track_differentiable(ctx, multiplies ? product_gradient : extreme_gradient, OA_LIST(y), OA_LIST(x),
                                 OA_LIST(x, y), OA_PARAMS(memo));
}

oa_matrix *oa_sum(oa_context *ctx, oa_matrix *x, unsigned axes) {
  return reduce_tracked(ctx, (oa_reduce_params){.kind = OA_SUM}, x, axes);
}

oa_matrix *oa_mean(oa_context *ctx, oa_matrix *x, unsigned axes) {
  return reduce_tracked(ctx, (oa_reduce_params){.kind = OA_SUM, .mean = true}, x, axes);
}

// A row's variant is a reduction, or this.
enum { MEAN = -1 };

static oa_reduce_params params_of(const oa_context *ctx) {
  return ctx->frame.variant == MEAN ? (oa_reduce_params){OA_SUM, true}
                                    : (oa_reduce_params){(oa_reduction)ctx->frame.variant, false};
}

static bool expect_some(oa_context *ctx, const oa_matrix *x, unsigned axes) {
  return OA_CHECK(ctx, oa_reduced_count(&x->shape, axes) > 0, "shape %s has no elements to reduce", OA_TEXT(x->shape));
}

static oa_value sum_or_mean(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t dim = args[1].integer;
  if (dim < -1 || dim >= x->shape.rank) {
    return OA_REFUSE(ctx, "dim must be -1 (all elements) or in [0, %d), got %" PRId64, x->shape.rank, dim);
  }
  if (ctx->frame.variant == MEAN) expect_some(ctx, x, OA_ALL_AXES(x));
  oa_matrix *y = reduce_tracked(ctx, params_of(ctx), x, dim == -1 ? OA_ALL_AXES(x) : 1U << dim);
  return oa_of(dim == -1 ? oa_regroup(ctx, y, OA_SHAPE(1)) : y);
}

// `max`, `min` and `argmax` look at all elements. They take a dim only where it comes to the same, or -1 for "all".
static oa_matrix *extreme_of_all(oa_context *ctx, oa_reduction kind, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t dim = args[1].integer;
  int axis = oa_resolve_axis(ctx, dim, x->shape.rank);
  if (axis < 0 || !expect_some(ctx, x, OA_ALL_AXES(x))) return NULL;
  if (dim != -1 && oa_size(x, axis) != oa_elements(x)) {
    const char *along = kind == OA_MAXIMUM ? "reduceMax" : kind == OA_MINIMUM ? "reduceMin" : "argMaxAlong";
    return oa_fail(ctx, "it looks at all elements of shape %s, never along a dim; write x:%s(%" PRId64 ")",
                   OA_TEXT(x->shape), along, dim);
  }
  return oa_regroup(ctx, reduce_tracked(ctx, (oa_reduce_params){.kind = kind}, x, OA_ALL_AXES(x)), OA_SHAPE(1));
}

static oa_value extreme(oa_context *ctx, const oa_value *args) {
  return oa_of(extreme_of_all(ctx, params_of(ctx).kind, args));
}

static oa_value max_backward(oa_context *ctx, const oa_value *args) {
  if (!oa_expect_elements(ctx, "maxValue", args[1].matrix, 1) || !oa_expect_elements(ctx, "dOut", args[2].matrix, 1))
    return oa_nil();
  oa_matrix *largest = oa_regroup(ctx, args[1].matrix, OA_SHAPE(1)), *dy = oa_regroup(ctx, args[2].matrix, OA_SHAPE(1));
  return oa_of(oa_evaluate(ctx, oa_formula_maxBwd, args[0], oa_of(largest), oa_of(dy)));
}

static oa_value argmax(oa_context *ctx, const oa_value *args) {
  return oa_read_scalar(ctx, extreme_of_all(ctx, OA_POSITION_OF_MAXIMUM, args));
}

static oa_value reduce_axes(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  oa_reduce_params params = params_of(ctx);
  unsigned axes;
  if (!oa_read_axes(ctx, args[1], x->shape.rank, &axes) || (params.kind >= OA_MAXIMUM && !expect_some(ctx, x, axes)))
    return oa_nil();
  oa_matrix *y = reduce_tracked(ctx, params, x, axes);
  return oa_of(args[2].boolean ? y : oa_without_axes(ctx, y, axes));
}

typedef struct {
  int axis;
  bool reverse;
} running_sum_memo;

static oa_matrix *running_sum(oa_context *ctx, oa_matrix *x, running_sum_memo memo);

// The gradient of a running sum is the one that runs the other way.
static void running_sum_gradient(oa_context *ctx, const oa_backward *pass) {
  const running_sum_memo *memo = pass->params;
  pass->dx[0] = running_sum(ctx, pass->dy[0], (running_sum_memo){memo->axis, !memo->reverse});
}

static oa_matrix *running_sum(oa_context *ctx, oa_matrix *x, running_sum_memo memo) {
  oa_matrix *y = oa_scan(ctx, x, memo.axis, (oa_scan_params){.reverse = memo.reverse}, result_dtype(OA_SUM, x->dtype));
  return oa_track_differentiable(ctx, running_sum_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(memo));
}

// Whether no sum of `count` elements can leave i32, which spares a second scan. False where reading their extremes
// would wait for a device, or would tie a capture to these values.
static bool are_small_terms(oa_context *ctx, oa_matrix *x, int64_t count) {
  if (x->dtype != OA_I32 || oa_device_of(x) != ctx->cpu || ctx->observer || oa_elements(x) == 0) return false;
  const oa_value highest = oa_read_scalar(ctx, oa_reduce(ctx, OA_MAXIMUM, x, OA_ALL_AXES(x)));
  const oa_value lowest = oa_read_scalar(ctx, oa_reduce(ctx, OA_MINIMUM, x, OA_ALL_AXES(x)));
  return highest.number * (double)count <= INT32_MAX && lowest.number * (double)count >= INT32_MIN;
}

static oa_value cumsum(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int axis = oa_resolve_axis(ctx, args[1].integer, x->shape.rank);
  oa_matrix *y = running_sum(ctx, x, (running_sum_memo){.axis = axis});
  if (y && may_wrap(x, OA_SUM, oa_size(x, axis)) && !are_small_terms(ctx, x, oa_size(x, axis)))
    oa_refuse_wrapped(ctx, y, oa_scan(ctx, oa_cast(ctx, x, OA_F32), axis, (oa_scan_params){0}, OA_F32));
  return oa_of(y);
}

// A running product by multiplications alone, so that every derivative is right where factors are 0. Each round
// doubles the number of factors in an element.
static oa_matrix *multiply_by_doubling(oa_context *ctx, oa_matrix *x, int axis) {
  for (int64_t reach = 1; x && reach < oa_size(x, axis); reach *= 2) {
    int64_t rest = oa_size(x, axis) - reach;
    oa_matrix *earlier = oa_narrow(ctx, x, axis, 0, rest), *later = oa_narrow(ctx, x, axis, reach, rest);
    oa_matrix *complete = oa_narrow(ctx, x, axis, 0, reach);
    x = oa_concat(ctx, OA_LIST(complete, oa_binary(ctx, oa_formula_mul, earlier, later)), axis);
  }
  return x;
}

// Before a row's first zero, dx[i] is the sum over j >= i of dy[j] y[j] / x[i], and after it 0. At that zero it is the
// sum of dy[j] times what y[j] would be with a 1 in its place.
static void running_product_gradient(oa_context *ctx, const oa_backward *pass) {
  int axis = *(const int *)pass->params;
  oa_matrix *x = pass->saved[0], *y = pass->saved[1], *dy = pass->dy[0];
  if (oa_size(x, axis) <= 1) {
    pass->dx[0] = dy;
    return;
  }
  if (pass->builds_graph) {
    oa_differentiate(ctx, pass, OA_LIST(multiply_by_doubling(ctx, x, axis)));
    return;
  }
  oa_matrix *sums =
      oa_scan(ctx, oa_binary(ctx, oa_formula_mul, dy, y), axis, (oa_scan_params){.reverse = true}, x->dtype);
  oa_matrix *dx = oa_evaluate_into(ctx, sums, oa_formula_quotientOrZero, oa_of(sums), oa_of(x), oa_nil());
  // A row without a zero has position 0, where 0 is added, both to x and to dx.
  oa_index_params adding = {.add = true};
  oa_matrix *zeros = oa_map(ctx, oa_formula_eq, oa_of(x), oa_integer(0));
  oa_matrix *position = oa_reduce(ctx, OA_POSITION_OF_MAXIMUM, zeros, 1U << axis);
  oa_matrix *found = oa_gather(ctx, zeros, position, axis, (oa_index_params){0});
  oa_matrix *mended = oa_scatter_into(ctx, oa_copy_into(ctx, zeros, x), position, found, axis, adding);
  oa_matrix *terms = oa_scan(ctx, mended, axis, (oa_scan_params){.product = true}, x->dtype);
  oa_evaluate_into(ctx, terms, oa_formula_mul, oa_of(terms), oa_of(dy), oa_nil());
  oa_evaluate_into(ctx, terms, oa_formula_where, oa_integer(0), oa_of(terms), oa_of(y));
  pass->dx[0] = oa_scatter_into(ctx, dx, position, oa_reduce(ctx, OA_SUM, terms, 1U << axis), axis, adding);
}

static oa_value cumprod(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int axis = oa_resolve_axis(ctx, args[1].integer, x->shape.rank);
  oa_scan_params params = {.product = true};
  oa_matrix *y = oa_scan(ctx, x, axis, params, result_dtype(OA_PRODUCT, x->dtype));
  if (y && may_wrap(x, OA_PRODUCT, oa_size(x, axis)))
    oa_refuse_wrapped(ctx, y, oa_scan(ctx, oa_cast(ctx, x, OA_F32), axis, params, OA_F32));
  return oa_of(
      oa_track_differentiable(ctx, running_product_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(x, y), OA_PARAMS(axis)));
}

#define X OA_ARG(OPERAND, x)
#define FLOAT_X OA_ARG(FLOAT, x)
#define DIM OA_INTEGER_OR(dim, -1)
#define AXES OA_OPTIONAL(ANY, axes), OA_BOOLEAN_OR(keepDims, false)
#define AXIS OA_INTEGER_OR(axis, -1), OA_BOOLEAN_OR(keepDims, false)

const oa_op oa_reductions_ops[] = {
    OA_OP("sum", sum_or_mean, OA_SUM, 0, "The sum of everything (dim -1), or along dim, which stays.", X, DIM),
    OA_OP("mean", sum_or_mean, MEAN, OA_PROMOTE | OA_EXACT,
          "The mean of everything (dim -1), or along dim, which stays.", FLOAT_X, DIM),
    OA_OP("max", extreme, OA_MAXIMUM, OA_WIDEN,
          "The largest of all elements. The result is [1]; reduceMax works along axes.", X, DIM),
    OA_OP("min", extreme, OA_MINIMUM, OA_WIDEN,
          "The smallest of all elements. The result is [1]; reduceMin works along axes.", X, DIM),
    OA_OP("maxBwd", max_backward, 0, OA_NO_GRADIENT, "The gradient of max.", OA_ARG(FLOAT, x), OA_ARG(FLOAT, maxValue),
          OA_ARG(FLOAT, dOut)),
    OA_OP("argmax", argmax, 0, 0, "The flat index of the largest element, as a number.", X, DIM),
    OA_OP("reduceSum", reduce_axes, OA_SUM, 0, "The sum over some axes. axes is one, an array, or nil for all.", X,
          AXES),
    OA_OP("reduceMean", reduce_axes, MEAN, OA_PROMOTE | OA_EXACT,
          "The mean over some axes. axes is one, an array, or nil for all.", FLOAT_X, AXES),
    OA_OP("reduceProd", reduce_axes, OA_PRODUCT, OA_WIDEN,
          "The product over some axes. axes is one, an array, or nil for all.", X, AXES),
    OA_OP("reduceMax", reduce_axes, OA_MAXIMUM, OA_WIDEN,
          "The largest element over some axes. axes is one, an array, or nil for all.", X, AXES),
    OA_OP("reduceMin", reduce_axes, OA_MINIMUM, OA_WIDEN,
          "The smallest element over some axes. axes is one, an array, or nil for all.", X, AXES),
    OA_OP("argMaxAlong", reduce_axes, OA_POSITION_OF_MAXIMUM, 0,
          "The position of the largest along an axis. It is i32, and the first of ties wins.", X, AXIS),
    OA_OP("argMinAlong", reduce_axes, OA_POSITION_OF_MINIMUM, 0,
          "The position of the smallest along an axis. It is i32, and the first of ties wins.", X, AXIS),
    OA_OP("cumsum", cumsum, 0, 0, "The running sum along an axis. Each element is included.", X,
          OA_INTEGER_OR(axis, -1)),
    OA_OP("cumprod", cumprod, 0, OA_WIDEN, "The running product along an axis. Each element is included.", X,
          OA_INTEGER_OR(axis, -1)),
    {0},
};
