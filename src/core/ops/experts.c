// Choosing experts, and moving tokens to and from the order in which each expert's rows lie together.
#include <math.h>

#include "core/ops/routing.h"

static oa_value top_k_mask(oa_context *ctx, const oa_value *args) {
  oa_matrix *indices = args[0].matrix;
  int last = indices->shape.rank - 1;
  oa_expect_at_least(ctx, "numExperts", args[1].integer, 1);
  oa_matrix *mask = oa_zeros(ctx, OA_F32, oa_shape_with(indices->shape, last, args[1].integer));
  oa_matrix *one = oa_full(ctx, OA_F32, OA_SHAPE(1), oa_integer(1));
  return oa_of(oa_scatter_into(ctx, mask, indices, one, last, (oa_index_params){0}));
}

static oa_matrix *row_sums(oa_context *ctx, oa_matrix *x) {
  return x ? oa_reduce(ctx, OA_SUM, x, 1U << (x->shape.rank - 1)) : NULL;
}

static oa_matrix *chosen_probabilities(oa_context *ctx, oa_matrix *probs, oa_matrix *indices) {
  int last = probs->shape.rank - 1;
  oa_expect_shape(ctx, "indices", indices, oa_shape_with(probs->shape, last, oa_size(indices, -1)));
  return oa_gather(ctx, probs, indices, last, (oa_index_params){0});
}

// The gradient of the chosen probabilities, given their `shares` of each row's `total`.
static oa_matrix *differentiate_shares(oa_context *ctx, oa_matrix *dy, oa_matrix *shares, oa_matrix *total) {
  oa_matrix *mean = row_sums(ctx, oa_binary(ctx, oa_formula_mul, dy, shares));
  return oa_binary(ctx, oa_formula_shareOfTotal, oa_binary(ctx, oa_formula_sub, dy, mean), total);
}

static void shares_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = differentiate_shares(ctx, pass->dy[0], pass->saved[0], pass->saved[1]);
}

static oa_value route_weights(oa_context *ctx, const oa_value *args) {
  oa_matrix *chosen = chosen_probabilities(ctx, args[0].matrix, args[1].matrix), *total = row_sums(ctx, chosen);
  oa_matrix *shares = oa_binary(ctx, oa_formula_shareOfTotal, chosen, total);
  return oa_of(oa_track(ctx, shares_gradient, OA_LIST(shares), OA_LIST(chosen), OA_LIST(shares, total), OA_NO_PARAMS));
}

static oa_value route_weights_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix, *probs = args[1].matrix, *indices = args[2].matrix, *shares = args[3].matrix;
  oa_expect_shape(ctx, "dOut", dy, indices->shape);
  oa_expect_shape(ctx, "routeWeights", shares, indices->shape);
  oa_matrix *dchosen = differentiate_shares(ctx, dy, shares, row_sums(ctx, chosen_probabilities(ctx, probs, indices)));
  return oa_of(oa_scatter_sum(ctx, oa_size(probs, -1), indices, dchosen, probs->shape.rank - 1, (oa_index_params){0}));
}

static oa_value update_routing_bias(oa_context *ctx, const oa_value *args) {
  oa_matrix *mask = args[0].matrix, *bias = args[1].matrix;
  int64_t experts = oa_size(mask, -1), choices = args[2].integer;
  double gamma = args[3].number;
  if (!oa_expect_rank(ctx, "selectionMask", mask, 2, 2) || !oa_expect_elements(ctx, "bias", bias, experts))
    return oa_nil();
  if (choices < 1 || choices > experts)
    return OA_REFUSE(ctx, "expertsPerToken must be in [1, %" PRId64 "], got %" PRId64, experts, choices);
  if (!(gamma >= 0 && isfinite(gamma))) return OA_REFUSE(ctx, "gamma must be finite and at least 0, got %g", gamma);
  // Loads are whole numbers, so comparing them with the mean rounded down and up is exact.
  int64_t slots = oa_size(mask, 0) * choices;
  oa_dtype dtype = oa_widened(bias->dtype);
  oa_value loads = oa_of(oa_reduce(ctx, OA_SUM, oa_compare(ctx, oa_formula_ne, args[0], oa_integer(0), OA_I32), 1));
  oa_matrix *busy = oa_compare(ctx, oa_formula_gt, loads, oa_integer(slots / experts), dtype);
  oa_matrix *idle = oa_compare(ctx, oa_formula_lt, loads, oa_integer(oa_divide_up(slots, experts)), dtype);
  oa_matrix *step = oa_scale(ctx, oa_binary(ctx, oa_formula_sub, idle, busy), gamma);
  oa_update(ctx, oa_formula_add, bias, oa_of(oa_regroup(ctx, step, bias->shape)));
  return oa_nil();
}

