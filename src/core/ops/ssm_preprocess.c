// What comes before Mamba-3's scan: the step size, the decay, and the cutting of the projection into its fields.
#include <math.h>

#include "core/ops/derive.h"
#include "core/ops/norms.h"

static oa_matrix *step_size(oa_context *ctx, oa_matrix *x, double lowest, double highest) {
  if (!(lowest <= highest)) return oa_fail(ctx, "dtMin must not exceed dtMax, got %g and %g", lowest, highest);
  oa_matrix *dt = oa_unary(ctx, oa_formula_softplus, x);
  if (lowest > 0) dt = oa_with_number(ctx, oa_formula_clampMin, dt, lowest);
  return highest < INFINITY ? oa_with_number(ctx, oa_formula_clampMax, dt, highest) : dt;
}

static oa_matrix *log_decay(oa_context *ctx, oa_matrix *raw, oa_matrix *dt, double floor) {
  if (!dt || !oa_expect_shape(ctx, "ddA", raw, dt->shape)) return NULL;
  if (isnan(floor)) return oa_fail(ctx, "aFloor must be a number, got NaN");
  oa_matrix *rate = oa_unary(ctx, oa_formula_heavyTail, raw);
  return oa_binary(ctx, oa_formula_mul, oa_with_number(ctx, oa_formula_negatedAtLeast, rate, floor), dt);
}

static oa_value heavy_tail(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_unary(ctx, oa_formula_heavyTail, args[0].matrix));
}

static oa_value dt_of(oa_context *ctx, const oa_value *args) {
  return oa_of(step_size(ctx, args[0].matrix, args[1].number, args[2].number));
}

static oa_value dt_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[1].matrix;
  oa_expect_shape(ctx, "dOut", args[0].matrix, x->shape);
  oa_derive_begin(ctx, &x, 1);
  oa_matrix *dt = step_size(ctx, x, args[2].number, args[3].number);
  oa_derive_end(ctx, OA_LIST(dt), OA_LIST(args[0].matrix), &x, 1);
  return oa_of(x);
}

static oa_value adt_of(oa_context *ctx, const oa_value *args) {
  return oa_of(log_decay(ctx, args[0].matrix, args[1].matrix, args[2].number));
}

static oa_value adt_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *operands[] = {args[1].matrix, args[2].matrix};
  oa_expect_shape(ctx, "dOut", args[0].matrix, operands[1]->shape);
  oa_derive_begin(ctx, operands, 2);
  oa_matrix *adt = log_decay(ctx, operands[0], operands[1], args[3].number);
  oa_derive_end(ctx, OA_LIST(adt), OA_LIST(args[0].matrix), operands, 2);
  return OA_FIELDS(ctx, {"dDdA", oa_of(operands[0])}, {"dDt", oa_of(operands[1])});
}

static oa_value dt_and_adt(oa_context *ctx, const oa_value *args) {
  oa_matrix *dt = step_size(ctx, args[0].matrix, args[2].number, args[3].number);
  oa_matrix *adt = log_decay(ctx, args[1].matrix, dt, args[4].number);
  return OA_FIELDS(ctx, {"dt", oa_of(dt)}, {"adt", oa_of(adt)});
}

enum { Z, X, B, C, DT, ADT, TRAP, ANGLE, FIELDS };
enum { INNER, STATE, GROUPS, RANK, HEADS, ANGLES, EPS, DT_MIN, DT_MAX, A_FLOOR, OPTIONS };

static const oa_argument options[OPTIONS + 1] = {
    OA_ARG(INTEGER, dInner),    OA_ARG(INTEGER, dState),      OA_INTEGER_OR(nGroups, 1),
    OA_INTEGER_OR(mimoRank, 1), OA_OPTIONAL(INTEGER, nHeads), OA_OPTIONAL(INTEGER, numRopeAngles),
    OA_NUMBER_OR(eps, 1e-5),    OA_NUMBER_OR(dtMin, 0.001),   OA_NUMBER_OR(dtMax, 0.1),
    OA_NUMBER_OR(aFloor, 1e-4),
};

