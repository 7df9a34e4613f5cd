// Losses and accuracy counts.
#include "core/kernels/layers.h"
#include "core/ops/ops.h"

static void cross_entropy_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *logits = pass->saved[0], *labels = pass->saved[1], *statistics = pass->saved[2], *share = pass->saved[3];
  oa_matrix *factor =
      oa_evaluate(ctx, oa_formula_perCounted, oa_of(pass->dy[0]), oa_of(share), oa_integer(oa_size(logits, 0)));
  oa_matrix *dlogits = oa_new_like(ctx, logits);
  oa_run(ctx, oa_kernel_cross_entropy_backward, OA_LIST(dlogits), OA_LIST(logits, labels, statistics, factor),
         (oa_params){pass->params, sizeof(oa_cross_entropy_params)});
  pass->dx[0] = dlogits;
}

// The number of rows of `logits`, each of which has one element in `per_row`; -1 after an error.
static int64_t count_rows(oa_context *ctx, const oa_matrix *logits, const char *name, const oa_matrix *per_row) {
  bool valid = oa_expect_at_least(ctx, "the number of classes", oa_size(logits, -1), 1) &&
               oa_expect_aligned(ctx, name, per_row, "logits", oa_shape_without(logits->shape, logits->shape.rank - 1));
  return valid ? oa_elements(per_row) : -1;
}

static oa_value cross_entropy(oa_context *ctx, const oa_value *args) {
  oa_cross_entropy_params params = {.ignored = args[2].integer, .smoothing = args[3].number};
  if (!(params.smoothing >= 0 && params.smoothing <= 1))
    return OA_REFUSE(ctx, "labelSmoothing must be in [0, 1], got %g", params.smoothing);
  int64_t rows = count_rows(ctx, args[0].matrix, "labels", args[1].matrix);
  oa_dtype dtype = args[0].matrix->dtype;
  oa_matrix *logits = oa_as_rows(ctx, args[0].matrix), *labels = oa_reshape(ctx, args[1].matrix, OA_SHAPE(rows));
  oa_matrix *terms = oa_new(ctx, dtype, OA_SHAPE(2, rows)), *statistics = oa_new(ctx, dtype, OA_SHAPE(rows, 2));
  oa_run(ctx, oa_kernel_cross_entropy, OA_LIST(terms, statistics), OA_LIST(logits, labels), OA_PARAMS(params));
  // The rows' mean loss, over the share of them that is counted. Their sum might not fit.
  oa_matrix *means = oa_regroup(ctx, (rows > 0 ? oa_mean : oa_sum)(ctx, terms, 1U << 1), OA_SHAPE(2));
  oa_matrix *share = oa_alias_range(ctx, means, 0, 1, 1);
  oa_matrix *loss = oa_binary(ctx, oa_formula_quotientOrZero, oa_alias_range(ctx, means, 0, 0, 1), share);
  return oa_of(oa_track(ctx, cross_entropy_gradient, OA_LIST(loss), OA_LIST(logits),
                        OA_LIST(logits, labels, statistics, share), OA_PARAMS(params)));
}

static void mean_loss_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_formula formula = *(const oa_formula *)pass->params;
  oa_matrix *x = pass->saved[0], *t = pass->saved[1];
  oa_matrix *share = oa_evaluate(ctx, oa_formula_div, oa_of(pass->dy[0]), oa_integer(oa_elements(x)), oa_nil());
  for (int i = 0; i < 2; i++) {
    if (oa_wanted(pass, i)) pass->dx[i] = oa_evaluate(ctx, oa_derivative(formula, i), oa_of(x), oa_of(t), oa_of(share));
  }
}

