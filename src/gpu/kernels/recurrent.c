// Launches recurrent scans. While the weight is small, a workgroup carries a sequence through all its steps in one
// dispatch. A larger one would keep that group waiting for memory, so then many groups share each step, in a dispatch
// of its own.
#include "core/kernels/recurrent.h"

#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_recurrent, oa_shader_recurrent_backward;

enum { GATES_I, WEIGHT, BIAS }; // inputs

enum {
  SMALL_WEIGHT = 1 << 17,
  SHARED_ROWS = 8,       // sequences that share each load of a large weight
  FEWEST_UNITS = 8,      // per group, for whole memory transactions
  LONGEST_RUN = 1 << 18, // loop iterations in one dispatch, for the watchdog's sake
};

_Static_assert(OA_GPU_STAGED / LSTM_GATES >= OA_GPU_THREADS, "a group that runs several steps holds a whole one");

typedef struct {
  // The launch's outputs, then its inputs. The forward kernel has one fewer, and its last is the bias's stride.
  oa_address operands[11];
  int32_t batch, steps, width, units, first_pass, end_pass;
} scan_arguments;

static int gates_of(const oa_launch *launch) { return ((const oa_recurrent_params *)launch->params.data)->gates; }

static int64_t count_groups(const scan_arguments *args, int rows) {
  return oa_divide_up(args->batch, rows) * oa_divide_up(args->width, args->units);
}

static void declare_operands(oa_gpu *gpu, const oa_launch *launch, const oa_matrix *weight, oa_address *operands) {
  for (int i = 0; i < launch->outputs.count; i++) *operands++ = oa_gpu_writes(gpu, launch->outputs.items[i]);
  for (int i = 0; i < launch->inputs.count; i++)
    *operands++ = oa_gpu_reads(gpu, i == WEIGHT ? weight : launch->inputs.items[i]);
}

// `weight` is the right side of each pass's product, or NULL.
static void scan(oa_gpu *gpu, const oa_launch *launch, const oa_gpu_shader *shader, const oa_matrix *weight,
                 int64_t passes, int64_t bias_row) {
  const oa_matrix *gates_i = launch->inputs.items[GATES_I];
  int gates = gates_of(launch), width = (int)(oa_size(gates_i, 2) / gates);
  scan_arguments args = {.batch = (int32_t)oa_size(gates_i, 0),
                         .steps = (int32_t)oa_size(gates_i, 1),
                         .width = width,
                         .units = oa_gpu_team(oa_max(width, FEWEST_UNITS), OA_GPU_THREADS),
                         .operands[10] = (oa_address)bias_row};
  bool shares_steps = weight && (width > OA_GPU_THREADS || oa_elements(weight) > SMALL_WEIGHT);
  int rows = shares_steps && args.batch > 1 ? SHARED_ROWS : 1;
  if (shares_steps) {
    args.units = OA_GPU_THREADS / SHARED_ROWS;
    while (args.units > FEWEST_UNITS && count_groups(&args, rows) < 2 * (int64_t)gpu->cores) args.units /= 2;
  }
  int64_t depth = weight ? oa_size(weight, 0) : 0, team = OA_GPU_THREADS / args.units;
  int64_t loops =
      depth / team + depth / OA_GPU_THREADS + 5 * oa_divide_up(depth * rows, OA_GPU_STAGED) + gates * (team + 4);
  int64_t run = shares_steps ? 1 : oa_max(oa_min(gpu->loop_budget, LONGEST_RUN) / loops, 1);
  for (int64_t pass = 0; pass < passes && !oa_failed(gpu->ctx); pass += run) {
    args.first_pass = (int32_t)pass;
    args.end_pass = (int32_t)oa_min(pass + run, passes);
    int64_t all_loops = loops * (args.end_pass - pass);
    declare_operands(gpu, launch, weight, args.operands);
    oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = shader,
                                       .groups = count_groups(&args, rows),
                                       .constants = {(uint32_t)gates, (uint32_t)rows},
                                       .arguments = OA_PARAMS(args),
                                       .loops = all_loops,
                                       .work = all_loops * (rows + 4) * gates});
  }
}

// A dense copy, in which neighbouring units read neighbouring elements.
static oa_matrix *transposed(oa_gpu *gpu, const oa_matrix *weight) {
  oa_matrix *view = oa_alias_swapped(gpu->ctx, weight, 0, 1), *copy = oa_new_like(gpu->ctx, view);
  oa_gpu_copy(gpu, copy, view);
  return copy;
}

void oa_gpu_recurrent(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *weight = launch->inputs.items[WEIGHT], *bias = launch->inputs.items[BIAS];
  scan(gpu, launch, &oa_shader_recurrent, weight ? transposed(gpu, weight) : NULL,
       oa_size(launch->inputs.items[GATES_I], 1), bias->shape.rank > 1 ? oa_size(bias, 1) : 0);
}

void oa_gpu_recurrent_backward(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *weight = launch->inputs.items[WEIGHT];
  scan(gpu, launch, &oa_shader_recurrent_backward, weight, oa_size(launch->inputs.items[GATES_I], 1) + (weight != NULL),
       0);
}
