// Distances between all pairs of points.
#include "core/kernels/points.h"
#include "core/ops/ops.h"

// With the leading axes stretched to those of `like`, and merged into one.
static oa_matrix *in_one_batch(oa_context *ctx, oa_matrix *x, const oa_shape *like) {
  oa_shape shape = *like;
  int64_t rows = shape.size[shape.rank - 2] = oa_size(x, -2), columns = shape.size[shape.rank - 1] = oa_size(x, -1);
  return oa_regroup(ctx, oa_expand(ctx, x, shape),
                    OA_SHAPE(oa_shape_product(&shape, 0, shape.rank - 2), rows, columns));
}

// The size of each `x` that is not 0, and 1 for the others, which can then be divided by and raised to any power.
static oa_matrix *size_or_one(oa_context *ctx, oa_matrix *x) {
  return x ? oa_where(ctx, oa_alias(ctx, x), oa_of(oa_unary(ctx, oa_formula_abs, x)), oa_integer(1), x->dtype) : NULL;
}

// The gradient of every difference, [B, P, R, D], from tracked ops.
static oa_matrix *gradient_of_differences(oa_context *ctx, const oa_backward *pass, double p) {
  oa_matrix *x = oa_unsqueeze(ctx, pass->saved[0], 2), *y = oa_unsqueeze(ctx, pass->saved[1], 1);
  oa_matrix *differences = oa_binary(ctx, oa_formula_sub, x, y), *distances = oa_unsqueeze(ctx, pass->saved[2], 3);
  oa_matrix *slopes = oa_unary(ctx, oa_formula_sign, differences), *weights = oa_unsqueeze(ctx, pass->dy[0], 3);
  if (oa_failed(ctx)) return NULL;
  oa_metric metric = oa_metric_of(p);
  if (metric == OA_EUCLIDEAN) {
    slopes = oa_binary(ctx, oa_formula_div, differences, size_or_one(ctx, distances));
    weights = oa_where(ctx, oa_alias(ctx, distances), oa_of(weights), oa_integer(0), x->dtype);
  } else if (metric == OA_CHEBYSHEV) {
    oa_matrix *largest = oa_binary(ctx, oa_formula_eq, oa_unary(ctx, oa_formula_abs, differences), distances);
    slopes = oa_binary(ctx, oa_formula_mul, slopes, largest);
  } else if (metric == OA_MINKOWSKI) {
    oa_matrix *shares = size_or_one(ctx, oa_binary(ctx, oa_formula_div, differences, size_or_one(ctx, distances)));
    slopes = oa_binary(ctx, oa_formula_mul, slopes, oa_with_number(ctx, oa_formula_fixedPower, shares, p - 1));
  }
  bool sharp = metric == OA_MINKOWSKI && p < 2; // as for norm
  return oa_with_kinks(ctx, oa_binary(ctx, oa_formula_mul, slopes, weights), differences,
                       sharp ? differences : distances);
}

static void distance_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_distance_params params = *(const oa_distance_params *)pass->params;
  oa_matrix *distances = pass->saved[2], *dy = pass->dy[0];
  bool is_zero = params.p == 0 || oa_elements(dy) == 0;
  oa_matrix *terms = pass->builds_graph && !is_zero ? gradient_of_differences(ctx, pass, params.p) : NULL;
  for (int i = 0; i < 2 && !oa_failed(ctx); i++) {
    if (!oa_wanted(pass, i)) continue;
    if (is_zero) {
      pass->dx[i] = oa_zeros(ctx, dy->dtype, pass->inputs[i].shape);
    } else if (terms) {
      pass->dx[i] = i == 0 ? oa_sum(ctx, terms, 1U << 2) : oa_scale(ctx, oa_sum(ctx, terms, 1U << 1), -1);
    } else {
      pass->dx[i] = oa_new_like(ctx, pass->saved[i]);
      oa_run(ctx, oa_kernel_distance_backward, OA_LIST(pass->dx[i]),
             OA_LIST(pass->saved[1 - i], pass->saved[i], i == 0 ? oa_transposed(ctx, distances) : distances,
                     i == 0 ? oa_transposed(ctx, dy) : dy),
             OA_PARAMS(params));
    }
  }
}

static oa_value cdist(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *y = args[1].matrix;
  oa_distance_params params = {args[2].number};
  if (!oa_expect_rank(ctx, "a", x, 2, OA_MAX_RANK) || !oa_expect_rank(ctx, "b", y, 2, OA_MAX_RANK)) return oa_nil();
  if (!(params.p >= 0)) return OA_REFUSE(ctx, "p must be at least 0, got %s", OA_DESCRIBE(args[2]));
  if (oa_size(x, -1) != oa_size(y, -1))
    return OA_REFUSE(ctx, "the points of shapes %s and %s differ in width", OA_TEXT(x->shape), OA_TEXT(y->shape));
  oa_shape shape = x->shape, other = y->shape;
  shape.rank -= 2, other.rank -= 2;
  if (!oa_broadcast(ctx, &shape, &other)) return oa_nil();
  shape.size[shape.rank++] = oa_size(x, -2);
  shape.size[shape.rank++] = oa_size(y, -2);
  if (!oa_check_shape(ctx, &shape)) return oa_nil();
  x = in_one_batch(ctx, x, &shape);
  y = in_one_batch(ctx, y, &shape);
  if (oa_failed(ctx)) return oa_nil();
  oa_matrix *distances = oa_new(ctx, x->dtype, oa_shape_with(x->shape, 2, oa_size(y, 1)));
  if (oa_size(x, 2) == 0) {
    oa_fill(ctx, distances, oa_integer(0));
  } else {
    oa_run(ctx, oa_kernel_distance, OA_LIST(distances), OA_LIST(x, y), OA_PARAMS(params));
  }
  distances = oa_track_differentiable(ctx, distance_gradient, OA_LIST(distances), OA_LIST(x, y),
                                      OA_LIST(x, y, distances), OA_PARAMS(params));
  return oa_of(oa_regroup(ctx, distances, shape));
}

const oa_op oa_distances_ops[] = {
    OA_OP("cdist", cdist, 0, OA_WIDEN,
          "The distance, in the p-norm, from each point of a to each of b. [..., P, D] and [..., R, D] give "
          "[..., P, R].",
          OA_ARG(FLOAT, a), OA_ARG(FLOAT, b), OA_NUMBER_OR(p, 2)),
    {0},
};