static bool read_widths(oa_context *ctx, const oa_matrix *projected, const oa_matrix *bias, const oa_value *config,
                        int64_t widths[FIELDS]) {
  int64_t heads = config[HEADS].type == OA_NIL ? oa_size(bias, -1) : config[HEADS].integer;
  for (int i = INNER; i <= RANK; i++) oa_expect_at_least(ctx, options[i].name, config[i].integer, 1);
  oa_expect_at_least(ctx, "nHeads", heads, 1);
  oa_expect_at_least(ctx, "numRopeAngles", config[ANGLES].integer, 0);
  if (!oa_expect_shape(ctx, "dtBias", bias, bias->shape.rank == 2 ? OA_SHAPE(1, heads) : OA_SHAPE(heads))) return false;

  // In floating point, where no config overflows; a width that a matrix can have and hold is exact there.
  double keys = config[RANK].number * config[GROUPS].number * config[STATE].number;
  double needed = 2 * config[INNER].number + 2 * keys + 3 * (double)heads + (double)config[ANGLES].integer;
  double rest = (double)oa_size(projected, -1) - needed;
  bool exact = config[ANGLES].type != OA_NIL;
  if (rest < 0 || (exact && rest > 0)) {
    oa_fail(ctx, "projected must have %s%.0f columns (2*dInner + 2*mimoRank*nGroups*dState + 3*nHeads%s), got shape %s",
            exact ? "" : "at least ", needed, exact ? " + numRopeAngles" : "", OA_TEXT(projected->shape));
    return false;
  }
  widths[Z] = widths[X] = config[INNER].integer;
  widths[B] = widths[C] = (int64_t)keys;
  widths[DT] = widths[ADT] = widths[TRAP] = heads;
  widths[ANGLE] = oa_size(projected, -1) - 2 * widths[X] - 2 * widths[B] - 3 * heads;
  return oa_expect_at_least(ctx, "numRopeAngles", widths[ANGLE], 0);
}

// The RMS norm of each run of columns that is as long as `ones`.
static oa_matrix *normalize_runs(oa_context *ctx, oa_matrix *x, oa_matrix *ones, double eps) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *runs = oa_reshape(ctx, x, OA_SHAPE(oa_elements(x) / oa_size(ones, 0), oa_size(ones, 0)));
  return oa_reshape(ctx, oa_norm(ctx, runs, ones, NULL, (oa_norm_params){false, eps}), x->shape);
}

static bool cut_fields(oa_context *ctx, oa_matrix *projected, oa_matrix *bias, oa_value given,
                       oa_matrix *fields[FIELDS]) {
  oa_value config[OPTIONS];
  int64_t widths[FIELDS];
  if (oa_failed(ctx) || !oa_read_options(ctx, given, options, config) ||
      !read_widths(ctx, projected, bias, config, widths) ||
      !oa_pieces(ctx, projected, projected->shape.rank - 1, widths, FIELDS, fields)) {
    return false;
  }
  oa_matrix *ones = oa_full(ctx, bias->dtype, OA_SHAPE(config[STATE].integer), oa_integer(1));
  for (int i = Z; i <= X; i++) fields[i] = oa_copy(ctx, fields[i]);
  for (int i = B; i <= C; i++) fields[i] = normalize_runs(ctx, fields[i], ones, config[EPS].number);
  oa_matrix *biased = oa_binary(ctx, oa_formula_add, fields[DT], oa_regroup(ctx, bias, OA_SHAPE(widths[DT])));
  fields[DT] = step_size(ctx, biased, config[DT_MIN].number, config[DT_MAX].number);
  fields[ADT] = log_decay(ctx, fields[ADT], fields[DT], config[A_FLOOR].number);
  fields[TRAP] = oa_copy(ctx, fields[TRAP]);
  fields[ANGLE] = widths[ANGLE] > 0 ? oa_copy(ctx, fields[ANGLE]) : NULL;
  return !oa_failed(ctx);
}

static oa_value preprocess(oa_context *ctx, const oa_value *args) {
  static const char *const names[FIELDS] = {"z", "x", "bh", "ch", "dt", "adt", "trap", "angle"};
  oa_matrix *fields[FIELDS];
  if (!cut_fields(ctx, args[0].matrix, args[1].matrix, args[2], fields)) return oa_nil();
  oa_field named[FIELDS];
  for (int i = 0; i < FIELDS; i++) named[i] = (oa_field){names[i], oa_of(fields[i])};
  return oa_fields_of(ctx, named, FIELDS);
}

