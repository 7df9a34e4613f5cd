#include "formats/sink.h"

#include <errno.h>
#include <string.h>

// Takes the outcome of a system call.
static bool succeeded(oa_context *ctx, const oa_sink *sink, bool outcome) {
  return OA_CHECK(ctx, outcome, "cannot write %s: %s", sink->path, strerror(errno));
}

static void begin_file(oa_context *ctx, oa_sink *sink, size_t size) {
  oa_os_save *save = oa_scratch(ctx, 1, sizeof *save);
  if (!save) return;
  oa_os_status old;
  if (oa_os_status_at(sink->path, &old) && old.kind != OA_OS_REGULAR) {
    oa_fail(ctx, "cannot write %s: it is %s", sink->path, old.kind == OA_OS_FOLDER ? "a folder" : "not a regular file");
  } else if (succeeded(ctx, sink, oa_os_save_begin(save, sink->path, size))) {
    sink->save = save;
  }
}

void oa_sink_begin(oa_context *ctx, oa_sink *sink, size_t size) {
  if (sink->path) {
    begin_file(ctx, sink, size);
  } else {
    sink->bytes = oa_scratch(ctx, size, 1);
  }
}

void oa_sink_write_at(oa_context *ctx, oa_sink *sink, size_t offset, const void *bytes, size_t size) {
  if (oa_failed(ctx) || size == 0) return;
  if (sink->bytes) memcpy(sink->bytes + offset, bytes, size);
  for (size_t done = 0; sink->save && done < size;) {
    int64_t count = oa_os_write_at(sink->save->file, (int64_t)(offset + done), (const char *)bytes + done, size - done);
    if (!succeeded(ctx, sink, count >= 0)) return;
    done += (size_t)count;
  }
  if (offset + size > sink->size) sink->size = offset + size;
}

void oa_sink_write(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size) {
  oa_sink_write_at(ctx, sink, sink->size, bytes, size);
}

void oa_sink_finish(oa_context *ctx, oa_sink *sink) {
  if (!sink->save) return;
  if (oa_failed(ctx)) {
    oa_os_save_discard(sink->save);
  } else {
    succeeded(ctx, sink, oa_os_save_commit(sink->save));
  }
  sink->save = NULL;
}

void oa_sink_put(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size) {
  oa_sink_begin(ctx, sink, size);
  oa_sink_write(ctx, sink, bytes, size);
  oa_sink_finish(ctx, sink);
}
