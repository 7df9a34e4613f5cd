// Reductions over the middle axis: out[o, c] = the sum, product or extreme over p of x[o, p, c], for x of
// [outer, length, inner].
//
// With an inner size of 1, vectors run along the axis. Otherwise they run across a block of columns, a result in each
// lane. Sums and products are kept in `wide`. A long axis is cut into pieces that depend on the shape alone and are
// combined in order, so the result does not depend on the threads.
#include "core/cpu/functions.h"
#include "core/cpu/general/tiles.h"
#if !defined(OA_COMPUTE_INTEGER)
#include "core/cpu/rows.h"
#endif

enum {
  COLUMNS = 512,     // of a block, whose running results, 8 KB, stay in the first-level cache
  AMPLE_PIECES = 64, // items for the threads; with so many blocks, only the need to stop cuts the axis
  ADDED_ROWS = 8,    // are summed in `real` for each widening, which costs more than the additions
  ROW_COST = 16,     // cheap operations to reach one row of a block
};

// The running results of neighbouring reductions. An extreme also has its position, which is -1 at first.
typedef struct {
  wide *value;
  int64_t *position;
} partial;

typedef struct {
  const oa_reduce_params *params;
  const oa_matrix *x, *out;
  int64_t length, inner;
  int64_t blocks, pieces, piece_length; // the columns are cut into blocks, and the axis into pieces
  partial shared;                       // [outer, pieces, inner], when there are several pieces
} reduce_job;

FUNCTION bool seeks_extreme(oa_reduction kind) { return kind >= OA_MAXIMUM; }
FUNCTION bool seeks_position(oa_reduction kind) { return kind >= OA_POSITION_OF_MAXIMUM; }

// A tie goes to the earlier element. The first NaN beats everything.
FUNCTION bool beats(bool maximum, real candidate, real best) {
  return (maximum ? candidate > best : candidate < best) | ((int)is_nan(candidate) & !is_nan(best));
}

FUNCTION void begin(oa_reduction kind, partial result, int64_t columns) {
  for (int64_t c = 0; c < columns; c++) {
    result.value[c] = kind == OA_PRODUCT;
    result.position[c] = -1;
  }
}

// Folds x[c] into result c, for each column c.
static void fold_across(oa_reduction kind, partial into, const real *x, int64_t columns, int64_t position) {
  bool maximum = kind == OA_MAXIMUM || kind == OA_POSITION_OF_MAXIMUM;
  switch (kind) {
  case OA_SUM:
    for (int64_t c = 0; c < columns; c++) into.value[c] += (wide)x[c];
    break;
  case OA_SUM_SQUARES:
    for (int64_t c = 0; c < columns; c++) into.value[c] += (wide)x[c] * (wide)x[c];
    break;
  case OA_PRODUCT:
    for (int64_t c = 0; c < columns; c++) into.value[c] *= (wide)x[c];
    break;
  default:
    for (int64_t c = 0; c < columns; c++) {
      bool better = into.position[c] < 0 || beats(maximum, x[c], (real)into.value[c]);
      into.value[c] = better ? (wide)x[c] : into.value[c];
      into.position[c] = better ? position : into.position[c];
    }
  }
}

// Each lane keeps its own extreme, in a loop that the compiler turns into one vector operation.
static real extreme_of(bool maximum, const real *x, int64_t count) {
  real best[LANES], result = x[0];
  for (int lane = 0; lane < LANES; lane++) best[lane] = result;
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
#pragma GCC unroll 1
    for (int lane = 0; lane < LANES; lane++)
      best[lane] = beats(maximum, x[i + lane], best[lane]) ? x[i + lane] : best[lane];
  }
  for (int lane = 0; lane < LANES; lane++) result = beats(maximum, best[lane], result) ? best[lane] : result;
  for (; i < count; i++) result = beats(maximum, x[i], result) ? x[i] : result;
  return result;
}

// Folds all of x, which starts at `position`, into one result.
static void fold_along(oa_reduction kind, partial into, const real *x, int64_t count, int64_t position) {
  if (seeks_extreme(kind)) {
    real best = extreme_of(kind == OA_MAXIMUM || kind == OA_POSITION_OF_MAXIMUM, x, count);
    int64_t at = 0;
    while (seeks_position(kind) && x[at] != best && !is_nan(x[at])) at++;
    fold_across(kind, into, &best, 1, position + at);
    return;
  }
#if !defined(OA_COMPUTE_INTEGER)
  if (kind != OA_PRODUCT) {
    *into.value += kind == OA_SUM ? row_sum(x, count, 0) : row_sum_squares(x, count, 0);
    return;
  }
#endif
  wide result = *into.value;
  for (int64_t i = 0; i < count; i++) {
    wide term = (wide)x[i];
    result = kind == OA_PRODUCT ? result * term : result + (kind == OA_SUM ? term : term * term);
  }
  *into.value = result;
}

