// Mamba-3's scans, in the letters of docs/reference/ops/ssm.md. A kernel runs the recurrence; the mixers, the norm and
// the gate are composed around it. SISO is MIMO with a rank of 1 and no mixers.
#include "core/kernels/ssm.h"

#include "core/ops/derive.h"
#include "core/ops/norms.h"

enum { SISO = 0, MIMO = 1, ONE_TOKEN = 2 }; // bits of a row's variant
enum { C, B, X, Z, ADT, DT, TRAP, ANGLE, C_BIAS, B_BIAS, D, MIMO_X, MIMO_Z, MIMO_O, NORM_WEIGHT, OPERANDS };

#define OUT_NORM_EPS 1e-5

static const struct {
  const char *own, *gradient;
} names[OPERANDS] = {
    {"c", "dC"},   {"b", "dB"},         {"x", "dX"},         {"z", "dZ"},         {"adt", "dAdt"},
    {"dt", "dDt"}, {"trap", "dTrap"},   {"angle", "dAngle"}, {"cBias", "dCBias"}, {"bBias", "dBBias"},
    {"d", "dD"},   {"mimoX", "dMimoX"}, {"mimoZ", "dMimoZ"}, {"mimoO", "dMimoO"}, {"normWeight", "dNormWeight"},
};

typedef struct {
  oa_matrix *operands[OPERANDS];
  bool off[OPERANDS]; // by the config
  oa_ssm_params sizes;
} scan_call;

static bool is_mimo(const oa_context *ctx) { return ctx->frame.variant & MIMO; }
static int operand_count(const oa_context *ctx) { return is_mimo(ctx) ? OPERANDS : MIMO_X; }

// [..., R, width] for MIMO, and [..., width] for SISO.
static oa_shape ranked(const oa_context *ctx, oa_shape shape) {
  return is_mimo(ctx) ? shape : oa_shape_without(shape, shape.rank - 2);
}

static bool read_sizes(oa_context *ctx, oa_matrix *const *m, oa_ssm_params *sizes) {
  if (!oa_expect_rank(ctx, "c", m[C], 4, 4) || !oa_expect_rank(ctx, "x", m[X], 4, 4) ||
      !oa_expect_rank(ctx, "angle", m[ANGLE], 3, 3) || !oa_expect_rank(ctx, "mimoX", m[MIMO_X], 3, 3)) {
    return false;
  }
  int64_t rank = m[MIMO_X] ? oa_size(m[MIMO_X], 1) : 1, heads = oa_size(m[X], 2), rows = oa_size(m[C], 2);
  int64_t angles = m[ANGLE] ? oa_size(m[ANGLE], 2) : 0, state_size = oa_size(m[C], 3);
  if (!OA_CHECK(ctx, oa_shape_product(&m[X]->shape, 1, 4) > 0 && oa_shape_product(&m[C]->shape, 1, 4) > 0,
                "every size of x and c but the first must be at least 1, got shapes %s and %s", OA_TEXT(m[X]->shape),
                OA_TEXT(m[C]->shape)) ||
      !OA_CHECK(ctx, rank > 0 && rows % rank == 0 && heads % (rows / rank) == 0,
                "axis 2 of c must be the rank, %" PRId64 ", times a divisor of the %" PRId64 " heads, got shape %s",
                rank, heads, OA_TEXT(m[C]->shape))) {
    return false;
  }
  *sizes = (oa_ssm_params){oa_size(m[X], 0), oa_size(m[X], 1), heads, rows / rank, rank,
                           oa_size(m[X], 3), state_size,       angles};
  // A bound on the scratch memory of a kernel, so that its arithmetic cannot overflow.
  double scratch = (double)rank * (double)rank + (double)sizes->length * (double)sizes->head_size * (double)state_size;
  return OA_CHECK(ctx, 2 * angles <= state_size,
                  "%" PRId64 " angles turn more pairs than a state size of %" PRId64 " has", angles, state_size) &&
         OA_CHECK(ctx, scratch < 0x1p46, "x of shape %s and c of shape %s are too large for any memory",
                  OA_TEXT(m[X]->shape), OA_TEXT(m[C]->shape));
}

