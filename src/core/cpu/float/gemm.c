// The gemm kernel: cuts a batch of products into pieces for the threads.
#include "core/cpu/float/multiply.h"
#include "core/cpu/general/tiles.h"
#include "core/kernels/layers.h"

#if defined(OA_BLAS)
#include <cblas.h>
#include <limits.h>
#endif

// In multiply-adds: a size above which smaller pieces even out the load.
enum { AMPLE_PIECE = 1 << 25 };

typedef struct {
  const oa_launch *launch;
  block_product whole; // the first of the batch
  enum { BY_TILES, BY_DOTS, BY_BLAS } method;
  int64_t piece_rows, piece_columns, row_pieces, column_pieces;
} gemm_job;

static strided first_of_batch(const oa_matrix *m) {
  return m ? (strided){oa_data(m), m->stride[2], m->stride[3]} : (strided){NULL, 0, 0};
}

static int64_t batch_offset(const oa_matrix *m, int64_t batch) {
  return batch == 0 ? 0 : batch / oa_size(m, 1) * m->stride[0] + batch % oa_size(m, 1) * m->stride[1];
}

#if defined(OA_BLAS)

enum { BLAS_PIECE = 512 };

// The leading dimension, or 0 if BLAS cannot describe the layout.
static int leading_dimension(strided m, int64_t rows, int64_t columns) {
  int64_t leading = m.column == 1 && m.row >= columns ? m.row : m.row == 1 && m.column >= rows ? m.column : 0;
  return leading <= INT_MAX ? (int)leading : 0;
}

// OpenBLAS takes the large products for which our kernels have only 128-bit vectors and it may have wider ones.
static bool suits_blas(const block_product *p) {
  return VECTOR_BYTES == 16 && oa_min(oa_min(p->m, p->n), p->k) >= 64 && oa_max(p->k, p->out_row) <= INT_MAX &&
         p->out_row >= p->n && leading_dimension(p->a, p->m, p->k) && leading_dimension(p->b, p->k, p->n);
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

static block_product piece_of(const gemm_job *job, int64_t item) {
  oa_matrix *const *inputs = job->launch->inputs.items;
  int64_t j = item % job->column_pieces * job->piece_columns, rest = item / job->column_pieces;
  int64_t i = rest % job->row_pieces * job->piece_rows, batch = rest / job->row_pieces;
  block_product p = job->whole;
  p.m = oa_min(job->piece_rows, p.m - i);
  p.n = oa_min(job->piece_columns, p.n - j);
  p.a.data += batch_offset(inputs[0], batch) + i * p.a.row;
  p.b.data += batch_offset(inputs[1], batch) + j * p.b.column;
  if (inputs[2]) p.addend.data += batch_offset(inputs[2], batch) + i * p.addend.row + j * p.addend.column;
  p.out += batch_offset(job->launch->outputs.items[0], batch) + i * p.out_row + j;
  return p;
}

static void multiply_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  const gemm_job *job = context;
  oa_formula activation = ((const oa_gemm_params *)job->launch->params.data)->activation;
  for (int64_t item = first; item < end; item++) {
    block_product p = piece_of(job, item);
    if (job->method == BY_TILES) VARIANT(oa_cpu_multiply)(&p, scratch);
    if (job->method == BY_DOTS) VARIANT(oa_cpu_multiply_by_dots)(&p);
#if defined(OA_BLAS)
    if (job->method == BY_BLAS) multiply_by_blas(&p);
#endif
    for (int64_t i = 0; activation != oa_formula_copy && i < p.m; i++) {
      real *row = p.out + i * p.out_row;
      VARIANT(oa_cpu_apply)(activation, row, row, row, row, p.n);
    }
  }
}

// Splits the longer side until each thread has as many pieces. Every piece packs its own operands, so few are best.
static void cut_for_threads(gemm_job *job, int64_t batch, int64_t work, int threads) {
  int64_t m = job->whole.m, n = job->whole.n, down = 1, across = 1;
  int64_t wanted = oa_min(work / LEAST_PIECE, threads * (1 + oa_min(work / threads / AMPLE_PIECE, 3)));
  for (int64_t pieces = batch; threads > 1 && wanted > 1; pieces = batch * down * across) {
    if (pieces >= wanted && (pieces % threads == 0 || pieces >= 4 * (int64_t)threads || wanted < threads)) break;
    bool taller = m / down >= oa_min(n / across, BLOCK_COLUMNS);
    if (taller ? m / down < 2 * TILE_ROWS : n / across < 2 * TILE_COLUMNS) break;
    *(taller ? &down : &across) += 1;
  }
  job->piece_rows = oa_round_up(oa_divide_up(m, down), TILE_ROWS);
  job->piece_columns = oa_round_up(oa_divide_up(n, across), TILE_COLUMNS);
}

void VARIANT(oa_cpu_gemm)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_gemm_params *params = launch->params.data;
  const oa_matrix *out = launch->outputs.items[0], *a = launch->inputs.items[0];
  gemm_job job = {.launch = launch};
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
  job.method = suits_dot_products(&job.whole) ? BY_DOTS : BY_TILES;
  // A product of few rows waits for b to arrive from memory, and takes as long as one of a tile's rows.
  int64_t batch = oa_size(out, 0) * oa_size(out, 1);
  int64_t work = oa_max(job.whole.m, TILE_ROWS) * job.whole.n * oa_max(job.whole.k, LANES);
  cut_for_threads(&job, batch, batch * work, cpu->thread_count);
#if defined(OA_BLAS)
  if (suits_blas(&job.whole)) { // its sums may depend on the cut, which therefore ignores the threads
    job.method = BY_BLAS;
    job.piece_rows = BLAS_PIECE / 2;
    job.piece_columns = BLAS_PIECE;
  }
#endif
  job.row_pieces = oa_divide_up(job.whole.m, job.piece_rows);
  job.column_pieces = oa_divide_up(job.whole.n, job.piece_columns);
  int64_t pieces = job.row_pieces * job.column_pieces;
  oa_cpu_for(cpu, batch * pieces, pieces > 1 ? 1 : oa_divide_up(LEAST_PIECE, work), sizeof(real[MULTIPLY_SCRATCH]),
             multiply_pieces, &job);
}
