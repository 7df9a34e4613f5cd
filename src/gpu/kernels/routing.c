// Launches the kernels that check, sort and follow maps of rows.
#include "core/kernels/routing.h"

#include "core/kernels/general.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_check_indices, oa_shader_partition, oa_shader_combine, oa_shader_combine_backward;

void oa_gpu_check_indices(oa_gpu *gpu, const oa_launch *launch) {
  const oa_check_indices_params *params = launch->params.data;
  const oa_matrix *indices = launch->inputs.items[0];
  struct {
    oa_address out, indices, outside, decreasing, incomplete;
    int32_t dtype, count, limit, lowest, fallback;
  } args = {.out = oa_gpu_writes(gpu, launch->outputs.items[0]),
            .indices = oa_gpu_reads(gpu, indices),
            .outside = oa_gpu_bad_index(gpu, params->noun),
            .dtype = indices->dtype,
            .count = (int32_t)oa_elements(indices),
            .limit = (int32_t)params->limit,
            .lowest = params->from_end ? (int32_t)-params->limit : 0,
            .fallback = params->fallback};
  if (params->offsets) {
    args.decreasing = oa_gpu_fault(gpu, "offsets must not decrease, got %d after %d");
    args.incomplete = oa_gpu_fault(gpu, "offsets must run from 0 to %d, got %d at one end");
  }
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_check_indices,
                                     .groups = oa_gpu_groups(args.count),
                                     .arguments = OA_PARAMS(args)});
}

void oa_gpu_partition(oa_gpu *gpu, const oa_launch *launch) {
  oa_context *ctx = gpu->ctx;
  oa_matrix *const *outputs = launch->outputs.items;
  int64_t count = oa_elements(outputs[1]), groups = oa_elements(outputs[0]) - 1;
  oa_matrix *order = oa_alias_reshaped(ctx, outputs[1], OA_SHAPE(1, count));
  oa_matrix *keys = oa_alias_reshaped(ctx, launch->inputs.items[0], OA_SHAPE(1, count));
  oa_sort_params ascending = {.descending = false};
  oa_run(ctx, oa_kernel_sort, OA_LIST(order), OA_LIST(keys), OA_PARAMS(ascending));
  struct {
    oa_address offsets, inverse, sorted, order, keys;
    int32_t count, groups;
  } args = {oa_gpu_writes(gpu, outputs[0]),
            oa_gpu_writes(gpu, outputs[2]),
            oa_gpu_writes(gpu, outputs[3]),
            oa_gpu_reads(gpu, order),
            oa_gpu_reads(gpu, keys),
            (int32_t)count,
            (int32_t)groups};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_partition,
                                     .groups = oa_gpu_groups(oa_max(count, groups + 1)),
                                     .arguments = OA_PARAMS(args)});
}

void oa_gpu_combine(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  oa_matrix *const *inputs = launch->inputs.items;
  int64_t choices = oa_size(inputs[1], 1);
  struct {
    oa_address out, rows, map, gate;
    int32_t count, width, choices;
  } args = {oa_gpu_writes(gpu, out),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            oa_gpu_reads(gpu, inputs[2]),
            (int32_t)oa_elements(out),
            (int32_t)oa_size(out, 1),
            (int32_t)choices};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_combine,
                                     .groups = oa_gpu_groups(args.count),
                                     .arguments = OA_PARAMS(args),
                                     .loops = choices,
                                     .work = 10 * choices});
}

void oa_gpu_combine_backward(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *dgate = launch->outputs.items[0], *drows = launch->outputs.items[1];
  oa_matrix *const *inputs = launch->inputs.items;
  int64_t rows = oa_size(drows, 0), width = oa_size(drows, 1);
  int team = oa_gpu_row_team(width);
  struct {
    oa_address dgate, drows, dy, source, gate, map, slots;
    int32_t rows, width, team, choices;
  } args = {oa_gpu_writes(gpu, dgate),
            oa_gpu_writes(gpu, drows),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            oa_gpu_reads(gpu, inputs[2]),
            oa_gpu_reads(gpu, inputs[3]),
            oa_gpu_reads(gpu, inputs[4]),
            (int32_t)rows,
            (int32_t)width,
            team,
            (int32_t)oa_size(dgate, 1)};
  int64_t loops = width / team + 10;
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_combine_backward,
                                     .groups = oa_gpu_groups(rows * team),
                                     .arguments = OA_PARAMS(args),
                                     .loops = loops,
                                     .work = 10 * loops});
}
