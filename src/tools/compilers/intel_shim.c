// Stands in for an Intel GPU, as far as Mesa needs one to compile pipelines. Mesa has such shims for AMD and NVIDIA,
// and Debian does not package Intel's. Preload it, with the PCI device's id in OA_INTEL_DEVICE.
//
// The render node is /dev/zero, so that mapping a buffer gives fresh memory. Nothing that is submitted runs.
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { INTEL = 0x8086, SUBSLICES = 6, UNITS = 16, TICKS_PER_SECOND = 19200000, MMAP_OFFSET_VERSION = 4 };
static const uint64_t MEMORY_BYTES = 32ULL << 30, ADDRESS_BYTES = 1ULL << 48;

static drmDevicePtr the_device(void) {
  static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = "/dev/zero"};
  static drmPciBusInfo slot;
  static drmPciDeviceInfo chip = {.vendor_id = INTEL, .revision_id = 8}; // a revision that was sold
  static drmDevice device = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &slot}, {.pci = &chip}};
  const char *id = getenv("OA_INTEL_DEVICE");
  chip.device_id = id ? (uint16_t)strtol(id, NULL, 16) : 0;
  return &device;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
  (void)flags;
  if (devices && max_devices > 0) devices[0] = the_device();
  return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
  (void)fd, (void)flags;
  *device = the_device();
  return 0;
}

drmVersionPtr drmGetVersion(int fd) {
  (void)fd;
  static drmVersion version = {.version_major = 1, .version_minor = 6, .name_len = 4, .name = "i915"};
  return &version;
}

void drmFreeDevices(drmDevicePtr devices[], int count) { (void)devices, (void)count; }
void drmFreeDevice(drmDevicePtr *device) { (void)device; }
void drmFreeVersion(drmVersionPtr version) { (void)version; }

// A byte of slices, a byte of that slice's subslices, and then the units of each subslice, all as masks.
static size_t describe_topology(struct drm_i915_query_topology_info *topology) {
  *topology = (struct drm_i915_query_topology_info){.max_slices = 1,
                                                    .max_subslices = SUBSLICES,
                                                    .max_eus_per_subslice = UNITS,
                                                    .subslice_offset = 1,
                                                    .subslice_stride = 1,
                                                    .eu_offset = 2,
                                                    .eu_stride = UNITS / 8};
  size_t unit_bytes = (size_t)SUBSLICES * topology->eu_stride;
  topology->data[0] = 1;
  topology->data[topology->subslice_offset] = (1 << SUBSLICES) - 1;
  memset(topology->data + topology->eu_offset, 0xff, unit_bytes);
  return sizeof *topology + topology->eu_offset + unit_bytes;
}

static size_t describe_memory(struct drm_i915_query_memory_regions *memory) {
  memory->num_regions = getenv("OA_INTEL_DISCRETE") ? 2 : 1;
  for (uint32_t i = 0; i < memory->num_regions; i++) {
    memory->regions[i] = (struct drm_i915_memory_region_info){.region.memory_class = i == 0 ? I915_MEMORY_CLASS_SYSTEM
                                                                                            : I915_MEMORY_CLASS_DEVICE,
                                                              .probed_size = MEMORY_BYTES,
                                                              .unallocated_size = MEMORY_BYTES};
  }
  return sizeof *memory + memory->num_regions * sizeof *memory->regions;
}

static size_t describe_engines(struct drm_i915_query_engine_info *engines) {
  engines->num_engines = 1;
  engines->engines[0].engine.engine_class = I915_ENGINE_CLASS_RENDER;
  return sizeof *engines + sizeof *engines->engines;
}

static void *pointer_in(uint64_t field) { return (void *)(uintptr_t)field; } // NOLINT(performance-no-int-to-ptr)

// An item is asked for twice: without room, for its length, and then with.
static void answer(struct drm_i915_query_item *item) {
  void *reply = calloc(1, 1024);
  size_t size = 0;
  switch (reply ? item->query_id : 0) {
  case DRM_I915_QUERY_TOPOLOGY_INFO:
  case DRM_I915_QUERY_GEOMETRY_SUBSLICES: size = describe_topology(reply); break;
  case DRM_I915_QUERY_MEMORY_REGIONS: size = describe_memory(reply); break;
  case DRM_I915_QUERY_ENGINE_INFO: size = describe_engines(reply); break;
  default: break;
  }
  if (size > 0 && item->length >= (int32_t)size) memcpy(pointer_in(item->data_ptr), reply, size);
  item->length = size > 0 ? (int32_t)size : -EINVAL;
  free(reply);
}

// Every other parameter asks whether the kernel has some feature.
static int parameter(int name) {
  if (name == I915_PARAM_CS_TIMESTAMP_FREQUENCY) return TICKS_PER_SECOND;
  return name == I915_PARAM_MMAP_GTT_VERSION ? MMAP_OFFSET_VERSION : 1;
}

// Whatever is not listed succeeds and does nothing.
static void serve(unsigned long request, void *argument) {
  static _Atomic uint32_t handles;
  switch (request) {
  case DRM_IOCTL_GET_CAP: ((struct drm_get_cap *)argument)->value = true; break;
  case DRM_IOCTL_SYNCOBJ_CREATE: ((struct drm_syncobj_create *)argument)->handle = ++handles; break;
  case DRM_IOCTL_I915_GEM_CREATE: ((struct drm_i915_gem_create *)argument)->handle = ++handles; break;
  case DRM_IOCTL_I915_GEM_CREATE_EXT: ((struct drm_i915_gem_create_ext *)argument)->handle = ++handles; break;
  case DRM_IOCTL_I915_GEM_USERPTR: ((struct drm_i915_gem_userptr *)argument)->handle = ++handles; break;
  case DRM_IOCTL_I915_GEM_VM_CREATE: ((struct drm_i915_gem_vm_control *)argument)->vm_id = ++handles; break;
  case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
  case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
    ((struct drm_i915_gem_context_create *)argument)->ctx_id = ++handles;
    break;
  case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
    ((struct drm_i915_gem_context_param *)argument)->value = ADDRESS_BYTES;
    break;
  case DRM_IOCTL_I915_GETPARAM: {
    const struct drm_i915_getparam *question = argument;
    *question->value = parameter(question->param);
    break;
  }
  case DRM_IOCTL_I915_QUERY: {
    const struct drm_i915_query *query = argument;
    struct drm_i915_query_item *items = pointer_in(query->items_ptr);
    for (uint32_t i = 0; i < query->num_items; i++) answer(&items[i]);
    break;
  }
  default: break;
  }
}

int ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return (int)syscall(SYS_ioctl, fd, request, argument);
  serve((uint32_t)request, argument);
  return 0;
}
