#include "core/matrix.h"

#include <stdlib.h>

#include "core/autograd.h"
#include "core/device.h"
#include "core/observer.h"

enum { MOST_SPARE_MATRICES = 4096 };

// A temporary of the current frame, without storage yet.
static oa_matrix *new_header(oa_context *ctx) {
  if (oa_failed(ctx)) return NULL;
  oa_matrix *m = ctx->spare_matrices;
  if (m && ctx->failure_countdown == 0) {
    ctx->spare_matrices = m->next;
    ctx->spare_matrix_count--;
    // A collector frees thousands at once, so the next one has long left the cache.
    for (size_t at = 0; m->next && at < sizeof *m; at += 64) __builtin_prefetch((char *)m->next + at, 1);
  } else {
    m = oa_allocate(ctx, sizeof *m);
    if (!m) return NULL;
  }
  m->storage = NULL;
  m->node = NULL;
  m->node_output = 0;
  m->references = 1;
  m->quantization = OA_NOT_QUANTIZED;
  m->written = false;
  m->observed = ctx->observer ? (uint32_t)ctx->observer->serial : 0;
  m->next = ctx->frame.temporaries;
  ctx->frame.temporaries = m;
  ctx->live_objects++;
  return m;
}

void oa_release(oa_context *ctx, oa_matrix *m) {
  if (!m || --m->references > 0) return;
  oa_storage_release(m->storage);
  if (m->node) oa_node_release(ctx, m->node);
  ctx->live_objects--;
  if (ctx->spare_matrix_count == MOST_SPARE_MATRICES) {
    free(m);
    return;
  }
  m->next = ctx->spare_matrices;
  ctx->spare_matrices = m;
  ctx->spare_matrix_count++;
}

void oa_free_spare_matrices(oa_context *ctx) {
  for (oa_matrix *m = ctx->spare_matrices, *next; m; m = next) {
    next = m->next;
    free(m);
  }
  ctx->spare_matrices = NULL;
  ctx->spare_matrix_count = 0;
}

static void set_dense_shape(oa_matrix *m, const oa_shape *shape) {
  m->shape = *shape;
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    m->stride[axis] = stride;
    stride *= shape->size[axis];
  }
}

oa_matrix *oa_new(oa_context *ctx, oa_dtype dtype, oa_shape shape) {
  oa_matrix *m = new_header(ctx);
  if (!m || !oa_check_shape(ctx, &shape)) return NULL;
  oa_device *device = ctx->frame.device;
  if (oa_dtype_size(dtype) == 8 && !device->has_64_bit_dtypes) {
    return oa_fail(ctx, "%s has no %s matrices; cast to %s first", device->name, oa_dtype_name(dtype),
                   dtype == OA_F64 ? "f32" : "i32");
  }
  m->dtype = dtype;
  m->offset = 0;
  set_dense_shape(m, &shape);
  m->storage = oa_storage_new(ctx, device, oa_bytes(m));
  return oa_failed(ctx) ? NULL : m;
}

oa_matrix *oa_new_on_host(oa_context *ctx, oa_dtype dtype, oa_shape shape) {
  oa_device *device = ctx->frame.device;
  ctx->frame.device = ctx->cpu;
  oa_matrix *m = oa_new(ctx, dtype, shape);
  ctx->frame.device = device;
  if (m) OA_OBSERVE(ctx, host_fills, ctx, m);
  return m;
}

oa_matrix *oa_borrow(oa_context *ctx, oa_dtype dtype, oa_shape shape, void *memory, void (*give_back)(void *lender),
                     void *lender) {
  oa_matrix *m = new_header(ctx);
  bool usable = m && oa_check_shape(ctx, &shape) &&
                OA_CHECK(ctx, (uintptr_t)memory % oa_dtype_size(dtype) == 0, "the memory at %p is not aligned for %s",
                         memory, oa_dtype_name(dtype));
  if (!usable) {
    if (give_back) give_back(lender);
    return NULL;
  }
  m->dtype = dtype;
  m->offset = 0;
  set_dense_shape(m, &shape);
  m->storage = oa_storage_borrow(ctx, memory, oa_bytes(m), give_back, lender);
  return m->storage ? m : NULL;
}

oa_matrix *oa_new_like(oa_context *ctx, const oa_matrix *x) { return x ? oa_new(ctx, x->dtype, x->shape) : NULL; }

