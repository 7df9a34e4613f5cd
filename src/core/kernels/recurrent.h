// The scan of an RNN, GRU or LSTM over B sequences of S steps, with H units of G gates each.
#ifndef OA_KERNELS_RECURRENT_H
#define OA_KERNELS_RECURRENT_H

#include "core/kernels/kernels.h"

enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };

// Sequences are [B, S, H], gates [B, S, G H], states [B, H] and the weight [G H, H]. The operands about `c` are there
// exactly for an LSTM. A step's hidden projection, gates_h, is h weight^T + bias; without a weight it is the bias.
//
// recurrent: out, h_prev, h_final, c_prev?, c_final?, gates_h? <- gates_i, weight?, bias ([G H] or [B, G H]), mask?.
// Step 0 of `h_prev` and `c_prev` holds the initial state, and the kernel writes the others.
//
// recurrent_backward: dgates_h, dgates_i?, dh, dc? <- gates_i, weight?, gates_h, h_prev?, c_prev?, dout, mask?.
// `dh` and `dc` hold the gradients of the final state, and are updated to those of the initial one. `dgates_i` and
// `h_prev` are there exactly for a GRU: in the other cells, the two projections have the same gradient.
//
// Where `mask [B, S]` is 0, a sequence skips that step: it keeps its state, and its output and the gradients of its
// projections are 0. Neither kernel reads `gates_i`, `gates_h` or `dout` there, and `gates_h` is undefined.
typedef struct {
  int gates;       // G, which also names the cell
  bool ignores_dh; // whether the caller will not read `dh`, so that the backward kernel may leave it incomplete
} oa_recurrent_params;

#endif
