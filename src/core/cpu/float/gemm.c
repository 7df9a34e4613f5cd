// The gemm kernel: shares a batch of products, out [m, n] = a [m, k] b [k, n], among the threads.
//
// It makes two choices. The method is how one thread multiplies (multiply.h). The plan is how the work is cut:
//
//   one piece        too small to share
//   splits           a small output of long sums: the threads take parts of the depth, which are then added
//   pieces           the rest: each thread takes rectangles of the output, and packs what they need
//
// Every plan keeps two rules. The work between two chances to stop or pause is about MOST_PIECE at most, for which a
// deep product may take several passes, each over a part of the depth. And the number of threads may move the cuts of
// the output, but never those that round a sum, so the result does not depend on it.
#include "core/cpu/float/multiply.h"
#include "core/cpu/general/program.h"
#include "core/cpu/general/tiles.h"
#include "core/kept.h"
#include "core/kernels/layers.h"

#if defined(OA_BLAS)
#include <cblas.h>
#include <limits.h>

#include "core/cpu/blas_lock.h"
#endif

// The limits of the plans are empirical, unless a reason is given.
enum {
  STREAMING_ROWS = 16,           // fetching b from memory takes as long as multiplying about so many rows by it
  LEAST_DEPTH = 4 * LANES,       // a shallower product takes as long as this one, in writing its output
  THREAD_WORK = 2 * LEAST_PIECE, // repays one more thread, which must also pack its own operands
  AMPLE_PIECES = 32,             // one piece more or less then hardly matters
  PIECES_PER_THREAD = 4,         // must do for many threads, as smaller pieces would pack too often
  MOST_PIECE_OUTPUT = 1 << 17,   // elements, which are then still in a near cache for the activation
  LARGE_PIECE = 2 * MOST_PIECE,  // a block of b then meets 256 rows or more, and packing it hardly counts
  CUT_GROWTH = 8, // the cuts grow by one at first and then by an eighth, so that a huge product needs few rounds
  DOTS_DEPTH = 16 * BLOCK_DEPTH, // of one pass of dot products

  LARGEST_SPLIT_OUTPUT = 1 << 15, // each split writes an output of its own, which must be added up
  LEAST_SPLIT_DEPTH = 3 * BLOCK_DEPTH / 4,
  MOST_SPLITS = 16,
};

typedef enum { BY_TILES, BY_DOTS, BY_DOT_TILES, BY_ROWS, BY_BLAS } method;

typedef struct {
  const oa_launch *launch;
  block_product whole; // the first of the batch
  method method;
  bool is_final;          // whether its output is the launch's, rather than a partial sum
  int64_t narrow_columns; // the last ones, which `oa_cpu_multiply_narrow` takes from the tiles
  const real *kept;       // all of b, packed: the panels of each BLOCK_DEPTH rows in turn
  int64_t batch;
  int64_t split_depth; // unless 0, the batch is made of such parts of one product's depth, each with its own output
  int64_t piece_rows, piece_columns, row_pieces, column_pieces; // the size of a piece, and their number each way
  int64_t pass_start, pass_depth;                               // the terms of each sum that are in hand
  real *shared;                                                 // the outputs of the splits
} gemm_job;

static strided first_of_batch(const oa_matrix *m) {
  return m ? (strided){oa_data(m), m->stride[2], m->stride[3]} : (strided){NULL, 0, 0};
}

static int64_t batch_offset(const oa_matrix *m, int64_t batch) {
  return batch / oa_size(m, 1) * m->stride[0] + batch % oa_size(m, 1) * m->stride[1];
}

static block_product member_of_batch(const gemm_job *job, int64_t index) {
  oa_matrix *const *inputs = job->launch->inputs.items;
  block_product p = job->whole;
  if (job->split_depth) {
    p = part_of_depth(p, index * job->split_depth, job->split_depth);
    p.addend.data = NULL;
    p.out += index * p.m * p.out_row;
  } else if (index > 0) {
    p.a.data += batch_offset(inputs[0], index);
    p.b.data += batch_offset(inputs[1], index);
    if (inputs[2]) p.addend.data += batch_offset(inputs[2], index);
    p.out += batch_offset(job->launch->outputs.items[0], index);
  }
  return p;
}

