// RNN, GRU and LSTM. Every op is the scan kernel: a single step is a scan of length 1 whose hidden projection is given.
// The variant of each row is the cell's number of gates.
#include "core/kernels/recurrent.h"

#include "core/ops/ops.h"
#include "core/ops/routing.h"

typedef struct {
  int gates;
  int64_t batch, steps, width;
} scan_sizes;

static oa_shape state_shape(const scan_sizes *s) { return OA_SHAPE(s->batch, s->width); }
static oa_shape sequence_shape(const scan_sizes *s) { return OA_SHAPE(s->batch, s->steps, s->width); }
static oa_shape gates_shape(const scan_sizes *s) { return OA_SHAPE(s->batch, s->steps, s->gates * s->width); }

// What the backward kernel needs of the forward pass.
enum { GATES_I, WEIGHT, GATES_H, H_PREV, C_PREV, MASK, SAVED };

typedef struct {
  oa_matrix *gates_i, *weight, *bias, *h, *c, *mask;
} scan_operands;

typedef struct {
  oa_matrix *out, *h_prev, *h_final, *c_prev, *c_final;
} scan_results;

// Fills the new `target` with `source`, or with zeros if that is absent.
static oa_matrix *copy_or_clear(oa_context *ctx, oa_matrix *target, oa_matrix *source) {
  return source ? oa_copy_into(ctx, target, source) : oa_fill(ctx, target, oa_integer(0));
}

// The gradients of the operands, from those of `out`, `h_final` and `c_final`, which may be absent. That of the bias
// is that of the hidden projections, [B S, G H], and that of the weight is left out.
static scan_operands scan_backward(oa_context *ctx, const scan_sizes *s, oa_matrix *const saved[SAVED],
                                   oa_matrix *const dy[3]) {
  if (!saved[GATES_I]) return (scan_operands){0};
  oa_dtype dtype = saved[GATES_I]->dtype;
  bool gru = s->gates == GRU_GATES;
  scan_operands d = {.bias = oa_new(ctx, dtype, OA_SHAPE(s->batch * s->steps, s->gates * s->width)),
                     .h = copy_or_clear(ctx, oa_new(ctx, dtype, state_shape(s)), dy[1])};
  d.gates_i = gru ? oa_new_like(ctx, d.bias) : d.bias;
  if (s->gates == LSTM_GATES) d.c = copy_or_clear(ctx, oa_new_like(ctx, d.h), dy[2]);
  oa_matrix *gates_i = oa_reshape(ctx, saved[GATES_I], gates_shape(s));
  oa_matrix *dout = dy[0] ? oa_dense(ctx, dy[0]) : oa_zeros(ctx, dtype, sequence_shape(s));
  oa_recurrent_params params = {s->gates};
  oa_run(ctx, oa_kernel_recurrent_backward, OA_LIST(d.bias, gru ? d.gates_i : NULL, d.h, d.c),
         OA_LIST(gates_i, oa_dense(ctx, saved[WEIGHT]), oa_dense(ctx, saved[GATES_H]),
                 gru ? oa_dense(ctx, saved[H_PREV]) : NULL, saved[C_PREV], dout, saved[MASK]),
         OA_PARAMS(params));
  return d;
}

// Step `t` of `sequences [B, S, ...]`, which may be absent: a view, and a dense copy.
static oa_matrix *step_of(oa_context *ctx, oa_matrix *sequences, int64_t t) {
  return sequences ? oa_alias_range(ctx, sequences, 1, t, 1) : NULL;
}
static oa_matrix *copy_of_step(oa_context *ctx, oa_matrix *sequences, int64_t t) {
  return oa_copy(ctx, step_of(ctx, sequences, t));
}

