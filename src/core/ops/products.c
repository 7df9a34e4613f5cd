// Matrix products. One kernel and one gradient rule serve them all.
#include <math.h>
#include <stdlib.h>

#include "core/kernels/layers.h"
#include "core/ops/map.h"

oa_matrix *oa_transposed(oa_context *ctx, oa_matrix *x) {
  return x ? oa_swap_axes(ctx, x, x->shape.rank - 2, x->shape.rank - 1) : NULL;
}

static oa_shape leading_axes(const oa_matrix *x) {
  oa_shape shape = x->shape;
  shape.rank -= 2;
  return shape;
}

static oa_shape with_matrix_axes(oa_shape shape, int64_t rows, int64_t columns) {
  shape.size[shape.rank++] = rows;
  shape.size[shape.rank++] = columns;
  return shape;
}

// `x` stretched over the leading axes and regrouped to the kernel's [P, Q, rows, columns].
static oa_matrix *in_batches(oa_context *ctx, oa_matrix *x, const oa_shape *leading, int64_t rows, int64_t columns) {
  if (!x) return NULL;
  int last = leading->rank - 1;
  oa_shape batches = OA_SHAPE(oa_shape_product(leading, 0, last), last >= 0 ? leading->size[last] : 1, rows, columns);
  if (leading->rank <= 2) return oa_alias_broadcast(ctx, x, batches);
  return oa_regroup(ctx, oa_alias_broadcast(ctx, x, with_matrix_axes(*leading, rows, columns)), batches);
}

// In the dtype that the kernel takes. This tracks nothing.
static oa_matrix *converted(oa_context *ctx, oa_matrix *x, oa_dtype dtype) {
  return x && x->dtype != dtype ? oa_cast(ctx, oa_alias(ctx, x), dtype) : x;
}

// Integers have no kernel of their own: blocks of the depth are multiplied element by element and summed.
static void multiply_integers(oa_context *ctx, oa_matrix *out, const oa_product *p) {
  enum { BLOCK_ELEMENTS = 1 << 20 };
  int64_t depth = oa_size(p->a, 3), step = oa_divide_up(BLOCK_ELEMENTS, oa_max(oa_elements(out), 1));
  oa_matrix *a = oa_unsqueeze(ctx, p->a, 4), *b = oa_unsqueeze(ctx, p->b, 2);
  oa_matrix *sums = oa_unsqueeze(ctx, oa_fill(ctx, out, oa_integer(0)), 3);
  for (int64_t k = 0; k < depth && !oa_failed(ctx); k += step) {
    oa_frame enclosing = ctx->frame;
    int64_t length = oa_min(step, depth - k);
    oa_matrix *terms =
        oa_binary(ctx, oa_formula_mul, oa_alias_range(ctx, a, 3, k, length), oa_alias_range(ctx, b, 3, k, length));
    oa_evaluate_into(ctx, sums, oa_formula_add, oa_of(sums), oa_of(oa_reduce(ctx, OA_SUM, terms, 1U << 3)), oa_nil());
    oa_leave(ctx, enclosing);
  }
}

