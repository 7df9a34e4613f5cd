// The loops of the reductions, which fold contiguous `real`s into running results.
#ifndef OA_CPU_FOLDS_H
#define OA_CPU_FOLDS_H

#include "core/cpu/general/tiles.h"

// The running results of neighbouring reductions. A minimum is kept as the maximum of the flipped elements.
typedef struct {
  wide *total; // a sum or a product
  real *best;
  real *position; // of the best, as the bits of an integer
} partial;

FUNCTION partial partial_at(partial p, int64_t offset) {
  return (partial){p.total + offset, p.best + offset, p.position + offset};
}

FUNCTION bool seeks_extreme(oa_reduction kind) { return kind >= OA_MAXIMUM; }
FUNCTION bool seeks_position(oa_reduction kind) { return kind >= OA_POSITION_OF_MAXIMUM; }
FUNCTION bool seeks_minimum(oa_reduction kind) { return kind == OA_MINIMUM || kind == OA_POSITION_OF_MINIMUM; }

// Reverses the order of numbers, and is its own inverse.
#if defined(OA_COMPUTE_INTEGER)
#define FLIPPED(x) (~(x))
#else
#define FLIPPED(x) (-(x))
#endif

// Where some rows lie. Row r is at position `first + r * step` of the reduced axis.
typedef struct {
  int64_t rows, columns, pitch, first, step;
} fold_layout;

// Starts `columns` results, whose first element will have this position.
void VARIANT(oa_cpu_begin_folds)(oa_reduction kind, partial into, int64_t columns, int64_t position);

// Folds each column into its result.
void VARIANT(oa_cpu_fold_columns)(oa_reduction kind, partial into, const real *x, fold_layout layout);

// Folds each row, of at most TILE elements, into its result. Here `first` is the position of each row's first element.
void VARIANT(oa_cpu_fold_rows)(oa_reduction kind, partial into, const real *x, fold_layout layout);

// Folds other results in, whose positions are `shift` too low.
void VARIANT(oa_cpu_merge_folds)(oa_reduction kind, partial into, partial other, int64_t columns, int64_t shift);

#endif
