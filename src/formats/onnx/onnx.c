#include "formats/onnx/onnx.h"

#include <inttypes.h>
#include <onnx.pb-c.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/elements.h"
#include "formats/onnx/protobuf.h"

#define TYPE(NAME) [ONNX__TENSOR_PROTO__DATA_TYPE__##NAME]
static const oa_stored_type TYPES[] = {
    TYPE(FLOAT) = {"float", 4, .dtype = OA_F32},     TYPE(DOUBLE) = {"double", 8, .dtype = OA_F64},
    TYPE(FLOAT16) = {"float16", 2, .dtype = OA_F16}, TYPE(BFLOAT16) = {"bfloat16", 2, .dtype = OA_BF16},
    TYPE(INT32) = {"int32", 4, .dtype = OA_I32},     TYPE(INT64) = {"int64", 8, .dtype = OA_I64},
    TYPE(UINT8) = {"uint8", 1, .dtype = OA_U8},      TYPE(BOOL) = {"bool", 1, .dtype = OA_BOOL},
};

// What is known of a tensor before its elements are read.
typedef struct {
  oa_protobuf_reader *reader;
  Onnx__TensorProto *proto;
  const char *name;
  oa_stored_type type;
  oa_shape shape;
  int64_t bytes;
} tensor;

static bool has_bytes(const tensor *t, int64_t found) {
  return OA_CHECK(t->reader->ctx, found == t->bytes,
                  "%s is damaged: the tensor '%s' has %" PRId64 " bytes, but its shape %s takes %" PRId64,
                  t->reader->source->name, t->name, found, OA_TEXT(t->shape), t->bytes);
}

static oa_matrix *matrix_of_bytes(const tensor *t, const void *bytes, size_t size) {
  const oa_source source = oa_source_of_bytes(bytes ? bytes : "", size);
  return has_bytes(t, (int64_t)size) ? oa_read_elements(t->reader->ctx, &source, 0, t->type, t->shape) : NULL;
}

// Every type of under 8 bytes but float lies in `int32_data`, an element in the low bytes of each.
static oa_matrix *read_typed_elements(const tensor *t) {
  const Onnx__TensorProto *p = t->proto;
  if (t->type.dtype == OA_F32) return matrix_of_bytes(t, p->float_data, p->n_float_data * sizeof(float));
  if (t->type.dtype == OA_F64) return matrix_of_bytes(t, p->double_data, p->n_double_data * sizeof(double));
  if (t->type.dtype == OA_I64) return matrix_of_bytes(t, p->int64_data, p->n_int64_data * sizeof(int64_t));
  const size_t size = (size_t)t->type.size;
  for (size_t i = 0; i < p->n_int32_data; i++) memmove((char *)p->int32_data + i * size, &p->int32_data[i], size);
  return matrix_of_bytes(t, p->int32_data, p->n_int32_data * size);
}

// Elements in another file

static const char *external_entry(const tensor *t, const char *key) {
  for (size_t i = 0; i < t->proto->n_external_data; i++) {
    const Onnx__StringStringEntryProto *entry = t->proto->external_data[i];
    if (entry->key && strcmp(entry->key, key) == 0) return entry->value;
  }
  return NULL;
}

// Anything but a plain number is -1, which no file holds.
static int64_t external_number(const tensor *t, const char *key, int64_t otherwise) {
  const char *text = external_entry(t, key);
  char *end = NULL;
  const int64_t number = text ? strtoll(text, &end, 10) : otherwise;
  return text && (end == text || *end) ? -1 : number;
}

// The length of a path up to and with its last slash.
static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path + 1) : 0;
}

static bool is_below(const char *path, const char *folder, int length) {
  length -= length > 0 && folder[length - 1] == '/';
  return strncmp(path, folder, (size_t)length) == 0 && path[length] == '/';
}

// Links may not lead out of the folder. If the model is itself a link, as in a download cache, its true folder counts
// too.
static bool is_in_folder_of(const char *model, const char *path) {
  char given[OA_OS_PATH_BYTES], folder[OA_OS_PATH_BYTES];
  snprintf(given, sizeof given, "%.*s.", folder_length(model), model);
  if (oa_os_resolve(given, folder) && is_below(path, folder, (int)strlen(folder))) return true;
  return oa_os_resolve(model, folder) && is_below(path, folder, folder_length(folder));
}