static oa_matrix *compute(oa_context *ctx, oa_product p) {
  oa_shape leading = leading_axes(p.a), other = leading_axes(p.b);
  int64_t m = oa_size(p.a, -2), k = oa_size(p.a, -1), n = oa_size(p.b, -1);
  if (k != oa_size(p.b, -2) || !oa_broadcast(ctx, &leading, &other)) {
    return oa_fail(ctx, "shapes %s and %s cannot be multiplied", OA_TEXT(p.a->shape), OA_TEXT(p.b->shape));
  }
  if (p.a->dtype == OA_BOOL) return oa_fail(ctx, "a mask cannot count; cast both to 'i32' or a float dtype first");
  oa_shape shape = with_matrix_axes(leading, m, n);
  oa_dtype dtype = p.a->dtype, work = ctx->frame.device->multiplies_halves ? dtype : oa_widened(dtype);
  oa_matrix *y = oa_expect_broadcast(ctx, "c", p.addend, shape) ? oa_new(ctx, work, shape) : NULL;
  if (!y) return NULL;
  p.a = converted(ctx, p.a, work);
  p.b = converted(ctx, p.b, work);
  p.addend = converted(ctx, p.addend, work);
  if (p.addend && !oa_is_dense(p.addend)) p.addend = oa_dense(ctx, oa_alias(ctx, p.addend));
  oa_matrix *out = y;
  if (leading.rank > 0 && other.rank == 0 && (!p.addend || p.addend->shape.rank == 1)) { // one tall product
    m *= oa_shape_product(&leading, 0, leading.rank);
    leading.rank = 0;
    p.a = oa_regroup(ctx, oa_alias(ctx, p.a), OA_SHAPE(m, k));
    out = oa_alias_reshaped(ctx, y, OA_SHAPE(m, n));
  }
  out = in_batches(ctx, out, &leading, m, n);
  p.a = in_batches(ctx, p.a, &leading, m, k);
  p.b = in_batches(ctx, p.b, &leading, k, n);
  p.addend = in_batches(ctx, p.addend, &leading, m, n);
  if (oa_failed(ctx)) return NULL;
  if (p.addend && n == 1) p.addend->stride[3] = 0;
  oa_gemm_params params = {p.alpha, p.beta, p.activation, ctx->rounds_products};
  if (oa_is_float(dtype)) {
    oa_run(ctx, oa_kernel_gemm, OA_LIST(out), OA_LIST(p.a, p.b, p.addend), OA_PARAMS(params));
  } else {
    multiply_integers(ctx, out, &p);
  }
  return oa_failed(ctx) ? NULL : oa_as(ctx, y, dtype);
}

// A kernel applies alpha to the finished sum, or to one operand. If alpha is far from 1, either may leave the range of
// floats although the result fits. The product is then taken twice: of the operands as they are, and of operands that
// share alpha between them, as a power of two. The one with the larger terms has lost nothing to underflow, and stands
// wherever it has not overflowed.
static oa_matrix *compute_at_any_scale(oa_context *ctx, oa_product p) {
  enum { FAR_EXPONENT = 24 }; // 2^-24 is 6e-8: a mean over a batch or a rate of learning stays one product
  oa_dtype dtype = p.a->dtype, work = oa_widened(dtype);
  if (p.alpha == 1 || !oa_is_float(dtype) || !isnormal(p.alpha) || abs(ilogb(p.alpha)) <= FAR_EXPONENT)
    return compute(ctx, p);
  double share = ldexp(1, ilogb(p.alpha) / 2);
  oa_matrix *a = converted(ctx, oa_alias(ctx, p.a), work), *b = converted(ctx, oa_alias(ctx, p.b), work);
  oa_product shared = {.a = oa_scale(ctx, a, share), .b = oa_scale(ctx, b, share), .alpha = 1};
  if (!a || !b || !shared.a || !shared.b) return NULL;
  oa_matrix *plain = oa_scale(ctx, compute(ctx, (oa_product){.a = a, .b = b, .alpha = 1}), p.alpha);
  oa_matrix *scaled = oa_scale(ctx, compute(ctx, shared), p.alpha / share / share);
  oa_matrix *larger = share < 1 ? plain : scaled, *smaller = share < 1 ? scaled : plain;
  oa_matrix *fits =
      oa_compare(ctx, oa_formula_lt, oa_of(oa_unary(ctx, oa_formula_abs, larger)), oa_number(INFINITY), OA_BOOL);
  oa_matrix *y = oa_where(ctx, fits, oa_of(larger), oa_of(smaller), work);
  if (y && p.addend && oa_expect_broadcast(ctx, "c", p.addend, y->shape))
    y = oa_binary(ctx, oa_formula_add, y, oa_scale(ctx, converted(ctx, oa_alias(ctx, p.addend), work), p.beta));
  if (y && p.activation != oa_formula_copy) y = oa_unary(ctx, p.activation, y);
  return oa_failed(ctx) ? NULL : oa_as(ctx, y, dtype);
}

typedef struct {
  double alpha, beta;
  bool transposed[2]; // whether each operand is stored with its last two axes swapped
} product_memo;

static bool is_transposed(const oa_matrix *x) {
  return x->stride[x->shape.rank - 2] == 1 && x->stride[x->shape.rank - 1] != 1;
}

// alpha * a b, in the memory order of the operand whose gradient it is.
static oa_matrix *operand_gradient(oa_context *ctx, const product_memo *memo, int operand, oa_matrix *a, oa_matrix *b) {
  if (!memo->transposed[operand]) return oa_multiply(ctx, (oa_product){.a = a, .b = b, .alpha = memo->alpha});
  return oa_transposed(
      ctx,
      oa_multiply(ctx, (oa_product){.a = oa_transposed(ctx, b), .b = oa_transposed(ctx, a), .alpha = memo->alpha}));
}

