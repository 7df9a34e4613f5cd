#include "core/cpu/float/multiply.h"

#include <stdlib.h>

#include "core/cpu/rows.h"

// One register tile's work: `b` has whole vectors in each row, and so have the addend and the output.
typedef struct {
  int64_t depth;
  strided a, addend;
  const real *b;
  real *out;
  int64_t b_row, out_row;
  real alpha, beta;
} tile_product;

FUNCTION void multiply_tile(const tile_product *p, const int rows, const int vectors) {
  vector sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++) {
    __builtin_prefetch(p->out + i * p->out_row, 1);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) sums[i][v] = (vector){0};
  }
  const real *a = p->a.data, *b = p->b;
  const int64_t a_row = p->a.row, a_column = p->a.column, b_row = p->b_row;
#pragma GCC unroll 2
  for (int64_t k = p->depth; k > 0; k--, a += a_column, b += b_row) {
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
      vector factor = splat(a[i * a_row]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; v++) sums[i][v] += factor * load(b + v * LANES);
    }
  }
  const strided addend = p->addend;
  const real alpha = p->alpha, beta = p->beta;
  real *const out = p->out;
  const int64_t out_row = p->out_row;
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
      vector extra = {0};
      if (addend.data) {
        const real *from = addend.data + i * addend.row;
        extra = beta * (addend.column ? load(from + v * LANES) : splat(*from));
      }
      store(out + i * out_row + v * LANES, alpha * sums[i][v] + extra);
    }
  }
}

typedef void tile_function(const tile_product *p);

#define TILE_FUNCTION(rows, vectors)                                                                                   \
  static void tile_##rows##_by_##vectors(const tile_product *p) { multiply_tile(p, rows, vectors); }
#define TILE_ENTRY(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_by_##vectors,
#define EACH_HEIGHT(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_TILE(TILE_FUNCTION)
static tile_function *const tile_functions[TILE_ROWS][TILE_VECTORS] = {EACH_TILE(TILE_ENTRY)};

// A tile whose last vector is partly outside the output works in a buffer.
static void multiply_ragged_tile(tile_product p, int64_t rows, int64_t columns) {
  real buffer[TILE_ROWS][TILE_COLUMNS], *out = p.out;
  int64_t out_row = p.out_row;
  if (p.addend.data && p.addend.column) {
    memset(buffer, 0, sizeof buffer);
    VARIANT(oa_cpu_pack)(buffer[0], TILE_COLUMNS, p.addend, rows, columns);
    p.addend = (strided){buffer[0], TILE_COLUMNS, 1};
  }
  p.out = buffer[0];
  p.out_row = TILE_COLUMNS;
  tile_functions[rows - 1][(columns - 1) / LANES](&p);
  VARIANT(oa_cpu_pack)(out, out_row, (strided){buffer[0], TILE_COLUMNS, 1}, rows, columns);
}

// Cuts `from [depth, count]`, whose rows are contiguous, into blocks of [depth, width]; `count` is a multiple of
// `width`. A few rows at a time: the reads then form streams, and the writes fill whole cache lines.
FUNCTION void pack_blocks(real *to, const real *from, int64_t from_row, int64_t depth, int64_t count, const int width) {
  enum { ROWS = 8 };
  for (int64_t start = 0; start < depth; start += ROWS) {
    int64_t stop = oa_min(start + ROWS, depth);
    for (int64_t j = 0; j < count; j += width) {
      for (int64_t k = start; k < stop; k++) {
        __builtin_prefetch(from + (k + ROWS) * from_row + j);
        memcpy(to + j * depth + k * width, from + k * from_row + j, (size_t)width * sizeof(real));
      }
    }
  }
}

// Panels of [depth, TILE_COLUMNS], for columns [first, columns) of b; `first` is where a panel starts.
static void pack_panels(real *panels, strided b, int64_t depth, int64_t first, int64_t columns) {
  if (b.column == 1) {
    int64_t whole = (columns - first) / TILE_COLUMNS * TILE_COLUMNS;
    pack_blocks(panels + first * depth, b.data + first, b.row, depth, whole, TILE_COLUMNS);
    first += whole;
  }
  for (int64_t j = first; j < columns; j += TILE_COLUMNS) {
    int64_t width = oa_min(TILE_COLUMNS, columns - j);
    if (width % LANES != 0) memset(panels + j * depth, 0, (size_t)depth * sizeof(real[TILE_COLUMNS]));
    VARIANT(oa_cpu_pack)(panels + j * depth, TILE_COLUMNS, strided_from(b, 0, j), depth, width);
  }
}

// Strips of [depth, TILE_ROWS] from an `a` whose columns are contiguous.
static void pack_strips(real *strips, strided a, int64_t rows, int64_t depth) {
  int64_t whole = rows / TILE_ROWS * TILE_ROWS;
  pack_blocks(strips, a.data, a.column, depth, whole, TILE_ROWS);
  for (int64_t i = whole; i < rows; i++) {
    for (int64_t k = 0; k < depth; k++) strips[whole * depth + k * TILE_ROWS + i - whole] = a.data[i + k * a.column];
  }
}

