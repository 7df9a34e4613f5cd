// Lists, opens and closes Vulkan devices.
#include "gpu/backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "gpu/vulkan.h"

enum { SOFTWARE_LOOP_BUDGET = 60000 };

static int list(oa_context *ctx, oa_device_info *infos, int capacity) {
  oa_gpu_adapter *adapters = oa_scratch(ctx, OA_GPU_ADAPTERS, sizeof *adapters);
  VkInstance instance = adapters ? oa_gpu_instance(NULL) : NULL;
  if (!instance) return 0;
  int count = oa_gpu_adapters(instance, adapters), listed = 0;
  for (int i = 0; i < count && listed < capacity; i++) {
    if (adapters[i].lacks) continue;
    oa_device_info *info = &infos[listed++];
    snprintf(info->name, sizeof info->name, "vulkan:%d", i);
    snprintf(info->description, sizeof info->description, "%s%s%s", adapters[i].properties.deviceName,
             adapters[i].properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? ", software" : "",
             adapters[i].tile.m ? ", tensor cores" : "");
  }
  oa_gpu_destroy_instance(instance);
  return listed;
}

static int merit(const oa_gpu_adapter *adapter) {
  if (adapter->lacks) return 0;
  VkPhysicalDeviceType type = adapter->properties.deviceType;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 1 : 2;
}

static bool choose_adapter(oa_vulkan *v, int index) {
  oa_context *ctx = v->gpu.ctx;
  oa_gpu_adapter *adapters = oa_scratch(ctx, OA_GPU_ADAPTERS, sizeof *adapters);
  if (!adapters) return false;
  int count = oa_gpu_adapters(v->instance, adapters), best = 0;
  for (int i = 1; i < count; i++) best = merit(&adapters[i]) > merit(&adapters[best]) ? i : best;
  if (index == OA_PREFERRED_DEVICE) index = best;
  if (!OA_CHECK(ctx, count > 0, "the installed Vulkan drivers found no device") ||
      !OA_CHECK(ctx, index < count, "there is no device vulkan:%d; the last is vulkan:%d", index, count - 1)) {
    return false;
  }
  v->adapter = adapters[index];
  v->gpu.device.index = index;
  v->gpu.device.preferred = index == best;
  snprintf(v->gpu.device.name, sizeof v->gpu.device.name, "vulkan:%d", index);
  return OA_CHECK(ctx, !v->adapter.lacks, "vulkan:%d, %s, lacks %s", index, v->adapter.properties.deviceName,
                  v->adapter.lacks);
}

static long *find_switch(oa_gpu_switches *s, const char *name, size_t length) {
  const struct {
    const char *name;
    long *value;
  } switches[] = {
      {"reverse", &s->reverse},
      {"no-barriers", &s->no_barriers},
      {"no-subgroups", &s->no_subgroups},
      {"groups", &s->groups},
      {"allocation", &s->allocation},
      {"memory", &s->memory},
      {"work", &s->work},
      {"lose", &s->lose},
      {"cores", &s->cores},
      {"registers", &s->registers},
      {"no-bytes", &s->no_bytes},
      {"staged", &s->staged},
      {"dry", &s->dry},
      {"code", &s->code},
  };
  for (int i = 0; i < OA_COUNT(switches); i++) {
    if (strlen(switches[i].name) == length && memcmp(switches[i].name, name, length) == 0) return switches[i].value;
  }
  return NULL;
}