// Follows the last pass of each piece, while its output is still in the cache.
static void finish(const gemm_job *job, const block_product *p) {
  if (!job->is_final) return;
  const oa_gemm_params *params = job->launch->params.data;
  const oa_formula activation = job->whole.rectifies ? oa_formula_copy : params->activation;
  const bool gapless = p->out_row == p->n;
  for (int64_t i = 0; activation != oa_formula_copy && i < (gapless ? 1 : p->m); i++) {
    real *run = p->out + i * p->out_row;
    VARIANT(oa_cpu_apply)(activation, run, run, run, run, gapless ? p->m * p->n : p->n);
  }
  if (!job->whole.passed) finish_outputs(job->launch, p->out, p->m, p->out_row, p->n);
}

#if defined(OA_BLAS)

enum {
  LEAST_BLAS_SIZE = 64, // of m, n and k
  BLAS_PIECE = 192,     // rows and columns
};

// The leading dimension, or 0 if BLAS cannot describe the layout.
static int leading_dimension(strided m, int64_t rows, int64_t columns) {
  int64_t leading = m.column == 1 && m.row >= columns ? m.row : m.row == 1 && m.column >= rows ? m.column : 0;
  return leading <= INT_MAX ? (int)leading : 0;
}

// OpenBLAS takes the large products for which our kernels have only 128-bit vectors and it may have wider ones. With an
// alpha of 0 it would not read the operands, and so lose their NaNs.
static bool suits_blas(const block_product *p) {
  if (VECTOR_BYTES > 16 || oa_min(oa_min(p->m, p->n), p->k) < LEAST_BLAS_SIZE || p->alpha == 0) return false;
  return leading_dimension(p->a, p->m, p->k) && leading_dimension(p->b, p->k, p->n) && p->out_row >= p->n &&
         p->out_row <= INT_MAX;
}

static void multiply_by_blas(const block_product *p) {
  if (p->addend.data && p->addend.data != p->out) VARIANT(oa_cpu_pack)(p->out, p->out_row, p->addend, p->m, p->n);
  _Generic(R(0), float
           : cblas_sgemm, double
           : cblas_dgemm)(CblasRowMajor, p->a.column == 1 ? CblasNoTrans : CblasTrans,
                          p->b.column == 1 ? CblasNoTrans : CblasTrans, (int)p->m, (int)p->n, (int)p->k, p->alpha,
                          p->a.data, leading_dimension(p->a, p->m, p->k), p->b.data,
                          leading_dimension(p->b, p->k, p->n), p->addend.data ? p->beta : 0, p->out, (int)p->out_row);
}

#endif

// Pieces that pack their own operands

// For a piece that starts at column `j` of the output, and at `pass_start` in the depth.
static void multiply_by_tiles(const gemm_job *job, block_product *p, int64_t j, void *scratch) {
  const int64_t narrow = j + p->n == job->whole.n ? job->narrow_columns : 0;
  if (narrow > 0) {
    block_product rest = part_of_output(*p, 0, p->n - narrow, p->m, narrow);
    VARIANT(oa_cpu_multiply_narrow)(&rest, scratch);
  }
  p->n -= narrow;
  if (p->n > 0 && !job->kept) VARIANT(oa_cpu_multiply)(p, scratch);
  for (int64_t k = 0; job->kept && k < p->k; k += BLOCK_DEPTH) {
    const real *panels = job->kept + (job->pass_start + k) * oa_round_up(job->whole.n, TILE_COLUMNS);
    block_product block = part_of_depth(*p, k, BLOCK_DEPTH);
    VARIANT(oa_cpu_multiply_packed)(&block, panels + j * block.k);
  }
  p->n += narrow;
}

