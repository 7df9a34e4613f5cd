#include "core/files/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALLEST_MAPPING = 1 << 16 }; // a process may have only so many

oa_source oa_source_open(oa_context *ctx, const char *path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
  oa_source source = {.name = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status;
  if (source.descriptor < 0 || fstat(source.descriptor, &status) != 0) {
    oa_fail(ctx, "cannot read %s: %s", path, strerror(errno));
  } else if (!S_ISREG(status.st_mode)) {
    oa_fail(ctx, "cannot read %s: it is %s", path, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  } else {
    source.size = status.st_size;
  }
  return source;
}

oa_source oa_source_of_bytes(const char *bytes, size_t size) {
  return (oa_source){.name = "the string", .descriptor = -1, .bytes = bytes, .size = (int64_t)size};
}

void oa_source_close(oa_source *source) {
  if (source->descriptor >= 0) close(source->descriptor);
  source->descriptor = -1;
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
    ssize_t count = pread(source->descriptor, (char *)bytes + done, size - done, offset + (int64_t)done);
    if (count == 0) return fail_truncated(ctx, source, offset + (int64_t)size);
    if (!OA_CHECK(ctx, count > 0 || errno == EINTR, "cannot read %s: %s", source->name, strerror(errno))) return false;
    if (count > 0) done += (size_t)count;
  }
  return true;
}

typedef struct {
  void *start;
  size_t size;
} mapping;

static void unmap(void *lender) {
  mapping *pages = lender;
  munmap(pages->start, pages->size);
  free(pages);
}

// Each matrix has a mapping of its own, which goes with it. Without MAP_NORESERVE, the system would refuse one that is
// larger than its memory, in case every page were written.
static oa_matrix *map_matrix(oa_context *ctx, const oa_source *source, int64_t offset, int64_t size, oa_dtype dtype,
                             oa_shape shape) {
  mapping *pages = oa_allocate(ctx, sizeof *pages);
  if (!pages) return NULL;
  int64_t lead = offset % sysconf(_SC_PAGESIZE);
  pages->size = lead + size;
  pages->start =
      mmap(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, source->descriptor, offset - lead);
  if (pages->start == MAP_FAILED) {
    oa_fail(ctx, "cannot map %s: %s", source->name, strerror(errno));
    free(pages);
    return NULL;
  }
  return oa_borrow(ctx, dtype, shape, (char *)pages->start + lead, unmap, pages);
}

oa_matrix *oa_source_matrix(oa_context *ctx, const oa_source *source, int64_t offset, oa_dtype dtype, oa_shape shape) {
  if (!oa_check_shape(ctx, &shape)) return NULL;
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
