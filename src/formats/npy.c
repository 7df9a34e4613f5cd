#include "formats/npy.h"

#include <stdio.h>

enum { SIGNATURE_SIZE = sizeof OA_NPY_SIGNATURE - 1, LENGTH_AT = SIGNATURE_SIZE + 2 };
enum { ALIGNMENT = 64, LONGEST_HEADER = 1 << 20 };

// Those that are indexed by dtype are the ones written. NumPy has no bf16.
static const oa_stored_type stored_types[] = {
    [OA_F32] = {"f4", 4, .dtype = OA_F32},
    [OA_F64] = {"f8", 8, .dtype = OA_F64},
    [OA_F16] = {"f2", 2, .dtype = OA_F16},
    [OA_I32] = {"i4", 4, .dtype = OA_I32},
    [OA_I64] = {"i8", 8, .dtype = OA_I64},
    [OA_U8] = {"u1", 1, .dtype = OA_U8},
    [OA_BOOL] = {"b1", 1, .dtype = OA_BOOL},
    {"i1", 1, .dtype = OA_I32, .is_signed = true},
    {"i2", 2, .dtype = OA_I32, .is_signed = true},
    {"u2", 2, .dtype = OA_I32},
    {"u4", 4, .dtype = OA_I64},
};

// The header is a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
// Each function below moves the cursor past what it recognises.

static bool take(char **cursor, const char *token) {
  *cursor += strspn(*cursor, " \t\r\n");
  if (strncmp(*cursor, token, strlen(token)) != 0) return false;
  *cursor += strlen(token);
  return true;
}

// Ends the string where it lies.
static const char *take_string(char **cursor) {
  if (!take(cursor, "'") && !take(cursor, "\"")) return NULL;
  char *string = *cursor, *end = strchr(string, string[-1]);
  if (!end) return NULL;
  *end = '\0';
  *cursor = end + 1;
  return string;
}

static bool take_size(char **cursor, int64_t *size) {
  take(cursor, "");
  const char *start = *cursor;
  for (*size = 0; **cursor >= '0' && **cursor <= '9'; ++*cursor) {
    if (__builtin_mul_overflow(*size, 10, size) || __builtin_add_overflow(*size, **cursor - '0', size)) return false;
  }
  if (*cursor == start) return false;
  take(cursor, "L"); // Python 2's long integers
  return true;
}

// The rank counts the axes past the limit too.
static bool take_shape(char **cursor, oa_shape *shape) {
  if (!take(cursor, "(")) return false;
  for (shape->rank = 0; !take(cursor, ")");) {
    if (!take_size(cursor, &shape->size[oa_min(shape->rank++, OA_MAX_RANK - 1)])) return false;
    if (!take(cursor, ",")) return take(cursor, ")");
  }
  return true;
}

static const char *explain_kind(char kind) {
  switch (kind) {
  case 'O': return "Python objects, whose loading could run code";
  case 'S':
  case 'U': return "strings";
  case 'c': return "complex numbers";
  case 'm':
  case 'M': return "dates or durations";
  default: return "of no supported type, or not spelled as NumPy saves one; convert them with astype";
  }
}

static bool take_type(oa_context *ctx, const char *file, char **cursor, oa_stored_type *type) {
  if (!OA_CHECK(ctx, !take(cursor, "["), "%s holds records; save each field as an array", file)) return false;
  const char *description = take_string(cursor);
  if (!description) return false;
  const char *code = description + (strspn(description, "<>|=") > 0);
  const oa_stored_type *found = oa_find_stored_type(stored_types, OA_COUNT(stored_types), code);
  if (!OA_CHECK(ctx, found, "%s holds '%.20s', which are %s", file, description, explain_kind(*code))) return false;
  *type = *found;
  type->is_big_endian = *description == '>';
  return true;
}

// Whether the text is a dictionary of exactly the three keys.
static bool parse_header(oa_context *ctx, const char *file, char *text, oa_npy_header *header) {
  bool has_type = false, has_order = false, has_shape = false, is_closed = false;
  char **cursor = &text;
  if (!take(cursor, "{")) return false;
  while (!is_closed) {
    const char *key = take_string(cursor);
    if (!key || !take(cursor, ":")) return false;
    bool is_valid = false;
    if (strcmp(key, "descr") == 0) {
      is_valid = has_type = take_type(ctx, file, cursor, &header->type);
    } else if (strcmp(key, "fortran_order") == 0) {
      header->is_column_major = take(cursor, "True");
      is_valid = has_order = header->is_column_major || take(cursor, "False");
    } else if (strcmp(key, "shape") == 0) {
      is_valid = has_shape = take_shape(cursor, &header->shape);
    }
    bool has_comma = take(cursor, ",");
    is_closed = take(cursor, "}");
    if (!is_valid || !(has_comma || is_closed)) return false;
  }
  take(cursor, "");
  return has_type && has_order && has_shape && **cursor == '\0';
}

