// Reductions over the middle axis: out[o, c] = the sum, product or extreme over p of x[o, p, c], for x of
// [outer, length, inner]. A slab is the [length, inner] of one outer position. The shape of a slab says how its
// elements fill the lanes of a vector:
//
//   ALONG     an inner size of 1: vectors run along the axis, and their lanes meet at the end
//   ACROSS    vectors run across a block of columns, with a result in each lane
//   STRANDS   few columns: STRANDS neighbouring rows count as one wide row, and their results meet at the end
//   TURNED    small slabs: many are transposed, so that each has a lane
//
// Sums and products are kept in `wide`. A long axis is cut into pieces that depend on the shape alone and are combined
// in order, so the result does not depend on the threads.
#include "core/cpu/general/folds.h"
#include "core/cpu/general/program.h"
#if !defined(OA_COMPUTE_INTEGER)
#include "core/cpu/rows.h"
#endif

enum {
  COLUMNS = 512,     // of a block, whose running results stay in the first-level cache
  AMPLE_PIECES = 64, // items for the threads; with so many blocks, only the need to stop cuts the axis
  ROW_COST = 16,     // cheap operations to reach one row of a block
  STRANDS = 16,      // make whole vectors of any width
  NARROW = 32,       // fewer columns leave too many lanes idle; STRANDS times as many fit a block
  SHORT_ROW = 32,    // costs more to fold its lanes than to transpose; empirical
  SMALL_SLAB = 128,  // at least STRANDS of them fit what is turned at once
  TURNED_TILE = STRANDS * SMALL_SLAB,
};

typedef struct {
  const oa_reduce_params *params;
  const oa_matrix *x, *out;
  const oa_epilogue *source;    // gives the elements of x, unless it is NULL
  int64_t length, inner, pitch; // `pitch` is from slab to slab
  enum { ALONG, ACROSS, IN_STRANDS, TURNED } method;
  int64_t batch;                        // of slabs that are taken together, if they fit a tile
  int64_t blocks, pieces, piece_length; // otherwise the columns are cut into blocks, and the axis into pieces
  partial shared;                       // [outer, pieces, inner], when there are several pieces
} reduce_job;

typedef struct {
  wide total[COLUMNS];
  real best[COLUMNS], position[COLUMNS];
} block_results;

typedef struct {
  block_results results, strands;
  real tile[TURNED_TILE], turned[TURNED_TILE];
} workspace;

FUNCTION partial results_in(block_results *block) { return (partial){block->total, block->best, block->position}; }

// Neighbouring elements of x: its own, or in the tile.
FUNCTION const real *elements_of(const reduce_job *job, real *tile, int64_t offset, int64_t count) {
#if !defined(OA_COMPUTE_INTEGER)
  if (job->source) {
    VARIANT(oa_cpu_run_source)(job->source, tile, offset, count);
    return tile;
  }
#endif
  return borrow(tile, job->x, offset, 1, count);
}

