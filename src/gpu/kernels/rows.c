// Launches the kernels that give each row to a team: softmax, cross-entropy and norms.
#include "core/kernels/layers.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_softmax, oa_shader_cross_entropy, oa_shader_norm, oa_shader_norm_weights;

enum { MOST_PASSES = 4, WEIGHT_PIECE = 256 };

typedef struct {
  int32_t rows, length, team;
} row_layout;

static row_layout layout_of(const oa_matrix *x) {
  return (row_layout){(int32_t)oa_size(x, 0), (int32_t)oa_size(x, 1), oa_gpu_row_team(oa_size(x, 1))};
}

static void run_rows(oa_gpu *gpu, const oa_gpu_shader *shader, row_layout layout, bool backward, bool option,
                     oa_params args) {
  int64_t loops = MOST_PASSES * (oa_divide_up(layout.length, layout.team) + 10);
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = shader,
                                     .groups = oa_gpu_groups((int64_t)layout.rows * layout.team),
                                     .constants = {backward, option},
                                     .arguments = args,
                                     .loops = loops,
                                     .work = 10 * loops});
}

static void softmax(oa_gpu *gpu, const oa_launch *launch, bool backward) {
  const oa_softmax_params *params = launch->params.data;
  struct {
    oa_address out, x, dy;
    row_layout layout;
    int32_t zero_if_masked;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]), oa_gpu_reads(gpu, launch->inputs.items[0]),
            backward ? oa_gpu_reads(gpu, launch->inputs.items[1]) : 0, layout_of(launch->inputs.items[0]),
            params->zero_if_masked};
  run_rows(gpu, &oa_shader_softmax, args.layout, backward, params->logarithm, OA_PARAMS(args));
}

void oa_gpu_softmax(oa_gpu *gpu, const oa_launch *launch) { softmax(gpu, launch, false); }
void oa_gpu_softmax_backward(oa_gpu *gpu, const oa_launch *launch) { softmax(gpu, launch, true); }

static void cross_entropy(oa_gpu *gpu, const oa_launch *launch, bool backward) {
  const oa_cross_entropy_params *params = launch->params.data;
  oa_matrix *const *inputs = launch->inputs.items;
  struct {
    oa_address out, logits, labels, statistics, factor, fault;
    row_layout layout;
    int32_t label_dtype, ignore, ignored;
    float smoothing;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            backward ? oa_gpu_reads(gpu, inputs[2]) : oa_gpu_writes(gpu, launch->outputs.items[1]),
            backward ? oa_gpu_reads(gpu, inputs[3]) : 0,
            oa_gpu_bad_index(gpu, "label"),
            layout_of(inputs[0]),
            inputs[1]->dtype,
            params->ignored == (int32_t)params->ignored,
            (int32_t)params->ignored,
            (float)params->smoothing};
  run_rows(gpu, &oa_shader_cross_entropy, args.layout, backward, false, OA_PARAMS(args));
}

void oa_gpu_cross_entropy(oa_gpu *gpu, const oa_launch *launch) { cross_entropy(gpu, launch, false); }
void oa_gpu_cross_entropy_backward(oa_gpu *gpu, const oa_launch *launch) { cross_entropy(gpu, launch, true); }

// The backward pass is the one that leaves statistics.
static void norm(oa_gpu *gpu, const oa_launch *launch, const oa_matrix *statistics) {
  const oa_norm_params *params = launch->params.data;
  oa_matrix *const *inputs = launch->inputs.items;
  oa_address third = oa_gpu_reads(gpu, inputs[2]);
  struct {
    oa_address out, x, weight, bias, dy, statistics;
    row_layout layout;
    float eps;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]),
            oa_gpu_reads(gpu, inputs[0]),
            oa_gpu_reads(gpu, inputs[1]),
            third,
            third,
            oa_gpu_writes(gpu, statistics),
            layout_of(inputs[0]),
            (float)params->eps};
  run_rows(gpu, &oa_shader_norm, args.layout, statistics != NULL, params->centered, OA_PARAMS(args));
}

void oa_gpu_norm(oa_gpu *gpu, const oa_launch *launch) { norm(gpu, launch, NULL); }

void oa_gpu_norm_backward(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *gradients = launch->outputs.items + 1, *x = launch->inputs.items[0], *partials[2];
  int64_t rows = oa_size(x, 0), width = oa_size(x, 1), pieces = oa_divide_up(rows, WEIGHT_PIECE);
  oa_matrix *statistics = oa_gpu_temporary(gpu, OA_F32, 4 * rows);
  for (int i = 0; i < 2; i++)
    partials[i] = gradients[i] && pieces > 1 ? oa_gpu_temporary(gpu, OA_F32, pieces * width) : gradients[i];
  norm(gpu, launch, statistics);
  struct {
    oa_address dweight, dbias, x, dy, statistics;
    int32_t rows, width, piece_rows;
  } args = {oa_gpu_writes(gpu, partials[0]),
            oa_gpu_writes(gpu, partials[1]),
            oa_gpu_reads(gpu, x),
            oa_gpu_reads(gpu, launch->inputs.items[2]),
            oa_gpu_reads(gpu, statistics),
            (int32_t)rows,
            (int32_t)width,
            WEIGHT_PIECE};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_norm_weights,
                                     .groups = pieces * oa_divide_up(width, OA_GPU_NORM_COLUMNS),
                                     .arguments = OA_PARAMS(args),
                                     .work = 2 * (int64_t)WEIGHT_PIECE});
  for (int i = 0; i < 2 && pieces > 1; i++) oa_gpu_sum_pieces(gpu, gradients[i], partials[i]);
}
