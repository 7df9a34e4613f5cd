// Files of token ids, which may be larger than memory: .npy files of one axis, or bare little-endian integers.
#ifndef OA_TOKENS_H
#define OA_TOKENS_H

#include "core/value.h"
#include "formats/sink.h"
#include "formats/source.h"

// The ids' bytes, u8 [count, bytes of one id], mapped if the source maps. `raw_type` is "u8", "u16" or "i32" for a file
// whose ids start at `raw_offset`, or NULL for .npy.
oa_matrix *oa_open_tokens(oa_context *ctx, const oa_source *source, const char *raw_type, int64_t raw_offset);
// i32 [starts, length] on the frame's device: the ids from each of an array of positions on.
oa_matrix *oa_read_tokens(oa_context *ctx, const oa_matrix *bytes, const oa_table *starts, int64_t length);

// Writes an .npy file a part at a time. The caller sets the sink's path.
typedef struct {
  oa_sink sink;
  const struct oa_token_type *type;
  int64_t count;
} oa_token_writer;

// A writer that was begun must be finished, even after a failure, which leaves an earlier file whole.
void oa_begin_tokens(oa_context *ctx, oa_token_writer *writer, const char *type);
// `ids` is an integer matrix of one axis, or an array of integers.
void oa_append_tokens(oa_context *ctx, oa_token_writer *writer, oa_value ids);
void oa_finish_tokens(oa_context *ctx, oa_token_writer *writer);

#endif