#if !defined(OA_COMPUTE_INTEGER)
// A sum or product may have left the range of floats on the way to a result that fits. This takes the elements of one
// result again, with care: a sum scaled down by 2^64, a product with its exponent kept apart.
static double second_pass(const reduce_job *job, int64_t result, int64_t *done) {
  bool multiplies = job->params->kind == OA_PRODUCT;
  real tile[TILE];
  const real *run = tile;
  const int64_t width = job->inner == 1 ? TILE : 1;
  int64_t first = result / job->inner * job->pitch + result % job->inner, exponent = multiplies ? 0 : 64;
  double running = multiplies;
  for (int64_t at = 0; at < job->length && oa_cpu_affords(done, 8); at++) {
    if (at % width == 0) run = elements_of(job, tile, first + at * job->inner, oa_min(width, job->length - at));
    double element = run[at % width];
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

static void write_positions(const oa_matrix *out, int64_t offset, const real *positions, int64_t count) {
  if (out->dtype == OA_I32 && sizeof(real) == sizeof(int32_t)) {
    memcpy((int32_t *)oa_data(out) + offset, positions, (size_t)count * sizeof(int32_t));
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    real_bits position;
    memcpy(&position, positions + i, sizeof position);
    oa_write_integer(oa_data(out), offset + i, out->dtype, position);
  }
}

// Writes `columns` results to the output, from element `offset` on. Unless `slabs` is 1, they lie as [inner, slabs].
static void finish(const reduce_job *job, partial result, int64_t offset, int64_t columns, int64_t slabs,
                   workspace *work) {
  const oa_reduction kind = job->params->kind;
  if (kind == OA_SUM_SQUARES && job->out->dtype == OA_F64) { // keeps what the squares of f32 need: the range of `wide`
    double *out = (double *)oa_data(job->out) + offset;
    const int64_t inner = slabs > 1 ? job->inner : 1, each = columns / inner;
    for (int64_t c = 0; c < inner; c++) {
      for (int64_t slab = 0; slab < each; slab++) out[slab * inner + c] = (double)result.total[c * each + slab];
    }
    return;
  }
  real *values = seeks_position(kind) ? result.position : result.best;
  for (int64_t c = 0; kind == OA_MINIMUM && c < columns; c++) values[c] = FLIPPED(values[c]);
  for (int64_t c = 0; job->params->mean && c < columns; c++) result.total[c] /= (wide)job->length;
  for (int64_t c = 0; !seeks_extreme(kind) && c < columns; c++) values[c] = (real)result.total[c];
  if (slabs > 1 && job->inner > 1) {
    VARIANT(oa_cpu_transpose)(work->tile, job->inner, values, slabs, job->inner, slabs);
    values = work->tile;
  }
#if !defined(OA_COMPUTE_INTEGER)
  const bool multiplies = kind == OA_PRODUCT;
  const bool doubtful = multiplies || (kind == OA_SUM && !is_flawless(row_flaws(values, columns)));
  for (int64_t c = 0, done = 0; doubtful && c < columns; c++) {
    if (!isfinite(values[c]) || (multiplies && values[c] == 0)) values[c] = (real)second_pass(job, offset + c, &done);
  }
#endif
  if (seeks_position(kind)) {
    write_positions(job->out, offset, values, columns);
  } else {
    VARIANT(oa_cpu_store)(job->out, offset, 1, values, columns, false);
  }
}

// An item is one slab, of which a batch fits a tile.
static void reduce_slabs(const void *context, int64_t first, int64_t end, void *scratch) {
  const reduce_job *job = context;
  const oa_reduction kind = job->params->kind;
  workspace *work = scratch;
  const partial result = results_in(&work->results);
  const int64_t slab = job->length * job->inner;
  for (; first < end; first += job->batch) {
    const int64_t slabs = oa_min(job->batch, end - first), columns = slabs * job->inner;
    const real *x = elements_of(job, work->tile, first * job->pitch, slabs * slab);
    VARIANT(oa_cpu_begin_folds)(kind, result, columns, 0);
    if (job->method == ALONG) {
      VARIANT(oa_cpu_fold_rows)(kind, result, x, (fold_layout){slabs, job->length, job->pitch, 0, 0});
    } else {
      VARIANT(oa_cpu_transpose)(work->turned, slabs, x, job->pitch, slabs, slab);
      VARIANT(oa_cpu_fold_columns)(kind, result, work->turned, (fold_layout){job->length, columns, columns, 0, 1});
    }
    finish(job, result, first * job->inner, columns, slabs, work);
  }
}

// Folds the columns of rows of x, which start at `offset`. Those of another dtype are converted a few at a time.
static void fold_matrix(const reduce_job *job, partial into, int64_t offset, fold_layout layout, real *tile) {
  const int64_t most = job->x->dtype == REAL_DTYPE      ? layout.rows
                       : layout.pitch == layout.columns ? TURNED_TILE / layout.columns
                                                        : 1;
  for (fold_layout part = layout; layout.rows > 0; layout.rows -= part.rows, offset += part.rows * part.pitch) {
    part.rows = oa_min(most, layout.rows);
    const real *x = borrow(tile, job->x, offset, 1, part.rows * part.columns);
    VARIANT(oa_cpu_fold_columns)(job->params->kind, into, x, part);
    part.first += part.rows * part.step;
  }
}

// Strand s takes positions start + s, start + s + STRANDS and so on, and notes them without the s.
static void fold_strands(const reduce_job *job, partial into, int64_t offset, int64_t start, int64_t stop,
                         workspace *work) {
  const oa_reduction kind = job->params->kind;
  const partial strands = results_in(&work->strands);
  const int64_t width = STRANDS * job->inner, rows = (stop - start) / STRANDS, last = start + rows * STRANDS;
  VARIANT(oa_cpu_begin_folds)(kind, strands, width, start);
  fold_matrix(job, strands, offset + start * job->inner, (fold_layout){rows, width, width, start, STRANDS}, work->tile);
  const fold_layout rest = {stop > last, (stop - last) * job->inner, width, last, STRANDS};
  fold_matrix(job, strands, offset + last * job->inner, rest, work->tile);
  for (int64_t half = STRANDS / 2; half > 0; half /= 2)
    VARIANT(oa_cpu_merge_folds)(kind, strands, partial_at(strands, half * job->inner), half * job->inner, half);
  VARIANT(oa_cpu_merge_folds)(kind, into, strands, job->inner, 0);
}

// Reduces positions [start, stop) of `columns` neighbouring reductions, whose position 0 is at `offset` in x.
static void reduce_block(const reduce_job *job, partial into, int64_t offset, int64_t columns, int64_t start,
                         int64_t stop, workspace *work) {
  VARIANT(oa_cpu_begin_folds)(job->params->kind, into, columns, start);
  if (job->method == IN_STRANDS) {
    fold_strands(job, into, offset, start, stop, work);
  } else if (job->method == ACROSS) {
    const fold_layout layout = {stop - start, columns, job->inner, start, 1};
    fold_matrix(job, into, offset + start * job->inner, layout, work->tile);
  } else {
    for (int64_t at = start; at < stop; at += TILE) {
      const int64_t count = oa_min(TILE, stop - at);
      const real *x = elements_of(job, work->tile, offset + at, count);
      VARIANT(oa_cpu_fold_rows)(job->params->kind, into, x, (fold_layout){1, count, count, at, 0});
    }
  }
}

// Passes on `count` results: to the output, or to `combine_pieces`.
static void hand_over(const reduce_job *job, workspace *work, int64_t offset, int64_t count) {
  const partial result = results_in(&work->results);
  if (job->pieces == 1) {
    finish(job, result, offset, count, 1, work);
  } else if (seeks_extreme(job->params->kind)) {
    memcpy(job->shared.best + offset, result.best, (size_t)count * sizeof(real));
    memcpy(job->shared.position + offset, result.position, (size_t)count * sizeof(real));
  } else {
    memcpy(job->shared.total + offset, result.total, (size_t)count * sizeof(wide));
  }
}

// An item is one block of columns of one piece. The results of neighbouring items are neighbours too, so they collect
// in the workspace and are handed over together.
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
    reduce_block(job, partial_at(results_in(&work->results), held), outer * job->pitch + column, columns, start,
                 oa_min(start + job->piece_length, job->length), work);
    held += columns, column += columns;
    if (column == job->inner) column = 0, piece++;
    if (piece == job->pieces) piece = 0, outer++;
  }
  hand_over(job, work, offset, held);
}

