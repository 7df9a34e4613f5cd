// The state of an open Vulkan device, shared by the files of the runtime.
#ifndef OA_GPU_VULKAN_H
#define OA_GPU_VULKAN_H

#include <stdio.h>
#include <volk.h>

#include "gpu/dispatch.h"

enum { OA_GPU_BATCHES = 16, OA_GPU_COMMANDS = 64, OA_GPU_ACCESSES = 32, OA_GPU_FAULTS = 256, OA_GPU_BUCKETS = 256 };

// Switches for tests, from OA_VULKAN_TEST; docs/internals/testing.md lists them. A number of 0 is no limit.
typedef struct {
  long reverse, no_barriers, no_subgroups, groups, allocation, memory, work, lose, cores, registers, no_bytes, staged,
      dry, code;
} oa_gpu_switches;

// What a physical device offers.
typedef struct {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  char driver[128];
  uint32_t queue_family;
  int timestamp_bits; // 0 if the queue has no clock
  bool is_unified;    // the device works in the host's RAM
  bool is_subset;     // of Vulkan, as MoltenVK is
  bool has_bytes;     // 8-bit storage
  bool describes_pipelines;
  VkDeviceSize largest_allocation, capacity; // in bytes; the second is for all matrices
  const char *lacks;                         // the first requirement that it does not meet, or NULL
  int subgroup_size;                         // 1 if it can be neither known nor fixed
  bool sets_subgroups;                       // pipelines must ask for that size
  bool cuts_long_loops;                      // as older software drivers silently do
  bool keeps_subnormal_halves;
  oa_gpu_tile tile;
  int cores, registers;
} oa_gpu_adapter;

typedef struct {
  VkBuffer handle;
  VkDeviceMemory memory;
  VkDeviceSize size;
  oa_address address;
  VkMemoryPropertyFlags kind;
  uint32_t heap;
  char *mapped; // or NULL
} oa_gpu_buffer;

// A stretch of a large buffer, in use or free. A storage's `memory` points to one.
typedef struct oa_gpu_span {
  oa_gpu_buffer *buffer;
  VkDeviceSize offset, size;
  bool used;
  struct oa_gpu_span *before, *after; // the spans of a buffer are neighbours in this list, in order
} oa_gpu_span;

typedef struct {
  oa_address first, end;
  bool written;
} oa_gpu_access;

// What every shader receives; shaders/common.glsl declares the same.
typedef struct {
  oa_address table;
  int32_t first_group, unused;
  char arguments[OA_GPU_ARGUMENT_BYTES];
} oa_gpu_push;

// The ways in which the runtime itself specializes a shader: IN_PLACE and SHARED in shaders/common.glsl.
typedef struct {
  bool in_place, shared;
} oa_gpu_variant;

enum { OA_GPU_SHARERS = 3, OA_GPU_UNTIMED = -1 };

// A dispatch or, without a pipeline, a copy.
typedef struct {
  VkPipeline pipeline, shared_pipeline; // the second replaces the first once other launches have joined it
  uint32_t groups;
  int sharers; // the launches in it, if others may join; else 0
  int row;     // of the profile, or OA_GPU_UNTIMED
  oa_gpu_push push;
  VkBuffer source, target;
  VkBufferCopy region;
} oa_gpu_command;

typedef struct {
  VkCommandPool pool;
  VkCommandBuffer commands;
  VkFence finished;
  bool in_flight;
  int stamps, rows[1 + OA_GPU_COMMANDS]; // for each timestamp, the profile's row for the command before it
} oa_gpu_batch;

typedef struct oa_gpu_fault_record oa_gpu_fault_record;

// Commands of these two kinds never share a phase, so that the second kind sees the faults queued before it and no
// others.
typedef enum { OA_GPU_MAY_FAULT = 1, OA_GPU_HEEDS_FAULTS = 2 } oa_gpu_fault_role;

typedef struct oa_gpu_pipeline oa_gpu_pipeline;

typedef struct {
  oa_gpu gpu;
  oa_gpu_switches switches;
  VkInstance instance;
  oa_gpu_adapter adapter;
  VkDevice handle;
  struct VolkDeviceTable vk;
  VkQueue queue;
  VkQueryPool timestamps;
  FILE *report;
  VkResult failure; // sticks: after a lost device nothing more is queued

  oa_gpu_span *spans;
  VkDeviceSize reserved, taken[VK_MAX_MEMORY_HEAPS]; // for matrices, and for anything from each heap

  VkPipelineLayout layout;
  oa_gpu_pipeline *pipelines[OA_GPU_BUCKETS];

  oa_gpu_buffer staging, tables, notes, readback, faults, receipts;
  struct {
    const char *op, *noun, *format;
  } fault_sites[OA_GPU_FAULTS];
  int fault_site_count;
  oa_address fault_flag; // the first int of `notes`
  int64_t tickets_taken; // of the ring that follows the flag
  bool holds_tickets;    // the next dispatch does
  bool clears_flag;      // the next batch does so first

  // The batch being recorded.
  oa_gpu_batch batches[OA_GPU_BATCHES];
  int current;
  bool batch_is_open;
  size_t staged, tabled;
  int command_count;
  double work;
  long submissions;

  // A phase is the commands between two barriers, which may run in any order.
  oa_gpu_command phase[OA_GPU_COMMANDS];
  int phase_length;
  oa_gpu_access declared[OA_GPU_ACCESSES], touched[8 * OA_GPU_ACCESSES];
  int declared_count, touched_count;
  int declared_roles, touched_roles; // of oa_gpu_fault_role
} oa_vulkan;

