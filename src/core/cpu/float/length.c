// Euclidean lengths. The rare piece whose squares overflow or vanish is summed again, scaled by a power of two.
#include "core/cpu/general/tiles.h"
#include "core/cpu/rows.h"
#include "core/kernels/update.h"

// A sum below LEAST_SUM may have lost terms. Scaled up, or down after an overflow, all that matter have squares.
#if defined(OA_COMPUTE_F64)
static const real LEAST_SUM = 0x1p-900, UP = 0x1p600, DOWN = 0x1p-600;
#else
static const real LEAST_SUM = 0x1p-80F, UP = 0x1p88F, DOWN = 0x1p-80F;
#endif

static __attribute__((noinline)) wide sum_squares(const oa_matrix *x, int64_t first, int64_t end, real scale) {
  wide sum = 0;
  for (real tile[TILE]; first < end; first += TILE) {
    int64_t count = oa_min(TILE, end - first);
    const real *row = borrow(tile, x, first, 1, count);
    for (int64_t i = 0; scale != 1 && i < count; i++) tile[i] = row[i] * scale;
    sum += row_sum_squares(scale != 1 ? tile : row, count, 0);
  }
  return sum;
}

static void measure_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const oa_length_params *params = launch->params.data;
  real *lengths = oa_cpu_output(launch, 0), *reduced = oa_cpu_output(launch, 1);
  for (int64_t piece = first; piece < end; piece++) {
    int owner = oa_owner_of_piece(params->first_piece, launch->inputs.count, piece);
    const oa_matrix *x = launch->inputs.items[owner];
    int64_t start = (piece - params->first_piece[owner]) * params->piece;
    int64_t stop = oa_min(start + params->piece, oa_elements(x));
    wide sum = sum_squares(x, start, stop, 1);
    real scale = sum < LEAST_SUM ? UP : sum == INFINITY ? DOWN : 1;
    wide root = sqrt(scale == 1 ? sum : sum_squares(x, start, stop, scale));
    lengths[piece] = R(root / scale);
    if (reduced) reduced[piece] = R(root * OA_LENGTH_REDUCTION / scale);
  }
}

void VARIANT(oa_cpu_length)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t size = ((const oa_length_params *)launch->params.data)->piece;
  oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]), 2 * oa_cpu_grain(size), 0, measure_pieces, launch);
}
