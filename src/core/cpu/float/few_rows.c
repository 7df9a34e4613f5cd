// Products of a few rows, as in decoding a token. Each element of b serves only a few multiply-adds, so they wait for
// memory rather than for arithmetic. Both methods therefore read b once, as it lies, and in several streams at a time.
#include "core/cpu/float/multiply.h"

enum {
  STREAMS = LANES < 4 ? LANES : 4, // columns of b that are read side by side
  TERMS = 8,                       // rows of b, likewise
};

// By dot products, where b is the transpose of a weight: out[i, j] = a[i, :] . b[:, j], both contiguous

// A row of a against columns [j, j + STREAMS) of b, lane by lane. The last column stands in for any after it. `near`
// says that there are none after it and that b needs no prefetching.
FUNCTION void dot_columns(const block_product *p, const real *a, int64_t j, const bool near, vector sums[STREAMS]) {
  const real *b[STREAMS];
  const int64_t depth = p->k, ahead = 2 * (int64_t)STREAMS * p->b.column; // the columns of the call after next
#pragma GCC unroll 4
  for (int c = 0; c < STREAMS; c++) {
    b[c] = p->b.data + (near ? j + c : oa_min(j + c, p->n - 1)) * p->b.column;
    sums[c] = splat(0);
  }
  int64_t k = 0;
  for (; k + 2 * LANES <= depth; k += 2 * LANES) {
#pragma GCC unroll 4
    for (int c = 0; c < STREAMS; c++) {
      if (!near) __builtin_prefetch(b[c] + k + ahead, 0, 2);
      sums[c] += load(a + k) * load(b[c] + k) + load(a + k + LANES) * load(b[c] + k + LANES);
    }
  }
  for (; k < depth; k += LANES) {
    int64_t count = oa_min(LANES, depth - k);
#pragma GCC unroll 4
    for (int c = 0; c < STREAMS; c++) sums[c] += load_part(a + k, count) * load_part(b[c] + k, count);
  }
}

// LANES columns at a time, so that `sum_each` turns their lanes into one vector of the output.
void VARIANT(oa_cpu_multiply_by_dots)(const block_product *p) {
  for (int64_t j = 0, done = 0; j < p->n && oa_cpu_affords(&done, p->k); j += LANES) {
    int64_t count = oa_min(LANES, p->n - j);
    for (int64_t i = 0; i < p->m; i++) {
      vector sums[LANES];
      const real *a = p->a.data + i * p->a.row;
      if (count == LANES && p->n * p->k <= CACHED_ELEMENTS) {
#pragma GCC unroll 4
        for (int c = 0; c < LANES; c += STREAMS) dot_columns(p, a, j + c, true, sums + c);
      } else {
#pragma GCC unroll 4
        for (int c = 0; c < LANES; c += STREAMS) dot_columns(p, a, j + c, false, sums + c);
      }
      store_part(p->out + i * p->out_row + j, p->alpha * sum_each(sums) + addend_at(p, i, j, count), count);
    }
  }
}

// By tiles of dot products. A tile has LANES sums, which `sum_each` turns into one vector, row after row. The last row
// and column stand in for any after them.

enum { DOT_ROWS = LANES / STREAMS };

FUNCTION vector dot_tile(const block_product *p, int64_t row, int64_t column, const bool fetches) {
  const real *a[DOT_ROWS], *b[STREAMS];
  const int64_t depth = p->k, ahead = STREAMS * p->b.column;
  vector sums[LANES];
#pragma GCC unroll 16
  for (int s = 0; s < LANES; s++) {
    a[s / STREAMS] = p->a.data + oa_min(row + s / STREAMS, p->m - 1) * p->a.row;
    b[s % STREAMS] = p->b.data + oa_min(column + s % STREAMS, p->n - 1) * p->b.column;
    sums[s] = splat(0);
  }
  FOR_VECTORS(depth, {
    _Pragma("GCC unroll 16") for (int s = 0; s < LANES; s++) {
      if (fetches && s < STREAMS) __builtin_prefetch(b[s] + i + ahead, 0, 2);
      sums[s] += load_part(a[s / STREAMS] + i, count) * load_part(b[s % STREAMS] + i, count);
    }
  });
  return sum_each(sums);
}

// A few columns of b stay in the first-level cache while all rows pass by. The first rows fetch the next columns.
void VARIANT(oa_cpu_multiply_by_dot_tiles)(const block_product *p) {
  for (int64_t j = 0, done = 0; j < p->n && affords_products(&done, p->m * STREAMS * p->k); j += STREAMS) {
    const int64_t count = oa_min(STREAMS, p->n - j);
    for (int64_t i = 0; i < p->m; i += DOT_ROWS) {
      real sums[2 * LANES] = {0}; // so that a whole vector can be loaded from any row on
      store(sums, p->alpha * (i == 0 ? dot_tile(p, i, j, true) : dot_tile(p, i, j, false)) + 0);
      for (int64_t r = 0; r < oa_min(DOT_ROWS, p->m - i); r++)
        store_part(p->out + (i + r) * p->out_row + j, load(sums + r * STREAMS) + addend_at(p, i + r, j, count), count);
    }
  }
}

// By rows: out[i, :] = the sum over k of a[i, k] b[k, :]

// Adds `terms` rows of b, from row `k` on, to one row of the output, which is loaded and stored once for them all.
FUNCTION void add_rows(const block_product *p, int64_t row, int64_t k, const int terms) {
  const real *b = p->b.data + k * p->b.row;
  const int64_t b_row = p->b.row, columns = p->n;
  real *out = p->out + row * p->out_row, factors[TERMS];
#pragma GCC unroll 8
  for (int t = 0; t < terms; t++) factors[t] = p->alpha * *strided_from(p->a, row, k + t).data;
  FOR_VECTORS(columns, {
    vector sum = splat(0);
    _Pragma("GCC unroll 8") for (int t = 0; t < terms; t++) sum += factors[t] * load_part(b + t * b_row + i, count);
    store_part(out + i, load_part(out + i, count) + sum, count);
  });
}

void VARIANT(oa_cpu_multiply_by_rows)(const block_product *p) {
  for (int64_t row = 0; row < p->m; row++)
    FOR_VECTORS(p->n, store_part(p->out + row * p->out_row + i, addend_at(p, row, i, count), count));
  int64_t k = 0;
  for (int64_t done = 0; k + TERMS <= p->k; k += TERMS) {
    if (!oa_cpu_affords(&done, p->n)) return;
    for (int64_t row = 0; row < p->m; row++) add_rows(p, row, k, TERMS);
  }
  for (; k < p->k; k++) {
    for (int64_t row = 0; row < p->m; row++) add_rows(p, row, k, 1);
  }
}
