// Starts Vulkan, and finds out what its devices offer.
#include <stdlib.h>

#include "core/os/threads.h"
#include "gpu/vulkan.h"

enum { INTEL_VENDOR = 0x8086 };

bool oa_gpu_check(oa_context *ctx, VkResult result, const char *doing) {
  if (result == VK_SUCCESS || !ctx) return result == VK_SUCCESS;
  if (result == VK_ERROR_DEVICE_LOST) {
    oa_fail(ctx, "the Vulkan device was lost, and its matrices with it; the CPU still works");
  } else if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY) {
    oa_fail(ctx, "Vulkan ran out of memory while %s", doing);
  } else {
    oa_fail(ctx, "Vulkan failed while %s (VkResult %d)", doing, result);
  }
  return false;
}

// volk keeps an instance's entry points in globals, and they are valid for that instance alone. So each use of one
// loads its own, and holds this lock.
static oa_os_lock loader_lock;

static void enter_instance(VkInstance instance) {
  oa_os_acquire(&loader_lock);
  volkLoadInstanceOnly(instance);
}

static void leave_instance(void) { oa_os_release(&loader_lock); }

static VkInstance create_instance(oa_context *ctx) {
  if (!vkCreateInstance) volkInitialize();
  if (!vkCreateInstance) {
    return ctx ? oa_fail(ctx, "the Vulkan loader, libvulkan.so.1, is missing (Debian's libvulkan1)") : NULL;
  }
  VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "oa-lua", .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = NULL;
  VkResult result = vkCreateInstance(&info, NULL, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER && ctx) {
    return oa_fail(
        ctx, "no Vulkan driver is installed: install your GPU's (Debian's mesa-vulkan-drivers for AMD and Intel)");
  }
  return oa_gpu_check(ctx, result, "starting") ? instance : NULL;
}

VkInstance oa_gpu_instance(oa_context *ctx) {
  oa_os_acquire(&loader_lock);
  VkInstance instance = create_instance(ctx);
  oa_os_release(&loader_lock);
  return instance;
}

void oa_gpu_destroy_instance(VkInstance instance) {
  enter_instance(instance);
  vkDestroyInstance(instance, NULL);
  leave_instance();
}

typedef struct {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceVulkan13Features v13;
#if defined(OA_TENSOR_CORES)
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR cooperative;
#endif
} features;

// Chains empty feature structures, as far as the device knows them.
static void chain(features *f, bool version_1_3, bool cooperative) {
  *f = (features){
      .core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &f->v11},
      .v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &f->v12},
      .v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = version_1_3 ? &f->v13 : NULL},
      .v13 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES},
  };
#if defined(OA_TENSOR_CORES)
  f->cooperative.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR;
  if (cooperative) f->v13.pNext = &f->cooperative;
#else
  (void)cooperative;
#endif
}

#define REQUIRED_FEATURES(X)                                                                                           \
  X(core.features, shaderInt64)                                                                                        \
  X(v11, storageBuffer16BitAccess)                                                                                     \
  X(v12, storageBuffer8BitAccess)                                                                                      \
  X(v12, scalarBlockLayout)                                                                                            \
  X(v12, bufferDeviceAddress)

static bool has_extension(VkPhysicalDevice device, const char *name) {
  uint32_t count = 0;
  vkEnumerateDeviceExtensionProperties(device, NULL, &count, NULL);
  VkExtensionProperties *extensions = calloc(count + 1, sizeof *extensions);
  bool found = false;
  if (extensions) vkEnumerateDeviceExtensionProperties(device, NULL, &count, extensions);
  for (uint32_t i = 0; extensions && i < count; i++) found = found || strcmp(extensions[i].extensionName, name) == 0;
  free(extensions);
  return found;
}

#if defined(OA_TENSOR_CORES)

static bool is_tile_side(uint32_t size) { return size == 8 || size == 16; }

