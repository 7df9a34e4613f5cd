// Tells which elements a view names, and in which order. plan.h says what a walk is.
#include <stdlib.h>

#include "core/capture/plan.h"

oa_slot_view oa_walk_of(const oa_slot_view *view, const oa_shape *shape) {
  const oa_matrix *m = &view->matrix;
  oa_slot_view walk = {{.dtype = m->dtype, .offset = m->offset, .references = 1}, view->slot};
  int64_t *size = walk.matrix.shape.size, *stride = walk.matrix.stride;
  int rank = 0;
  for (int axis = 0, own = m->shape.rank - shape->rank; axis < shape->rank; axis++, own++) {
    if (shape->size[axis] == 1) continue;
    int64_t step = own >= 0 && m->shape.size[own] != 1 ? m->stride[own] : 0;
    if (rank == 0 || stride[rank - 1] != step * shape->size[axis]) size[rank++] = 1;
    size[rank - 1] *= shape->size[axis];
    stride[rank - 1] = step;
  }
  if (rank == 0) size[0] = stride[0] = rank = 1;
  walk.matrix.shape.rank = rank;
  return walk;
}

bool oa_same_walk(const oa_slot_view *a, const oa_slot_view *b) {
  const oa_matrix *x = &a->matrix, *y = &b->matrix;
  return a->slot == b->slot && x->dtype == y->dtype && x->offset == y->offset && oa_same_shape(&x->shape, &y->shape) &&
         memcmp(x->stride, y->stride, (size_t)x->shape.rank * sizeof *x->stride) == 0;
}

static int64_t greatest_divisor(int64_t a, int64_t b) { return b == 0 ? a : greatest_divisor(b, a % b); }

// The length of the walk's runs of neighbours. Their starts are multiples of `*period` apart, which it makes so.
static int64_t run_length(const oa_matrix *m, int64_t *period) {
  int last = m->shape.rank - 1;
  for (int axis = 0; axis <= last; axis++) {
    if (axis < last || m->stride[axis] != 1) *period = greatest_divisor(*period, llabs(m->stride[axis]));
  }
  return m->stride[last] == 1 ? m->shape.size[last] : 1;
}

// Whether they lie one after the other, or side by side as two ranges of columns do.
static bool lie_apart(const oa_matrix *a, const oa_matrix *b) {
  int64_t a_first, a_end, b_first, b_end, period = 0;
  oa_extent(a, &a_first, &a_end);
  oa_extent(b, &b_first, &b_end);
  if (a_end <= b_first || b_end <= a_first) return true;
  int64_t a_run = run_length(a, &period), b_run = run_length(b, &period);
  if (period == 0) return false;
  int64_t gap = ((b->offset - a->offset) % period + period) % period;
  return gap >= a_run && gap + b_run <= period;
}

bool oa_walks_may_meet(const oa_recording *recording, const oa_slot_view *a, const oa_slot_view *b) {
  if (a->slot == b->slot) return a->matrix.dtype != b->matrix.dtype || !lie_apart(&a->matrix, &b->matrix);
  const oa_slot *x = oa_slot_in(recording, a), *y = oa_slot_in(recording, b);
  if (x->role == OA_LASTING && y->role == OA_LASTING) return oa_may_share_memory(x->storage, y->storage);
  return oa_is_outside(x) && oa_is_outside(y); // a later argument may be any matrix
}

bool oa_reshape_walk(oa_slot_view *walk, const oa_shape *shape) {
  const oa_matrix old = walk->matrix;
  int own = old.shape.rank - 1;
  int64_t taken = 1; // of that axis, by the new ones so far
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (taken == old.shape.size[own] && own > 0) own--, taken = 1;
    walk->matrix.stride[axis] = old.stride[own] * taken;
    taken *= shape->size[axis];
    if (old.shape.size[own] % taken != 0) return false;
  }
  walk->matrix.shape = *shape;
  return true;
}
