// Losses, cosine similarity and accuracy counts.
#include "core/kernels/layers.h"
#include "core/ops/map.h"

typedef enum { MEAN, SUM, NONE, BATCH_MEAN } reduction;

static reduction read_reduction(oa_context *ctx, oa_value given, reduction last) {
  const char *const *names = OA_CHOICES("mean", "sum", "none", last == BATCH_MEAN ? "batchMean" : NULL);
  return (reduction)oa_max(oa_read_choice(ctx, "reduction", given, names), MEAN);
}

// A mean divides by the sum of `shares` if they are given. Where there is nothing to divide by, it is 0.
static oa_matrix *reduced(oa_context *ctx, reduction kind, oa_matrix *terms, oa_matrix *shares) {
  if (!terms || kind == NONE) return terms;
  bool averages = kind == MEAN && !shares && oa_elements(terms) > 0;
  oa_matrix *loss = oa_regroup(ctx, (averages ? oa_mean : oa_sum)(ctx, terms, OA_ALL_AXES(terms)), OA_SHAPE(1));
  if (kind == BATCH_MEAN) return oa_map(ctx, oa_formula_div, oa_of(loss), oa_integer(oa_max(oa_size(terms, 0), 1)));
  if (kind != MEAN || !shares) return loss;
  oa_matrix *total = reduced(ctx, SUM, shares, NULL), *none = oa_map(ctx, oa_formula_eq, oa_of(total), oa_integer(0));
  return oa_binary(ctx, oa_formula_div, loss, oa_binary(ctx, oa_formula_add, total, none));
}

static oa_matrix *times_weight(oa_context *ctx, oa_matrix *terms, oa_matrix *weight) {
  return weight ? oa_binary(ctx, oa_formula_mul, terms, weight) : terms;
}

// Losses over classes. Inside, the scores are [rows, classes], and what there is one of per row is [rows, 1].

// The arguments of nllLoss. crossEntropy's, whose smoothing comes earlier, are put in this order too.
enum { SCORES, LABELS, IGNORED, CLASS_REDUCTION, CLASS_WEIGHT, SMOOTHING };
enum { NO_LABEL = -100 };

// The number of rows of `logits`, each of which has one element in `per_row`; -1 after an error.
static int64_t count_rows(oa_context *ctx, const oa_matrix *logits, const char *name, const oa_matrix *per_row) {
  bool valid = oa_expect_at_least(ctx, "the number of classes", oa_size(logits, -1), 1) &&
               oa_expect_aligned(ctx, name, per_row, "logits", oa_shape_without(logits->shape, logits->shape.rank - 1));
  return valid ? oa_elements(per_row) : -1;
}

// The elements of `x` at the labels along an axis, and 0 for a row that is not counted.
static oa_matrix *at_labels(oa_context *ctx, oa_matrix *x, oa_matrix *labels, int axis, int64_t ignored) {
  return oa_gather(ctx, x, labels, axis, (oa_index_params){.ignore = true, .ignored = ignored});
}

// The weight of each row's label, or 1 without weights. It is 0 for a row that is not counted.
static oa_matrix *row_shares(oa_context *ctx, oa_matrix *labels, int64_t ignored, oa_matrix *weight, oa_dtype dtype) {
  if (!weight) return oa_compare(ctx, oa_formula_ne, oa_of(labels), oa_integer(ignored), dtype);
  return at_labels(ctx, oa_unsqueeze(ctx, weight, 1), labels, 0, ignored);
}

// Each row's -sum(weight * smoothed targets * logSoftmax(logits)).
static oa_matrix *soft_rows(oa_context *ctx, oa_matrix *logits, oa_matrix *targets, oa_matrix *weight,
                            double smoothing) {
  if (oa_failed(ctx)) return NULL;
  if (smoothing > 0) {
    oa_value spread = oa_number(smoothing / (double)oa_size(logits, 1));
    targets = oa_map(ctx, oa_formula_add, oa_of(oa_scale(ctx, targets, 1 - smoothing)), spread);
  }
  oa_matrix *terms =
      oa_binary(ctx, oa_formula_weighted, oa_softmax(ctx, logits, true), times_weight(ctx, targets, weight));
  return oa_unary(ctx, oa_formula_neg, oa_sum(ctx, terms, 1U << 1));
}