FUNCTION void multiply_piece(const gemm_job *job, block_product *p, int64_t j, void *scratch) {
  if (job->method == BY_TILES) multiply_by_tiles(job, p, j, scratch);
  if (job->method == BY_DOTS) VARIANT(oa_cpu_multiply_by_dots)(p);
  if (job->method == BY_DOT_TILES) VARIANT(oa_cpu_multiply_by_dot_tiles)(p);
  if (job->method == BY_ROWS) VARIANT(oa_cpu_multiply_by_rows)(p);
#if defined(OA_BLAS)
  if (job->method == BY_BLAS) multiply_by_blas(p);
#endif
}

FUNCTION size_t scratch_for(const gemm_job *job) {
  return job->method == BY_TILES ? sizeof(real[MULTIPLY_SCRATCH]) : 0;
}

// An item is one piece of one product, over the pass in hand.
static void multiply_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  const gemm_job *job = context;
  for (int64_t item = first; item < end; item++) {
    int64_t j = item % job->column_pieces * job->piece_columns, rest = item / job->column_pieces;
    int64_t i = rest % job->row_pieces * job->piece_rows;
    block_product p =
        part_of_output(member_of_batch(job, rest / job->row_pieces), i, j, job->piece_rows, job->piece_columns);
    if (job->pass_start > 0 && job->pass_start >= p.k) continue; // the last split may be shorter
    bool last = job->pass_start + job->pass_depth >= p.k;
    p = part_of_depth(p, job->pass_start, job->pass_depth);
    multiply_piece(job, &p, j, scratch);
    if (last) finish(job, &p);
  }
}

static int64_t depth_of(const gemm_job *job) { return job->split_depth ? job->split_depth : job->whole.k; }

// The time that a product takes, in multiply-adds. A thin one is bound by something else, and counts as a thicker one.
static int64_t work_of(int64_t rows, int64_t columns, int64_t depth) {
  return oa_max(rows, STREAMING_ROWS) * oa_max(columns, LANES) * oa_max(depth, LEAST_DEPTH);
}

// Whether so many pieces keep `useful` of the threads busy until the end.
static bool shares_evenly(int64_t pieces, int64_t useful, int64_t threads) {
  if (useful < threads) return pieces >= useful;
  return pieces % threads == 0 || pieces >= oa_max(PIECES_PER_THREAD * threads, AMPLE_PIECES);
}

typedef enum { CUT_ROWS, CUT_COLUMNS, CUT_NOTHING } cut;

// The longer side of a piece, since a square reads the least for its work. Columns beyond a block do not count, as
// those are taken a block at a time anyway. A piece that is too long loses those first, so that what it packs meets
// more rows. A side of less than two tiles stays whole.
static cut next_cut(int64_t rows, int64_t columns, bool is_short) {
  if (!is_short && columns >= BLOCK_COLUMNS + BLOCK_COLUMNS / 2) return CUT_COLUMNS;
  if (rows >= 2 * TILE_ROWS && rows >= oa_min(columns, BLOCK_COLUMNS)) return CUT_ROWS;
  return columns >= 2 * TILE_COLUMNS ? CUT_COLUMNS : CUT_NOTHING;
}