// The same with gradients of `h_prev` and `c_prev` too. The kernel takes none, so here it goes one step at a time, and
// they join the gradients of the states in between.
static scan_operands scan_backward_by_steps(oa_context *ctx, const scan_sizes *s, oa_matrix *const saved[SAVED],
                                            oa_matrix *const dy[5]) {
  scan_sizes one = {s->gates, s->batch, 1, s->width};
  oa_matrix *dgates_i = oa_new_like(ctx, saved[GATES_I]), *dgates_h = oa_new_like(ctx, saved[GATES_I]);
  oa_matrix *carried[] = {dy[1], dy[2]};
  for (int64_t t = s->steps - 1; t >= 0 && !oa_failed(ctx); t--) {
    oa_matrix *own[SAVED];
    for (int i = 0; i < SAVED; i++) own[i] = i == WEIGHT ? saved[i] : copy_of_step(ctx, saved[i], t);
    scan_operands d = scan_backward(ctx, &one, own, (oa_matrix *[3]){step_of(ctx, dy[0], t), carried[0], carried[1]});
    oa_copy_into(ctx, step_of(ctx, dgates_i, t), oa_regroup(ctx, d.gates_i, gates_shape(&one)));
    oa_copy_into(ctx, step_of(ctx, dgates_h, t), oa_regroup(ctx, d.bias, gates_shape(&one)));
    carried[0] = d.h;
    carried[1] = d.c;
    for (int i = 0; i < 2; i++) {
      if (!dy[3 + i]) continue;
      oa_matrix *direct = oa_regroup(ctx, step_of(ctx, dy[3 + i], t), state_shape(s));
      carried[i] = oa_binary(ctx, oa_formula_add, carried[i], direct);
    }
  }
  return (scan_operands){.gates_i = dgates_i, .bias = oa_as_rows(ctx, dgates_h), .h = carried[0], .c = carried[1]};
}

#define ADD(a, b) oa_binary(ctx, oa_formula_add, a, b)
#define SUB(a, b) oa_binary(ctx, oa_formula_sub, a, b)
#define MUL(a, b) oa_binary(ctx, oa_formula_mul, a, b)
#define TANH(x) oa_unary(ctx, oa_formula_tanh, x)
#define SIGMOID(x) oa_unary(ctx, oa_formula_sigmoid, x)
#define GATE(x, i) oa_narrow(ctx, x, 2, (i)*s->width, s->width)

// `cell_step` of cells.h in plain ops. It advances `state`, h and c of [B, 1, H], by the projections `a` and `b`.
static void plain_step(oa_context *ctx, const scan_sizes *s, oa_matrix *a, oa_matrix *b, oa_matrix *state[2]) {
  oa_matrix *sum = ADD(a, b);
  if (s->gates == RNN_GATES) {
    state[0] = TANH(sum);
  } else if (s->gates == GRU_GATES) {
    oa_matrix *n = TANH(ADD(GATE(a, 2), MUL(SIGMOID(GATE(sum, 0)), GATE(b, 2))));
    state[0] = ADD(n, MUL(SIGMOID(GATE(sum, 1)), SUB(state[0], n)));
  } else {
    state[1] = ADD(MUL(SIGMOID(GATE(sum, 1)), state[1]), MUL(SIGMOID(GATE(sum, 0)), TANH(GATE(sum, 2))));
    state[0] = MUL(SIGMOID(GATE(sum, 3)), TANH(state[1]));
  }
}

// The values of step `t` of a saved sequence, with the derivatives of `x`, which may be absent.
static oa_matrix *with_saved_values(oa_context *ctx, oa_matrix *x, oa_matrix *saved, int64_t t) {
  return x ? ADD(step_of(ctx, saved, t), SUB(x, oa_alias(ctx, x))) : step_of(ctx, saved, t);
}

// `x` for the sequences that take a step, and `otherwise` for those that skip it.
static oa_matrix *where_taken(oa_context *ctx, oa_matrix *taken, oa_matrix *x, oa_value otherwise) {
  return taken && x ? oa_where(ctx, taken, oa_of(x), otherwise, x->dtype) : x;
}

