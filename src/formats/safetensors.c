#include "formats/safetensors.h"

#include <stdio.h>
#include <stdlib.h>

#include "formats/elements.h"
#include "formats/json.h"

#define METADATA_KEY "__metadata__"

enum { LENGTH_SIZE = 8, ALIGNMENT = 8, LONGEST_HEADER = 100000000 }; // the format's own limit

// The first eight are indexed by dtype, and are the ones written.
static const oa_stored_type stored_types[] = {
    [OA_F32] = {"F32", 4, .dtype = OA_F32},
    [OA_F64] = {"F64", 8, .dtype = OA_F64},
    [OA_F16] = {"F16", 2, .dtype = OA_F16},
    [OA_BF16] = {"BF16", 2, .dtype = OA_BF16},
    [OA_I32] = {"I32", 4, .dtype = OA_I32},
    [OA_I64] = {"I64", 8, .dtype = OA_I64},
    [OA_U8] = {"U8", 1, .dtype = OA_U8},
    [OA_BOOL] = {"BOOL", 1, .dtype = OA_BOOL},
    {"I8", 1, .dtype = OA_I32, .is_signed = true},
    {"I16", 2, .dtype = OA_I32, .is_signed = true},
    {"U16", 2, .dtype = OA_I32},
    {"U32", 4, .dtype = OA_I64},
};

// Writing

static bool check_metadata(oa_context *ctx, oa_value metadata) {
  if (metadata.type == OA_NIL) return true;
  if (!OA_CHECK(ctx, oa_is_record(metadata), "the metadata must be strings by name, got %s", OA_DESCRIBE(metadata))) {
    return false;
  }
  const oa_field *stray = oa_field_other_than(metadata.table, OA_STRING);
  return OA_CHECK(ctx, !stray, "metadata \"%s\" must be a string, got %s", stray->name, OA_DESCRIBE(stray->value));
}

// Wide elements first, which keeps every tensor aligned; then by name.
static int compare_for_writing(const void *first, const void *second) {
  const oa_field *a = first, *b = second;
  int wider = (int)oa_dtype_size(b->value.matrix->dtype) - (int)oa_dtype_size(a->value.matrix->dtype);
  return wider ? wider : strcmp(a->name, b->name);
}

static oa_value integer_array(oa_context *ctx, const int64_t *integers, int count) {
  oa_value array = oa_new_table(ctx, count, 0);
  for (int i = 0; !oa_failed(ctx) && i < count; i++) array.table->items[i] = oa_integer(integers[i]);
  return array;
}

// Returns the header's text, and the size of all the tensors.
static oa_value encode_header(oa_context *ctx, const oa_table *tensors, oa_value metadata, int64_t *data_size) {
  bool has_metadata = metadata.type == OA_TABLE && metadata.table->field_count > 0;
  oa_value header = oa_new_table(ctx, 0, tensors->field_count + has_metadata);
  if (oa_failed(ctx)) return oa_nil();
  if (has_metadata) header.table->fields[tensors->field_count] = (oa_field){METADATA_KEY, metadata};
  for (int i = 0; i < tensors->field_count; i++) {
    const char *name = tensors->fields[i].name;
    if (strcmp(name, METADATA_KEY) == 0) return OA_REFUSE(ctx, "the format reserves the name \"%s\"", name);
    const oa_matrix *m = tensors->fields[i].value.matrix;
    const char *type = stored_types[m->dtype].name;
    int64_t offsets[] = {*data_size, *data_size + (int64_t)oa_bytes(m)};
    *data_size = offsets[1];
    header.table->fields[i].name = name;
    header.table->fields[i].value = OA_FIELDS(ctx, {"dtype", oa_string(type, strlen(type))},
                                              {"shape", integer_array(ctx, m->shape.size, m->shape.rank)},
                                              {"data_offsets", integer_array(ctx, offsets, 2)});
  }
  return oa_json_encode(ctx, header);
}