static bool expect_shapes(oa_context *ctx, const scan_call *call) {
  const oa_ssm_params *s = &call->sizes;
  oa_shape keys = OA_SHAPE(s->batch, s->length, s->rank * s->groups, s->state_size);
  oa_shape values = OA_SHAPE(s->batch, s->length, s->heads, s->head_size), tokens = oa_shape_without(values, 3);
  oa_shape bias = ranked(ctx, OA_SHAPE(s->heads, s->rank, s->state_size));
  oa_shape mixer = OA_SHAPE(s->heads, s->rank, s->head_size), angles = oa_shape_with(tokens, 2, s->angles);
  oa_shape heads = OA_SHAPE(s->heads), gains = OA_SHAPE(s->heads, s->head_size);
  const oa_shape *shapes[OPERANDS] = {&keys, &keys, &values, &values, &tokens, &tokens, &tokens, &angles,
                                      &bias, &bias, &heads,  &mixer,  &mixer,  &mixer,  &gains};
  for (int i = 0; i < OPERANDS; i++) oa_expect_shape(ctx, names[i].own, call->operands[i], *shapes[i]);
  return !oa_failed(ctx);
}

static void read_flag(oa_context *ctx, scan_call *call, int operand, const char *name, oa_value flag) {
  if (flag.type == OA_NIL) return;
  bool valid = flag.type == OA_BOOLEAN || (oa_is_number(flag) && (flag.number == 0 || flag.number == 1));
  if (!OA_CHECK(ctx, valid, "%s must be true, false, 1 or 0, got %s", name, OA_DESCRIBE(flag))) return;
  call->off[operand] = flag.type == OA_BOOLEAN ? !flag.boolean : flag.number == 0;
  if (!call->off[operand] && !call->operands[operand])
    oa_fail(ctx, "%s is on, but %s is nil", name, names[operand].own);
}

static bool read_config(oa_context *ctx, oa_value given, scan_call *call) {
  enum { GROUPS = 3, HAS_Z = 8, HAS_D, HAS_OUT_NORM, OPTIONS };
  static const oa_argument options[OPTIONS + 1] = {
      OA_OPTIONAL(INTEGER, batch),     OA_OPTIONAL(INTEGER, seqLen),        OA_OPTIONAL(INTEGER, nHeads),
      OA_OPTIONAL(INTEGER, nGroups),   OA_OPTIONAL(INTEGER, mimoRank),      OA_OPTIONAL(INTEGER, headDim),
      OA_OPTIONAL(INTEGER, stateSize), OA_OPTIONAL(INTEGER, numRopeAngles), OA_OPTIONAL(ANY, hasZ),
      OA_OPTIONAL(ANY, hasD),          OA_OPTIONAL(ANY, hasOutNorm),
  };
  oa_value config[OPTIONS];
  if (!oa_read_options(ctx, given, options, config)) return false;
  const oa_ssm_params *s = &call->sizes;
  const int64_t sizes[] = {s->batch, s->length, s->heads, s->groups, s->rank, s->head_size, s->state_size, s->angles};
  for (int i = 0; i < OA_COUNT(sizes); i++) {
    int64_t stated = i == GROUPS && config[i].integer == 0 ? s->heads : config[i].integer;
    if (config[i].type != OA_NIL && stated != sizes[i])
      oa_fail(ctx, "%s is %" PRId64 " in the config, but %" PRId64 " in the operands", options[i].name, stated,
              sizes[i]);
  }
  read_flag(ctx, call, Z, options[HAS_Z].name, config[HAS_Z]);
  read_flag(ctx, call, D, options[HAS_D].name, config[HAS_D]);
  read_flag(ctx, call, NORM_WEIGHT, options[HAS_OUT_NORM].name, config[HAS_OUT_NORM]);
  bool mixes_gate = is_mimo(ctx) && call->operands[Z] && !call->off[Z];
  return !oa_failed(ctx) && OA_CHECK(ctx, !mixes_gate || call->operands[MIMO_Z], "the gate z needs mimoZ, got nil");
}

static bool read_call(oa_context *ctx, const oa_value *args, oa_value config, scan_call *call) {
  *call = (scan_call){0};
  for (int i = 0; i < operand_count(ctx); i++) call->operands[i] = args[i].matrix;
  return read_sizes(ctx, call->operands, &call->sizes) && expect_shapes(ctx, call) && read_config(ctx, config, call);
}

