// Layer norm and RMS norm, for the ops that build on them. Operands are f32 or f64.
#ifndef OA_NORMS_H
#define OA_NORMS_H

#include "core/kernels/layers.h"
#include "core/ops/ops.h"

bool oa_expect_norm(oa_context *ctx, const oa_matrix *x, const oa_matrix *weight, const oa_matrix *bias, double eps);
// Checks its operands; `weight` and `bias` may be NULL.
oa_matrix *oa_norm(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_norm_params params);
// Gives the gradients of x, the weight and, `with_bias`, the bias.
void oa_norm_backward(oa_context *ctx, oa_matrix *x, oa_matrix *weight, bool with_bias, oa_matrix *dy,
                      oa_norm_params params, oa_matrix *gradients[3]);
// The same over any axes, in tracked ops that can be differentiated again. The weight broadcasts to x. The last two
// gradients have the shape of x, and are yet to be summed.
void oa_norm_backward_in_steps(oa_context *ctx, const oa_backward *pass, oa_matrix *x, oa_matrix *weight, unsigned axes,
                               oa_norm_params params);

// `given` or, if that is NULL, so many copies of `value` in the dtype of x.
oa_matrix *oa_given_or(oa_context *ctx, oa_matrix *given, const oa_matrix *x, int64_t count, int value);

#endif