static void product_gradient(oa_context *ctx, const oa_backward *pass) {
  const product_memo *memo = pass->params;
  oa_matrix *a = pass->saved[0], *b = pass->saved[1], *rectified = pass->saved[2], *dy = pass->dy[0];
  if (rectified) dy = oa_chain(ctx, oa_formula_relu, 0, oa_of(rectified), oa_nil(), dy);
  if (oa_wanted(pass, 2)) pass->dx[2] = memo->beta == 1 ? dy : oa_scale(ctx, dy, memo->beta);
  if (oa_wanted(pass, 0)) pass->dx[0] = operand_gradient(ctx, memo, 0, dy, oa_transposed(ctx, b));
  if (!oa_wanted(pass, 1)) return;
  if (pass->inputs[1].shape.rank == 2 && a->shape.rank > 2) { // the sum over the batch joins the product's own
    a = oa_as_rows(ctx, a);
    dy = oa_as_rows(ctx, dy);
  }
  pass->dx[1] = operand_gradient(ctx, memo, 1, oa_transposed(ctx, a), dy);
}

oa_matrix *oa_multiply(oa_context *ctx, oa_product p) {
  if (oa_failed(ctx) || !p.a || !p.b) return NULL;
  oa_matrices inputs = OA_LIST(p.a, p.b, p.addend);
  if (!oa_needs_tracking(ctx, inputs)) return compute_at_any_scale(ctx, p);
  oa_formula activation = p.activation;
  if (activation != oa_formula_relu) p.activation = oa_formula_copy; // the others' gradients need their input
  oa_matrix *y = compute_at_any_scale(ctx, p);
  product_memo memo = {p.alpha, p.beta, {is_transposed(p.a), is_transposed(p.b)}};
  oa_matrices saved = OA_LIST(p.b->node ? p.a : NULL, p.a->node ? p.b : NULL, activation == oa_formula_relu ? y : NULL);
  y = oa_track_differentiable(ctx, product_gradient, OA_LIST(y), inputs, saved, OA_PARAMS(memo));
  return activation == p.activation ? y : oa_unary(ctx, activation, y);
}

// Like `oa_multiply`, but `a` may be a single row of rank 1.
static oa_matrix *multiply_rows(oa_context *ctx, oa_product p) {
  if (!p.a || p.a->shape.rank > 1) return oa_multiply(ctx, p);
  p.a = oa_unsqueeze(ctx, p.a, 0);
  oa_matrix *y = oa_multiply(ctx, p);
  return y ? oa_regroup(ctx, y, oa_shape_without(y->shape, y->shape.rank - 2)) : NULL;
}

bool oa_expect_weight(oa_context *ctx, const char *name, const oa_matrix *x, const oa_matrix *weight, int axis) {
  return oa_expect_rank(ctx, "w", weight, 2, 2) &&
         OA_CHECK(ctx, oa_size(x, -1) == oa_size(weight, axis) && oa_elements(weight) > 0,
                  "%s of shape %s does not fit w of shape %s", name, OA_TEXT(x->shape), OA_TEXT(weight->shape));
}

oa_matrix *oa_linear(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_formula activation) {
  if (!oa_expect_weight(ctx, "x", x, weight, 1) || !oa_expect_shape(ctx, "b", bias, OA_SHAPE(oa_size(weight, 0))))
    return NULL;
  return multiply_rows(ctx, (oa_product){x, oa_transposed(ctx, weight), bias, 1, 1, activation});
}

static oa_value linear(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_linear(ctx, args[0].matrix, args[1].matrix, args[2].matrix, oa_row_formula(ctx)));
}

static oa_value multiply_by_transpose(oa_context *ctx, const oa_value *args) {
  if (oa_read_choice(ctx, "precision", args[2], OA_CHOICES("auto", "f32", "bf16")) < 0) return oa_nil();
  if (args[1].type == OA_QUANTIZED) return oa_of(oa_quantized_product(ctx, args[0].matrix, args[1].matrix));
  return oa_of(oa_linear(ctx, args[0].matrix, args[1].matrix, NULL, oa_formula_copy));
}

