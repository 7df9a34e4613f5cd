// Launches the kernels of quantized weights.
#include "core/kernels/quantized.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_quantize, oa_shader_dequantize, oa_shader_quantized_product;

// Elements that one invocation encodes or decodes, and the rows of x that share a decoding.
enum { ENCODED = 2, DECODED = OA_BLOCK_LENGTH / OA_GPU_QUARTERS, MOST_ROWS = 4 };

static uint32_t format_of(const oa_launch *launch) {
  return ((const oa_quantized_params *)launch->params.data)->format;
}

void oa_gpu_quantize(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  struct {
    oa_address blocks, x, fault;
    int32_t count;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]), oa_gpu_reads(gpu, x),
            oa_gpu_fault(gpu, "a value that is huge or not finite cannot be quantized: a block's scale must fit f16"),
            (int32_t)(oa_elements(x) / OA_BLOCK_LENGTH)};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_quantize,
                                     .groups = oa_gpu_groups(oa_elements(x) / ENCODED),
                                     .constants = {format_of(launch)},
                                     .arguments = OA_PARAMS(args),
                                     .work = 300});
}

void oa_gpu_dequantize(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  struct {
    oa_address out, blocks;
    int32_t quarters;
  } args = {oa_gpu_writes(gpu, out), oa_gpu_reads(gpu, launch->inputs.items[0]), (int32_t)(oa_elements(out) / DECODED)};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_dequantize,
                                     .groups = oa_gpu_groups(args.quarters),
                                     .constants = {format_of(launch)},
                                     .arguments = OA_PARAMS(args)});
}

void oa_gpu_quantized_product(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *y = launch->outputs.items[0], *x = launch->inputs.items[0];
  int64_t rows = oa_size(y, 0), outputs = oa_size(y, 1), quarters = oa_size(x, 1) / DECODED;
  int band = rows == 1 ? 1 : MOST_ROWS;
  int team = oa_gpu_row_team(quarters);
  struct {
    oa_address y, x, blocks;
    int32_t teams, quarters, team, rows, outputs;
  } args = {oa_gpu_writes(gpu, y),
            oa_gpu_reads(gpu, x),
            oa_gpu_reads(gpu, launch->inputs.items[1]),
            (int32_t)(oa_divide_up(rows, band) * outputs),
            (int32_t)quarters,
            team,
            (int32_t)rows,
            (int32_t)outputs};
  int64_t loops = (band + 1) * (oa_divide_up(quarters, team) + 10);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_quantized_product,
                                     .groups = oa_gpu_groups((int64_t)args.teams * team),
                                     .constants = {format_of(launch), (uint32_t)band, oa_gpu_aligned(x)},
                                     .arguments = OA_PARAMS(args),
                                     .loops = loops,
                                     .work = 30 * loops});
}
