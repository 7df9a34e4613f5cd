// The scan of an RNN, GRU or LSTM over whole sequences. core/kernels/recurrent.h has the shapes. Nothing is checked.
#ifndef OA_OPS_RECURRENCE_H
#define OA_OPS_RECURRENCE_H

#include "core/kernels/recurrent.h"
#include "core/ops/ops.h"

typedef struct {
  int gates;
  int64_t batch, steps, width;
} oa_recurrence;

static inline oa_shape oa_state_shape(const oa_recurrence *s) { return OA_SHAPE(s->batch, s->width); }

// What the backward kernel needs of the forward pass.
enum { GATES_I, WEIGHT, GATES_H, H_PREV, C_PREV, MASK, SAVED };

typedef struct {
  oa_matrix *gates_i, *weight, *bias, *h, *c, *mask;
} oa_recurrence_operands;

typedef struct {
  oa_matrix *out, *h_prev, *h_final, *c_prev, *c_final;
} oa_recurrence_results;

// Without a weight, the bias is the hidden projection, and may differ between sequences.
oa_recurrence_results oa_recur(oa_context *ctx, oa_recurrence s, oa_recurrence_operands x);
// The gradients of the operands, from those of `out`, `h_final` and `c_final`, which may be absent. That of the bias
// is that of the hidden projections, [B S, G H], and that of the weight is left out. So is that of h, unless it is
// wanted.
oa_recurrence_operands oa_recur_backward(oa_context *ctx, const oa_recurrence *s, oa_matrix *const saved[SAVED],
                                         oa_matrix *const dy[3], bool wants_h);

#endif
