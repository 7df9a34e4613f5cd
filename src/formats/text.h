// Bytes to text.
#ifndef OA_TEXT_H
#define OA_TEXT_H

#include "core/value.h"
#include "formats/source.h"

// A string that belongs to the frame and ends with a zero byte: UTF-8, without a byte-order mark, and with "\n" for
// every line ending. `encoding` is iconv's name for the source's.
oa_value oa_read_text(oa_context *ctx, const oa_source *source, const char *encoding);

// The number of "\n" in so many bytes.
int64_t oa_count_line_ends(const char *text, size_t length);

#endif