// Sets the size of the pieces and the depth of a pass. Every piece packs its own operands, so few are best: the output
// is cut `down` by `across` times, and only until the pieces are short enough and share out evenly.
static void cut_for_threads(const oa_cpu *cpu, gemm_job *job) {
  const int64_t m = job->whole.m, n = job->whole.n, depth = depth_of(job);
  const int64_t useful_threads = job->batch * work_of(m, n, depth) / THREAD_WORK;
  // A pass must not move a rounding. Tiles round after every block anyway, so theirs can be any number of blocks. Dot
  // products round where a pass ends, so theirs has a fixed depth.
  const bool by_dots = job->method == BY_DOTS || job->method == BY_DOT_TILES;
  const int64_t least_pass = oa_min(depth, by_dots ? DOTS_DEPTH : BLOCK_DEPTH);
  // Tiles can stop between two blocks of a piece, but several threads can pause only between two pieces. Outside a
  // timeslice they therefore take the whole depth at once, which keeps the output in the cache, in larger pieces.
  const bool at_once = job->method == BY_TILES && !cpu->ctx->timeslice;
  int64_t down = 1, across = 1, work;
  for (;;) {
    job->piece_rows = oa_round_up(oa_divide_up(m, down), TILE_ROWS);
    job->piece_columns = oa_round_up(oa_divide_up(n, across), TILE_COLUMNS);
    work = work_of(job->piece_rows, job->piece_columns, least_pass);
    bool is_short =
        work <= (at_once ? LARGE_PIECE : MOST_PIECE) && job->piece_rows * job->piece_columns <= MOST_PIECE_OUTPUT;
    if (is_short && shares_evenly(job->batch * down * across, useful_threads, cpu->thread_count)) break;
    cut side = next_cut(m / down, n / across, is_short);
    if (side == CUT_NOTHING) break;
    int64_t *cuts = side == CUT_ROWS ? &down : &across;
    *cuts += 1 + *cuts / CUT_GROWTH;
  }
  job->pass_depth = at_once ? oa_max(depth, 1) : by_dots ? least_pass : oa_max(MOST_PIECE / work, 1) * BLOCK_DEPTH;
}

static void multiply_in_pieces(oa_cpu *cpu, gemm_job *job) {
  if (job->method != BY_BLAS) cut_for_threads(cpu, job);
  job->row_pieces = oa_divide_up(job->whole.m, job->piece_rows);
  job->column_pieces = oa_divide_up(job->whole.n, job->piece_columns);
  int64_t pieces = job->row_pieces * job->column_pieces, depth = depth_of(job);
  // Products that are not cut at all go to a thread several at a time.
  int64_t grain = pieces > 1 ? 1 : oa_divide_up(THREAD_WORK, work_of(job->whole.m, job->whole.n, depth));
  job->pass_start = 0;
  do {
    oa_cpu_for(cpu, job->batch * pieces, grain, scratch_for(job), multiply_pieces, job);
    job->pass_start += job->pass_depth;
  } while (job->pass_start < depth && !oa_failed(cpu->ctx));
}

// Small outputs of long sums, such as a weight's gradient: each thread takes a part of the depth, and so reads only
// the rows of a batch that it has just written.
//
//   out = a[:, first part] b[first part, :] + a[:, second part] b[second part, :] + ...

static bool suits_splitting(const gemm_job *job) {
  const block_product *p = &job->whole;
  if (job->batch != 1 || (job->method != BY_TILES && job->method != BY_ROWS)) return false;
  bool is_deep = p->k >= 2 * BLOCK_DEPTH && p->k >= 2 * oa_max(p->m, p->n);
  return is_deep && p->m * p->n <= LARGEST_SPLIT_OUTPUT;
}

// out = beta * addend + the outputs of the splits, [splits, m, row], in their order. An item is one row.
static void add_splits(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const gemm_job *job = context;
  block_product p = part_of_output(job->whole, first, 0, end - first, job->whole.n);
  int64_t row = oa_round_up(p.n, LANES), split = job->whole.m * row;
  for (int64_t i = 0; i < p.m; i++) {
    const real *sums = job->shared + (first + i) * row;
    for (int64_t j = 0; j < p.n; j += LANES) {
      int64_t count = oa_min(LANES, p.n - j);
      vector total = addend_at(&p, i, j, count);
      for (int64_t index = 0; index < job->batch; index++) total += load(sums + index * split + j);
      store_part(p.out + i * p.out_row + j, total, count);
    }
  }
  finish(job, &p);
}