void oa_write_safetensors(oa_context *ctx, oa_sink *sink, oa_archive archive) {
  oa_table *tensors = oa_order_matrices(ctx, archive.matrices, compare_for_writing);
  if (!tensors || !check_metadata(ctx, archive.metadata)) return;

  int64_t data_size = 0;
  oa_value header = encode_header(ctx, tensors, archive.metadata, &data_size);
  if (oa_failed(ctx)) return;
  int64_t length = oa_round_up((int64_t)header.length, ALIGNMENT);
  if (!OA_CHECK(ctx, length <= LONGEST_HEADER, "the names and metadata take %" PRId64 " bytes; the limit is %d", length,
                LONGEST_HEADER)) {
    return;
  }

  oa_sink_begin(ctx, sink, LENGTH_SIZE + length + data_size);
  oa_sink_write(ctx, sink, &length, LENGTH_SIZE);
  oa_sink_write(ctx, sink, header.text, header.length);
  oa_sink_write(ctx, sink, "        ", length - header.length);
  for (int i = 0; i < tensors->field_count; i++) oa_write_elements(ctx, sink, tensors->fields[i].value.matrix);
  oa_sink_finish(ctx, sink);
}

// Reading

typedef struct {
  const char *name;
  const oa_stored_type *type;
  oa_shape shape;
  int64_t begin, end; // in bytes, from the end of the header
} tensor_entry;

bool oa_starts_safetensors(const char start[OA_SAFETENSORS_PREFIX]) {
  uint64_t length;
  memcpy(&length, start, LENGTH_SIZE);
  return length <= UINT32_MAX && start[LENGTH_SIZE] == '{';
}

// Returns the header, and where the tensors start.
static oa_value read_header(oa_context *ctx, const oa_source *source, int64_t *data_start) {
  uint64_t length;
  if (!oa_source_read(ctx, source, 0, &length, LENGTH_SIZE)) return oa_nil();
  if (length > LONGEST_HEADER) {
    return OA_REFUSE(ctx, "%s has a header of %" PRIu64 " bytes; the limit is %d", source->name, length,
                     LONGEST_HEADER);
  }
  *data_start = LENGTH_SIZE + (int64_t)length;
  if (!oa_source_holds(ctx, source, LENGTH_SIZE, (int64_t)length)) return oa_nil();
  char *text = oa_scratch(ctx, length, 1);
  oa_source_read(ctx, source, LENGTH_SIZE, text, length);
  char subject[sizeof ctx->message];
  snprintf(subject, sizeof subject, "%s is damaged: its header", source->name);
  return oa_json_decode(ctx, text, length, subject);
}

static bool is_array_of_sizes(oa_value value) {
  bool valid = value.type == OA_TABLE && value.table->field_count == 0;
  for (int i = 0; valid && i < value.table->item_count; i++) {
    valid = value.table->items[i].type == OA_INTEGER && value.table->items[i].integer >= 0;
  }
  return valid;
}

// Whether the offsets span exactly the shape's elements.
static bool offsets_fit_shape(const tensor_entry *entry) {
  return entry->end >= entry->begin && oa_stored_size(&entry->shape, entry->type->size) == entry->end - entry->begin;
}

static bool parse_entry(oa_context *ctx, const char *file, const oa_field *field, tensor_entry *entry) {
  const char *name = field->name;
  oa_value dtype = oa_field_named(field->value, "dtype");
  oa_value shape = oa_field_named(field->value, "shape");
  oa_value offsets = oa_field_named(field->value, "data_offsets");
  bool is_complete = dtype.type == OA_STRING && is_array_of_sizes(shape) && is_array_of_sizes(offsets) &&
                     offsets.table->item_count == 2;
  if (!OA_CHECK(ctx, is_complete, "%s is damaged: \"%s\" lacks a valid dtype, shape or data_offsets", file, name)) {
    return false;
  }
  int rank = shape.table->item_count;
  *entry = (tensor_entry){.name = name,
                          .type = oa_find_stored_type(stored_types, OA_COUNT(stored_types), dtype.text),
                          .shape = OA_SHAPE(1), // for a scalar
                          .begin = offsets.table->items[0].integer,
                          .end = offsets.table->items[1].integer};
  if (!OA_CHECK(ctx, entry->type, "%s holds \"%s\" as %s, which is not a supported dtype", file, name, dtype.text) ||
      !OA_CHECK(ctx, rank <= OA_MAX_RANK, "%s holds \"%s\" with %d axes; the limit is %d", file, name, rank,
                OA_MAX_RANK)) {
    return false;
  }
  if (rank > 0) entry->shape.rank = rank;
  for (int axis = 0; axis < rank; axis++) entry->shape.size[axis] = shape.table->items[axis].integer;
  return OA_CHECK(ctx, offsets_fit_shape(entry),
                  "%s is damaged: \"%s\" is %s %s, which does not match its offsets [%" PRId64 ", %" PRId64 ")", file,
                  name, dtype.text, OA_TEXT(entry->shape), entry->begin, entry->end);
}

