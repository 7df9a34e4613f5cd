// Random draws, initialisers, dropout and sampling.
#include "core/kernels/random.h"

#include <float.h>
#include <math.h>

#include "core/observer.h"
#include "core/ops/random.h"

oa_matrix *oa_take_seed(oa_context *ctx, int64_t seed) {
  uint32_t words[4] = {(uint32_t)seed, (uint32_t)((uint64_t)seed >> 32)};
  oa_generator generator = ctx->generator;
  ctx->generator.count += seed == 0;
  if (seed == 0 && ctx->observer) {
    oa_matrix *fresh = oa_new(ctx, OA_I32, OA_SHAPE(2));
    if (fresh) ctx->observer->seed(ctx, fresh, generator);
    return fresh;
  }
  if (seed == 0) oa_draw_seed(generator, words);
  return oa_upload(ctx, OA_I32, OA_SHAPE(2), words);
}

static oa_matrix *draw(oa_context *ctx, oa_dtype dtype, oa_shape shape, oa_random_params params, int64_t seed) {
  oa_matrix *out = oa_new(ctx, oa_widened(dtype), shape), *words = oa_take_seed(ctx, seed);
  oa_run(ctx, oa_kernel_random, OA_LIST(out, NULL), OA_LIST(words, NULL), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : oa_as(ctx, out, dtype);
}

static oa_random_params uniform_between(double low, double high) {
  return (oa_random_params){.kind = OA_UNIFORM, .shift = low, .scale = high - low};
}

// The largest value of a float dtype that is below `bound`. In the bits of a float, 1 is a step in magnitude.
static double largest_below(double bound, oa_dtype dtype) {
  oa_element element = {0};
  oa_write_float(&element, 0, dtype, bound == 0 ? -0.0 : bound);
  double nearest = oa_read_float(&element, 0, dtype);
  if (nearest >= bound) element.i64 += signbit(nearest) ? 1 : -1;
  return oa_read_float(&element, 0, dtype);
}

// Draws in [low, high). Those that rounding would lift to `high` take the value below it.
static oa_matrix *draw_uniform(oa_context *ctx, oa_dtype dtype, oa_shape shape, double low, double high, int64_t seed) {
  double stretch = high - low > FLT_MAX ? 2 : 1; // the bounds may fit where their distance does not
  oa_matrix *draws = draw(ctx, oa_widened(dtype), shape, uniform_between(low / stretch, high / stretch), seed);
  if (stretch > 1) draws = oa_binary(ctx, oa_formula_add, draws, draws);
  bool exact = low == high || (low == 0 && high == 1 && !oa_is_half(dtype));
  if (exact || !draws) return oa_as(ctx, draws, dtype);
  oa_matrix *out = oa_is_half(dtype) ? oa_new(ctx, dtype, shape) : draws;
  return oa_evaluate_into(ctx, out, oa_formula_clampMax, oa_of(draws), oa_number(largest_below(high, dtype)), oa_nil());
}

static oa_value set_seed(oa_context *ctx, const oa_value *args) {
  oa_forbid_repeat(ctx);
  ctx->generator = (oa_generator){(uint64_t)args[0].integer, 0};
  return oa_nil();
}

static oa_value uniform(oa_context *ctx, const oa_value *args) {
  const oa_matrix *like = args[0].matrix;
  double low = args[1].number, high = args[2].number;
  if (!(low <= high)) return OA_REFUSE(ctx, "low must not exceed high, got %g and %g", low, high);
  return oa_of(draw_uniform(ctx, like->dtype, like->shape, low, high, args[3].integer));
}

static oa_value normal(oa_context *ctx, const oa_value *args) {
  const oa_matrix *like = args[0].matrix;
  if (!(args[2].number >= 0)) return OA_REFUSE(ctx, "stddev must be at least 0, got %g", args[2].number);
  oa_random_params params = {.kind = OA_NORMAL, .shift = args[1].number, .scale = args[2].number};
  return oa_of(draw(ctx, like->dtype, like->shape, params, args[3].integer));
}

enum { UNIT_UNIFORM, UNIT_NORMAL, XAVIER, GLOROT, KAIMING };

static oa_value initialise(oa_context *ctx, const oa_value *args) {
  const oa_shape *shape = args[0].shape;
  int scheme = ctx->frame.variant;
  if (!oa_is_float(args[1].dtype))
    return OA_REFUSE(ctx, "dtype must be a float dtype, got %s", oa_dtype_name(args[1].dtype));
  if (!oa_check_shape(ctx, shape)) return oa_nil();
  if (scheme == UNIT_UNIFORM) return oa_of(draw_uniform(ctx, args[1].dtype, *shape, 0, 1, 0));
  double rows = shape->rank > 1 ? (double)shape->size[0] : 1;
  double columns = (double)oa_max(oa_shape_product(shape, shape->rank > 1, shape->rank), 1);
  double bound = sqrt(scheme == XAVIER ? 1 / columns : 6 / (scheme == GLOROT ? rows + columns : columns));
  oa_random_params unit = {.kind = OA_NORMAL, .scale = 1};
  return oa_of(draw(ctx, args[1].dtype, *shape, scheme >= XAVIER ? uniform_between(-bound, bound) : unit, 0));
}

static oa_gradient_rule dropout_gradient;

static oa_matrix *drop(oa_context *ctx, oa_matrix *x, oa_matrix *seed, const oa_random_params *params,
                       oa_matrix *mask) {
  oa_matrix *y = oa_new_like(ctx, x), *source = oa_dense(ctx, oa_alias(ctx, x));
  oa_run(ctx, oa_kernel_random, OA_LIST(y, mask), OA_LIST(seed, source), OA_PARAMS(*params));
  return oa_track_differentiable(ctx, dropout_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(seed), OA_PARAMS(*params));
}

// The seed gives the mask again, so none is stored.
static void dropout_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = drop(ctx, pass->dy[0], pass->saved[0], pass->params, NULL);
}

