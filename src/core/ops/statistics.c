// Reductions made of several steps: spreads, norms, the log of a sum of exponentials, any and all.
// Reduced axes stay with size 1 until `as_asked`.
#include <float.h>
#include <math.h>

#include "core/ops/axes.h"

static oa_matrix *clamped(oa_context *ctx, oa_matrix *x, double lowest, double highest) {
  return oa_with_number(ctx, oa_formula_clampMax, oa_with_number(ctx, oa_formula_clampMin, x, lowest), highest);
}

static double largest_finite(const oa_matrix *x) { return x->dtype == OA_F64 ? DBL_MAX : FLT_MAX; }

// `x`, with `other` in the place of its zeros.
static oa_matrix *nonzero_or(oa_context *ctx, oa_matrix *x, double other) {
  return x ? oa_where(ctx, oa_alias(ctx, x), oa_of(x), oa_number(other), x->dtype) : NULL;
}

// The largest element, untracked; 0 where there are none.
static oa_matrix *largest(oa_context *ctx, oa_matrix *x, unsigned axes) {
  return x ? oa_reduce(ctx, oa_elements(x) > 0 ? OA_MAXIMUM : OA_SUM, x, axes) : NULL;
}

// For each result, a power of two that brings the largest magnitude near 1. Multiplying by it is exact, and keeps
// squares and differences in range. It is a constant for autograd, as every result is scaled back by it.
static oa_matrix *unit_scale(oa_context *ctx, oa_matrix *x, unsigned axes) {
  double limit = x->dtype == OA_F64 ? 1020 : 125; // the scale and its inverse are normal numbers
  oa_matrix *peak = largest(ctx, oa_unary(ctx, oa_formula_abs, oa_alias(ctx, x)), axes);
  oa_matrix *exponent = oa_unary(ctx, oa_formula_floor, oa_unary(ctx, oa_formula_log2, peak));
  return oa_unary(ctx, oa_formula_exp2, oa_unary(ctx, oa_formula_neg, clamped(ctx, exponent, -limit, limit)));
}

static oa_value as_asked(oa_context *ctx, oa_matrix *y, unsigned axes, bool keeps_axes) {
  return oa_of(keeps_axes ? y : oa_without_axes(ctx, y, axes));
}

static oa_gradient_rule kink_gradient;

// 0, except for `value` where `y` is 0 and `x` is not. With NaN, that is `x` times a slope that is undefined there.
static oa_matrix *at_kinks(oa_context *ctx, oa_matrix *x, oa_matrix *y, double value) {
  oa_matrix *moved = oa_evaluate(ctx, oa_formula_where, oa_number(value), oa_integer(0), oa_of(x));
  oa_matrix *result = oa_evaluate(ctx, oa_formula_where, oa_integer(0), oa_of(moved), oa_of(y));
  return oa_track_differentiable(ctx, kink_gradient, OA_LIST(result), OA_LIST(x), OA_LIST(oa_alias(ctx, y)),
                                 OA_NO_PARAMS);
}

static void kink_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = at_kinks(ctx, pass->dy[0], pass->saved[0], NAN);
}

oa_matrix *oa_with_kinks(oa_context *ctx, oa_matrix *gradient, oa_matrix *x, oa_matrix *y) {
  if (!oa_needs_tracking(ctx, OA_LIST(x))) return gradient;
  return oa_binary(ctx, oa_formula_add, gradient, at_kinks(ctx, x, y, 0));
}

// Variance and standard deviation.

enum { VARIANCE, STANDARD_DEVIATION };

typedef struct {
  unsigned axes;
  double divisor;
} spread_memo;

// (x - mean) * scale. The mean of large, close numbers would be rounded by as much as they differ, so the first of them
// is subtracted from all beforehand. That changes no deviation, and leaves those of equal numbers exactly 0.
static oa_matrix *deviations(oa_context *ctx, oa_matrix *x, oa_matrix *scale, unsigned axes) {
  oa_matrix *scaled = oa_binary(ctx, oa_formula_mul, x, scale), *first = oa_alias(ctx, scaled);
  for (int axis = 0; first && axis < first->shape.rank; axis++) {
    if (axes >> axis & 1) first->shape.size[axis] = oa_min(first->shape.size[axis], 1);
  }
  oa_matrix *shifted = oa_binary(ctx, oa_formula_sub, scaled, first);
  return oa_binary(ctx, oa_formula_sub, shifted, oa_mean(ctx, shifted, axes));
}

