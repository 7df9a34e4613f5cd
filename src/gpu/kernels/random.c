// Launches random draws and sampling.
#include "core/kernels/random.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_random, oa_shader_sample;

void oa_gpu_random(oa_gpu *gpu, const oa_launch *launch) {
  const oa_random_params *params = launch->params.data;
  oa_matrix *const *outputs = launch->outputs.items, *const *inputs = launch->inputs.items;
  struct {
    oa_address out, mask, seed, x;
    uint64_t subsequence, offset, span;
    float shift, scale;
    uint32_t threshold;
    int32_t count, lowest;
  } args = {oa_gpu_writes(gpu, outputs[0]),
            oa_gpu_writes(gpu, outputs[1]),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            params->subsequence,
            params->offset,
            params->span,
            (float)params->shift,
            (float)params->scale,
            params->threshold,
            (int32_t)oa_elements(outputs[0]),
            (int32_t)params->lowest};
  int per_block = params->kind == OA_INTEGERS ? 2 : 4;
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_random,
                                     .groups = oa_gpu_groups(oa_divide_up(args.count, per_block)),
                                     .constants = {params->kind},
                                     .arguments = OA_PARAMS(args),
                                     .work = 300});
}

void oa_gpu_sample(oa_gpu *gpu, const oa_launch *launch) {
  const oa_sample_params *params = launch->params.data;
  const oa_matrix *logits = launch->inputs.items[0];
  struct {
    oa_address choices, logits, draws, nan_fault, infinity_fault;
    int32_t count;
    float temperature, top_p;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]),
            oa_gpu_reads(gpu, logits),
            oa_gpu_reads(gpu, launch->inputs.items[1]),
            oa_gpu_fault(gpu, "row %d of the logits holds NaN"),
            oa_gpu_fault(gpu, "row %d of the logits holds +inf more than once"),
            (int32_t)oa_size(logits, 1),
            (float)params->temperature,
            (float)params->top_p};
  int64_t loops = 4 * (oa_gpu_groups(args.count) + OA_GPU_THREADS);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_sample,
                                     .groups = oa_size(logits, 0),
                                     .arguments = OA_PARAMS(args),
                                     .loops = loops,
                                     .work = 10 * loops});
}
