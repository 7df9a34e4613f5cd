#include "core/mapping.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

// It holds a path and no descriptor, of which a process has too few for a corpus of many shards.
struct oa_mapped_file {
  int references;
  struct stat opened;
  uint64_t checked_in; // the call that last found it unchanged
  int lost_pages;      // the context's count when it was opened
  char path[];
};

typedef struct {
  void *start;
  size_t size;
  oa_mapped_file *file;
} window;

oa_mapped_file *oa_mapped_file_new(oa_context *ctx, int descriptor, const char *path) {
  char absolute[PATH_MAX];
  if (realpath(path, absolute)) path = absolute;
  oa_mapped_file *file = oa_allocate(ctx, sizeof *file + strlen(path) + 1);
  if (!file) return NULL;
  *file = (oa_mapped_file){.references = 1, .checked_in = UINT64_MAX, .lost_pages = ctx->lost_pages};
  memcpy(file->path, path, strlen(path) + 1);
  fstat(descriptor, &file->opened);
  ctx->has_mapped = true;
  return file;
}

void oa_mapped_file_release(oa_mapped_file *file) {
  if (file && --file->references == 0) free(file);
}

static void unmap(void *lender) {
  window *pages = lender;
  munmap(pages->start, pages->size);
  oa_mapped_file_release(pages->file);
  free(pages);
}

// Each matrix has a mapping of its own, which goes with it. Without MAP_NORESERVE, the system would refuse one that is
// larger than its memory, in case every page were written.
oa_matrix *oa_map_matrix(oa_context *ctx, oa_mapped_file *file, int descriptor, int64_t offset, int64_t size,
                         oa_dtype dtype, oa_shape shape) {
  window *pages = oa_allocate(ctx, sizeof *pages);
  if (!pages) return NULL;
  int64_t lead = offset % sysconf(_SC_PAGESIZE);
  *pages = (window){.size = lead + size, .file = file};
  pages->start =
      mmap(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, offset - lead);
  if (pages->start == MAP_FAILED) {
    oa_fail(ctx, "cannot map %s: %s", file->path, strerror(errno));
    free(pages);
    return NULL;
  }
  file->references++;
  return oa_borrow(ctx, dtype, shape, (char *)pages->start + lead, unmap, pages);
}

bool oa_is_same_contents(const struct stat *then, const struct stat *now) {
  return now->st_size == then->st_size && now->st_mtim.tv_sec == then->st_mtim.tv_sec &&
         now->st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

// A file that was deleted, or replaced by a rename, lives on for its windows. Only a lost page can tell against it.
static bool is_unchanged(const oa_context *ctx, const oa_mapped_file *file) {
  struct stat now;
  bool is_there = stat(file->path, &now) == 0 && now.st_ino == file->opened.st_ino && now.st_dev == file->opened.st_dev;
  return is_there ? oa_is_same_contents(&file->opened, &now) : ctx->lost_pages == file->lost_pages;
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

// A page that is lost while the system copies it is an error of that call and no signal. A sandbox may forbid the call.
bool oa_copy_mapped(oa_context *ctx, const oa_storage *storage, void *bytes, const void *start, size_t size) {
  if (!oa_check_mapping(ctx, storage)) return false;
  const oa_mapped_file *file = file_of(storage);
  if (file) {
    ssize_t count =
        process_vm_readv(getpid(), &(struct iovec){bytes, size}, 1, &(struct iovec){(void *)start, size}, 1, 0);
    if (count == (ssize_t)size) return true;
    if (count >= 0 || errno == EFAULT) return fail_changed(ctx, file);
  }
  memcpy(bytes, start, size);
  return true;
}
