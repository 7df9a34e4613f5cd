// Moves bytes between the host and a matrix. In unified memory the host does that itself. Otherwise, and for an upload
// that would have to wait for queued work, the device copies them by way of a small buffer that both can reach.
#include "gpu/vulkan.h"

void oa_gpu_upload(oa_context *ctx, oa_storage *storage, size_t offset, const void *bytes, size_t size) {
  (void)ctx;
  oa_vulkan *v = (oa_vulkan *)storage->device;
  const oa_gpu_span *span = storage->memory;
  if (span->buffer->mapped && oa_gpu_is_idle(v)) {
    memcpy(span->buffer->mapped + span->offset + offset, bytes, size);
    return;
  }
  for (size_t done = 0, piece; done < size; done += piece) {
    piece = (size_t)oa_min((int64_t)(size - done), OA_GPU_STAGING_BYTES);
    if (!oa_gpu_reserve(v, piece, 0)) return;
    VkDeviceSize staged = oa_gpu_stage(v, (const char *)bytes + done, piece);
    oa_gpu_queue_copy(v, &v->staging, span->buffer, (VkBufferCopy){staged, span->offset + offset + done, piece});
  }
}

static void read_back(oa_vulkan *v, const oa_gpu_span *span, size_t offset, char *bytes, size_t size) {
  oa_context *ctx = v->gpu.ctx;
  for (size_t done = 0, piece; done < size && !oa_failed(ctx) && oa_gpu_reserve(v, 0, 0); done += piece) {
    piece = (size_t)oa_min((int64_t)(size - done), OA_GPU_READBACK_BYTES);
    oa_gpu_queue_copy(v, span->buffer, &v->readback, (VkBufferCopy){span->offset + offset + done, 0, piece});
    oa_gpu_sync(ctx, &v->gpu.device);
    memcpy(bytes + done, v->readback.mapped, piece);
  }
}

// The host reads memory that it does not cache far more slowly than the device copies it.
void oa_gpu_download(oa_context *ctx, const oa_storage *storage, size_t offset, void *bytes, size_t size) {
  oa_vulkan *v = (oa_vulkan *)storage->device;
  const oa_gpu_span *span = storage->memory;
  oa_timeslice *slice = ctx->timeslice;
  if (slice) oa_gpu_catch_up(v);
  ctx->timeslice = NULL; // from here on a pause would let others overwrite what is being read
  if (span->buffer->mapped && span->buffer->kind & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) {
    oa_gpu_sync(ctx, storage->device);
    if (!oa_failed(ctx)) memcpy(bytes, span->buffer->mapped + span->offset + offset, size);
  } else {
    read_back(v, span, offset, bytes, size);
  }
  ctx->timeslice = slice;
}
