// One thread's matrix product, out [m, n] = a [m, k] b [k, n], for the gemm kernel and for fused kernels.
//
// A core multiplies faster than it loads, so the product is cut up until each load serves many multiply-adds:
//
//                               b   +-------+-------+-------+
//                                   | panel |       |       |   A block of b is BLOCK_DEPTH by BLOCK_COLUMNS,
//                                   |       |       |       |   256 KB, and stays in the second-level cache.
//                                   +-------+-------+-------+   It is copied ("packed") into panels, each contiguous.
//   a   +---------------+     out   +-------+-------+-------+
//       |     strip     |           | tile  |  -->  |       |   A strip of a, TILE_ROWS by BLOCK_DEPTH, stays in the
//       +---------------+           +-------+-------+-------+   first-level cache while the panels pass by.
//       |               |           |   |                   |
//       +---------------+           +---v-------------------+   A strip times a panel is a tile, held in registers.
#ifndef OA_CPU_MULTIPLY_H
#define OA_CPU_MULTIPLY_H

#include <stdlib.h>

#include "core/cpu/parts.h"

// A tile is TILE_ROWS by TILE_VECTORS vectors of sums. With a row of the panel and one element of a, it needs
// 6 * 2 + 2 + 1 = 15 of 16 vector registers, or 6 * 4 + 4 + 1 = 29 of 32.
#if VECTOR_BYTES == 64 || defined(__aarch64__) || defined(__wasm__)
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

// Runs the statement for each sum of a tile of `rows` by `vectors`, as row `i` and vector `v`. Unrolling it fully is
// what lets the sums live in registers.
#define EACH_SUM(statement)                                                                                            \
  _Pragma("GCC unroll 6") for (int i = 0; i < rows; i++) {                                                             \
    _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++) { statement; }                                           \
  }

enum {
  TILE_ROWS = 6,
  TILE_COLUMNS = TILE_VECTORS * LANES,
  BLOCK_DEPTH = 256,
  BLOCK_COLUMNS = 1024 / sizeof(real),
  BAND_ROWS = 8 * TILE_ROWS, // of a transposed a, which are copied together: whole cache lines
  MULTIPLY_SCRATCH = BLOCK_DEPTH * (BLOCK_COLUMNS + BAND_ROWS), // in elements
  STORING_DEPTH = 8, // storing a tile counts as so many more terms of its sums
};

// Sizes of one thread's piece of work, in multiply-adds.
enum {
  LEAST_PIECE = 1 << 17, // repays waking a thread
  // The most between two chances to stop or pause: 2^20 vector instructions, or about 0.2 ms. The 128-bit kernels
  // count two instructions for a multiply-add, as SSE2 needs.
  MOST_PIECE = LANES << (VECTOR_BYTES == 16 ? 19 : 20),
};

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
  bool rectifies; // whether a ReLU follows. Only tiles heed this, for which it is one instruction on sums in registers.
  // Likewise for a ReLU's gradient: unless NULL, sums become 0 where this, which lies as `out` does, is not above 0.
  const real *passed;
} block_product;

// The product for up to `rows` by `columns` elements of the output, from element (i, j) on.
FUNCTION block_product part_of_output(block_product p, int64_t i, int64_t j, int64_t rows, int64_t columns) {
  p.m = oa_min(rows, p.m - i);
  p.n = oa_min(columns, p.n - j);
  p.a = strided_from(p.a, i, 0);
  p.b = strided_from(p.b, 0, j);
  p.addend = optional_from(p.addend, i, j);
  p.out += i * p.out_row + j;
  if (p.passed) p.passed += i * p.out_row + j;
  return p;
}

