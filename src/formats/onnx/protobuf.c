#include "formats/onnx/protobuf.h"

#include <stdalign.h>

#include "core/stopping.h"
#include "formats/elements.h"

enum { LARGEST_MESSAGE = INT32_MAX };

// protobuf-c knows no limits, so its allocator keeps them. Every nested message allocates before it goes deeper. A byte
// of the source may become 8 as an integer, and the library lists each field of a message before it parses them.
enum { MOST_BLOCKS = 1 << 22, BYTES_PER_BYTE = 16, SPARE_BYTES = 1 << 24, MOST_STACK = 1 << 17 };

#define MEMBER(type, message, offset) (*(type *)((char *)(message) + (offset)))

static size_t size_of_item(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_DOUBLE: return sizeof(int64_t);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  default: return sizeof(int32_t);
  }
}

static bool is_pointer(const ProtobufCFieldDescriptor *field) {
  return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;
}

// Reading

typedef union {
  size_t size;
  max_align_t alignment;
} block_header;

static void *refuse_nesting(const oa_protobuf_reader *reader) {
  return oa_fail(reader->ctx, "%s is nested more than %d deep", reader->source->name, OA_PROTOBUF_DEPTH);
}

static void *allocate(void *data, size_t size) {
  oa_protobuf_reader *reader = data;
  const uintptr_t here = (uintptr_t)__builtin_frame_address(0), start = reader->stack_start;
  if ((here < start ? start - here : here - start) > MOST_STACK) return refuse_nesting(reader);
  reader->bytes += (int64_t)size;
  if (++reader->blocks > MOST_BLOCKS || reader->bytes > BYTES_PER_BYTE * reader->source->size + SPARE_BYTES)
    return oa_fail(reader->ctx, "%s has too many parts for %s", reader->source->name, reader->format);
  if (!oa_reaches(reader->ctx, reader->blocks)) return NULL;
  block_header *block = oa_take_memory(reader->ctx, sizeof *block + size, alignof(block_header));
  if (!block) return NULL;
  block->size = sizeof *block + size;
  return block + 1;
}

static void release(void *data, void *memory) {
  block_header *block = (block_header *)memory - 1;
  oa_return_memory(((oa_protobuf_reader *)data)->ctx, block, block->size);
}

void oa_protobuf_free_bytes(oa_protobuf_reader *reader, ProtobufCBinaryData *bytes) {
  if (bytes->data) release(reader, bytes->data);
  *bytes = (ProtobufCBinaryData){0};
}

oa_value oa_protobuf_string(oa_context *ctx, const void *text, size_t length) {
  char *copy = oa_scratch(ctx, length + 1, 1);
  if (copy && length > 0) memcpy(copy, text, length);
  return copy ? oa_string(copy, length) : oa_nil();
}

static oa_value value_of_message(oa_protobuf_reader *reader, ProtobufCMessage *message, int depth);

static oa_value value_of_item(oa_protobuf_reader *reader, const ProtobufCFieldDescriptor *field, void *item,
                              int depth) {
  const ProtobufCBinaryData *bytes = item;
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64: return oa_integer(*(int64_t *)item);
  case PROTOBUF_C_TYPE_FLOAT: return oa_number(*(float *)item);
  case PROTOBUF_C_TYPE_DOUBLE: return oa_number(*(double *)item);
  case PROTOBUF_C_TYPE_STRING: return oa_protobuf_string(reader->ctx, *(char **)item, strlen(*(char **)item));
  case PROTOBUF_C_TYPE_BYTES: return oa_protobuf_string(reader->ctx, bytes->data, bytes->len);
  case PROTOBUF_C_TYPE_MESSAGE: return value_of_message(reader, *(ProtobufCMessage **)item, depth + 1);
  default: return oa_integer(*(int32_t *)item);
  }
}

