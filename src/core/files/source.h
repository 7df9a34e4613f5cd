// Bytes to read, from a file or from memory, so that every format loads from both.
#ifndef OA_SOURCE_H
#define OA_SOURCE_H

#include "core/context.h"

typedef struct {
  const char *name;  // for errors: the path, or "the string"
  int descriptor;    // -1 for memory
  const char *bytes; // borrowed
  int64_t size;
} oa_source;

// A regular file. It may be closed whether or not this failed.
oa_source oa_source_open(oa_context *ctx, const char *path);
oa_source oa_source_of_bytes(const char *bytes, size_t size);
void oa_source_close(oa_source *source);

// Reads exactly `size` bytes, or fails.
bool oa_source_read(oa_context *ctx, const oa_source *source, int64_t offset, void *bytes, size_t size);

#endif
