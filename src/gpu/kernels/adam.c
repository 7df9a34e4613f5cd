// Launches the optimizer's step.
#include <math.h>

#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_adam;

void oa_gpu_adam(oa_gpu *gpu, const oa_launch *launch) {
  const oa_adam_params *params = launch->params.data;
  oa_matrix *const *outputs = launch->outputs.items, *const *inputs = launch->inputs.items;
  float decay = (float)params->weight_decay;
  struct {
    oa_address parameter, mean, square, gradient, rate, step;
    int32_t count;
    float mean_rate, square_rate, log_beta1, log_beta2, eps, coupled_decay, decoupled_decay;
  } args = {oa_gpu_writes(gpu, outputs[0]),   oa_gpu_writes(gpu, outputs[1]), oa_gpu_writes(gpu, outputs[2]),
            oa_gpu_reads(gpu, inputs[0]),     oa_gpu_reads(gpu, inputs[1]),   oa_gpu_reads(gpu, inputs[2]),
            (int32_t)oa_elements(outputs[0]), (float)(1 - params->beta1),     (float)(1 - params->beta2),
            (float)log(params->beta1),        (float)log(params->beta2),      (float)params->eps,
            params->decoupled ? 0 : decay,    params->decoupled ? decay : 0};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){
                      .shader = &oa_shader_adam, .groups = oa_gpu_groups(args.count), .arguments = OA_PARAMS(args)});
}