static oa_matrix *read_external_elements(const tensor *t) {
  oa_context *ctx = t->reader->ctx;
  const oa_source *model = t->reader->source;
  const char *location = external_entry(t, "location");
  if (!location) return oa_fail(ctx, "%s is damaged: the tensor '%s' does not say where it is", model->name, t->name);
  if (model->bytes)
    return oa_fail(ctx, "the model keeps its weights in the file %s, so it must be loaded from its path", location);
  char path[OA_OS_PATH_BYTES], resolved[OA_OS_PATH_BYTES];
  const int length = snprintf(path, sizeof path, "%.*s%s", folder_length(model->name), model->name, location);
  const bool exists = length < (int)sizeof path && oa_os_resolve(path, resolved);
  if (location[0] == '/' || (exists && !is_in_folder_of(model->name, resolved)))
    return oa_fail(ctx, "%s keeps its weights in %s, which is outside its folder", model->name, location);
  if (!exists) return oa_fail(ctx, "%s keeps its weights in %s, which is missing", model->name, path);
  if (!has_bytes(t, external_number(t, "length", t->bytes))) return NULL;
  oa_source file = oa_source_open(ctx, path);
  oa_matrix *m = oa_read_elements(ctx, &file, external_number(t, "offset", 0), t->type, t->shape);
  oa_source_close(&file);
  return m;
}

static oa_matrix *read_elements(tensor *t) {
  oa_context *ctx = t->reader->ctx;
  Onnx__TensorProto *p = t->proto;
  if (p->n_dims > OA_MAX_RANK) {
    return oa_fail(ctx, "%s has a tensor '%s' of %zu axes; the limit is %d", t->reader->source->name, t->name,
                   p->n_dims, OA_MAX_RANK);
  }
  t->shape = (oa_shape){.rank = (int)oa_max((int64_t)p->n_dims, 1), .size = {1}};
  for (size_t axis = 0; axis < p->n_dims; axis++) t->shape.size[axis] = p->dims[axis];
  if (!oa_source_check_shape(ctx, t->reader->source, &t->shape)) return NULL;
  t->bytes = oa_stored_size(&t->shape, t->type.size);
  if (p->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) return read_external_elements(t);
  oa_matrix *m = p->has_raw_data ? matrix_of_bytes(t, p->raw_data.data, p->raw_data.len) : read_typed_elements(t);
  oa_protobuf_free_bytes(t->reader, &p->raw_data);
  return m;
}

static oa_value convert_tensor(oa_protobuf_reader *reader, ProtobufCMessage *message) {
  oa_context *ctx = reader->ctx;
  Onnx__TensorProto *p = (Onnx__TensorProto *)message;
  tensor t = {.reader = reader, .proto = p, .name = p->name ? p->name : ""};
  if (p->data_type >= 0 && p->data_type < OA_COUNT(TYPES)) t.type = TYPES[p->data_type];
  oa_matrix *elements = t.type.name ? read_elements(&t) : NULL;
  oa_value dims = oa_new_table(ctx, elements ? (int)p->n_dims : 0, 0);
  if (oa_failed(ctx)) return oa_nil();
  for (int axis = 0; axis < dims.table->item_count; axis++) dims.table->items[axis] = oa_integer(p->dims[axis]);
  return OA_FIELDS(ctx, {"name", oa_protobuf_string(ctx, t.name, strlen(t.name))}, {"dims", dims},
                   {"data_type", oa_integer(p->data_type)}, {"raw_data", oa_of(elements)});
}

oa_value oa_read_onnx(oa_context *ctx, const oa_source *source) {
  oa_protobuf_reader reader = {.ctx = ctx,
                               .source = source,
                               .format = "an ONNX model",
                               .special = &onnx__tensor_proto__descriptor,
                               .convert = convert_tensor};
  return oa_read_protobuf(&reader, &onnx__model_proto__descriptor);
}

void oa_write_onnx(oa_context *ctx, oa_sink *sink, oa_value model) {
  oa_write_protobuf(ctx, sink, &onnx__model_proto__descriptor, model);
}
