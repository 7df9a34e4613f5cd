// What the products of all methods of convolution share: cutting their rows into strips, and fetching memory between
// two strips.
#ifndef OA_CPU_STRIPS_H
#define OA_CPU_STRIPS_H

#include "core/cpu/float/multiply.h"

// Strips are of even height, since a low one has too few sums to keep the processor busy: 7 rows make 4 and 3.
typedef struct {
  int64_t count, height, taller; // so many of the first have one more row
} strips;

FUNCTION strips strips_of(int64_t rows) {
  int64_t count = oa_divide_up(rows, TILE_ROWS);
  return (strips){count, rows / count, rows % count};
}

FUNCTION int64_t height_of(strips cut, int64_t strip) { return cut.height + (strip < cut.taller); }

// So many runs of `length` elements, `step` apart.
typedef struct {
  const real *first;
  int64_t runs, step, length;
} region;

// Weights and images lie in too many short runs for the processor to foresee. So what is needed next is fetched during
// a product, a few cache lines at each of so many `turns`.
typedef struct {
  region left;
  int64_t at, lines_per_turn;
} prefetcher;

FUNCTION prefetcher prefetcher_of(region next, int64_t turns) {
  return (prefetcher){next, 0,
                      next.runs ? oa_divide_up(next.runs * oa_divide_up(next.length, LINE_ELEMENTS), turns) : 0};
}

FUNCTION void prefetch_some(prefetcher *p) {
  for (int64_t line = 0; line < p->lines_per_turn && p->left.runs > 0; line++) {
    __builtin_prefetch(p->left.first + p->at, 0, 2);
    p->at += LINE_ELEMENTS;
    if (p->at >= p->left.length) p->at = 0, p->left.first += p->left.step, p->left.runs--;
  }
}

#endif
