// The product, and the fused kernels of a transformer's training step.
#ifndef OA_KERNELS_LAYERS_H
#define OA_KERNELS_LAYERS_H

#include "core/kernels/general.h"

// gemm: out [P, Q, M, N] <- a [P, Q, M, K], b [P, Q, K, N], addend? [P, Q, M, N].
// out = activation(alpha * a b + beta * addend). Any strides, but the last one of `out` is 1 and that of `addend` is 0
// or 1. The addend may be the output itself.
typedef struct {
  double alpha, beta;
  oa_formula activation; // of one operand; `copy` for none
  bool may_round;        // the operands, to f16's 11 significant bits
} oa_gemm_params;

// softmax: y <- x, both [rows, length].
// softmax_backward: dx <- y, dy.
// On the CPU, both also run along the middle axis of [outer, length, inner]. Several such rows must fit the cache.
typedef struct {
  bool logarithm;
  bool zero_if_masked; // a row of only -inf gives zeros instead of NaNs
} oa_softmax_params;

// cross_entropy: terms [2, rows], statistics [rows, 2] <- logits [rows, classes], labels [rows].
// `terms` holds each row's loss, then 1 for each counted row; `statistics` a row's maximum and its sum of
// exponentials, less the 1 that the maximum gives.
// cross_entropy_backward: dlogits <- logits, labels, statistics, factor [1] (the gradient of each row's loss).
typedef struct {
  int64_t ignored;
  double smoothing;
} oa_cross_entropy_params;

// norm: y <- x [rows, width], weight [width], bias? [width].
// norm_backward: dx, dweight, dbias? <- x, weight, dy.
typedef struct {
  bool centered; // layer norm; otherwise RMS norm
  double eps;
} oa_norm_params;

// attention: out [B, H, Sq, Dv], statistics [B, H, Sq, 2] <- q [B, H, Sq, D], k [B, Hkv, Sk, D], v [B, Hkv, Sk, Dv],
// mask? [B, H, Sq, Sk], i32 length? [1] in [0, Sk]: how many of the keys exist. With it, the gradients must hold zeros.
// attention_backward: dq, dk, dv <- q, k, v, mask?, length?, out, statistics, dy.
// `statistics` holds a query's largest score and the reciprocal of its sum of exponentials, both 0 if it sees no key.
// They may be NaN where a score overflows. A key that is out of a query's sight, or has a mask of -inf, has no effect
// on it. `statistics` is dense; the mask has any strides; the rest have any strides but a last one of 1.
typedef struct {
  double scale;
  // The last query stands at the last key that exists. Each sees so many keys on either side of its own: at most Sk
  // behind and Sq ahead, which hide nothing.
  int64_t behind, ahead;
  bool may_round; // the factors of its products, to f16's 11 significant bits
} oa_attention_params;

// rope: y <- x [count, positions, width], i32 turns [width / 2, 2], i32 offset? [1], added to `first_position`.
// `turns` is each pair's rotation per position, as a 64-bit fraction of a full turn (low word first). Its product with
// a position wraps exactly, so that far positions lose no precision on a device without f64.
typedef struct {
  int64_t first_position;
  bool interleaved, inverse;
} oa_rope_params;

// The same kernel also fills a cache of keys and values, [heads, capacity, any]. The positions then start at `held`:
//   y, keys, values, i32 held [1], i32 length [1] <- x, turns, NULL, k, v [heads, positions, any].
// k is turned as x is and v is copied, both into the rows from `held` on. That then grows by `positions`, and `length`
// gets its new value. Rows that do not fit are a bad index: the cache and `held` stay as they are, and `length` is 0.

#endif
