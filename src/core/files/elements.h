// A matrix as the bytes that a file holds.
#ifndef OA_ELEMENTS_H
#define OA_ELEMENTS_H

#include "core/ops/ops.h"

// The packed row-major elements: where they lie if that is on the host, else a copy that belongs to the frame.
static inline const void *oa_host_elements(oa_context *ctx, oa_matrix *m) {
  if (oa_device_of(m) == ctx->cpu && oa_is_dense(m)) return oa_data(m);
  void *copy = oa_scratch(ctx, oa_bytes(m), 1);
  return copy && oa_download(ctx, m, copy) ? copy : NULL;
}

#endif
