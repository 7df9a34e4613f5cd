// Products in which each group of rows has a matrix of its own, as the experts of a mixture do. Group e is the rows
// [offsets[e], offsets[e + 1]). The threads share pieces of the output, which are cut without regard to the groups.
#include "core/cpu/float/multiply.h"

enum {
  LEAST_ROWS = 16 * TILE_ROWS, // of a piece, to repay its packing
  GROUP_COST = 64,             // cheap operations to find a group and set up its product
};

typedef struct {
  const oa_launch *launch;
  const int32_t *offsets;
  int64_t groups, rows, columns; // the last two of the output, or of each of its matrices
  int64_t piece_rows, piece_columns, row_pieces, column_pieces;
} grouped_job;

// Cuts `matrices` outputs into about two pieces per thread, so that uneven groups even out, and runs them.
static void run_in_pieces(oa_cpu *cpu, grouped_job *job, int64_t matrices, int64_t work, oa_cpu_task *task) {
  int64_t wanted = cpu->thread_count == 1 ? 1 : oa_min(2 * (int64_t)cpu->thread_count, work / LEAST_PIECE + 1);
  wanted = oa_max(wanted, oa_divide_up(work, MOST_PIECE));
  int64_t per_matrix = oa_divide_up(wanted, matrices);
  job->piece_rows = oa_round_up(oa_max(oa_divide_up(job->rows, per_matrix), LEAST_ROWS), TILE_ROWS);
  job->row_pieces = oa_divide_up(job->rows, job->piece_rows);
  job->piece_columns = oa_round_up(oa_divide_up(job->columns, oa_divide_up(per_matrix, job->row_pieces)), TILE_COLUMNS);
  job->column_pieces = oa_divide_up(job->columns, job->piece_columns);
  int64_t pieces = matrices * job->row_pieces * job->column_pieces;
  oa_cpu_for(cpu, pieces, oa_divide_up(LEAST_PIECE, work / pieces + 1), sizeof(real[MULTIPLY_SCRATCH]), task, job);
}

// out[r, :] = a[r, :] b[e] + bias[e, :], where e is the group of row r

// A binary search, which passes over empty groups.
static int64_t group_of(const grouped_job *job, int64_t row) {
  int64_t low = 0, high = job->groups;
  while (high - low > 1) {
    int64_t middle = (low + high) / 2;
    *(job->offsets[middle] <= row ? &low : &high) = middle;
  }
  return low;
}

// Rows [row, end) of one group, and one piece's columns.
static void multiply_group(const grouped_job *job, int64_t group, int64_t row, int64_t end, int64_t column,
                           real *scratch) {
  const oa_matrix *b = job->launch->inputs.items[1];
  int64_t depth = oa_size(b, 1);
  strided weights = {(const real *)oa_data(b) + group * b->stride[0], b->stride[1], b->stride[2]};
  block_product p = {.m = job->offsets[group + 1] - job->offsets[group],
                     .n = oa_min(job->piece_columns, job->columns - column),
                     .k = depth,
                     .a = strided_from((strided){oa_cpu_input(job->launch, 0), depth, 1}, row, 0),
                     .b = strided_from(weights, 0, column),
                     .addend = optional_from((strided){oa_cpu_input(job->launch, 2), job->columns, 1}, group, column),
                     .out = (real *)oa_cpu_output(job->launch, 0) + row * job->columns + column,
                     .out_row = job->columns,
                     .alpha = 1,
                     .beta = 1};
  p.addend.row = 0; // one bias for all the rows
  // Judged by the whole group, so that the cut does not change the sums. A dot product cannot stop within its depth.
  bool by_dots = suits_dot_products(&p) && depth <= OA_STRETCH;
  p.m = end - row;
  if (by_dots) {
    VARIANT(oa_cpu_multiply_by_dots)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, scratch);
  }
}

// An item is one piece, which takes a product for each group that it meets.
static void multiply_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  const grouped_job *job = context;
  int64_t done = 0, group_work = oa_size(job->launch->inputs.items[1], 1) * job->piece_columns / LANES + GROUP_COST;
  for (int64_t piece = first; piece < end; piece++) {
    int64_t row = piece / job->column_pieces * job->piece_rows, piece_end = oa_min(row + job->piece_rows, job->rows);
    while (row < piece_end && oa_cpu_affords(&done, group_work)) {
      int64_t group = group_of(job, row), stop = oa_min(job->offsets[group + 1], piece_end);
      multiply_group(job, group, row, stop, piece % job->column_pieces * job->piece_columns, scratch);
      row = stop;
    }
  }
}

void VARIANT(oa_cpu_grouped_gemm)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0], *b = launch->inputs.items[1];
  grouped_job job = {.launch = launch,
                     .offsets = oa_cpu_input(launch, 3),
                     .groups = oa_size(b, 0),
                     .rows = oa_size(out, 0),
                     .columns = oa_size(out, 1)};
  // Fetching a group's matrix takes about as long as a tile's rows do.
  int64_t rows = oa_max(job.rows, TILE_ROWS * oa_min(job.rows, job.groups));
  run_in_pieces(cpu, &job, 1, rows * job.columns * oa_size(b, 1), multiply_pieces);
}

// The weights' gradient: out[e] = a[rows of e, :]^T b[rows of e, :]

// An item is one piece of one group's matrix.
static void sum_outer_products(const void *context, int64_t first, int64_t end, void *scratch) {
  const grouped_job *job = context;
  strided a = {oa_cpu_input(job->launch, 0), job->rows, 1}, b = {oa_cpu_input(job->launch, 1), job->columns, 1};
  for (int64_t piece = first; piece < end; piece++) {
    int64_t j = piece % job->column_pieces * job->piece_columns, rest = piece / job->column_pieces;
    int64_t i = rest % job->row_pieces * job->piece_rows, group = rest / job->row_pieces, start = job->offsets[group];
    block_product p = {.m = oa_min(job->piece_rows, job->rows - i),
                       .n = oa_min(job->piece_columns, job->columns - j),
                       .k = job->offsets[group + 1] - start,
                       .a = strided_transpose(strided_from(a, start, i)),
                       .b = strided_from(b, start, j),
                       .out = (real *)oa_cpu_output(job->launch, 0) + (group * job->rows + i) * job->columns + j,
                       .out_row = job->columns,
                       .alpha = 1};
    VARIANT(oa_cpu_multiply)(&p, scratch);
  }
}

void VARIANT(oa_cpu_grouped_outer)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  grouped_job job = {.launch = launch,
                     .offsets = oa_cpu_input(launch, 2),
                     .groups = oa_size(out, 0),
                     .rows = oa_size(out, 1),
                     .columns = oa_size(out, 2)};
  int64_t depth = oa_size(launch->inputs.items[0], 0) + job.groups;
  run_in_pieces(cpu, &job, job.groups, depth * job.rows * job.columns, sum_outer_products);
}
