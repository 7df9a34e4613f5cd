// The fused steps behind oa.optim. They take all parameters at once and read nothing back to the host.
#include "core/kernels/layers.h"
#include "core/ops/ops.h"

static bool expect_state(oa_context *ctx, oa_matrix *state, const oa_matrix *parameter, oa_dtype dtype,
                         oa_shape shape) {
  return oa_check_device(ctx, state, oa_device_of(parameter)) &&
         OA_CHECK(ctx, state->dtype == dtype && oa_is_dense(state) && oa_same_shape(&state->shape, &shape),
                  "the state of %s must be dense, %s and of shape %s, got %s",
                  OA_DESCRIBE(oa_of((oa_matrix *)parameter)), oa_dtype_name(dtype), OA_TEXT(shape),
                  OA_DESCRIBE(oa_of(state)));
}

static oa_value adam_step(oa_context *ctx, const oa_value *args) {
  oa_matrices parameters = args[0].matrices, means = args[1].matrices, squares = args[2].matrices,
              steps = args[3].matrices;
  oa_matrix *rate = args[4].matrix;
  if (means.count != parameters.count || squares.count != parameters.count || steps.count != parameters.count) {
    return OA_REFUSE(ctx, "each of the %d parameters needs two moments and a step", parameters.count);
  }
  for (int i = 0; i < parameters.count; i++) {
    const oa_matrix *p = parameters.items[i];
    if (!oa_gradient_of(p)) return OA_REFUSE(ctx, "parameter %d has no gradient", i + 1);
    if (!expect_state(ctx, means.items[i], p, oa_widened(p->dtype), p->shape) ||
        !expect_state(ctx, squares.items[i], p, oa_widened(p->dtype), p->shape) ||
        !expect_state(ctx, steps.items[i], p, OA_I32, OA_SHAPE(1)) ||
        !expect_state(ctx, rate, p, OA_F32, OA_SHAPE(1))) {
      return oa_nil();
    }
  }
  // All counts first, so that a queued device waits between the two kinds of launch only once.
  for (int i = 0; i < steps.count; i++) oa_update(ctx, oa_formula_add, steps.items[i], oa_integer(1));
  oa_adam_params params = {args[5].number, args[6].number, args[7].number, args[8].number, args[9].boolean};
  for (int i = 0; i < parameters.count; i++) {
    oa_matrix *p = parameters.items[i], *mean = means.items[i], *square = squares.items[i];
    oa_begin_write(ctx, p, OA_NO_MATRICES);
    oa_frame enclosing = ctx->frame;
    oa_matrix *updated = oa_dense(ctx, oa_as(ctx, p, mean->dtype)),
              *gradient = oa_as(ctx, oa_gradient_of(p), mean->dtype);
    oa_run(ctx, oa_kernel_adam, OA_LIST(updated, mean, square), OA_LIST(gradient, rate, steps.items[i]),
           OA_PARAMS(params));
    if (updated != p) oa_copy_into(ctx, p, updated);
    oa_leave(ctx, enclosing);
  }
  return oa_nil();
}

static oa_value clip_gradient_norm(oa_context *ctx, const oa_value *args) {
  oa_matrices parameters = args[0].matrices;
  if (!(args[1].number >= 0)) return OA_REFUSE(ctx, "max must be at least 0, got %g", args[1].number);
  oa_matrix **gradients = oa_scratch(ctx, (size_t)parameters.count, sizeof(oa_matrix *));
  if (!gradients) return oa_nil();
  int count = 0;
  oa_dtype dtype = OA_F32;
  for (int i = 0; i < parameters.count; i++) {
    oa_matrix *gradient = oa_gradient_of(parameters.items[i]);
    if (!gradient) continue;
    gradients[count++] = gradient;
    ctx->frame.device = oa_device_of(gradient);
    if (gradient->dtype == OA_F64) dtype = OA_F64;
  }
  oa_matrix *squares = oa_new(ctx, dtype, OA_SHAPE(count));
  oa_reduce_params sum_squares = {.kind = OA_SUM_SQUARES};
  for (int i = 0; i < count; i++) {
    oa_matrix *flat = oa_regroup(ctx, gradients[i], OA_SHAPE(1, oa_elements(gradients[i]), 1));
    oa_run(ctx, oa_kernel_reduce, OA_LIST(oa_alias_range(ctx, squares, 0, i, 1)), OA_LIST(flat),
           OA_PARAMS(sum_squares));
  }
  oa_matrix *norm = oa_unary(ctx, oa_formula_sqrt, oa_reduce(ctx, OA_SUM, squares, 1));
  oa_matrix *factor = oa_map(ctx, oa_formula_clipFactor, oa_of(norm), args[1]);
  for (int i = 0; i < count; i++) oa_update(ctx, oa_formula_mul, gradients[i], oa_of(factor));
  return oa_of(norm);
}

const oa_op oa_optimizers_ops[] = {
    OA_OP("adamStep", adam_step, 0, OA_PRIVATE | OA_NO_GRADIENT, "One step of Adam or AdamW.",
          OA_ARG(MATRICES, parameters), OA_ARG(MATRICES, firstMoments), OA_ARG(MATRICES, secondMoments),
          OA_ARG(MATRICES, steps), OA_ARG(FLOAT, lr), OA_ARG(NUMBER, beta1), OA_ARG(NUMBER, beta2), OA_ARG(NUMBER, eps),
          OA_ARG(NUMBER, weightDecay), OA_ARG(BOOLEAN, decoupled)),
    OA_OP("clipGradNorm", clip_gradient_norm, 0, OA_PRIVATE | OA_NO_GRADIENT,
          "Scales gradients down to a joint norm, which it returns.", OA_ARG(MATRICES, parameters),
          OA_ARG(NUMBER, max)),
    {0},
};