static int compare_offsets(const void *first, const void *second) {
  const tensor_entry *a = first, *b = second;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

// The format has the tensors cover the data exactly, so a file cannot ask for much more memory than its size.
static bool check_layout(oa_context *ctx, const char *file, const tensor_entry *entries, int count, int64_t data_size) {
  int64_t end = 0;
  for (int i = 0; i < count; i++) {
    if (!OA_CHECK(ctx, entries[i].begin == end, "%s is damaged: \"%s\" starts at offset %" PRId64 ", not %" PRId64,
                  file, entries[i].name, entries[i].begin, end)) {
      return false;
    }
    end = entries[i].end;
  }
  return OA_CHECK(ctx, end == data_size, "%s is %s: its tensors take %" PRId64 " bytes, but it holds %" PRId64, file,
                  end > data_size ? "truncated" : "damaged", end, data_size);
}

static oa_value parse_metadata(oa_context *ctx, const char *file, oa_value header) {
  oa_value metadata = oa_field_named(header, METADATA_KEY);
  if (metadata.type == OA_NIL) return oa_new_table(ctx, 0, 0);
  if (oa_is_record(metadata) && !oa_field_other_than(metadata.table, OA_STRING)) return metadata;
  return OA_REFUSE(ctx, "%s is damaged: its metadata are not strings by name", file);
}

static oa_value read_tensor(oa_context *ctx, const oa_source *source, int64_t data_start, const tensor_entry *entry) {
  int64_t offset = data_start + entry->begin;
  if (!source->lists) return oa_of(oa_read_elements(ctx, source, offset, *entry->type, entry->shape));
  const char *dtype = oa_dtype_name(entry->type->dtype);
  return OA_FIELDS(ctx, {"dtype", oa_string(dtype, strlen(dtype))},
                   {"shape", integer_array(ctx, entry->shape.size, entry->shape.rank)}, {"offset", oa_integer(offset)},
                   {"size", oa_integer(entry->end - entry->begin)});
}

oa_archive oa_read_safetensors(oa_context *ctx, const oa_source *source) {
  int64_t data_start = 0;
  oa_value header = read_header(ctx, source, &data_start);
  if (header.type != OA_TABLE) return oa_no_archive();
  oa_value metadata = parse_metadata(ctx, source->name, header);

  tensor_entry *entries = oa_scratch(ctx, header.table->field_count, sizeof *entries);
  if (!entries) return oa_no_archive();
  int count = 0;
  for (int i = 0; i < header.table->field_count; i++) {
    const oa_field *field = &header.table->fields[i];
    if (strcmp(field->name, METADATA_KEY) == 0) continue;
    if (!parse_entry(ctx, source->name, field, &entries[count++])) return oa_no_archive();
  }
  qsort(entries, count, sizeof *entries, compare_offsets);
  if (!check_layout(ctx, source->name, entries, count, source->size - data_start)) return oa_no_archive();

  oa_value matrices = oa_new_table(ctx, 0, count);
  for (int i = 0; !oa_failed(ctx) && i < count; i++) {
    matrices.table->fields[i] = (oa_field){entries[i].name, read_tensor(ctx, source, data_start, &entries[i])};
  }
  return oa_failed(ctx) ? oa_no_archive() : (oa_archive){matrices, metadata};
}
