// The chain of feature structures that a device is asked about, and then opened with.
#ifndef OA_GPU_FEATURES_H
#define OA_GPU_FEATURES_H

#include "gpu/vulkan.h"

// Vulkan's headers have this name only among their beta extensions.
#define OA_GPU_PORTABILITY_SUBSET "VK_KHR_portability_subset"

typedef struct {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceVulkan13Features v13;
#if defined(OA_TENSOR_CORES)
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR cooperative;
#endif
} oa_gpu_features;

// Chains empty structures, as far as the device knows them.
static inline void oa_gpu_chain_features(oa_gpu_features *f, const oa_gpu_adapter *adapter, bool cooperative) {
  bool version_1_3 = adapter->properties.apiVersion >= VK_API_VERSION_1_3;
  *f = (oa_gpu_features){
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

#define OA_GPU_REQUIRED_FEATURES(X)                                                                                    \
  X(core.features, shaderInt64)                                                                                        \
  X(v11, storageBuffer16BitAccess)                                                                                     \
  X(v12, scalarBlockLayout)                                                                                            \
  X(v12, bufferDeviceAddress)

#endif
