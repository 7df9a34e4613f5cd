// The checks of oa.distributions. They run on the device, so that they need no wait and a replay repeats them.
#include "core/ops/ops.h"

// The words are here and not in Lua, because a device may report them long after the call.
static const struct {
  const char *key, *caller, *complaint;
} checks[] = {
    {"classLogits", "distributions.Categorical", "the largest logit of each row must be finite"},
    {"classProbs", "distributions.Categorical", "probs must be at least 0"},
    {"classTotals", "distributions.Categorical", "the sum of each row of probs must be finite and above 0"},
    {"class", "Categorical:logProb", "a value must be a whole number from 0 to the last class"},
    {"coinLogits", "distributions.Bernoulli", "logits must not be NaN"},
    {"coinProbs", "distributions.Bernoulli", "probs must be in [0, 1]"},
    {"coin", "Bernoulli:logProb", "a value must be 0 or 1"},
    {"Normal.loc", "distributions.Normal", "loc must not be NaN"},
    {"Normal.scale", "distributions.Normal", "scale must be above 0"},
    {"real", "Normal:logProb", "a value must not be NaN"},
    {"TanhNormal.loc", "distributions.TanhNormal", "loc must not be NaN"},
    {"TanhNormal.scale", "distributions.TanhNormal", "scale must be above 0"},
    {"squashed", "TanhNormal:logProb", "a value must be in [-1, 1]"},
    {"observation", "Normalizer:update", "an observation must be finite, and within ±1e18"},
};

static oa_value refuse_where(oa_context *ctx, const oa_value *args) {
  oa_matrix *suspects = args[0].matrix, *x = args[1].matrix;
  if (suspects->dtype != OA_BOOL) return OA_REFUSE(ctx, "suspects must be a mask, got %s", OA_DESCRIBE(args[0]));
  if (!oa_expect_shape(ctx, "x", x, suspects->shape)) return oa_nil();
  for (int i = 0; i < OA_COUNT(checks); i++) {
    if (strcmp(checks[i].key, args[2].text) != 0) continue;
    ctx->frame.op = checks[i].caller;
    oa_refuse_where(ctx, oa_dense(ctx, suspects), oa_is_float(x->dtype) ? x : oa_cast(ctx, x, OA_F32),
                    checks[i].complaint);
    return oa_nil();
  }
  return OA_REFUSE(ctx, "there is no check %s", OA_DESCRIBE(args[2]));
}

const oa_op oa_distributions_ops[] = {
    OA_OP("refuseWhere", refuse_where, 0, OA_PRIVATE | OA_CONSTANT,
          "Fails with the words of a check, and an element of x, if any suspect is true.", OA_ARG(MATRIX, suspects),
          OA_ARG(MATRIX, x), OA_ARG(STRING, check)),
    {0},
};