static oa_value preprocess_backward(oa_context *ctx, const oa_value *args) {
  static const char *const names[FIELDS] = {"dZ", "dX", "dBh", "dCh", "dDt", "dAdt", "dTrap", "dAngle"};
  oa_matrix *operands[] = {args[0].matrix, args[1].matrix}, *fields[FIELDS], *gradients[FIELDS];
  oa_derive_begin(ctx, operands, 2);
  if (!cut_fields(ctx, operands[0], operands[1], args[2 + FIELDS], fields)) return oa_nil();
  oa_shape no_columns = oa_shape_with(fields[Z]->shape, fields[Z]->shape.rank - 1, 0);
  for (int i = 0; i < FIELDS; i++) {
    gradients[i] = args[2 + i].matrix;
    oa_expect_shape(ctx, names[i], gradients[i], fields[i] ? fields[i]->shape : no_columns);
  }
  oa_derive_end(ctx, (oa_matrices){fields, FIELDS}, (oa_matrices){gradients, FIELDS}, operands, 2);
  return OA_FIELDS(ctx, {"dProjected", oa_of(operands[0])}, {"dDtBias", oa_of(operands[1])});
}

#define EXPLICIT (OA_WIDEN | OA_NO_GRADIENT)
#define CLAMP OA_ARG(NUMBER, dtMin), OA_ARG(NUMBER, dtMax)
#define DECAY OA_ARG(FLOAT, ddA), OA_ARG(FLOAT, dt), OA_ARG(NUMBER, aFloor)
#define PROJECTION OA_ARG(FLOAT, projected), OA_ARG(FLOAT, dtBias)
#define PREPROCESS(name)                                                                                               \
  OA_OP(name, preprocess, 0, OA_WIDEN, "Cuts a projection into {z, x, bh, ch, dt, adt, trap, angle}.", PROJECTION,     \
        OA_ARG(TABLE, config))
#define PREPROCESS_BACKWARD(name)                                                                                      \
  OA_OP(name, preprocess_backward, 0, EXPLICIT, "The gradients {dProjected, dDtBias} of mamba3Preprocess.",            \
        PROJECTION, OA_OPTIONAL(FLOAT, dZ), OA_OPTIONAL(FLOAT, dX), OA_OPTIONAL(FLOAT, dBh), OA_OPTIONAL(FLOAT, dCh),  \
        OA_OPTIONAL(FLOAT, dDt), OA_OPTIONAL(FLOAT, dAdt), OA_OPTIONAL(FLOAT, dTrap), OA_OPTIONAL(FLOAT, dAngle),      \
        OA_ARG(TABLE, config))

const oa_op oa_ssm_preprocess_ops[] = {
    OA_OP("heavyTailActivation", heavy_tail, 0, 0, "1 + x from 0 on, else 1 / (1 - x).", OA_ARG(FLOAT, x)),
    OA_OP("empyrealmDt", dt_of, 0, OA_WIDEN, "The step size: softplus(x), clamped.", OA_ARG(FLOAT, x), CLAMP),
    OA_OP("empyrealmDtBwd", dt_backward, 0, EXPLICIT, "The gradient of empyrealmDt.", OA_ARG(FLOAT, dOut),
          OA_ARG(FLOAT, x), CLAMP),
    OA_OP("empyrealmAdt", adt_of, 0, OA_WIDEN, "The log of the decay: -max(heavyTailActivation(ddA), aFloor) * dt.",
          DECAY),
    OA_OP("empyrealmAdtBwd", adt_backward, 0, EXPLICIT, "The gradients {dDdA, dDt} of empyrealmAdt.",
          OA_ARG(FLOAT, dOut), DECAY),
    OA_OP("empyrealmDtAdt", dt_and_adt, 0, OA_WIDEN, "The step size and the log of the decay, {dt, adt}.",
          OA_ARG(FLOAT, dtRaw), OA_ARG(FLOAT, ddA), CLAMP, OA_ARG(NUMBER, aFloor)),
    PREPROCESS("mamba3Preprocess"),
    PREPROCESS("empyrealmPreprocess"),
    PREPROCESS_BACKWARD("mamba3PreprocessBwd"),
    PREPROCESS_BACKWARD("empyrealmPreprocessBwd"),
    {0},
};