// The same for labels, without the kernel. The logits of a row that is not counted may be anything, so they are
// replaced.
static oa_matrix *labelled_rows(oa_context *ctx, oa_matrix *logits, oa_matrix *labels, oa_matrix *weight,
                                oa_cross_entropy_params params) {
  if (oa_failed(ctx)) return NULL;
  oa_dtype dtype = logits->dtype;
  oa_matrix *counted = row_shares(ctx, labels, params.ignored, NULL, dtype);
  oa_matrix *logarithms = oa_softmax(ctx, oa_where(ctx, counted, oa_of(logits), oa_integer(0), dtype), true);
  oa_matrix *on_label = oa_scale(ctx, row_shares(ctx, labels, params.ignored, weight, dtype), params.smoothing - 1);
  oa_matrix *rows =
      oa_binary(ctx, oa_formula_weighted, at_labels(ctx, logarithms, labels, 1, params.ignored), on_label);
  if (params.smoothing == 0) return rows;
  double spread = -params.smoothing / (double)oa_size(logits, 1);
  oa_value on_each = weight ? oa_of(oa_scale(ctx, weight, spread)) : oa_number(spread);
  oa_matrix *smoothed = oa_sum(ctx, oa_map(ctx, oa_formula_weighted, oa_of(logarithms), on_each), 1U << 1);
  return oa_binary(ctx, oa_formula_add, rows, oa_binary(ctx, oa_formula_mul, smoothed, counted));
}

// `share` is saved only if the result is the mean.
static void cross_entropy_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_cross_entropy_params params = *(const oa_cross_entropy_params *)pass->params;
  oa_matrix *logits = pass->saved[0], *labels = pass->saved[1], *statistics = pass->saved[2], *share = pass->saved[3];
  if (pass->builds_graph) {
    labels = oa_unsqueeze(ctx, labels, 1);
    oa_matrix *shares = share ? row_shares(ctx, labels, params.ignored, NULL, logits->dtype) : NULL;
    oa_matrix *rows = labelled_rows(ctx, logits, labels, NULL, params);
    oa_differentiate(ctx, pass, OA_LIST(reduced(ctx, share ? MEAN : NONE, rows, shares)));
    return;
  }
  oa_value dy = oa_of(pass->dy[0]);
  oa_matrix *factor = share ? oa_evaluate(ctx, oa_formula_perCounted, dy, oa_of(share), oa_integer(oa_size(logits, 0)))
                            : oa_full(ctx, logits->dtype, OA_SHAPE(1), oa_integer(1));
  oa_matrix *dlogits = oa_new_like(ctx, logits);
  oa_run(ctx, oa_kernel_cross_entropy_backward, OA_LIST(dlogits), OA_LIST(logits, labels, statistics, factor),
         OA_PARAMS(params));
  pass->dx[0] = share ? dlogits : oa_evaluate_into(ctx, dlogits, oa_formula_mul, oa_of(dlogits), dy, oa_nil());
}

// Each row's loss, or their mean, from the fused kernel.
static oa_matrix *fused_cross_entropy(oa_context *ctx, oa_matrix *logits, oa_matrix *labels,
                                      oa_cross_entropy_params params, bool averages) {
  if (oa_failed(ctx)) return NULL;
  int64_t rows = oa_size(logits, 0);
  labels = oa_reshape(ctx, labels, OA_SHAPE(rows));
  oa_matrix *terms = oa_new(ctx, logits->dtype, OA_SHAPE(2, rows));
  oa_matrix *statistics = oa_new(ctx, logits->dtype, OA_SHAPE(rows, 2)), *share = NULL, *loss;
  oa_run(ctx, oa_kernel_cross_entropy, OA_LIST(terms, statistics), OA_LIST(logits, labels), OA_PARAMS(params));
  if (averages) {
    // The rows' mean loss, over the share of them that is counted. Their sum might not fit.
    oa_matrix *means = oa_regroup(ctx, (rows > 0 ? oa_mean : oa_sum)(ctx, terms, 1U << 1), OA_SHAPE(2));
    share = oa_alias_range(ctx, means, 0, 1, 1);
    loss = oa_binary(ctx, oa_formula_quotientOrZero, oa_alias_range(ctx, means, 0, 0, 1), share);
  } else {
    loss = oa_regroup(ctx, oa_alias_range(ctx, terms, 0, 0, 1), OA_SHAPE(rows, 1));
  }
  return oa_track_differentiable(ctx, cross_entropy_gradient, OA_LIST(loss), OA_LIST(logits),
                                 OA_LIST(logits, labels, statistics, share), OA_PARAMS(params));
}

