// oa.linalg. It runs on the CPU, so the operands of another device go there, and the results come back.
// Below the rows' own functions, every matrix is a batch [B, rows, columns] on the CPU.
#include "core/kernels/linalg.h"

#include <float.h>
#include <math.h>

#include "core/ops/routing.h"

#ifdef OA_BLAS
enum { HAS_LAPACK = true };
#else
enum { HAS_LAPACK = false };
#endif

// Where a call's results belong.
typedef struct {
  oa_device *device;
  oa_shape batch; // the leading axes; there may be none
} origin;

static int64_t batch_count(const origin *from) { return oa_shape_product(&from->batch, 0, from->batch.rank); }

static oa_shape batch_and(const origin *from, oa_shape own) {
  oa_shape shape = from->batch;
  for (int axis = 0; axis < own.rank; axis++) shape.size[shape.rank++] = own.size[axis];
  return shape.rank > 0 ? shape : OA_SHAPE(1);
}

static oa_shape leading_axes(const oa_matrix *x) {
  oa_shape shape = x->shape;
  shape.rank -= 2;
  return shape;
}

static bool expect_fit(oa_context *ctx, int64_t rows, int64_t columns) {
  return OA_CHECK(ctx, (double)rows * (double)columns <= OA_LINALG_MOST_ELEMENTS,
                  "a matrix of %" PRId64 " by %" PRId64 " is beyond LAPACK's limit of %d elements", rows, columns,
                  OA_LINALG_MOST_ELEMENTS);
}

enum { RECTANGULAR, SQUARE };

// Checks `a`, and moves the frame to the CPU.
static bool begin(oa_context *ctx, const oa_matrix *a, int form, origin *from) {
  if (!OA_CHECK(ctx, HAS_LAPACK, "this build has no LAPACK, which comes with OpenBLAS; build with BLAS=1") ||
      !oa_expect_rank(ctx, "a", a, 2, OA_MAX_RANK) ||
      !OA_CHECK(ctx, form != SQUARE || oa_size(a, -2) == oa_size(a, -1), "a must be square, got shape %s",
                OA_TEXT(a->shape))) {
    return false;
  }
  *from = (origin){ctx->frame.device, leading_axes(a)};
  ctx->frame.device = ctx->cpu;
  return expect_fit(ctx, oa_size(a, -2), oa_size(a, -1));
}

// `x [..., rows, columns]`, stretched over the call's batch.
static oa_matrix *taken(oa_context *ctx, const origin *from, oa_matrix *x) {
  if (oa_failed(ctx)) return NULL;
  int64_t rows = oa_size(x, -2), columns = oa_size(x, -1);
  oa_shape shape = batch_and(from, OA_SHAPE(rows, columns));
  if (!oa_check_shape(ctx, &shape)) return NULL;
  if (oa_device_of(x) != ctx->cpu) x = oa_to_device(ctx, x, ctx->cpu);
  if (x && !oa_same_shape(&x->shape, &shape)) x = oa_expand(ctx, x, shape);
  return oa_regroup(ctx, x, OA_SHAPE(batch_count(from), rows, columns));
}

// A result, whose `rank` axes follow the batch. It leaves the frame on the call's device, so results are given last.
static oa_value given(oa_context *ctx, const origin *from, oa_matrix *y, int rank) {
  if (!y || oa_failed(ctx)) return oa_nil();
  oa_shape own = oa_shape_without(y->shape, 0);
  own.rank = rank;
  y = oa_regroup(ctx, y, batch_and(from, own));
  ctx->frame.device = from->device;
  return oa_of(from->device == ctx->cpu ? y : oa_to_device(ctx, y, from->device));
}

// [1, rows, columns].
static oa_matrix *identity(oa_context *ctx, oa_dtype dtype, int64_t rows, int64_t columns) {
  oa_matrix *m = oa_zeros(ctx, dtype, OA_SHAPE(1, rows, columns));
  oa_fill(ctx, oa_alias_diagonal(ctx, m, 0), oa_integer(1));
  return m;
}

// Launches the kernel, unless the first input is empty. Then the factors that have elements are the identity, the
// determinant is 1, and a least-squares solution and its rank are 0.
static void run(oa_context *ctx, oa_linalg_params params, oa_matrices outputs, oa_matrices inputs) {
  if (oa_failed(ctx) || !inputs.items[0]) return;
  if (oa_elements(inputs.items[0]) > 0) {
    oa_run(ctx, oa_kernel_linalg, outputs, inputs, OA_PARAMS(params));
    return;
  }
  for (int i = 0; i < outputs.count; i++) {
    oa_matrix *out = oa_fill(ctx, outputs.items[i], oa_integer(0));
    if (out && out->shape.rank == 3 && params.method != OA_LEAST_SQUARES)
      oa_fill(ctx, oa_alias_diagonal(ctx, out, 0), oa_integer(1));
  }
}

