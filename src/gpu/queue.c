// Records commands into a ring of batches and submits them, so that the device works while Lua queues more.
// A batch's share of `staging` holds its uploads, then its tables. Its last command sets its word of `receipts`,
// because a lost device may signal a fence as if the work had been done.
#include "core/timeslice.h"
#include "gpu/vulkan.h"

enum { COMMANDS_PER_BATCH = 48, TABLES_PER_BATCH = 64 << 10, SHARE = OA_GPU_STAGING_BYTES + TABLES_PER_BATCH };
enum { FLAG_OFFSET = OA_GPU_BATCHES * TABLES_PER_BATCH };

// In invocation operations: a tenth of a second on a weak integrated GPU, far from any driver's watchdog.
double oa_gpu_work_per_submission(const oa_vulkan *v) {
  if (v->switches.work > 0) return (double)v->switches.work;
  return v->adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 1e11 : 5e9;
}

static bool succeeds(oa_vulkan *v, VkResult result) {
  if (v->failure == VK_SUCCESS) v->failure = result;
  return v->failure == VK_SUCCESS;
}

static bool create_batch(oa_vulkan *v, oa_gpu_batch *batch) {
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_TRANSIENT_BIT, v->adapter.queue_family};
  if (!succeeds(v, v->vk.vkCreateCommandPool(v->handle, &pool, NULL, &batch->pool))) return false;
  VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, batch->pool,
                                     VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  return succeeds(v, v->vk.vkAllocateCommandBuffers(v->handle, &one, &batch->prologue)) &&
         succeeds(v, v->vk.vkAllocateCommandBuffers(v->handle, &one, &batch->commands)) &&
         succeeds(v, v->vk.vkCreateFence(v->handle, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                                         NULL, &batch->finished));
}

bool oa_gpu_create_queue(oa_vulkan *v) {
  bool created =
      succeeds(v, oa_gpu_create_buffer(v, &v->staging, (VkDeviceSize)OA_GPU_BATCHES * SHARE, OA_HOST_WRITES)) &&
      succeeds(v, oa_gpu_create_buffer(v, &v->tables, FLAG_OFFSET + sizeof(int32_t[1 + OA_GPU_TICKET_RING]),
                                       OA_DEVICE_LOCAL)) &&
      succeeds(v, oa_gpu_create_buffer(v, &v->readback, OA_GPU_READBACK_BYTES, OA_HOST_READS)) &&
      succeeds(v, oa_gpu_create_buffer(v, &v->faults, sizeof(oa_gpu_fault_record[OA_GPU_FAULTS]), OA_HOST_READS)) &&
      succeeds(v, oa_gpu_create_buffer(v, &v->receipts, sizeof(uint32_t[OA_GPU_BATCHES]), OA_HOST_READS));
  for (int i = 0; i < OA_GPU_BATCHES; i++) created = created && create_batch(v, &v->batches[i]);
  v->fault_flag = v->tables.address + FLAG_OFFSET;
  v->clears_flag = true;
  for (int i = 0; created && i < OA_GPU_FAULTS; i++) {
    ((oa_gpu_fault_record *)v->faults.mapped)[i] = (oa_gpu_fault_record){.flag = v->fault_flag};
  }
  return oa_gpu_check(v->gpu.ctx, v->failure, "opening the device");
}

void oa_gpu_destroy_queue(oa_vulkan *v) {
  for (int i = 0; i < OA_GPU_BATCHES; i++) {
    v->vk.vkDestroyFence(v->handle, v->batches[i].finished, NULL);
    v->vk.vkDestroyCommandPool(v->handle, v->batches[i].pool, NULL);
  }
  oa_gpu_destroy_buffer(v, &v->staging);
  oa_gpu_destroy_buffer(v, &v->tables);
  oa_gpu_destroy_buffer(v, &v->readback);
  oa_gpu_destroy_buffer(v, &v->faults);
  oa_gpu_destroy_buffer(v, &v->receipts);
}

static uint32_t *receipt_of(const oa_vulkan *v, const oa_gpu_batch *batch) {
  return (uint32_t *)v->receipts.mapped + (batch - v->batches);
}

