// RNN, GRU and LSTM. Every op is a scan: a single step is one of length 1 whose hidden projection is given.
// The variant of each row is the cell's number of gates.
#include "core/ops/recurrence.h"
#include "core/ops/routing.h"

static bool expect_sizes(oa_context *ctx, const oa_recurrence *s) {
  return oa_expect_at_least(ctx, "hiddenSize", s->width, 1) && oa_expect_at_least(ctx, "seqLen", s->steps, 1) &&
         oa_expect_at_least(ctx, "batch", s->batch, 0) &&
         oa_check_shape(ctx, &OA_SHAPE(s->batch, s->steps, s->gates, s->width));
}

static bool expect_weights(oa_context *ctx, const oa_recurrence *s, const oa_matrix *weight, const oa_matrix *bias) {
  return oa_expect_shape(ctx, "weightHh", weight, OA_SHAPE(s->gates * s->width, s->width)) &&
         oa_expect_shape(ctx, "biasHh", bias, OA_SHAPE(s->gates * s->width));
}

// [B, S, width] or [B S, width].
static bool expect_sequences(oa_context *ctx, const char *name, const oa_matrix *x, const oa_recurrence *s,
                             int64_t width) {
  oa_shape shape = x->shape.rank == 3 ? OA_SHAPE(s->batch, s->steps, width) : OA_SHAPE(s->batch * s->steps, width);
  return oa_expect_shape(ctx, name, x, shape);
}

// `args` holds weightHh, hiddenSize, seqLen, batch and biasHh.
static bool read_scan(oa_context *ctx, const oa_matrix *gates_i, const oa_value *args, oa_recurrence *s) {
  *s = (oa_recurrence){ctx->frame.variant, args[3].integer, args[2].integer, args[1].integer};
  return expect_sizes(ctx, s) && expect_sequences(ctx, "gatesI", gates_i, s, s->gates * s->width) &&
         expect_weights(ctx, s, args[0].matrix, args[4].matrix);
}

static oa_value scan_sequences(oa_context *ctx, const oa_value *args) {
  oa_recurrence s;
  bool lstm = ctx->frame.variant == LSTM_GATES;
  oa_recurrence_operands x = {args[0].matrix, args[1].matrix, args[5].matrix, args[6].matrix,
                              .mask = args[7 + lstm].matrix};
  if (lstm) x.c = args[7].matrix;
  if (x.mask && x.mask->dtype != OA_BOOL)
    return OA_REFUSE(ctx, "mask must be bool, got %s", OA_DESCRIBE(oa_of(x.mask)));
  if (!read_scan(ctx, x.gates_i, args + 1, &s) || !oa_expect_shape(ctx, "h0", x.h, oa_state_shape(&s)) ||
      !oa_expect_shape(ctx, "c0", x.c, oa_state_shape(&s)) ||
      !oa_expect_shape(ctx, "mask", x.mask, OA_SHAPE(s.batch, s.steps))) {
    return oa_nil();
  }
  oa_recurrence_results y = oa_recur(ctx, s, x);
  oa_field fields[] = {{"out", oa_of(y.out)},
                       {"hPrev", oa_of(y.h_prev)},
                       {"hFinal", oa_of(y.h_final)},
                       {"cPrev", oa_of(y.c_prev)},
                       {"cFinal", oa_of(y.c_final)}};
  return oa_fields_of(ctx, fields, lstm ? 5 : 3);
}