// The parts depend on the shape alone. Their number is a power of two, which most numbers of threads divide.
static void multiply_in_splits(oa_cpu *cpu, gemm_job *job) {
  int64_t m = job->whole.m, row = oa_round_up(job->whole.n, LANES);
  job->batch = 2;
  while (job->batch < MOST_SPLITS && job->whole.k >= 2 * job->batch * LEAST_SPLIT_DEPTH) job->batch *= 2;
  job->shared = oa_cpu_shared_scratch(cpu, (uint64_t)(job->batch * m * row) * sizeof(real));
  if (!job->shared) return;
  gemm_job splits = *job;
  splits.split_depth = oa_divide_up(job->whole.k, job->batch);
  splits.is_final = false;
  splits.whole.out = job->shared;
  splits.whole.out_row = row;
  multiply_in_pieces(cpu, &splits);
  oa_cpu_for(cpu, m, oa_cpu_grain(job->batch * row), 0, add_splits, job);
}

// Products too small to share, as in a game's network, where planning the pieces would take as long as the product

// One pass, and no work for a second thread.
static bool is_one_piece(const oa_cpu *cpu, const gemm_job *job) {
  const block_product *p = &job->whole;
  return job->batch == 1 && job->method != BY_BLAS && p->k <= BLOCK_DEPTH &&
         work_of(p->m, p->n, p->k) < (cpu->thread_count == 1 ? MOST_PIECE / 4 : 2 * THREAD_WORK);
}

static void multiply_whole(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)first, (void)end;
  const gemm_job *job = context;
  block_product p = job->whole;
  multiply_piece(job, &p, 0, scratch);
  finish(job, &p);
}

// An item is one product of the batch. Neighbours along its inner axis lie a stride apart, which saves dividing. Their
// outputs are finished together if they form one taller matrix.
static void multiply_tiny(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const gemm_job *job = context;
  oa_matrix *const *inputs = job->launch->inputs.items, *out = job->launch->outputs.items[0];
  const bool is_stacked = out->stride[1] == job->whole.m * job->whole.out_row;
  for (int64_t index = first, stop; index < end;) {
    block_product p = member_of_batch(job, index), stack = p;
    stop = is_stacked ? oa_min(end, oa_round_up(index + 1, oa_size(out, 1))) : index + 1;
    stack.m *= stop - index;
    for (; index < stop; index++) {
      VARIANT(oa_cpu_multiply_tiny)(&p);
      p.a.data += inputs[0]->stride[1], p.b.data += inputs[1]->stride[1], p.out += out->stride[1];
      if (inputs[2]) p.addend.data += inputs[2]->stride[1];
    }
    finish(job, &stack);
  }
}

// Small weights stay packed while they do not change (core/kept.h)

// Against more rows, or a b that must come from memory anyway, packing is too small a part of the time.
static bool suits_keeping(const gemm_job *job) {
  enum { MOST_ROWS = 32 * TILE_ROWS };
  const block_product *p = &job->whole;
  return job->method == BY_TILES && job->batch == 1 && p->m <= MOST_ROWS && p->n >= LANES && p->k > 0 &&
         p->n * p->k <= CACHED_ELEMENTS && needs_packing(p);
}

static void pack_kept(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)first, (void)end, (void)scratch;
  const gemm_job *job = context;
  for (int64_t k = 0; k < job->whole.k; k += BLOCK_DEPTH) {
    block_product p = part_of_depth(job->whole, k, BLOCK_DEPTH);
    VARIANT(oa_cpu_pack_panels)((real *)job->kept + k * oa_round_up(p.n, TILE_COLUMNS), p.b, p.k, p.n);
  }
}