// Up to `depth` terms of each sum, from term `k` on. Any but the first part adds to what the earlier ones left.
FUNCTION block_product part_of_depth(block_product p, int64_t k, int64_t depth) {
  if (k + depth < p.k) p.rectifies = false, p.passed = NULL;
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

// Whether `depth` rows that lie `stride` apart are as good as packed: they span no more than the smallest usual
// first-level cache, or than a panel would.
FUNCTION bool is_compact(int64_t depth, int64_t stride) {
  enum { FIRST_LEVEL_BYTES = 32 << 10 };
  return depth * llabs(stride) * (int64_t)sizeof(real) <=
         oa_max(FIRST_LEVEL_BYTES, sizeof(real[BLOCK_DEPTH][TILE_COLUMNS]));
}

// Packing costs a pass over b. That is saved where b has contiguous rows, and is either compact or read by too few
// strips to repay it.
FUNCTION bool needs_packing(const block_product *p) {
  enum { FEW_STRIPS = 6, SHALLOW = BLOCK_DEPTH / 2 }; // both empirical
  bool little_reuse = p->m <= TILE_ROWS || (p->m <= FEW_STRIPS * TILE_ROWS && p->k <= SHALLOW);
  return p->b.column != 1 || !(little_reuse || is_compact(oa_min(p->k, BLOCK_DEPTH), p->b.row));
}

// Each of these sums an element in the same order however the output is cut into parts. They are for tasks, and end
// early if theirs is to stop.

// By tiles. The order is also the same if the depth is cut at multiples of BLOCK_DEPTH. `scratch` is aligned, and has
// MULTIPLY_SCRATCH elements.
void VARIANT(oa_cpu_multiply)(const block_product *p, real *scratch);

// By tiles, with `panels` in place of b. It sums the whole depth in one go.
void VARIANT(oa_cpu_multiply_packed)(const block_product *p, const real *panels);

// In few_rows.c. With at most half a tile of rows, packing b would cost more than the product. It is then read once, in
// the order in which it lies: by dot products if its columns are contiguous, and by rows if its rows are.
enum { FEW_ROWS = 3 };
FUNCTION bool suits_dot_products(const block_product *p) {
  return p->m <= FEW_ROWS && p->a.column == 1 && p->b.row == 1 && p->k >= LANES;
}
FUNCTION bool suits_rows(const block_product *p) { return p->m <= FEW_ROWS && p->b.column == 1; }
void VARIANT(oa_cpu_multiply_by_dots)(const block_product *p);
void VARIANT(oa_cpu_multiply_by_rows)(const block_product *p);

// With some more rows, the transpose of a large weight is still best read where it lies, by tiles of dot products.
// Those need long sums to repay adding up their lanes.
enum { CACHED_ELEMENTS = 1 << 16 }; // a b no larger than this, 256 KB of f32, is likely in the cache already
FUNCTION bool suits_dot_tiles(const block_product *p) {
  enum { MOST_ROWS = 24 }; // empirical: from there on, packing b pays
  return LANES >= 8 && p->m <= MOST_ROWS && p->a.column == 1 && p->b.row == 1 && p->k >= 16 * LANES &&
         p->n * p->k > CACHED_ELEMENTS;
}
void VARIANT(oa_cpu_multiply_by_dot_tiles)(const block_product *p);

// In narrow.c. A tile spends a whole vector on the last n % LANES columns, however few. This is their number if they
// are better done as the few rows of the transposed product, and else 0. Ask it of the whole product, not of a part.
int64_t VARIANT(oa_cpu_narrow_columns)(const block_product *p);
void VARIANT(oa_cpu_multiply_narrow)(const block_product *p, real *scratch);

// For matrices of a few elements each way, where setting up a tile would take longer than the arithmetic.
enum { TINY_SIDE = 8 };
FUNCTION bool is_tiny(const block_product *p) {
  return p->m <= TINY_SIDE && p->k <= TINY_SIDE && p->n <= oa_min(TINY_SIDE, LANES);
}
void VARIANT(oa_cpu_multiply_tiny)(const block_product *p);

// In pack.c.

// Copies `from [rows, columns]` to rows of `to_row` elements, which it must not overlap.
void VARIANT(oa_cpu_pack)(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns);
// Cuts `b [depth, columns]` into panels of [depth, TILE_COLUMNS], and pads the last with zeros to whole vectors.
void VARIANT(oa_cpu_pack_panels)(real *panels, strided b, int64_t depth, int64_t columns);

#endif
