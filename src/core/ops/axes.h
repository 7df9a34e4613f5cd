// The shapes of reductions. `axes` has a bit for each reduced axis.
#ifndef OA_OPS_AXES_H
#define OA_OPS_AXES_H

#include "core/ops/ops.h"

// With size 1 in the place of each reduced axis.
static inline oa_shape oa_reduced_shape(oa_shape shape, unsigned axes) {
  for (int axis = 0; axis < shape.rank; axis++) {
    if (axes >> axis & 1) shape.size[axis] = 1;
  }
  return shape;
}

// How many elements go into each result.
static inline int64_t oa_reduced_count(const oa_shape *shape, unsigned axes) {
  int64_t count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count *= axes >> axis & 1 ? shape->size[axis] : 1;
  return count;
}

// A tracked view of a reduction's result without the reduced axes.
static inline oa_matrix *oa_without_axes(oa_context *ctx, oa_matrix *y, unsigned axes) {
  if (!y) return NULL;
  oa_shape shape = y->shape;
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    if (axes >> axis & 1) shape = oa_shape_without(shape, axis);
  }
  return oa_regroup(ctx, y, shape);
}

// reductions.c. The sum of the squares of an f32 matrix on the CPU, in f64, where none leaves the range. Untracked.
oa_matrix *oa_wide_squares(oa_context *ctx, oa_matrix *x, unsigned axes);

#endif
