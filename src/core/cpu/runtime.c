#include "core/cpu/runtime.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void *reserve(oa_cpu *cpu, oa_cpu_buffer *buffer, size_t bytes) {
  if (buffer->memory && bytes <= buffer->size) return buffer->memory;
  free(buffer->memory);
  buffer->size = (bytes / OA_CPU_ALIGNMENT + 1) * OA_CPU_ALIGNMENT;
  buffer->memory = aligned_alloc(OA_CPU_ALIGNMENT, buffer->size);
  return buffer->memory ? buffer->memory : oa_fail_memory(cpu->ctx, bytes, cpu->device.name);
}

void *oa_cpu_shared_scratch(oa_cpu *cpu, size_t bytes) { return reserve(cpu, &cpu->shared_scratch, bytes); }

typedef struct {
  oa_cpu_task *task;
  const void *job;
  int64_t count, grain;
  char *scratch;
  size_t scratch_bytes;
} ranges;

static void run_range(void *job, int64_t chunk, int thread) {
  const ranges *all = job;
  int64_t first = chunk * all->grain;
  all->task(all->job, first, oa_min(first + all->grain, all->count),
            all->scratch + all->scratch_bytes * (size_t)thread);
}

void oa_cpu_for(oa_cpu *cpu, int64_t count, int64_t grain, size_t scratch_bytes, oa_cpu_task *task, const void *job) {
  if (oa_failed(cpu->ctx) || count == 0) return;
  int64_t chunks = count <= grain ? 1 : oa_divide_up(count, grain);
  bool parallel = chunks > 1 && chunks <= UINT32_MAX && cpu->thread_count > 1;
  if (parallel && !cpu->threads) cpu->threads = oa_threads_new(cpu->thread_count);
  parallel = parallel && cpu->threads;
  scratch_bytes = (size_t)oa_round_up((int64_t)scratch_bytes, OA_CPU_ALIGNMENT);
  char *scratch = reserve(cpu, &cpu->private_scratch, scratch_bytes * (size_t)(parallel ? cpu->thread_count : 1));
  if (!scratch) return;
  ranges all = {task, job, count, grain, scratch, scratch_bytes};
  if (parallel) {
    oa_threads_run(cpu->threads, (uint32_t)chunks, run_range, &all);
  } else {
    for (int64_t chunk = 0; chunk < chunks; chunk++) run_range(&all, chunk, 0);
  }
}

void oa_cpu_fault(oa_cpu *cpu, const char *format, ...) {
  if (atomic_exchange(&cpu->faulted, true)) return;
  va_list values;
  va_start(values, format);
  vsnprintf(cpu->fault, sizeof cpu->fault, format, values);
  va_end(values);
}

void oa_cpu_bad_index(oa_cpu *cpu, const char *noun, int64_t index, int64_t limit) {
  oa_cpu_fault(cpu, "%s %" PRId64 " is outside [0, %" PRId64 ")", noun, index, limit);
}
