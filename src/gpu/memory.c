// Device memory: a few large buffers, cut into spans. Drivers allow few allocations, and each is slow.
#include <stdlib.h>

#include "gpu/vulkan.h"

enum { SPAN_ALIGNMENT = 256, SMALLEST_BUFFER = 16 << 20, LARGEST_SHARED_BUFFER = 512 << 20 };

enum {
  LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
  MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
  CACHED = MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

// Vulkan lists the plainest and fastest types first, so the first that is allowed and has room is taken; -1 is none.
// Some drivers hand out more than a heap holds, and later fail a submission, from which there is no recovery.
static int first_type_with(const oa_vulkan *v, const VkMemoryRequirements *needs, VkMemoryPropertyFlags flags) {
  const VkPhysicalDeviceMemoryProperties *memory = &v->adapter.memory;
  for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
    VkMemoryType type = memory->memoryTypes[i];
    if (needs->memoryTypeBits >> i & 1 && (type.propertyFlags & flags) == flags &&
        (v->taken[type.heapIndex] + needs->size <= memory->memoryHeaps[type.heapIndex].size || v->switches.dry))
      return (int)i;
  }
  return -1;
}

static int find_memory_type(const oa_vulkan *v, const VkMemoryRequirements *needs, oa_gpu_placement placement) {
  // The best first. Matrices in unified memory go on into the host's heap when the local one is full.
  static const VkMemoryPropertyFlags unified[3] = {LOCAL | MAPPABLE, LOCAL, MAPPABLE};
  static const VkMemoryPropertyFlags choices[][3] = {[OA_DEVICE_LOCAL] = {LOCAL},
                                                     [OA_HOST_WRITES] = {MAPPABLE},
                                                     [OA_HOST_READS] = {CACHED, MAPPABLE},
                                                     [OA_DEVICE_READS] = {LOCAL | MAPPABLE, MAPPABLE}};
  const VkMemoryPropertyFlags *wanted =
      placement == OA_DEVICE_LOCAL && v->adapter.is_unified ? unified : choices[placement];
  int type = -1;
  for (int i = 0; type < 0 && i < OA_COUNT(unified) && wanted[i]; i++) type = first_type_with(v, needs, wanted[i]);
  return type;
}

static VkResult back_buffer(oa_vulkan *v, oa_gpu_buffer *buffer, oa_gpu_placement placement) {
  VkMemoryRequirements needs;
  v->vk.vkGetBufferMemoryRequirements(v->handle, buffer->handle, &needs);
  int type = find_memory_type(v, &needs, placement);
  if (type < 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, (uint32_t)type};
  VkDeviceMemory memory;
  VkResult result = v->vk.vkAllocateMemory(v->handle, &info, NULL, &memory);
  if (result != VK_SUCCESS) return result;
  buffer->memory = memory;
  buffer->kind = v->adapter.memory.memoryTypes[type].propertyFlags;
  buffer->heap = v->adapter.memory.memoryTypes[type].heapIndex;
  v->taken[buffer->heap] += buffer->size;
  result = v->vk.vkBindBufferMemory(v->handle, buffer->handle, memory, 0);
  if (result != VK_SUCCESS) return result;
  buffer->address = v->vk.vkGetBufferDeviceAddress(
      v->handle, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, buffer->handle});
  if (placement == OA_DEVICE_LOCAL && !(v->adapter.is_unified && (buffer->kind & MAPPABLE) == MAPPABLE))
    return VK_SUCCESS;
  return v->vk.vkMapMemory(v->handle, memory, 0, VK_WHOLE_SIZE, 0, (void **)&buffer->mapped);
}

VkResult oa_gpu_create_buffer(oa_vulkan *v, oa_gpu_buffer *buffer, VkDeviceSize size, oa_gpu_placement placement) {
  VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                             .size = size,
                             .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                      VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer handle;
  VkResult result = v->vk.vkCreateBuffer(v->handle, &info, NULL, &handle);
  if (result != VK_SUCCESS) return result;
  *buffer = (oa_gpu_buffer){.handle = handle, .size = size};
  result = back_buffer(v, buffer, placement);
  if (result != VK_SUCCESS) oa_gpu_destroy_buffer(v, buffer);
  return result;
}

void oa_gpu_destroy_buffer(oa_vulkan *v, oa_gpu_buffer *buffer) {
  if (buffer->memory) v->taken[buffer->heap] -= buffer->size;
  v->vk.vkDestroyBuffer(v->handle, buffer->handle, NULL);
  v->vk.vkFreeMemory(v->handle, buffer->memory, NULL);
  *buffer = (oa_gpu_buffer){0};
}

