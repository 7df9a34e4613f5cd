// What the Vulkan device offers its kernel launchers (gpu/kernels/). The shaders' side is shaders/common.glsl.
#ifndef OA_GPU_DISPATCH_H
#define OA_GPU_DISPATCH_H

#include "core/device.h"
#include "gpu/shader.h"
#include "gpu/shared.h"

enum { OA_GPU_CONSTANTS = 32, OA_GPU_ARGUMENT_BYTES = 112, OA_GPU_TABLE_BYTES = 16384 };

// The sizes of one product of cooperative matrices, [m, k] by [k, n], from f16 into f32. Each is 8 or 16.
typedef struct {
  int m, n, k;
} oa_gpu_tile;

// The first member of the whole device, which gpu/vulkan.h keeps to the runtime.
typedef struct {
  oa_device device;
  oa_context *ctx;
  int subgroup_size;           // 1 where shaders must not rely on subgroups
  oa_gpu_tile tile;            // all 0 without tensor cores
  int cores;                   // NVIDIA's multiprocessors or AMD's compute units; each runs a few workgroups at once
  int registers;               // the 32-bit values that an invocation can hold before they spill
  int shared_bytes;            // that a workgroup may have: 32 KiB or more
  bool keeps_subnormal_halves; // unpackHalf2x16 is exact
  int64_t loop_budget;         // iterations that one invocation may run, over all its loops
} oa_gpu;

typedef void oa_gpu_kernel(oa_gpu *gpu, const oa_launch *launch);

#define OA_GENERAL_KERNEL(name) oa_gpu_kernel oa_gpu_##name;
#define OA_FLOAT_KERNEL(name) oa_gpu_kernel oa_gpu_##name;
#define OA_CPU_KERNEL(name)
#include "core/kernels/kernels.def"

typedef uint64_t oa_address;

// The address of the first element, or 0 for NULL, for the next dispatch only. These are the only source of
// addresses, which is how the device knows where it needs barriers. Writing includes reading.
oa_address oa_gpu_reads(oa_gpu *gpu, const oa_matrix *m);
oa_address oa_gpu_writes(oa_gpu *gpu, const oa_matrix *m);

// Where a shader's `report_fault(value, limit)` goes. The next wait then fails with `format`, a literal that prints
// up to those two ints.
oa_address oa_gpu_fault(oa_gpu *gpu, const char *format);
// The same for an index and its limit.
oa_address oa_gpu_bad_index(oa_gpu *gpu, const char *noun);
// An int that is not 0 from a fault until the wait that reports it.
oa_address oa_gpu_fault_flag(oa_gpu *gpu);

// `count` ints that are 0, for the next dispatch, which must leave them 0. Once begun, that dispatch is neither stopped
// nor paused.
enum { OA_GPU_TICKETS = 1 << 14 }; // the most that one dispatch may take
oa_address oa_gpu_tickets(oa_gpu *gpu, int64_t count);

typedef struct {
  const oa_gpu_shader *shader;
  int64_t groups;
  int threads;                          // per group; 0 stands for OA_GPU_THREADS. A multiple of 64, or of the subgroup
  uint32_t constants[OA_GPU_CONSTANTS]; // CONSTANT(0) and up; each combination is a pipeline, so use few
  oa_params arguments;                  // laid out as the shader's Arguments: addresses first, then 4-byte members
  oa_params table;                      // optional: what does not fit the arguments, as a struct of gpu/shared.h
  int64_t loops;                        // an upper bound on one invocation's loop iterations, if they may be many
  int64_t work;                         // roughly one invocation's operations, if more than a hundred
  bool sharable; // the shader has SHARABLE_ARGUMENTS, so independent launches of it may go as one dispatch
} oa_gpu_dispatch;

// Queues the groups, in as many pieces as the device's limits and its watchdog need.
void oa_gpu_run(oa_gpu *gpu, const oa_gpu_dispatch *dispatch);

// Memory for the rest of this launch. NULL, with an error, when it runs out; the functions here accept that.
static inline oa_matrix *oa_gpu_temporary(oa_gpu *gpu, oa_dtype dtype, int64_t count) {
  return oa_new(gpu->ctx, dtype, OA_SHAPE(count));
}

// Two kernels that serve as steps of others, on f32. The second adds up `pieces`, a dense stack of results like `out`.
void oa_gpu_copy(oa_gpu *gpu, oa_matrix *out, oa_matrix *source);
void oa_gpu_sum_pieces(oa_gpu *gpu, oa_matrix *out, const oa_matrix *pieces);

// Whether four f32 elements from the first one on can be loaded at once.
static inline bool oa_gpu_aligned(const oa_matrix *m) { return !m || m->offset % 4 == 0; }

static inline int64_t oa_gpu_groups(int64_t threads) { return oa_divide_up(threads, OA_GPU_THREADS); }

// The smallest power of two that reaches `wanted`, up to `most`.
static inline int oa_gpu_team(int64_t wanted, int most) {
  int team = 1;
  while (team < wanted && team < most) team *= 2;
  return team;
}

// The team for shaders/rows.glsl. One that fits a subgroup needs no barrier, so only long rows get more than 32.
static inline int oa_gpu_row_team(int64_t length) {
  return length > 1024 ? oa_gpu_team(length / 16, OA_GPU_THREADS) : oa_gpu_team(length / 2, 32);
}

#endif