// Checks the arguments that the losses over classes share.
static reduction read_class_options(oa_context *ctx, const oa_value *args) {
  oa_expect_at_least(ctx, "the number of classes", oa_size(args[SCORES].matrix, -1), 1);
  oa_expect_shape(ctx, "weight", args[CLASS_WEIGHT].matrix, OA_SHAPE(oa_size(args[SCORES].matrix, -1)));
  return read_reduction(ctx, args[CLASS_REDUCTION], NONE);
}

static oa_matrix *labels_as_column(oa_context *ctx, const oa_value *args) {
  int64_t rows = count_rows(ctx, args[SCORES].matrix, "labels", args[LABELS].matrix);
  return oa_regroup(ctx, args[LABELS].matrix, OA_SHAPE(rows, 1));
}

// Unreduced, the rows' losses have the leading shape of the scores.
static oa_value reduced_rows(oa_context *ctx, const oa_value *args, reduction kind, oa_matrix *rows,
                             oa_matrix *shares) {
  const oa_shape *scores = &args[SCORES].matrix->shape;
  if (kind == NONE) return oa_of(oa_regroup(ctx, rows, oa_shape_without(*scores, scores->rank - 1)));
  return oa_of(reduced(ctx, kind, rows, shares));
}

static oa_value soft_cross_entropy(oa_context *ctx, const oa_value *args, reduction kind) {
  oa_matrix *logits = args[SCORES].matrix, *targets = args[LABELS].matrix;
  if (!oa_same_shape(&targets->shape, &logits->shape)) {
    return OA_REFUSE(ctx, "labels must be an integer matrix, or probabilities in the logits' shape %s, got %s",
                     OA_TEXT(logits->shape), OA_DESCRIBE(args[LABELS]));
  }
  if (args[IGNORED].integer != NO_LABEL) {
    return OA_REFUSE(ctx, "ignoreIndex %" PRId64 " needs integer labels, got %s", args[IGNORED].integer,
                     OA_DESCRIBE(args[LABELS]));
  }
  targets = oa_as_rows(ctx, oa_as(ctx, targets, logits->dtype));
  oa_matrix *rows = soft_rows(ctx, oa_as_rows(ctx, logits), targets, args[CLASS_WEIGHT].matrix, args[SMOOTHING].number);
  return reduced_rows(ctx, args, kind, rows, NULL);
}

// Moves the axis `given`, that of the classes, to the end. By default it is the last one, but PyTorch's is axis 1, so
// labels that would suit both are refused, unless they are integers and the scores have at most `usual_rank` axes.
static bool put_classes_last(oa_context *ctx, oa_value *args, oa_value given, int usual_rank) {
  const oa_shape scores = args[SCORES].matrix->shape, *labels = &args[LABELS].matrix->shape;
  bool soft = oa_is_float(args[LABELS].matrix->dtype) && oa_same_shape(labels, &scores);
  if (given.type == OA_NIL) {
    if (scores.rank <= (soft ? 2 : usual_rank)) return true;
    oa_shape pytorch = oa_shape_without(scores, 1);
    return OA_CHECK(ctx, !soft && !(oa_same_shape(labels, &pytorch) && scores.size[1] == scores.size[scores.rank - 1]),
                    "the classes of shape %s may be along the last axis, or along axis 1 as in PyTorch; add {axis = "
                    "-1} or {axis = 1}",
                    OA_TEXT(scores));
  }
  int axis = oa_resolve_axis(ctx, given.integer, scores.rank), order[OA_MAX_RANK];
  if (axis < 0) return false;
  for (int i = 0; i < scores.rank; i++) order[i] = i == scores.rank - 1 ? axis : i + (i >= axis);
  args[SCORES] = oa_of(oa_permute(ctx, args[SCORES].matrix, order));
  if (soft) args[LABELS] = oa_of(oa_permute(ctx, args[LABELS].matrix, order));
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, soft || !oa_is_float(args[LABELS].matrix->dtype),
                  "probabilities must have the logits' shape %s, got %s", OA_TEXT(scores), OA_TEXT(*labels));
}

