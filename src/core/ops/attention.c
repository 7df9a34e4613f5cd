// Fused attention and rotary positions.
#include <math.h>

#include "core/constants.h"
#include "core/kernels/layers.h"
#include "core/ops/ops.h"
#include "core/ops/routing.h"
#include "core/stopping.h"

oa_matrix *oa_score_mask(oa_context *ctx, oa_matrix *mask, oa_dtype dtype, oa_shape scores) {
  if (!mask || !oa_check_device(ctx, mask, ctx->frame.device) || !oa_expect_broadcast(ctx, "mask", mask, scores))
    return NULL;
  if (oa_is_integer(mask->dtype)) {
    return oa_fail(ctx,
                   "mask must be a bool matrix, true where a key is seen, or a float matrix to add to the scores, got "
                   "%s; for 0 and 1, pass mask:ne(0)",
                   OA_DESCRIBE(oa_of(mask)));
  }
  if (mask->dtype == OA_BOOL) mask = oa_where(ctx, mask, oa_integer(0), oa_number(-INFINITY), dtype);
  return oa_expand(ctx, oa_as(ctx, mask, dtype), scores);
}

// The kernel reads heads through any strides, as long as each row is contiguous.
static oa_matrix *with_contiguous_rows(oa_context *ctx, oa_matrix *x) {
  return x && x->stride[3] != 1 ? oa_copy(ctx, x) : x;
}

// In the memory order of `x`, so that heads cut from [B, S, H * D] by views merge again without a copy.
static oa_matrix *new_heads_like(oa_context *ctx, const oa_matrix *x) {
  oa_matrix *y = x ? oa_new_ordered(ctx, x->dtype, x->shape, x->stride) : NULL;
  return y && y->stride[3] != 1 ? oa_new_like(ctx, x) : y;
}

// A count in [0, most] that a captured step can change: a checked copy of an integer matrix of one element.
static oa_matrix *position_in(oa_context *ctx, const char *name, oa_value given, int64_t most) {
  oa_matrix *m = oa_matrix_in(given);
  if (!m || !oa_is_integer(m->dtype) || oa_elements(m) != 1) {
    return oa_fail(ctx, "%s must be an integer, or an integer matrix of one element, got %s", name, OA_DESCRIBE(given));
  }
  return oa_check_device(ctx, m, ctx->frame.device) ? oa_checked_indices(ctx, name, m, most + 1) : NULL;
}

enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, SAVED };

// Takes all before OUT from `state`, and adds the other two.
static void attend(oa_context *ctx, oa_matrix *state[SAVED], const oa_attention_params *params) {
  for (int i = Q; i <= V; i++) state[i] = with_contiguous_rows(ctx, state[i]);
  state[OUT] = new_heads_like(ctx, state[Q]);
  if (!state[OUT]) return;
  state[STATISTICS] = oa_new(ctx, state[Q]->dtype, oa_shape_with(state[Q]->shape, 3, 2));
  oa_run(ctx, oa_kernel_attention, (oa_matrices){state + OUT, 2}, (oa_matrices){state, OUT}, OA_PARAMS(*params));
}

static void differentiate(oa_context *ctx, oa_matrix *const state[SAVED], oa_matrix *dy,
                          const oa_attention_params *params, oa_matrix *gradients[3]) {
  for (int i = Q; i <= V; i++) gradients[i] = new_heads_like(ctx, state[i]);
  for (int i = Q; i <= V && state[LENGTH]; i++) oa_fill(ctx, gradients[i], oa_integer(0));
  dy = with_contiguous_rows(ctx, dy);
  oa_run(ctx, oa_kernel_attention_backward, (oa_matrices){gradients, 3},
         OA_LIST(state[Q], state[K], state[V], state[MASK], state[LENGTH], state[OUT], state[STATISTICS], dy),
         OA_PARAMS(*params));
}

// Which keys exist for each query, [Sq, Sk] or [Sk]: those before the length, less the queries still to come if causal.
static oa_matrix *visible_keys(oa_context *ctx, oa_matrix *const state[SAVED], bool causal) {
  int64_t queries = oa_size(state[Q], 2), keys = oa_size(state[K], 2);
  oa_matrix *reach = oa_counting(ctx, keys);
  if (causal) {
    oa_matrix *to_come = oa_map(ctx, oa_formula_sub, oa_integer(queries - 1), oa_of(oa_counting(ctx, queries)));
    reach = oa_binary(ctx, oa_formula_add, reach, oa_regroup(ctx, to_come, OA_SHAPE(queries, 1)));
  }
  oa_value length = state[LENGTH] ? oa_of(oa_regroup(ctx, state[LENGTH], OA_SHAPE(1))) : oa_integer(keys);
  return oa_compare(ctx, oa_formula_lt, oa_of(reach), length, OA_BOOL);
}

