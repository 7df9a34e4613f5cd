// Launches the Threefry block function.
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_threefry;

void oa_gpu_threefry(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  struct {
    oa_address out, keys, counters;
    int32_t count;
  } args = {oa_gpu_writes(gpu, out), oa_gpu_reads(gpu, launch->inputs.items[0]),
            oa_gpu_reads(gpu, launch->inputs.items[1]), (int32_t)(oa_elements(out) / 2)};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_threefry,
                                     .groups = oa_gpu_groups(args.count),
                                     .arguments = OA_PARAMS(args)});
}