oa_matrix *oa_new_ordered(oa_context *ctx, oa_dtype dtype, oa_shape shape, const int64_t *stride) {
  oa_matrix *m = oa_new(ctx, dtype, shape);
  if (!m) return NULL;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (stride[axis] <= 0 && shape.size[axis] > 1) return m; // stretched or flipped: no order worth keeping
  }
  for (int axis = 0; axis < shape.rank; axis++) {
    m->stride[axis] = 1;
    for (int other = 0; other < shape.rank; other++) {
      bool inner = stride[other] < stride[axis] || (stride[other] == stride[axis] && other > axis);
      if (inner) m->stride[axis] *= shape.size[other];
    }
  }
  return m;
}

oa_matrix *oa_upload(oa_context *ctx, oa_dtype dtype, oa_shape shape, const void *elements) {
  oa_matrix *m = oa_new(ctx, dtype, shape);
  if (!m || oa_bytes(m) == 0) return m;
  if (ctx->observer) {
    ctx->observer->upload(ctx, m, elements);
  } else {
    oa_device_of(m)->backend->upload(ctx, m->storage, 0, elements, oa_bytes(m));
  }
  return oa_failed(ctx) ? NULL : m;
}

oa_matrix *oa_alias(oa_context *ctx, const oa_matrix *x) {
  oa_matrix *view = x ? new_header(ctx) : NULL;
  if (!view) return NULL;
  view->storage = x->storage;
  view->storage->references++;
  view->dtype = x->dtype;
  view->shape = x->shape;
  memcpy(view->stride, x->stride, sizeof view->stride);
  view->offset = x->offset;
  return view;
}

oa_matrix *oa_alias_range(oa_context *ctx, const oa_matrix *x, int axis, int64_t start, int64_t length) {
  oa_matrix *view = oa_alias(ctx, x);
  if (!view) return NULL;
  if (length > 0) view->offset += start * x->stride[axis];
  view->shape.size[axis] = length;
  return view;
}

oa_matrix *oa_alias_swapped(oa_context *ctx, const oa_matrix *x, int first_axis, int second_axis) {
  oa_matrix *view = oa_alias(ctx, x);
  if (!view) return NULL;
  view->shape.size[first_axis] = x->shape.size[second_axis];
  view->shape.size[second_axis] = x->shape.size[first_axis];
  view->stride[first_axis] = x->stride[second_axis];
  view->stride[second_axis] = x->stride[first_axis];
  return view;
}

oa_matrix *oa_alias_broadcast(oa_context *ctx, const oa_matrix *x, oa_shape shape) {
  oa_matrix *view = oa_alias(ctx, x);
  if (!view) return NULL;
  view->shape = shape;
  for (int axis = 0, source = x->shape.rank - shape.rank; axis < shape.rank; axis++, source++) {
    view->stride[axis] = source >= 0 && x->shape.size[source] == shape.size[axis] ? x->stride[source] : 0;
  }
  return view;
}

// Each run of evenly spaced axes of `x` must be cut into whole axes of the new shape.
static bool find_strides(const oa_matrix *x, const oa_shape *shape, int64_t *strides) {
  int source = x->shape.rank - 1;
  int64_t remaining = 1, stride = 1; // of the current run
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    for (; remaining % shape->size[axis] != 0; source--) {
      if (x->shape.size[source] == 1) continue;
      if (remaining == 1) stride = x->stride[source];
      if (x->stride[source] != stride * remaining) return false;
      remaining *= x->shape.size[source];
    }
    strides[axis] = stride;
    stride *= shape->size[axis];
    remaining /= shape->size[axis];
  }
  return true;
}

oa_matrix *oa_alias_reshaped(oa_context *ctx, const oa_matrix *x, oa_shape shape) {
  oa_matrix *view = oa_alias(ctx, x);
  if (!view) return NULL;
  set_dense_shape(view, &shape);
  return oa_is_dense(x) || find_strides(x, &shape, view->stride) ? view : NULL;
}

bool oa_is_dense(const oa_matrix *m) {
  bool dense = true;
  int64_t expected = 1;
  for (int axis = m->shape.rank - 1; axis >= 0; axis--) {
    dense = dense && (m->shape.size[axis] == 1 || m->stride[axis] == expected);
    expected *= m->shape.size[axis];
  }
  return dense || expected == 0;
}

void oa_extent(const oa_matrix *m, int64_t *first, int64_t *end) {
  *first = m->offset;
  *end = m->offset + 1;
  for (int axis = 0; axis < m->shape.rank; axis++) {
    int64_t reach = (m->shape.size[axis] - 1) * m->stride[axis];
    *(reach < 0 ? first : end) += reach;
  }
}

bool oa_check_device(oa_context *ctx, const oa_matrix *m, const oa_device *device) {
  return OA_CHECK(ctx, oa_device_of(m) == device, "the operands are on %s and on %s; move one with m:to(device)",
                  device->name, oa_device_of(m)->name);
}