// The header's text, and where it ends.
static char *read_header_text(oa_context *ctx, const oa_source *source, int64_t *end) {
  uint8_t start[LENGTH_AT];
  if (!oa_source_read(ctx, source, 0, start, sizeof start)) return NULL;
  if (memcmp(start, OA_NPY_SIGNATURE, SIGNATURE_SIZE) != 0) return oa_fail(ctx, "%s is not .npy", source->name);
  int major = start[SIGNATURE_SIZE], minor = start[SIGNATURE_SIZE + 1];
  if (major < 1 || major > 3 || minor != 0) {
    return oa_fail(ctx, "%s has .npy version %d.%d; the known ones are 1.0 to 3.0", source->name, major, minor);
  }
  uint32_t length = 0;
  int length_size = major == 1 ? 2 : 4;
  if (!oa_source_read(ctx, source, LENGTH_AT, &length, length_size)) return NULL;
  if (length > LONGEST_HEADER) {
    return oa_fail(ctx, "%s has a header of %" PRIu32 " bytes; the limit is %d", source->name, length, LONGEST_HEADER);
  }
  char *text = oa_scratch(ctx, length + 1, 1);
  *end = LENGTH_AT + length_size + length;
  return oa_source_read(ctx, source, LENGTH_AT + length_size, text, length) ? text : NULL;
}

bool oa_read_npy_header(oa_context *ctx, const oa_source *source, oa_npy_header *header) {
  const char *file = source->name;
  *header = (oa_npy_header){0};
  char *text = read_header_text(ctx, source, &header->data_start);
  if (!text ||
      !OA_CHECK(ctx, parse_header(ctx, file, text, header), "%s is damaged: its header describes no array", file) ||
      !OA_CHECK(ctx, header->shape.rank <= OA_MAX_RANK, "%s has %d axes; the limit is %d", file, header->shape.rank,
                OA_MAX_RANK)) {
    return false;
  }
  if (header->shape.rank == 0) header->shape = OA_SHAPE(1);
  int64_t needed = oa_stored_size(&header->shape, header->type.size), held = source->size - header->data_start;
  return OA_CHECK(ctx, needed == held, "%s is %s: its %" PRId64 " bytes of elements do not make a '%s' array %s", file,
                  needed > held ? "truncated" : "damaged, or holds several arrays", held, header->type.name,
                  OA_TEXT(header->shape));
}

// Column-major elements are the row-major ones of the array with its axes reversed.
static oa_matrix *read_column_major(oa_context *ctx, const oa_source *source, const oa_npy_header *header) {
  oa_shape reversed = header->shape;
  int axes[OA_MAX_RANK];
  for (int axis = 0; axis < reversed.rank; axis++) {
    axes[axis] = reversed.rank - 1 - axis;
    reversed.size[axis] = header->shape.size[axes[axis]];
  }
  oa_matrix *view = oa_permute(ctx, oa_read_elements(ctx, source, header->data_start, header->type, reversed), axes);
  return source->maps ? view : oa_dense(ctx, view);
}

oa_archive oa_read_npy(oa_context *ctx, const oa_source *source) {
  oa_npy_header header;
  if (!oa_read_npy_header(ctx, source, &header)) return oa_no_archive();
  ctx->frame.device = ctx->cpu;
  oa_matrix *m = header.is_column_major ? read_column_major(ctx, source, &header)
                                        : oa_read_elements(ctx, source, header.data_start, header.type, header.shape);
  return (oa_archive){oa_of(m), oa_nil()};
}

oa_npy_prefix oa_format_npy_prefix(const char *type, oa_shape shape) {
  enum { TEXT_AT = LENGTH_AT + 2 };
  oa_npy_prefix prefix = {.bytes = OA_NPY_SIGNATURE "\1"};
  oa_shape_string sizes = oa_format_shape(&shape); // in brackets
  char *text = prefix.bytes + TEXT_AT;
  int written = snprintf(text, sizeof prefix.bytes - TEXT_AT,
                         "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }", type[1] == '1' ? '|' : '<',
                         type, (int)strlen(sizes.text) - 2, sizes.text + 1, shape.rank == 1 ? "," : "");
  prefix.size = oa_round_up(TEXT_AT + written + 1, ALIGNMENT);
  uint16_t length = (uint16_t)(prefix.size - TEXT_AT);
  memcpy(prefix.bytes + LENGTH_AT, &length, sizeof length);
  memset(text + written, ' ', length - written);
  text[length - 1] = '\n';
  return prefix;
}

bool oa_npy_prefix_of(oa_context *ctx, const oa_matrix *m, oa_npy_prefix *prefix) {
  const char *type = stored_types[m->dtype].name;
  if (!OA_CHECK(ctx, type, "NumPy has no %s; cast to f32 first", oa_dtype_name(m->dtype))) return false;
  *prefix = oa_format_npy_prefix(type, m->shape);
  return true;
}

void oa_write_npy(oa_context *ctx, oa_sink *sink, oa_matrix *m) {
  oa_npy_prefix prefix;
  if (!oa_npy_prefix_of(ctx, m, &prefix)) return;
  oa_sink_begin(ctx, sink, prefix.size + oa_bytes(m));
  oa_sink_write(ctx, sink, prefix.bytes, prefix.size);
  oa_write_elements(ctx, sink, m);
  oa_sink_finish(ctx, sink);
}
