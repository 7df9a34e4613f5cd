// Records commands into a ring of batches and submits them, so that the device works while Lua queues more.
// A batch has its own share of `staging`, for uploads, and of `tables`. Its last command sets its word of `receipts`,
// because a lost device may signal a fence as if the work had been done.
#include "core/timeslice.h"
#include "gpu/vulkan.h"

// A batch is submitted at this length, unless the next launches may join its last.
enum { COMMANDS_PER_BATCH = 48, TABLES_PER_BATCH = 64 << 10 };

// In invocation operations: about a tenth of a second on a slow GPU's cores, far from any driver's watchdog.
double oa_gpu_work_per_submission(const oa_vulkan *v) {
  if (v->switches.work > 0) return (double)v->switches.work;
  return v->adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? 5e9 : 2.5e9 * v->adapter.cores;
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
  return succeeds(v, v->vk.vkAllocateCommandBuffers(v->handle, &one, &batch->commands)) &&
         succeeds(v, v->vk.vkCreateFence(v->handle, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                                         NULL, &batch->finished));
}

static bool create_buffer(oa_vulkan *v, oa_gpu_buffer *buffer, size_t size, oa_gpu_placement placement) {
  return succeeds(v, oa_gpu_create_buffer(v, buffer, size, placement));
}

bool oa_gpu_create_queue(oa_vulkan *v) {
  bool created = create_buffer(v, &v->staging, (size_t)OA_GPU_BATCHES * OA_GPU_STAGING_BYTES, OA_HOST_WRITES) &&
                 create_buffer(v, &v->tables, (size_t)OA_GPU_BATCHES * TABLES_PER_BATCH, OA_DEVICE_READS) &&
                 create_buffer(v, &v->notes, sizeof(int32_t[1 + OA_GPU_TICKET_RING]), OA_DEVICE_LOCAL) &&
                 create_buffer(v, &v->readback, OA_GPU_READBACK_BYTES, OA_HOST_READS) &&
                 create_buffer(v, &v->faults, sizeof(oa_gpu_fault_record[OA_GPU_FAULTS]), OA_HOST_READS) &&
                 create_buffer(v, &v->receipts, sizeof(uint32_t[OA_GPU_BATCHES]), OA_HOST_READS) &&
                 succeeds(v, oa_gpu_create_timestamps(v));
  for (int i = 0; i < OA_GPU_BATCHES; i++) created = created && create_batch(v, &v->batches[i]);
  v->fault_flag = v->notes.address;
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
  v->vk.vkDestroyQueryPool(v->handle, v->timestamps, NULL);
  oa_gpu_destroy_buffer(v, &v->staging);
  oa_gpu_destroy_buffer(v, &v->tables);
  oa_gpu_destroy_buffer(v, &v->notes);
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
      succeeds(v, *receipt_of(v, batch) ? VK_SUCCESS : VK_ERROR_DEVICE_LOST) &&
      succeeds(v, oa_gpu_collect_times(v, batch))) {
    succeeds(v, v->vk.vkResetFences(v->handle, 1, &batch->finished));
  }
}

void oa_gpu_record_barrier(oa_vulkan *v, bool for_host) {
  VkCommandBuffer commands = v->batches[v->current].commands;
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  VkAccessFlags later =
      for_host ? VK_ACCESS_HOST_READ_BIT : writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, later};
  v->vk.vkCmdPipelineBarrier(commands, stages, for_host ? VK_PIPELINE_STAGE_HOST_BIT : stages, 0, 1, &barrier, 0, NULL,
                             0, NULL);
}

static void record_command(oa_vulkan *v, VkCommandBuffer commands, const oa_gpu_command *command) {
  if (!command->pipeline) {
    v->vk.vkCmdCopyBuffer(commands, command->source, command->target, 1, &command->region);
    return;
  }
  v->vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                          command->sharers > 1 ? command->shared_pipeline : command->pipeline);
  v->vk.vkCmdPushConstants(commands, v->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof command->push, &command->push);
  v->vk.vkCmdDispatch(commands, command->groups, 1, 1);
}

// Tests reverse each phase: a driver that runs commands one by one then shows a missing barrier as a wrong result.
static void record_phase(oa_vulkan *v) {
  oa_gpu_batch *batch = &v->batches[v->current];
  for (int i = 0; i < v->phase_length; i++) {
    const oa_gpu_command *command = &v->phase[v->switches.reverse ? v->phase_length - 1 - i : i];
    record_command(v, batch->commands, command);
    if (batch->stamps > 0) oa_gpu_stamp(v, batch, command->row);
  }
  v->phase_length = 0;
}

void oa_gpu_barrier(oa_vulkan *v) {
  record_phase(v);
  if (v->batches[v->current].stamps == 0) oa_gpu_record_barrier(v, false); // a stamp comes with one
  v->touched_count = v->touched_roles = 0;
}

static void submit(oa_vulkan *v) {
  if (!v->batch_is_open) return;
  v->batch_is_open = false;
  oa_gpu_batch *batch = &v->batches[v->current];
  oa_gpu_barrier(v);
  *receipt_of(v, batch) = 0;
  v->vk.vkCmdFillBuffer(batch->commands, v->receipts.handle, v->current * sizeof(uint32_t), sizeof(uint32_t), 1);
  oa_gpu_record_barrier(v, true);
  v->submissions++;
  if (!succeeds(v, v->vk.vkEndCommandBuffer(batch->commands)) || v->switches.dry) return;
  bool lost = v->switches.lose > 0 && v->submissions >= v->switches.lose;
  VkSubmitInfo info = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = !lost, .pCommandBuffers = &batch->commands};
  batch->in_flight = succeeds(v, v->vk.vkQueueSubmit(v->queue, 1, &info, batch->finished));
  v->current = (v->current + 1) % OA_GPU_BATCHES;
}

