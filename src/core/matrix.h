// A matrix is a strided view of shared storage. The functions here track nothing for autograd.
#ifndef OA_MATRIX_H
#define OA_MATRIX_H

#include "core/dtype.h"
#include "core/shape.h"
#include "core/storage.h"

typedef struct oa_node oa_node;

struct oa_matrix { // what releasing it touches comes first, to share a cache line
  oa_storage *storage;
  oa_node *node;   // set exactly when the matrix needs a gradient
  int node_output; // which of that node's results this is
  int references;
  oa_quantization quantization; // if set, this is no matrix: the storage holds blocks that stand for `shape`
  bool written;                 // marks the target of a write, for anomaly detection
  oa_matrix *next;              // among the frame's temporaries, or the spare matrices
  oa_dtype dtype;
  uint32_t observed;           // the low half of the serial number of the observer under which it was made, or 0
  oa_shape shape;              // rank 1 or more
  int64_t stride[OA_MAX_RANK]; // in elements; may be 0 or negative
  int64_t offset;              // in elements
};

// A list whose entries may be NULL.
typedef struct {
  oa_matrix *const *items;
  int count;
} oa_matrices;

#define OA_LIST(...) ((oa_matrices){(oa_matrix *[]){__VA_ARGS__}, OA_COUNT(((const void *[]){__VA_ARGS__}))})
#define OA_NO_MATRICES ((oa_matrices){NULL, 0})

// A dense matrix with unspecified contents, on the frame's device.
oa_matrix *oa_new(oa_context *ctx, oa_dtype dtype, oa_shape shape);
// The same on the CPU, for the host to fill.
oa_matrix *oa_new_on_host(oa_context *ctx, oa_dtype dtype, oa_shape shape);
// A dense CPU matrix over writable memory that is someone else's, aligned for the dtype. `give_back(lender)`, if not
// NULL, is called once the last view is gone, or at once if this fails.
oa_matrix *oa_borrow(oa_context *ctx, oa_dtype dtype, oa_shape shape, void *memory, void (*give_back)(void *lender),
                     void *lender);
// A dense matrix with the dtype and shape of `x`, on the frame's device.
oa_matrix *oa_new_like(oa_context *ctx, const oa_matrix *x);
// A gapless matrix whose axes lie in memory in the order that `stride` gives them.
oa_matrix *oa_new_ordered(oa_context *ctx, oa_dtype dtype, oa_shape shape, const int64_t *stride);
// A dense matrix with the given packed elements, on the frame's device.
oa_matrix *oa_upload(oa_context *ctx, oa_dtype dtype, oa_shape shape, const void *elements);

// A second view of the same elements, which the caller may then change. It needs no gradient.
oa_matrix *oa_alias(oa_context *ctx, const oa_matrix *x);
// Positions [start, start + length) of an axis.
oa_matrix *oa_alias_range(oa_context *ctx, const oa_matrix *x, int axis, int64_t start, int64_t length);
oa_matrix *oa_alias_swapped(oa_context *ctx, const oa_matrix *x, int first_axis, int second_axis);
// `x` stretched to a shape to which it broadcasts.
oa_matrix *oa_alias_broadcast(oa_context *ctx, const oa_matrix *x, oa_shape shape);
// The same elements in another shape. NULL, without an error, if no strides can express that.
oa_matrix *oa_alias_reshaped(oa_context *ctx, const oa_matrix *x, oa_shape shape);

static inline oa_matrix *oa_retain(oa_matrix *m) {
  if (m) m->references++;
  return m;
}
void oa_release(oa_context *ctx, oa_matrix *m);
void oa_free_spare_matrices(oa_context *ctx);

static inline int64_t oa_elements(const oa_matrix *m) { return oa_shape_product(&m->shape, 0, m->shape.rank); }
static inline size_t oa_bytes(const oa_matrix *m) { return (size_t)oa_elements(m) * oa_dtype_size(m->dtype); }
static inline oa_device *oa_device_of(const oa_matrix *m) { return m->storage->device; }
// The size of an axis that may count from the end.
static inline int64_t oa_size(const oa_matrix *m, int axis) {
  return m->shape.size[axis < 0 ? axis + m->shape.rank : axis];
}
// The first element of a matrix on the CPU.
static inline void *oa_data(const oa_matrix *m) {
  return (char *)m->storage->memory + m->offset * (int64_t)oa_dtype_size(m->dtype);
}

// Whether the elements lie in row-major order without gaps.
bool oa_is_dense(const oa_matrix *m);
// The offsets [first, end), in elements, between which a non-empty matrix lies in its storage.
void oa_extent(const oa_matrix *m, int64_t *first, int64_t *end);
bool oa_check_device(oa_context *ctx, const oa_matrix *m, const oa_device *device);

#endif
