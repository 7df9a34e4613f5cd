// Launches the kernels over images: convolutions, pools, resampling and batch norm.
#include "core/kernels/images.h"

#include <stdlib.h>

#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_convolve, oa_shader_pool, oa_shader_resample, oa_shader_batch_norm;

// As in windows.glsl.
typedef struct {
  int32_t image[2], count[2], taps[2], stride[2], dilation[2], before[2];
} shader_windows;

static shader_windows windows_of(oa_gpu *gpu, const oa_window *window, const oa_matrix *x, const oa_matrix *y) {
  shader_windows windows;
  for (int i = 0; i < 2; i++) {
    const oa_window_axis *axis = i == 0 ? &window->down : &window->across;
    int64_t length = oa_size(x, 2 + i), count = oa_size(y, 2 + i), stride = count > 1 ? axis->stride : 1;
    if (oa_max(length, (count - 1) * stride + axis->taps * axis->dilation) + llabs(axis->before) > OA_GPU_FARTHEST)
      oa_fail(gpu->ctx, "the windows over shape %s span more than Vulkan's %d positions", OA_TEXT(x->shape),
              OA_GPU_FARTHEST);
    windows.image[i] = (int32_t)length;
    windows.count[i] = (int32_t)count;
    windows.taps[i] = (int32_t)axis->taps;
    windows.stride[i] = (int32_t)stride;
    windows.dilation[i] = (int32_t)axis->dilation;
    windows.before[i] = (int32_t)axis->before;
  }
  return windows;
}

// Convolution

// Splits of the batch fill a large GPU, and bound an invocation's sum.
enum { TILE_SUMS = 16 * OA_GPU_THREADS, SHALLOWEST_SPLIT = 256, DEEPEST_SPLIT = 8192 };

// The product of convolve.comp; `y` and `w` stand for their gradients too.
typedef struct {
  const oa_launch *launch;
  const oa_matrix *y, *w;
  bool to_weights;
  int64_t depth, split_depth, tiles;
  uint32_t rows, quads;
} tiled_convolution;

static tiled_convolution tile(const oa_launch *launch, const oa_matrix *y, const oa_matrix *w, bool to_weights) {
  int64_t windows = oa_elements(y) / oa_size(y, 1), taps = oa_shape_product(&w->shape, 2, 5), outputs = oa_size(w, 1);
  int64_t columns = to_weights ? taps : windows, depth = to_weights ? windows : taps;
  // Tall tiles reuse each element of x twice as often, if there is work enough for them.
  bool tall =
      outputs % 128 == 0 && (to_weights || outputs * columns >= 2 * (int64_t)TILE_SUMS * OA_GPU_RESIDENT_GROUPS);
  int64_t rows = tall ? 128 : oa_max(oa_gpu_team(outputs, 64), 16), quads = tall ? 2 : 1;
  int64_t tiles = oa_size(w, 0) * oa_divide_up(outputs, rows) * oa_divide_up(columns, TILE_SUMS * quads / rows);
  return (tiled_convolution){launch, y, w, to_weights, depth, depth, tiles, (uint32_t)rows, (uint32_t)quads};
}

static void run_convolution(oa_gpu *gpu, const tiled_convolution *c, const oa_matrix *result) {
  oa_matrix *const *inputs = c->launch->inputs.items;
  struct oa_gpu_convolution_table table;
  for (int i = 0; i < OA_COUNT(table.w_strides); i++) table.w_strides[i] = (int32_t)c->w->stride[i];
  for (int i = 0; i < OA_COUNT(table.y_strides); i++) table.y_strides[i] = (int32_t)c->y->stride[i];
  struct {
    oa_address result, x, factors, bias;
    shader_windows windows;
    int32_t images, groups, outputs, channels, splits, split_depth;
  } args = {oa_gpu_writes(gpu, result),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            c->to_weights ? 0 : oa_gpu_reads(gpu, inputs[2]),
            windows_of(gpu, c->launch->params.data, inputs[0], c->y),
            (int32_t)oa_size(c->y, 0),
            (int32_t)oa_size(c->w, 0),
            (int32_t)oa_size(c->w, 1),
            (int32_t)oa_size(c->w, 2),
            (int32_t)oa_divide_up(c->depth, c->split_depth),
            (int32_t)c->split_depth};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_convolve,
                                     .groups = c->tiles * args.splits,
                                     .constants = {c->to_weights, c->rows, c->quads},
                                     .arguments = OA_PARAMS(args),
                                     .table = OA_PARAMS(table),
                                     .loops = 2 * oa_divide_up(c->split_depth, OA_GPU_CONVOLUTION_DEPTH),
                                     .work = c->split_depth * 32 * c->quads});
}

void oa_gpu_convolve(oa_gpu *gpu, const oa_launch *launch) {
  tiled_convolution c = tile(launch, launch->outputs.items[0], launch->inputs.items[1], false);
  run_convolution(gpu, &c, c.y);
}

void oa_gpu_convolve_weight_backward(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *dw = launch->outputs.items[0];
  tiled_convolution c = tile(launch, launch->inputs.items[1], dw, true);
  int64_t filling = oa_divide_up(c.depth, oa_divide_up(2 * (int64_t)OA_GPU_RESIDENT_GROUPS, c.tiles));
  c.split_depth = oa_min(oa_round_up(filling, SHALLOWEST_SPLIT), DEEPEST_SPLIT);
  int64_t splits = oa_divide_up(c.depth, c.split_depth);
  oa_matrix *partials = splits > 1 ? oa_gpu_temporary(gpu, OA_F32, splits * oa_elements(dw)) : dw;
  run_convolution(gpu, &c, partials);
  if (splits > 1) oa_gpu_sum_pieces(gpu, dw, partials);
}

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
    shader_windows windows;
    int32_t results;
    float sign;
  } args = {oa_gpu_writes(gpu, result),
            oa_gpu_reads(gpu, source),
            backward ? oa_gpu_reads(gpu, launch->inputs.items[0]) : oa_gpu_writes(gpu, launch->outputs.items[1]),
            windows_of(gpu, &params->window, backward ? result : source, backward ? source : result),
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

enum { CHANNEL_PIECE = 8 * OA_GPU_THREADS };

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
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_batch_norm,
                                     .groups = oa_size(x, 1) * pieces,
                                     .constants = {backward, params->training, summing, rows > 1},
                                     .arguments = OA_PARAMS(args),
                                     .loops = loops,
                                     .work = 20 * loops});
}

static void batch_norm(oa_gpu *gpu, const oa_launch *launch, bool needs_sums) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t channels = oa_size(x, 1);
  int64_t pieces = oa_min(oa_divide_up(oa_elements(x) / channels, CHANNEL_PIECE), OA_GPU_THREADS);
  oa_matrix *partials = needs_sums ? oa_gpu_temporary(gpu, OA_F32, 4 * channels * pieces) : NULL;
  if (needs_sums) run_batch_norm(gpu, launch, partials, pieces, true);
  run_batch_norm(gpu, launch, partials, pieces, false);
}

void oa_gpu_batch_norm(oa_gpu *gpu, const oa_launch *launch) {
  batch_norm(gpu, launch, ((const oa_batch_norm_params *)launch->params.data)->training);
}

void oa_gpu_batch_norm_backward(oa_gpu *gpu, const oa_launch *launch) { batch_norm(gpu, launch, true); }
