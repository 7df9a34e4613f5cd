#include "api/backends.h"

#include "core/cpu/cpu.h"

#if defined(OA_VULKAN)
#include "gpu/backend.h"
#else
// It holds the name, so that asking for the device says why there is none.
static int list_none(oa_context *ctx, oa_device_info *infos, int capacity) {
  (void)ctx, (void)infos, (void)capacity;
  return 0;
}

static oa_device *refuse(oa_context *ctx, int index) {
  (void)index;
  return oa_fail(ctx, "device 'vulkan' is not available: this build has no Vulkan backend");
}

static const oa_backend oa_vulkan_backend = {.name = "vulkan", .list = list_none, .open = refuse};
#endif

const oa_backend *const oa_backends[] = {&oa_cpu_backend, &oa_vulkan_backend, NULL};