static size_t count_items(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
  if (field->label == PROTOBUF_C_LABEL_REPEATED) return MEMBER(size_t, message, field->quantifier_offset);
  if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && MEMBER(uint32_t, message, field->quantifier_offset) != field->id)
    return 0;
  if (is_pointer(field)) return MEMBER(void *, message, field->offset) != NULL;
  return MEMBER(protobuf_c_boolean, message, field->quantifier_offset) != 0;
}

static oa_value value_of_message(oa_protobuf_reader *reader, ProtobufCMessage *message, int depth) {
  oa_context *ctx = reader->ctx;
  const ProtobufCMessageDescriptor *type = message->descriptor;
  if (depth > OA_PROTOBUF_DEPTH) return oa_of(refuse_nesting(reader));
  if (type == reader->special) return reader->convert(reader, message);
  int present = 0;
  for (unsigned i = 0; i < type->n_fields; i++) present += count_items(message, &type->fields[i]) > 0;
  oa_value result = oa_new_table(ctx, 0, present);
  present = 0;
  for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
    const size_t count = count_items(message, field);
    if (count == 0 || oa_failed(ctx)) continue;
    const bool repeats = field->label == PROTOBUF_C_LABEL_REPEATED;
    char *member = (char *)message + field->offset;
    oa_value value = repeats ? oa_new_table(ctx, (int)count, 0) : value_of_item(reader, field, member, depth);
    for (size_t i = 0; repeats && i < count && !oa_failed(ctx); i++)
      value.table->items[i] = value_of_item(reader, field, *(char **)member + i * size_of_item(field), depth);
    result.table->fields[present++] = (oa_field){field->name, value};
  }
  return result;
}

oa_value oa_read_protobuf(oa_protobuf_reader *reader, const ProtobufCMessageDescriptor *type) {
  oa_context *ctx = reader->ctx;
  ProtobufCAllocator allocator = {allocate, release, reader};
  reader->stack_start = (uintptr_t)__builtin_frame_address(0);
  // The message has its own copy of everything, so the contents go before the values come.
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op);
  const char *contents = oa_source_contents(ctx, reader->source, LARGEST_MESSAGE);
  ProtobufCMessage *message =
      contents ? protobuf_c_message_unpack(type, &allocator, (size_t)reader->source->size, (const void *)contents)
               : NULL;
  oa_leave(ctx, enclosing);
  oa_storage_empty_cache(ctx->cpu);
  if (!message) return OA_REFUSE(ctx, "%s is not %s, or is truncated or damaged", reader->source->name, reader->format);
  oa_value value = value_of_message(reader, message, 0);
  protobuf_c_message_free_unpacked(message, &allocator);
  return oa_failed(ctx) ? oa_nil() : value;
}

// Writing

static ProtobufCMessage *message_of(oa_context *ctx, const ProtobufCMessageDescriptor *type, oa_value value);

static bool fits(const ProtobufCFieldDescriptor *field, oa_value value) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_MESSAGE: return value.type == OA_TABLE;
  case PROTOBUF_C_TYPE_STRING: return value.type == OA_STRING;
  case PROTOBUF_C_TYPE_BYTES: return value.type == OA_STRING || value.type == OA_MATRIX;
  case PROTOBUF_C_TYPE_FLOAT:
  case PROTOBUF_C_TYPE_DOUBLE: return oa_is_number(value);
  default: return oa_whole_number(value, &(int64_t){0});
  }
}

static void set_item(oa_context *ctx, const ProtobufCFieldDescriptor *field, void *item, oa_value value) {
  if (!OA_CHECK(ctx, fits(field, value), "the field %s cannot hold %s", field->name, OA_DESCRIBE(value))) return;
  int64_t integer = 0;
  oa_whole_number(value, &integer);
  oa_matrix *m = oa_matrix_in(value);
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64: *(int64_t *)item = integer; break;
  case PROTOBUF_C_TYPE_FLOAT: *(float *)item = (float)value.number; break;
  case PROTOBUF_C_TYPE_DOUBLE: *(double *)item = value.number; break;
  case PROTOBUF_C_TYPE_STRING: *(const char **)item = value.text; break;
  case PROTOBUF_C_TYPE_MESSAGE: *(ProtobufCMessage **)item = message_of(ctx, field->descriptor, value); break;
  case PROTOBUF_C_TYPE_BYTES:
    *(ProtobufCBinaryData *)item = m ? (ProtobufCBinaryData){oa_bytes(m), (uint8_t *)oa_host_elements(ctx, m)}
                                     : (ProtobufCBinaryData){value.length, (uint8_t *)value.text};
    break;
  default: *(int32_t *)item = (int32_t)integer;
  }
}

