// Index arithmetic that many ops share. It stays on the device and tracks nothing.
#ifndef OA_OPS_ROUTING_H
#define OA_OPS_ROUTING_H

#include "core/ops/ops.h"

// A dense i32 copy of indices that must lie in [0, limit). `noun` is a string constant.
oa_matrix *oa_checked_indices(oa_context *ctx, const char *noun, oa_matrix *indices, int64_t limit);
// The same where a negative index counts from the end. One that is outside becomes `fallback`, until it is reported.
oa_matrix *oa_checked_subscripts(oa_context *ctx, const char *noun, oa_matrix *indices, int64_t limit,
                                 int32_t fallback);
// As `oa_checked_indices`, for [groups + 1] offsets, which must rise from 0 to `rows`.
oa_matrix *oa_checked_offsets(oa_context *ctx, oa_matrix *offsets, int64_t groups, int64_t rows);

// The results of the partition kernel.
typedef struct {
  oa_matrix *offsets, *order, *inverse, *sorted;
} oa_partition;

// Sorts the elements of `keys`, a dense i32 matrix of values in [0, groups).
oa_partition oa_partition_keys(oa_context *ctx, oa_matrix *keys, int64_t groups);

// The i32 matrix 0, 1, ..., count - 1.
oa_matrix *oa_counting(oa_context *ctx, int64_t count);

static inline oa_matrix *oa_with_integer(oa_context *ctx, oa_formula formula, oa_matrix *x, int64_t integer) {
  return oa_evaluate(ctx, formula, oa_of(x), oa_integer(integer), oa_nil());
}

#endif
