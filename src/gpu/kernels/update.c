// Launches the optimizers' steps, clipping, and the lengths that it needs.
#include <math.h>

#include "core/kernels/update.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_update, oa_shader_length;

void oa_gpu_update(oa_gpu *gpu, const oa_launch *launch) {
  const oa_update_params *params = launch->params.data;
  oa_matrix *const *outputs = launch->outputs.items, *const *inputs = launch->inputs.items;
  bool averages = params->method == OA_ADAM || params->method == OA_MUON;
  struct {
    oa_address value, momentum, square, mean, gradient, rate, count, faulted;
    int32_t elements;
    uint8_t kind[4];
    float momentum_kept, entering, square_kept, square_new, log_beta1, log_beta2, eps, decay, limit;
  } args = {oa_gpu_writes(gpu, outputs[0]),
            oa_gpu_writes(gpu, outputs[1]),
            oa_gpu_writes(gpu, outputs[2]),
            inputs[3] ? oa_gpu_reads(gpu, inputs[3]) : oa_gpu_writes(gpu, outputs[3]),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            oa_gpu_reads(gpu, inputs[2]),
            oa_gpu_fault_flag(gpu),
            (int32_t)oa_elements(outputs[0]),
            {(uint8_t)params->method, (uint8_t)outputs[0]->dtype, params->nesterov, params->decoupled},
            (float)params->momentum,
            (float)(1 - (averages ? params->momentum : params->dampening)),
            (float)params->square_kept,
            (float)(1 - params->square_kept),
            (float)log(params->momentum),
            (float)log(params->square_kept),
            (float)params->eps,
            (float)params->weight_decay,
            (float)params->limit};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_update,
                                     .groups = oa_gpu_groups(args.elements),
                                     .arguments = OA_PARAMS(args)});
}

void oa_gpu_length(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *outputs = launch->outputs.items, *x = launch->inputs.items[0];
  struct {
    oa_address lengths, reduced, x;
    int32_t elements, piece;
  } args = {oa_gpu_writes(gpu, outputs[0]), oa_gpu_writes(gpu, outputs[1]), oa_gpu_reads(gpu, x),
            (int32_t)oa_elements(x), (int32_t)((const oa_length_params *)launch->params.data)->piece};
  int64_t loops = 2 * oa_gpu_groups(args.piece) + 32;
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_length,
                                     .groups = oa_elements(outputs[0]),
                                     .constants = {x->dtype},
                                     .arguments = OA_PARAMS(args),
                                     .loops = loops,
                                     .work = 4 * loops});
}
