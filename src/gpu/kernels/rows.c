// Launches the kernels that give each row to a team: softmax, cross-entropy and norms.
#include "core/kernels/layers.h"
#include "gpu/kernels/fours.h"
#include "gpu/kernels/program.h"

extern const oa_gpu_shader oa_shader_softmax, oa_shader_cross_entropy, oa_shader_norm;

enum { MOST_PASSES = 4, USUAL_TEAM = 32, RUNS_PER_MEMBER = 8 };

typedef struct {
  int32_t rows, length, team;
} row_layout;

static int run_length(const oa_launch *launch) {
  return oa_gpu_suits_fours(launch, oa_size(launch->inputs.items[0], 1)) ? 4 : 1;
}

// A team that fits a subgroup needs no barrier. It grows beyond that for long rows, and for few, whose time goes into
// waiting for one load after another.
static row_layout layout_of(const oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t rows = oa_size(x, 0), length = oa_size(x, 1), runs = length / run_length(launch);
  int64_t wanted = rows <= gpu->cores ? runs : oa_max(oa_min(runs, USUAL_TEAM), runs / RUNS_PER_MEMBER);
  int team = oa_gpu_team(wanted, OA_GPU_THREADS);
  return (row_layout){(int32_t)rows, (int32_t)length, team};
}

static oa_gpu_dispatch by_rows(const oa_launch *launch, const oa_gpu_shader *shader, row_layout layout, bool backward,
                               bool option, oa_params args) {
  int width = run_length(launch);
  int64_t loops = MOST_PASSES * (oa_divide_up(layout.length / width, layout.team) + 10);
  return (oa_gpu_dispatch){.shader = shader,
                           .groups = oa_gpu_groups((int64_t)layout.rows * layout.team),
                           .constants = {backward, option, [OA_GPU_BY_FOURS] = width == 4},
                           .arguments = args,
                           .loops = loops,
                           .work = 10 * loops * width};
}

static void softmax(oa_gpu *gpu, const oa_launch *launch, bool backward) {
  const oa_softmax_params *params = launch->params.data;
  struct {
    oa_address out, x, dy;
    row_layout layout;
    int32_t zero_if_masked;
  } args = {oa_gpu_writes(gpu, launch->outputs.items[0]), oa_gpu_reads(gpu, launch->inputs.items[0]),
            backward ? oa_gpu_reads(gpu, launch->inputs.items[1]) : 0, layout_of(gpu, launch), params->zero_if_masked};
  oa_gpu_dispatch dispatch =
      by_rows(launch, &oa_shader_softmax, args.layout, backward, params->logarithm, OA_PARAMS(args));
  oa_gpu_run(gpu, &dispatch);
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
            layout_of(gpu, launch),
            inputs[1]->dtype,
            params->ignored == (int32_t)params->ignored,
            (int32_t)params->ignored,
            (float)params->smoothing};
  oa_gpu_dispatch dispatch = by_rows(launch, &oa_shader_cross_entropy, args.layout, backward, false, OA_PARAMS(args));
  oa_gpu_run(gpu, &dispatch);
}

void oa_gpu_cross_entropy(oa_gpu *gpu, const oa_launch *launch) { cross_entropy(gpu, launch, false); }
void oa_gpu_cross_entropy_backward(oa_gpu *gpu, const oa_launch *launch) { cross_entropy(gpu, launch, true); }

typedef struct {
  oa_address out, x, weight, bias_or_dy, dweight, dbias, statistics, pieces, tickets;
  row_layout layout;
  int32_t piece_rows, takes_rows, slab, columns;
  float eps;
} norm_arguments;

static norm_arguments norm_operands(oa_gpu *gpu, const oa_launch *launch) {
  return (norm_arguments){.out = oa_gpu_writes(gpu, launch->outputs.items[0]),
                          .x = oa_gpu_reads(gpu, launch->inputs.items[0]),
                          .weight = oa_gpu_reads(gpu, launch->inputs.items[1]),
                          .bias_or_dy = oa_gpu_reads(gpu, launch->inputs.items[2]),
                          .layout = layout_of(gpu, launch),
                          .eps = (float)((const oa_norm_params *)launch->params.data)->eps};
}

