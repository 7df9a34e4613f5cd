// Starts Vulkan, and finds out what its devices offer.
#include <stdlib.h>

#include "core/os/threads.h"
#include "gpu/vulkan.h"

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

#if defined(OA_TENSOR_CORES)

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

// The side of the largest square tiles, up to 16, that multiply f16 into f32; 0 if there are none.
static int find_tensor_tile(VkInstance instance, VkPhysicalDevice device) {
  if (!has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return 0;
  features f;
  chain(&f, true, true);
  vkGetPhysicalDeviceFeatures2(device, &f.core);
  if (!f.cooperative.cooperativeMatrix || !f.v12.shaderFloat16 || !f.v12.vulkanMemoryModelDeviceScope) return 0;
  VkCooperativeMatrixPropertiesKHR shapes[128];
  uint32_t count = OA_COUNT(shapes), tile = 0;
  for (uint32_t i = 0; i < count; i++)
    shapes[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list_shapes =
      (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vkGetInstanceProcAddr(
          instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  if (!list_shapes || list_shapes(device, &count, shapes) < VK_SUCCESS) return 0;
  for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
    bool typed = s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
                 s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType;
    bool square = s->MSize == s->NSize && s->MSize == s->KSize && (s->MSize == 8 || s->MSize == 16);
    if (typed && square && s->scope == VK_SCOPE_SUBGROUP_KHR && s->MSize > tile) tile = s->MSize;
  }
  return (int)tile;
}

#endif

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
  vkGetPhysicalDeviceProperties2(
      adapter->handle,
      &(VkPhysicalDeviceProperties2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &p11});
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
  bool known = version_1_3 && p13.minSubgroupSize == p13.maxSubgroupSize;
  adapter->sets_subgroups = version_1_3 && !known && (p13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                            (int64_t)p13.maxComputeWorkgroupSubgroups * p11.subgroupSize >= OA_GPU_THREADS;
  adapter->subgroup_size = (known || adapter->sets_subgroups) && p11.subgroupSize <= 64 ? (int)p11.subgroupSize : 1;
#if defined(OA_TENSOR_CORES)
  int tile = adapter->subgroup_size > 1 ? find_tensor_tile(instance, adapter->handle) : 0;
  if (tile < 16 || limits->maxComputeSharedMemorySize >= 49152) adapter->tensor_tile = tile; // see tensor_gemm.comp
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
  bool version_1_3 = v->adapter.properties.apiVersion >= VK_API_VERSION_1_3, cooperative = v->adapter.tensor_tile > 0;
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
