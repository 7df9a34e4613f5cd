// Launches the kernels over images: pools, resampling and batch norm.
#include "gpu/kernels/fours.h"
#include "gpu/kernels/windows.h"

extern const oa_gpu_shader oa_shader_pool, oa_shader_resample, oa_shader_batch_norm;

// Pools and resampling: an invocation for each element of the result.

static void run_elements(oa_gpu *gpu, const oa_gpu_shader *shader, const oa_matrix *result, bool backward,
                         oa_params args, int64_t loops) {
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = shader,
                                     .groups = oa_gpu_groups(oa_elements(result)),
                                     .constants = {backward},
                                     .arguments = args,
                                     .loops = loops,
                                     .work = 10 * loops});
}

static void pool(oa_gpu *gpu, const oa_launch *launch, bool backward) {
  const oa_pool_params *params = launch->params.data;
  const oa_matrix *result = launch->outputs.items[0], *source = launch->inputs.items[backward];
  struct {
    oa_address result, source, indices;
    oa_gpu_windows windows;
    int32_t results;
    float sign;
  } args = {oa_gpu_writes(gpu, result),
            oa_gpu_reads(gpu, source),
            backward ? oa_gpu_reads(gpu, launch->inputs.items[0]) : oa_gpu_writes(gpu, launch->outputs.items[1]),
            oa_gpu_windows_of(gpu, &params->window, backward ? result : source, backward ? source : result),
            (int32_t)oa_elements(result),
            params->minimum ? -1.0F : 1.0F};
  int64_t rows = oa_min(oa_window_span(&params->window.down), oa_size(source, 2));
  int64_t columns = oa_min(oa_window_span(&params->window.across), oa_size(source, 3));
  run_elements(gpu, &oa_shader_pool, result, backward, OA_PARAMS(args), rows * (columns + 2));
}

void oa_gpu_pool(oa_gpu *gpu, const oa_launch *launch) { pool(gpu, launch, false); }
void oa_gpu_pool_backward(oa_gpu *gpu, const oa_launch *launch) { pool(gpu, launch, true); }

void oa_gpu_resample(oa_gpu *gpu, const oa_launch *launch) {
  const oa_resample_params *params = launch->params.data;
  const oa_matrix *y = launch->outputs.items[0], *x = launch->inputs.items[0];
  struct {
    oa_address result, x, spans, weights;
    int32_t results, sources, count, inner;
  } args = {oa_gpu_writes(gpu, y),
            oa_gpu_reads(gpu, x),
            oa_gpu_reads(gpu, launch->inputs.items[1]),
            oa_gpu_reads(gpu, launch->inputs.items[2]),
            (int32_t)oa_elements(y),
            (int32_t)oa_size(x, 1),
            (int32_t)oa_size(y, 1),
            (int32_t)oa_size(y, 2)};
  run_elements(gpu, &oa_shader_resample, y, false, OA_PARAMS(args), params->most_taps);
}

// Batch norm

enum { CHANNEL_PIECE = 32 * OA_GPU_THREADS };

static void run_batch_norm(oa_gpu *gpu, const oa_launch *launch, const oa_matrix *partials, int64_t pieces,
                           bool summing) {
  const oa_batch_norm_params *params = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0];
  int64_t count = oa_elements(x) / oa_size(x, 1), loops = 2 * oa_gpu_groups(oa_divide_up(count, pieces)) + 40;
  int64_t rows = oa_elements(launch->inputs.items[1]) / oa_size(x, 1);
  if (rows > 1) loops += oa_divide_up(rows, pieces) * (oa_gpu_groups(count / rows) + 20);
  struct {
    oa_address outputs[5], inputs[5], partials;
    int32_t channels, run, count, pieces;
    float eps, momentum;
  } args = {.partials = (summing ? oa_gpu_writes : oa_gpu_reads)(gpu, partials),
            .channels = (int32_t)oa_size(x, 1),
            .run = (int32_t)(oa_shape_product(&x->shape, 2, 4) / rows),
            .count = (int32_t)count,
            .pieces = (int32_t)pieces,
            .eps = (float)params->eps,
            .momentum = (float)params->momentum};
  for (int i = 0; i < launch->outputs.count && !summing; i++)
    args.outputs[i] = oa_gpu_writes(gpu, launch->outputs.items[i]);
  for (int i = 0; i < launch->inputs.count; i++) args.inputs[i] = oa_gpu_reads(gpu, launch->inputs.items[i]);
  bool backward = launch->kernel == oa_kernel_batch_norm_backward;
  bool by_fours = oa_gpu_suits_fours(launch, args.run);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){
                      .shader = &oa_shader_batch_norm,
                      .groups = oa_size(x, 1) * pieces,
                      .constants = {backward, params->training, summing, rows > 1, [OA_GPU_BY_FOURS] = by_fours},
                      .arguments = OA_PARAMS(args),
                      .loops = loops,
                      .work = 20 * loops});
}

void oa_gpu_batch_norm(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t channels = oa_size(x, 1);
  int64_t pieces = oa_min(oa_divide_up(oa_elements(x) / channels, CHANNEL_PIECE), OA_GPU_THREADS);
  oa_matrix *partials = oa_gpu_temporary(gpu, OA_F32, 4 * channels * pieces);
  run_batch_norm(gpu, launch, partials, pieces, true);
  run_batch_norm(gpu, launch, partials, pieces, false);
}

void oa_gpu_batch_norm_backward(oa_gpu *gpu, const oa_launch *launch) { oa_gpu_batch_norm(gpu, launch); }
