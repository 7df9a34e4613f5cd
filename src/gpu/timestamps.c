// Times the dispatches of a profile on the device, which runs on without waiting for the host. A timed batch has a
// barrier and a timestamp before its first command and after each one, so that the commands' times add up.
#include "core/profile.h"
#include "gpu/vulkan.h"

enum { STAMPS = 1 + OA_GPU_COMMANDS }; // of a batch

static uint32_t first_stamp(const oa_vulkan *v, const oa_gpu_batch *batch) {
  return (uint32_t)(batch - v->batches) * STAMPS;
}

VkResult oa_gpu_create_timestamps(oa_vulkan *v) {
  if (v->adapter.timestamp_bits == 0) return VK_SUCCESS;
  VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                .queryCount = OA_GPU_BATCHES * STAMPS};
  VkQueryPool pool; // undefined after a failure
  VkResult result = v->vk.vkCreateQueryPool(v->handle, &info, NULL, &pool);
  if (result == VK_SUCCESS) v->timestamps = pool;
  return result;
}

void oa_gpu_begin_timing(oa_vulkan *v, oa_gpu_batch *batch) {
  batch->stamps = 0;
  if (!v->gpu.ctx->profile || !v->timestamps) return;
  v->vk.vkCmdResetQueryPool(batch->commands, v->timestamps, first_stamp(v, batch), STAMPS);
  oa_gpu_stamp(v, batch, OA_GPU_UNTIMED);
}

void oa_gpu_stamp(oa_vulkan *v, oa_gpu_batch *batch, int row) {
  oa_gpu_record_barrier(v, false);
  v->vk.vkCmdWriteTimestamp(batch->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, v->timestamps,
                            first_stamp(v, batch) + (uint32_t)batch->stamps);
  batch->rows[batch->stamps++] = row;
}

// A profile begins with a wait, so a batch that ends during one belongs to it.
VkResult oa_gpu_collect_times(oa_vulkan *v, const oa_gpu_batch *batch) {
  oa_profile *profile = v->gpu.ctx->profile;
  if (!profile || batch->stamps == 0) return VK_SUCCESS;
  uint64_t ticks[STAMPS], valid = UINT64_MAX >> (64 - v->adapter.timestamp_bits);
  VkResult result = v->vk.vkGetQueryPoolResults(v->handle, v->timestamps, first_stamp(v, batch),
                                                (uint32_t)batch->stamps, sizeof ticks, ticks, sizeof *ticks,
                                                VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  double tick = 1e-9 * v->adapter.properties.limits.timestampPeriod;
  for (int i = 1; result == VK_SUCCESS && i < batch->stamps; i++) {
    if (batch->rows[i] == OA_GPU_UNTIMED) continue;
    profile->rows[batch->rows[i]].seconds += tick * (double)((ticks[i] - ticks[i - 1]) & valid);
  }
  return result;
}
