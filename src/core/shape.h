// Sizes of a matrix, passed around by value.
#ifndef OA_SHAPE_H
#define OA_SHAPE_H

#include "core/context.h"

enum { OA_MAX_RANK = 8 };

typedef struct {
  int rank;
  int64_t size[OA_MAX_RANK];
} oa_shape;

#define OA_SHAPE(...) ((oa_shape){OA_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

typedef struct {
  char text[OA_MAX_RANK * 22 + 2];
} oa_shape_string;

oa_shape_string oa_format_shape(const oa_shape *shape);

// "[2, 3]", valid until the end of the statement.
#define OA_TEXT(shape) (oa_format_shape((const oa_shape[]){shape}).text)

// The product of the sizes of axes [first, end).
static inline int64_t oa_shape_product(const oa_shape *shape, int first, int end) {
  int64_t product = 1;
  for (int axis = first; axis < end; axis++) product *= shape->size[axis];
  return product;
}

static inline bool oa_same_shape(const oa_shape *a, const oa_shape *b) {
  bool same = a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; axis++) same = a->size[axis] == b->size[axis];
  return same;
}

// The words for a negative size, or for sizes whose product could overflow an offset in bytes; else NULL.
const char *oa_shape_problem(const oa_shape *shape);
// Refuses a shape that has such a problem.
bool oa_check_shape(oa_context *ctx, const oa_shape *shape);
// Turns an axis that may count from the end into one in [0, rank), or fails and gives -1.
int oa_resolve_axis(oa_context *ctx, int64_t axis, int rank);

bool oa_broadcasts_to(const oa_shape *from, const oa_shape *to);
// Stretches `shape` to what it has in common with `other`, or fails.
bool oa_broadcast(oa_context *ctx, oa_shape *shape, const oa_shape *other);

// [product before the axis, its size, product after it].
oa_shape oa_shape_around(const oa_shape *shape, int axis);
oa_shape oa_shape_with(oa_shape shape, int axis, int64_t size);
// Removing the only axis gives [1].
oa_shape oa_shape_without(oa_shape shape, int axis);

#endif
