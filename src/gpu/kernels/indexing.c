// Launches sorts, gathers and scatters. A scatter sorts its indices, so that equal ones are summed in order.
#include "core/kernels/general.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_sort, oa_shader_gather, oa_shader_scatter, oa_shader_scatter_rows;

// A scatter takes its indices a window at a time, which bounds the run that one invocation has to sum.
enum { FIRST_RUN = 64, SHORT_SCATTER = 32, SCATTER_WINDOW = 16384 };

// Sorts along the middle axis of `x [outer, length, columns]`, with any strides, into `order [outer * columns, kept]`.
static void sort(oa_gpu *gpu, const oa_matrix *order, const oa_matrix *x, int64_t kept, oa_sort_params params) {
  if (!x) return;
  int64_t length = oa_size(x, 1), count = oa_elements(x);
  const oa_matrix *sorted_runs = NULL, *spare = NULL;
  for (int64_t merged = FIRST_RUN; !oa_failed(gpu->ctx); merged *= 2) {
    bool last = merged >= length;
    const oa_matrix *out = last ? order : spare ? spare : oa_gpu_temporary(gpu, OA_I32, count);
    struct {
      oa_address x, sorted_runs, out;
      int32_t dtype, rows, length, run, skipped, kept, descending, columns, outer_stride, step, column_stride;
    } args = {oa_gpu_reads(gpu, x),
              oa_gpu_reads(gpu, sorted_runs),
              oa_gpu_writes(gpu, out),
              x->dtype,
              (int32_t)(count / length),
              (int32_t)length,
              (int32_t)(sorted_runs ? merged / 2 : merged),
              (int32_t)(last ? params.skipped : 0),
              (int32_t)(last ? kept : length),
              params.descending,
              (int32_t)oa_size(x, 2),
              (int32_t)x->stride[0],
              (int32_t)x->stride[1],
              (int32_t)x->stride[2]};
    oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_sort,
                                       .groups = oa_gpu_groups(count),
                                       .arguments = OA_PARAMS(args),
                                       .work = 1000});
    if (last) return;
    spare = sorted_runs;
    sorted_runs = out;
  }
}

void oa_gpu_sort(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *order = launch->outputs.items[0], *x = launch->inputs.items[0];
  sort(gpu, order, oa_alias_reshaped(gpu->ctx, x, OA_SHAPE(oa_size(x, 0), oa_size(x, 1), 1)), oa_size(order, 1),
       *(const oa_sort_params *)launch->params.data);
}

typedef struct {
  const oa_gpu_shader *shader;
  const oa_matrix *source, *indices, *order;
  int64_t length, invocations, loops;
  uint32_t columns; // for scatter_rows.comp
} index_pass;

static void run_pass(oa_gpu *gpu, const oa_launch *launch, index_pass pass) {
  if (oa_failed(gpu->ctx)) return;
  const oa_index_params *params = launch->params.data;
  const oa_matrix *out = launch->outputs.items[0];
  struct {
    oa_address out, source, indices, order, fault;
    int32_t dtype, source_dtype, index_dtype, outer, length, count, inner, add, ignore, ignored, index_strides[3],
        source_strides[3];
  } args = {oa_gpu_writes(gpu, out),
            oa_gpu_reads(gpu, pass.source),
            oa_gpu_reads(gpu, pass.indices),
            oa_gpu_reads(gpu, pass.order),
            oa_gpu_bad_index(gpu, "index"),
            out->dtype,
            pass.source->dtype,
            pass.indices->dtype,
            (int32_t)oa_size(pass.indices, 0),
            (int32_t)pass.length,
            (int32_t)oa_size(pass.indices, 1),
            (int32_t)oa_size(pass.indices, 2),
            params->add,
            params->ignore && params->ignored == (int32_t)params->ignored,
            (int32_t)params->ignored,
            {0},
            {0}};
  for (int axis = 0; axis < 3; axis++) {
    args.index_strides[axis] = (int32_t)pass.indices->stride[axis];
    args.source_strides[axis] = (int32_t)pass.source->stride[axis];
  }
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = pass.shader,
                                     .groups = oa_gpu_groups(pass.invocations),
                                     .constants = {pass.columns},
                                     .arguments = OA_PARAMS(args),
                                     .loops = pass.loops});
}

void oa_gpu_gather(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0], *indices = launch->inputs.items[1];
  run_pass(gpu, launch, (index_pass){&oa_shader_gather, x, indices, NULL, oa_size(x, 1), oa_elements(indices), 0, 0});
}

// In scatter_rows.comp, every workgroup reads all the indices. That beats a sort while it is no more than so many
// loads for each element of the source, or so many in all, which take about as long as the sort's dispatches.
enum { INDICES_PER_ELEMENT = 32, FEW_INDEX_LOADS = 1 << 22, MOST_MARKED = 1 << 15 };

static bool add_rows(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *source = launch->inputs.items[0],
                  *indices = launch->inputs.items[1];
  int64_t rows = oa_size(out, 1), count = oa_size(indices, 1), inner = oa_size(indices, 2);
  if (!((const oa_index_params *)launch->params.data)->add || out->dtype != OA_F32 || source->dtype != OA_F32 ||
      indices->dtype != OA_I32 || (indices->stride[2] != 0 && inner > 1) || count > MOST_MARKED)
    return false;
  int columns = rows <= 8 * (int64_t)INDICES_PER_ELEMENT    ? 8
                : rows <= 32 * (int64_t)INDICES_PER_ELEMENT ? 32
                                                            : OA_GPU_THREADS;
  int64_t groups = oa_size(out, 0) * rows * oa_divide_up(inner, columns);
  if (groups == 0 || groups * count > oa_max(INDICES_PER_ELEMENT * oa_elements(indices), FEW_INDEX_LOADS)) return false;
  run_pass(gpu, launch,
           (index_pass){&oa_shader_scatter_rows, source, indices, NULL, rows, groups * OA_GPU_THREADS,
                        (count + 4000) * columns / OA_GPU_THREADS + 300, (uint32_t)columns});
  return true;
}

void oa_gpu_scatter(oa_gpu *gpu, const oa_launch *launch) {
  oa_context *ctx = gpu->ctx;
  const oa_matrix *source = launch->inputs.items[0], *indices = launch->inputs.items[1];
  int64_t outer = oa_size(indices, 0), count = oa_size(indices, 1), inner = oa_size(indices, 2);
  int64_t index_columns = indices->stride[2] == 0 ? 1 : inner;
  bool sorts = count > SHORT_SCATTER;
  if (sorts && add_rows(gpu, launch)) return;
  oa_matrix *order =
      sorts ? oa_gpu_temporary(gpu, OA_I32, outer * index_columns * oa_min(count, SCATTER_WINDOW)) : NULL;
  for (int64_t start = 0; start < count; start += SCATTER_WINDOW) {
    int64_t size = oa_min(SCATTER_WINDOW, count - start);
    const oa_matrix *window = oa_alias_range(ctx, indices, 1, start, size);
    if (sorts) sort(gpu, order, oa_alias_range(ctx, window, 2, 0, index_columns), size, (oa_sort_params){0});
    run_pass(gpu, launch,
             (index_pass){&oa_shader_scatter, oa_alias_range(ctx, source, 1, start, size), window, order,
                          oa_size(launch->outputs.items[0], 1), outer * (sorts ? size : 1) * inner, size * 7 / 2, 0});
  }
}
