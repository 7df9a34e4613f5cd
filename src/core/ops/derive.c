#include "core/ops/derive.h"

#include "core/ops/backward.h"

void oa_derive_begin(oa_context *ctx, oa_matrix **operands, int count) {
  for (int i = 0; i < count; i++) {
    operands[i] = oa_alias(ctx, operands[i]);
    if (operands[i]) oa_require_gradient(ctx, operands[i], true);
  }
  ctx->frame.tracking = true;
}

static void hand_out_saved(oa_context *ctx, const oa_backward *pass) {
  for (int i = 0; i < pass->input_count; i++) pass->dx[i] = oa_alias(ctx, pass->saved[i]);
}

void oa_derive_end(oa_context *ctx, oa_matrices results, oa_matrices gradients, oa_matrix **operands, int count) {
  oa_matrix *root = oa_new(ctx, OA_F32, OA_SHAPE(1)); // stands for a loss; nothing reads it
  if (oa_track(ctx, hand_out_saved, OA_LIST(root), results, gradients, OA_NO_PARAMS)) oa_run_backward(ctx, root);
  ctx->frame.tracking = false;
  for (int i = 0; i < count; i++) {
    if (!operands[i]) continue;
    const oa_matrix *gradient = oa_gradient_of(operands[i]);
    operands[i] = gradient ? oa_alias(ctx, gradient) : oa_zeros(ctx, operands[i]->dtype, operands[i]->shape);
  }
}
