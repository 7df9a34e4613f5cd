#include "formats/source.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "core/stopping.h"

enum { SMALLEST_MAPPING = 1 << 16 }; // a process may have only so many
enum { LONGEST_STREAM = INT32_MAX, STREAM_PIECE = 1 << 16, WAIT_MILLISECONDS = 20 };

// Takes the outcome of a system call.
static bool succeeded(oa_context *ctx, const oa_source *source, bool outcome) {
  return OA_CHECK(ctx, outcome, "cannot read %s: %s", source->name, strerror(errno));
}

static oa_source open_path(oa_context *ctx, const char *path, bool *is_regular) {
  oa_source source = {.name = path, .file = oa_os_open(path)};
  oa_os_status status;
  *is_regular = succeeded(ctx, &source, source.file != OA_OS_NO_FILE && oa_os_status_of(source.file, &status)) &&
                OA_CHECK(ctx, status.kind != OA_OS_FOLDER, "cannot read %s: it is a folder", path) &&
                status.kind == OA_OS_REGULAR;
  if (*is_regular) source.size = status.size;
  return source;
}

oa_source oa_source_open(oa_context *ctx, const char *path) {
  bool is_regular;
  oa_source source = open_path(ctx, path, &is_regular);
  if (!is_regular) oa_fail(ctx, "cannot read %s: it is not a regular file", path);
  return source;
}

// Waits for the stream's next bytes and returns their number, which is 0 at its end and after a failure.
static int64_t read_piece(oa_context *ctx, const oa_source *stream, char piece[STREAM_PIECE]) {
  while (oa_may_go_on(ctx)) {
    int64_t count = oa_os_read_next(stream->file, piece, STREAM_PIECE, WAIT_MILLISECONDS);
    if (count >= 0) return count;
    succeeded(ctx, stream, count == OA_OS_NOT_YET);
  }
  return 0;
}

// Copies the stream to a file in memory, which can be read in any order and mapped.
static oa_source drain(oa_context *ctx, const oa_source *stream) {
  char *piece = oa_scratch(ctx, STREAM_PIECE, 1);
  oa_source copy = {.name = stream->name, .file = oa_os_open_unnamed()};
  succeeded(ctx, &copy, copy.file != OA_OS_NO_FILE);
  ctx->write_count++; // a second attempt would miss what the first one took
  for (int64_t count; (count = read_piece(ctx, stream, piece)) > 0; copy.size += count) {
    if (count > LONGEST_STREAM - copy.size) {
      oa_fail(ctx, "%s has more bytes than the limit for a pipe, %d", stream->name, LONGEST_STREAM);
    } else if (oa_os_write_at(copy.file, copy.size, piece, count) != count) {
      oa_fail_memory(ctx, copy.size + count, "cpu");
    }
  }
  return copy;
}

oa_source oa_source_open_stream(oa_context *ctx, const char *path) {
  bool is_regular;
  oa_source source = open_path(ctx, path, &is_regular);
  if (oa_failed(ctx) || source.size > 0) return source; // the files in /proc claim to be empty
  oa_source copy = drain(ctx, &source);
  oa_source_close(&source);
  return copy;
}

oa_source oa_source_of_bytes(const char *bytes, size_t size) {
  return (oa_source){.name = "the string", .file = OA_OS_NO_FILE, .bytes = bytes, .size = (int64_t)size};
}

void oa_source_close(oa_source *source) {
  if (source->file != OA_OS_NO_FILE) oa_os_close(source->file);
  source->file = OA_OS_NO_FILE;
  oa_mapped_file_release(source->mapped);
  source->mapped = NULL;
}

static bool fail_truncated(oa_context *ctx, const oa_source *source, int64_t end) {
  oa_fail(ctx, "%s is truncated: it ends before byte %" PRId64, source->name, end);
  return false;
}

bool oa_source_holds(oa_context *ctx, const oa_source *source, int64_t offset, int64_t size) {
  if (oa_failed(ctx)) return false;
  int64_t end;
  if (offset < 0 || size < 0 || __builtin_add_overflow(offset, size, &end)) end = INT64_MAX;
  return end <= source->size || fail_truncated(ctx, source, end);
}

bool oa_source_read(oa_context *ctx, const oa_source *source, int64_t offset, void *bytes, size_t size) {
  if (!oa_source_holds(ctx, source, offset, (int64_t)size)) return false;
  if (source->bytes) {
    if (size > 0) memcpy(bytes, source->bytes + offset, size);
    return true;
  }
  for (size_t done = 0; done < size;) {
    int64_t count = oa_os_read_at(source->file, offset + (int64_t)done, (char *)bytes + done, size - done);
    if (count == 0) return fail_truncated(ctx, source, offset + (int64_t)size);
    if (!succeeded(ctx, source, count > 0)) return false;
    done += (size_t)count;
  }
  return true;
}

static oa_matrix *map_matrix(oa_context *ctx, const oa_source *source, int64_t offset, int64_t size, oa_dtype dtype,
                             oa_shape shape) {
  oa_mapped_file **file = (oa_mapped_file **)&source->mapped; // made on first use, which no reader of the source sees
  if (!*file) *file = oa_mapped_file_new(ctx, source->file, source->name);
  return *file ? oa_map_matrix(ctx, *file, source->file, offset, size, dtype, shape) : NULL;
}

bool oa_source_check_shape(oa_context *ctx, const oa_source *source, const oa_shape *shape) {
  const char *problem = oa_shape_problem(shape);
  return OA_CHECK(ctx, !problem, "%s holds a shape %s, which %s", source->name, OA_TEXT(*shape), problem);
}

oa_matrix *oa_source_matrix(oa_context *ctx, const oa_source *source, int64_t offset, oa_dtype dtype, oa_shape shape) {
  if (!oa_source_check_shape(ctx, source, &shape)) return NULL;
  int64_t size = oa_shape_product(&shape, 0, shape.rank) * (int64_t)oa_dtype_size(dtype);
  if (!oa_source_holds(ctx, source, offset, size)) return NULL;
  if (source->maps && !source->bytes && size >= SMALLEST_MAPPING && offset % (int64_t)oa_dtype_size(dtype) == 0) {
    return map_matrix(ctx, source, offset, size, dtype, shape);
  }
  oa_matrix *m = oa_new_on_host(ctx, dtype, shape);
  return m && oa_source_read(ctx, source, offset, oa_data(m), size) ? m : NULL;
}

const char *oa_source_contents(oa_context *ctx, const oa_source *source, int64_t limit) {
  if (oa_failed(ctx)) return NULL;
  if (source->size > limit) {
    return oa_fail(ctx, "%s has %" PRId64 " bytes; the limit is %" PRId64, source->name, source->size, limit);
  }
  if (source->bytes) return source->bytes;
  oa_matrix *contents = oa_source_matrix(ctx, source, 0, OA_U8, OA_SHAPE(source->size));
  return contents ? oa_data(contents) : NULL;
}