// a b^T, [B, H, Sq, Sk], for `a` like the queries and `b` like the keys. The heads that share keys are rows of one
// product.
static oa_matrix *pairwise(oa_context *ctx, oa_matrix *a, oa_matrix *b, double factor) {
  if (oa_failed(ctx)) return NULL;
  int64_t groups = oa_size(b, 1), rows = oa_size(a, 1) / groups * oa_size(a, 2);
  oa_matrix *grouped = oa_regroup(ctx, a, OA_SHAPE(oa_size(a, 0), groups, rows, oa_size(a, 3)));
  oa_matrix *products = oa_multiply(ctx, (oa_product){.a = grouped, .b = oa_transposed(ctx, b), .alpha = factor});
  return oa_regroup(ctx, products, oa_shape_with(a->shape, 3, oa_size(b, 2)));
}

// The mask's gradient is that of the scores, which the fused kernel never stores. With P = softmax(q k^T * scale +
// mask) and dP = dy v^T, it is P * (dP - sum(P * dP)) along each row. Keys that are hidden or do not exist may hold
// anything, even NaN.
static oa_matrix *mask_gradient(oa_context *ctx, oa_matrix *const state[SAVED], oa_matrix *dy,
                                const oa_attention_params *params) {
  oa_matrix *visible = visible_keys(ctx, state, params->causal);
  oa_matrix *unmasked = oa_compare(ctx, oa_formula_ne, oa_of(state[MASK]), oa_number(-INFINITY), OA_BOOL);
  visible = oa_where(ctx, visible, oa_of(unmasked), oa_integer(0), OA_BOOL);
  oa_matrix *scores = oa_binary(ctx, oa_formula_add, pairwise(ctx, state[Q], state[K], params->scale), state[MASK]);
  scores = oa_as_rows(ctx, oa_where(ctx, visible, oa_of(scores), oa_number(-INFINITY), dy->dtype));
  oa_matrix *dp = oa_where(ctx, visible, oa_of(pairwise(ctx, dy, state[V], 1)), oa_integer(0), dy->dtype);
  oa_matrix *p = oa_new_like(ctx, scores), *dscores = oa_new_like(ctx, scores);
  oa_softmax_params softmax = {.zero_if_masked = true};
  oa_run(ctx, oa_kernel_softmax, OA_LIST(p), OA_LIST(scores, NULL), OA_PARAMS(softmax));
  oa_run(ctx, oa_kernel_softmax_backward, OA_LIST(dscores), OA_LIST(p, oa_as_rows(ctx, dp)), OA_PARAMS(softmax));
  return oa_regroup(ctx, dscores, state[MASK]->shape);
}

static void attention_gradient(oa_context *ctx, const oa_backward *pass) {
  differentiate(ctx, pass->saved, pass->dy[0], pass->params, pass->dx);
  if (oa_wanted(pass, MASK)) pass->dx[MASK] = mask_gradient(ctx, pass->saved, pass->dy[0], pass->params);
}

static oa_matrix *attention_of(oa_context *ctx, oa_matrix *state[SAVED], oa_attention_params params) {
  attend(ctx, state, &params);
  return oa_track(ctx, attention_gradient, OA_LIST(state[OUT]), (oa_matrices){state, MASK + 1},
                  (oa_matrices){state, SAVED}, OA_PARAMS(params));
}

static bool expect_sizes(oa_context *ctx, const char *name, const oa_matrix *x, int rank) {
  return oa_expect_rank(ctx, name, x, rank, rank) &&
         OA_CHECK(ctx, oa_shape_product(&x->shape, 1, rank) > 0,
                  "every size of %s but the first must be at least 1, got shape %s", name, OA_TEXT(x->shape));
}

