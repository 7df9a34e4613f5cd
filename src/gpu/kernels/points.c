// Launches the distances between points, and their gradient.
#include "core/kernels/points.h"

#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_distance;

enum {
  MOST_TERMS = 2048, // of a sum in one dispatch
  TERM_LOOPS = 8,    // a power loops over the bits of its exponent
  TERM_WORK = 16,
};

static void run_sums(oa_gpu *gpu, const oa_launch *launch, bool backward) {
  oa_matrix *const *inputs = launch->inputs.items, *out = launch->outputs.items[0];
  double p = ((const oa_distance_params *)launch->params.data)->p;
  int32_t strides[4][3] = {{0}};
  for (int i = 0; i < launch->inputs.count; i++) {
    for (int axis = 0; axis < 3; axis++) strides[i][axis] = (int32_t)inputs[i]->stride[axis];
  }
  int64_t terms = oa_size(inputs[0], backward ? 1 : 2);
  for (int64_t first = 0; first < terms && !oa_failed(gpu->ctx); first += MOST_TERMS) {
    int64_t count = oa_min(MOST_TERMS, terms - first);
    struct {
      oa_address result, x, y, distances, gradients;
      int32_t results, x_count, y_count, width, first, end;
      float p;
    } args = {oa_gpu_writes(gpu, out),
              oa_gpu_reads(gpu, inputs[0]),
              oa_gpu_reads(gpu, inputs[1]),
              oa_gpu_reads(gpu, backward ? inputs[2] : NULL),
              oa_gpu_reads(gpu, backward ? inputs[3] : NULL),
              (int32_t)oa_elements(out),
              (int32_t)oa_size(inputs[0], 1),
              (int32_t)oa_size(inputs[1], 1),
              (int32_t)oa_size(inputs[0], 2),
              (int32_t)first,
              (int32_t)(first + count),
              (float)p};
    oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_distance,
                                       .groups = oa_gpu_groups(oa_elements(out)),
                                       .constants = {oa_metric_of(p), backward},
                                       .arguments = OA_PARAMS(args),
                                       .table = OA_PARAMS(strides),
                                       .loops = count * TERM_LOOPS,
                                       .work = count * TERM_WORK});
  }
}

void oa_gpu_distance(oa_gpu *gpu, const oa_launch *launch) { run_sums(gpu, launch, false); }
void oa_gpu_distance_backward(oa_gpu *gpu, const oa_launch *launch) { run_sums(gpu, launch, true); }