// From a list such as "reverse,groups=4".
static bool read_switches(oa_vulkan *v) {
  oa_gpu_switches *s = &v->switches;
  for (const char *item = getenv("OA_VULKAN_TEST"); item && *item;) {
    size_t length = strcspn(item, ","), name_length = strcspn(item, ",=");
    long *value = find_switch(s, item, name_length);
    if (!OA_CHECK(v->gpu.ctx, value, "OA_VULKAN_TEST has an unknown switch, '%.*s'", (int)length, item)) return false;
    *value = name_length < length ? strtol(item + name_length + 1, NULL, 10) : 1;
    item += length + (item[length] == ',');
  }
  if (s->no_subgroups) {
    v->adapter.subgroup_size = 1;
    v->adapter.tile = (oa_gpu_tile){0};
  }
  if (s->no_bytes) v->adapter.has_bytes = false;
  if (s->staged) v->adapter.is_unified = false;
  if (s->cores > 0) v->adapter.cores = (int)s->cores;
  if (s->registers > 0) v->adapter.registers = (int)s->registers;
  if (s->groups > 0) v->adapter.properties.limits.maxComputeWorkGroupCount[0] = (uint32_t)s->groups;
  if (s->allocation > 0) v->adapter.largest_allocation = (VkDeviceSize)s->allocation;
  if (s->memory > 0) v->adapter.capacity = (VkDeviceSize)s->memory;
  return true;
}

static void close_device(oa_device *device) {
  oa_vulkan *v = (oa_vulkan *)device;
  if (v->handle) {
    v->vk.vkDeviceWaitIdle(v->handle);
    oa_gpu_destroy_queue(v);
    oa_gpu_destroy_pipelines(v);
    oa_gpu_destroy_spans(v);
    v->vk.vkDestroyDevice(v->handle, NULL);
  }
  if (v->instance) oa_gpu_destroy_instance(v->instance);
  if (v->report) fclose(v->report);
  free(v);
}

static oa_device *open_device(oa_context *ctx, int index) {
  oa_vulkan *v = oa_allocate(ctx, sizeof *v);
  if (!v) return NULL;
  memset(v, 0, sizeof *v);
  v->gpu.ctx = ctx;
  v->instance = oa_gpu_instance(ctx);
  oa_device *device = &v->gpu.device;
  if (!v->instance || !choose_adapter(v, index) || !read_switches(v) || !oa_gpu_open_report(v) ||
      !oa_gpu_create_device(v) || !oa_gpu_create_layout(v) || !oa_gpu_create_queue(v)) {
    close_device(device);
    return NULL;
  }
  device->backend = &oa_vulkan_backend;
  device->multiplies_halves = true;
  device->times_launches = v->adapter.timestamp_bits > 0;
  device->largest_allocation = v->adapter.largest_allocation;
  device->pool.cache_limit = v->adapter.capacity / 2;
  v->gpu.subgroup_size = v->adapter.subgroup_size;
  v->gpu.tile = v->adapter.tile;
  v->gpu.keeps_subnormal_halves = v->adapter.keeps_subnormal_halves;
  v->gpu.cores = v->adapter.cores;
  v->gpu.registers = v->adapter.registers;
  v->gpu.shared_bytes = (int)v->adapter.properties.limits.maxComputeSharedMemorySize;
  v->gpu.loop_budget = v->adapter.cuts_long_loops ? SOFTWARE_LOOP_BUDGET : INT64_MAX;
  oa_gpu_report_device(v);
  return device;
}

static void launch_kernel(oa_context *ctx, oa_device *device, const oa_launch *launch) {
  static oa_gpu_kernel *const kernels[OA_KERNEL_COUNT] = {
#define OA_GENERAL_KERNEL(name) [oa_kernel_##name] = oa_gpu_##name,
#define OA_FLOAT_KERNEL OA_GENERAL_KERNEL
#define OA_CPU_KERNEL(name)
#include "core/kernels/kernels.def"
  };
  oa_frame enclosing = ctx->frame;
  ctx->frame.device = device;
  kernels[launch->kernel]((oa_gpu *)device, launch);
  oa_gpu_clear_declared((oa_vulkan *)device); // a launcher that failed may have left some
  oa_leave(ctx, enclosing);
}

const oa_backend oa_vulkan_backend = {
    .name = "vulkan",
    .list = list,
    .open = open_device,
    .close = close_device,
    .allocate = oa_gpu_allocate,
    .free = oa_gpu_free,
    .upload = oa_gpu_upload,
    .download = oa_gpu_download,
    .launch = launch_kernel,
    .sync = oa_gpu_sync,
};
