// Protobuf messages as values, and back. protobuf-c does the wire format, and its descriptors name the fields.
//
// A message is a table of the fields that are set. A repeated field is an array, an enum is its number, and bytes are a
// string. To be written, bytes may also be a matrix, which stands for its packed elements.
#ifndef OA_PROTOBUF_H
#define OA_PROTOBUF_H

#include <protobuf-c/protobuf-c.h>

#include "core/value.h"
#include "formats/sink.h"
#include "formats/source.h"

enum { OA_PROTOBUF_DEPTH = 64 }; // of messages within messages

typedef struct oa_protobuf_reader oa_protobuf_reader;

struct oa_protobuf_reader {
  oa_context *ctx;
  const oa_source *source;
  const char *format; // for errors: "an ONNX model"
  // Messages of this one type become what `convert` makes of them.
  const ProtobufCMessageDescriptor *special;
  oa_value (*convert)(oa_protobuf_reader *reader, ProtobufCMessage *message);

  // The rest is the reader's own.
  int64_t blocks, bytes;
  uintptr_t stack_start;
};

oa_value oa_read_protobuf(oa_protobuf_reader *reader, const ProtobufCMessageDescriptor *type);
// For `convert`: a string that outlasts the message, and a way to free large bytes as soon as they have been copied.
oa_value oa_protobuf_string(oa_context *ctx, const void *text, size_t length);
void oa_protobuf_free_bytes(oa_protobuf_reader *reader, ProtobufCBinaryData *bytes);

void oa_write_protobuf(oa_context *ctx, oa_sink *sink, const ProtobufCMessageDescriptor *type, oa_value value);

#endif