// Scans again with plain ops. The bias and the initial state were not saved, so stand-ins take their derivatives, and
// the values come from the saved projections and states.
static void differentiate_plain_scan(oa_context *ctx, const oa_backward *pass) {
  const scan_sizes *s = pass->params;
  oa_matrix *const *saved = pass->saved;
  if (!OA_CHECK(ctx, s->steps <= INT32_MAX, "%" PRId64 " steps are too many for createGraph", s->steps)) return;
  int steps = (int)s->steps;
  int64_t *ones = oa_scratch(ctx, (size_t)steps, sizeof *ones);
  oa_matrix **inputs = oa_scratch(ctx, 4 * (size_t)steps, sizeof(oa_matrix *));
  if (oa_failed(ctx)) return;
  oa_matrix **out = inputs + steps, **before[] = {out + steps, out + 2 * s->steps}, *state[2];
  for (int t = 0; t < steps; t++) ones[t] = 1;
  oa_pieces(ctx, saved[GATES_I], 1, ones, steps, inputs);
  oa_matrix *bias = oa_stand_in(ctx, pass, 2), *mask = oa_unsqueeze(ctx, saved[MASK], 2);
  for (int i = 0; i < 2; i++)
    state[i] = with_saved_values(ctx, oa_unsqueeze(ctx, oa_stand_in(ctx, pass, 3 + i), 1), saved[H_PREV + i], 0);
  if (bias && bias->shape.rank == 2) bias = oa_unsqueeze(ctx, bias, 1);
  for (int t = 0; t < steps && !oa_failed(ctx); t++) {
    oa_matrix *taken = step_of(ctx, mask, t);
    oa_matrix *b = saved[WEIGHT] ? oa_linear(ctx, state[0], saved[WEIGHT], bias, oa_formula_copy) : bias;
    b = where_taken(ctx, taken, with_saved_values(ctx, b, saved[GATES_H], t), oa_integer(0));
    for (int i = 0; i < 2; i++) before[i][t] = state[i];
    plain_step(ctx, s, where_taken(ctx, taken, inputs[t], oa_integer(0)), b, state);
    out[t] = where_taken(ctx, taken, state[0], oa_integer(0));
    for (int i = 0; i < 2; i++) state[i] = where_taken(ctx, taken, state[i], oa_of(before[i][t]));
  }
  oa_matrix *results[] = {NULL, state[0], state[1], NULL, NULL};
  if (pass->dy[0]) results[0] = oa_concat(ctx, (oa_matrices){out, steps}, 1);
  for (int i = 0; i < 2; i++) {
    if (pass->dy[3 + i]) results[3 + i] = oa_concat(ctx, (oa_matrices){before[i], steps}, 1);
  }
  oa_differentiate(ctx, pass, (oa_matrices){results, OA_COUNT(results)});
}

static void scan_gradient(oa_context *ctx, const oa_backward *pass) {
  if (pass->builds_graph) {
    differentiate_plain_scan(ctx, pass);
    return;
  }
  scan_operands d =
      (pass->dy[3] || pass->dy[4] ? scan_backward_by_steps : scan_backward)(ctx, pass->params, pass->saved, pass->dy);
  if (oa_wanted(pass, 1)) d.weight = oa_matmul(ctx, oa_transposed(ctx, d.bias), oa_as_rows(ctx, pass->saved[H_PREV]));
  oa_matrix *gradients[] = {d.gates_i, d.weight, d.bias, d.h, d.c};
  memcpy(pass->dx, gradients, sizeof gradients);
}

// A sequence of states whose first is `initial`, or zeros.
static oa_matrix *new_track(oa_context *ctx, const scan_sizes *s, oa_dtype dtype, oa_matrix *initial) {
  oa_matrix *track = oa_new(ctx, dtype, sequence_shape(s));
  copy_or_clear(ctx, oa_alias_reshaped(ctx, oa_alias_range(ctx, track, 1, 0, 1), state_shape(s)), initial);
  return track;
}