static void remove_span(oa_vulkan *v, oa_gpu_span *span) {
  if (span->before) span->before->after = span->after;
  if (v->spans == span) v->spans = span->after;
  if (span->after) span->after->before = span->before;
  free(span);
}

// One free span over a new buffer.
static oa_gpu_span *add_buffer(oa_vulkan *v, VkDeviceSize size) {
  if (v->reserved + size > v->adapter.capacity || size > v->adapter.largest_allocation) return NULL;
  oa_gpu_buffer *buffer = malloc(sizeof *buffer);
  oa_gpu_span *span = malloc(sizeof *span);
  if (!buffer || !span || oa_gpu_create_buffer(v, buffer, size, OA_DEVICE_LOCAL) != VK_SUCCESS) {
    free(buffer);
    free(span);
    return NULL;
  }
  *span = (oa_gpu_span){.buffer = buffer, .size = size, .after = v->spans};
  if (v->spans) v->spans->before = span;
  v->spans = span;
  v->reserved += size;
  return span;
}

static void remove_buffer(oa_vulkan *v, oa_gpu_buffer *buffer) {
  v->reserved -= buffer->size;
  oa_gpu_destroy_buffer(v, buffer);
  free(buffer);
}

// Returns unused buffers to the driver. The device must be idle.
static void trim(oa_vulkan *v) {
  for (oa_gpu_span *span = v->spans, *after; span; span = after) {
    after = span->after;
    if (span->used || span->size != span->buffer->size) continue;
    remove_buffer(v, span->buffer);
    remove_span(v, span);
  }
}

static oa_gpu_span *best_fit(const oa_vulkan *v, VkDeviceSize size) {
  oa_gpu_span *best = NULL;
  for (oa_gpu_span *span = v->spans; span; span = span->after) {
    if (!span->used && span->size >= size && (!best || span->size < best->size)) best = span;
  }
  return best;
}

// Buffers grow with what is already reserved. When memory is short, the unused ones go and the new one is exact.
static oa_gpu_span *grow(oa_vulkan *v, VkDeviceSize size) {
  int64_t generous = oa_min(oa_max((int64_t)v->reserved / 2, SMALLEST_BUFFER),
                            oa_min(LARGEST_SHARED_BUFFER, (int64_t)(v->adapter.largest_allocation / 2)));
  oa_gpu_span *span = add_buffer(v, (VkDeviceSize)oa_max((int64_t)size, oa_round_up(generous, SPAN_ALIGNMENT)));
  if (span) return span;
  oa_gpu_drain(v);
  trim(v);
  return add_buffer(v, size);
}

void *oa_gpu_allocate(oa_device *device, size_t bytes) {
  oa_vulkan *v = (oa_vulkan *)device;
  VkDeviceSize size = (VkDeviceSize)oa_round_up((int64_t)bytes, SPAN_ALIGNMENT);
  oa_gpu_span *span = best_fit(v, size);
  if (!span) span = grow(v, size);
  if (!span) return NULL;
  oa_gpu_span *rest = span->size > size ? malloc(sizeof *rest) : NULL; // without it the span is merely too large
  if (rest) {
    *rest = (oa_gpu_span){span->buffer, span->offset + size, span->size - size, false, span, span->after};
    if (span->after) span->after->before = rest;
    span->after = rest;
    span->size = size;
  }
  span->used = true;
  return span;
}

static void merge_with_next(oa_vulkan *v, oa_gpu_span *span) {
  oa_gpu_span *next = span ? span->after : NULL;
  if (!next || span->used || next->used || next->buffer != span->buffer) return;
  span->size += next->size;
  remove_span(v, next);
}

// Queued work may still use the span. So may its next owner's, and barriers go by address.
void oa_gpu_free(oa_device *device, void *memory, size_t bytes) {
  (void)bytes;
  oa_gpu_span *span = memory;
  span->used = false;
  merge_with_next((oa_vulkan *)device, span);
  merge_with_next((oa_vulkan *)device, span->before);
}

// A span may still be in use: Lua does not finalize the matrices that a finalizer makes while the state closes.
void oa_gpu_destroy_spans(oa_vulkan *v) {
  while (v->spans) {
    oa_gpu_span *span = v->spans;
    if (span->offset + span->size == span->buffer->size) remove_buffer(v, span->buffer);
    remove_span(v, span);
  }
}
