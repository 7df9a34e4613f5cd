// What softmax and cross-entropy share. With `top` the largest element of a row x:
//
//   softmax[i]     = e^(x[i] - top) / total,  where total = the sum of e^(x[j] - top)
//   log softmax[i] = x[i] - top - log(total)
//
// Subtracting `top` changes neither result, and keeps every exponential in [0, 1]. A logarithm is taken of 1 + others,
// where `others` is the total less the 1 that the largest element gives. Adding that 1 first would round away the
// others where they are tiny, and the logarithm is then made of nothing else. `others` is NaN unless `top` is finite.
//
// Vectors run along a long row. Short rows, and rows whose elements lie apart, are first laid side by side in a panel,
// where each has a lane.
#ifndef OA_CPU_SOFTMAX_H
#define OA_CPU_SOFTMAX_H

#include "core/cpu/general/tiles.h"
#include "core/cpu/rows.h"

enum {
  SHORT_ROW = 48,        // costs more to fold its lanes than to transpose; empirical
  PANEL_ELEMENTS = 2048, // two panels stay in the first-level cache, beside what they are made from
  MOST_PANEL_ROWS = 256,
};

// Element i of row r is at i * width + r. The lanes from `rows` to the end of their vector hold zeros.
typedef struct {
  real *elements;
  int64_t length, rows, width;
} panel;

// The rows that a panel has room for: whole cache lines of them.
FUNCTION int64_t panel_width(int64_t length) {
  const int64_t lines = oa_max(1, PANEL_ELEMENTS / LINE_ELEMENTS / oa_max(length, 1));
  return oa_min(lines * LINE_ELEMENTS, MOST_PANEL_ROWS);
}

FUNCTION size_t panel_bytes(int64_t length) { return (size_t)(length * panel_width(length)) * sizeof(real); }

// A row costs three passes, and a fixed amount for a division or a logarithm, and for combining its lanes.
FUNCTION int64_t rows_per_range(int64_t length) {
  return length > SHORT_ROW ? oa_round_up(oa_cpu_grain(3 * length + 64), length < TILE / 4 ? 16 : 1)
                            : oa_round_up(oa_cpu_grain(3 * length + 8), panel_width(length));
}

// The elements of a row of the matrix are `inner` apart. If that is 1, the rows follow each other; otherwise they are
// neighbours.
void VARIANT(oa_cpu_fill_panel)(panel p, const real *from, int64_t inner);
void VARIANT(oa_cpu_empty_panel)(panel p, real *to, int64_t inner);

// These give `top` and `others`, in whole vectors. The second takes at most LANES rows.
void VARIANT(oa_cpu_panel_statistics)(panel p, real *tops, real *others);
void VARIANT(oa_cpu_row_statistics)(const real *const *rows, int64_t row_count, int64_t length, real *tops,
                                    real *others);

// How many long rows go through each pass together. One then need not wait for the other's result, and all stay cached.
FUNCTION int64_t rows_together(int64_t length) { return oa_max(1, oa_min(LANES, 2 * PANEL_ELEMENTS / length)); }

FUNCTION vector log_of_total(vector others) {
  real lanes[LANES];
  store(lanes, others);
#pragma GCC unroll 1
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = real_log1p(lanes[lane]);
  return load(lanes);
}

#endif
