// The kernels of mixtures of experts and of vector quantisation.
//
// `check_indices` is the only one that reports a bad index. The others take its results, and trust their range.
#ifndef OA_KERNELS_ROUTING_H
#define OA_KERNELS_ROUTING_H

#include "core/kernels/kernels.h"

// check_indices: i32 out <- indices (any integer dtype), a copy.
// An index outside [0, limit) is an error, and becomes `fallback`.
typedef struct {
  const char *noun; // a string constant, for the error
  int64_t limit;
  bool offsets;  // it is also an error unless the indices start at 0, never decrease and end at limit - 1
  bool from_end; // an index in [-limit, 0) has `limit` added
  int32_t fallback;
} oa_check_indices_params;

// partition: offsets [groups + 1], order, inverse, sorted <- keys [count] in [0, groups); all are i32.
// A stable sort: sorted[i] = keys[order[i]], inverse[order[i]] = i, and key g fills [offsets[g], offsets[g + 1]).

// combine: out [T, D] <- rows [R, D], i32 map [T, K], gate? [T, K]: out[t] = sum over k of gate[t, k] rows[map[t, k]].
// combine_backward: dgate [T, K], drows [T K, D] <- dy [T, D], rows, gate, map, i32 slots [T K], the inverse of `map`.

// In these two, rows [offsets[e], offsets[e + 1]) of `a` belong to group e.
// grouped_gemm: out [R, N] <- a [R, K], b [E, K, N] (any strides), bias? [E, N], i32 offsets: a[r] b[e] + bias[e].
// grouped_outer: out [E, M, N] <- a [R, M], b [R, N], i32 offsets: the sum of outer(a[r], b[r]) over the rows of e.

// nearest: i32 out [N] <- points [N, D], codes [K, D]: the first code at the least squared distance from each point.
// Distances are sums of squared differences, which do not cancel. A NaN distance counts as infinite.

#endif
