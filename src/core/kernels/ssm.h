// The Mamba-3 recurrence, in the letters of docs/reference/ops/ssm.md, up to and including the skip.
//
// A token enters the state twice: at once with the weight `current`, and before the next token's decay with that
// token's `previous`. Later tokens thus see it with the sum of the two, which makes the recurrence a causal attention
// with decaying weights. Backends evaluate that in chunks of tokens, whose ranks are the rows of a product, and keep a
// state only between chunks.
#ifndef OA_KERNELS_SSM_H
#define OA_KERNELS_SSM_H

#include "core/kernels/kernels.h"

// ssm: out [B, L, H, R, P], the final states? <- the operands, the initial states?.
// ssm_backward: a gradient per operand <- the operands, dout. It starts from zero states.
// Where heads share an operand, each gets a gradient of its own, in the shape after the semicolon.
typedef enum {
  OA_SSM_C,        // [B, L, R * G, N]; [B, L, H, R, N]
  OA_SSM_B,        // likewise
  OA_SSM_V,        // [B, L, H, R, P]
  OA_SSM_ADT,      // [B, L, H]
  OA_SSM_CURRENT,  // [B, L, H]: lambda dt
  OA_SSM_PREVIOUS, // [B, L, H]: (1 - lambda) dt
  OA_SSM_DT,       // [B, L, H], which only scales the angles
  OA_SSM_ANGLE,    // [B, L, A]?; [B, L, H, A]
  OA_SSM_SKIP,     // [H]?; [B, L, H]
  OA_SSM_C_BIAS,   // [H, R, N]; none, as it is that of c
  OA_SSM_B_BIAS,   // likewise
  OA_SSM_OPERANDS,
} oa_ssm_operand;

typedef enum {
  OA_SSM_STATE,    // [B, H, P, N]
  OA_SSM_THETA,    // [B, H, A], absent with the angles
  OA_SSM_LAST_KEY, // [B, H, R, N]
  OA_SSM_LAST_V,   // [B, H, R, P]
  OA_SSM_STATES,
} oa_ssm_state;

typedef struct {
  int64_t batch, length, heads, groups, rank, head_size, state_size, angles;
} oa_ssm_params;

enum { OA_SSM_CHUNK_ROWS = 32 };

// A chunk holds whole tokens, so a rank above OA_SSM_CHUNK_ROWS gives it more rows than that.
static inline int64_t oa_ssm_chunk_tokens(const oa_ssm_params *sizes) {
  return oa_min(sizes->length, oa_max(1, OA_SSM_CHUNK_ROWS / sizes->rank));
}

#endif
