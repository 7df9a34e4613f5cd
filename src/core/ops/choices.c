// Random choices among integers: uniform ones, permutations, coin tosses and weighted draws.
#include <float.h>
#include <math.h>

#include "core/kernels/random.h"
#include "core/ops/random.h"

static oa_matrix *drawn(oa_context *ctx, oa_dtype dtype, oa_shape shape, oa_matrix *seed, oa_random_params params) {
  oa_matrix *out = oa_new(ctx, dtype, shape);
  oa_run(ctx, oa_kernel_random, OA_LIST(out, NULL), OA_LIST(seed, NULL), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : out;
}

static oa_value random_integers(oa_context *ctx, const oa_value *args) {
  int64_t low = args[0].integer, high = args[1].integer;
  oa_dtype dtype = args[3].dtype;
  if (oa_is_float(dtype)) return OA_REFUSE(ctx, "dtype must be an integer dtype, got %s", oa_dtype_name(dtype));
  if (low >= high) return OA_REFUSE(ctx, "low must be below high, got %" PRId64 " and %" PRId64, low, high);
  oa_adopt(ctx, oa_integer(low), dtype);
  oa_adopt(ctx, oa_integer(high - 1), dtype);
  oa_random_params params = {.kind = OA_INTEGERS, .lowest = low, .span = (uint64_t)high - (uint64_t)low};
  oa_matrix *draws = drawn(ctx, dtype == OA_I64 ? OA_I64 : OA_I32, *args[2].shape, oa_take_seed(ctx, 0), params);
  return oa_of(oa_as(ctx, draws, dtype));
}

static oa_value random_permutation(oa_context *ctx, const oa_value *args) {
  int64_t count = args[0].integer;
  if (count < 0 || count > INT32_MAX) return OA_REFUSE(ctx, "n must be in [0, 2^31), got %" PRId64, count);
  oa_device *device = ctx->frame.device;
  ctx->frame.device = ctx->cpu;
  oa_random_params params = {.kind = OA_PERMUTATION};
  oa_matrix *order = drawn(ctx, OA_I32, OA_SHAPE(count), oa_take_seed(ctx, 0), params);
  ctx->frame.device = device;
  return oa_of(oa_to_device(ctx, order, device));
}

// Refuses an element that is not in [0, highest], which a NaN is not.
static void refuse_outside(oa_context *ctx, oa_matrix *x, double highest, const char *complaint) {
  oa_matrix *inside = oa_map(ctx, oa_formula_clampMin, oa_of(x), oa_integer(0));
  oa_evaluate_into(ctx, inside, oa_formula_clampMax, oa_of(inside), oa_number(highest), oa_nil());
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_ne, oa_of(inside), oa_of(x), OA_BOOL), x, complaint);
}

static oa_value bernoulli(oa_context *ctx, const oa_value *args) {
  oa_matrix *p = args[0].matrix;
  refuse_outside(ctx, p, 1, "p must lie in [0, 1]");
  oa_random_params params = {.kind = OA_UNIFORM, .scale = 1};
  oa_matrix *draws = drawn(ctx, p->dtype, p->shape, oa_take_seed(ctx, 0), params);
  return oa_of(oa_evaluate_into(ctx, draws, oa_formula_lt, oa_of(draws), oa_of(p), oa_nil()));
}

// Without replacement. With Gumbel noise added, the largest log weight is class i with a chance in proportion to its
// weight, and the next largest is such a draw from the other classes. A weight of 0 stays at -inf.
static oa_matrix *choose_distinct(oa_context *ctx, oa_matrix *weights, int64_t count, oa_matrix *seed) {
  oa_matrix *noise = drawn(ctx, weights->dtype, weights->shape, seed, (oa_random_params){.kind = OA_GUMBEL});
  oa_matrix *keys = oa_binary(ctx, oa_formula_add, oa_unary(ctx, oa_formula_log, weights), noise);
  if (count == 1) return oa_reduce(ctx, OA_POSITION_OF_MAXIMUM, keys, 1U << 1);
  oa_matrix *choices = oa_sort_order(ctx, keys, 1, count, true);
  oa_value drawn_weights = oa_of(oa_gather(ctx, weights, choices, 1, (oa_index_params){0}));
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_eq, drawn_weights, oa_integer(0), OA_BOOL), NULL,
                  "a row has fewer weights above 0 than count; lower count, or draw with replacement");
  return choices;
}