static oa_value expert_plan(oa_context *ctx, const oa_value *args) {
  oa_matrix *indices = args[0].matrix;
  int64_t experts = args[1].integer;
  oa_expect_rank(ctx, "indices", indices, 2, 2);
  oa_expect_at_least(ctx, "numExperts", experts, 1);
  oa_partition slots = oa_partition_keys(ctx, oa_checked_indices(ctx, "expert", indices, experts), experts);
  oa_matrix *ends = oa_alias_range(ctx, slots.offsets, 0, 1, experts);
  oa_matrix *counts = oa_binary(ctx, oa_formula_sub, ends, oa_alias_range(ctx, slots.offsets, 0, 0, experts));
  oa_matrix *tokens = oa_with_integer(ctx, oa_formula_idiv, slots.order, oa_size(indices, -1));
  return OA_FIELDS(ctx, {"counts", oa_of(counts)}, {"offsets", oa_of(slots.offsets)},
                   {"packedSlot", oa_of(slots.order)}, {"packedToken", oa_of(tokens)},
                   {"packedExpert", oa_of(slots.sorted)}, {"inverse", oa_of(slots.inverse)});
}

// One of a plan's maps, which has `slots` entries.
static oa_matrix *checked_map(oa_context *ctx, const char *name, oa_matrix *map, int64_t slots, int64_t limit) {
  return oa_expect_shape(ctx, name, map, OA_SHAPE(slots)) ? oa_checked_indices(ctx, name, map, limit) : NULL;
}

// The checked `inverse` as [tokens, choices].
static oa_matrix *inverse_by_token(oa_context *ctx, oa_matrix *inverse, int64_t slots, int64_t tokens) {
  int64_t choices = slots / oa_max(tokens, 1);
  if (tokens * choices != slots)
    return oa_fail(ctx, "%" PRId64 " packed rows are not a multiple of %" PRId64 " tokens", slots, tokens);
  return oa_regroup(ctx, checked_map(ctx, "inverse", inverse, slots, slots), OA_SHAPE(tokens, choices));
}

// The library's own layer passes the maps of one plan, and spares itself the check below.
enum { ANY_MAPS, ONE_PLAN };

// The gradients rely on `inverse` being a permutation that `map` undoes: map[inverse[slot]] = slot // per_entry.
static void expect_one_plan(oa_context *ctx, oa_matrix *map, oa_matrix *inverse, int64_t per_entry) {
  if (oa_failed(ctx) || ctx->frame.variant == ONE_PLAN || oa_elements(map) == 0) return;
  oa_shape flat = OA_SHAPE(oa_elements(map));
  inverse = oa_regroup(ctx, inverse, flat);
  oa_matrix *slots = oa_counting(ctx, flat.size[0]);
  oa_matrix *undone = oa_gather(ctx, oa_regroup(ctx, map, flat), inverse, 0, (oa_index_params){0});
  oa_matrix *differs = oa_binary(ctx, oa_formula_ne, undone, oa_with_integer(ctx, oa_formula_idiv, slots, per_entry));
  oa_matrix *sorted =
      oa_gather(ctx, inverse, oa_sort_order(ctx, inverse, 0, flat.size[0], false), 0, (oa_index_params){0});
  oa_matrix *flaws = oa_binary(ctx, oa_formula_add, differs, oa_binary(ctx, oa_formula_ne, sorted, slots));
  oa_refuse_where(ctx, oa_cast(ctx, flaws, OA_BOOL), oa_cast(ctx, inverse, OA_F32),
                  "inverse does not belong to the other map's plan");
}