static oa_matrix *where_positive(oa_context *ctx, oa_matrix *activated, oa_matrix *dy) {
  if (!dy || !oa_expect_shape(ctx, "act", activated, dy->shape)) return NULL;
  return oa_evaluate(ctx, oa_formula_reluBwd, oa_of(activated), oa_nil(), oa_of(dy));
}

enum { NO_RELU, RELU_BEFORE_LAYER, RELU_AFTER_LAYER };

static oa_value linear_data_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix;
  oa_expect_weight(ctx, "dy", dy, args[1].matrix, 0);
  if (ctx->frame.variant == RELU_AFTER_LAYER) dy = where_positive(ctx, args[2].matrix, dy);
  oa_matrix *dx = multiply_rows(ctx, (oa_product){.a = dy, .b = args[1].matrix, .alpha = 1});
  return oa_of(ctx->frame.variant == RELU_BEFORE_LAYER ? where_positive(ctx, args[2].matrix, dx) : dx);
}

enum { WEIGHT_ONLY, WEIGHT_AND_BIAS };

static oa_value linear_weight_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *dy = args[1].matrix;
  int64_t outputs = oa_size(dy, -1);
  oa_expect_shape(ctx, "dy", dy, oa_shape_with(x->shape, x->shape.rank - 1, outputs));
  oa_expect_at_least(ctx, "the width of x and dy", oa_min(oa_size(x, -1), outputs), 1);
  oa_matrix *dweight = oa_matmul(ctx, oa_transposed(ctx, oa_as_rows(ctx, dy)), oa_as_rows(ctx, x));
  if (ctx->frame.variant == WEIGHT_ONLY) return oa_of(dweight);
  oa_matrix *dbias = oa_sum_to(ctx, dy, OA_SHAPE(outputs));
  return OA_FIELDS(ctx, {"dWeight", oa_of(dweight)}, {"dBias", oa_of(dbias)});
}

enum { AS_STORED, TRANSPOSED };

static oa_value batched(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix, *b = args[1].matrix;
  if (!oa_expect_rank(ctx, "a", a, 2, OA_MAX_RANK) || !oa_expect_rank(ctx, "b", b, a->shape.rank, a->shape.rank))
    return oa_nil();
  oa_expect_shape(ctx, "b", b, with_matrix_axes(leading_axes(a), oa_size(b, -2), oa_size(b, -1)));
  int64_t least = oa_min(oa_min(oa_size(a, -2), oa_size(a, -1)), oa_min(oa_size(b, -2), oa_size(b, -1)));
  oa_expect_at_least(ctx, "each of the last two sizes", least, 1);
  return oa_of(oa_matmul(ctx, a, ctx->frame.variant == TRANSPOSED ? oa_transposed(ctx, b) : b));
}

static oa_value matmul(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix, *b = args[1].matrix;
  bool column = b->shape.rank == 1;
  if (oa_size(a, -1) != oa_size(b, column ? -1 : -2))
    return OA_REFUSE(ctx, "shapes %s and %s cannot be multiplied", OA_TEXT(a->shape), OA_TEXT(b->shape));
  oa_matrix *y = multiply_rows(ctx, (oa_product){.a = a, .b = column ? oa_unsqueeze(ctx, b, 1) : b, .alpha = 1});
  return oa_of(y && column ? oa_regroup(ctx, y, oa_shape_without(y->shape, y->shape.rank - 1)) : y);
}

static oa_value gemm(oa_context *ctx, const oa_value *args) {
  oa_matrix *a = args[0].matrix, *b = args[1].matrix, *c = args[2].matrix;
  oa_dtype dtype = oa_widened(a->dtype);
  oa_value alpha = oa_adopt(ctx, args[3], dtype), beta = oa_adopt(ctx, args[4], dtype);
  if (!oa_expect_rank(ctx, "a", a, 2, OA_MAX_RANK) || !oa_expect_rank(ctx, "b", b, 2, OA_MAX_RANK)) return oa_nil();
  if (args[5].boolean) a = oa_transposed(ctx, a);
  if (args[6].boolean) b = oa_transposed(ctx, b);
  bool adds = c && beta.number != 0;
  oa_matrix *y = oa_multiply(ctx, (oa_product){a, b, adds ? c : NULL, alpha.number, beta.number, oa_formula_copy});
  if (!y || !oa_expect_broadcast(ctx, "c", c, y->shape) || oa_is_float(dtype)) return oa_of(y);
  y = oa_map(ctx, oa_formula_mul, oa_of(y), alpha);
  return oa_of(adds ? oa_binary(ctx, oa_formula_add, y, oa_map(ctx, oa_formula_mul, oa_of(c), beta)) : y);
}