// With replacement, from `weights [rows, 2^levels]`. Each class of the first half is paired with one of the second, a
// pair is chosen by its total weight, and then one of the two by its share of that. A search in running sums would lose
// a small weight after many large ones.
static oa_matrix *choose_by_halves(oa_context *ctx, oa_matrix *weights, int levels, oa_shape shape, oa_matrix *seed) {
  if (levels == 0 || !weights) return oa_zeros(ctx, OA_I32, shape);
  int64_t half = oa_size(weights, 1) / 2;
  oa_matrix *left = oa_alias_range(ctx, weights, 1, 0, half), *right = oa_alias_range(ctx, weights, 1, half, half);
  oa_matrix *totals = oa_binary(ctx, oa_formula_add, left, right);
  // A device need not divide exactly, and beside a weight of 0 the share must be all of 1.
  oa_matrix *shares = oa_binary(ctx, oa_formula_div, left, totals);
  oa_evaluate_into(ctx, shares, oa_formula_where, oa_of(shares), oa_integer(1), oa_of(right));
  oa_matrix *pairs = choose_by_halves(ctx, totals, levels - 1, shape, seed);
  oa_random_params params = {.kind = OA_UNIFORM, .scale = 1, .subsequence = (uint64_t)levels - 1};
  oa_value draws = oa_of(drawn(ctx, weights->dtype, shape, seed, params));
  oa_value share = oa_of(oa_gather(ctx, shares, pairs, 1, (oa_index_params){0}));
  oa_matrix *second = oa_compare(ctx, oa_formula_ge, draws, share, OA_I32);
  return oa_binary(ctx, oa_formula_add, pairs, oa_map(ctx, oa_formula_mul, oa_of(second), oa_integer(half)));
}

static oa_value multinomial(oa_context *ctx, const oa_value *args) {
  oa_matrix *weights = oa_as_rows(ctx, args[0].matrix);
  const oa_shape *shape = &args[0].matrix->shape;
  int64_t count = args[1].integer, classes = oa_size(args[0].matrix, -1);
  bool replaces = args[2].boolean;
  if (!oa_expect_at_least(ctx, "count", count, 1)) return oa_nil();
  if (classes < 1 || classes > INT32_MAX)
    return OA_REFUSE(ctx, "the number of classes must be in [1, 2^31), got shape %s", OA_TEXT(*shape));
  if (!replaces && count > classes)
    return OA_REFUSE(ctx, "%" PRId64 " draws from %" PRId64 " classes need replacement", count, classes);
  oa_matrix *largest = oa_reduce(ctx, OA_MAXIMUM, weights, 1U << 1), *seed = oa_take_seed(ctx, 0), *choices;
  oa_matrix *smallest = oa_reduce(ctx, OA_MINIMUM, weights, 1U << 1);
  refuse_outside(ctx, smallest, INFINITY, "weights must be at least 0; of the rows' smallest weights");
  refuse_outside(ctx, largest, args[0].matrix->dtype == OA_F64 ? DBL_MAX : FLT_MAX,
                 "weights must be finite; of the rows' largest weights");
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_eq, oa_of(largest), oa_integer(0), OA_BOOL), largest,
                  "each row needs a weight above 0; of the rows' largest weights");
  if (!replaces || count == 1) {
    choices = choose_distinct(ctx, weights, count, seed);
  } else {
    int levels = 0;
    while ((int64_t)1 << levels < classes) levels++;
    // Relative to the largest, so that no total overflows, and padded with zeros.
    oa_matrix *relative = oa_zeros(ctx, weights->dtype, OA_SHAPE(oa_size(weights, 0), (int64_t)1 << levels));
    oa_evaluate_into(ctx, oa_alias_range(ctx, relative, 1, 0, classes), oa_formula_div, oa_of(weights), oa_of(largest),
                     oa_nil());
    choices = choose_by_halves(ctx, relative, levels, OA_SHAPE(oa_size(weights, 0), count), seed);
  }
  return oa_of(choices ? oa_regroup(ctx, choices, oa_shape_with(*shape, shape->rank - 1, count)) : NULL);
}

const oa_op oa_choices_ops[] = {
    OA_OP("randInt", random_integers, 0, 0, "Uniform integers in [low, high).", OA_ARG(INTEGER, low),
          OA_ARG(INTEGER, high), OA_ARG(SHAPE, shape), OA_DTYPE_OR(dtype, "i32")),
    OA_OP("randPerm", random_permutation, 0, 0, "The i32 numbers from 0 to n - 1 in a random order.",
          OA_ARG(INTEGER, n)),
    OA_OP("bernoulli", bernoulli, 0, OA_WIDEN | OA_CONSTANT, "For each element, 1 with probability p, and else 0.",
          OA_ARG(FLOAT, p)),
    OA_OP("multinomial", multinomial, 0, OA_WIDEN | OA_CONSTANT,
          "Draws classes in proportion to their weights. [..., V] gives i32 [..., count].", OA_ARG(FLOAT, weights),
          OA_INTEGER_OR(count, 1), OA_BOOLEAN_OR(replacement, false)),
    {0},
};