static oa_shape per_rank(const oa_ssm_params *s, int64_t width) {
  return OA_SHAPE(s->batch, s->length, s->heads, s->rank, width);
}

// From each head's own gradient [B, L, H, R, N] to that of c or b.
static oa_matrix *sum_groups(oa_context *ctx, oa_matrix *own, const oa_ssm_params *s) {
  oa_shape grouped = OA_SHAPE(s->batch * s->length, s->groups, s->heads / s->groups, s->rank, s->state_size);
  oa_matrix *sums = oa_regroup(ctx, own, grouped);
  if (s->groups < s->heads) sums = oa_reduce(ctx, OA_SUM, sums, 1U << 2);
  return oa_alias_swapped(ctx, sums, 1, 3);
}

static void recurrence_gradient(oa_context *ctx, const oa_backward *pass) {
  const oa_ssm_params *s = pass->params;
  oa_matrix *inputs[OA_SSM_OPERANDS + 1], **dx = pass->dx;
  memcpy(inputs, pass->saved, sizeof(oa_matrix *[OA_SSM_OPERANDS]));
  inputs[OA_SSM_OPERANDS] = oa_dense(ctx, pass->dy[0]);
  oa_dtype dtype = pass->dy[0]->dtype;
  for (int i = OA_SSM_C; i <= OA_SSM_B; i++) dx[i] = oa_new(ctx, dtype, per_rank(s, s->state_size));
  for (int i = OA_SSM_V; i <= OA_SSM_DT; i++) dx[i] = oa_new_like(ctx, inputs[i]);
  if (inputs[OA_SSM_ANGLE]) dx[OA_SSM_ANGLE] = oa_new(ctx, dtype, OA_SHAPE(s->batch, s->length, s->heads, s->angles));
  if (inputs[OA_SSM_SKIP]) dx[OA_SSM_SKIP] = oa_new_like(ctx, inputs[OA_SSM_DT]);
  oa_run(ctx, oa_kernel_ssm_backward, (oa_matrices){dx, OA_SSM_C_BIAS}, (oa_matrices){inputs, OA_SSM_OPERANDS + 1},
         OA_PARAMS(*s));
  for (int i = OA_SSM_C; i <= OA_SSM_B; i++) {
    dx[OA_SSM_C_BIAS + i] = oa_alias(ctx, dx[i]);
    dx[i] = sum_groups(ctx, dx[i], s);
  }
  if (dx[OA_SSM_ANGLE]) dx[OA_SSM_ANGLE] = oa_reduce(ctx, OA_SUM, dx[OA_SSM_ANGLE], 1U << 2);
}

// The output [B, L, H, R, P] before the norm. `states`, unless NULL, holds the initial states and gets the final ones.
static oa_matrix *recur(oa_context *ctx, oa_matrix *const *m, oa_matrix *v, const oa_ssm_params *s,
                        oa_matrix **states) {
  enum { INPUTS = OA_SSM_OPERANDS + OA_SSM_STATES, OUTPUTS = 1 + OA_SSM_STATES };
  oa_matrix *dt = oa_dense(ctx, m[DT]), *angle = s->angles > 0 ? m[ANGLE] : NULL;
  oa_matrix *current = oa_binary(ctx, oa_formula_mul, oa_unary(ctx, oa_formula_sigmoid, m[TRAP]), dt);
  oa_matrix *previous = oa_binary(ctx, oa_formula_sub, dt, current);
  oa_matrix *inputs[INPUTS] = {m[C], m[B], v, m[ADT], current, previous, dt, angle, m[D]};
  oa_matrix *outputs[OUTPUTS] = {oa_new_like(ctx, v)};
  for (int i = 0; i < 2; i++)
    inputs[OA_SSM_C_BIAS + i] = oa_regroup(ctx, m[C_BIAS + i], OA_SHAPE(s->heads, s->rank, s->state_size));
  for (int i = 0; states && i < OA_SSM_STATES; i++) {
    inputs[OA_SSM_OPERANDS + i] = states[i];
    states[i] = outputs[1 + i] = oa_new_like(ctx, states[i]);
  }
  for (int i = 0; i < INPUTS; i++) inputs[i] = oa_dense(ctx, inputs[i]);
  oa_run(ctx, oa_kernel_ssm, (oa_matrices){outputs, OUTPUTS}, (oa_matrices){inputs, INPUTS}, OA_PARAMS(*s));
  oa_matrices operands = {inputs, OA_SSM_OPERANDS};
  return oa_track(ctx, recurrence_gradient, OA_LIST(outputs[0]), operands, operands, OA_PARAMS(*s));
}

