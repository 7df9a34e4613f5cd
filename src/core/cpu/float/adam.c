// Adam and AdamW, in one pass over a parameter, its gradient and both moments.
#include "core/cpu/functions.h"
#include "core/kernels/layers.h"

typedef struct {
  const oa_launch *launch;
  real shrink, coupled_decay, step_size, root_correction;
} adam_job;

static void update(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const adam_job job = *(const adam_job *)context;
  const oa_adam_params *params = job.launch->params.data;
  real *parameter = oa_cpu_output(job.launch, 0), *mean = oa_cpu_output(job.launch, 1),
       *square = oa_cpu_output(job.launch, 2);
  const real *gradient = oa_cpu_input(job.launch, 0);
  real mean_rate = R(1 - params->beta1), beta2 = R(params->beta2), square_rate = R(1 - params->beta2),
       eps = R(params->eps);
  INDEPENDENT_ITERATIONS
  for (int64_t i = first; i < end; i++) {
    real g = job.coupled_decay == 0 ? gradient[i] : gradient[i] + job.coupled_decay * parameter[i]; // 0 * inf is NaN
    real m = mean[i] + mean_rate * (g - mean[i]), v = beta2 * square[i] + square_rate * g * g;
    mean[i] = m;
    square[i] = v;
    parameter[i] = parameter[i] * job.shrink - job.step_size * m / (real_sqrt(v) * job.root_correction + eps);
  }
}

void VARIANT(oa_cpu_adam)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_adam_params *params = launch->params.data;
  double rate = *(const float *)oa_cpu_input(launch, 1), step = *(const int32_t *)oa_cpu_input(launch, 2);
  adam_job job = {
      .launch = launch,
      .shrink = R(params->decoupled ? 1 - rate * params->weight_decay : 1),
      .coupled_decay = R(params->decoupled ? 0 : params->weight_decay),
      .step_size = R(rate / (1 - pow(params->beta1, step))),
      .root_correction = R(1 / sqrt(1 - pow(params->beta2, step))),
  };
  oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]), oa_cpu_grain(4), 0, update, &job);
}
