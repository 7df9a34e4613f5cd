// The product by tiles, whose blocking multiply.h draws. The file runs from the inside out: one tile, the tiles of a
// strip, the strips of a block, and the blocks of a product.
#include "core/cpu/float/multiply.h"

#include "core/cpu/functions.h"

// The block of b that will be packed next, as contiguous runs. Each tile asks for a few of them, which then come from
// memory behind the arithmetic.
typedef struct {
  const real *run;
  int64_t runs, length, stride;
} lookahead;

FUNCTION lookahead look_at(const block_product *p) {
  if (p->b.column == 1) return (lookahead){p->b.data, p->k, p->n, p->b.row};
  return (lookahead){p->b.data, p->b.row == 1 ? p->n : 0, p->k, p->b.column};
}

enum { TILE_LINES = (TILE_COLUMNS + LINE_ELEMENTS - 1) / LINE_ELEMENTS }; // cache lines in a row of a tile

// At this rate, 16 strips fetch a whole block.
FUNCTION void fetch_runs(lookahead *ahead) {
  const real *run = ahead->run;
  for (int r = 0; r < TILE_LINES; r++, run += ahead->stride) {
    for (int64_t at = 0; at < ahead->length; at += LINE_ELEMENTS) __builtin_prefetch(run + at, 0, 2);
  }
  ahead->run = run, ahead->runs -= TILE_LINES;
}

// Neighbouring tiles of one strip. Every row of `b` has whole vectors, even where the output's do not.
typedef struct {
  int64_t depth, columns;
  strided a, addend;
  const real *b;
  int64_t b_row, b_tile; // from one row of b to the next, and from one tile's columns to the next's
  real *out;
  int64_t out_row;
  real alpha, beta;
  bool rectifies;
  const real *passed;
  lookahead next_block;
} tile_run;

// One tile

// out = alpha * sums + beta * addend, for the tile at column `j`. If `ragged`, each row ends in a part of a vector.
FUNCTION void finish_tile(const tile_run *p, int64_t j, vector sums[][TILE_VECTORS], const int rows, const int vectors,
                          const bool ragged) {
  const int64_t lanes = ragged ? p->columns - (vectors - 1) * (int64_t)LANES : LANES;
  // Adding 0 keeps a product from fusing with the next sum in some tiles but not in others.
  if (p->alpha != 1) EACH_SUM(sums[i][v] = sums[i][v] * p->alpha + 0)
  if (p->addend.data && p->addend.column) {
    const real *from = p->addend.data + j;
    const int64_t row = p->addend.row;
    EACH_SUM(const real *at = from + i * row + v * LANES;
             sums[i][v] += p->beta * load_part(at, v == vectors - 1 ? lanes : LANES))
  } else if (p->addend.data) {
    EACH_SUM(sums[i][v] += p->beta * splat(p->addend.data[i * p->addend.row]) + 0)
  }
  if (p->rectifies) EACH_SUM(sums[i][v] = larger(splat(0), sums[i][v])) // which keeps a NaN, as `relu` does
  real *const out = p->out + j;
  const int64_t out_row = p->out_row;
  if (p->passed) {
    EACH_SUM(const vector y = load_part(p->passed + j + i * out_row + v * LANES, v == vectors - 1 ? lanes : LANES);
             sums[i][v] = choose(y > 0, sums[i][v], splat(0)))
  }
  EACH_SUM(real *at = out + i * out_row + v * LANES; store_part(at, sums[i][v], v == vectors - 1 ? lanes : LANES))
}

// What will be needed after the sums: the tile's own output and, a part with each tile, the next strip and block. A
// shallow tile is over too soon for that.
FUNCTION void fetch_ahead(tile_run *p, int64_t j, const int rows) {
  enum { LEAST_DEPTH = 16 * TILE_LINES };
  if (p->next_block.runs > 0) fetch_runs(&p->next_block);
  if (p->depth <= LEAST_DEPTH) return;
  const real *out = p->out + j + TILE_COLUMNS - 1, *a = p->a.data + TILE_ROWS * p->a.row + j;
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++, out += p->out_row, a += p->a.row) {
#pragma GCC unroll 4
    for (int line = 0; line < TILE_LINES; line++) {
      __builtin_prefetch(out - line * LINE_ELEMENTS, 1);
      __builtin_prefetch(a + line * LINE_ELEMENTS, 0, 2);
    }
  }
}