static void await(oa_vulkan *v, oa_gpu_batch *batch) {
  if (!batch->in_flight) return;
  batch->in_flight = false;
  if (succeeds(v, v->vk.vkWaitForFences(v->handle, 1, &batch->finished, VK_TRUE, UINT64_MAX)) &&
      succeeds(v, *receipt_of(v, batch) ? VK_SUCCESS : VK_ERROR_DEVICE_LOST)) {
    succeeds(v, v->vk.vkResetFences(v->handle, 1, &batch->finished));
  }
}

static bool begin(oa_vulkan *v, VkCommandBuffer commands) {
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                   .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  return succeeds(v, v->vk.vkBeginCommandBuffer(commands, &info));
}

static void record_barrier(oa_vulkan *v, VkCommandBuffer commands, bool for_host) {
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  VkAccessFlags later =
      for_host ? VK_ACCESS_HOST_READ_BIT : writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, later};
  v->vk.vkCmdPipelineBarrier(commands, stages, for_host ? VK_PIPELINE_STAGE_HOST_BIT : stages, 0, 1, &barrier, 0, NULL,
                             0, NULL);
}

// Tests reverse each phase: a driver that runs commands one by one then shows a missing barrier as a wrong result.
static void record_phase(oa_vulkan *v) {
  VkCommandBuffer commands = v->batches[v->current].commands;
  for (int i = 0; i < v->phase_length; i++) {
    const oa_gpu_command *command = &v->phase[v->switches.reverse ? v->phase_length - 1 - i : i];
    if (!command->pipeline) {
      v->vk.vkCmdCopyBuffer(commands, command->source, command->target, 1, &command->region);
      continue;
    }
    v->vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, command->pipeline);
    v->vk.vkCmdPushConstants(commands, v->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof command->push, &command->push);
    v->vk.vkCmdDispatch(commands, command->groups, 1, 1);
  }
  v->phase_length = 0;
}

void oa_gpu_barrier(oa_vulkan *v) {
  record_phase(v);
  record_barrier(v, v->batches[v->current].commands, false);
  v->touched_count = v->touched_roles = 0;
}

static bool record_prologue(oa_vulkan *v, VkCommandBuffer prologue) {
  if (!begin(v, prologue)) return false;
  VkDeviceSize batch = (VkDeviceSize)v->current;
  VkBufferCopy region = {batch * SHARE + OA_GPU_STAGING_BYTES, batch * TABLES_PER_BATCH, v->tabled};
  v->vk.vkCmdCopyBuffer(prologue, v->staging.handle, v->tables.handle, 1, &region);
  record_barrier(v, prologue, false);
  return succeeds(v, v->vk.vkEndCommandBuffer(prologue));
}

static void record_ending(oa_vulkan *v, const oa_gpu_batch *batch) {
  *receipt_of(v, batch) = 0;
  record_barrier(v, batch->commands, false);
  v->vk.vkCmdFillBuffer(batch->commands, v->receipts.handle, v->current * sizeof(uint32_t), sizeof(uint32_t), 1);
  record_barrier(v, batch->commands, true);
}

static void submit(oa_vulkan *v) {
  if (!v->batch_is_open) return;
  v->batch_is_open = false;
  oa_gpu_batch *batch = &v->batches[v->current];
  record_phase(v);
  record_ending(v, batch);
  v->submissions++;
  bool with_tables = v->tabled > 0, lost = v->switches.lose > 0 && v->submissions >= v->switches.lose;
  if (!succeeds(v, v->vk.vkEndCommandBuffer(batch->commands)) || (with_tables && !record_prologue(v, batch->prologue)))
    return;
  VkCommandBuffer both[] = {batch->prologue, batch->commands};
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .commandBufferCount = lost ? 0 : 1 + with_tables,
                       .pCommandBuffers = both + !with_tables};
  batch->in_flight = succeeds(v, v->vk.vkQueueSubmit(v->queue, 1, &info, batch->finished));
  v->current = (v->current + 1) % OA_GPU_BATCHES;
}