// The mean of the row's formula. A term may overflow where the mean fits, so the errors are shrunk by a power of two.
static oa_value mean_loss(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *t = args[1].matrix;
  oa_formula formula = oa_row_formula(ctx);
  oa_expect_shape(ctx, "t", t, x->shape);
  double shrink = formula == oa_formula_logisticLoss ? 1 : 0.5, growth = 1 / shrink;
  if (formula == oa_formula_squaredError) {
    for (int64_t rest = (oa_elements(x) - 1) / 4; rest > 0; rest /= 4) shrink /= 2;
    growth = 1 / (shrink * shrink);
  }
  oa_matrix *terms = oa_evaluate(ctx, formula, args[0], args[1], growth > 1 ? oa_number(shrink) : oa_nil());
  oa_matrix *loss = oa_regroup(ctx, (oa_elements(x) > 0 ? oa_mean : oa_sum)(ctx, terms, OA_ALL_AXES(x)), OA_SHAPE(1));
  if (growth > 1) oa_evaluate_into(ctx, loss, oa_formula_mul, oa_of(loss), oa_number(growth), oa_nil());
  return oa_of(oa_track(ctx, mean_loss_gradient, OA_LIST(loss), OA_LIST(x, t), OA_LIST(x, t), OA_PARAMS(formula)));
}

static oa_value logistic_loss(oa_context *ctx, const oa_value *args) {
  oa_matrix *improbable = oa_compare(ctx, oa_formula_outsideUnit, args[1], oa_nil(), OA_BOOL);
  oa_refuse_where(ctx, improbable, args[1].matrix, "a target is outside [0, 1]");
  return mean_loss(ctx, args);
}

enum { ALL_ROWS, MASKED_ROWS };

static oa_value accuracy_count(oa_context *ctx, const oa_value *args) {
  oa_shape rows = OA_SHAPE(count_rows(ctx, args[0].matrix, "labels", args[1].matrix));
  oa_matrix *best = oa_regroup(
      ctx, oa_reduce(ctx, OA_POSITION_OF_MAXIMUM, args[0].matrix, 1U << (args[0].matrix->shape.rank - 1)), rows);
  oa_matrix *hits = oa_compare(ctx, oa_formula_eq, oa_of(best), oa_of(oa_regroup(ctx, args[1].matrix, rows)), OA_BOOL);
  if (ctx->frame.variant == MASKED_ROWS) {
    count_rows(ctx, args[0].matrix, "mask", args[2].matrix);
    oa_matrix *counted =
        oa_compare(ctx, oa_formula_ne, oa_of(oa_regroup(ctx, args[2].matrix, rows)), oa_integer(0), OA_BOOL);
    hits = oa_binary(ctx, oa_formula_mul, hits, counted);
  }
  return oa_of(oa_reduce(ctx, OA_SUM, hits, 1));
}

#define LABELLED OA_ARG(FLOAT, logits), OA_ARG(INDICES, labels)
#define PAIR OA_ARG(FLOAT, x), OA_ARG(FLOAT, t)

const oa_op oa_losses_ops[] = {
    OA_OP(
        "crossEntropy", cross_entropy, 0, OA_WIDEN,
        "A loss: the labels' mean negative log-probability. logits are [..., C], with one integer label for each row.",
        LABELLED, OA_INTEGER_OR(ignoreIndex, -100), OA_NUMBER_OR(labelSmoothing, 0)),
    OA_OP("mseLoss", mean_loss, oa_formula_squaredError, OA_WIDEN | OA_PROMOTE, "The mean of (x - t)^2.", PAIR),
    OA_OP("l1Loss", mean_loss, oa_formula_absoluteError, OA_WIDEN | OA_PROMOTE, "The mean of abs(x - t).", PAIR),
    OA_OP("bceWithLogits", logistic_loss, oa_formula_logisticLoss, OA_WIDEN | OA_PROMOTE,
          "A loss: the mean binary cross-entropy of logits x. The targets t are in [0, 1].", PAIR),
    OA_OP("categoricalAccuracyCount", accuracy_count, ALL_ROWS, OA_CONSTANT,
          "How many rows predict their label. logits are [..., C]; the result is i32 [1].", LABELLED),
    OA_OP("maskedCategoricalAccuracyCount", accuracy_count, MASKED_ROWS, OA_CONSTANT,
          "How many rows with a mask other than 0 predict their label.", LABELLED, OA_ARG(MATRIX, mask)),
    {0},
};
