#include "core/files/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

bool oa_source_read(oa_context *ctx, const oa_source *source, int64_t offset, void *bytes, size_t size) {
  if (oa_failed(ctx)) return false;
  int64_t end = offset + (int64_t)size;
  if (end > source->size) return fail_truncated(ctx, source, end);
  if (source->bytes) {
    if (size > 0) memcpy(bytes, source->bytes + offset, size);
    return true;
  }
  for (size_t done = 0; done < size;) {
    ssize_t count = pread(source->descriptor, (char *)bytes + done, size - done, offset + (int64_t)done);
    if (count == 0) return fail_truncated(ctx, source, end);
    if (!OA_CHECK(ctx, count > 0 || errno == EINTR, "cannot read %s: %s", source->name, strerror(errno))) return false;
    if (count > 0) done += (size_t)count;
  }
  return true;
}