// An item is one block of columns; the first piece takes in the others.
static void combine_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  const reduce_job *job = context;
  for (int64_t item = first; item < end; item++) {
    const int64_t outer = item / job->blocks, column = item % job->blocks * COLUMNS;
    const int64_t columns = oa_min(COLUMNS, job->inner - column);
    const partial result = partial_at(job->shared, outer * job->pieces * job->inner + column);
    for (int64_t piece = 1; piece < job->pieces; piece++)
      VARIANT(oa_cpu_merge_folds)(job->params->kind, result, partial_at(result, piece * job->inner), columns, 0);
    finish(job, result, outer * job->inner + column, columns, 1, scratch);
  }
}

static void reduce_in_pieces(oa_cpu *cpu, reduce_job *job) {
  job->blocks = oa_divide_up(job->inner, COLUMNS);
  const int64_t outer = oa_size(job->x, 0), results = outer * job->blocks, columns = oa_min(job->inner, COLUMNS);
  // A piece is long enough to repay combining it, no shorter than the threads need, and short enough to stop after.
  const int64_t shortest = oa_round_up(oa_cpu_grain(columns) * 2, STRANDS);
  job->piece_length = oa_max(shortest, oa_divide_up(job->length, oa_divide_up(AMPLE_PIECES, results)));
  job->piece_length = oa_min(job->piece_length, MOST_WORK / (job->method == ACROSS ? columns + ROW_COST : columns));
  if (job->length > job->piece_length) {
    job->pieces = oa_divide_up(job->length, job->piece_length);
    const size_t partials = (size_t)(outer * job->pieces * job->inner);
    job->shared.total = oa_cpu_shared_scratch(cpu, partials * (sizeof(wide) + 2 * sizeof(real)));
    if (!job->shared.total) return;
    job->shared.best = (real *)(job->shared.total + partials);
    job->shared.position = job->shared.best + partials;
  }
  const int64_t item_cost = oa_min(job->length, job->piece_length) * columns + 2 * ROW_COST;
  oa_cpu_for(cpu, results * job->pieces, oa_cpu_grain(item_cost), sizeof(workspace), reduce_items, job);
  if (job->pieces > 1)
    oa_cpu_for(cpu, results, oa_cpu_grain(job->pieces * columns), sizeof(workspace), combine_pieces, job);
}

void VARIANT(oa_cpu_reduce)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  reduce_job job = {.params = launch->params.data,
                    .x = x,
                    .source = launch->epilogue,
                    .out = launch->outputs.items[0],
                    .length = oa_size(x, 1),
                    .inner = oa_size(x, 2),
                    .pitch = x->stride[0],
                    .pieces = 1};
  if (x->dtype != REAL_DTYPE) job.pitch = job.length * job.inner; // such an x is dense
  const int64_t slab = oa_max(job.length * job.inner, 1);
  if (job.inner == 1 && job.length > SHORT_ROW) {
    job.method = ALONG;
  } else if (job.inner < STRANDS && slab <= SMALL_SLAB) {
    job.method = TURNED;
  } else {
    job.method = job.inner < NARROW && job.length >= 4 * STRANDS ? IN_STRANDS : ACROSS;
  }
  if (job.method == TURNED || (job.method == ALONG && slab <= TILE)) {
    job.batch = oa_min(COLUMNS / job.inner, TURNED_TILE / slab);
    if (job.batch > STRANDS) job.batch -= job.batch % STRANDS;
    const int64_t grain = oa_round_up(oa_cpu_grain(slab + 2 * job.inner), job.batch);
    oa_cpu_for(cpu, oa_size(x, 0), grain, sizeof(workspace), reduce_slabs, &job);
  } else {
    reduce_in_pieces(cpu, &job);
  }
}
