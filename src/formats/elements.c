#include "formats/elements.h"

const oa_stored_type *oa_find_stored_type(const oa_stored_type *types, int count, const char *name) {
  for (int i = 0; i < count; i++) {
    if (types[i].name && strcmp(types[i].name, name) == 0) return &types[i];
  }
  return NULL;
}

int64_t oa_stored_size(const oa_shape *shape, int element_size) {
  int64_t bytes = element_size;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (__builtin_mul_overflow(bytes, shape->size[axis], &bytes)) return -1;
  }
  return bytes;
}

// A file may spell true with any byte but 0, and the kernels count on 1.
static bool needs_decoding(oa_stored_type type) {
  return type.dtype == OA_BOOL || (size_t)type.size < oa_dtype_size(type.dtype) ||
         (type.is_big_endian && type.size > 1);
}

// From the last, so that no element is overwritten before it is read.
void oa_decode_elements(oa_matrix *m, oa_stored_type type) {
  if (!needs_decoding(type)) return;
  uint8_t *elements = oa_data(m);
  int wide_size = (int)oa_dtype_size(type.dtype);
  uint64_t sign_bit = type.is_signed ? UINT64_C(1) << (8 * type.size - 1) : 0;
  for (int64_t i = oa_elements(m) - 1; i >= 0; i--) {
    const uint8_t *stored = elements + i * type.size;
    uint64_t bits = 0;
    for (int j = 0; j < type.size; j++) bits = bits << 8 | stored[type.is_big_endian ? j : type.size - 1 - j];
    bits = type.dtype == OA_BOOL ? bits != 0 : (bits ^ sign_bit) - sign_bit;
    memcpy(elements + i * wide_size, &bits, wide_size);
  }
}

oa_matrix *oa_read_elements(oa_context *ctx, const oa_source *source, int64_t offset, oa_stored_type type,
                            oa_shape shape) {
  if (!needs_decoding(type)) return oa_source_matrix(ctx, source, offset, type.dtype, shape);
  int64_t size = oa_stored_size(&shape, type.size);
  if (!oa_source_check_shape(ctx, source, &shape) || !oa_source_holds(ctx, source, offset, size)) return NULL;
  oa_matrix *m = oa_new_on_host(ctx, type.dtype, shape);
  if (!m || !oa_source_read(ctx, source, offset, oa_data(m), size)) return NULL;
  oa_decode_elements(m, type);
  return m;
}

const void *oa_host_elements(oa_context *ctx, oa_matrix *m) {
  if (oa_device_of(m) == ctx->cpu && oa_is_dense(m)) return oa_check_mapping(ctx, m->storage) ? oa_data(m) : NULL;
  void *copy = oa_scratch(ctx, oa_bytes(m), 1);
  return copy && oa_download(ctx, m, copy) ? copy : NULL;
}

void oa_write_elements(oa_context *ctx, oa_sink *sink, oa_matrix *m) {
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op); // so that one copy at most is alive
  oa_sink_write(ctx, sink, oa_host_elements(ctx, m), oa_bytes(m));
  oa_leave(ctx, enclosing);
}
