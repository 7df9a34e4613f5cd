// Dispatches and copies, with a barrier wherever one touches what an unfinished one writes, or the reverse.
#include <inttypes.h>
#include <stdio.h>

#include "core/profile.h"
#include "core/stopping.h"
#include "gpu/vulkan.h"

// Shaders count elements in ints, and round counts up to whole tiles.
enum { MOST_ELEMENTS = INT32_MAX - (1 << 20) };

// Any GPU runs this many workgroups side by side, so fewer take no less of its watchdog's time.
enum { SIMULTANEOUS_GROUPS = 8 };

static oa_address address_of(const oa_storage *storage) {
  const oa_gpu_span *span = storage->memory;
  return span->buffer->address + span->offset;
}

// A dispatch with more operands than the list holds is taken to write everything.
static void declare(oa_vulkan *v, oa_address first, oa_address end, bool written) {
  if (v->declared_count < OA_GPU_ACCESSES) {
    v->declared[v->declared_count++] = (oa_gpu_access){first, end, written};
  } else {
    v->declared[OA_GPU_ACCESSES - 1] = (oa_gpu_access){0, UINT64_MAX, true};
  }
}

static oa_address declare_matrix(oa_gpu *gpu, const oa_matrix *m, bool written) {
  if (!m || oa_failed(gpu->ctx)) return 0;
  oa_address base = address_of(m->storage), size = oa_dtype_size(m->dtype);
  int64_t first, end, elements = oa_elements(m);
  oa_extent(m, &first, &end);
  if (elements > MOST_ELEMENTS || (elements > 0 && end - first > MOST_ELEMENTS)) {
    oa_fail(gpu->ctx, "shape %s is beyond the %d elements that a Vulkan kernel can address", OA_TEXT(m->shape),
            MOST_ELEMENTS);
  }
  if (elements > 0) declare((oa_vulkan *)gpu, base + (oa_address)first * size, base + (oa_address)end * size, written);
  return base + (oa_address)m->offset * size;
}

oa_address oa_gpu_reads(oa_gpu *gpu, const oa_matrix *m) { return declare_matrix(gpu, m, false); }
oa_address oa_gpu_writes(oa_gpu *gpu, const oa_matrix *m) { return declare_matrix(gpu, m, true); }

// Dispatches take turns at a ring, so that neighbours need no barrier between them.
oa_address oa_gpu_tickets(oa_gpu *gpu, int64_t count) {
  oa_vulkan *v = (oa_vulkan *)gpu;
  if (!OA_CHECK(gpu->ctx, count <= OA_GPU_TICKETS, "a dispatch takes more than %d tickets", OA_GPU_TICKETS)) return 0;
  if (v->tickets_taken + count > OA_GPU_TICKET_RING) v->tickets_taken = 0;
  oa_address first = v->fault_flag + (oa_address)(1 + v->tickets_taken) * sizeof(int32_t);
  declare(v, first, first + (oa_address)count * sizeof(int32_t), true);
  v->tickets_taken += count;
  v->holds_tickets = true;
  return first;
}

static bool overlap(const oa_gpu_access *a, const oa_gpu_access *b) { return a->first < b->end && b->first < a->end; }

static bool is_in_place(const oa_vulkan *v) {
  for (const oa_gpu_access *output = v->declared; output < v->declared + v->declared_count; output++) {
    for (const oa_gpu_access *input = v->declared; output->written && input < v->declared + v->declared_count;
         input++) {
      if (!input->written && overlap(input, output)) return true;
    }
  }
  return false;
}

static bool conflicts(const oa_vulkan *v) {
  if ((v->declared_roles | v->touched_roles) == (OA_GPU_MAY_FAULT | OA_GPU_HEEDS_FAULTS)) return true;
  for (const oa_gpu_access *next = v->declared; next < v->declared + v->declared_count; next++) {
    for (const oa_gpu_access *earlier = v->touched; earlier < v->touched + v->touched_count; earlier++) {
      if ((next->written || earlier->written) && overlap(next, earlier)) return true;
    }
  }
  return false;
}

