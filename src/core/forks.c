#include "core/forks.h"

#include "core/os/forks.h"

static bool is_own(const oa_device *device) { return device->fork_depth == oa_os_fork_depth(); }

static bool check_own(const oa_device *device) {
  return OA_CHECK(device->ctx, is_own(device),
                  "%s was opened before this process was forked, and only the parent can use it", device->name);
}

static void close_device(oa_device *device) {
  if (is_own(device)) device->driver->close(device);
}

static void *allocate(oa_device *device, size_t bytes) {
  return check_own(device) ? device->driver->allocate(device, bytes) : NULL;
}

static void free_memory(oa_device *device, void *memory, size_t bytes) {
  if (is_own(device)) device->driver->free(device, memory, bytes);
}

static void trim(oa_device *device) {
  if (is_own(device) && device->driver->trim) device->driver->trim(device);
}

static void upload(oa_context *ctx, oa_storage *storage, size_t offset, const void *bytes, size_t size) {
  if (check_own(storage->device)) storage->device->driver->upload(ctx, storage, offset, bytes, size);
}

static void download(oa_context *ctx, const oa_storage *storage, size_t offset, void *bytes, size_t size) {
  if (check_own(storage->device)) storage->device->driver->download(ctx, storage, offset, bytes, size);
}

static void launch_kernel(oa_context *ctx, oa_device *device, const oa_launch *launch) {
  if (check_own(device)) device->driver->launch(ctx, device, launch);
}

// A child has queued nothing, and so has nothing to wait for.
static void sync_device(oa_context *ctx, oa_device *device) {
  if (is_own(device)) device->driver->sync(ctx, device);
}

void oa_guard_against_forks(oa_device *device) {
  static const oa_backend guard = {
      .close = close_device,
      .allocate = allocate,
      .free = free_memory,
      .trim = trim,
      .upload = upload,
      .download = download,
      .launch = launch_kernel,
      .sync = sync_device,
  };
  device->fork_depth = oa_os_fork_depth();
  device->backend = &guard;
}
