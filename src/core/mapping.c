#include "core/mapping.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/memory.h"

// It holds a path and no open file, of which a process has too few for a corpus of many shards.
struct oa_mapped_file {
  int references;
  oa_os_status status; // when it was opened
  uint64_t checked_in; // the call that last found it unchanged
  int lost_pages;      // the context's count when it was opened
  char path[];
};

typedef struct {
  void *start;
  size_t size;
  oa_mapped_file *file;
} window;

oa_mapped_file *oa_mapped_file_new(oa_context *ctx, oa_os_file opened, const char *path) {
  char absolute[OA_OS_PATH_BYTES];
  if (oa_os_resolve(path, absolute)) path = absolute;
  oa_mapped_file *file = oa_allocate(ctx, sizeof *file + strlen(path) + 1);
  if (!file) return NULL;
  *file = (oa_mapped_file){.references = 1, .checked_in = UINT64_MAX, .lost_pages = ctx->lost_pages};
  memcpy(file->path, path, strlen(path) + 1);
  oa_os_status_of(opened, &file->status);
  ctx->has_mapped = true;
  return file;
}

void oa_mapped_file_release(oa_mapped_file *file) {
  if (file && --file->references == 0) free(file);
}

static void unmap(void *lender) {
  window *pages = lender;
  oa_os_unmap(pages->start, pages->size);
  oa_mapped_file_release(pages->file);
  free(pages);
}

// Each matrix has a mapping of its own, which goes with it.
oa_matrix *oa_map_matrix(oa_context *ctx, oa_mapped_file *file, oa_os_file opened, int64_t offset, int64_t size,
                         oa_dtype dtype, oa_shape shape) {
  window *pages = oa_allocate(ctx, sizeof *pages);
  if (!pages) return NULL;
  *pages = (window){.start = oa_os_map(opened, offset, size), .size = size, .file = file};
  if (!pages->start) {
    oa_fail(ctx, "cannot map %s: %s", file->path, strerror(errno));
    free(pages);
    return NULL;
  }
  file->references++;
  return oa_borrow(ctx, dtype, shape, pages->start, unmap, pages);
}

bool oa_is_same_contents(const oa_os_status *then, const oa_os_status *now) {
  return now->size == then->size && now->written_at == then->written_at;
}

// A file that was deleted, or replaced by a rename, lives on for its windows. Only a lost page can tell against it.
static bool is_unchanged(const oa_context *ctx, const oa_mapped_file *file) {
  oa_os_status now;
  bool is_there =
      oa_os_status_at(file->path, &now) && now.serial == file->status.serial && now.volume == file->status.volume;
  return is_there ? oa_is_same_contents(&file->status, &now) : ctx->lost_pages == file->lost_pages;
}

// NULL for other memory, and for a recording's proxy, which has no original.
static oa_mapped_file *file_of(const oa_storage *storage) {
  const oa_storage *original = storage->original;
  return original && original->give_back == unmap ? ((const window *)original->lender)->file : NULL;
}

static bool fail_changed(oa_context *ctx, const oa_mapped_file *file) {
  oa_fail(ctx, "%s was truncated or changed in place while it was open; open it again", file->path);
  return false;
}

// Once a call, so that a replay of hundreds of launches asks the system once.
bool oa_check_mapped_storage(oa_context *ctx, const oa_storage *storage) {
  oa_mapped_file *file = file_of(storage);
  if (!file) return true;
  if (file->checked_in != ctx->call_count && !is_unchanged(ctx, file)) return fail_changed(ctx, file);
  file->checked_in = ctx->call_count;
  return true;
}

bool oa_copy_mapped(oa_context *ctx, const oa_storage *storage, void *bytes, const void *start, size_t size) {
  if (!oa_check_mapping(ctx, storage)) return false;
  const oa_mapped_file *file = file_of(storage);
  if (file) return oa_os_copy_mapped(bytes, start, size) || fail_changed(ctx, file);
  memcpy(bytes, start, size);
  return true;
}