static oa_value cross_entropy(oa_context *ctx, const oa_value *given) {
  oa_value args[] = {given[0], given[1], given[2], given[4], given[5], given[3]};
  if (!put_classes_last(ctx, args, given[6], 3)) return oa_nil();
  oa_cross_entropy_params params = {.ignored = args[IGNORED].integer, .smoothing = args[SMOOTHING].number};
  if (!(params.smoothing >= 0 && params.smoothing <= 1))
    return OA_REFUSE(ctx, "labelSmoothing must be in [0, 1], got %g", params.smoothing);
  reduction kind = read_class_options(ctx, args);
  if (oa_is_float(args[LABELS].matrix->dtype)) return soft_cross_entropy(ctx, args, kind);
  oa_expect_indices(ctx, "labels", args[LABELS]);
  oa_matrix *labels = labels_as_column(ctx, args), *logits = oa_as_rows(ctx, args[SCORES].matrix);
  oa_matrix *weight = args[CLASS_WEIGHT].matrix;
  if (!weight && kind == MEAN) return oa_of(fused_cross_entropy(ctx, logits, labels, params, true));
  oa_matrix *shares = weight ? row_shares(ctx, labels, params.ignored, weight, weight->dtype) : NULL;
  // Smoothing brings in the weight of every class, which the kernel does not know.
  oa_matrix *rows = weight && params.smoothing > 0
                        ? labelled_rows(ctx, logits, labels, weight, params)
                        : times_weight(ctx, fused_cross_entropy(ctx, logits, labels, params, false), shares);
  return reduced_rows(ctx, args, kind, rows, shares);
}

static oa_value nll_loss(oa_context *ctx, const oa_value *given) {
  oa_value args[] = {given[0], given[1], given[2], given[3], given[4]};
  if (!put_classes_last(ctx, args, given[5], 2)) return oa_nil();
  reduction kind = read_class_options(ctx, args);
  oa_matrix *labels = labels_as_column(ctx, args), *weight = args[CLASS_WEIGHT].matrix;
  oa_matrix *shares = row_shares(ctx, labels, args[IGNORED].integer, weight, args[SCORES].matrix->dtype);
  if (oa_failed(ctx)) return oa_nil();
  // The labels' scores are picked where they lie, as moving the classes to the end would copy all.
  oa_matrix *scores = given[SCORES].matrix;
  int axis = oa_resolve_axis(ctx, given[5].type == OA_NIL ? -1 : given[5].integer, scores->shape.rank);
  oa_matrix *places = oa_regroup(ctx, labels, oa_shape_with(scores->shape, axis, 1));
  oa_matrix *chosen = oa_regroup(ctx, at_labels(ctx, scores, places, axis, args[IGNORED].integer), labels->shape);
  oa_matrix *rows = times_weight(ctx, oa_unary(ctx, oa_formula_neg, chosen), weight ? shares : NULL);
  return reduced_rows(ctx, args, kind, rows, shares);
}

// Element-wise losses. OPTION is the one that only some of them have.

enum { X, T, REDUCTION, WEIGHT, OPTION };

