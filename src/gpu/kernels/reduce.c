// Launches reductions and scans. Both cut a long axis into pieces and then treat the pieces' results alike.
#include "gpu/kernels/program.h"

extern const oa_gpu_shader oa_shader_reduce, oa_shader_scan;

// A reduction's lane takes four elements in a step. Pieces fill the device, but each has enough steps to be worth its
// ticket, and not so many that a sum loses precision.
enum { PER_STEP = 4, FEWEST_STEPS = 4, MOST_STEPS = 64, SCAN_CHUNK = 32 };
enum { PIECES_PER_CORE = 4, MOST_TREE_LOOPS = 100 };

static oa_dtype word_dtype(const oa_matrix *x) { return oa_is_float(x->dtype) ? OA_F32 : OA_I32; }

void oa_gpu_reduce(oa_gpu *gpu, const oa_launch *launch) {
  const oa_reduce_params *params = launch->params.data;
  const oa_matrix *out = launch->outputs.items[0], *x = launch->inputs.items[0];
  int64_t outer = oa_size(x, 0), length = oa_size(x, 1), inner = oa_size(x, 2);
  bool aligned = x->dtype == OA_F32 && oa_gpu_aligned(x);
  bool by_fours = aligned && inner % 4 == 0 && params->kind == OA_SUM && out->dtype == OA_F32 && oa_gpu_aligned(out);
  int64_t runs = by_fours ? inner / 4 : inner;
  int columns = oa_gpu_team(runs, by_fours ? 8 : 32); // 128 bytes, a line of the cache
  int lanes = oa_gpu_team(length / PER_STEP, OA_GPU_THREADS / columns);
  int64_t blocks = oa_max(outer * oa_divide_up(runs, columns), 1),
          steps = oa_divide_up(length, (int64_t)PER_STEP * lanes);
  int64_t piece_steps = oa_min(oa_divide_up(steps * blocks, PIECES_PER_CORE * (int64_t)gpu->cores), MOST_STEPS);
  piece_steps = oa_max(oa_max(piece_steps, FEWEST_STEPS), oa_divide_up(steps, oa_max(OA_GPU_TICKETS / blocks, 1)));
  int64_t pieces = oa_max(oa_divide_up(steps, piece_steps), 1);
  struct {
    oa_address x, out, partials, tickets;
    int32_t x_dtype, out_dtype, outer, length, inner, pieces, piece_length, lanes, columns, along_fours;
    float divisor;
  } args = {launch->epilogue ? 0 : oa_gpu_reads(gpu, x),
            oa_gpu_writes(gpu, out),
            pieces > 1 ? oa_gpu_writes(gpu, oa_gpu_temporary(gpu, OA_I32, blocks * pieces * columns * 8)) : 0,
            pieces > 1 ? oa_gpu_tickets(gpu, blocks * pieces) : 0,
            x->dtype,
            out->dtype,
            (int32_t)outer,
            (int32_t)length,
            (int32_t)inner,
            (int32_t)pieces,
            (int32_t)(piece_steps * PER_STEP * lanes),
            lanes,
            columns,
            aligned && inner == 1 && length % 4 == 0,
            params->mean ? (float)length : 1};
  struct oa_gpu_epilogue source;
  oa_gpu_dispatch dispatch = {
      .shader = &oa_shader_reduce,
      .groups = oa_gpu_groups(outer * pieces * oa_round_up(runs, columns) * lanes),
      .constants = {params->kind, !oa_is_float(x->dtype), [OA_GPU_BY_FOURS] = by_fours},
      .arguments = OA_PARAMS(args),
      .table = launch->epilogue ? OA_PARAMS(source) : OA_NO_PARAMS,
      .loops = 6 * piece_steps + MOST_TREE_LOOPS,
      .work = (launch->epilogue ? 1000 : 100) * piece_steps,
  };
  oa_gpu_add_epilogue(gpu, launch->epilogue, &dispatch, &source);
  oa_gpu_run(gpu, &dispatch);
}

void oa_gpu_sum_pieces(oa_gpu *gpu, oa_matrix *out, const oa_matrix *pieces) {
  if (!pieces) return;
  oa_shape stack = OA_SHAPE(1, oa_elements(pieces) / oa_elements(out), oa_elements(out));
  oa_reduce_params sum = {.kind = OA_SUM};
  oa_run(gpu->ctx, oa_kernel_reduce, OA_LIST(out), OA_LIST(oa_alias_reshaped(gpu->ctx, pieces, stack)), OA_PARAMS(sum));
}

// `x` is [outer, length, inner], or a scan's own totals, whose last axis of 2 holds the running results of scan.comp.
static void scan_chunks(oa_gpu *gpu, const oa_scan_params *params, const oa_matrix *x, const oa_matrix *out,
                        const oa_matrix *carries, const oa_matrix *totals) {
  const oa_shape shape = x->shape;
  int64_t chunks = oa_divide_up(shape.size[1], SCAN_CHUNK);
  struct {
    oa_address x, out, carries, totals;
    int32_t x_dtype, out_dtype, outer, length, inner, chunks, chunk_length, product, reverse, exclusive, of_totals;
  } args = {oa_gpu_reads(gpu, x),
            oa_gpu_writes(gpu, out),
            oa_gpu_reads(gpu, carries),
            oa_gpu_writes(gpu, totals),
            x->dtype,
            out ? out->dtype : x->dtype,
            (int32_t)shape.size[0],
            (int32_t)shape.size[1],
            (int32_t)shape.size[2],
            (int32_t)chunks,
            SCAN_CHUNK,
            params->product,
            params->reverse,
            params->exclusive,
            shape.rank == 4};
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_scan,
                                     .groups = oa_gpu_groups(shape.size[0] * chunks * shape.size[2]),
                                     .arguments = OA_PARAMS(args),
                                     .work = 20 * (int64_t)SCAN_CHUNK});
}

static void scan(oa_gpu *gpu, const oa_scan_params *params, const oa_matrix *x, const oa_matrix *out) {
  oa_matrix *carries = NULL;
  if (oa_size(x, 1) > SCAN_CHUNK) {
    oa_shape chunks = OA_SHAPE(oa_size(x, 0), oa_divide_up(oa_size(x, 1), SCAN_CHUNK), oa_size(x, 2), 2);
    oa_matrix *totals = oa_new(gpu->ctx, word_dtype(x), chunks);
    carries = oa_new_like(gpu->ctx, totals);
    if (!carries) return;
    scan_chunks(gpu, params, x, NULL, NULL, totals);
    scan(gpu, &(oa_scan_params){.product = params->product, .exclusive = true}, totals, carries);
  }
  scan_chunks(gpu, params, x, out, carries, NULL);
}

void oa_gpu_scan(oa_gpu *gpu, const oa_launch *launch) {
  scan(gpu, launch->params.data, launch->inputs.items[0], launch->outputs.items[0]);
}
