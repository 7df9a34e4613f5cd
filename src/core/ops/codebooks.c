// Vector quantisation: finding the nearest codes, and moving codes toward the vectors that chose them.
#include "core/ops/routing.h"

static bool expect_codebook(oa_context *ctx, const oa_matrix *vectors, const oa_matrix *codebook) {
  return oa_expect_rank(ctx, "ze", vectors, 2, 2) && oa_expect_rank(ctx, "codebook", codebook, 2, 2) &&
         OA_CHECK(ctx, oa_size(vectors, 1) == oa_size(codebook, 1) && oa_elements(codebook) > 0,
                  "ze of shape %s does not fit codebook of shape %s", OA_TEXT(vectors->shape),
                  OA_TEXT(codebook->shape)) &&
         OA_CHECK(ctx, oa_max(oa_size(vectors, 0), oa_size(codebook, 0)) <= INT32_MAX,
                  "shape %s or %s has rows beyond i32", OA_TEXT(vectors->shape), OA_TEXT(codebook->shape));
}

// The codes are constant in the vectors, but not in the codebook. A loss that uses them, such as the commitment loss,
// seldom means to train it, so neither passing that gradient nor dropping it would be safe.
static void refuse_codebook_gradient(oa_context *ctx, const oa_backward *pass) {
  (void)pass;
  oa_fail(ctx, "zq passes no gradient to the codebook; use gather(codebook, idx) for one, or else zq:detach()");
}

static oa_value assign_codes(oa_context *ctx, const oa_value *args) {
  oa_matrix *vectors = args[0].matrix, *codebook = args[1].matrix;
  if (!expect_codebook(ctx, vectors, codebook)) return oa_nil();
  oa_matrix *nearest = oa_new(ctx, OA_I32, OA_SHAPE(oa_size(vectors, 0))), *fixed = oa_alias(ctx, codebook);
  oa_run(ctx, oa_kernel_nearest, OA_LIST(nearest), OA_LIST(oa_dense(ctx, oa_alias(ctx, vectors)), oa_dense(ctx, fixed)),
         OA_NO_PARAMS);
  oa_matrix *codes = oa_gather_rows(ctx, fixed, nearest);
  oa_track(ctx, refuse_codebook_gradient, OA_LIST(codes), OA_LIST(codebook), OA_NO_MATRICES, OA_NO_PARAMS);
  return OA_FIELDS(ctx, {"idx", oa_of(nearest)}, {"zq", oa_of(codes)});
}

// The arguments of vqEmaUpdate.
enum { VECTORS, CHOICES, SUMS, SIZES, CODEBOOK, DECAY, EPS, DEAD_THRESHOLD, SEED, NORMALIZE };

static bool expect_state(oa_context *ctx, const char *name, oa_value state, oa_shape shape) {
  return OA_CHECK(ctx, oa_is_float(state.matrix->dtype), "%s must be a float matrix, got %s", name,
                  OA_DESCRIBE(state)) &&
         oa_expect_shape(ctx, name, state.matrix, shape);
}

static bool is_seed(oa_value seed, int64_t *integer) {
  if (seed.type == OA_MATRIX) return seed.matrix->dtype == OA_I32 && oa_same_shape(&seed.matrix->shape, &OA_SHAPE(1));
  return oa_whole_number(seed, integer) && *integer >= 0 && *integer <= UINT32_MAX;
}

// Returns the seed as an operand of i32 arithmetic.
static oa_value check_update(oa_context *ctx, const oa_value *args) {
  const oa_matrix *vectors = args[VECTORS].matrix, *codebook = args[CODEBOOK].matrix;
  int64_t seed = 0;
  double decay = args[DECAY].number;
  expect_codebook(ctx, vectors, codebook);
  oa_expect_at_least(ctx, "the number of vectors", oa_size(vectors, 0), 1);
  oa_expect_shape(ctx, "idx", args[CHOICES].matrix, OA_SHAPE(oa_size(vectors, 0)));
  expect_state(ctx, "embedSum", args[SUMS], codebook->shape);
  expect_state(ctx, "clusterSize", args[SIZES], OA_SHAPE(oa_size(codebook, 0)));
  expect_state(ctx, "codebook", args[CODEBOOK], codebook->shape);
  if (!(decay >= 0 && decay <= 1)) return OA_REFUSE(ctx, "decay must be in [0, 1], got %g", decay);
  if (!(args[EPS].number > 0)) return OA_REFUSE(ctx, "eps must be above 0, got %g", args[EPS].number);
  if (!is_seed(args[SEED], &seed))
    return OA_REFUSE(ctx, "seed must be an integer in [0, 2^32) or an i32 matrix [1], got %s", OA_DESCRIBE(args[SEED]));
  return args[SEED].type == OA_MATRIX ? args[SEED] : oa_integer((int32_t)(uint32_t)seed);
}

// ((seed + k) * 2654435761 mod 2^32) mod rows for each code k, in i32: a negative hash stands for one 2^32 larger.
static oa_matrix *revival_rows(oa_context *ctx, oa_value seed, int64_t codes, int64_t rows) {
  const int32_t multiplier = (int32_t)UINT32_C(2654435761);
  oa_matrix *keys = oa_map(ctx, oa_formula_add, oa_of(oa_counting(ctx, codes)), seed);
  oa_matrix *hashes = oa_with_integer(ctx, oa_formula_mul, keys, multiplier);
  oa_matrix *wrapped = oa_with_integer(ctx, oa_formula_lt, hashes, 0);
  oa_matrix *correction = oa_with_integer(ctx, oa_formula_mul, wrapped, (INT64_C(1) << 32) % rows - rows);
  oa_matrix *residues = oa_binary(ctx, oa_formula_add, oa_with_integer(ctx, oa_formula_mod, hashes, rows), correction);
  return oa_with_integer(ctx, oa_formula_mod, residues, rows);
}

