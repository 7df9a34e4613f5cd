// One thread's matrix product, for the gemm kernel and for fused kernels that multiply blocks.
#ifndef OA_CPU_MULTIPLY_H
#define OA_CPU_MULTIPLY_H

#include "core/cpu/real.h"

// The register tile is TILE_ROWS by TILE_VECTORS vectors: with its operands it fills the 16 or 32 vector registers.
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

enum {
  TILE_ROWS = 6,
  TILE_COLUMNS = TILE_VECTORS * LANES,
  // A packed block of b, BLOCK_DEPTH by BLOCK_COLUMNS, stays in the second-level cache.
  BLOCK_DEPTH = 256,
  BLOCK_COLUMNS = 1024 / sizeof(real),
  BLOCK_ROWS = 16 * TILE_ROWS,
  MULTIPLY_SCRATCH = BLOCK_DEPTH * (BLOCK_COLUMNS + BLOCK_ROWS) + LANES, // in elements
};

enum { LEAST_PIECE = 1 << 17 }; // in multiply-adds: the least that repays waking a thread

// Element (i, j) is data[i * row + j * column].
typedef struct {
  const real *data;
  int64_t row, column;
} strided;

FUNCTION strided strided_from(strided m, int64_t i, int64_t j) {
  return (strided){m.data + i * m.row + j * m.column, m.row, m.column};
}

FUNCTION strided optional_from(strided m, int64_t i, int64_t j) { return m.data ? strided_from(m, i, j) : m; }

FUNCTION strided strided_transpose(strided m) { return (strided){m.data, m.column, m.row}; }

// out [m, n] = alpha * a [m, k] b [k, n] + beta * addend. The addend is optional, has a column stride of 0 or 1, and
// may be `out`.
typedef struct {
  int64_t m, n, k;
  strided a, b, addend;
  real *out;
  int64_t out_row;
  real alpha, beta;
} block_product;

// Each element is summed in the same order however the product is cut into pieces. `scratch` is aligned.
void VARIANT(oa_cpu_multiply)(const block_product *p, real *scratch);

// With so few rows, packing b would cost more than the product; its columns are then used as they lie.
FUNCTION bool suits_dot_products(const block_product *p) {
  return p->m <= 3 && p->a.column == 1 && p->b.row == 1 && p->k >= LANES;
}
void VARIANT(oa_cpu_multiply_by_dots)(const block_product *p);

// Copies `from [rows, columns]` to rows of `to_row` elements, which it must not overlap. In pack.c.
void VARIANT(oa_cpu_pack)(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns);

#endif