static oa_random_params dropping(double p) {
  return (oa_random_params){.kind = OA_DROPOUT, .scale = 1 - p, .threshold = (uint32_t)(p * 0x1p32)};
}

oa_matrix *oa_dropout(oa_context *ctx, oa_matrix *x, double p) {
  oa_random_params params = dropping(p);
  return oa_failed(ctx) ? NULL : drop(ctx, x, oa_take_seed(ctx, 0), &params, NULL);
}

enum { WITHOUT_MASK, WITH_MASK };

static oa_value dropout(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *mask = NULL;
  double p = args[1].number;
  if (!(p >= 0 && p < 1)) return OA_REFUSE(ctx, "p must be in [0, 1), got %g", p);
  oa_random_params params = dropping(p);
  if (ctx->frame.variant == WITH_MASK) {
    params.subsequence = (uint64_t)args[3].integer;
    params.offset = (uint64_t)args[4].integer;
    mask = oa_new(ctx, OA_U8, x->shape);
  }
  oa_matrix *y = drop(ctx, x, oa_take_seed(ctx, args[2].integer), &params, mask);
  return mask ? OA_FIELDS(ctx, {"out", oa_of(y)}, {"mask", oa_of(mask)}) : oa_of(y);
}

static oa_value sample_logits(oa_context *ctx, const oa_value *args) {
  oa_matrix *logits = oa_as_rows(ctx, args[0].matrix);
  oa_shape shape = oa_shape_without(args[0].matrix->shape, args[0].matrix->shape.rank - 1);
  oa_sample_params params = {.temperature = args[1].number, .top_p = args[3].number};
  int64_t classes = oa_size(args[0].matrix, -1), top_k = args[2].integer;
  if (isnan(params.temperature) || isnan(params.top_p)) return OA_REFUSE(ctx, "temperature and topP must not be NaN");
  if (!oa_expect_at_least(ctx, "the number of classes", classes, 1)) return oa_nil();
  oa_shape column = OA_SHAPE(oa_size(logits, 0), 1);
  oa_matrix *draws = draw(ctx, logits->dtype, column, uniform_between(0, 1), args[4].integer), *order = NULL;
  if (params.temperature <= 0) { // a NaN counts as the largest, so the kernel meets it as its one candidate
    order = oa_regroup(ctx, oa_reduce(ctx, OA_POSITION_OF_MAXIMUM, logits, 1U << 1), column);
  } else if (top_k > 0 || params.top_p < 1) {
    order = oa_sort_order(ctx, logits, 1, top_k > 0 ? oa_min(top_k, classes) : classes, true);
  }
  if (order) logits = oa_gather(ctx, logits, order, 1, (oa_index_params){0});
  oa_matrix *choices = oa_new(ctx, OA_I32, column);
  oa_run(ctx, oa_kernel_sample, OA_LIST(choices), OA_LIST(logits, draws), OA_PARAMS(params));
  return oa_of(oa_regroup(ctx, order ? oa_gather(ctx, order, choices, 1, (oa_index_params){0}) : choices, shape));
}