static bool is_running(oa_vulkan *v, const oa_gpu_batch *batch) {
  return batch->in_flight && v->vk.vkGetFenceStatus(v->handle, batch->finished) == VK_NOT_READY;
}

static oa_gpu_batch *last_submitted(oa_vulkan *v) {
  return &v->batches[(v->current + OA_GPU_BATCHES - 1) % OA_GPU_BATCHES];
}

bool oa_gpu_is_idle(oa_vulkan *v) {
  if (v->batch_is_open || is_running(v, last_submitted(v))) return false;
  oa_gpu_drain(v);
  return v->failure == VK_SUCCESS;
}

// Sliced work never waits for a batch: it pauses, and says so, as other ops may use the queue meanwhile.
static bool paused_for(oa_vulkan *v, const oa_gpu_batch *batch) {
  if (!oa_timeslice_may_pause(v->gpu.ctx) || !is_running(v, batch)) return false;
  oa_gpu_access declared[OA_GPU_ACCESSES];
  int count = v->declared_count, roles = v->declared_roles;
  bool holds_tickets = v->holds_tickets;
  memcpy(declared, v->declared, sizeof declared);
  oa_gpu_clear_declared(v);
  oa_timeslice_pause(v->gpu.ctx);
  memcpy(v->declared, declared, sizeof declared);
  v->declared_count = count;
  v->declared_roles = roles;
  v->holds_tickets = holds_tickets;
  return true;
}

static void open_batch(oa_vulkan *v) {
  oa_gpu_batch *batch = &v->batches[v->current];
  await(v, batch);
  v->staged = v->tabled = 0;
  v->command_count = 0;
  v->work = 0;
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                   .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  v->batch_is_open = v->failure == VK_SUCCESS && succeeds(v, v->vk.vkResetCommandPool(v->handle, batch->pool, 0)) &&
                     succeeds(v, v->vk.vkBeginCommandBuffer(batch->commands, &info));
  if (!v->batch_is_open) return;
  if (v->clears_flag) {
    v->vk.vkCmdFillBuffer(batch->commands, v->notes.handle, 0, VK_WHOLE_SIZE, 0);
    oa_gpu_record_barrier(v, false);
    v->clears_flag = false;
  }
  oa_gpu_begin_timing(v, batch);
}

bool oa_gpu_reserve(oa_vulkan *v, size_t staging_bytes, size_t table_bytes) {
  do {
    if (v->staged + staging_bytes > OA_GPU_STAGING_BYTES || v->tabled + table_bytes > TABLES_PER_BATCH) submit(v);
  } while (!v->batch_is_open && paused_for(v, &v->batches[v->current]));
  if (!v->batch_is_open && v->failure == VK_SUCCESS) open_batch(v);
  return oa_gpu_check(v->gpu.ctx, v->failure, "queueing work");
}

VkDeviceSize oa_gpu_stage(oa_vulkan *v, const void *bytes, size_t size) {
  size_t offset = (size_t)v->current * OA_GPU_STAGING_BYTES + v->staged;
  memcpy(v->staging.mapped + offset, bytes, size);
  v->staged += (size_t)oa_round_up((int64_t)size, 16);
  return offset;
}

static oa_address take_table(oa_vulkan *v, size_t size) {
  oa_address address = v->tables.address + (size_t)v->current * TABLES_PER_BATCH + v->tabled;
  v->tabled += (size_t)oa_round_up((int64_t)size, 16);
  return address;
}

static void write_table(oa_vulkan *v, oa_address address, oa_params table) {
  memcpy(v->tables.mapped + (address - v->tables.address), table.data, table.size);
}

// Even an empty table has an address: a driver may make a read-only load that no invocation reaches.
oa_address oa_gpu_stage_table(oa_vulkan *v, oa_params table) {
  if (table.size == 0) return v->tables.address;
  oa_address address = take_table(v, table.size);
  write_table(v, address, table);
  return address;
}

static void add_work(oa_vulkan *v, double work, int most_commands) {
  v->work += work;
  if (v->command_count >= most_commands || v->work >= oa_gpu_work_per_submission(v) / 2) submit(v);
}

void oa_gpu_enqueue(oa_vulkan *v, const oa_gpu_command *command, double work) {
  v->phase[v->phase_length++] = *command;
  v->command_count++;
  add_work(v, work, command->sharers > 0 ? OA_GPU_COMMANDS : COMMANDS_PER_BATCH);
}

// SHARABLE_ARGUMENTS, in shaders/common.glsl, reads this.
void oa_gpu_join(oa_vulkan *v, oa_gpu_command *command, const oa_gpu_command *joiner, double work) {
  if (command->sharers == 1) {
    oa_address list = take_table(v, sizeof(oa_gpu_push[OA_GPU_SHARERS]));
    write_table(v, list, OA_PARAMS(command->push));
    command->push = (oa_gpu_push){.table = list, .first_group = (int32_t)command->groups, .unused = INT32_MAX};
  } else {
    command->push.unused = (int32_t)command->groups;
  }
  oa_gpu_push joining = joiner->push;
  joining.first_group = -(int32_t)command->groups;
  write_table(v, command->push.table + (size_t)command->sharers++ * sizeof joining, OA_PARAMS(joining));
  command->groups += joiner->groups;
  add_work(v, work, OA_GPU_COMMANDS);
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
  oa_gpu_batch *last = last_submitted(v);
  for (long submitted = v->submissions; v->submissions - submitted < OA_GPU_BATCHES;) {
    if (paused_for(v, last)) continue;
    await(v, last);
    return;
  }
}