// Tracks nothing.
static oa_matrix *combine(oa_context *ctx, oa_matrix *rows, oa_matrix *map, oa_matrix *gate) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *out = oa_new(ctx, rows->dtype, OA_SHAPE(oa_size(map, 0), oa_size(rows, 1)));
  oa_run(ctx, oa_kernel_combine, OA_LIST(out), OA_LIST(oa_dense(ctx, rows), map, oa_dense(ctx, gate)), OA_NO_PARAMS);
  return out;
}

static void gather_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = combine(ctx, pass->dy[0], pass->saved[0], NULL);
}

static oa_value gather_tokens(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int64_t tokens = oa_size(x, 0), slots = oa_elements(args[1].matrix);
  oa_expect_rank(ctx, "x", x, 2, 2);
  oa_matrix *inverse = inverse_by_token(ctx, args[2].matrix, slots, tokens);
  oa_matrix *map = oa_regroup(ctx, checked_map(ctx, "packedToken", args[1].matrix, slots, tokens), OA_SHAPE(slots, 1));
  expect_one_plan(ctx, map, inverse, slots / oa_max(tokens, 1));
  oa_matrix *packed = combine(ctx, x, map, NULL);
  return oa_of(oa_track(ctx, gather_gradient, OA_LIST(packed), OA_LIST(x), OA_LIST(inverse), OA_NO_PARAMS));
}

static oa_value gather_tokens_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix;
  if (!oa_expect_rank(ctx, "source", dy, 2, 2) || !oa_expect_at_least(ctx, "outRows", args[2].integer, 1))
    return oa_nil();
  return oa_of(combine(ctx, dy, inverse_by_token(ctx, args[1].matrix, oa_size(dy, 0), args[2].integer), NULL));
}

// The operands of moeCombine, in its order.
enum { PACKED, GATE, INVERSE, SLOTS, COMBINE_OPERANDS };

static bool read_combine_operands(oa_context *ctx, const oa_value *args, oa_matrix **operands) {
  oa_matrix *packed = args[PACKED].matrix, *gate = args[GATE].matrix;
  int64_t slots = oa_elements(gate);
  oa_expect_rank(ctx, "routeGate", gate, 2, 2);
  oa_expect_shape(ctx, "packed", packed, OA_SHAPE(slots, oa_size(packed, -1)));
  operands[PACKED] = oa_dense(ctx, packed);
  operands[GATE] = oa_dense(ctx, gate);
  operands[INVERSE] = inverse_by_token(ctx, args[INVERSE].matrix, slots, oa_size(gate, 0));
  operands[SLOTS] = checked_map(ctx, "packedSlot", args[SLOTS].matrix, slots, slots);
  expect_one_plan(ctx, operands[SLOTS], operands[INVERSE], 1);
  return !oa_failed(ctx);
}

static void differentiate_combine(oa_context *ctx, oa_matrix *dy, oa_matrix *const *operands, oa_matrix **gradients) {
  gradients[PACKED] = oa_new_like(ctx, operands[PACKED]);
  gradients[GATE] = oa_new_like(ctx, operands[GATE]);
  oa_run(ctx, oa_kernel_combine_backward, OA_LIST(gradients[GATE], gradients[PACKED]),
         OA_LIST(oa_dense(ctx, dy), operands[PACKED], operands[GATE], operands[INVERSE], operands[SLOTS]),
         OA_NO_PARAMS);
}

static void combine_gradient(oa_context *ctx, const oa_backward *pass) {
  differentiate_combine(ctx, pass->dy[0], pass->saved, pass->dx);
}

