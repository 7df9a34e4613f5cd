// Launches the recurrent kernels, and has the gradient rule of the scan.
#include "core/ops/recurrence.h"

static oa_shape sequence_shape(const oa_recurrence *s) { return OA_SHAPE(s->batch, s->steps, s->width); }
static oa_shape gates_shape(const oa_recurrence *s) { return OA_SHAPE(s->batch, s->steps, s->gates * s->width); }

// Fills the new `target` with `source`, or with zeros if that is absent.
static oa_matrix *copy_or_clear(oa_context *ctx, oa_matrix *target, oa_matrix *source) {
  return source ? oa_copy_into(ctx, target, source) : oa_fill(ctx, target, oa_integer(0));
}

oa_recurrence_operands oa_recur_backward(oa_context *ctx, const oa_recurrence *s, oa_matrix *const saved[SAVED],
                                         oa_matrix *const dy[3], bool wants_h) {
  if (!saved[GATES_I]) return (oa_recurrence_operands){0};
  oa_dtype dtype = saved[GATES_I]->dtype;
  bool gru = s->gates == GRU_GATES;
  oa_recurrence_operands d = {.bias = oa_new(ctx, dtype, OA_SHAPE(s->batch * s->steps, s->gates * s->width)),
                              .h = copy_or_clear(ctx, oa_new(ctx, dtype, oa_state_shape(s)), dy[1])};
  d.gates_i = gru ? oa_new_like(ctx, d.bias) : d.bias;
  if (s->gates == LSTM_GATES) d.c = copy_or_clear(ctx, oa_new_like(ctx, d.h), dy[2]);
  oa_matrix *gates_i = oa_reshape(ctx, saved[GATES_I], gates_shape(s));
  oa_matrix *dout = dy[0] ? oa_dense(ctx, dy[0]) : oa_zeros(ctx, dtype, sequence_shape(s));
  oa_recurrent_params params = {s->gates, .ignores_dh = !wants_h};
  oa_run(ctx, oa_kernel_recurrent_backward, OA_LIST(d.bias, gru ? d.gates_i : NULL, d.h, d.c),
         OA_LIST(gates_i, oa_dense(ctx, saved[WEIGHT]), oa_dense(ctx, saved[GATES_H]),
                 gru ? oa_dense(ctx, saved[H_PREV]) : NULL, saved[C_PREV], dout, saved[MASK]),
         OA_PARAMS(params));
  if (!wants_h) d.h = NULL;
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
static oa_recurrence_operands scan_backward_by_steps(oa_context *ctx, const oa_recurrence *s,
                                                     oa_matrix *const saved[SAVED], oa_matrix *const dy[5]) {
  oa_recurrence one = {s->gates, s->batch, 1, s->width};
  oa_matrix *dgates_i = oa_new_like(ctx, saved[GATES_I]), *dgates_h = oa_new_like(ctx, saved[GATES_I]);
  oa_matrix *carried[] = {dy[1], dy[2]};
  for (int64_t t = s->steps - 1; t >= 0 && !oa_failed(ctx); t--) {
    oa_matrix *own[SAVED];
    for (int i = 0; i < SAVED; i++) own[i] = i == WEIGHT ? saved[i] : copy_of_step(ctx, saved[i], t);
    oa_recurrence_operands d =
        oa_recur_backward(ctx, &one, own, (oa_matrix *[3]){step_of(ctx, dy[0], t), carried[0], carried[1]}, true);
    oa_copy_into(ctx, step_of(ctx, dgates_i, t), oa_regroup(ctx, d.gates_i, gates_shape(&one)));
    oa_copy_into(ctx, step_of(ctx, dgates_h, t), oa_regroup(ctx, d.bias, gates_shape(&one)));
    carried[0] = d.h;
    carried[1] = d.c;
    for (int i = 0; i < 2; i++) {
      if (!dy[3 + i]) continue;
      oa_matrix *direct = oa_regroup(ctx, step_of(ctx, dy[3 + i], t), oa_state_shape(s));
      carried[i] = oa_binary(ctx, oa_formula_add, carried[i], direct);
    }
  }
  return (oa_recurrence_operands){
      .gates_i = dgates_i, .bias = oa_as_rows(ctx, dgates_h), .h = carried[0], .c = carried[1]};
}

#define ADD(a, b) oa_binary(ctx, oa_formula_add, a, b)
#define SUB(a, b) oa_binary(ctx, oa_formula_sub, a, b)
#define MUL(a, b) oa_binary(ctx, oa_formula_mul, a, b)
#define TANH(x) oa_unary(ctx, oa_formula_tanh, x)
#define SIGMOID(x) oa_unary(ctx, oa_formula_sigmoid, x)
#define GATE(x, i) oa_narrow(ctx, x, 2, (i)*s->width, s->width)

// A step of cells.h in plain ops. It advances `state`, h and c of [B, 1, H], by the projections `a` and `b`.
static void plain_step(oa_context *ctx, const oa_recurrence *s, oa_matrix *a, oa_matrix *b, oa_matrix *state[2]) {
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
  const oa_recurrence *s = pass->params;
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
  oa_recurrence_operands d = pass->dy[3] || pass->dy[4]
                                 ? scan_backward_by_steps(ctx, pass->params, pass->saved, pass->dy)
                                 : oa_recur_backward(ctx, pass->params, pass->saved, pass->dy, oa_wanted(pass, 3));
  if (oa_wanted(pass, 1)) d.weight = oa_matmul(ctx, oa_transposed(ctx, d.bias), oa_as_rows(ctx, pass->saved[H_PREV]));
  oa_matrix *gradients[] = {d.gates_i, d.weight, d.bias, d.h, d.c};
  memcpy(pass->dx, gradients, sizeof gradients);
}

// A sequence of states whose first is `initial`, or zeros.
static oa_matrix *new_track(oa_context *ctx, const oa_recurrence *s, oa_dtype dtype, oa_matrix *initial) {
  oa_matrix *track = oa_new(ctx, dtype, sequence_shape(s));
  copy_or_clear(ctx, oa_alias_reshaped(ctx, oa_alias_range(ctx, track, 1, 0, 1), oa_state_shape(s)), initial);
  return track;
}

oa_recurrence_results oa_recur(oa_context *ctx, oa_recurrence s, oa_recurrence_operands x) {
  if (!x.gates_i) return (oa_recurrence_results){0};
  oa_dtype dtype = x.gates_i->dtype;
  if (s.steps == 1 && x.weight && x.h) { // one product does not repay packing the weight
    x.bias = oa_linear(ctx, x.h, x.weight, x.bias, oa_formula_copy);
    x.weight = NULL;
  }
  x.gates_i = oa_reshape(ctx, x.gates_i, gates_shape(&s));
  x.bias = x.bias ? oa_dense(ctx, x.bias) : oa_zeros(ctx, dtype, OA_SHAPE(s.gates * s.width));
  oa_recurrence_results y = {.out = oa_new(ctx, dtype, sequence_shape(&s)),
                             .h_prev = new_track(ctx, &s, dtype, x.h),
                             .h_final = oa_new(ctx, dtype, oa_state_shape(&s))};
  if (s.gates == LSTM_GATES) {
    y.c_prev = new_track(ctx, &s, dtype, x.c);
    y.c_final = oa_new_like(ctx, y.h_final);
  }
  oa_matrices inputs = OA_LIST(x.gates_i, x.weight, x.bias, x.h, x.c);
  oa_matrix *gates_h = oa_needs_tracking(ctx, inputs) ? oa_new_like(ctx, x.gates_i) : NULL;
  oa_matrix *mask = oa_dense(ctx, oa_as(ctx, x.mask, dtype));
  oa_recurrent_params params = {.gates = s.gates};
  oa_run(ctx, oa_kernel_recurrent, OA_LIST(y.out, y.h_prev, y.h_final, y.c_prev, y.c_final, gates_h),
         OA_LIST(x.gates_i, oa_dense(ctx, x.weight), x.bias, mask), OA_PARAMS(params));
  oa_track_differentiable(ctx, scan_gradient, OA_LIST(y.out, y.h_final, y.c_final, y.h_prev, y.c_prev), inputs,
                          OA_LIST(x.gates_i, x.weight, gates_h, y.h_prev, y.c_prev, mask), OA_PARAMS(s));
  return y;
}
