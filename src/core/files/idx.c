#include "core/files/idx.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <zlib.h>

#include "core/files/source.h"

enum { BEST_DEFLATE_RATIO = 1032 };

typedef struct {
  uint8_t code;
  int size; // in the file
  oa_dtype dtype;
} element_type;

static const element_type types[] = {
    {0x08, 1, OA_U8}, {0x09, 1, OA_I32}, {0x0B, 2, OA_I32}, {0x0C, 4, OA_I32}, {0x0D, 4, OA_F32}, {0x0E, 8, OA_F64},
};

// zlib passes a file that is not gzipped through unchanged.
typedef struct {
  oa_source source;
  gzFile stream;
} idx_file;

// Whether `size` more bytes were there. Running out is the caller's to report, unless the gzip stream is at fault.
static bool try_reading(oa_context *ctx, const idx_file *file, void *bytes, size_t size) {
  bool complete = gzfread(bytes, 1, size, file->stream) == size;
  int code;
  gzerror(file->stream, &code);
  if (code == Z_ERRNO) oa_fail(ctx, "cannot read %s: %s", file->source.name, strerror(errno));
  if (code == Z_MEM_ERROR) oa_fail_memory(ctx, size, "cpu");
  if (code == Z_BUF_ERROR) oa_fail(ctx, "%s is truncated: its gzip stream ends early", file->source.name);
  return OA_CHECK(ctx, code == Z_OK, "%s is damaged: its gzip stream is corrupt", file->source.name) && complete;
}

static bool read_part(oa_context *ctx, const idx_file *file, void *bytes, size_t size, const char *part) {
  return OA_CHECK(ctx, try_reading(ctx, file, bytes, size), "%s is truncated: it ends within its %s", file->source.name,
                  part);
}

static const element_type *read_header(oa_context *ctx, const idx_file *file, oa_shape *shape) {
  uint8_t magic[4];
  if (!read_part(ctx, file, magic, sizeof magic, "header")) return NULL;
  const element_type *type = NULL;
  for (int i = 0; i < OA_COUNT(types); i++) {
    if (magic[0] == 0 && magic[1] == 0 && magic[2] == types[i].code) type = &types[i];
  }
  if (!type) {
    return oa_fail(ctx, "%s is not an IDX file: it starts with the bytes %02X %02X %02X %02X", file->source.name,
                   magic[0], magic[1], magic[2], magic[3]);
  }
  shape->rank = magic[3];
  if (shape->rank < 1 || shape->rank > OA_MAX_RANK)
    return oa_fail(ctx, "%s has rank %d, outside [1, %d]", file->source.name, shape->rank, OA_MAX_RANK);
  uint32_t sizes[OA_MAX_RANK];
  if (!read_part(ctx, file, sizes, (size_t)shape->rank * sizeof *sizes, "header")) return NULL;
  for (int axis = 0; axis < shape->rank; axis++) shape->size[axis] = be32toh(sizes[axis]);
  return type;
}

// Refuses a header that promises more than the file can hold, before any memory is taken for it.
static bool check_size(oa_context *ctx, const idx_file *file, const oa_shape *shape, int element_size) {
  double bytes = element_size, capacity = (double)file->source.size * (gzdirect(file->stream) ? 1 : BEST_DEFLATE_RATIO);
  for (int axis = 0; axis < shape->rank; axis++) bytes *= (double)shape->size[axis];
  return OA_CHECK(ctx, bytes <= capacity, "%s is truncated or damaged: its %" PRId64 " bytes cannot hold shape %s",
                  file->source.name, file->source.size, OA_TEXT(*shape));
}

// From big-endian, in place and from the end, as the elements may grow.
static void decode(uint8_t *elements, int64_t count, const element_type *type) {
  for (int64_t i = count - 1; i >= 0 && type->dtype != OA_U8; i--) {
    const uint8_t *bytes = elements + i * type->size;
    uint64_t bits = bytes[0] >> 7 ? UINT64_MAX : 0;
    for (int j = 0; j < type->size; j++) bits = bits << 8 | bytes[j];
    if (type->size == 8) {
      memcpy(elements + i * 8, &bits, 8);
    } else {
      memcpy(elements + i * 4, &(uint32_t){(uint32_t)bits}, 4);
    }
  }
}

static oa_matrix *read_matrix(oa_context *ctx, const idx_file *file) {
  oa_shape shape;
  const element_type *type = read_header(ctx, file, &shape);
  if (!type || !check_size(ctx, file, &shape, type->size)) return NULL;
  ctx->frame.device = ctx->cpu;
  oa_matrix *m = oa_new(ctx, type->dtype, shape);
  if (!m || !read_part(ctx, file, oa_data(m), (size_t)(oa_elements(m) * type->size), "elements")) return NULL;
  if (try_reading(ctx, file, &(char){0}, 1)) // reaching the end also verifies gzip's checksum
    oa_fail(ctx, "%s is damaged: it goes on after the elements of shape %s", file->source.name, OA_TEXT(shape));
  decode(oa_data(m), oa_elements(m), type);
  return oa_failed(ctx) ? NULL : m;
}

oa_matrix *oa_read_idx(oa_context *ctx, const char *path) {
  idx_file file = {.source = oa_source_open(ctx, path)};
  if (!oa_failed(ctx)) file.stream = gzdopen(file.source.descriptor, "rb");
  if (!file.stream) {
    oa_source_close(&file.source);
    return oa_fail_memory(ctx, sizeof *file.stream, "cpu");
  }
  oa_matrix *m = read_matrix(ctx, &file);
  gzclose(file.stream); // and the descriptor with it
  return m;
}
