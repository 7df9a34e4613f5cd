// Bytes to write, to a file or to memory. A file is replaced whole or not at all (core/os/saves.h).
#ifndef OA_SINK_H
#define OA_SINK_H

#include "core/context.h"
#include "core/os/saves.h"

// The caller sets `path`, or leaves it NULL to get `bytes`, which belong to the frame that began the sink.
typedef struct {
  const char *path;
  char *bytes;
  size_t size;      // written so far
  oa_os_save *save; // while a file is being written
} oa_sink;

// `size` is the total of the writes to come. A sink that was begun must be finished, even after a failure.
void oa_sink_begin(oa_context *ctx, oa_sink *sink, size_t size);
void oa_sink_write(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size);
// The same, from an offset up to `sink->size`: for a header that is only known later.
void oa_sink_write_at(oa_context *ctx, oa_sink *sink, size_t offset, const void *bytes, size_t size);
// Puts the file in place or, if the context has failed, removes what was written.
void oa_sink_finish(oa_context *ctx, oa_sink *sink);
// Begins, writes and finishes, for bytes that are at hand.
void oa_sink_put(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size);

#endif