// dx = dy * 2 (x - mean) / divisor for the variance, and dy * (x - mean) / (divisor * y) for its root y, or 0 at y = 0.
static void spread_gradient(oa_context *ctx, const oa_backward *pass) {
  const spread_memo *memo = pass->params;
  oa_matrix *x = pass->saved[0], *scale = pass->saved[1], *root = pass->saved[2];
  oa_matrix *terms = deviations(ctx, x, scale, memo->axes);
  oa_matrix *factor = oa_with_number(ctx, oa_formula_div, pass->dy[0], root ? memo->divisor : memo->divisor / 2);
  if (root) {
    oa_matrix *scaled_root = oa_binary(ctx, oa_formula_mul, root, scale);
    factor = oa_binary(ctx, oa_formula_div, factor, nonzero_or(ctx, scaled_root, INFINITY));
  } else {
    terms = oa_binary(ctx, oa_formula_div, terms, scale);
  }
  pass->dx[0] = oa_binary(ctx, oa_formula_mul, terms, factor);
  if (root) pass->dx[0] = oa_with_kinks(ctx, pass->dx[0], terms, root);
}

static oa_value spread(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  spread_memo memo;
  if (!isfinite(args[3].number)) return OA_REFUSE(ctx, "correction must be finite, got %g", args[3].number);
  if (!oa_read_axes(ctx, args[1], x->shape.rank, &memo.axes)) return oa_nil();
  memo.divisor = fmax((double)oa_reduced_count(&x->shape, memo.axes) - args[3].number, 0);
  oa_matrix *scale = unit_scale(ctx, x, memo.axes);
  oa_matrix *squares = oa_reduce(ctx, OA_SUM_SQUARES, deviations(ctx, oa_alias(ctx, x), scale, memo.axes), memo.axes);
  oa_matrix *y = oa_with_number(ctx, oa_formula_div, squares, memo.divisor);
  bool rooted = ctx->frame.variant == STANDARD_DEVIATION;
  y = rooted ? oa_unary(ctx, oa_formula_sqrt, y) : oa_binary(ctx, oa_formula_div, y, scale);
  y = oa_binary(ctx, oa_formula_div, y, scale);
  y = oa_track_differentiable(ctx, spread_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(x, scale, rooted ? y : NULL),
                              OA_PARAMS(memo));
  return as_asked(ctx, y, memo.axes, args[2].boolean);
}

// Norms.

typedef struct {
  unsigned axes;
  double p;
  bool floored; // the caller raises it to a bound above 0, so nothing depends on it near 0
} norm_memo;

// dx = dy * sign(x) (|x| / y)^(p - 1), or 0 where x or y is 0. For an infinite p the extreme elements share dy.
static void norm_gradient(oa_context *ctx, const oa_backward *pass) {
  const norm_memo *memo = pass->params;
  oa_matrix *x = pass->saved[0], *y = pass->saved[1], *slope;
  if (memo->p == 0) {
    slope = oa_zeros(ctx, x->dtype, x->shape);
  } else if (memo->p == 1) {
    slope = oa_unary(ctx, oa_formula_sign, x);
  } else if (memo->p == 2) {
    slope = oa_binary(ctx, oa_formula_div, x, nonzero_or(ctx, y, INFINITY));
  } else if (isinf(memo->p)) {
    oa_matrix *hits = oa_binary(ctx, oa_formula_isExtreme, oa_unary(ctx, oa_formula_abs, x), y);
    oa_matrix *share = oa_unary(ctx, oa_formula_reciprocal, oa_reduce(ctx, OA_SUM, hits, memo->axes));
    slope = oa_evaluate(ctx, oa_formula_product, oa_of(hits), oa_of(oa_unary(ctx, oa_formula_sign, x)), oa_of(share));
  } else {
    oa_matrix *signs =
        oa_binary(ctx, oa_formula_mul, oa_unary(ctx, oa_formula_sign, x), oa_unary(ctx, oa_formula_sign, y));
    oa_matrix *ratio = oa_binary(ctx, oa_formula_div, oa_unary(ctx, oa_formula_abs, x), nonzero_or(ctx, y, 1));
    ratio = oa_where(ctx, signs, oa_of(ratio), oa_integer(1), x->dtype);
    slope = oa_binary(ctx, oa_formula_mul, signs, oa_with_number(ctx, oa_formula_fixedPower, ratio, memo->p - 1));
  }
  pass->dx[0] = oa_binary(ctx, oa_formula_mul, slope, pass->dy[0]);
  // Below p = 2, the curvature of |x|^p is infinite at each element of 0.
  bool sharp = memo->p < 2 && memo->p != 1 && isfinite(memo->p);
  if (memo->p != 0 && (sharp || !memo->floored)) pass->dx[0] = oa_with_kinks(ctx, pass->dx[0], x, sharp ? x : y);
}