static oa_value combine_experts(oa_context *ctx, const oa_value *args) {
  oa_matrix *operands[COMBINE_OPERANDS];
  if (!read_combine_operands(ctx, args, operands)) return oa_nil();
  oa_matrix *y = combine(ctx, operands[PACKED], operands[INVERSE], operands[GATE]);
  return oa_of(oa_track(ctx, combine_gradient, OA_LIST(y), OA_LIST(operands[PACKED], operands[GATE]),
                        (oa_matrices){operands, COMBINE_OPERANDS}, OA_NO_PARAMS));
}

static oa_value combine_experts_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *operands[COMBINE_OPERANDS], *gradients[2];
  if (!read_combine_operands(ctx, args + 1, operands)) return oa_nil();
  oa_expect_shape(ctx, "dOut", args[0].matrix, OA_SHAPE(oa_size(operands[GATE], 0), oa_size(operands[PACKED], 1)));
  differentiate_combine(ctx, args[0].matrix, operands, gradients);
  return OA_FIELDS(ctx, {"dPacked", oa_of(gradients[PACKED])}, {"dRouteGate", oa_of(gradients[GATE])});
}

#define CHOICES OA_ARG(INDICES, indices), OA_ARG(INTEGER, numExperts)
#define ROUTES OA_ARG(FLOAT, probs), OA_ARG(INDICES, indices)
#define COMBINED OA_ARG(FLOAT, packed), OA_ARG(FLOAT, routeGate), OA_ARG(INDICES, inverse), OA_ARG(INDICES, packedSlot)

const oa_op oa_experts_ops[] = {
    OA_OP("topKMask", top_k_mask, 0, 0,
          "1 for each expert that a row of indices names, else 0. [..., K] gives [..., numExperts].", CHOICES),
    OA_OP("moeRouteWeights", route_weights, 0, OA_WIDEN,
          "The chosen experts' probabilities, scaled to sum to 1. probs [..., E] and indices [..., K] give [..., K].",
          ROUTES),
    OA_OP("moeRouteWeightsBwd", route_weights_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradient of moeRouteWeights.", OA_ARG(FLOAT, dOut), ROUTES, OA_ARG(FLOAT, routeWeights)),
    OA_OP("moeRoutingBiasUpdate", update_routing_bias, 0, 0,
          "Lowers the bias of busy experts and raises that of idle ones, in place.", OA_ARG(MATRIX, selectionMask),
          OA_ARG(FLOAT, bias), OA_ARG(INTEGER, expertsPerToken), OA_ARG(NUMBER, gamma)),
    OA_OP("moeExpertPlan", expert_plan, 0, 0,
          "Sorts choices by expert: {counts, offsets, packedSlot, packedToken, packedExpert, inverse}. indices are [T, "
          "K].",
          CHOICES),
    OA_OP("moeGather", gather_tokens, 0, OA_WIDEN, "The tokens in a plan's packed order. x [T, D] gives [R, D].",
          OA_ARG(FLOAT, x), OA_ARG(INDICES, packedToken), OA_ARG(INDICES, inverse)),
    OA_OP("moeGatherBwd", gather_tokens_backward, 0, OA_WIDEN | OA_NO_GRADIENT, "The gradient of moeGather.",
          OA_ARG(FLOAT, source), OA_ARG(INDICES, inverse), OA_ARG(INTEGER, outRows)),
    OA_OP("moeCombine", combine_experts, 0, OA_WIDEN,
          "Each token's packed rows, weighted and summed. packed [R, D] and routeGate [T, K] give [T, D].", COMBINED),
    OA_OP("moeCombineBwd", combine_experts_backward, 0, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dPacked, dRouteGate} of moeCombine.", OA_ARG(FLOAT, dOut), COMBINED),
    OA_OP("gatherByPlan", gather_tokens, ONE_PLAN, OA_WIDEN | OA_PRIVATE, "moeGather for the maps of one plan.",
          OA_ARG(FLOAT, x), OA_ARG(INDICES, packedToken), OA_ARG(INDICES, inverse)),
    OA_OP("combineByPlan", combine_experts, ONE_PLAN, OA_WIDEN | OA_PRIVATE, "moeCombine for the maps of one plan.",
          COMBINED),
    {0},
};
