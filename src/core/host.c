#include "core/host.h"

#include "core/device.h"
#include "core/float_mode.h"
#include "core/os/memory.h"

static bool fits(const oa_host *host, size_t bytes) {
  return host->memory_limit == 0 || (bytes <= host->memory_limit && host->memory_used <= host->memory_limit - bytes);
}

bool oa_host_charge(oa_context *ctx, size_t bytes) {
  for (oa_device *device = ctx->cpu; device && !fits(&ctx->host, bytes); device = device->next) {
    oa_storage_empty_cache(device);
  }
  if (!fits(&ctx->host, bytes)) return false;
  ctx->host.memory_used += bytes;
  return true;
}

void oa_host_refund(oa_context *ctx, size_t bytes) { ctx->host.memory_used -= bytes; }

void *oa_host_allocate(oa_context *ctx, size_t bytes, size_t alignment) {
  if (ctx->host.allocate) {
    void *memory;
    OA_IN_HOSTS_FLOAT_MODE(memory = ctx->host.allocate(ctx->host.data, bytes, alignment));
    return memory;
  }
  return oa_os_allocate(bytes, alignment);
}

void oa_host_free(oa_context *ctx, void *memory, size_t bytes) {
  if (ctx->host.free) {
    OA_IN_HOSTS_FLOAT_MODE(ctx->host.free(ctx->host.data, memory, bytes));
  } else {
    oa_os_free(memory);
  }
}

void *oa_take_memory(oa_context *ctx, size_t bytes, size_t alignment) {
  if (oa_failed(ctx)) return NULL;
  if (!oa_host_charge(ctx, bytes)) return oa_fail_limit(ctx, bytes);
  void *memory = oa_allocation_sabotaged(ctx) ? NULL : oa_host_allocate(ctx, bytes, alignment);
  if (memory) return memory;
  oa_host_refund(ctx, bytes);
  return oa_fail_memory(ctx, bytes, "cpu");
}

void oa_return_memory(oa_context *ctx, void *memory, size_t bytes) {
  if (!memory) return;
  oa_host_free(ctx, memory, bytes);
  oa_host_refund(ctx, bytes);
}
