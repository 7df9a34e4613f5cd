// Layer norm and RMS norm, for the ops that build on them. Operands are f32 or f64.
#ifndef OA_NORMS_H
#define OA_NORMS_H

#include "core/kernels/layers.h"
#include "core/ops/ops.h"

bool oa_expect_norm(oa_context *ctx, const oa_matrix *x, const oa_matrix *weight, const oa_matrix *bias, double eps);
// Checks its operands; `bias` may be NULL.
oa_matrix *oa_norm(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_norm_params params);
// Gives the gradients of x, the weight and, `with_bias`, the bias.
void oa_norm_backward(oa_context *ctx, oa_matrix *x, oa_matrix *weight, bool with_bias, oa_matrix *dy,
                      oa_norm_params params, oa_matrix *gradients[3]);

#endif
