// The safetensors format: the length of the header in 8 bytes, the header in JSON, and the packed tensors.
#ifndef OA_SAFETENSORS_H
#define OA_SAFETENSORS_H

#include "formats/archive.h"
#include "formats/sink.h"
#include "formats/source.h"

enum { OA_SAFETENSORS_PREFIX = 9 };

// Whether these first bytes are a header's length and the start of a JSON object.
bool oa_starts_safetensors(const char start[OA_SAFETENSORS_PREFIX]);

// Equal archives give equal bytes. Begins and finishes the sink.
void oa_write_safetensors(oa_context *ctx, oa_sink *sink, oa_archive archive);
// For a source that starts so. The matrices are on the CPU, and the whole header is checked before any is made.
oa_archive oa_read_safetensors(oa_context *ctx, const oa_source *source);

#endif