// x or z, [B, L, H, P], as [B, L, H, R, P].
static oa_matrix *spread(oa_context *ctx, oa_matrix *x, oa_matrix *mixer, const oa_ssm_params *s) {
  x = oa_regroup(ctx, x, oa_shape_with(per_rank(s, s->head_size), 3, 1));
  return mixer ? oa_binary(ctx, oa_formula_mul, x, mixer) : x;
}

static oa_matrix *run_scan(oa_context *ctx, const scan_call *call, oa_matrix **states) {
  if (oa_failed(ctx)) return NULL;
  const oa_ssm_params *s = &call->sizes;
  oa_matrix *m[OPERANDS];
  for (int i = 0; i < OPERANDS; i++) m[i] = call->off[i] ? NULL : call->operands[i];
  oa_matrix *out = recur(ctx, m, spread(ctx, m[X], m[MIMO_X], s), s, states);
  if (m[NORM_WEIGHT]) {
    oa_matrix *ones = oa_full(ctx, m[X]->dtype, OA_SHAPE(s->head_size), oa_integer(1));
    out = oa_norm(ctx, out, ones, NULL, (oa_norm_params){false, OUT_NORM_EPS});
    out = oa_binary(ctx, oa_formula_mul, out, oa_unsqueeze(ctx, m[NORM_WEIGHT], 1));
  }
  if (m[Z]) out = oa_binary(ctx, oa_formula_swiglu, spread(ctx, m[Z], m[MIMO_Z], s), out);
  if (m[MIMO_O]) out = oa_binary(ctx, oa_formula_mul, out, m[MIMO_O]);
  return oa_regroup(ctx, s->rank > 1 ? oa_sum(ctx, out, 1U << 3) : out, m[X]->shape);
}

static oa_value scan(oa_context *ctx, const oa_value *args) {
  scan_call call;
  return read_call(ctx, args, args[operand_count(ctx)], &call) ? oa_of(run_scan(ctx, &call, NULL)) : oa_nil();
}

static oa_value scan_backward(oa_context *ctx, const oa_value *args) {
  scan_call call;
  int count = operand_count(ctx);
  if (!read_call(ctx, args + 1, args[1 + count], &call) ||
      !oa_expect_shape(ctx, "dOut", args[0].matrix, args[1 + X].matrix->shape)) {
    return oa_nil();
  }
  oa_derive_begin(ctx, call.operands, count);
  oa_matrix *y = run_scan(ctx, &call, NULL);
  oa_derive_end(ctx, OA_LIST(y), OA_LIST(args[0].matrix), call.operands, count);
  oa_field gradients[OPERANDS];
  for (int i = 0; i < count; i++) gradients[i] = (oa_field){names[i].gradient, oa_of(call.operands[i])};
  return oa_fields_of(ctx, gradients, count);
}

static bool expect_states(oa_context *ctx, const scan_call *call, const oa_value *given) {
  static const char *const state_names[OA_SSM_STATES] = {"ssmState", "angleState", "kState", "vState"};
  const oa_ssm_params *s = &call->sizes;
  const oa_shape shapes[OA_SSM_STATES] = {
      OA_SHAPE(s->batch, s->heads, s->head_size, s->state_size),
      OA_SHAPE(s->batch, s->heads, s->angles),
      ranked(ctx, OA_SHAPE(s->batch, s->heads, s->rank, s->state_size)),
      ranked(ctx, OA_SHAPE(s->batch, s->heads, s->rank, s->head_size)),
  };
  oa_dtype dtype = call->operands[X]->dtype; // widened by now
  for (int i = 0; i < OA_SSM_STATES; i++) {
    const oa_matrix *state = given[i].matrix;
    if (oa_expect_shape(ctx, state_names[i], state, shapes[i]) && state && state->dtype != dtype)
      oa_fail(ctx, "%s must be %s, got %s", state_names[i], oa_dtype_name(dtype), oa_dtype_name(state->dtype));
  }
  return !oa_failed(ctx) && OA_CHECK(ctx, !given[OA_SSM_THETA].matrix == !call->operands[ANGLE],
                                     "angle and angleState must both be given, or both be nil");
}

