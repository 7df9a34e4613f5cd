// For a result that depends on an operand, but has no gradient rule.
#ifndef OA_OPS_BARRED_H
#define OA_OPS_BARRED_H

#include "core/ops/ops.h"

static void barred_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_fail(ctx, "%s", *(const char *const *)pass->params);
}

// Makes a backward pass that reaches the new `results` fail with the complaint, a literal, if `x` needs a gradient.
static inline void oa_bar_gradient(oa_context *ctx, oa_matrices results, oa_matrix *x, const char *complaint) {
  oa_record(ctx, barred_gradient, results, OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(complaint));
}

#endif