// Without a weight, the bias is the hidden projection, and may differ between sequences.
static scan_results scan(oa_context *ctx, scan_sizes s, scan_operands x) {
  if (!x.gates_i) return (scan_results){0};
  oa_dtype dtype = x.gates_i->dtype;
  if (s.steps == 1 && x.weight && x.h) { // one product does not repay packing the weight
    x.bias = oa_linear(ctx, x.h, x.weight, x.bias, oa_formula_copy);
    x.weight = NULL;
  }
  x.gates_i = oa_reshape(ctx, x.gates_i, gates_shape(&s));
  x.bias = x.bias ? oa_dense(ctx, x.bias) : oa_zeros(ctx, dtype, OA_SHAPE(s.gates * s.width));
  scan_results y = {.out = oa_new(ctx, dtype, sequence_shape(&s)),
                    .h_prev = new_track(ctx, &s, dtype, x.h),
                    .h_final = oa_new(ctx, dtype, state_shape(&s))};
  if (s.gates == LSTM_GATES) {
    y.c_prev = new_track(ctx, &s, dtype, x.c);
    y.c_final = oa_new_like(ctx, y.h_final);
  }
  oa_matrices inputs = OA_LIST(x.gates_i, x.weight, x.bias, x.h, x.c);
  oa_matrix *gates_h = oa_needs_tracking(ctx, inputs) ? oa_new_like(ctx, x.gates_i) : NULL;
  oa_matrix *mask = oa_dense(ctx, oa_as(ctx, x.mask, dtype));
  oa_recurrent_params params = {s.gates};
  oa_run(ctx, oa_kernel_recurrent, OA_LIST(y.out, y.h_prev, y.h_final, y.c_prev, y.c_final, gates_h),
         OA_LIST(x.gates_i, oa_dense(ctx, x.weight), x.bias, mask), OA_PARAMS(params));
  oa_track_differentiable(ctx, scan_gradient, OA_LIST(y.out, y.h_final, y.c_final, y.h_prev, y.c_prev), inputs,
                          OA_LIST(x.gates_i, x.weight, gates_h, y.h_prev, y.c_prev, mask), OA_PARAMS(s));
  return y;
}

static bool expect_sizes(oa_context *ctx, const scan_sizes *s) {
  return oa_expect_at_least(ctx, "hiddenSize", s->width, 1) && oa_expect_at_least(ctx, "seqLen", s->steps, 1) &&
         oa_expect_at_least(ctx, "batch", s->batch, 0) &&
         oa_check_shape(ctx, &OA_SHAPE(s->batch, s->steps, s->gates, s->width));
}

static bool expect_weights(oa_context *ctx, const scan_sizes *s, const oa_matrix *weight, const oa_matrix *bias) {
  return oa_expect_shape(ctx, "weightHh", weight, OA_SHAPE(s->gates * s->width, s->width)) &&
         oa_expect_shape(ctx, "biasHh", bias, OA_SHAPE(s->gates * s->width));
}

// [B, S, width] or [B S, width].
static bool expect_sequences(oa_context *ctx, const char *name, const oa_matrix *x, const scan_sizes *s,
                             int64_t width) {
  oa_shape shape = x->shape.rank == 3 ? OA_SHAPE(s->batch, s->steps, width) : OA_SHAPE(s->batch * s->steps, width);
  return oa_expect_shape(ctx, name, x, shape);
}

// `args` holds weightHh, hiddenSize, seqLen, batch and biasHh.
static bool read_scan(oa_context *ctx, const oa_matrix *gates_i, const oa_value *args, scan_sizes *s) {
  *s = (scan_sizes){ctx->frame.variant, args[3].integer, args[2].integer, args[1].integer};
  return expect_sizes(ctx, s) && expect_sequences(ctx, "gatesI", gates_i, s, s->gates * s->width) &&
         expect_weights(ctx, s, args[0].matrix, args[4].matrix);
}

static oa_value scan_sequences(oa_context *ctx, const oa_value *args) {
  scan_sizes s;
  bool lstm = ctx->frame.variant == LSTM_GATES;
  scan_operands x = {args[0].matrix, args[1].matrix, args[5].matrix, args[6].matrix, .mask = args[7 + lstm].matrix};
  if (lstm) x.c = args[7].matrix;
  if (x.mask && x.mask->dtype != OA_BOOL)
    return OA_REFUSE(ctx, "mask must be bool, got %s", OA_DESCRIBE(oa_of(x.mask)));
  if (!read_scan(ctx, x.gates_i, args + 1, &s) || !oa_expect_shape(ctx, "h0", x.h, state_shape(&s)) ||
      !oa_expect_shape(ctx, "c0", x.c, state_shape(&s)) ||
      !oa_expect_shape(ctx, "mask", x.mask, OA_SHAPE(s.batch, s.steps))) {
    return oa_nil();
  }
  scan_results y = scan(ctx, s, x);
  oa_field fields[] = {{"out", oa_of(y.out)},
                       {"hPrev", oa_of(y.h_prev)},
                       {"hFinal", oa_of(y.h_final)},
                       {"cPrev", oa_of(y.c_prev)},
                       {"cFinal", oa_of(y.c_final)}};
  return oa_fields_of(ctx, fields, lstm ? 5 : 3);
}