// sums[i, :] = the sum over k of a[i, k] b[k, :]. Each step loads one row of b and one element from each row of a, and
// does rows * vectors multiply-adds with them: 24 for 10 loads, in the largest tile. No sum waits for another.
FUNCTION void multiply_tile(tile_run *p, int64_t j, const real *b, const int rows, const int vectors,
                            const bool ragged) {
  if (!ragged) fetch_ahead(p, j, rows);
  vector sums[TILE_ROWS][TILE_VECTORS];
  EACH_SUM(sums[i][v] = (vector){0})
  const real *a = p->a.data;
  const int64_t a_row = p->a.row, a_column = p->a.column, b_row = p->b_row;
#if defined(__wasm__) // A browser's compiler keeps no more than 8 sums in registers, so each two rows take a pass.
#pragma clang loop unroll(full)
  for (int pass = 0; 2 * pass < rows; pass++) {
    const real *a_at = a, *b_at = b;
#pragma clang loop unroll(disable)
    for (int64_t k = p->depth; k > 0; k--, a_at += a_column, b_at += b_row) {
      EACH_SUM(if (i / 2 == pass) sums[i][v] += a_at[i * a_row] * load(b_at + v * LANES))
    }
  }
#else
#pragma GCC unroll 2
  for (int64_t k = p->depth; k > 0; k--, a += a_column, b += b_row) {
    EACH_SUM(sums[i][v] += a[i * a_row] * load(b + v * LANES); if (v == vectors - 1) END_OF_ROW)
  }
#endif
  finish_tile(p, j, sums, rows, vectors, ragged);
}

// The tiles of a strip. Sizes must be constants for the sums to stay in registers, so every size has a function:
// `whole_tiles` for each height, and `last_tiles` for each height and number of vectors.

typedef void tile_function(tile_run *p);

#define WHOLE_TILES(rows, vectors)                                                                                     \
  static void whole_tiles_##rows(tile_run *p) {                                                                        \
    const real *b = p->b;                                                                                              \
    for (int64_t j = 0; j < p->columns; j += TILE_COLUMNS, b += p->b_tile)                                             \
      multiply_tile(p, j, b, rows, vectors, false);                                                                    \
  }
#define LAST_TILE(rows, vectors)                                                                                       \
  static void last_tile_##rows##_by_##vectors(tile_run *p) { multiply_tile(p, 0, p->b, rows, vectors, true); }
#define WHOLE_ENTRY(rows, vectors) whole_tiles_##rows,
#define LAST_ENTRY(rows, vectors) [(rows)-1][(vectors)-1] = last_tile_##rows##_by_##vectors,
#define EACH_HEIGHT(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_HEIGHT(WHOLE_TILES, TILE_VECTORS)
EACH_TILE(LAST_TILE)
static tile_function *const whole_tiles[TILE_ROWS] = {EACH_HEIGHT(WHOLE_ENTRY, TILE_VECTORS)};
static tile_function *const last_tiles[TILE_ROWS][TILE_VECTORS] = {EACH_TILE(LAST_ENTRY)};

// The strips of a block

// Where the tiles find b: the whole ones from `first` on, and a last, narrower one at `last`.
typedef struct {
  const real *first, *last;
  int64_t row, tile, last_row; // strides
} panel_layout;

FUNCTION void move_to(tile_run *run, const block_product *p, int64_t i, int64_t j) {
  run->addend = optional_from(p->addend, i, j);
  run->out = p->out + i * p->out_row + j;
  run->passed = p->passed ? p->passed + i * p->out_row + j : NULL;
}

