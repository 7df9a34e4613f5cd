// Products whose output is too narrow to fill a vector, such as a critic's one value, or a product of two rotations.
#include "core/cpu/float/multiply.h"

// The transposed product, out^T [n, m] = b^T a^T, has few rows and full vectors. It goes by dot products if the rows of
// a are contiguous, and by low tiles if its columns are. Blocks of it are made on the stack, and then turned back.

enum {
  MOST_COLUMNS = LANES / 2 < TILE_ROWS ? LANES / 2 : TILE_ROWS,
  ROWS = 128, // of the output, in a block
};

int64_t VARIANT(oa_cpu_narrow_columns)(const block_product *p) {
  const int64_t columns = p->n % LANES, depth = oa_min(p->k, BLOCK_DEPTH), vectors = oa_divide_up(depth, LANES);
  if (columns > MOST_COLUMNS || p->m < LANES || (p->a.column != 1 && p->a.row != 1)) return 0;
  // Both ways are counted in multiply-adds of vectors, for one row of the output. A tile takes one for each term, and
  // half as long again if it is one vector wide, as its few sums then wait for each other. Dot products load twice for
  // each, and must add up their lanes.
  enum { TURNING_BACK = 4, SUMMING_LANES = 4 };
  const int64_t by_tiles = p->n < LANES ? depth + depth / 2 : depth;
  const int64_t per_column = TURNING_BACK + (p->a.column == 1 ? 2 * vectors + SUMMING_LANES : vectors);
  return columns * per_column < by_tiles ? columns : 0;
}

// `p` is at most ROWS by MOST_COLUMNS, and BLOCK_DEPTH deep.
static void multiply_transposed(const block_product *p, real *scratch) {
  real columns[MOST_COLUMNS][BLOCK_DEPTH], sums[MOST_COLUMNS][ROWS];
  block_product turned = {p->n,           p->m, p->k,    strided_transpose(p->b), strided_transpose(p->a),
                          .out = sums[0], ROWS, p->alpha};
  if (p->a.column == 1 && p->b.row != 1) {
    VARIANT(oa_cpu_pack)(columns[0], BLOCK_DEPTH, turned.a, p->n, p->k);
    turned.a = (strided){columns[0], BLOCK_DEPTH, 1};
  }
  if (p->a.column == 1) {
    VARIANT(oa_cpu_multiply_by_dots)(&turned);
  } else {
    VARIANT(oa_cpu_multiply)(&turned, scratch);
  }
  const int64_t rows = p->m, out_row = p->out_row, addend_row = p->addend.row;
  const real beta = p->beta;
  // A lone column needs no turning. Another beta might round differently in the last vector, which the threads move.
  if (out_row == 1 && (!p->addend.data || (beta == 1 && (addend_row == 0 || addend_row == 1)))) {
    const block_product row = {.addend = strided_transpose(p->addend), .beta = beta};
    FOR_VECTORS(rows, store_part(p->out + i, load_part(sums[0] + i, count) + addend_at(&row, 0, i, count), count));
    return;
  }
  for (int64_t j = 0; j < p->n; j++) {
    real *out = p->out + j;
    const real *addend = optional_from(p->addend, 0, j).data;
    for (int64_t i = 0; i < rows; i++) {
      out[i * out_row] = addend ? sums[j][i] + beta * addend[i * addend_row] : sums[j][i];
      KEEP_LOOP;
    }
  }
}

void VARIANT(oa_cpu_multiply_narrow)(const block_product *p, real *scratch) {
  for (int64_t k = 0, done = 0; k < p->k; k += BLOCK_DEPTH) {
    for (int64_t i = 0; i < p->m && affords_products(&done, (int64_t)ROWS * BLOCK_DEPTH * LANES); i += ROWS) {
      block_product block = part_of_depth(part_of_output(*p, i, 0, ROWS, p->n), k, BLOCK_DEPTH);
      multiply_transposed(&block, scratch);
    }
  }
}

// A tiny product: each row of b is one vector, which is built lane by lane unless the row is contiguous.
void VARIANT(oa_cpu_multiply_tiny)(const block_product *p) {
  vector b[TINY_SIDE];
  const int64_t depth = p->k, columns = p->n;
  for (int64_t k = 0; k < depth; k++) {
    const real *row = p->b.data + k * p->b.row;
    b[k] = load_part(row, p->b.column == 1 ? columns : 1);
    for (int64_t j = 1; p->b.column != 1 && j < columns; j++) {
      b[k] = choose(first_lanes(j), b[k], splat(row[j * p->b.column]));
      KEEP_LOOP;
    }
  }
  for (int64_t i = 0; i < p->m; i++) {
    vector sum = {0};
    for (int64_t k = 0; k < depth; k++) sum += *strided_from(p->a, i, k).data * b[k];
    store_part(p->out + i * p->out_row, p->alpha * sum + addend_at(p, i, 0, columns), columns);
  }
}