static oa_value scan_sequences_backward(oa_context *ctx, const oa_value *args) {
  oa_recurrence s;
  oa_matrix *dout = args[0].matrix, *gates_i = args[1].matrix, *h_prev = args[2].matrix, *weight = args[3].matrix;
  if (!read_scan(ctx, gates_i, args + 3, &s) || !expect_sequences(ctx, "dOut", dout, &s, s.width) ||
      !expect_sequences(ctx, "hPrev", h_prev, &s, s.width)) {
    return oa_nil();
  }
  oa_matrix *gates_h = oa_linear(ctx, h_prev, weight, args[7].matrix, oa_formula_copy);
  oa_recurrence_operands d =
      oa_recur_backward(ctx, &s, (oa_matrix *[SAVED]){gates_i, weight, gates_h, h_prev}, (oa_matrix *[3]){dout}, true);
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
static bool read_step(oa_context *ctx, const char *name, const oa_matrix *state, int64_t width, oa_recurrence *s) {
  *s = (oa_recurrence){ctx->frame.variant, oa_size(state, 0), 1, width};
  return expect_sizes(ctx, s) && oa_expect_shape(ctx, name, state, oa_state_shape(s));
}

// A view of the rows of `gates [N, G H]` that a step reads; `place` holds timeOffset and batchStride.
static oa_matrix *rows_of_step(oa_context *ctx, const oa_recurrence *s, oa_matrix *gates, const oa_value *place) {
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
static oa_matrix *gates_of_step(oa_context *ctx, const oa_recurrence *s, oa_matrix *gates, const oa_matrix *hidden,
                                const oa_value *place) {
  if (oa_widened(gates->dtype) != hidden->dtype)
    return oa_fail(ctx, "the dtypes differ: gatesI is %s; cast it first", oa_dtype_name(gates->dtype));
  return oa_as(ctx, rows_of_step(ctx, s, gates, place), hidden->dtype);
}

static bool expect_projection(oa_context *ctx, const oa_recurrence *s, const oa_matrix *gates_h) {
  return oa_expect_shape(ctx, "gatesH", gates_h, OA_SHAPE(s->batch, s->gates * s->width));
}

static oa_value rnn_pointwise(oa_context *ctx, const oa_value *args) {
  if (!oa_expect_shape(ctx, "gatesH", args[1].matrix, args[0].matrix->shape)) return oa_nil();
  return oa_of(oa_unary(ctx, oa_formula_tanh, oa_binary(ctx, oa_formula_add, args[0].matrix, args[1].matrix)));
}

static oa_value gru_pointwise(oa_context *ctx, const oa_value *args) {
  oa_recurrence s;
  oa_matrix *gates_h = args[1].matrix, *hidden = args[2].matrix;
  if (!read_step(ctx, "hidden", hidden, args[3].integer, &s) || !expect_projection(ctx, &s, gates_h)) return oa_nil();
  oa_matrix *gates_i = gates_of_step(ctx, &s, args[0].matrix, hidden, args + 4);
  return oa_of(oa_recur(ctx, s, (oa_recurrence_operands){.gates_i = gates_i, .bias = gates_h, .h = hidden}).h_final);
}

// Only the GRU's row has a hiddenSize.
static oa_value step_linear(oa_context *ctx, const oa_value *args) {
  oa_recurrence s;
  bool gru = ctx->frame.variant == GRU_GATES;
  const oa_value *place = args + 3 + gru;
  oa_recurrence_operands x = {.weight = args[2].matrix, .bias = place[2].matrix, .h = args[1].matrix};
  if (!read_step(ctx, "hidden", x.h, gru ? args[3].integer : oa_size(x.h, -1), &s) ||
      !expect_weights(ctx, &s, x.weight, x.bias)) {
    return oa_nil();
  }
  x.gates_i = gates_of_step(ctx, &s, args[0].matrix, x.h, place);
  return oa_of(oa_recur(ctx, s, x).h_final);
}

// Only the GRU's row has a hidden state.
static oa_value step_backward(oa_context *ctx, const oa_value *args) {
  oa_recurrence s;
  bool gru = ctx->frame.variant == GRU_GATES;
  const oa_value *rest = args + 2 + gru;
  oa_matrix *gates_i = args[0].matrix, *gates_h = args[1].matrix, *hidden = gru ? args[2].matrix : NULL;
  if (!read_step(ctx, "gradOutput", rest[0].matrix, rest[1].integer, &s) || !expect_projection(ctx, &s, gates_h) ||
      !oa_expect_shape(ctx, "hidden", hidden, oa_state_shape(&s))) {
    return oa_nil();
  }
  oa_matrix *saved[SAVED] = {rows_of_step(ctx, &s, gates_i, rest + 2), NULL, gates_h, hidden};
  oa_recurrence_operands d = oa_recur_backward(ctx, &s, saved, (oa_matrix *[3]){rest[0].matrix}, true);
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