static oa_value attention(oa_context *ctx, const oa_value *args) {
  static const oa_argument names[] = {OA_OPTIONAL(NUMBER, scale),
                                      OA_OPTIONAL(MATRIX, mask),
                                      OA_BOOLEAN_OR(causal, false),
                                      OA_OPTIONAL(ANY, keyLength),
                                      {0}};
  oa_matrix *q = args[0].matrix, *k = args[1].matrix, *v = args[2].matrix;
  oa_value options[OA_COUNT(names)];
  if (!oa_read_options(ctx, args[3], names, options) || !expect_sizes(ctx, "q", q, 4) ||
      !expect_sizes(ctx, "k", k, 4) || !oa_expect_shape(ctx, "v", v, k->shape)) {
    return oa_nil();
  }
  if (oa_size(q, 0) != oa_size(k, 0) || oa_size(q, 1) % oa_size(k, 1) != 0 || oa_size(q, 3) != oa_size(k, 3)) {
    return OA_REFUSE(ctx, "q of shape %s does not fit k of shape %s: [B, H, Sq, D] needs [B, a divisor of H, Sk, D]",
                     OA_TEXT(q->shape), OA_TEXT(k->shape));
  }
  oa_matrix *mask = oa_score_mask(ctx, options[1].matrix, q->dtype, oa_shape_with(q->shape, 3, oa_size(k, 2)));
  oa_value keys = options[3];
  if (oa_whole_number(keys, &(int64_t){0})) {
    keys = oa_of(oa_fill(ctx, oa_new(ctx, OA_I32, OA_SHAPE(1)), oa_adopt(ctx, keys, OA_I32)));
  }
  oa_matrix *length = keys.type == OA_NIL ? NULL : position_in(ctx, "keyLength", keys, oa_size(k, 2));
  double scale = options[0].type == OA_NIL ? 1 / sqrt((double)oa_size(q, 3)) : options[0].number;
  return oa_of(
      attention_of(ctx, (oa_matrix *[SAVED]){q, k, v, mask, length}, (oa_attention_params){scale, options[2].boolean}));
}

// q, k and v of [BH, S, D] as one batch entry.
static bool read_flat_heads(oa_context *ctx, const oa_value *args, oa_matrix *state[SAVED]) {
  const oa_matrix *q = args[0].matrix;
  if (!expect_sizes(ctx, "q", q, 3) || !oa_expect_shape(ctx, "k", args[1].matrix, q->shape) ||
      !oa_expect_shape(ctx, "v", args[2].matrix, q->shape)) {
    return false;
  }
  for (int i = Q; i <= V; i++) state[i] = oa_unsqueeze(ctx, args[i].matrix, 0);
  return true;
}

static oa_value flash_causal(oa_context *ctx, const oa_value *args) {
  oa_matrix *state[SAVED] = {NULL};
  if (!read_flat_heads(ctx, args, state)) return oa_nil();
  return oa_of(
      oa_reshape(ctx, attention_of(ctx, state, (oa_attention_params){args[3].number, true}), args[0].matrix->shape));
}

// The forward pass runs again: `out` may have been rounded to a half, and the kernel keeps its own statistics.
static oa_value flash_causal_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *state[SAVED] = {NULL}, *gradients[3];
  oa_shape shape = args[0].matrix->shape;
  if (!read_flat_heads(ctx, args, state) || !oa_expect_shape(ctx, "out", args[3].matrix, shape) ||
      !oa_expect_shape(ctx, "logSumExp", args[4].matrix, oa_shape_without(shape, 2)) ||
      !oa_expect_shape(ctx, "dy", args[5].matrix, shape)) {
    return oa_nil();
  }
  oa_attention_params params = {args[6].number, true};
  attend(ctx, state, &params);
  differentiate(ctx, state, oa_unsqueeze(ctx, args[5].matrix, 0), &params, gradients);
  for (int i = Q; i <= V; i++) gradients[i] = oa_reshape(ctx, gradients[i], shape);
  return OA_FIELDS(ctx, {"dQ", oa_of(gradients[Q])}, {"dK", oa_of(gradients[K])}, {"dV", oa_of(gradients[V])});
}

static oa_matrix *rotate(oa_context *ctx, oa_matrix *x, oa_matrix *turns, oa_matrix *offset, oa_rope_params params) {
  oa_shape heads = OA_SHAPE(oa_shape_product(&x->shape, 0, x->shape.rank - 2), oa_size(x, -2), oa_size(x, -1));
  oa_matrix *y = oa_new_like(ctx, x), *source = oa_reshape(ctx, oa_alias(ctx, x), heads);
  oa_run(ctx, oa_kernel_rope, OA_LIST(y), OA_LIST(source, turns, offset), OA_PARAMS(params));
  return y;
}

static void rope_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_rope_params params = *(const oa_rope_params *)pass->params;
  params.inverse = true;
  pass->dx[0] = rotate(ctx, pass->dy[0], pass->saved[0], pass->saved[1], params);
}