// instance.c. `oa_gpu_instance` is NULL, with an error if there is a context, when Vulkan cannot start.
VkInstance oa_gpu_instance(oa_context *ctx);
void oa_gpu_destroy_instance(VkInstance instance);
enum { OA_GPU_ADAPTERS = 16 };
int oa_gpu_adapters(VkInstance instance, oa_gpu_adapter adapters[OA_GPU_ADAPTERS]);
bool oa_gpu_create_device(oa_vulkan *v);
// Whether the result is a success; otherwise it fails the context.
bool oa_gpu_check(oa_context *ctx, VkResult result, const char *doing);

// adapter.c. Fills in all but the handle. Returns the first requirement that the device does not meet, or NULL.
const char *oa_gpu_examine(VkInstance instance, oa_gpu_adapter *adapter);

// memory.c. All but the first kind are mapped, and so is that in unified memory.
typedef enum { OA_DEVICE_LOCAL, OA_HOST_WRITES, OA_HOST_READS, OA_DEVICE_READS } oa_gpu_placement;
VkResult oa_gpu_create_buffer(oa_vulkan *v, oa_gpu_buffer *buffer, VkDeviceSize size, oa_gpu_placement placement);
void oa_gpu_destroy_buffer(oa_vulkan *v, oa_gpu_buffer *buffer);
void *oa_gpu_allocate(oa_device *device, size_t bytes);
void oa_gpu_free(oa_device *device, void *memory, size_t bytes);
void oa_gpu_destroy_spans(oa_vulkan *v);

// pipelines.c
bool oa_gpu_create_layout(oa_vulkan *v);
VkPipeline oa_gpu_find_pipeline(oa_vulkan *v, const oa_gpu_dispatch *dispatch, oa_gpu_variant variant);
static inline int oa_gpu_threads_of(const oa_gpu_dispatch *dispatch) {
  return dispatch->threads ? dispatch->threads : OA_GPU_THREADS;
}
void oa_gpu_destroy_pipelines(oa_vulkan *v);

// specialize.c. Copies the shader into `words`, with only the formulas that it applies. Returns the bytes used, or 0
// after an error.
size_t oa_gpu_specialize(oa_context *ctx, uint32_t *words, const oa_gpu_shader *shader, const uint32_t *constants);

// bytes.c. Cuts 8-bit types out of a shader of `size` bytes. Returns the new size, or 0 with an error.
size_t oa_gpu_cut_bytes(oa_context *ctx, uint32_t *words, size_t size);

// report.c
bool oa_gpu_open_report(oa_vulkan *v);
void oa_gpu_report_device(const oa_vulkan *v);
void oa_gpu_report_pipeline(const oa_vulkan *v, const oa_gpu_dispatch *dispatch, oa_gpu_variant variant,
                            VkPipeline pipeline);

// timestamps.c. A batch is timed if it is begun during a profile; it then has stamps.
VkResult oa_gpu_create_timestamps(oa_vulkan *v);
void oa_gpu_begin_timing(oa_vulkan *v, oa_gpu_batch *batch);
void oa_gpu_stamp(oa_vulkan *v, oa_gpu_batch *batch, int row);
VkResult oa_gpu_collect_times(oa_vulkan *v, const oa_gpu_batch *batch);

// queue.c
bool oa_gpu_create_queue(oa_vulkan *v);
void oa_gpu_destroy_queue(oa_vulkan *v);
// Makes sure that a batch is being recorded and has that much room, or fails.
bool oa_gpu_reserve(oa_vulkan *v, size_t staging_bytes, size_t table_bytes);
// Both copy into reserved room: the first gives the offset in `staging`, the second the address on the device.
VkDeviceSize oa_gpu_stage(oa_vulkan *v, const void *bytes, size_t size);
oa_address oa_gpu_stage_table(oa_vulkan *v, oa_params table);
// Adds a command to the phase, and submits the batch if it is then large enough.
void oa_gpu_enqueue(oa_vulkan *v, const oa_gpu_command *command, double work);
// Makes a launch part of a sharable command of the phase, which has the same pipeline. It takes a list of table room.
void oa_gpu_join(oa_vulkan *v, oa_gpu_command *command, const oa_gpu_command *joiner, double work);
// Ends the phase.
void oa_gpu_barrier(oa_vulkan *v);
void oa_gpu_record_barrier(oa_vulkan *v, bool for_host);
// Whether all that was ever queued has been done. It does not wait.
bool oa_gpu_is_idle(oa_vulkan *v);
// Submits and waits for everything. A failure is left in `v->failure`.
void oa_gpu_drain(oa_vulkan *v);
// The same, except that sliced work pauses instead of waiting.
void oa_gpu_catch_up(oa_vulkan *v);
double oa_gpu_work_per_submission(const oa_vulkan *v);
enum { OA_GPU_TICKET_RING = 4 * OA_GPU_TICKETS };
enum { OA_GPU_STAGING_BYTES = 1 << 20, OA_GPU_READBACK_BYTES = 4 << 20 };

// dispatch.c. Queues a copy after what it depends on. A batch is being recorded.
void oa_gpu_queue_copy(oa_vulkan *v, const oa_gpu_buffer *source, const oa_gpu_buffer *target, VkBufferCopy region);
// Forgets what was declared for a dispatch.
static inline void oa_gpu_clear_declared(oa_vulkan *v) {
  v->declared_count = v->declared_roles = 0;
  v->holds_tickets = false;
}
void oa_gpu_sync(oa_context *ctx, oa_device *device);

// transfers.c
void oa_gpu_upload(oa_context *ctx, oa_storage *storage, size_t offset, const void *bytes, size_t size);
void oa_gpu_download(oa_context *ctx, const oa_storage *storage, size_t offset, void *bytes, size_t size);

#endif