static oa_matrix *new_batch(oa_context *ctx, const oa_matrix *a, int64_t rows, int64_t columns) {
  return a && expect_fit(ctx, rows, columns) ? oa_new(ctx, a->dtype, OA_SHAPE(oa_size(a, 0), rows, columns)) : NULL;
}

// A matrix, and what the kernel solves with in its place. Only `a` is in the graph. A lower triangle has no pivots.
typedef struct {
  oa_matrix *a, *factors, *pivots;
} factored;

static factored factor(oa_context *ctx, oa_matrix *a) {
  if (!a) return (factored){0};
  factored f = {a, oa_new_like(ctx, a), oa_new(ctx, OA_I32, OA_SHAPE(oa_size(a, 0), oa_size(a, 1)))};
  run(ctx, (oa_linalg_params){.method = OA_LU}, OA_LIST(f.factors, f.pivots), OA_LIST(a));
  return f;
}

static factored saved_factors(const oa_backward *pass) {
  return (factored){pass->saved[0], pass->saved[1], pass->saved[2]};
}

static oa_gradient_rule solve_gradient;

// x with a x = b, or a' x = b.
static oa_matrix *solved(oa_context *ctx, factored f, oa_matrix *b, bool transposed) {
  if (!f.a || !b) return NULL;
  oa_matrix *x = new_batch(ctx, f.a, oa_size(b, 1), oa_size(b, 2));
  oa_linalg_params params = {.method = f.pivots ? OA_LU_SOLVE : OA_TRIANGULAR_SOLVE, .transposed = transposed};
  run(ctx, params, OA_LIST(x), OA_LIST(f.factors, f.pivots, b));
  return oa_track_differentiable(ctx, solve_gradient, OA_LIST(x), OA_LIST(f.a, b),
                                 OA_LIST(f.a, f.factors, f.pivots, f.a->node ? x : NULL), OA_PARAMS(transposed));
}

// db solves the transposed system for dx, and da = -db x'.
static void solve_gradient(oa_context *ctx, const oa_backward *pass) {
  bool transposed = *(const bool *)pass->params;
  oa_matrix *db = pass->dx[1] = solved(ctx, saved_factors(pass), pass->dy[0], !transposed), *x = pass->saved[3];
  if (!oa_wanted(pass, 0)) return;
  pass->dx[0] = oa_multiply(
      ctx, (oa_product){.a = transposed ? x : db, .b = oa_transposed(ctx, transposed ? db : x), .alpha = -1});
}

static oa_matrix *inverse_of(oa_context *ctx, factored f, bool transposed) {
  if (!f.a) return NULL;
  oa_matrix *one = identity(ctx, f.a->dtype, oa_size(f.a, 1), oa_size(f.a, 2));
  return solved(ctx, f, oa_alias_broadcast(ctx, one, f.a->shape), transposed);
}

// As in PyTorch, b holds vectors if it has one axis, or the shape of a without its last. Joins b's batch to the call's.
static oa_matrix *right_hand_sides(oa_context *ctx, origin *from, const oa_matrix *a, oa_matrix *b, bool *vectors) {
  oa_shape given_shape = b->shape, one_each = oa_shape_without(a->shape, a->shape.rank - 1);
  *vectors = b->shape.rank == 1 || oa_same_shape(&b->shape, &one_each);
  if (*vectors) b = oa_unsqueeze(ctx, b, b->shape.rank);
  if (!b || !OA_CHECK(ctx, oa_size(b, -2) == oa_size(a, -2), "b must have the %" PRId64 " rows of a %s, got shape %s",
                      oa_size(a, -2), OA_TEXT(a->shape), OA_TEXT(given_shape))) {
    return NULL;
  }
  oa_shape batch = leading_axes(b);
  bool fits = expect_fit(ctx, oa_size(b, -2), oa_size(b, -1)) && oa_broadcast(ctx, &from->batch, &batch);
  return fits ? taken(ctx, from, b) : NULL;
}

