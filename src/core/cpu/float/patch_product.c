// The register tile of multiply.c, for a left operand that is found through two tables of offsets (patches.h).
#include "core/cpu/float/patches.h"

// The tile of `rows` rows from `first` on. Its rows' offsets are added once, so a step looks up just one more.
FUNCTION void multiply_rows(const patch_product *p, int64_t first, const int rows, const int vectors,
                            const bool narrow) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  const real *a[TILE_ROWS], *b = p->panel;
  EACH_SUM(a[i] = p->patch + p->row_offsets[first + i]; sums[i][v] = (vector){0})
#pragma GCC unroll 2
  for (const int64_t *k = p->depth_offsets, *end = k + p->depth; k < end; k++, b += TILE_COLUMNS) {
    EACH_SUM(vector factor = narrow ? load(a[i] + *k) : splat(a[i][*k]); sums[i][v] += factor * load(b + v * LANES);
             if (v == vectors - 1) END_OF_ROW)
  }
  real *out = p->sums + first * TILE_COLUMNS;
  const real *from = p->start ? p->start : out;
  const int64_t from_row = p->start ? 0 : TILE_COLUMNS;
  EACH_SUM(store(out + i * TILE_COLUMNS + v * LANES, sums[i][v] + load(from + i * from_row + v * LANES)))
}

FUNCTION void multiply_all_rows(const patch_product *p, const int vectors, const bool narrow) {
  const strips cut = strips_of(p->rows);
  prefetcher next = prefetcher_of(p->next, cut.count);
  for (int64_t strip = 0, i = 0, rows; strip < cut.count; strip++, i += rows) {
    prefetch_some(&next);
    switch (rows = height_of(cut, strip)) {
    case 6: multiply_rows(p, i, 6, vectors, narrow); break;
    case 5: multiply_rows(p, i, 5, vectors, narrow); break;
    case 4: multiply_rows(p, i, 4, vectors, narrow); break;
    case 3: multiply_rows(p, i, 3, vectors, narrow); break;
    case 2: multiply_rows(p, i, 2, vectors, narrow); break;
    default: multiply_rows(p, i, 1, vectors, narrow);
    }
  }
}

void VARIANT(oa_cpu_multiply_patch)(const patch_product *p) {
  if (p->narrow) {
    multiply_all_rows(p, 1, true);
  } else if (p->columns <= LANES) {
    multiply_all_rows(p, 1, false);
#if TILE_VECTORS > 2
  } else if (p->columns <= 2 * LANES) {
    multiply_all_rows(p, 2, false);
  } else if (p->columns <= 3 * LANES) {
    multiply_all_rows(p, 3, false);
#endif
  } else {
    multiply_all_rows(p, TILE_VECTORS, false);
  }
}
