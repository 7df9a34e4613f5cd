#include "formats/tokens.h"

#include "formats/npy.h"

typedef struct oa_token_type {
  const char *name, *npy_name;
  int size;
  int64_t highest;
} token_type;

static const token_type types[] = {
    {"u8", "u1", 1, UINT8_MAX}, {"u16", "u2", 2, UINT16_MAX}, {"i32", "i4", 4, INT32_MAX}};

static const token_type *type_named(oa_context *ctx, const char *name) {
  for (int i = 0; i < OA_COUNT(types); i++) {
    if (strcmp(types[i].name, name) == 0) return &types[i];
  }
  return oa_fail(ctx, "dtype must be \"u8\", \"u16\" or \"i32\", got \"%.80s\"", name);
}

static oa_matrix *open_raw(oa_context *ctx, const oa_source *source, const char *type_name, int64_t offset) {
  const token_type *type = type_named(ctx, type_name);
  if (!type ||
      !OA_CHECK(ctx, offset >= 0 && offset <= source->size, "offset %" PRId64 " is outside the %" PRId64 " bytes of %s",
                offset, source->size, source->name)) {
    return NULL;
  }
  int64_t size = source->size - offset;
  if (size % type->size != 0) {
    return oa_fail(ctx, "%s has %" PRId64 " bytes of ids, which is no whole number of %s", source->name, size,
                   type->name);
  }
  return oa_source_matrix(ctx, source, offset, OA_U8, OA_SHAPE(size / type->size, type->size));
}

static oa_matrix *open_npy(oa_context *ctx, const oa_source *source) {
  oa_npy_header header;
  if (!oa_read_npy_header(ctx, source, &header)) return NULL;
  oa_stored_type type = header.type;
  if (header.shape.rank != 1 || !oa_is_integer(type.dtype) || type.is_signed || type.is_big_endian) {
    return oa_fail(ctx, "%s holds %s'%s' %s, but ids are one axis of little-endian u1, u2, u4, i4 or i8", source->name,
                   type.is_big_endian ? "big-endian " : "", type.name, OA_TEXT(header.shape));
  }
  return oa_source_matrix(ctx, source, header.data_start, OA_U8, OA_SHAPE(header.shape.size[0], type.size));
}

oa_matrix *oa_open_tokens(oa_context *ctx, const oa_source *source, const char *raw_type, int64_t raw_offset) {
  char start[sizeof OA_NPY_SIGNATURE] = "";
  if (!oa_source_read(ctx, source, 0, start, oa_min(source->size, sizeof start - 1))) return NULL;
  bool is_npy = strcmp(start, OA_NPY_SIGNATURE) == 0;
  if (is_npy && (raw_type || raw_offset != 0)) {
    return oa_fail(ctx, "%s is an .npy file, which gives its own dtype and offset", source->name);
  }
  if (!is_npy && !raw_type) {
    return oa_fail(ctx, "%s is not an .npy file; if it holds bare ids, pass their type, such as {dtype = \"u16\"}",
                   source->name);
  }
  return is_npy ? open_npy(ctx, source) : open_raw(ctx, source, raw_type, raw_offset);
}

static bool read_window(oa_context *ctx, const oa_matrix *bytes, int64_t start, int64_t length, int32_t *ids) {
  enum { PIECE = 1024 }; // ids
  char piece[PIECE * sizeof(int64_t)];
  int64_t size = oa_size(bytes, 1);
  for (int64_t i = start; i < start + length; i++) {
    int64_t id = 0, place = (i - start) % PIECE;
    if (place == 0 && !oa_copy_mapped(ctx, bytes->storage, piece, (const char *)oa_data(bytes) + i * size,
                                      oa_min(PIECE, start + length - i) * size)) {
      return false;
    }
    memcpy(&id, piece + place * size, size);
    if (!OA_CHECK(ctx, id >= 0 && id <= INT32_MAX, "token %" PRId64 " is outside [0, 2^31); is the dtype right?", i)) {
      return false;
    }
    *ids++ = (int32_t)id;
  }
  return true;
}

oa_matrix *oa_read_tokens(oa_context *ctx, const oa_matrix *bytes, const oa_table *starts, int64_t length) {
  if (oa_device_of(bytes) != ctx->cpu || bytes->dtype != OA_U8 || bytes->shape.rank != 2 || !oa_is_dense(bytes) ||
      oa_size(bytes, 1) > (int64_t)sizeof(int64_t)) {
    return oa_fail(ctx, "the matrix does not hold the bytes of a token file");
  }
  int64_t count = oa_size(bytes, 0);
  oa_matrix *ids = oa_new_on_host(ctx, OA_I32, OA_SHAPE(starts->item_count, length));
  for (int row = 0; ids && row < starts->item_count; row++) {
    int64_t start;
    if (!oa_expect_integer(ctx, starts->items[row], "the start", &start) ||
        !OA_CHECK(ctx, start >= 0 && start <= count - length,
                  "%" PRId64 " tokens from %" PRId64 " on are outside [0, %" PRId64 ")", length, start, count) ||
        !read_window(ctx, bytes, start, length, (int32_t *)oa_data(ids) + row * length)) {
      return NULL;
    }
  }
  return ids ? oa_to_device(ctx, ids, ctx->frame.device) : NULL;
}

void oa_begin_tokens(oa_context *ctx, oa_token_writer *writer, const char *type) {
  writer->type = type_named(ctx, type);
  if (!writer->type) return;
  oa_npy_prefix prefix = oa_format_npy_prefix(writer->type->npy_name, OA_SHAPE(0));
  oa_sink_begin(ctx, &writer->sink, 0);
  oa_sink_write(ctx, &writer->sink, prefix.bytes, prefix.size);
}

void oa_append_tokens(oa_context *ctx, oa_token_writer *writer, oa_value ids) {
  if (oa_failed(ctx)) return;
  const token_type *type = writer->type;
  oa_matrix *m = oa_matrix_in(ids);
  bool is_array = ids.type == OA_TABLE && ids.table->field_count == 0;
  if (!OA_CHECK(ctx, is_array || (m && m->shape.rank == 1 && oa_is_integer(m->dtype)),
                "ids must be an array of integers or an integer matrix of one dim, got %s", OA_DESCRIBE(ids))) {
    return;
  }
  int64_t count = m ? oa_elements(m) : ids.table->item_count;
  const void *elements = m ? oa_host_elements(ctx, m) : NULL;
  char *packed = oa_scratch(ctx, count, type->size);
  for (int64_t i = 0, id; packed && i < count; i++, writer->count++) {
    if (!oa_expect_integer(ctx, m ? oa_read_element(elements, i, m->dtype) : ids.table->items[i], "an id", &id) ||
        !OA_CHECK(ctx, id >= 0 && id <= type->highest,
                  "token %" PRId64 " is %" PRId64 ", but dtype \"%s\" holds 0 to %" PRId64, writer->count, id,
                  type->name, type->highest)) {
      return;
    }
    memcpy(packed + i * type->size, &id, type->size);
  }
  oa_sink_write(ctx, &writer->sink, packed, count * type->size);
}

void oa_finish_tokens(oa_context *ctx, oa_token_writer *writer) {
  if (!oa_failed(ctx)) {
    oa_npy_prefix prefix = oa_format_npy_prefix(writer->type->npy_name, OA_SHAPE(writer->count));
    oa_sink_write_at(ctx, &writer->sink, 0, prefix.bytes, prefix.size);
  }
  oa_sink_finish(ctx, &writer->sink);
}