static void set_field(oa_context *ctx, ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                      oa_value value) {
  if (field->label != PROTOBUF_C_LABEL_REPEATED) {
    set_item(ctx, field, (char *)message + field->offset, value);
    const bool is_choice = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    if (is_choice || !is_pointer(field))
      MEMBER(uint32_t, message, field->quantifier_offset) = is_choice ? field->id : 1;
  } else if (OA_CHECK(ctx, value.type == OA_TABLE, "the field %s is an array, not %s", field->name,
                      OA_DESCRIBE(value))) {
    const size_t count = (size_t)value.table->item_count;
    char *items = oa_scratch(ctx, count, size_of_item(field));
    for (size_t i = 0; items && i < count; i++)
      set_item(ctx, field, items + i * size_of_item(field), value.table->items[i]);
    MEMBER(void *, message, field->offset) = items;
    MEMBER(size_t, message, field->quantifier_offset) = count;
  }
}

static ProtobufCMessage *message_of(oa_context *ctx, const ProtobufCMessageDescriptor *type, oa_value value) {
  ProtobufCMessage *message = oa_scratch(ctx, 1, type->sizeof_message);
  if (!message || !OA_CHECK(ctx, value.type == OA_TABLE, "a %s must be a table", type->short_name)) return NULL;
  protobuf_c_message_init(type, message);
  for (int i = 0; i < value.table->field_count && !oa_failed(ctx); i++) {
    const oa_field *given = &value.table->fields[i];
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(type, given->name);
    if (OA_CHECK(ctx, field, "a %s has no field %s", type->short_name, given->name))
      set_field(ctx, message, field, given->value);
  }
  return message;
}

// The library hands over a few bytes at a time, and large fields whole.
typedef struct {
  ProtobufCBuffer base;
  oa_context *ctx;
  oa_sink *sink;
  size_t waiting;
  uint8_t small[1 << 12];
} sink_buffer;

static void flush(sink_buffer *buffer) {
  oa_sink_write(buffer->ctx, buffer->sink, buffer->small, buffer->waiting);
  buffer->waiting = 0;
}

static void append(ProtobufCBuffer *base, size_t size, const uint8_t *bytes) {
  sink_buffer *buffer = (sink_buffer *)base;
  if (buffer->waiting + size > sizeof buffer->small) flush(buffer);
  if (size > sizeof buffer->small) {
    oa_sink_write(buffer->ctx, buffer->sink, bytes, size);
  } else if (size > 0) {
    memcpy(buffer->small + buffer->waiting, bytes, size);
    buffer->waiting += size;
  }
}

void oa_write_protobuf(oa_context *ctx, oa_sink *sink, const ProtobufCMessageDescriptor *type, oa_value value) {
  const ProtobufCMessage *message = message_of(ctx, type, value);
  if (oa_failed(ctx)) return;
  const size_t size = protobuf_c_message_get_packed_size(message);
  if (!OA_CHECK(ctx, size <= LARGEST_MESSAGE, "the file would have %zu bytes; the limit is %d", size, LARGEST_MESSAGE))
    return;
  sink_buffer buffer = {{append}, ctx, sink, 0, {0}};
  oa_sink_begin(ctx, sink, size);
  protobuf_c_message_pack_to_buffer(message, &buffer.base);
  flush(&buffer);
  oa_sink_finish(ctx, sink);
}