static oa_value scan_sequences_backward(oa_context *ctx, const oa_value *args) {
  scan_sizes s;
  oa_matrix *dout = args[0].matrix, *gates_i = args[1].matrix, *h_prev = args[2].matrix, *weight = args[3].matrix;
  if (!read_scan(ctx, gates_i, args + 3, &s) || !expect_sequences(ctx, "dOut", dout, &s, s.width) ||
      !expect_sequences(ctx, "hPrev", h_prev, &s, s.width)) {
    return oa_nil();
  }
  oa_matrix *gates_h = oa_linear(ctx, h_prev, weight, args[7].matrix, oa_formula_copy);
  scan_operands d =
      scan_backward(ctx, &s, (oa_matrix *[SAVED]){gates_i, weight, gates_h, h_prev}, (oa_matrix *[3]){dout});
  if (d.gates_i == d.bias) d.gates_i = oa_copy(ctx, d.bias);
  return OA_FIELDS(ctx, {"dGatesI", oa_of(oa_reshape(ctx, d.gates_i, gates_i->shape))}, {"dGatesH", oa_of(d.bias)},
                   {"dH0", oa_of(d.h)});
}

// mask[b, t] = t < lengths[b]. The lengths are checked on their device, so each replay may bring others.
static oa_value length_mask(oa_context *ctx, const oa_value *args) {
  ctx->frame.op = "recurrent layer"; // what the script called
  int64_t steps = args[1].integer;
  if (!oa_expect_at_least(ctx, "seqLen", steps, 1) || !oa_check_shape(ctx, &OA_SHAPE(steps))) return oa_nil();
  oa_matrix *shown = oa_cast(ctx, args[0].matrix, OA_F32);
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_lt, oa_of(shown), oa_integer(0), OA_BOOL), shown,
                  "a length is negative");
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_gt, oa_of(shown), oa_integer(steps), OA_BOOL), shown,
                  "a length is above the input's number of positions");
  oa_matrix *column = oa_regroup(ctx, oa_as(ctx, args[0].matrix, OA_I32), OA_SHAPE(oa_elements(args[0].matrix), 1));
  return oa_of(oa_compare(ctx, oa_formula_lt, oa_of(oa_counting(ctx, steps)), oa_of(column), OA_BOOL));
}

// The sizes of one step from a `state` of [B, H].
static bool read_step(oa_context *ctx, const char *name, const oa_matrix *state, int64_t width, scan_sizes *s) {
  *s = (scan_sizes){ctx->frame.variant, oa_size(state, 0), 1, width};
  return expect_sizes(ctx, s) && oa_expect_shape(ctx, name, state, state_shape(s));
}

// A view of the rows of `gates [N, G H]` that a step reads; `place` holds timeOffset and batchStride.
static oa_matrix *rows_of_step(oa_context *ctx, const scan_sizes *s, oa_matrix *gates, const oa_value *place) {
  int64_t offset = place[0].integer, stride = place[1].integer;
  if (!oa_expect_at_least(ctx, "timeOffset", offset, 0) || !oa_expect_at_least(ctx, "batchStride", stride, 1) ||
      !oa_expect_shape(ctx, "gatesI", gates, OA_SHAPE(oa_size(gates, 0), s->gates * s->width))) {
    return NULL;
  }
  int64_t rows = oa_size(gates, 0);
  if (offset >= rows || (rows - 1 - offset) / stride < s->batch - 1) {
    return oa_fail(ctx,
                   "a batch of %" PRId64 " with timeOffset %" PRId64 " and batchStride %" PRId64
                   " reads past the last row of gatesI %s",
                   s->batch, offset, stride, OA_TEXT(gates->shape));
  }
  oa_value bounds[] = {place[0], oa_integer(offset + (s->batch - 1) * stride + 1), oa_integer(oa_min(stride, rows))};
  oa_value range = {.type = OA_TABLE, .table = &(oa_table){.items = bounds, .item_count = OA_COUNT(bounds)}};
  return oa_subscript(ctx, gates, &(oa_table){.items = &range, .item_count = 1});
}

