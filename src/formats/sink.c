#include "formats/sink.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAG_DIGITS = 8, SUFFIX_SIZE = sizeof ".1a2b3c4d.tmp" };

// Takes the outcome of a system call.
static bool succeeded(oa_context *ctx, const oa_sink *sink, bool outcome) {
  return OA_CHECK(ctx, outcome, "cannot write %s: %s", sink->path, strerror(errno));
}

// "TARGET.1a2b3c4d.tmp", with the file's name shortened if need be.
static char *name_temporary(oa_context *ctx, const oa_sink *sink) {
  const char *slash = strrchr(sink->target, '/');
  int64_t folder_length = slash ? slash + 1 - sink->target : 0;
  int length = (int)oa_min((int64_t)strlen(sink->target), folder_length + NAME_MAX - SUFFIX_SIZE);
  char *name = oa_scratch(ctx, length + SUFFIX_SIZE, 1);
  uint32_t tag;
  if (!name || !succeeded(ctx, sink, getentropy(&tag, sizeof tag) == 0)) return NULL;
  snprintf(name, length + SUFFIX_SIZE, "%.*s.%08" PRIx32 ".tmp", length, sink->target, tag);
  return name;
}

// A writer locks its temporary file until the rename, so one that can be locked was left by a process that died.
static void remove_if_abandoned(int folder, const char *name) {
  int descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) unlinkat(folder, name, 0);
  close(descriptor);
}

// Removes the abandoned files whose names differ from `temporary` only in the tag. The search is kept in proportion to
// the bytes to be written, or else saving many small files into one folder would take quadratic time.
static void sweep(const char *temporary, size_t size) {
  enum { LEAST_ENTRIES = 4096, BYTES_PER_ENTRY = 1024 };
  const char *slash = strrchr(temporary, '/'), *own = slash ? slash + 1 : temporary;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s.", (int)(own - temporary), temporary);
  DIR *folder = opendir(path);
  if (!folder) return;
  size_t tag_at = strlen(own) - (SUFFIX_SIZE - 2);
  const struct dirent *entry;
  for (size_t left = LEAST_ENTRIES + size / BYTES_PER_ENTRY; left > 0 && (entry = readdir(folder)); left--) {
    const char *name = entry->d_name;
    if (strncmp(name, own, tag_at) == 0 && strspn(name + tag_at, "0123456789abcdef") == TAG_DIGITS &&
        strcmp(name + tag_at + TAG_DIGITS, ".tmp") == 0) {
      remove_if_abandoned(dirfd(folder), name);
    }
  }
  closedir(folder);
}

// False if another save's sweep came between the file's creation and this. Without locks nothing is ever swept.
static bool hold(int descriptor) {
  struct stat status;
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
  return fstat(descriptor, &status) != 0 || status.st_nlink > 0;
}

static void create_temporary(oa_context *ctx, oa_sink *sink, mode_t mode, size_t size) {
  for (char *temporary; (temporary = name_temporary(ctx, sink));) {
    sweep(temporary, size);
    sink->descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (!succeeded(ctx, sink, sink->descriptor >= 0)) return;
    if (hold(sink->descriptor)) {
      sink->temporary = temporary;
      return;
    }
    close(sink->descriptor);
  }
}

static void begin_file(oa_context *ctx, oa_sink *sink, size_t size) {
  sink->target = oa_scratch(ctx, PATH_MAX, 1);
  if (!sink->target) return;
  struct stat old;
  bool replaces = stat(sink->path, &old) == 0;
  if (!succeeded(ctx, sink, replaces || errno == ENOENT)) return;
  if (!replaces) {
    snprintf(sink->target, PATH_MAX, "%s", sink->path);
  } else if (!S_ISREG(old.st_mode)) {
    oa_fail(ctx, "cannot write %s: it is %s", sink->path, S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  } else {
    // A rename would replace a link rather than its file, and would not respect a read-only file.
    succeeded(ctx, sink, realpath(sink->path, sink->target) && access(sink->target, W_OK) == 0);
  }

  mode_t mode = replaces ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
  create_temporary(ctx, sink, mode, size);
  // This undoes the umask. Not every file system has permissions.
  if (replaces && sink->temporary) fchmod(sink->descriptor, mode);
}

void oa_sink_begin(oa_context *ctx, oa_sink *sink, size_t size) {
  if (sink->path) {
    begin_file(ctx, sink, size);
  } else {
    sink->bytes = oa_scratch(ctx, size, 1);
  }
}

void oa_sink_write(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size) {
  if (oa_failed(ctx) || size == 0) return;
  if (sink->bytes) memcpy(sink->bytes + sink->size, bytes, size);
  for (size_t done = 0; sink->path && done < size;) {
    ssize_t count = write(sink->descriptor, (const char *)bytes + done, size - done);
    if (!succeeded(ctx, sink, count >= 0 || errno == EINTR)) return;
    if (count > 0) done += (size_t)count;
  }
  sink->size += size;
}

void oa_sink_rewind(oa_context *ctx, oa_sink *sink) {
  if (!oa_failed(ctx)) succeeded(ctx, sink, lseek(sink->descriptor, 0, SEEK_SET) == 0);
}

// Makes a rename outlast a power cut, where the file system can. The file is in place either way.
static void sync_folder(const char *folder) {
  int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

void oa_sink_finish(oa_context *ctx, oa_sink *sink) {
  if (!sink->temporary) return;
  if (!oa_failed(ctx)) succeeded(ctx, sink, fsync(sink->descriptor) == 0);
  if (!oa_failed(ctx) && succeeded(ctx, sink, rename(sink->temporary, sink->target) == 0)) {
    sync_folder(dirname(sink->temporary));
  } else {
    unlink(sink->temporary);
  }
  close(sink->descriptor); // last, since it holds the lock; fsync has reported what closing could
  sink->temporary = NULL;
}

void oa_sink_put(oa_context *ctx, oa_sink *sink, const void *bytes, size_t size) {
  oa_sink_begin(ctx, sink, size);
  oa_sink_write(ctx, sink, bytes, size);
  oa_sink_finish(ctx, sink);
}