// The largest tile that multiplies f16 into f32.
static oa_gpu_tile find_tensor_tile(VkInstance instance, VkPhysicalDevice device) {
  oa_gpu_tile tile = {0};
  if (!has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return tile;
  features f;
  chain(&f, true, true);
  vkGetPhysicalDeviceFeatures2(device, &f.core);
  if (!f.cooperative.cooperativeMatrix || !f.v12.shaderFloat16 || !f.v12.vulkanMemoryModelDeviceScope) return tile;
  VkCooperativeMatrixPropertiesKHR shapes[128];
  uint32_t count = OA_COUNT(shapes);
  for (uint32_t i = 0; i < count; i++)
    shapes[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list_shapes =
      (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vkGetInstanceProcAddr(
          instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  if (!list_shapes || list_shapes(device, &count, shapes) < VK_SUCCESS) return tile;
  for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
    bool typed = s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
                 s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType;
    bool sized = is_tile_side(s->MSize) && is_tile_side(s->NSize) && is_tile_side(s->KSize);
    if (typed && sized && s->scope == VK_SCOPE_SUBGROUP_KHR &&
        (int)(s->MSize * s->NSize * s->KSize) > tile.m * tile.n * tile.k)
      tile = (oa_gpu_tile){(int)s->MSize, (int)s->NSize, (int)s->KSize};
  }
  return tile;
}

#endif

static void get_properties(VkPhysicalDevice device, void *chain) {
  vkGetPhysicalDeviceProperties2(
      device, &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = chain});
}

// Vulkan itself does not count cores. Without a vendor's extension, a device is taken to be a middling one of its kind.
static int count_cores(const oa_gpu_adapter *adapter) {
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd = {.sType =
                                                      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  if (has_extension(adapter->handle, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) get_properties(adapter->handle, &nvidia);
  if (has_extension(adapter->handle, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
    get_properties(adapter->handle, &amd);
  int counted = (int)(nvidia.shaderSMCount + amd.activeComputeUnitCount);
  return counted > 0 ? counted : adapter->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 8 : 32;
}

static bool find_queue_family(VkPhysicalDevice device, uint32_t *family) {
  VkQueueFamilyProperties families[16];
  uint32_t count = OA_COUNT(families);
  vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
  for (*family = 0; *family < count; ++*family) {
    if (families[*family].queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
  }
  return false;
}

static VkDeviceSize largest_heap(const VkPhysicalDeviceMemoryProperties *memory) {
  VkDeviceSize largest = 0;
  for (const VkMemoryHeap *heap = memory->memoryHeaps; heap < memory->memoryHeaps + memory->memoryHeapCount; heap++) {
    if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > largest) largest = heap->size;
  }
  return largest;
}

// Returns the first requirement that the device does not meet, or NULL.
static const char *examine(VkInstance instance, oa_gpu_adapter *adapter) {
  vkGetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
  vkGetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
  if (adapter->properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  bool version_1_3 = adapter->properties.apiVersion >= VK_API_VERSION_1_3;
  features f;
  chain(&f, version_1_3, false);
  vkGetPhysicalDeviceFeatures2(adapter->handle, &f.core);
#define REQUIRE(structure, feature)                                                                                    \
  if (!f.structure.feature) return #feature;
  REQUIRED_FEATURES(REQUIRE)

  VkPhysicalDeviceVulkan13Properties p13 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties p12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
                                            .pNext = version_1_3 ? &p13 : NULL};
  VkPhysicalDeviceVulkan11Properties p11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                            .pNext = &p12};
  get_properties(adapter->handle, &p11);
  const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
  if (!p12.shaderSignedZeroInfNanPreserveFloat32) return "shaderSignedZeroInfNanPreserveFloat32";
  if (!(p11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT)) return "subgroup shuffles";
  if (oa_min(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < OA_GPU_THREADS)
    return "workgroups of 256 invocations";
  if (limits->maxComputeSharedMemorySize < 32768) return "32 KiB of shared memory";
  if (!find_queue_family(adapter->handle, &adapter->queue_family)) return "a compute queue";

  adapter->largest_allocation = p11.maxMemoryAllocationSize;
  if (version_1_3 && p13.maxBufferSize < adapter->largest_allocation) adapter->largest_allocation = p13.maxBufferSize;
  adapter->capacity = largest_heap(&adapter->memory);
  // Debian 12's lavapipe cuts them and Mesa 26 does not; the versions between are taken to.
  adapter->cuts_long_loops =
      p12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && VK_API_VERSION_MAJOR(adapter->properties.driverVersion) < 26;
  // Intel's lanes share a fixed file of registers, so its narrowest subgroups leave the most to each.
  bool intel = adapter->properties.vendorID == INTEL_VENDOR;
  uint32_t lanes = intel && version_1_3 ? p13.minSubgroupSize : p11.subgroupSize;
  adapter->registers = intel ? 128 : 255;
  adapter->keeps_subnormal_halves = p12.shaderDenormPreserveFloat16 || p12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  adapter->cores = count_cores(adapter);
  bool known = version_1_3 && p13.minSubgroupSize == p13.maxSubgroupSize;
  adapter->sets_subgroups = version_1_3 && !known && (p13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                            (int64_t)p13.maxComputeWorkgroupSubgroups * lanes >= OA_GPU_THREADS;
  adapter->subgroup_size = (known || adapter->sets_subgroups) && lanes <= 64 ? (int)lanes : 1;
#if defined(OA_TENSOR_CORES)
  bool rounds_to_even = p12.shaderRoundingModeRTEFloat16 && p12.shaderRoundingModeRTEFloat32;
  if (adapter->subgroup_size > 1 && rounds_to_even) adapter->tile = find_tensor_tile(instance, adapter->handle);
#else
  (void)instance;
#endif
  return NULL;
}

int oa_gpu_adapters(VkInstance instance, oa_gpu_adapter adapters[OA_GPU_ADAPTERS]) {
  VkPhysicalDevice handles[OA_GPU_ADAPTERS];
  uint32_t count = OA_GPU_ADAPTERS;
  enter_instance(instance);
  if (vkEnumeratePhysicalDevices(instance, &count, handles) < VK_SUCCESS) count = 0;
  for (uint32_t i = 0; i < count; i++) {
    adapters[i] = (oa_gpu_adapter){.handle = handles[i]};
    adapters[i].lacks = examine(instance, &adapters[i]);
  }
  leave_instance();
  return (int)count;
}

bool oa_gpu_create_device(oa_vulkan *v) {
  bool version_1_3 = v->adapter.properties.apiVersion >= VK_API_VERSION_1_3, cooperative = v->adapter.tile.m > 0;
  features f;
  chain(&f, version_1_3, cooperative);
#define ENABLE(structure, feature) f.structure.feature = VK_TRUE;
  REQUIRED_FEATURES(ENABLE)
  f.v13.subgroupSizeControl = f.v13.computeFullSubgroups = VK_TRUE; // Vulkan 1.3 guarantees both
  f.v12.shaderFloat16 = f.v12.vulkanMemoryModel = f.v12.vulkanMemoryModelDeviceScope = cooperative;
#if defined(OA_TENSOR_CORES)
  f.cooperative.cooperativeMatrix = VK_TRUE;
#endif
  VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = v->adapter.queue_family,
                                   .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &f.core,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = cooperative,
                             .ppEnabledExtensionNames = &(const char *){"VK_KHR_cooperative_matrix"}};
  VkDevice handle; // undefined after a failure
  enter_instance(v->instance);
  VkResult result = vkCreateDevice(v->adapter.handle, &info, NULL, &handle);
  if (result == VK_SUCCESS) volkLoadDeviceTable(&v->vk, handle);
  leave_instance();
  if (!oa_gpu_check(v->gpu.ctx, result, "opening the device")) return false;
  v->handle = handle;
  v->vk.vkGetDeviceQueue(v->handle, v->adapter.queue_family, 0, &v->queue);
  return true;
}