// The same rows for a forward step. Halves are widened only here, since widening all of `gates` at each step would make
// a sequence take quadratic time.
static oa_matrix *gates_of_step(oa_context *ctx, const scan_sizes *s, oa_matrix *gates, const oa_matrix *hidden,
                                const oa_value *place) {
  if (oa_widened(gates->dtype) != hidden->dtype)
    return oa_fail(ctx, "the dtypes differ: gatesI is %s; cast it first", oa_dtype_name(gates->dtype));
  return oa_as(ctx, rows_of_step(ctx, s, gates, place), hidden->dtype);
}

static bool expect_projection(oa_context *ctx, const scan_sizes *s, const oa_matrix *gates_h) {
  return oa_expect_shape(ctx, "gatesH", gates_h, OA_SHAPE(s->batch, s->gates * s->width));
}

static oa_value rnn_pointwise(oa_context *ctx, const oa_value *args) {
  if (!oa_expect_shape(ctx, "gatesH", args[1].matrix, args[0].matrix->shape)) return oa_nil();
  return oa_of(oa_unary(ctx, oa_formula_tanh, oa_binary(ctx, oa_formula_add, args[0].matrix, args[1].matrix)));
}

static oa_value gru_pointwise(oa_context *ctx, const oa_value *args) {
  scan_sizes s;
  oa_matrix *gates_h = args[1].matrix, *hidden = args[2].matrix;
  if (!read_step(ctx, "hidden", hidden, args[3].integer, &s) || !expect_projection(ctx, &s, gates_h)) return oa_nil();
  oa_matrix *gates_i = gates_of_step(ctx, &s, args[0].matrix, hidden, args + 4);
  return oa_of(scan(ctx, s, (scan_operands){.gates_i = gates_i, .bias = gates_h, .h = hidden}).h_final);
}

// Only the GRU's row has a hiddenSize.
static oa_value step_linear(oa_context *ctx, const oa_value *args) {
  scan_sizes s;
  bool gru = ctx->frame.variant == GRU_GATES;
  const oa_value *place = args + 3 + gru;
  scan_operands x = {.weight = args[2].matrix, .bias = place[2].matrix, .h = args[1].matrix};
  if (!read_step(ctx, "hidden", x.h, gru ? args[3].integer : oa_size(x.h, -1), &s) ||
      !expect_weights(ctx, &s, x.weight, x.bias)) {
    return oa_nil();
  }
  x.gates_i = gates_of_step(ctx, &s, args[0].matrix, x.h, place);
  return oa_of(scan(ctx, s, x).h_final);
}

// Only the GRU's row has a hidden state.
static oa_value step_backward(oa_context *ctx, const oa_value *args) {
  scan_sizes s;
  bool gru = ctx->frame.variant == GRU_GATES;
  const oa_value *rest = args + 2 + gru;
  oa_matrix *gates_i = args[0].matrix, *gates_h = args[1].matrix, *hidden = gru ? args[2].matrix : NULL;
  if (!read_step(ctx, "gradOutput", rest[0].matrix, rest[1].integer, &s) || !expect_projection(ctx, &s, gates_h) ||
      !oa_expect_shape(ctx, "hidden", hidden, state_shape(&s))) {
    return oa_nil();
  }
  oa_matrix *saved[SAVED] = {rows_of_step(ctx, &s, gates_i, rest + 2), NULL, gates_h, hidden};
  scan_operands d = scan_backward(ctx, &s, saved, (oa_matrix *[3]){rest[0].matrix});
  oa_matrix *dgates_i = oa_zeros(ctx, gates_i->dtype, gates_i->shape);
  oa_copy_into(ctx, rows_of_step(ctx, &s, dgates_i, rest + 2), d.gates_i);
  oa_field fields[] = {{"dGatesI", oa_of(dgates_i)}, {"dGatesH", oa_of(d.bias)}, {"dHidden", oa_of(d.h)}};
  return oa_fields_of(ctx, fields, gru ? 3 : 2);
}

#define GATES OA_ARG(FLOAT, gatesI), OA_ARG(FLOAT, gatesH)
#define WEIGHTED OA_ARG(MATRIX, gatesI), OA_ARG(FLOAT, hidden), OA_ARG(FLOAT, weightHh)
#define PLACE OA_INTEGER_OR(timeOffset, 0), OA_INTEGER_OR(batchStride, 1)
#define LAYER                                                                                                          \
  OA_ARG(FLOAT, weightHh), OA_ARG(INTEGER, hiddenSize), OA_ARG(INTEGER, seqLen), OA_ARG(INTEGER, batch),               \
      OA_OPTIONAL(FLOAT, biasHh)
