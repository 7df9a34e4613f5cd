// Launches rotary positions.
#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_rope;

void oa_gpu_rope(oa_gpu *gpu, const oa_launch *launch) {
  const oa_rope_params *params = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0];
  struct {
    oa_address out, x, turns, offset;
    int64_t first_position;
    int32_t rows, positions, pairs, interleaved, inverse;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]),
            oa_gpu_reads(gpu, x),
            oa_gpu_reads(gpu, launch->inputs.items[1]),
            oa_gpu_reads(gpu, launch->inputs.items[2]),
            params->first_position,
            (int32_t)(oa_size(x, 0) * oa_size(x, 1)),
            (int32_t)oa_size(x, 1),
            (int32_t)(oa_size(x, 2) / 2),
            params->interleaved,
            params->inverse};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_rope,
                                     .groups = oa_gpu_groups(oa_elements(x) / 2),
                                     .constants = {args.offset != 0},
                                     .arguments = OA_PARAMS(args)});
}