// The states are written last, so that a refusal or a lack of memory leaves them as they were.
static oa_value continue_scan(oa_context *ctx, const oa_value *args) {
  scan_call call;
  const oa_value *given = args + operand_count(ctx);
  if (!read_call(ctx, args, given[OA_SSM_STATES], &call)) return oa_nil();
  if ((ctx->frame.variant & ONE_TOKEN) && call.sizes.length != 1)
    return OA_REFUSE(ctx, "a step takes one token, got x of shape %s", OA_TEXT(args[X].matrix->shape));
  if (!expect_states(ctx, &call, given)) return oa_nil();
  oa_matrix *states[OA_SSM_STATES];
  for (int i = 0; i < OA_SSM_STATES; i++) states[i] = given[i].matrix;
  oa_matrix *y = run_scan(ctx, &call, states);
  for (int i = 0; i < OA_SSM_STATES; i++) {
    if (states[i]) oa_begin_write(ctx, given[i].matrix, (oa_matrices){call.operands, OPERANDS});
  }
  for (int i = 0; i < OA_SSM_STATES; i++) {
    if (states[i]) oa_copy_into(ctx, given[i].matrix, states[i]);
  }
  return oa_of(y);
}

#define SISO_OPERANDS                                                                                                  \
  OA_ARG(FLOAT, c), OA_ARG(FLOAT, b), OA_ARG(FLOAT, x), OA_OPTIONAL(FLOAT, z), OA_ARG(FLOAT, adt), OA_ARG(FLOAT, dt),  \
      OA_ARG(FLOAT, trap), OA_OPTIONAL(FLOAT, angle), OA_ARG(FLOAT, cBias), OA_ARG(FLOAT, bBias),                      \
      OA_OPTIONAL(FLOAT, d)
#define MIMO_OPERANDS                                                                                                  \
  SISO_OPERANDS, OA_ARG(FLOAT, mimoX), OA_OPTIONAL(FLOAT, mimoZ), OA_ARG(FLOAT, mimoO), OA_OPTIONAL(FLOAT, normWeight)
#define STATES OA_ARG(MATRIX, ssmState), OA_OPTIONAL(MATRIX, angleState), OA_ARG(MATRIX, kState), OA_ARG(MATRIX, vState)
#define CONFIG OA_OPTIONAL(TABLE, config)

#define SCAN(name, FORM)                                                                                               \
  OA_OP(name, scan, FORM, OA_WIDEN, "Mamba-3's " #FORM " recurrence over whole sequences x [B, L, H, P].",             \
        FORM##_OPERANDS, CONFIG)
#define BACKWARD(name, FORM)                                                                                           \
  OA_OP(name, scan_backward, FORM, OA_WIDEN | OA_NO_GRADIENT, "The gradients of Mamba-3's " #FORM " recurrence.",      \
        OA_ARG(FLOAT, dOut), FORM##_OPERANDS, CONFIG)
#define STEP(name, FORM)                                                                                               \
  OA_OP(name, continue_scan, (FORM) | ONE_TOKEN, OA_WIDEN,                                                             \
        "One token of Mamba-3's " #FORM " recurrence; overwrites the states.", FORM##_OPERANDS, STATES, CONFIG)
#define STEPS(name, FORM)                                                                                              \
  OA_OP(name, continue_scan, FORM, OA_WIDEN | OA_PRIVATE, "A " #FORM " step for any number of tokens.",                \
        FORM##_OPERANDS, STATES, CONFIG)

const oa_op oa_ssm_ops[] = {
    SCAN("mamba3Siso", SISO),        SCAN("mamba3Mimo", MIMO),        SCAN("empyrealmSiso", SISO),
    BACKWARD("mamba3SisoBwd", SISO), BACKWARD("mamba3MimoBwd", MIMO), BACKWARD("empyrealmSisoBwd", SISO),
    STEP("mamba3SisoStep", SISO),    STEP("mamba3MimoStep", MIMO),    STEP("empyrealmSisoStep", SISO),
    STEPS("mamba3SisoSteps", SISO),  STEPS("mamba3MimoSteps", MIMO),  {0},
};
