#include "formats/idx.h"

#define ZLIB_CONST
#include <zlib.h>

#include "core/stopping.h"
#include "formats/elements.h"

enum { LARGEST_GZIP = INT32_MAX, GZIP_WINDOW_BITS = 16 + MAX_WBITS, BYTES_BETWEEN_STOPS = 1 << 20 };

// By their codes.
static const oa_stored_type stored_types[] = {
    [0x08] = {.size = 1, .dtype = OA_U8},
    [0x09] = {.size = 1, .dtype = OA_I32, .is_signed = true},
    [0x0B] = {.size = 2, .dtype = OA_I32, .is_signed = true, .is_big_endian = true},
    [0x0C] = {.size = 4, .dtype = OA_I32, .is_big_endian = true},
    [0x0D] = {.size = 4, .dtype = OA_F32, .is_big_endian = true},
    [0x0E] = {.size = 8, .dtype = OA_F64, .is_big_endian = true},
};

typedef struct {
  const oa_source *source;
  z_stream *gzip; // NULL for a plain file
  int64_t offset; // in a plain file
  bool has_ended; // of a gzip stream, whose checksum is then verified
} idx_file;

// A gzip file may be several streams in a row.
static bool try_inflating(oa_context *ctx, idx_file *file, void *bytes, size_t size) {
  z_stream *gzip = file->gzip;
  gzip->next_out = bytes;
  while (size > 0 && !(file->has_ended && gzip->avail_in == 0) && oa_may_go_on(ctx)) {
    if (file->has_ended) inflateReset(gzip);
    uInt room = gzip->avail_out = (uInt)oa_min((int64_t)size, BYTES_BETWEEN_STOPS);
    int code = inflate(gzip, Z_NO_FLUSH);
    size -= room - gzip->avail_out;
    file->has_ended = code == Z_STREAM_END;
    if (code == Z_MEM_ERROR) oa_fail_memory(ctx, size, "cpu");
    if (code == Z_BUF_ERROR) oa_fail(ctx, "%s is truncated: its gzip stream ends early", file->source->name);
    if (!OA_CHECK(ctx, code == Z_OK || file->has_ended, "%s is damaged: its gzip stream is corrupt",
                  file->source->name)) {
      return false;
    }
  }
  return size == 0;
}

// Whether `size` more bytes were there. Running out is the caller's to report, unless the gzip stream is at fault.
static bool try_reading(oa_context *ctx, idx_file *file, void *bytes, size_t size) {
  if (file->gzip) return try_inflating(ctx, file, bytes, size);
  int64_t offset = file->offset;
  file->offset += (int64_t)size;
  return file->offset <= file->source->size && oa_source_read(ctx, file->source, offset, bytes, size);
}

static bool read_part(oa_context *ctx, idx_file *file, void *bytes, size_t size, const char *part) {
  return OA_CHECK(ctx, try_reading(ctx, file, bytes, size), "%s is truncated: it ends within its %s",
                  file->source->name, part);
}

static const oa_stored_type *read_header(oa_context *ctx, idx_file *file, oa_shape *shape) {
  const char *name = file->source->name;
  uint8_t magic[4];
  if (!read_part(ctx, file, magic, sizeof magic, "header")) return NULL;
  if (magic[0] != 0 || magic[1] != 0 || magic[2] >= OA_COUNT(stored_types) || stored_types[magic[2]].size == 0) {
    return oa_fail(ctx, "%s is not an IDX file: it starts with the bytes %02X %02X %02X %02X", name, magic[0], magic[1],
                   magic[2], magic[3]);
  }
  shape->rank = magic[3];
  if (shape->rank < 1 || shape->rank > OA_MAX_RANK) {
    return oa_fail(ctx, "%s has rank %d, outside [1, %d]", name, shape->rank, OA_MAX_RANK);
  }
  uint8_t sizes[OA_MAX_RANK][4]; // big-endian
  if (!read_part(ctx, file, sizes, (size_t)shape->rank * sizeof *sizes, "header")) return NULL;
  for (int axis = 0; axis < shape->rank; axis++) {
    const uint8_t *size = sizes[axis];
    shape->size[axis] = (int64_t)size[0] << 24 | size[1] << 16 | size[2] << 8 | size[3];
  }
  return &stored_types[magic[2]];
}

static oa_matrix *read_matrix(oa_context *ctx, idx_file *file) {
  const oa_source *source = file->source;
  oa_shape shape = {0};
  const oa_stored_type *type = read_header(ctx, file, &shape);
  if (!type) return NULL;
  int64_t size = oa_stored_size(&shape, type->size);
  if (size < 0 || size > source->size * (file->gzip ? OA_BEST_DEFLATE_RATIO : 1)) {
    return oa_fail(ctx, "%s is truncated or damaged: its %" PRId64 " bytes cannot hold shape %s", source->name,
                   source->size, OA_TEXT(shape));
  }
  oa_matrix *m = oa_new_on_host(ctx, type->dtype, shape);
  if (!m || !read_part(ctx, file, oa_data(m), size, "elements")) return NULL;
  if (try_reading(ctx, file, &(char){0}, 1)) {
    oa_fail(ctx, "%s is damaged: it goes on after the elements of shape %s", source->name, OA_TEXT(shape));
  }
  oa_decode_elements(m, *type);
  return oa_failed(ctx) ? NULL : m;
}

oa_matrix *oa_read_idx(oa_context *ctx, const oa_source *source) {
  char start[2];
  if (!oa_source_read(ctx, source, 0, start, sizeof start)) return NULL;
  if (memcmp(start, "\x1f\x8b", sizeof start) != 0) return read_matrix(ctx, &(idx_file){.source = source});
  z_stream gzip = {.next_in = (const Bytef *)oa_source_contents(ctx, source, LARGEST_GZIP), .avail_in = source->size};
  if (!gzip.next_in || inflateInit2(&gzip, GZIP_WINDOW_BITS) != Z_OK) return oa_fail_memory(ctx, sizeof gzip, "cpu");
  oa_matrix *m = read_matrix(ctx, &(idx_file){.source = source, .gzip = &gzip});
  inflateEnd(&gzip);
  return m;
}