// Whether `depth` rows that lie `stride` apart are close enough to share the first-level cache.
FUNCTION bool is_compact(int64_t depth, int64_t stride) {
  return depth * llabs(stride) * (int64_t)sizeof(real) <= oa_max(32768, sizeof(real[BLOCK_DEPTH][TILE_COLUMNS]));
}

// One block of b against all rows of a. A strip of a stays in the first-level cache while the panels pass by.
static void multiply_block(const block_product *p, real *scratch) {
  real *panels = scratch, *strips = scratch + BLOCK_DEPTH * BLOCK_COLUMNS;
  bool little_reuse = p->m <= TILE_ROWS || (p->m <= 6 * TILE_ROWS && p->k <= 128);
  bool b_in_place = p->b.column == 1 && (little_reuse || is_compact(p->k, p->b.row));
  int64_t first_packed = !b_in_place ? 0 : p->n % LANES == 0 ? p->n : p->n / TILE_COLUMNS * TILE_COLUMNS;
  if (first_packed < p->n) pack_panels(panels, p->b, p->k, first_packed, p->n);
  bool packs_a = p->a.row == 1 && !is_compact(p->k, p->a.column);
  tile_product tile = {.depth = p->k, .out_row = p->out_row, .alpha = p->alpha, .beta = p->beta};
  for (int64_t i = 0; i < p->m; i += TILE_ROWS) {
    int64_t rows = oa_min(TILE_ROWS, p->m - i), in_block = i % BLOCK_ROWS;
    tile.a = strided_from(p->a, i, 0);
    if (packs_a && in_block == 0) pack_strips(strips, tile.a, oa_min(BLOCK_ROWS, p->m - i), p->k);
    if (packs_a) tile.a = (strided){strips + in_block * p->k, 1, TILE_ROWS};
    for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
      int64_t columns = oa_min(TILE_COLUMNS, p->n - j);
      tile.b = j < first_packed ? p->b.data + j : panels + j * p->k;
      tile.b_row = j < first_packed ? p->b.row : TILE_COLUMNS;
      tile.addend = optional_from(p->addend, i, j);
      tile.out = p->out + i * p->out_row + j;
      if (columns % LANES == 0) {
        tile_functions[rows - 1][columns / LANES - 1](&tile);
      } else {
        multiply_ragged_tile(tile, rows, columns);
      }
    }
  }
}

void VARIANT(oa_cpu_multiply)(const block_product *p, real *scratch) {
  int64_t depth = p->k <= BLOCK_DEPTH ? BLOCK_DEPTH : oa_divide_up(p->k, oa_divide_up(p->k, BLOCK_DEPTH));
  for (int64_t j = 0; j < p->n; j += BLOCK_COLUMNS) {
    block_product block = *p;
    block.n = oa_min(BLOCK_COLUMNS, p->n - j);
    block.out = p->out + j;
    block.addend = optional_from(p->addend, 0, j);
    for (int64_t k = 0; k == 0 || k < p->k; k += depth) {
      block.k = oa_min(depth, p->k - k);
      block.a = strided_from(p->a, 0, k);
      block.b = strided_from(p->b, k, j);
      multiply_block(&block, scratch);
      block.addend = (strided){block.out, p->out_row, 1};
      block.beta = 1;
    }
  }
}

// Row i of a against `count` neighbouring columns of b, which share each load of the row.
FUNCTION void dot_columns(const block_product *p, int64_t i, int64_t j, const int count) {
  enum { MOST = 4 };
  const real *a = p->a.data + i * p->a.row, *b = p->b.data + j * p->b.column;
  vector sums[MOST] = {{0}};
  int64_t whole = p->k / LANES * LANES;
  for (int64_t k = 0; k < whole; k += LANES) {
#pragma GCC unroll 4
    for (int c = 0; c < count; c++) sums[c] += load(a + k) * load(b + c * p->b.column + k);
  }
#pragma GCC unroll 4
  for (int c = 0; c < count; c++) {
    real sum = sum_of_lanes(sums[c]);
    for (int64_t k = whole; k < p->k; k++) sum += a[k] * b[c * p->b.column + k];
    real extra = p->addend.data ? p->beta * *strided_from(p->addend, i, j + c).data : 0;
    p->out[i * p->out_row + j + c] = p->alpha * sum + extra;
  }
}

void VARIANT(oa_cpu_multiply_by_dots)(const block_product *p) {
  int64_t j = 0;
  for (; j + 4 <= p->n; j += 4) {
    for (int64_t i = 0; i < p->m; i++) dot_columns(p, i, j, 4);
  }
  for (; j < p->n; j++) {
    for (int64_t i = 0; i < p->m; i++) dot_columns(p, i, j, 1);
  }
}