static oa_value solve(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix;
  origin from;
  bool vectors;
  if (!begin(ctx, a, SQUARE, &from)) return oa_nil();
  const origin own = from;
  oa_matrix *b = right_hand_sides(ctx, &from, a, args[1].matrix, &vectors);
  factored f = factor(ctx, taken(ctx, &own, a));
  if (batch_count(&from) != batch_count(&own)) { // each matrix is factored once, however many it serves
    int64_t n = oa_size(a, -1);
    f.a = taken(ctx, &from, oa_regroup(ctx, f.a, a->shape));
    f.factors = taken(ctx, &from, oa_regroup(ctx, f.factors, a->shape));
    f.pivots = taken(ctx, &from, oa_regroup(ctx, f.pivots, batch_and(&own, OA_SHAPE(1, n))));
  }
  return given(ctx, &from, solved(ctx, f, b, false), vectors ? 1 : 2);
}

// With y the inverse, da = -y' dy y'.
static void inverse_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *turned = oa_transposed(ctx, pass->saved[0]);
  pass->dx[0] = oa_multiply(ctx, (oa_product){.a = turned, .b = oa_matmul(ctx, pass->dy[0], turned), .alpha = -1});
}

static oa_value inverse(oa_context *ctx, const oa_value *args) {
  origin from;
  if (!begin(ctx, args[0].matrix, SQUARE, &from)) return oa_nil();
  oa_matrix *a = taken(ctx, &from, args[0].matrix), *y = inverse_of(ctx, factor(ctx, oa_alias(ctx, a)), false);
  y = oa_track_differentiable(ctx, inverse_gradient, OA_LIST(y), OA_LIST(a), OA_LIST(y), OA_NO_PARAMS);
  return given(ctx, &from, y, 2);
}

// With c the cofactors and t the transposed inverse, da = <dc, c> t - c dc' t. It needs an a that is not singular.
static void cofactors_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *turned = inverse_of(ctx, saved_factors(pass), true), *c = pass->saved[3], *dc = pass->dy[0];
  oa_matrix *along = oa_sum(ctx, oa_binary(ctx, oa_formula_mul, dc, c), 1U << 1 | 1U << 2);
  pass->dx[0] = oa_binary(ctx, oa_formula_sub, oa_binary(ctx, oa_formula_mul, along, turned),
                          oa_matmul(ctx, c, oa_matmul(ctx, oa_transposed(ctx, dc), turned)));
}

static void determinant_gradient(oa_context *ctx, const oa_backward *pass) {
  factored f = saved_factors(pass);
  oa_matrix *c = oa_new_like(ctx, f.a);
  run(ctx, (oa_linalg_params){.method = OA_COFACTORS}, OA_LIST(c), OA_LIST(f.factors, f.pivots));
  c = oa_track_differentiable(ctx, cofactors_gradient, OA_LIST(c), OA_LIST(f.a), OA_LIST(f.a, f.factors, f.pivots, c),
                              OA_NO_PARAMS);
  pass->dx[0] = oa_binary(ctx, oa_formula_mul, c, pass->dy[0]);
}

static oa_value determinant(oa_context *ctx, const oa_value *args) {
  origin from;
  if (!begin(ctx, args[0].matrix, SQUARE, &from)) return oa_nil();
  factored f = factor(ctx, taken(ctx, &from, args[0].matrix));
  oa_matrix *y = new_batch(ctx, f.a, 1, 1);
  run(ctx, (oa_linalg_params){.method = OA_DETERMINANT}, OA_LIST(y), OA_LIST(f.factors, f.pivots));
  y = oa_track_differentiable(ctx, determinant_gradient, OA_LIST(y), OA_LIST(f.a), OA_LIST(f.a, f.factors, f.pivots),
                              OA_NO_PARAMS);
  return given(ctx, &from, y, 0);
}

// da = inv(l') s inv(l) / 2, where s is symmetric and has the lower triangle of l' dl. That is the gradient among
// symmetric matrices, as in PyTorch. The solves pass gradients to all of l, but its upper triangle never reaches s.
static void cholesky_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *l = pass->saved[0], *turned = oa_transposed(ctx, l), *columns = oa_counting(ctx, oa_size(l, 1));
  oa_matrix *lower = oa_compare(ctx, oa_formula_ge, oa_of(oa_unsqueeze(ctx, columns, 1)), oa_of(columns), OA_BOOL);
  oa_matrix *product = oa_multiply(ctx, (oa_product){.a = turned, .b = pass->dy[0], .alpha = 0.5});
  oa_matrix *s = oa_where(ctx, lower, oa_of(product), oa_of(oa_transposed(ctx, product)), l->dtype);
  factored f = {l, oa_copy(ctx, oa_alias(ctx, turned)), NULL};
  pass->dx[0] = solved(ctx, f, oa_transposed(ctx, solved(ctx, f, s, true)), true);
}