// decay * old + (1 - decay) * fresh, in the dtype and shape of `fresh`.
static oa_matrix *moving_average(oa_context *ctx, oa_matrix *old, oa_matrix *fresh, double decay) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *kept = oa_scale(ctx, oa_regroup(ctx, oa_as(ctx, oa_alias(ctx, old), fresh->dtype), fresh->shape), decay);
  return oa_binary(ctx, oa_formula_add, kept, oa_scale(ctx, fresh, 1 - decay));
}

static oa_matrix *normalized(oa_context *ctx, oa_matrix *codes, oa_value eps) {
  oa_matrix *rms = oa_unary(ctx, oa_formula_sqrt, oa_mean(ctx, oa_unary(ctx, oa_formula_square, codes), 1U << 1));
  return oa_evaluate(ctx, oa_formula_quotientAbove, oa_of(codes), oa_of(rms), eps);
}

static oa_dtype widest_dtype(const oa_value *args) {
  for (int i = VECTORS; i <= CODEBOOK; i++) {
    if (args[i].matrix->dtype == OA_F64) return OA_F64;
  }
  return OA_F32;
}

// Writes `fresh` over the three matrices of state, or over none. A queued device finds a bad index only later, so
// the writes themselves depend on `valid`.
static void write_state(oa_context *ctx, const oa_value *args, oa_matrix **fresh, oa_matrix *valid) {
  for (int i = SUMS; i <= CODEBOOK; i++) fresh[i] = oa_regroup(ctx, fresh[i], args[i].matrix->shape);
  for (int i = SUMS; i <= CODEBOOK; i++) oa_begin_write(ctx, args[i].matrix, OA_NO_MATRICES);
  for (int i = SUMS; i <= CODEBOOK; i++)
    oa_evaluate_into(ctx, args[i].matrix, oa_formula_where, oa_of(fresh[i]), args[i], oa_of(valid));
}

static oa_value update_codebook(oa_context *ctx, const oa_value *args) {
  oa_value seed = check_update(ctx, args);
  if (oa_failed(ctx)) return oa_nil();
  oa_dtype dtype = widest_dtype(args);
  int64_t rows = oa_size(args[VECTORS].matrix, 0), count = oa_size(args[CODEBOOK].matrix, 0);
  oa_matrix *vectors = oa_as(ctx, oa_alias(ctx, args[VECTORS].matrix), dtype);
  oa_matrix *choices = oa_regroup(ctx, args[CHOICES].matrix, OA_SHAPE(rows, 1));
  oa_matrix *ones = oa_full(ctx, OA_I32, OA_SHAPE(rows, 1), oa_integer(1));
  oa_matrix *members = oa_scatter_sum(ctx, count, choices, ones, 0, (oa_index_params){0});
  oa_matrix *totals = oa_scatter_sum(ctx, count, choices, vectors, 0, (oa_index_params){0});

  oa_matrix *sizes = moving_average(ctx, args[SIZES].matrix, oa_cast(ctx, members, dtype), args[DECAY].number);
  oa_matrix *sums = moving_average(ctx, args[SUMS].matrix, totals, args[DECAY].number);
  oa_matrix *means = oa_binary(ctx, oa_formula_div, sums, oa_map(ctx, oa_formula_clampMin, oa_of(sizes), args[EPS]));

  oa_matrix *dead = oa_compare(ctx, oa_formula_lt, oa_of(sizes), args[DEAD_THRESHOLD], OA_U8), *fresh[CODEBOOK + 1];
  oa_value revived = oa_of(oa_gather_rows(ctx, vectors, revival_rows(ctx, seed, count, rows)));
  fresh[SUMS] = oa_where(ctx, dead, revived, oa_of(sums), dtype);
  fresh[SIZES] = oa_where(ctx, dead, oa_integer(1), oa_of(sizes), dtype);
  fresh[CODEBOOK] = oa_where(ctx, dead, revived, oa_of(means), dtype);
  if (args[NORMALIZE].boolean) fresh[CODEBOOK] = normalized(ctx, fresh[CODEBOOK], args[EPS]);
  write_state(ctx, args, fresh, oa_with_integer(ctx, oa_formula_eq, oa_sum_to(ctx, members, OA_SHAPE(1)), rows));
  return oa_nil();
}

const oa_op oa_codebooks_ops[] = {
    OA_OP("vqAssign", assign_codes, 0, OA_WIDEN,
          "The nearest code to each vector: {idx, zq}. ze is [N, D] and codebook is [K, D].", OA_ARG(FLOAT, ze),
          OA_ARG(FLOAT, codebook)),
    OA_OP("vqEmaUpdate", update_codebook, 0, 0, "Moves each code toward the mean of its vectors, in place.",
          OA_ARG(FLOAT, ze), OA_ARG(INDICES, idx), OA_ARG(MATRIX, embedSum), OA_ARG(MATRIX, clusterSize),
          OA_ARG(MATRIX, codebook), OA_ARG(NUMBER, decay), OA_ARG(NUMBER, eps), OA_ARG(NUMBER, deadThreshold),
          OA_ARG(ANY, seed), OA_ARG(BOOLEAN, normalize)),
    {0},
};