static oa_value rope(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t width = oa_size(x, -1);
  double theta = args[2].number;
  int64_t first = 0;
  bool fixed = args[1].type == OA_NIL || oa_whole_number(args[1], &first);
  oa_matrix *offset = fixed ? NULL : position_in(ctx, "positionOffset", args[1], INT32_MAX - 1);
  if (oa_failed(ctx) || !oa_expect_rank(ctx, "x", x, 2, OA_MAX_RANK) ||
      !oa_expect_at_least(ctx, "positionOffset", first, 0))
    return oa_nil();
  if (width % 2 != 0 || width == 0 || oa_size(x, -2) == 0) {
    return OA_REFUSE(ctx, "x must be [..., S, D] with S at least 1 and D even and at least 2, got shape %s",
                     OA_TEXT(x->shape));
  }
  if (!(theta > 0 && isnormal(theta))) return OA_REFUSE(ctx, "theta must be positive and finite, got %g", theta);
  uint64_t *fractions = oa_scratch(ctx, (size_t)width / 2, sizeof *fractions);
  for (int64_t i = 0; fractions && i < width / 2 && oa_reaches(ctx, i); i++) {
    double per_position = pow(theta, -2 * (double)i / (double)width) / (2 * OA_PI);
    fractions[i] = (uint64_t)((per_position - floor(per_position)) * 0x1p64);
  }
  oa_rope_params params = {.first_position = first, .interleaved = args[3].boolean};
  oa_matrix *turns = oa_upload(ctx, OA_I32, OA_SHAPE(width / 2, 2), fractions),
            *y = rotate(ctx, x, turns, offset, params);
  return oa_of(oa_track(ctx, rope_gradient, OA_LIST(y), OA_LIST(x), OA_LIST(turns, offset), OA_PARAMS(params)));
}

// keys, values [B, Hkv, capacity, D] <- k, v [B, Hkv, S, D] at `count`, which then grows by S.
static oa_value append_to_cache(oa_context *ctx, const oa_value *args) {
  oa_matrix *count = args[2].matrix, *k = args[3].matrix;
  if (!expect_sizes(ctx, "keys", args[0].matrix, 4) || !expect_sizes(ctx, "k", k, 4)) return oa_nil();
  int64_t added = oa_size(k, 2), capacity = oa_size(args[0].matrix, 2);
  if (added > capacity) return OA_REFUSE(ctx, "%" PRId64 " positions exceed the capacity of %" PRId64, added, capacity);
  oa_matrix *start = position_in(ctx, "the KV cache is full: position", args[2], capacity - added);
  int32_t *steps = oa_scratch(ctx, (size_t)added, sizeof *steps);
  for (int32_t i = 0; steps && i < added; i++) steps[i] = i;
  oa_matrix *positions =
      added == 1 ? start : oa_binary(ctx, oa_formula_add, oa_upload(ctx, OA_I32, OA_SHAPE(added), steps), start);
  positions = positions ? oa_regroup(ctx, positions, OA_SHAPE(1, 1, added, 1)) : NULL;
  for (int i = 0; i < 2; i++) {
    oa_matrix *held = args[i].matrix, *fresh = args[3 + i].matrix;
    if (oa_expect_shape(ctx, "what is added", fresh, oa_shape_with(held->shape, 2, added)) &&
        OA_CHECK(ctx, oa_is_dense(held), "a cache must be dense") && oa_begin_write(ctx, held, OA_LIST(fresh))) {
      oa_scatter_into(ctx, held, positions, fresh, 2, (oa_index_params){0});
    }
  }
  oa_update(ctx, oa_formula_add, count, oa_integer(added));
  return oa_nil();
}

#define HEADS OA_ARG(FLOAT, q), OA_ARG(FLOAT, k), OA_ARG(FLOAT, v)

const oa_op oa_attention_ops[] = {
    OA_OP("attention", attention, 0, OA_WIDEN,
          "softmax(q k^T * scale + mask) v over heads [B, H, S, D]. k and v may have fewer heads, and another length.",
          HEADS, OA_OPTIONAL(TABLE, options)),
    OA_OP("flashAttentionCausal", flash_causal, 0, OA_WIDEN, "Causal attention over heads [BH, S, D].", HEADS,
          OA_ARG(NUMBER, scale)),
    OA_OP("flashAttentionCausalBwd", flash_causal_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dQ, dK, dV} of flashAttentionCausal.", HEADS, OA_OPTIONAL(FLOAT, out),
          OA_OPTIONAL(MATRIX, logSumExp), OA_ARG(FLOAT, dy), OA_ARG(NUMBER, scale)),
    OA_OP("rope", rope, 0, OA_WIDEN,
          "Turns pairs of elements by angles that grow with the position. x is [..., S, D]; the pairs are (i, i + D / "
          "2), or neighbours if interleaved.",
          OA_ARG(FLOAT, x), OA_OPTIONAL(ANY, positionOffset), OA_NUMBER_OR(theta, 10000),
          OA_BOOLEAN_OR(interleaved, false)),
    OA_OP("appendToCache", append_to_cache, 0, OA_PRIVATE, "Writes keys and values at a position that is a matrix.",
          OA_ARG(FLOAT, keys), OA_ARG(FLOAT, values), OA_ARG(INDICES, count), OA_ARG(FLOAT, k), OA_ARG(FLOAT, v)),
    {0},
};