// Enters the declared accesses in the phase, after a barrier if they need one. A batch is being recorded.
static void admit_declared(oa_vulkan *v) {
  bool full = v->touched_count + v->declared_count > OA_COUNT(v->touched);
  if (full || (conflicts(v) && !v->switches.no_barriers)) oa_gpu_barrier(v);
  memcpy(v->touched + v->touched_count, v->declared, (size_t)v->declared_count * sizeof *v->declared);
  v->touched_count += v->declared_count;
  v->touched_roles |= v->declared_roles;
}

static oa_gpu_command *find_sharer(oa_vulkan *v, const oa_gpu_command *joiner) {
  for (oa_gpu_command *command = v->phase; command < v->phase + v->phase_length; command++) {
    if (command->pipeline == joiner->pipeline && command->sharers > 0 && command->sharers < OA_GPU_SHARERS &&
        (int64_t)command->groups + joiner->groups <= v->adapter.properties.limits.maxComputeWorkGroupCount[0])
      return command;
  }
  return NULL;
}

// The command is admitted to the phase, and so depends on none that it might join.
static void join_or_enqueue(oa_vulkan *v, const oa_gpu_dispatch *dispatch, oa_gpu_command *command, double work) {
  oa_gpu_command *earlier = command->sharers > 0 ? find_sharer(v, command) : NULL;
  if (earlier) {
    if (!earlier->shared_pipeline)
      earlier->shared_pipeline = oa_gpu_find_pipeline(v, dispatch, (oa_gpu_variant){is_in_place(v), true});
    if (earlier->shared_pipeline) oa_gpu_join(v, earlier, command, work);
    return;
  }
  if (command->row != OA_GPU_UNTIMED) v->gpu.ctx->profile->rows[command->row].dispatches++;
  oa_gpu_enqueue(v, command, work);
}

// Ctrl-C and a host's deadline cannot take back what is queued, but keep the rest of a long kernel from joining it.
static void queue_groups(oa_vulkan *v, const oa_gpu_dispatch *dispatch, VkPipeline pipeline) {
  oa_context *ctx = v->gpu.ctx;
  double group_work = (double)oa_max(dispatch->work, 100) * oa_gpu_threads_of(dispatch);
  int64_t piece = oa_min(v->adapter.properties.limits.maxComputeWorkGroupCount[0],
                         1 + (int64_t)(oa_gpu_work_per_submission(v) / group_work));
  const oa_profile_row *row = ctx->profile ? ctx->profile->launching : NULL;
  oa_gpu_command command = {.pipeline = pipeline,
                            .sharers = dispatch->sharable && dispatch->groups <= piece,
                            .row = row ? (int)(row - ctx->profile->rows) : OA_GPU_UNTIMED};
  memcpy(command.push.arguments, dispatch->arguments.data, dispatch->arguments.size);
  size_t room = dispatch->table.size + (command.sharers > 0 ? sizeof(oa_gpu_push[OA_GPU_SHARERS + 1]) : 0);
  oa_timeslice *slice = ctx->timeslice;
  for (int64_t first = 0; first < dispatch->groups; first += piece) {
    if (v->holds_tickets && first > 0) {
      ctx->timeslice = NULL;
    } else if (!ctx->frame.writing && !oa_may_go_on(ctx)) {
      break;
    }
    if (!oa_gpu_reserve(v, 0, room)) break;
    // A submission ends the phase, and in a pause others may have begun a new one.
    if (first == 0 || v->touched_count == 0 || ctx->timeslice) admit_declared(v);
    command.groups = (uint32_t)oa_min(piece, dispatch->groups - first);
    command.push.first_group = (int32_t)first;
    command.push.table = oa_gpu_stage_table(v, dispatch->table);
    join_or_enqueue(v, dispatch, &command, (double)oa_max(command.groups, SIMULTANEOUS_GROUPS) * group_work);
  }
  ctx->timeslice = slice;
}

