// Bytes to write, to a file or to memory. A file is replaced whole or not at all: the bytes go to a temporary file
// beside it, which is flushed to the disk and then renamed. The next save removes one that a killed process has left.
#ifndef OA_SINK_H
#define OA_SINK_H

#include "core/context.h"

// The caller sets `path`, or leaves it NULL to get `bytes`, which belong to the frame that began the sink.
typedef struct {
  const char *path;
  char *bytes;
  size_t size; // written so far
  int descriptor;
  char *target;    // `path` with links followed
  char *temporary; // set while that file exists
} oa_sink;

// `size` is the total of the writes to come. A sink that was begun must be finished, even after a failure.
void oa_sink_begin(oa_context *ctx, oa_sink *sink, size_t size);
void oa_sink_write(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size);
// Has the next writes to a file replace its first bytes, for a header that is only known at the end.
void oa_sink_rewind(oa_context *ctx, oa_sink *sink);
// Puts the file in place or, if the context has failed, removes what was written.
void oa_sink_finish(oa_context *ctx, oa_sink *sink);
// Begins, writes and finishes, for bytes that are at hand.
void oa_sink_put(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size);

#endif
