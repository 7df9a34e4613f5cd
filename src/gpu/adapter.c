// Finds out what a physical device offers.
#include <stdlib.h>

#include "gpu/features.h"

enum { INTEL_VENDOR = 0x8086 };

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
static oa_gpu_tile find_tensor_tile(VkInstance instance, const oa_gpu_adapter *adapter) {
  VkPhysicalDevice device = adapter->handle;
  oa_gpu_tile tile = {0};
  if (!has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return tile;
  oa_gpu_features f;
  oa_gpu_chain_features(&f, adapter, true);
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

// A queue that cannot draw is best, as long work on it does not hold up the desktop's or a game's frames.
static bool find_queue_family(oa_gpu_adapter *adapter) {
  VkQueueFamilyProperties families[16];
  uint32_t count = OA_COUNT(families);
  vkGetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
  int best = 0;
  for (uint32_t family = 0; family < count; family++) {
    VkQueueFlags flags = families[family].queueFlags;
    int merit = !(flags & VK_QUEUE_COMPUTE_BIT) ? 0 : flags & VK_QUEUE_GRAPHICS_BIT ? 1 : 2;
    if (merit <= best) continue;
    best = merit;
    adapter->queue_family = family;
    adapter->timestamp_bits = (int)families[family].timestampValidBits;
  }
  return best > 0;
}

// An integrated GPU's heaps are all the same RAM, whichever of them its driver calls local.
static void examine_memory(oa_gpu_adapter *adapter) {
  VkPhysicalDeviceType type = adapter->properties.deviceType;
  adapter->is_unified = type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU || type == VK_PHYSICAL_DEVICE_TYPE_CPU;
  vkGetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
  for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
    VkMemoryHeap heap = adapter->memory.memoryHeaps[i];
    if (adapter->is_unified) {
      adapter->capacity += heap.size;
    } else if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > adapter->capacity) {
      adapter->capacity = heap.size;
    }
  }
}

// Intel's lanes share a fixed file of registers, so its narrowest subgroups leave the most to each.
static void choose_subgroups(oa_gpu_adapter *adapter, uint32_t usual, const VkPhysicalDeviceVulkan13Properties *p13) {
  bool intel = adapter->properties.vendorID == INTEL_VENDOR;
  adapter->registers = intel ? 128 : 255;
  adapter->subgroup_size = 1;
  if (!p13) return;
  uint32_t lanes = intel ? p13->minSubgroupSize : usual;
  bool known = p13->minSubgroupSize == p13->maxSubgroupSize;
  adapter->sets_subgroups = !known && (p13->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                            (int64_t)p13->maxComputeWorkgroupSubgroups * lanes >= OA_GPU_THREADS;
  if ((known || adapter->sets_subgroups) && lanes <= 64) adapter->subgroup_size = (int)lanes;
}

const char *oa_gpu_examine(VkInstance instance, oa_gpu_adapter *adapter) {
  vkGetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
  if (adapter->properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  bool version_1_3 = adapter->properties.apiVersion >= VK_API_VERSION_1_3;
  oa_gpu_features f;
  oa_gpu_chain_features(&f, adapter, false);
  vkGetPhysicalDeviceFeatures2(adapter->handle, &f.core);
#define REQUIRE(structure, feature)                                                                                    \
  if (!f.structure.feature) return #feature;
  OA_GPU_REQUIRED_FEATURES(REQUIRE)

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
  if (!find_queue_family(adapter)) return "a compute queue";

  adapter->largest_allocation = p11.maxMemoryAllocationSize;
  if (version_1_3 && p13.maxBufferSize < adapter->largest_allocation) adapter->largest_allocation = p13.maxBufferSize;
  examine_memory(adapter);
  snprintf(adapter->driver, sizeof adapter->driver, "%.40s %.80s", p12.driverName, p12.driverInfo);
  adapter->has_bytes = f.v12.storageBuffer8BitAccess;
  adapter->is_subset = has_extension(adapter->handle, OA_GPU_PORTABILITY_SUBSET);
  adapter->describes_pipelines = has_extension(adapter->handle, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  // Debian 12's lavapipe cuts them and Mesa 26 does not; the versions between are taken to.
  adapter->cuts_long_loops =
      p12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && VK_API_VERSION_MAJOR(adapter->properties.driverVersion) < 26;
  adapter->keeps_subnormal_halves = p12.shaderDenormPreserveFloat16 || p12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  adapter->cores = count_cores(adapter);
  choose_subgroups(adapter, p11.subgroupSize, version_1_3 ? &p13 : NULL);
#if defined(OA_TENSOR_CORES)
  bool rounds_to_even = p12.shaderRoundingModeRTEFloat16 && p12.shaderRoundingModeRTEFloat32;
  if (adapter->subgroup_size > 1 && rounds_to_even) adapter->tile = find_tensor_tile(instance, adapter);
#else
  (void)instance;
#endif
  return NULL;
}