static bool is_centered(const oa_launch *launch) { return ((const oa_norm_params *)launch->params.data)->centered; }

void oa_gpu_norm(oa_gpu *gpu, const oa_launch *launch) {
  norm_arguments args = norm_operands(gpu, launch);
  oa_gpu_dispatch dispatch = by_rows(launch, &oa_shader_norm, args.layout, false, is_centered(launch), OA_PARAMS(args));
  oa_gpu_run(gpu, &dispatch);
}

// Pieces fill the device. Each costs a store and a load of both gradients, so it has at least a few rows, and for the
// sake of the sums' precision not too many. Rows of more than LONGEST_FUSED runs have their sums in a second dispatch.
enum { FEWEST_PIECE_ROWS = 8, MOST_PIECE_ROWS = 256, LONGEST_FUSED = 2 * OA_GPU_THREADS };
enum { PIECES_PER_CORE = 8, MOST_TREE_LOOPS = 400 };

static void differentiate_norm(oa_gpu *gpu, const oa_launch *launch, const oa_matrix *statistics, bool takes_rows,
                               bool sums) {
  norm_arguments args = norm_operands(gpu, launch);
  int64_t rows = args.layout.rows, width = run_length(launch), runs = args.layout.length / width;
  int teams = OA_GPU_THREADS / args.layout.team;
  args.columns = oa_gpu_team(oa_max(runs, 8), OA_GPU_THREADS);
  args.slab = !sums ? 0 : takes_rows ? args.layout.length : args.columns * (int32_t)width;
  int64_t slabs = sums ? oa_divide_up(args.layout.length, args.slab) : 1;
  int64_t filling = oa_min(oa_divide_up(rows * slabs, PIECES_PER_CORE * (int64_t)gpu->cores), MOST_PIECE_ROWS);
  int64_t fewest = oa_max(oa_divide_up(rows, oa_max(OA_GPU_TICKETS / slabs, 1)), FEWEST_PIECE_ROWS);
  args.piece_rows = sums ? (int32_t)oa_round_up(oa_max(filling, fewest), teams) : teams;
  int64_t pieces = oa_divide_up(rows, args.piece_rows);
  args.takes_rows = takes_rows;
  args.statistics = oa_gpu_writes(gpu, statistics);
  args.dweight = oa_gpu_writes(gpu, launch->outputs.items[1]);
  args.dbias = oa_gpu_writes(gpu, launch->outputs.items[2]);
  if (sums && pieces > 1) {
    args.pieces = oa_gpu_writes(gpu, oa_gpu_temporary(gpu, OA_F32, pieces * runs * 8));
    args.tickets = oa_gpu_tickets(gpu, slabs * pieces);
  }
  oa_gpu_dispatch dispatch = by_rows(launch, &oa_shader_norm, args.layout, true, is_centered(launch), OA_PARAMS(args));
  struct oa_gpu_epilogue epilogue = {0};
  if (launch->epilogue && takes_rows) {
    oa_gpu_add_epilogue(gpu, launch->epilogue, &dispatch, &epilogue);
    dispatch.table = OA_PARAMS(epilogue);
  }
  dispatch.groups = slabs * pieces;
  dispatch.loops = (takes_rows ? dispatch.loops * (args.piece_rows / teams) : 0) + args.piece_rows + MOST_TREE_LOOPS;
  dispatch.work = 10 * dispatch.loops;
  oa_gpu_run(gpu, &dispatch);
}

void oa_gpu_norm_backward(oa_gpu *gpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0], *statistics = oa_gpu_temporary(gpu, OA_F32, 4 * oa_size(x, 0));
  bool fused = oa_size(x, 1) / run_length(launch) <= LONGEST_FUSED;
  differentiate_norm(gpu, launch, statistics, true, fused);
  if (!fused) differentiate_norm(gpu, launch, statistics, false, true);
}
