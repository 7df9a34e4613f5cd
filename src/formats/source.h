// Bytes to read, from a file or from memory, so that every format loads from both.
#ifndef OA_SOURCE_H
#define OA_SOURCE_H

#include "core/mapping.h"

typedef struct {
  const char *name;  // for errors: the path, or "the string"
  oa_os_file file;   // OA_OS_NO_FILE for memory
  const char *bytes; // borrowed
  int64_t size;
  bool maps;  // the caller sets this to have matrices mapped from the file
  bool lists; // or this, to have a safetensors file give {dtype, shape, offset, size} in the place of each matrix
  oa_mapped_file *mapped;
} oa_source;

// A regular file. It may be closed whether or not this failed.
oa_source oa_source_open(oa_context *ctx, const char *path);
// The same, or a pipe or a device, which is first read to its end.
oa_source oa_source_open_stream(oa_context *ctx, const char *path);
oa_source oa_source_of_bytes(const char *bytes, size_t size);
void oa_source_close(oa_source *source);

// Whether there are `size` bytes at `offset`, or an error. Either may be anything that a damaged file says.
bool oa_source_holds(oa_context *ctx, const oa_source *source, int64_t offset, int64_t size);
// Whether a matrix can have a shape that the source gives, or an error.
bool oa_source_check_shape(oa_context *ctx, const oa_source *source, const oa_shape *shape);
// Reads exactly `size` bytes, or fails.
bool oa_source_read(oa_context *ctx, const oa_source *source, int64_t offset, void *bytes, size_t size);
// A dense CPU matrix of the packed elements at `offset`. If the source maps, a large and aligned one is a private
// mapping of the file, which outlives the source: pages are read on first use, and writes never reach the file.
oa_matrix *oa_source_matrix(oa_context *ctx, const oa_source *source, int64_t offset, oa_dtype dtype, oa_shape shape);
// All the bytes, which last as long as the frame. More than `limit` are refused.
const char *oa_source_contents(oa_context *ctx, const oa_source *source, int64_t limit);

#endif