// With `upper`, the kernel's lower triangle is that of the transpose.
static oa_matrix *triangle_taken(oa_context *ctx, const origin *from, oa_matrix *a, bool upper) {
  return taken(ctx, from, upper ? oa_transposed(ctx, a) : a);
}

static oa_value cholesky(oa_context *ctx, const oa_value *args) {
  origin from;
  if (!begin(ctx, args[0].matrix, SQUARE, &from)) return oa_nil();
  oa_matrix *a = triangle_taken(ctx, &from, args[0].matrix, args[1].boolean), *l = oa_new_like(ctx, a);
  run(ctx, (oa_linalg_params){.method = OA_CHOLESKY}, OA_LIST(l), OA_LIST(a));
  l = oa_track_differentiable(ctx, cholesky_gradient, OA_LIST(l), OA_LIST(a), OA_LIST(l), OA_NO_PARAMS);
  return given(ctx, &from, args[1].boolean ? oa_copy(ctx, oa_transposed(ctx, l)) : l, 2);
}

static oa_value qr(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix;
  bool complete = oa_read_choice(ctx, "mode", args[1], OA_CHOICES("reduced", "complete")) == 1;
  origin from;
  if (oa_failed(ctx) || !begin(ctx, a, RECTANGULAR, &from)) return oa_nil();
  int64_t m = oa_size(a, -2), n = oa_size(a, -1), k = complete ? m : oa_min(m, n);
  a = taken(ctx, &from, a);
  oa_matrix *q = new_batch(ctx, a, m, k), *r = new_batch(ctx, a, k, n);
  run(ctx, (oa_linalg_params){.method = OA_QR}, OA_LIST(q, r), OA_LIST(a));
  return OA_FIELDS(ctx, {"Q", given(ctx, &from, q, 2)}, {"R", given(ctx, &from, r, 2)});
}

static oa_value svd(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix;
  bool full = args[1].boolean;
  origin from;
  if (!begin(ctx, a, RECTANGULAR, &from)) return oa_nil();
  int64_t m = oa_size(a, -2), n = oa_size(a, -1), k = oa_min(m, n);
  a = taken(ctx, &from, a);
  oa_matrix *u = new_batch(ctx, a, m, full ? m : k), *s = new_batch(ctx, a, k, 1);
  oa_matrix *vh = new_batch(ctx, a, full ? n : k, n);
  run(ctx, (oa_linalg_params){.method = OA_SVD}, OA_LIST(u, s, vh), OA_LIST(a));
  return OA_FIELDS(ctx, {"U", given(ctx, &from, u, 2)}, {"S", given(ctx, &from, s, 1)},
                   {"Vh", given(ctx, &from, vh, 2)});
}

static oa_value eigh(oa_context *ctx, const oa_value *args) {
  origin from;
  if (!begin(ctx, args[0].matrix, SQUARE, &from)) return oa_nil();
  oa_matrix *a = triangle_taken(ctx, &from, args[0].matrix, args[1].boolean), *vectors = oa_new_like(ctx, a);
  oa_matrix *values = new_batch(ctx, a, oa_size(args[0].matrix, -1), 1);
  run(ctx, (oa_linalg_params){.method = OA_EIGH}, OA_LIST(values, vectors), OA_LIST(a));
  return OA_FIELDS(ctx, {"eigenvalues", given(ctx, &from, values, 1)}, {"eigenvectors", given(ctx, &from, vectors, 2)});
}

typedef struct {
  oa_matrix *x, *rank; // [B, N, R] and [B, 1, 1]
} fit;

static fit fitted(oa_context *ctx, oa_matrix *a, oa_matrix *b, double rcond) {
  if (oa_failed(ctx)) return (fit){0};
  fit f = {new_batch(ctx, a, oa_size(a, 2), oa_size(b, 2)), oa_new(ctx, OA_I32, OA_SHAPE(oa_size(b, 0), 1))};
  run(ctx, (oa_linalg_params){.method = OA_LEAST_SQUARES, .rcond = rcond}, OA_LIST(f.rank, f.x), OA_LIST(a, b));
  return (fit){f.x, oa_unsqueeze(ctx, f.rank, 2)};
}

// For each problem, `other` if it has the higher rank.
static fit better(oa_context *ctx, fit f, fit other, oa_dtype dtype) {
  oa_matrix *higher = oa_compare(ctx, oa_formula_gt, oa_of(other.rank), oa_of(f.rank), OA_BOOL);
  return (fit){oa_where(ctx, higher, oa_of(oa_as(ctx, other.x, dtype)), oa_of(f.x), dtype),
               oa_binary(ctx, oa_formula_maximum, other.rank, f.rank)};
}

