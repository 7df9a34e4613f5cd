// One thread's matrix product, for the gemm kernel and for fused kernels that multiply blocks.
#ifndef OA_CPU_MULTIPLY_H
#define OA_CPU_MULTIPLY_H

#include "core/cpu/parts.h"

// The register tile is TILE_ROWS by TILE_VECTORS vectors: with its operands it fills the 16 or 32 vector registers.
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

// Ends one row of a step. For AArch64, GCC would otherwise load all rows' factors first, and spill sums to make room.
#if defined(__aarch64__)
#define END_OF_ROW __asm__ volatile("" :)
#else
#define END_OF_ROW (void)0
#endif

enum {
  TILE_ROWS = 6,
  TILE_COLUMNS = TILE_VECTORS * LANES,
  // A packed block of b, BLOCK_DEPTH by BLOCK_COLUMNS, stays in the second-level cache.
  BLOCK_DEPTH = 256,
  BLOCK_COLUMNS = 1024 / sizeof(real),
  MULTIPLY_SCRATCH = BLOCK_DEPTH * BLOCK_COLUMNS, // in elements
};

// In multiply-adds: the least that repays waking a thread, and the most between two chances to stop or pause.
enum { LEAST_PIECE = 1 << 17, MOST_PIECE = LANES << (VECTOR_BYTES == 16 ? 19 : 20) };

// `oa_cpu_affords`, in multiply-adds. A stretch of them is the largest piece.
FUNCTION bool affords_products(int64_t *done, int64_t work) {
  return oa_cpu_affords(done, work / (MOST_PIECE / OA_STRETCH) + 1);
}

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

// The product for up to `rows` by `columns` elements of the output, from element (i, j) on.
FUNCTION block_product part_of_output(block_product p, int64_t i, int64_t j, int64_t rows, int64_t columns) {
  p.m = oa_min(rows, p.m - i);
  p.n = oa_min(columns, p.n - j);
  p.a = strided_from(p.a, i, 0);
  p.b = strided_from(p.b, 0, j);
  p.addend = optional_from(p.addend, i, j);
  p.out += i * p.out_row + j;
  return p;
}

// Up to `depth` terms of each sum, from term `k` on. Any but the first part adds to what the earlier ones left.
FUNCTION block_product part_of_depth(block_product p, int64_t k, int64_t depth) {
  p.k = oa_min(depth, p.k - k);
  p.a = strided_from(p.a, 0, k);
  p.b = strided_from(p.b, k, 0);
  if (k > 0) p.addend = (strided){p.out, p.out_row, 1}, p.beta = 1;
  return p;
}

// beta * addend for `count` columns from (i, j) on, or zeros.
FUNCTION vector addend_at(const block_product *p, int64_t i, int64_t j, int64_t count) {
  if (!p->addend.data) return splat(0);
  const real *from = strided_from(p->addend, i, j).data;
  return p->beta * (p->addend.column ? load_part(from, count) : splat(*from));
}

// Each of these sums an element in the same order however the output is cut into parts. They are for tasks, and end
// early if theirs is to stop.

// The same holds for parts of the depth that are multiples of BLOCK_DEPTH. `scratch` is aligned.
void VARIANT(oa_cpu_multiply)(const block_product *p, real *scratch);

// Reads `panels` in place of b, and sums the whole depth in one go.
void VARIANT(oa_cpu_multiply_packed)(const block_product *p, const real *panels);

// With so few rows, packing b would cost more than the product. It is then read once, in the order in which it lies.
enum { FEW_ROWS = 3 };
FUNCTION bool suits_dot_products(const block_product *p) {
  return p->m <= FEW_ROWS && p->a.column == 1 && p->b.row == 1 && p->k >= LANES;
}
FUNCTION bool suits_rows(const block_product *p) { return p->m <= FEW_ROWS && p->b.column == 1; }
// In few_rows.c.
void VARIANT(oa_cpu_multiply_by_dots)(const block_product *p);
void VARIANT(oa_cpu_multiply_by_rows)(const block_product *p);

// In pack.c.

// Copies `from [rows, columns]` to rows of `to_row` elements, which it must not overlap.
void VARIANT(oa_cpu_pack)(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns);
// Cuts `b [depth, columns]` into panels of [depth, TILE_COLUMNS], and pads the last with zeros to whole vectors.
void VARIANT(oa_cpu_pack_panels)(real *panels, strided b, int64_t depth, int64_t columns);

#endif