#if !defined(OA_COMPUTE_INTEGER)
// A sum or product may have left the range of floats on the way to a result that fits. This takes the elements of one
// result again, with care: a sum scaled down by 2^64, a product with its exponent kept apart.
static double second_pass(const reduce_job *job, int64_t result, int64_t *done) {
  bool multiplies = job->params->kind == OA_PRODUCT;
  const oa_matrix *x = job->x;
  int64_t first = result / job->inner * job->length * job->inner + result % job->inner, exponent = multiplies ? 0 : 64;
  double running = multiplies;
  for (int64_t at = 0; at < job->length && oa_cpu_affords(done, 8); at++) {
    double element = oa_read_float(oa_data(x), first + at * job->inner, x->dtype);
    if (isnan(element)) return element;
    int element_exponent = 0, running_exponent = 0;
    running = multiplies ? frexp(running * frexp(element, &element_exponent), &running_exponent)
                         : running + element * 0x1p-64;
    exponent += element_exponent + running_exponent;
  }
  if (job->params->mean) running /= (double)job->length;
  return ldexp(running, (int)oa_max(-4096, oa_min(exponent, 4096))); // beyond any double, and within an int
}
#endif

// Writes `columns` results to the output, from element `offset` on.
static void finish(const reduce_job *job, partial result, int64_t offset, int64_t columns, real *tile) {
  if (seeks_position(job->params->kind)) {
    for (int64_t c = 0; c < columns; c++)
      oa_write_integer(oa_data(job->out), offset + c, job->out->dtype, result.position[c]);
    return;
  }
  for (int64_t c = 0; job->params->mean && c < columns; c++) result.value[c] /= (wide)job->length;
  for (int64_t c = 0; c < columns; c++) tile[c] = (real)result.value[c];
#if !defined(OA_COMPUTE_INTEGER)
  bool multiplies = job->params->kind == OA_PRODUCT;
  vector flaws = {0}; // 0 x is 0 for a finite x, and otherwise NaN
  FOR_VECTORS(columns, flaws += load_part(tile + i, count) * 0);
  bool doubtful = multiplies || sum_of_lanes(flaws) != 0;
  for (int64_t c = 0, done = 0; doubtful && (multiplies || job->params->kind == OA_SUM) && c < columns; c++) {
    if (!isfinite(tile[c]) || (multiplies && tile[c] == 0)) tile[c] = (real)second_pass(job, offset + c, &done);
  }
#endif
  VARIANT(oa_cpu_store)(job->out, offset, 1, tile, columns, false);
}

typedef struct {
  wide value[COLUMNS];
  int64_t position[COLUMNS];
  real tile[TILE];
} workspace;

// Adds rows from `at` on, a few at a time before they are widened, and returns the first that is left.
FUNCTION int64_t add_rows(const reduce_job *job, wide *sums, int64_t offset, int64_t columns, int64_t at,
                          int64_t stop) {
  if (job->params->kind != OA_SUM || job->x->dtype != REAL_DTYPE || REAL_DTYPE == OA_I64) return at;
  const int64_t inner = job->inner;
  for (; at + ADDED_ROWS <= stop; at += ADDED_ROWS) {
    const real *x = (const real *)oa_data(job->x) + offset + at * inner;
    INDEPENDENT_ITERATIONS
    for (int64_t c = 0; c < columns; c++) {
      real sum = x[c];
#pragma GCC unroll 8
      for (int row = 1; row < ADDED_ROWS; row++) sum += x[row * inner + c];
      sums[c] += (wide)sum;
    }
  }
  return at;
}

// Reduces positions [start, stop) of `columns` neighbouring reductions, whose position 0 is at `offset` in x.
FUNCTION void reduce_block(const reduce_job *job, partial into, int64_t offset, int64_t columns, int64_t start,
                           int64_t stop, real *tile) {
  const oa_reduction kind = job->params->kind;
  if (job->inner == 1) {
    for (int64_t at = start; at < stop; at += TILE) {
      int64_t count = oa_min(TILE, stop - at);
      fold_along(kind, into, borrow(tile, job->x, offset + at, 1, count), count, at);
    }
    return;
  }
  for (int64_t at = add_rows(job, into.value, offset, columns, start, stop); at < stop; at++)
    fold_across(kind, into, borrow(tile, job->x, offset + at * job->inner, 1, columns), columns, at);
}