static oa_value outer(oa_context *ctx, const oa_value *args) {
  oa_expect_rank(ctx, "a", args[0].matrix, 1, 1);
  oa_expect_rank(ctx, "b", args[1].matrix, 1, 1);
  return oa_of(oa_binary(ctx, oa_formula_mul, oa_unsqueeze(ctx, args[0].matrix, 1), args[1].matrix));
}

#define PAIR OA_ARG(OPERAND, a), OA_ARG(OPERAND, b)
#define FLOAT_PAIR OA_ARG(FLOAT, a), OA_ARG(FLOAT, b)
#define LAYER OA_ARG(FLOAT, x), OA_ARG(FLOAT, w), OA_OPTIONAL(FLOAT, b)
#define TO_DATA OA_ARG(FLOAT, dy), OA_ARG(FLOAT, w)
#define TO_WEIGHT OA_ARG(FLOAT, x), OA_ARG(FLOAT, dy)

const oa_op oa_products_ops[] = {
    OA_OP("matmul", matmul, 0, 0,
          "The matrix product; leading axes broadcast. [..., M, K] by [..., K, N] gives [..., M, N]. Of rank 1, a is a "
          "row and b a column.",
          PAIR),
    OA_OP("gemm", gemm, 0, 0, "alpha * matmul(a, b) + beta * c.", PAIR, OA_OPTIONAL(OPERAND, c), OA_NUMBER_OR(alpha, 1),
          OA_NUMBER_OR(beta, 1), OA_BOOLEAN_OR(transA, false), OA_BOOLEAN_OR(transB, false)),
    OA_OP("outer", outer, 0, OA_PROMOTE, "The outer product of two vectors. [M] and [N] give [M, N].", PAIR),
    OA_OP("bmm", batched, AS_STORED, 0, "A batch of matrix products. [..., M, K] by [..., K, P] gives [..., M, P].",
          FLOAT_PAIR),
    OA_OP("bmmNt", batched, TRANSPOSED, 0,
          "A batch of products with b transposed. [..., M, K] by [..., P, K] gives [..., M, P].", FLOAT_PAIR),
    OA_OP("matMulNt", multiply_by_transpose, 0, 0,
          "x times the transpose of w, which may be quantized. x [..., K] and w [N, K] give [..., N]. precision is "
          "'auto', 'f32' or 'bf16'.",
          OA_ARG(FLOAT, x), OA_ARG(WEIGHTS, w), OA_STRING_OR(precision, "auto")),
    OA_OP("linear", linear, oa_formula_copy, 0,
          "x times the transpose of w, plus b. x [..., K] and w [N, K] give [..., N].", LAYER),
    OA_OP("linearRelu", linear, oa_formula_relu, 0, "relu(linear(x, w, b)).", LAYER),
    OA_OP("linearGelu", linear, oa_formula_gelu, OA_WIDEN, "gelu(linear(x, w, b)).", LAYER),
    OA_OP("linearSilu", linear, oa_formula_silu, OA_WIDEN, "silu(linear(x, w, b)).", LAYER),
    OA_OP("linearDataBwd", linear_data_backward, NO_RELU, OA_NO_GRADIENT, "The gradient of linear to x.", TO_DATA),
    OA_OP("linearDataReluBwd", linear_data_backward, RELU_BEFORE_LAYER, OA_NO_GRADIENT,
          "The gradient of linear to the input of the relu that feeds it.", TO_DATA, OA_ARG(FLOAT, act)),
    OA_OP("linearReluBwdData", linear_data_backward, RELU_AFTER_LAYER, OA_NO_GRADIENT,
          "The gradient of linearRelu to x.", TO_DATA, OA_ARG(FLOAT, act)),
    OA_OP("linearWeightBwd", linear_weight_backward, WEIGHT_ONLY, OA_NO_GRADIENT, "The gradient of linear to w.",
          TO_WEIGHT),
    OA_OP("linearWeightBiasBwd", linear_weight_backward, WEIGHT_AND_BIAS, OA_NO_GRADIENT,
          "The gradients {dWeight, dBias} of linear.", TO_WEIGHT),
    {0},
};