// Sliced work never waits for a batch: it pauses, and says so, as other ops may use the queue meanwhile.
static bool paused_for(oa_vulkan *v, const oa_gpu_batch *batch) {
  if (!oa_timeslice_may_pause(v->gpu.ctx) || !batch->in_flight) return false;
  if (v->vk.vkGetFenceStatus(v->handle, batch->finished) != VK_NOT_READY) return false;
  oa_gpu_access declared[OA_GPU_ACCESSES];
  int count = v->declared_count, roles = v->declared_roles;
  memcpy(declared, v->declared, sizeof declared);
  v->declared_count = v->declared_roles = 0;
  oa_timeslice_pause(v->gpu.ctx);
  memcpy(v->declared, declared, sizeof declared);
  v->declared_count = count;
  v->declared_roles = roles;
  return true;
}

bool oa_gpu_reserve(oa_vulkan *v, size_t staging_bytes, size_t table_bytes) {
  do {
    if (v->staged + staging_bytes > OA_GPU_STAGING_BYTES || v->tabled + table_bytes > TABLES_PER_BATCH) submit(v);
  } while (!v->batch_is_open && paused_for(v, &v->batches[v->current]));
  if (!v->batch_is_open && v->failure == VK_SUCCESS) {
    oa_gpu_batch *batch = &v->batches[v->current];
    await(v, batch);
    v->batch_is_open = v->failure == VK_SUCCESS && succeeds(v, v->vk.vkResetCommandPool(v->handle, batch->pool, 0)) &&
                       begin(v, batch->commands);
    v->staged = v->tabled = 0;
    v->command_count = 0;
    v->work = 0;
    if (v->batch_is_open && v->clears_flag) {
      v->vk.vkCmdFillBuffer(batch->commands, v->tables.handle, FLAG_OFFSET, VK_WHOLE_SIZE, 0);
      oa_gpu_barrier(v);
      v->clears_flag = false;
    }
  }
  return oa_gpu_check(v->gpu.ctx, v->failure, "queueing work");
}

VkDeviceSize oa_gpu_stage(oa_vulkan *v, const void *bytes, size_t size) {
  size_t offset = (size_t)v->current * SHARE + v->staged;
  memcpy(v->staging.mapped + offset, bytes, size);
  v->staged += (size_t)oa_round_up((int64_t)size, 16);
  return offset;
}

oa_address oa_gpu_stage_table(oa_vulkan *v, oa_params table) {
  if (table.size == 0) return 0;
  size_t batch = (size_t)v->current, offset = v->tabled;
  memcpy(v->staging.mapped + batch * SHARE + OA_GPU_STAGING_BYTES + offset, table.data, table.size);
  v->tabled += (size_t)oa_round_up((int64_t)table.size, 16);
  return v->tables.address + batch * TABLES_PER_BATCH + offset;
}

void oa_gpu_enqueue(oa_vulkan *v, const oa_gpu_command *command, double work) {
  _Static_assert((int)COMMANDS_PER_BATCH <= (int)OA_GPU_PHASE, "a batch may be a single phase");
  v->phase[v->phase_length++] = *command;
  v->work += work;
  if (++v->command_count == COMMANDS_PER_BATCH || v->work >= oa_gpu_work_per_submission(v) / 2) submit(v);
}

void oa_gpu_drain(oa_vulkan *v) {
  submit(v);
  for (int i = 0; i < OA_GPU_BATCHES; i++) await(v, &v->batches[(v->current + i) % OA_GPU_BATCHES]);
}

// What others queue during the pauses is not waited for, or a busy game would never let the work end.
void oa_gpu_catch_up(oa_vulkan *v) {
  if (!oa_timeslice_may_pause(v->gpu.ctx)) {
    oa_gpu_drain(v);
    return;
  }
  submit(v);
  oa_gpu_batch *last = &v->batches[(v->current + OA_GPU_BATCHES - 1) % OA_GPU_BATCHES];
  for (long submitted = v->submissions; v->submissions - submitted < OA_GPU_BATCHES;) {
    if (paused_for(v, last)) continue;
    await(v, last);
    return;
  }
}