void oa_gpu_run(oa_gpu *gpu, const oa_gpu_dispatch *dispatch) {
  oa_vulkan *v = (oa_vulkan *)gpu;
  oa_context *ctx = gpu->ctx;
  if (dispatch->arguments.size > OA_GPU_ARGUMENT_BYTES || dispatch->table.size > OA_GPU_TABLE_BYTES) {
    oa_fail(ctx, "a shader's arguments (%zu bytes) or table (%zu) are too large", dispatch->arguments.size,
            dispatch->table.size);
  }
  if (dispatch->groups > INT32_MAX)
    oa_fail(ctx, "%" PRId64 " workgroups are beyond Vulkan's limit of %d", dispatch->groups, INT32_MAX);
  if (dispatch->loops > gpu->loop_budget) {
    oa_fail(ctx,
            "this size needs up to %" PRId64
            " loop iterations in a shader, and the driver of %s has a limit of %" PRId64,
            dispatch->loops, gpu->device.name, gpu->loop_budget);
  }
  VkPipeline pipeline = oa_failed(ctx) || dispatch->groups == 0
                            ? VK_NULL_HANDLE
                            : oa_gpu_find_pipeline(v, dispatch, (oa_gpu_variant){is_in_place(v), false});
  if (pipeline) queue_groups(v, dispatch, pipeline);
  oa_gpu_clear_declared(v);
}

static oa_address fault_site(oa_gpu *gpu, const char *noun, const char *format) {
  oa_vulkan *v = (oa_vulkan *)gpu;
  const char *op = gpu->ctx->frame.op;
  int site = 0;
  while (site < v->fault_site_count &&
         (v->fault_sites[site].op != op || v->fault_sites[site].noun != noun || v->fault_sites[site].format != format))
    site++;
  if (!OA_CHECK(gpu->ctx, site < OA_GPU_FAULTS, "more than %d ops can report faults", OA_GPU_FAULTS)) return 0;
  if (site == v->fault_site_count) v->fault_site_count++;
  v->fault_sites[site].op = op;
  v->fault_sites[site].noun = noun;
  v->fault_sites[site].format = format;
  v->declared_roles |= OA_GPU_MAY_FAULT;
  return v->faults.address + (oa_address)site * sizeof(oa_gpu_fault_record);
}

oa_address oa_gpu_fault(oa_gpu *gpu, const char *format) { return fault_site(gpu, "", format); }
oa_address oa_gpu_bad_index(oa_gpu *gpu, const char *noun) { return fault_site(gpu, noun, " %d is outside [0, %d)"); }

oa_address oa_gpu_fault_flag(oa_gpu *gpu) {
  oa_vulkan *v = (oa_vulkan *)gpu;
  v->declared_roles |= OA_GPU_HEEDS_FAULTS;
  return v->fault_flag;
}

void oa_gpu_sync(oa_context *ctx, oa_device *device) {
  oa_vulkan *v = (oa_vulkan *)device;
  if (oa_failed(ctx)) return;
  oa_gpu_catch_up(v);
  if (!oa_gpu_check(ctx, v->failure, "waiting for the device")) return;
  oa_gpu_fault_record *records = (oa_gpu_fault_record *)v->faults.mapped;
  for (int site = 0; site < v->fault_site_count; site++) {
    if (!records[site].raised) continue;
    oa_gpu_drain(v); // of what others queued while sliced work paused, so that the flag is cleared before any more
    v->clears_flag = true;
    ctx->late_faults++;
    char text[200];
    uint64_t numbers = records[site].numbers;
    snprintf(text, sizeof text, v->fault_sites[site].format, (int32_t)numbers, (int32_t)(numbers >> 32));
    oa_fail(ctx, "an earlier %s failed on %s: %s%s", v->fault_sites[site].op, device->name, v->fault_sites[site].noun,
            text);
    records[site].raised = 0;
  }
}

void oa_gpu_queue_copy(oa_vulkan *v, const oa_gpu_buffer *source, const oa_gpu_buffer *target, VkBufferCopy region) {
  declare(v, source->address + region.srcOffset, source->address + region.srcOffset + region.size, false);
  declare(v, target->address + region.dstOffset, target->address + region.dstOffset + region.size, true);
  admit_declared(v);
  v->declared_count = 0;
  oa_gpu_enqueue(
      v, &(oa_gpu_command){.row = OA_GPU_UNTIMED, .source = source->handle, .target = target->handle, .region = region},
      (double)region.size);
}