// The solver's own rounding hides weak directions that the data still determine. So a low rank is tried again in f64,
// where only the rounding of the data counts, and then with columns of one size, since each is rounded at its own.
static fit fitted_with_care(oa_context *ctx, oa_matrix *a, oa_matrix *b) {
  oa_dtype dtype = a->dtype;
  int64_t full = oa_min(oa_size(a, 1), oa_size(a, 2)), longer = oa_max(oa_size(a, 1), oa_size(a, 2));
  double rcond = (double)longer * (dtype == OA_F64 ? DBL_EPSILON : FLT_EPSILON);
  fit f = fitted(ctx, a, b, rcond);
  if (oa_failed(ctx) || oa_elements(a) == 0) return f;
  if (!ctx->observer && oa_read_scalar(ctx, oa_reduce(ctx, OA_MINIMUM, f.rank, 1)).integer == full) return f;
  a = oa_as(ctx, a, OA_F64), b = oa_as(ctx, b, OA_F64);
  if (dtype == OA_F32) {
    rcond = sqrt((double)full) * FLT_EPSILON;
    f = better(ctx, f, fitted(ctx, a, b, rcond), dtype);
  }
  oa_matrix *peaks = oa_reduce(ctx, OA_MAXIMUM, oa_unary(ctx, oa_formula_abs, a), 1U << 1);
  peaks = oa_where(ctx, peaks, oa_of(peaks), oa_integer(1), OA_F64);
  fit scaled = fitted(ctx, oa_binary(ctx, oa_formula_div, a, peaks), b, rcond);
  scaled.x = oa_binary(ctx, oa_formula_div, scaled.x, oa_transposed(ctx, peaks));
  return better(ctx, f, scaled, dtype);
}

static oa_value least_squares(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix;
  oa_value rcond = args[2];
  origin from;
  bool vectors;
  if (!begin(ctx, a, RECTANGULAR, &from)) return oa_nil();
  if (rcond.type != OA_NIL && !(rcond.number >= 0 && rcond.number < 1))
    return OA_REFUSE(ctx, "rcond must be in [0, 1), got %s", OA_DESCRIBE(rcond));
  oa_matrix *b = right_hand_sides(ctx, &from, a, args[1].matrix, &vectors);
  if (!b || !expect_fit(ctx, oa_max(oa_size(a, -2), oa_size(a, -1)), oa_size(b, 2)) || !(a = taken(ctx, &from, a)))
    return oa_nil();
  fit f = rcond.type == OA_NIL ? fitted_with_care(ctx, a, b) : fitted(ctx, a, b, rcond.number);
  return OA_FIELDS(ctx, {"solution", given(ctx, &from, f.x, vectors ? 1 : 2)}, {"rank", given(ctx, &from, f.rank, 0)});
}

#define A OA_ARG(FLOAT, a)
#define B OA_ARG(FLOAT, b)
#define UPPER OA_BOOLEAN_OR(upper, false)
#define DETACHED (OA_WIDEN | OA_NO_GRADIENT)

const oa_op oa_linalg_ops[] = {
    OA_OP("linalg.solve", solve, 0, OA_WIDEN,
          "The x for which matmul(a, x) is b. a is [..., N, N], and b [..., N, R] or a vector.", A, B),
    OA_OP("linalg.inv", inverse, 0, OA_WIDEN, "The inverse of each matrix of [..., N, N].", A),
    OA_OP("linalg.det", determinant, 0, OA_WIDEN, "The determinant. [..., N, N] gives [...].", A),
    OA_OP("linalg.cholesky", cholesky, 0, OA_WIDEN,
          "The lower triangle L for which L times its transpose is a. a is symmetric and positive definite; upper "
          "gives the transpose.",
          A, UPPER),
    OA_OP(
        "linalg.lstsq", least_squares, 0, DETACHED,
        "The {solution, rank} of a least-squares problem. It is the shortest x that brings matmul(a, x) nearest to b.",
        A, B, OA_OPTIONAL(NUMBER, rcond)),
    OA_OP("linalg.qr", qr, 0, DETACHED,
          "The factors {Q, R}, orthonormal columns and an upper triangle. mode is 'reduced' or 'complete'.", A,
          OA_STRING_OR(mode, "reduced")),
    OA_OP("linalg.svd", svd, 0, DETACHED, "The singular value decomposition {U, S, Vh}. The values S descend.", A,
          OA_BOOLEAN_OR(fullMatrices, true)),
    OA_OP("linalg.eigh", eigh, 0, DETACHED,
          "The {eigenvalues, eigenvectors} of a symmetric matrix. The values ascend, and the vectors are columns.", A,
          UPPER),
    {0},
};