static reduction read_options(oa_context *ctx, const oa_value *args, reduction last) {
  oa_expect_shape(ctx, "t", args[T].matrix, args[X].matrix->shape);
  oa_expect_broadcast(ctx, "weight", args[WEIGHT].matrix, args[X].matrix->shape);
  return read_reduction(ctx, args[REDUCTION], last);
}

static void mean_loss_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_formula formula = *(const oa_formula *)pass->params;
  oa_matrix *x = pass->saved[0], *t = pass->saved[1];
  oa_matrix *share = oa_map(ctx, oa_formula_div, oa_of(pass->dy[0]), oa_integer(oa_elements(x)));
  for (int i = 0; i < 2; i++) {
    if (oa_wanted(pass, i)) pass->dx[i] = oa_chain(ctx, formula, i, oa_of(x), oa_of(t), share);
  }
}

// The mean of a formula. A term may overflow where the mean fits, so the errors are shrunk by a power of two.
static oa_matrix *mean_loss(oa_context *ctx, oa_formula formula, oa_matrix *x, oa_matrix *t) {
  double shrink = formula == oa_formula_logisticLoss ? 1 : 0.5, growth = 1 / shrink;
  if (formula == oa_formula_squaredError) {
    for (int64_t rest = (oa_elements(x) - 1) / 4; rest > 0; rest /= 4) shrink /= 2;
    growth = 1 / (shrink * shrink);
  }
  oa_matrix *terms = oa_evaluate(ctx, formula, oa_of(x), oa_of(t), growth > 1 ? oa_number(shrink) : oa_nil());
  oa_matrix *loss = reduced(ctx, MEAN, terms, NULL);
  if (growth > 1) oa_evaluate_into(ctx, loss, oa_formula_mul, oa_of(loss), oa_number(growth), oa_nil());
  return oa_track_differentiable(ctx, mean_loss_gradient, OA_LIST(loss), OA_LIST(x, t), OA_LIST(x, t),
                                 OA_PARAMS(formula));
}

// As in PyTorch, only the means of these two losses are over the sum of the weights.
static oa_value error_loss(oa_context *ctx, const oa_value *args) {
  reduction kind = read_options(ctx, args, NONE);
  oa_formula formula = oa_row_formula(ctx);
  oa_matrix *x = args[X].matrix, *weight = args[WEIGHT].matrix;
  if (kind == MEAN && !weight) return oa_of(mean_loss(ctx, formula, x, args[T].matrix));
  oa_matrix *terms = times_weight(ctx, oa_map_with(ctx, formula, args[X], args[T], oa_integer(1)), weight);
  return oa_of(reduced(ctx, kind, terms, weight ? oa_expand(ctx, weight, x->shape) : NULL));
}

static oa_value huber_loss(oa_context *ctx, const oa_value *args) {
  reduction kind = read_options(ctx, args, NONE);
  if (!(args[OPTION].number > 0)) return OA_REFUSE(ctx, "delta must be above 0, got %s", OA_DESCRIBE(args[OPTION]));
  oa_matrix *terms = oa_map(ctx, oa_formula_huber, oa_of(oa_map(ctx, oa_formula_sub, args[X], args[T])), args[OPTION]);
  return oa_of(reduced(ctx, kind, times_weight(ctx, terms, args[WEIGHT].matrix), NULL));
}

// (1 - t) softplus(x) - positive t logSigmoid(x).
static oa_matrix *tilted_logistic_terms(oa_context *ctx, oa_matrix *x, oa_matrix *t, oa_value positive) {
  oa_matrix *misses = oa_map(ctx, oa_formula_sub, oa_integer(1), oa_of(t));
  oa_matrix *hits = oa_map(ctx, oa_formula_mul, oa_of(t), positive);
  misses = oa_binary(ctx, oa_formula_mul, misses, oa_unary(ctx, oa_formula_softplus, x));
  hits = oa_binary(ctx, oa_formula_mul, hits, oa_unary(ctx, oa_formula_logSigmoid, x));
  return oa_binary(ctx, oa_formula_sub, misses, hits);
}

