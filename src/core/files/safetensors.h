// The safetensors format: the length of the header in 8 bytes, the header in JSON, and the packed tensors.
#ifndef OA_SAFETENSORS_H
#define OA_SAFETENSORS_H

#include "core/files/sink.h"
#include "core/files/source.h"
#include "core/value.h"

typedef struct {
  oa_value matrices; // a table of matrices by name
  oa_value metadata; // a table of strings by name; nil writes none
} oa_archive;

// Equal archives give equal bytes. Begins and finishes the sink.
void oa_write_safetensors(oa_context *ctx, oa_sink *sink, oa_archive archive);
// The matrices are on the CPU. The whole header is checked before any of them is made.
oa_archive oa_read_safetensors(oa_context *ctx, const oa_source *source);

#endif