// `x` needs no gradient.
static oa_matrix *norm_of(oa_context *ctx, oa_matrix *x, unsigned axes, double p) {
  if (!x) return NULL;
  if (p == 0) return oa_reduce(ctx, OA_SUM, oa_with_number(ctx, oa_formula_ne, x, 0), axes);
  if (p == 2 && x->dtype == OA_F32 && oa_device_of(x) == ctx->cpu) {
    oa_matrix *squares = oa_wide_squares(ctx, x, axes), *y = squares ? oa_new(ctx, OA_F32, squares->shape) : NULL;
    return oa_evaluate_into(ctx, y, oa_formula_sqrt, oa_of(squares), oa_nil(), oa_nil());
  }
  if (p == 2) {
    oa_matrix *scale = unit_scale(ctx, x, axes);
    oa_matrix *squares = oa_reduce(ctx, OA_SUM_SQUARES, oa_binary(ctx, oa_formula_mul, x, scale), axes);
    return oa_binary(ctx, oa_formula_div, oa_unary(ctx, oa_formula_sqrt, squares), scale);
  }
  oa_matrix *magnitudes = oa_unary(ctx, oa_formula_abs, x);
  if (p == 1 || oa_elements(x) == 0) return oa_reduce(ctx, OA_SUM, magnitudes, axes);
  oa_matrix *extreme = oa_reduce(ctx, p > 0 ? OA_MAXIMUM : OA_MINIMUM, magnitudes, axes);
  if (isinf(p)) return extreme;
  // In units of the extreme element, if it is finite, no term exceeds 1. The root may still overflow for a small p, so
  // it is multiplied in as two equal factors.
  oa_matrix *unit =
      nonzero_or(ctx, oa_evaluate(ctx, oa_formula_finiteOr, oa_of(extreme), oa_integer(1), oa_integer(1)), 1);
  oa_matrix *terms = oa_with_number(ctx, oa_formula_fixedPower, oa_binary(ctx, oa_formula_div, magnitudes, unit), p);
  oa_matrix *half = oa_with_number(ctx, oa_formula_fixedPower, oa_reduce(ctx, OA_SUM, terms, axes), 0.5 / p);
  return oa_binary(ctx, oa_formula_mul, oa_binary(ctx, oa_formula_mul, unit, half), half);
}

static oa_matrix *tracked_norm(oa_context *ctx, oa_matrix *x, unsigned axes, double p, bool floored) {
  if (oa_failed(ctx)) return NULL;
  if (isnan(p)) return oa_fail(ctx, "p must not be NaN");
  if ((p < 0 || isinf(p)) && oa_reduced_count(&x->shape, axes) == 0)
    return oa_fail(ctx, "shape %s has no elements to reduce, which p = %g needs", OA_TEXT(x->shape), p);
  norm_memo memo = {axes, p, floored};
  oa_matrix *y = norm_of(ctx, oa_alias(ctx, x), axes, p);
  return oa_track_differentiable(ctx, norm_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(x, y), OA_PARAMS(memo));
}

static oa_value norm(oa_context *ctx, const oa_value *args) {
  unsigned axes;
  oa_read_axes(ctx, args[1], args[0].matrix->shape.rank, &axes);
  return as_asked(ctx, tracked_norm(ctx, args[0].matrix, axes, args[3].number, false), axes, args[2].boolean);
}

