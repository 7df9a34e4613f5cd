// One pipeline per shader and set of constants, made on first use. Drivers keep their own cache on disk.
#include <stdlib.h>

#include "gpu/vulkan.h"

// In the order of their constant ids.
typedef struct {
  uint32_t threads, subgroup_size, in_place, has_bytes, shared, constants[OA_GPU_CONSTANTS];
} specialization;

struct oa_gpu_pipeline {
  const oa_gpu_shader *shader;
  specialization values;
  VkPipeline handle;
  oa_gpu_pipeline *next;
};

bool oa_gpu_create_layout(oa_vulkan *v) {
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(oa_gpu_push)};
  VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                     .pushConstantRangeCount = 1,
                                     .pPushConstantRanges = &range};
  VkResult result = v->vk.vkCreatePipelineLayout(v->handle, &info, NULL, &v->layout);
  if (result != VK_SUCCESS) v->layout = VK_NULL_HANDLE; // a failure leaves it undefined
  return oa_gpu_check(v->gpu.ctx, result, "opening the device");
}

static VkResult create_module(oa_vulkan *v, const oa_gpu_pipeline *pipeline, VkShaderModule *module) {
  uint32_t *words = oa_allocate(v->gpu.ctx, pipeline->shader->size);
  if (!words) return VK_ERROR_OUT_OF_HOST_MEMORY;
  size_t size = oa_gpu_specialize(v->gpu.ctx, words, pipeline->shader, pipeline->values.constants);
  if (size > 0 && !v->adapter.has_bytes) size = oa_gpu_cut_bytes(v->gpu.ctx, words, size);
  VkShaderModuleCreateInfo source = {
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = words};
  VkResult result =
      size > 0 ? v->vk.vkCreateShaderModule(v->handle, &source, NULL, module) : VK_ERROR_OUT_OF_HOST_MEMORY;
  free(words);
  return result;
}

static VkResult compile(oa_vulkan *v, oa_gpu_pipeline *pipeline) {
  VkShaderModule module;
  VkResult result = create_module(v, pipeline, &module);
  if (result != VK_SUCCESS) return result;
  VkSpecializationMapEntry entries[sizeof(specialization) / 4];
  for (uint32_t id = 0; id < OA_COUNT(entries); id++) entries[id] = (VkSpecializationMapEntry){id, 4 * id, 4};
  VkSpecializationInfo constants = {OA_COUNT(entries), entries, sizeof pipeline->values, &pipeline->values};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = pipeline->values.subgroup_size};
  bool uses_subgroups = pipeline->values.subgroup_size > 1;
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = uses_subgroups && v->adapter.sets_subgroups ? &subgroups : NULL,
                .flags = uses_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = v->layout,
  };
  if (v->report && v->adapter.describes_pipelines) {
    info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    if (v->switches.code) info.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  }
  result = v->vk.vkCreateComputePipelines(v->handle, VK_NULL_HANDLE, 1, &info, NULL, &pipeline->handle);
  v->vk.vkDestroyShaderModule(v->handle, module, NULL);
  return result;
}

VkPipeline oa_gpu_find_pipeline(oa_vulkan *v, const oa_gpu_dispatch *dispatch, oa_gpu_variant variant) {
  specialization values = {.threads = (uint32_t)oa_gpu_threads_of(dispatch),
                           .subgroup_size = (uint32_t)v->gpu.subgroup_size,
                           .in_place = variant.in_place,
                           .has_bytes = v->adapter.has_bytes,
                           .shared = variant.shared};
  memcpy(values.constants, dispatch->constants, sizeof values.constants);
  size_t hash = dispatch->shader->size / 4;
  for (int i = 0; i < OA_GPU_CONSTANTS; i++) hash = hash * 31 + values.constants[i];
  oa_gpu_pipeline **bucket = &v->pipelines[hash % OA_GPU_BUCKETS];
  for (const oa_gpu_pipeline *known = *bucket; known; known = known->next) {
    if (known->shader == dispatch->shader && memcmp(&known->values, &values, sizeof values) == 0) return known->handle;
  }
  oa_gpu_pipeline *pipeline = oa_allocate(v->gpu.ctx, sizeof *pipeline);
  if (!pipeline) return VK_NULL_HANDLE;
  *pipeline = (oa_gpu_pipeline){.shader = dispatch->shader, .values = values, .next = *bucket};
  if (!oa_gpu_check(v->gpu.ctx, compile(v, pipeline), "compiling a shader")) {
    free(pipeline);
    return VK_NULL_HANDLE;
  }
  *bucket = pipeline;
  oa_gpu_report_pipeline(v, dispatch, variant, pipeline->handle);
  return pipeline->handle;
}

void oa_gpu_destroy_pipelines(oa_vulkan *v) {
  for (int bucket = 0; bucket < OA_GPU_BUCKETS; bucket++) {
    for (oa_gpu_pipeline *pipeline = v->pipelines[bucket], *next; pipeline; pipeline = next) {
      next = pipeline->next;
      v->vk.vkDestroyPipeline(v->handle, pipeline->handle, NULL);
      free(pipeline);
    }
  }
  v->vk.vkDestroyPipelineLayout(v->handle, v->layout, NULL);
}