static oa_kept *find_kept_panels(oa_cpu *cpu, gemm_job *job) {
  static const char LAYOUT = 0;
  const uint64_t bytes = (uint64_t)(job->whole.k * oa_round_up(job->whole.n, TILE_COLUMNS)) * sizeof(real);
  oa_kept *copy = suits_keeping(job) ? oa_kept_take(cpu->ctx, job->launch->inputs.items[1], &LAYOUT, bytes) : NULL;
  if (!copy) return NULL;
  job->kept = copy->memory;
  if (!copy->filled) oa_cpu_for(cpu, 1, 1, 0, pack_kept, job);
  return copy;
}

// The result of a ReLU, if the epilogue is nothing but that ReLU's gradient, in place; or else NULL.
static const real *result_of_relu(const oa_launch *launch) {
  enum { OUT, PRODUCT }; // registers
  if (!launch->epilogue) return NULL;
  const oa_launch *map = &launch->epilogue->map;
  const oa_program *program = map->params.data;
  const oa_instruction *only = program->code;
  if (program->length > 1 || only->formula != oa_formula_reluBwd || only->rounding || map->outputs.count != 1 ||
      only->operands[2] != PRODUCT || only->operands[0] <= PRODUCT ||
      oa_cpu_output(map, OUT) != oa_cpu_output(launch, 0))
    return NULL;
  const int input = only->operands[0] - PRODUCT;
  const bool is_whole = launch->epilogue->inputs[input].repeats == 1 &&
                        launch->epilogue->inputs[input].size == oa_elements(launch->outputs.items[0]);
  return is_whole ? oa_cpu_input(map, input) : NULL;
}

static method method_for(const block_product *p) {
#if defined(OA_BLAS)
  if (suits_blas(p) && oa_blas_is_usable()) return BY_BLAS;
#endif
  return suits_dot_products(p) ? BY_DOTS : suits_rows(p) ? BY_ROWS : suits_dot_tiles(p) ? BY_DOT_TILES : BY_TILES;
}

void VARIANT(oa_cpu_gemm)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_gemm_params *params = launch->params.data;
  const oa_matrix *out = launch->outputs.items[0], *a = launch->inputs.items[0];
  gemm_job job = {.launch = launch, .is_final = true, .batch = oa_size(out, 0) * oa_size(out, 1)};
  job.whole = (block_product){.m = oa_size(out, 2),
                              .n = oa_size(out, 3),
                              .k = oa_size(a, 3),
                              .a = first_of_batch(a),
                              .b = first_of_batch(launch->inputs.items[1]),
                              .addend = first_of_batch(launch->inputs.items[2]),
                              .out = oa_data(out),
                              .out_row = out->stride[2],
                              .alpha = R(params->alpha),
                              .beta = R(params->beta)};
  if (is_tiny(&job.whole)) {
    oa_cpu_for(cpu, job.batch, oa_cpu_grain(job.whole.m * (job.whole.k + STORING_DEPTH)), 0, multiply_tiny, &job);
    return;
  }
  job.method = method_for(&job.whole);
  if (job.method == BY_TILES) job.narrow_columns = VARIANT(oa_cpu_narrow_columns)(&job.whole);
#if defined(OA_BLAS)
  if (job.method == BY_BLAS) { // its sums may depend on the cut, which therefore ignores the threads
    job.piece_rows = job.piece_columns = BLAS_PIECE;
    job.pass_depth = BLOCK_DEPTH;
  }
#endif
  if (suits_splitting(&job)) {
    multiply_in_splits(cpu, &job);
  } else {
    if (job.method == BY_TILES && !job.narrow_columns && job.whole.k > 0) {
      job.whole.rectifies = params->activation == oa_formula_relu;
      if (params->activation == oa_formula_copy && job.batch == 1) job.whole.passed = result_of_relu(launch);
    }
    oa_kept *copy = find_kept_panels(cpu, &job);
    if (is_one_piece(cpu, &job)) {
      oa_cpu_for(cpu, 1, 1, scratch_for(&job), multiply_whole, &job);
    } else {
      multiply_in_pieces(cpu, &job);
    }
    oa_kept_put_back(cpu->ctx, copy);
  }
}