#define SCAN OA_ARG(FLOAT, gatesI), LAYER, OA_OPTIONAL(FLOAT, h0)
#define TAKEN OA_OPTIONAL(MATRIX, mask)
#define SCAN_BACKWARD OA_ARG(FLOAT, dOut), OA_ARG(FLOAT, gatesI), OA_ARG(FLOAT, hPrev), LAYER

const oa_op oa_recurrent_ops[] = {
    OA_OP("rnnCellPointwise", rnn_pointwise, RNN_GATES, OA_WIDEN, "tanh(gatesI + gatesH).", GATES),
    OA_OP("rnnCellLinear", step_linear, RNN_GATES, OA_WIDEN,
          "One RNN step from the hidden state. Entry j of hidden [B, H] reads row timeOffset + j * batchStride of "
          "gatesI.",
          WEIGHTED, PLACE, OA_OPTIONAL(FLOAT, biasHh)),
    OA_OP("rnnCellPointwiseBwd", step_backward, RNN_GATES, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dGatesI, dGatesH} of one RNN step.", GATES, OA_ARG(FLOAT, gradOutput),
          OA_ARG(INTEGER, hiddenSize), PLACE),
    OA_OP("gruCellPointwise", gru_pointwise, GRU_GATES, OA_WIDEN,
          "One GRU step from both projections. Entry j of hidden [B, H] reads row timeOffset + j * batchStride of "
          "gatesI.",
          OA_ARG(MATRIX, gatesI), OA_ARG(FLOAT, gatesH), OA_ARG(FLOAT, hidden), OA_ARG(INTEGER, hiddenSize), PLACE),
    OA_OP("gruCellLinear", step_linear, GRU_GATES, OA_WIDEN,
          "One GRU step from the hidden state. Entry j of hidden [B, H] reads row timeOffset + j * batchStride of "
          "gatesI.",
          WEIGHTED, OA_ARG(INTEGER, hiddenSize), OA_ARG(INTEGER, timeOffset), OA_ARG(INTEGER, batchStride),
          OA_OPTIONAL(FLOAT, biasHh)),
    OA_OP("gruCellPointwiseBwd", step_backward, GRU_GATES, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dGatesI, dGatesH, dHidden} of gruCellPointwise.", GATES, OA_ARG(FLOAT, hidden),
          OA_ARG(FLOAT, gradOutput), OA_ARG(INTEGER, hiddenSize), PLACE),
    OA_OP("rnnScan", scan_sequences, RNN_GATES, OA_WIDEN,
          "An RNN over whole sequences: {out, hPrev, hFinal}. gatesI is the input's projection; weightHh is [H, H].",
          SCAN, TAKEN),
    OA_OP("gruScan", scan_sequences, GRU_GATES, OA_WIDEN,
          "A GRU over whole sequences: {out, hPrev, hFinal}. gatesI is the input's projection, with the gates r, z, n; "
          "weightHh is [3 H, H].",
          SCAN, TAKEN),
    OA_OP("lstmScan", scan_sequences, LSTM_GATES, OA_WIDEN,
          "An LSTM over whole sequences: {out, hPrev, hFinal, cPrev, cFinal}. gatesI is the input's projection, with "
          "the gates i, f, g, o; weightHh is [4 H, H].",
          SCAN, OA_OPTIONAL(FLOAT, c0), TAKEN),
    OA_OP("lengthMask", length_mask, 0, OA_PRIVATE | OA_CONSTANT,
          "Whether each step lies within its sequence's length.", OA_ARG(INDICES, lengths), OA_ARG(INTEGER, seqLen)),
    OA_OP("rnnScanBwd", scan_sequences_backward, RNN_GATES, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dGatesI, dGatesH, dH0} of rnnScan.", SCAN_BACKWARD),
    OA_OP("gruScanBwd", scan_sequences_backward, GRU_GATES, OA_WIDEN | OA_NO_GRADIENT,
          "The gradients {dGatesI, dGatesH, dH0} of gruScan.", SCAN_BACKWARD),
    {0},
};