static oa_value logistic_loss(oa_context *ctx, const oa_value *args) {
  reduction kind = read_options(ctx, args, NONE);
  oa_matrix *x = args[X].matrix, *t = args[T].matrix, *weight = args[WEIGHT].matrix;
  oa_expect_broadcast(ctx, "posWeight", oa_matrix_in(args[OPTION]), x->shape);
  oa_matrix *improbable = oa_compare(ctx, oa_formula_outsideUnit, args[T], oa_nil(), OA_BOOL);
  oa_refuse_where(ctx, improbable, t, "a target is outside [0, 1]");
  bool tilted = args[OPTION].type != OA_NIL;
  if (kind == MEAN && !weight && !tilted) return oa_of(mean_loss(ctx, oa_formula_logisticLoss, x, t));
  oa_matrix *terms = tilted ? tilted_logistic_terms(ctx, x, t, oa_adopt_operand(ctx, args[OPTION], x->dtype))
                            : oa_binary(ctx, oa_formula_logisticLoss, x, t);
  return oa_of(reduced(ctx, kind, times_weight(ctx, terms, weight), NULL));
}

static oa_value kl_divergence(oa_context *ctx, const oa_value *args) {
  reduction kind = read_options(ctx, args, BATCH_MEAN);
  oa_matrix *t = args[T].matrix, *log_t = t;
  if (args[OPTION].boolean) {
    t = oa_unary(ctx, oa_formula_exp, log_t);
  } else { // A target of 0 adds nothing. Its logarithm is taken of 1, so that the gradient stays finite.
    oa_matrix *zeros = oa_map(ctx, oa_formula_eq, args[T], oa_integer(0));
    log_t = oa_unary(ctx, oa_formula_log, oa_binary(ctx, oa_formula_add, t, zeros));
  }
  oa_matrix *terms = oa_binary(ctx, oa_formula_weighted, oa_binary(ctx, oa_formula_sub, log_t, args[X].matrix), t);
  return oa_of(reduced(ctx, kind, times_weight(ctx, terms, args[WEIGHT].matrix), NULL));
}

// Divides the vectors of `*x` by their largest magnitudes, so that their squares stay in range, and returns
// 1 / max(length, eps) in those units. A direction does not depend on that divisor, which therefore is a constant.
static oa_matrix *rescale(oa_context *ctx, oa_matrix **x, unsigned axes, oa_value eps) {
  oa_matrix *magnitudes = oa_evaluate(ctx, oa_formula_abs, oa_of(*x), oa_nil(), oa_nil());
  oa_value unit = oa_of(oa_map(ctx, oa_formula_clampMin, oa_of(oa_reduce(ctx, OA_MAXIMUM, magnitudes, axes)), eps));
  *x = oa_map(ctx, oa_formula_div, oa_of(*x), unit);
  oa_matrix *least = oa_unary(ctx, oa_formula_square, oa_map(ctx, oa_formula_div, eps, unit));
  oa_matrix *squares = oa_sum(ctx, oa_unary(ctx, oa_formula_square, *x), axes);
  return oa_unary(ctx, oa_formula_rsqrt, oa_binary(ctx, oa_formula_clampMin, squares, least));
}

