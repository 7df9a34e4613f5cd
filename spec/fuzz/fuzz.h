// What the fuzz targets share. A target may fail the context, which is how bad input is refused; a sanitizer's report,
// a leak or a hang is a finding.
#ifndef OA_FUZZ_H
#define OA_FUZZ_H

#include "core/value.h"

// The bytes that are left.
typedef struct {
  const uint8_t *bytes;
  size_t size;
} fuzz_input;

// A choice in [0, count), for a count up to 256; 0 once the input has run out.
static inline int choose(fuzz_input *input, int count) {
  if (input->size == 0) return 0;
  input->size--;
  return *input->bytes++ % count;
}

// Reads all that a result holds, so that the sanitizers see it.
void inspect(oa_context *ctx, oa_value value);

typedef void fuzz_target(oa_context *ctx, fuzz_input input);
fuzz_target fuzz_load, fuzz_onnx, fuzz_idx, fuzz_csv, fuzz_image, fuzz_tokens, fuzz_ops;

#endif