// `a` is read where it lies, unless it is scattered: transposed, with each step of the depth far from the last, so that
// its cache lines would evict each other, and each would be on a page of its own. Several strips at a time are then
// copied to `band`, if there is one.
static void multiply_strips(const block_product *p, const panel_layout *b, const block_product *next, real *band) {
  int64_t whole = p->n / TILE_COLUMNS * TILE_COLUMNS;
  bool scattered = band && p->a.row == 1 && p->n > TILE_COLUMNS && !is_compact(p->k, p->a.column);
  tile_run run; // not cleared as a whole, which would show in a small product
  run.depth = p->k, run.b_tile = b->tile, run.out_row = p->out_row, run.alpha = p->alpha, run.beta = p->beta;
  run.rectifies = p->rectifies;
  run.next_block = next ? look_at(next) : (lookahead){0};
  for (int64_t i = 0; i < p->m; i += TILE_ROWS) {
    const int64_t rows = oa_min(TILE_ROWS, p->m - i);
    run.a = strided_from(p->a, i, 0);
    if (scattered) {
      if (i % BAND_ROWS == 0)
        VARIANT(oa_cpu_pack)(band, BAND_ROWS, strided_transpose(run.a), p->k, oa_min(BAND_ROWS, p->m - i));
      run.a = (strided){band + i % BAND_ROWS, 1, BAND_ROWS};
    }
    if (whole > 0) {
      move_to(&run, p, i, 0);
      run.columns = whole;
      run.b = b->first, run.b_row = b->row;
      whole_tiles[rows - 1](&run);
    }
    if (whole < p->n) {
      move_to(&run, p, i, whole);
      run.columns = p->n - whole;
      run.b = b->last, run.b_row = b->last_row;
      last_tiles[rows - 1][(run.columns - 1) / LANES](&run);
    }
  }
}

static void multiply_panels(const block_product *p, const real *panels, const block_product *next, real *band) {
  const real *last = panels + p->n / TILE_COLUMNS * TILE_COLUMNS * p->k;
  multiply_strips(p, &(panel_layout){panels, last, TILE_COLUMNS, TILE_COLUMNS * p->k, TILE_COLUMNS}, next, band);
}

void VARIANT(oa_cpu_multiply_packed)(const block_product *p, const real *panels) {
  multiply_panels(p, panels, NULL, NULL);
}

// The blocks of a product

// Only a last panel that ends within a vector is packed if b is read in place, for its padding.
static void multiply_block(const block_product *p, real *panels, const block_product *next) {
  real *band = panels + (ptrdiff_t)BLOCK_DEPTH * BLOCK_COLUMNS;
  if (needs_packing(p)) {
    VARIANT(oa_cpu_pack_panels)(panels, p->b, p->k, p->n);
    multiply_panels(p, panels, next, band);
    return;
  }
  int64_t whole = p->n / TILE_COLUMNS * TILE_COLUMNS;
  panel_layout b = {p->b.data, p->b.data + whole, p->b.row, TILE_COLUMNS, p->b.row};
  if (p->n % LANES != 0) {
    VARIANT(oa_cpu_pack_panels)(panels, strided_from(p->b, 0, whole), p->k, p->n - whole);
    b.last = panels, b.last_row = TILE_COLUMNS;
  }
  multiply_strips(p, &b, NULL, band);
}

FUNCTION block_product block_at(const block_product *p, int64_t j, int64_t width, int64_t k) {
  return part_of_depth(part_of_output(*p, 0, j, p->m, width), k, BLOCK_DEPTH);
}

// In blocks of equal width. Down the depth first, so that the output stays in the cache. An empty sum is written too.
void VARIANT(oa_cpu_multiply)(const block_product *p, real *scratch) {
  if (p->n <= BLOCK_COLUMNS && p->k <= BLOCK_DEPTH) {
    multiply_block(p, scratch, NULL);
    return;
  }
  const int64_t width = oa_round_up(oa_cpu_even_share(oa_max(p->n, 1), BLOCK_COLUMNS), TILE_COLUMNS);
  block_product next = block_at(p, 0, width, 0);
  for (int64_t j = 0, k = 0, done = 0; j < p->n;) {
    const block_product block = next;
    if ((k += BLOCK_DEPTH) >= p->k) k = 0, j += width;
    if (j < p->n) next = block_at(p, j, width, k);
    int64_t work = oa_max(block.m, TILE_ROWS) * oa_max(block.n, TILE_COLUMNS) * (block.k + STORING_DEPTH);
    if (!affords_products(&done, work)) return;
    multiply_block(&block, scratch, j < p->n ? &next : NULL);
  }
}
