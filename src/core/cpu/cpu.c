#include "core/cpu/cpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/cpu/runtime.h"
#include "core/kernels/general.h"
#include "core/mapping.h"
#include "core/os/threads.h"

enum { CACHE_LIMIT = 1 << 30, MOST_DEFAULT_THREADS = 16 };

// general/table.c, as compiled for each variant.
extern oa_cpu_kernel *const oa_cpu_kernels_f32_baseline[];
extern oa_cpu_kernel *const oa_cpu_kernels_f32_avx2[];
extern oa_cpu_kernel *const oa_cpu_kernels_f32_avx512[];
extern oa_cpu_kernel *const oa_cpu_kernels_f64_baseline[];
extern oa_cpu_kernel *const oa_cpu_kernels_i64_baseline[];
extern oa_cpu_kernel *const oa_cpu_kernels_i32_avx2[];
extern oa_cpu_kernel *const oa_cpu_kernels_i64_avx2[];

typedef struct {
  const char *name;
  oa_cpu_kernel *const *kernels;
  bool supported;
} instruction_set;

// The widest that the processor has, up to the one that OA_CPU names.
static instruction_set choose_instruction_set(void) {
  const instruction_set sets[] = {
    {"baseline", oa_cpu_kernels_f32_baseline, true},
#if defined(OA_HAS_avx2)
    {"avx2", oa_cpu_kernels_f32_avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
#endif
#if defined(OA_HAS_avx512)
    {"avx512", oa_cpu_kernels_f32_avx512,
     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")},
#endif
  };
  const char *limit = getenv("OA_CPU");
  int chosen = 0;
  while (chosen + 1 < OA_COUNT(sets) && sets[chosen + 1].supported) {
    if (limit && strcmp(limit, sets[chosen].name) == 0) break;
    chosen++;
  }
  return sets[chosen];
}

static int default_thread_count(void) {
  const char *setting = getenv("OA_THREADS");
  long requested = setting ? strtol(setting, NULL, 10) : 0;
  if (requested > 0) return (int)oa_min(requested, OA_MOST_THREADS);
  return (int)oa_min(oa_os_processor_count(), MOST_DEFAULT_THREADS);
}

int oa_cpu_thread_count(const oa_context *ctx) { return ((const oa_cpu *)ctx->cpu)->thread_count; }

void oa_cpu_set_thread_count(oa_context *ctx, int64_t count) {
  if (!OA_CHECK(ctx, count >= 1 && count <= OA_MOST_THREADS, "%" PRId64 " is outside [1, %d]", count,
                OA_MOST_THREADS)) {
    return;
  }
  oa_cpu *cpu = (oa_cpu *)ctx->cpu;
  oa_threads_free(cpu->threads);
  cpu->threads = NULL;
  cpu->thread_count = (int)count;
}

static int list(oa_context *ctx, oa_device_info *infos, int capacity) {
  if (capacity < 1) return 0;
  int threads = oa_cpu_thread_count(ctx);
  snprintf(infos->name, sizeof infos->name, "cpu");
  snprintf(infos->description, sizeof infos->description, "%d thread%s, %s kernels", threads, threads == 1 ? "" : "s",
           choose_instruction_set().name);
  return 1;
}

static oa_device *open_device(oa_context *ctx, int index) {
  if (index > 0) return oa_fail(ctx, "unknown device 'cpu:%d'; there is only 'cpu'", index);
  oa_cpu *cpu = oa_allocate(ctx, sizeof *cpu);
  if (!cpu) return NULL;
  *cpu = (oa_cpu){
      .device = {.backend = &oa_cpu_backend,
                 .preferred = true,
                 .name = "cpu",
                 .largest_allocation = SIZE_MAX,
                 .has_64_bit_dtypes = true,
                 .pool.cache_limit = CACHE_LIMIT},
      .ctx = ctx,
      .f32_kernels = choose_instruction_set().kernels,
      .thread_count = default_thread_count(),
  };
  return &cpu->device;
}

static void close_device(oa_device *device) {
  oa_cpu *cpu = (oa_cpu *)device;
  oa_threads_free(cpu->threads);
  oa_cpu_free_scratch(cpu->ctx, &cpu->scratch);
  free(cpu);
}

static void *allocate(oa_device *device, size_t bytes) {
  return oa_host_allocate(device->ctx, bytes, OA_CPU_ALIGNMENT);
}

static void free_memory(oa_device *device, void *memory, size_t bytes) { oa_host_free(device->ctx, memory, bytes); }

static void upload(oa_context *ctx, oa_storage *storage, size_t offset, const void *bytes, size_t size) {
  (void)ctx;
  memcpy((char *)storage->memory + offset, bytes, size);
}

static void download(oa_context *ctx, const oa_storage *storage, size_t offset, void *bytes, size_t size) {
  if (oa_check_mapping(ctx, storage)) memcpy(bytes, (const char *)storage->memory + offset, size);
}

#if defined(OA_HAS_i32_avx2)
// Whether computing in i32 gives what i64 would. Arithmetic wraps alike in both, so the operands and the constants need
// only fit. A sum that is written as a float must not wrap.
static bool fits_i32(const oa_launch *launch) {
  const bool maps = launch->kernel == oa_kernel_map;
  for (int i = 0; i < launch->inputs.count; i++) {
    if (launch->inputs.items[i] && launch->inputs.items[i]->dtype == OA_I64) return false;
  }
  for (int i = 0; i < launch->outputs.count; i++) {
    const oa_matrix *out = launch->outputs.items[i];
    if (out && (out->dtype == OA_I64 || (oa_is_float(out->dtype) && !maps))) return false;
  }
  for (int i = 0; maps && i < OA_MAP_INPUTS; i++) {
    oa_value constant = ((const oa_map_params *)launch->params.data)->constants[i];
    if (oa_is_number(constant) && !(constant.number >= INT32_MIN && constant.number <= INT32_MAX)) return false;
  }
  return true;
}
#endif

// Loading integers as f32 is the whole of such a cast.
static bool casts_to_f32(const oa_launch *launch) {
  return launch->kernel == oa_kernel_map && ((const oa_map_params *)launch->params.data)->formula == oa_formula_copy &&
         launch->outputs.items[0]->dtype == OA_F32;
}

static oa_cpu_kernel *const *kernels_for(const oa_cpu *cpu, const oa_launch *launch) {
  oa_dtype dtype = oa_compute_dtype(launch);
  if (!oa_is_float(dtype) && casts_to_f32(launch)) dtype = OA_F32;
  if (oa_is_float(dtype)) return dtype == OA_F64 ? oa_cpu_kernels_f64_baseline : cpu->f32_kernels;
#if defined(OA_HAS_i32_avx2)
  if (cpu->f32_kernels != oa_cpu_kernels_f32_baseline)
    return fits_i32(launch) ? oa_cpu_kernels_i32_avx2 : oa_cpu_kernels_i64_avx2;
#endif
  return oa_cpu_kernels_i64_baseline;
}

static void launch_kernel(oa_context *ctx, oa_device *device, const oa_launch *launch) {
  oa_cpu *cpu = (oa_cpu *)device;
  kernels_for(cpu, launch)[launch->kernel](cpu, launch);
  cpu->scratch.shared_in_use = false;
  if (!atomic_load_explicit(&cpu->faulted, memory_order_relaxed)) return;
  oa_fail(ctx, "%s", cpu->fault);
  atomic_store(&cpu->faulted, false);
}

static void sync_device(oa_context *ctx, oa_device *device) { (void)ctx, (void)device; }

const oa_backend oa_cpu_backend = {
    .name = "cpu",
    .list = list,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .trim = oa_cpu_trim_scratch,
    .upload = upload,
    .download = download,
    .launch = launch_kernel,
    .sync = sync_device,
};