static oa_value normalize(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  unsigned axes;
  if (!(args[3].number >= 0)) return OA_REFUSE(ctx, "eps must be at least 0, got %g", args[3].number);
  oa_read_axes(ctx, args[1].type == OA_NIL ? oa_integer(x->shape.rank > 1) : args[1], x->shape.rank, &axes);
  oa_matrix *lengths = oa_with_number(ctx, oa_formula_clampMin,
                                      tracked_norm(ctx, x, axes, args[2].number, args[3].number > 0), args[3].number);
  return oa_of(oa_binary(ctx, oa_formula_div, x, lengths));
}

// log(sum(e^(x - m))) + m for any constant m. The largest element keeps the terms in range; if it is infinite, the
// nearest finite number does, and inf - inf does not arise.
static oa_value log_sum_exp(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  unsigned axes;
  if (!oa_read_axes(ctx, args[1], x->shape.rank, &axes)) return oa_nil();
  oa_matrix *peak = clamped(ctx, largest(ctx, x, axes), -largest_finite(x), largest_finite(x));
  oa_matrix *terms = oa_unary(ctx, oa_formula_exp, oa_binary(ctx, oa_formula_sub, x, peak));
  oa_matrix *y = oa_binary(ctx, oa_formula_add, oa_unary(ctx, oa_formula_log, oa_sum(ctx, terms, axes)), peak);
  return as_asked(ctx, y, axes, args[2].boolean);
}

enum { ANY, ALL };

// Counting is faster than seeking an extreme, and needs no elements.
static oa_value any_or_all(oa_context *ctx, const oa_value *args) {
  oa_matrix *mask = oa_as(ctx, args[0].matrix, OA_BOOL);
  unsigned axes;
  if (!mask || !oa_read_axes(ctx, args[1], mask->shape.rank, &axes)) return oa_nil();
  int64_t count = oa_reduced_count(&mask->shape, axes);
  oa_value trues = oa_of(oa_reduce(ctx, OA_SUM, count > INT32_MAX ? oa_cast(ctx, mask, OA_I64) : mask, axes));
  oa_value needed = oa_integer(ctx->frame.variant == ALL ? count : 1);
  return as_asked(ctx, oa_compare(ctx, oa_formula_ge, trues, needed, OA_BOOL), axes, args[2].boolean);
}

#define X OA_ARG(FLOAT, x)
#define AXES OA_OPTIONAL(ANY, axes), OA_BOOLEAN_OR(keepDims, false)
#define OF_FLOATS (OA_WIDEN | OA_PROMOTE)

const oa_op oa_statistics_ops[] = {
    OA_OP("var", spread, VARIANCE, OF_FLOATS | OA_EXACT,
          "The variance over some axes. The squared deviations are summed and divided by their count less correction.",
          X, AXES, OA_NUMBER_OR(correction, 1)),
    OA_OP("std", spread, STANDARD_DEVIATION, OF_FLOATS | OA_EXACT,
          "The standard deviation over some axes: the root of var.", X, AXES, OA_NUMBER_OR(correction, 1)),
    OA_OP("norm", norm, 0, OF_FLOATS, "The p-norm over some axes. p may also be 0, negative or math.huge.", X, AXES,
          OA_NUMBER_OR(p, 2)),
    OA_OP("normalize", normalize, 0, OF_FLOATS,
          "x / max(its p-norm, eps) along an axis, by default 1, or a vector's only one.", X, OA_OPTIONAL(ANY, axis),
          OA_NUMBER_OR(p, 2), OA_NUMBER_OR(eps, 1e-12)),
    OA_OP("logSumExp", log_sum_exp, 0, OF_FLOATS, "log(sum(exp(x))) over some axes, without overflow.", X, AXES),
    OA_OP("any", any_or_all, ANY, OA_CONSTANT, "A mask of whether some element is not 0, over some axes.",
          OA_ARG(OPERAND, x), AXES),
    OA_OP("all", any_or_all, ALL, OA_CONSTANT, "A mask of whether no element is 0, over some axes.", OA_ARG(OPERAND, x),
          AXES),
    {0},
};