// Passes on `count` results: to the output, or to `combine_pieces`.
static void hand_over(const reduce_job *job, workspace *work, int64_t offset, int64_t count) {
  if (job->pieces == 1) {
    finish(job, (partial){work->value, work->position}, offset, count, work->tile);
    return;
  }
  memcpy(job->shared.value + offset, work->value, (size_t)count * sizeof(wide));
  memcpy(job->shared.position + offset, work->position, (size_t)count * sizeof(int64_t));
}

// An item is one block of columns of one piece. The results of neighbouring items are neighbours too, so they collect
// in the workspace and are handed over together: a short row then costs little more than its sum.
static void reduce_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const reduce_job *job = context;
  workspace *work = scratch;
  int64_t column = first % job->blocks * COLUMNS, piece = first / job->blocks % job->pieces;
  int64_t outer = first / job->blocks / job->pieces, offset = first / job->blocks * job->inner + column, held = 0;
  for (int64_t item = first; item < end; item++) {
    int64_t columns = oa_min(COLUMNS, job->inner - column), start = piece * job->piece_length;
    if (held + columns > COLUMNS) {
      hand_over(job, work, offset, held);
      offset += held, held = 0;
    }
    partial result = {work->value + held, work->position + held};
    begin(job->params->kind, result, columns);
    reduce_block(job, result, outer * job->length * job->inner + column, columns, start,
                 oa_min(start + job->piece_length, job->length), work->tile);
    held += columns, column += columns;
    if (column == job->inner) column = 0, piece++;
    if (piece == job->pieces) piece = 0, outer++;
  }
  hand_over(job, work, offset, held);
}

// An item is one block of columns; the first piece takes in the others.
static void combine_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  const reduce_job *job = context;
  oa_reduction kind = job->params->kind;
  for (int64_t item = first; item < end; item++) {
    int64_t outer = item / job->blocks, column = item % job->blocks * COLUMNS;
    int64_t columns = oa_min(COLUMNS, job->inner - column), offset = outer * job->pieces * job->inner + column;
    partial result = {job->shared.value + offset, job->shared.position + offset};
    for (int64_t other = job->inner; other < job->pieces * job->inner; other += job->inner) {
      for (int64_t c = 0; c < columns; c++) {
        wide value = result.value[other + c];
        if (seeks_extreme(kind)) {
          fold_across(kind, (partial){result.value + c, result.position + c}, &(real){(real)value}, 1,
                      result.position[other + c]);
        } else {
          result.value[c] = kind == OA_PRODUCT ? result.value[c] * value : result.value[c] + value;
        }
      }
    }
    finish(job, result, outer * job->inner + column, columns, scratch);
  }
}

void VARIANT(oa_cpu_reduce)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  reduce_job job = {.params = launch->params.data,
                    .x = x,
                    .out = launch->outputs.items[0],
                    .length = oa_size(x, 1),
                    .inner = oa_size(x, 2),
                    .pieces = 1};
  job.blocks = oa_divide_up(job.inner, COLUMNS);
  int64_t results = oa_size(x, 0) * job.blocks, columns = oa_min(job.inner, COLUMNS);
  // A piece is long enough to repay combining it, no shorter than the threads need, and short enough to stop after.
  job.piece_length = oa_max(oa_cpu_grain(columns) * 2, oa_divide_up(job.length, oa_divide_up(AMPLE_PIECES, results)));
  job.piece_length = oa_min(job.piece_length, MOST_WORK / (columns == 1 ? 1 : columns + ROW_COST));
  if (job.length > job.piece_length) {
    job.pieces = oa_divide_up(job.length, job.piece_length);
    size_t partials = (size_t)(oa_size(x, 0) * job.pieces * job.inner);
    job.shared.value = oa_cpu_shared_scratch(cpu, partials * (sizeof(wide) + sizeof(int64_t)));
    if (!job.shared.value) return;
    job.shared.position = (int64_t *)(job.shared.value + partials);
  }
  int64_t item_cost = oa_min(job.length, job.piece_length) * columns + 32;
  oa_cpu_for(cpu, results * job.pieces, oa_cpu_grain(item_cost), sizeof(workspace), reduce_items, &job);
  if (job.pieces > 1)
    oa_cpu_for(cpu, results, oa_cpu_grain(job.pieces * columns), sizeof(real[TILE]), combine_pieces, &job);
}