static bool expect_word_pairs(oa_context *ctx, const char *name, oa_matrix *m) {
  return OA_CHECK(ctx, m->dtype == OA_I32 && oa_size(m, -1) == 2, "%s must be an i32 matrix [..., 2], got %s", name,
                  OA_DESCRIBE(oa_of(m)));
}

static oa_value threefry(oa_context *ctx, const oa_value *args) {
  oa_matrix *key = args[0].matrix, *counter = args[1].matrix;
  oa_shape shape = key->shape;
  if (!expect_word_pairs(ctx, "key", key) || !expect_word_pairs(ctx, "counter", counter) ||
      !oa_broadcast(ctx, &shape, &counter->shape)) {
    return oa_nil();
  }
  oa_matrix *out = oa_new(ctx, OA_I32, shape);
  key = oa_dense(ctx, oa_alias_broadcast(ctx, key, shape));
  counter = oa_dense(ctx, oa_alias_broadcast(ctx, counter, shape));
  oa_run(ctx, oa_kernel_threefry, OA_LIST(out), OA_LIST(key, counter), OA_NO_PARAMS);
  return oa_of(out);
}

#define SEED OA_INTEGER_OR(seed, 0)
#define INITIALISER OA_ARG(SHAPE, shape), OA_DTYPE_OR(dtype, "f32")

const oa_op oa_random_ops[] = {
    OA_OP("setRngSeed", set_seed, 0, 0, "Restarts the random generator. Until then its draws are unpredictable.",
          OA_ARG(INTEGER, seed)),
    OA_OP("philoxUniform", uniform, 0, 0,
          "Uniform draws in the shape and dtype of like. Seed 0 takes the generator's next.", OA_ARG(FLOAT, like),
          OA_NUMBER_OR(low, 0), OA_NUMBER_OR(high, 1), SEED),
    OA_OP("philoxNormal", normal, 0, 0,
          "Normal draws in the shape and dtype of like. Seed 0 takes the generator's next.", OA_ARG(FLOAT, like),
          OA_NUMBER_OR(mean, 0), OA_NUMBER_OR(stddev, 1), SEED),
    OA_OP("rand", initialise, UNIT_UNIFORM, 0, "Uniform draws in [0, 1).", INITIALISER),
    OA_OP("randN", initialise, UNIT_NORMAL, 0, "Standard normal draws.", INITIALISER),
    OA_OP("randXavier", initialise, XAVIER, 0, "Uniform draws within sqrt(1 / cols).", INITIALISER),
    OA_OP("randGlorotUniform", initialise, GLOROT, 0, "Uniform draws within sqrt(6 / (rows + cols)).", INITIALISER),
    OA_OP("randKaimingUniform", initialise, KAIMING, 0, "Uniform draws within sqrt(6 / cols).", INITIALISER),
    OA_OP("dropout", dropout, WITHOUT_MASK, OA_WIDEN,
          "Zeroes elements with probability p and scales up the rest. Seed 0 takes the generator's next.",
          OA_ARG(FLOAT, x), OA_ARG(NUMBER, p), SEED),
    OA_OP("dropoutMask", dropout, WITH_MASK, OA_WIDEN,
          "Dropout's {out, mask}. The mask is u8, and 1 where an element is kept.", OA_ARG(FLOAT, x), OA_ARG(NUMBER, p),
          OA_ARG(INTEGER, seed), OA_INTEGER_OR(subsequence, 0), OA_INTEGER_OR(offset, 0)),
    OA_OP("sampleLogits", sample_logits, 0, OA_WIDEN | OA_CONSTANT,
          "Draws one class per row. [..., V] gives i32 [...]. Temperature 0 takes the likeliest, and topK 0 is all.",
          OA_ARG(FLOAT, logits), OA_NUMBER_OR(temperature, 1), OA_INTEGER_OR(topK, 0), OA_NUMBER_OR(topP, 1), SEED),
    OA_OP("threefry", threefry, 0, 0,
          "Threefry-2x32 of pairs of key and counter words. Both are i32 [..., 2], as is the result.",
          OA_ARG(OPERAND, key), OA_ARG(OPERAND, counter)),
    {0},
};