static oa_value cosine_similarity(oa_context *ctx, const oa_value *args) {
  oa_value eps = args[3];
  if (!(eps.number >= 0)) return OA_REFUSE(ctx, "eps must be at least 0, got %s", OA_DESCRIBE(eps));
  oa_shape shape = args[0].matrix->shape;
  int axis = oa_broadcast(ctx, &shape, &args[1].matrix->shape) ? oa_resolve_axis(ctx, args[2].integer, shape.rank) : -1;
  if (axis < 0) return oa_nil();
  oa_matrix *pair[2], *factors = NULL;
  for (int i = 0; i < 2; i++) {
    // Each is stretched along the axis alone, so that its lengths are computed once.
    oa_shape own = shape;
    for (int at = 0, missing = shape.rank - args[i].matrix->shape.rank; at < shape.rank; at++) {
      if (at != axis) own.size[at] = at < missing ? 1 : oa_size(args[i].matrix, at - missing);
    }
    pair[i] = oa_expand(ctx, args[i].matrix, own);
    if (shape.size[axis] > 0) factors = times_weight(ctx, rescale(ctx, &pair[i], 1U << axis, eps), factors);
  }
  oa_matrix *dots = oa_sum(ctx, oa_binary(ctx, oa_formula_mul, pair[0], pair[1]), 1U << axis);
  return oa_of(oa_regroup(ctx, times_weight(ctx, dots, factors), oa_shape_without(shape, axis)));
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
#define OPTIONS OA_STRING_OR(reduction, "mean"), OA_OPTIONAL(FLOAT, weight)
#define PAIR OA_ARG(FLOAT, x), OA_ARG(FLOAT, t), OPTIONS

const oa_op oa_losses_ops[] = {
    OA_OP("crossEntropy", cross_entropy, 0, OA_WIDEN,
          "A loss: the labels' mean negative log-probability. logits are [..., C], or have C along axis, with one "
          "integer label for each row, or probabilities of that shape. weight is [C], and reduction is 'mean', 'sum' "
          "or 'none'.",
          OA_ARG(FLOAT, logits), OA_ARG(MATRIX, labels), OA_INTEGER_OR(ignoreIndex, NO_LABEL),
          OA_NUMBER_OR(labelSmoothing, 0), OPTIONS, OA_OPTIONAL(INTEGER, axis)),
    OA_OP("nllLoss", nll_loss, 0, OA_WIDEN,
          "A loss: the mean of minus each row's element at its label. logProbs are [..., C], or have C along axis, and "
          "weight is [C].",
          OA_ARG(FLOAT, logProbs), OA_ARG(INDICES, labels), OA_INTEGER_OR(ignoreIndex, NO_LABEL), OPTIONS,
          OA_OPTIONAL(INTEGER, axis)),
    OA_OP("mseLoss", error_loss, oa_formula_squaredError, OA_WIDEN | OA_PROMOTE | OA_EXACT,
          "The mean of (x - t)^2. reduction may also be 'sum' or 'none'.", PAIR),
    OA_OP("l1Loss", error_loss, oa_formula_absoluteError, OA_WIDEN | OA_PROMOTE | OA_EXACT,
          "The mean of abs(x - t). reduction may also be 'sum' or 'none'.", PAIR),
    OA_OP("huberLoss", huber_loss, 0, OA_WIDEN | OA_PROMOTE | OA_EXACT,
          "The mean of (x - t)^2 / 2, continued as a straight line where x and t are more than delta apart.", PAIR,
          OA_NUMBER_OR(delta, 1)),
    OA_OP("bceWithLogits", logistic_loss, 0, OA_WIDEN | OA_PROMOTE,
          "A loss: the mean binary cross-entropy of logits x. The targets t are in [0, 1], and posWeight multiplies "
          "the term of the positive class.",
          PAIR, OA_OPTIONAL(OPERAND_OR_NUMBER, posWeight)),
    OA_OP("klDiv", kl_divergence, 0, OA_WIDEN | OA_PROMOTE,
          "A loss: the mean of t * (log(t) - x), for log-probabilities x. The reduction 'batchMean' gives the "
          "Kullback-Leibler divergence per row.",
          PAIR, OA_BOOLEAN_OR(logTarget, false)),
    OA_OP("cosineSimilarity", cosine_similarity, 0, OA_WIDEN | OA_PROMOTE,
          "The cosine of the angle between the vectors of a and b along an axis, broadcast.", OA_ARG(FLOAT, a),
          OA_ARG(FLOAT, b), OA_INTEGER_OR(axis, 1), OA_NUMBER_OR(eps, 1e-8)),
    OA_OP("categoricalAccuracyCount", accuracy_count, ALL_ROWS, OA_CONSTANT,
          "How many rows predict their label. logits are [..., C]; the result is i32 [1].", LABELLED),
    OA_OP("maskedCategoricalAccuracyCount", accuracy_count, MASKED_ROWS, OA_CONSTANT,
          "How many rows with a mask other than 0 predict their label.", LABELLED, OA_ARG(MATRIX, mask)),
    {0},
};
