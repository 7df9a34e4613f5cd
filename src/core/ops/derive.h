// Explicit backward forms of composed ops, which autograd derives from the forward form.
#ifndef OA_DERIVE_H
#define OA_DERIVE_H

#include "core/ops/ops.h"

// Replaces each operand that is present with a view that needs a gradient, and turns tracking on.
void oa_derive_begin(oa_context *ctx, oa_matrix **operands, int count);
// Feeds each result its gradient, which has its shape or is NULL for zeros, and replaces each of those operands with
// its own: zeros if no result depends on it.
void oa_derive_end(oa_context *ctx, oa_matrices results, oa_matrices gradients, oa_matrix **operands, int count);

#endif
