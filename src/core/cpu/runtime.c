#include "core/cpu/runtime.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static void *reserve(oa_cpu *cpu, oa_cpu_buffer *buffer, size_t bytes) {
  if (buffer->memory && bytes <= buffer->size) return buffer->memory;
  oa_return_memory(cpu->ctx, buffer->memory, buffer->size);
  buffer->size = (bytes / OA_CPU_ALIGNMENT + 1) * OA_CPU_ALIGNMENT;
  return buffer->memory = oa_take_memory(cpu->ctx, buffer->size, OA_CPU_ALIGNMENT);
}

void *oa_cpu_shared_scratch(oa_cpu *cpu, size_t bytes) { return reserve(cpu, &cpu->scratch.shared, bytes); }

void oa_cpu_free_scratch(oa_context *ctx, oa_cpu_scratch *scratch) {
  oa_return_memory(ctx, scratch->per_thread.memory, scratch->per_thread.size);
  oa_return_memory(ctx, scratch->shared.memory, scratch->shared.size);
}

typedef struct {
  oa_cpu_task *task;
  const void *job;
  int64_t count, grain;
  char *scratch;
  size_t scratch_bytes;
  const oa_host *stopper; // NULL if the job must run to its end
  _Atomic(const char *) stop_reason;
  int64_t first_chunk, chunk_count; // what runs now
  _Atomic int64_t claimed;          // of those, by the host's threads
} ranges;

static void run_range(void *job, int64_t chunk, int thread) {
  ranges *all = job;
  if (all->stopper) {
    if (atomic_load_explicit(&all->stop_reason, memory_order_relaxed)) return;
    const char *reason = thread == 0 ? all->stopper->should_stop(all->stopper->data) : NULL;
    if (reason) {
      atomic_store(&all->stop_reason, reason);
      return;
    }
  }
  int64_t first = (all->first_chunk + chunk) * all->grain;
  all->task(all->job, first, oa_min(first + all->grain, all->count),
            all->scratch + all->scratch_bytes * (size_t)thread);
}

static void claim_ranges(void *job, int thread) {
  ranges *all = job;
  for (int64_t chunk; (chunk = atomic_fetch_add(&all->claimed, 1)) < all->chunk_count;) run_range(all, chunk, thread);
}

static void run_ranges(oa_cpu *cpu, ranges *all, int threads) {
  const oa_host *host = &cpu->ctx->host;
  threads = (int)oa_min(threads, all->chunk_count);
  if (threads > 1 && host->parallel_for) {
    atomic_store(&all->claimed, 0);
    host->parallel_for(host->data, threads, claim_ranges, all);
    return;
  }
  if (threads > 1 && !cpu->threads) cpu->threads = oa_threads_new(cpu->thread_count);
  if (threads > 1 && cpu->threads && all->chunk_count <= UINT32_MAX) {
    oa_threads_run(cpu->threads, (uint32_t)all->chunk_count, run_range, all);
    return;
  }
  for (int64_t chunk = 0; chunk < all->chunk_count; chunk++) run_range(all, chunk, 0);
}

void oa_cpu_for(oa_cpu *cpu, int64_t count, int64_t grain, size_t scratch_bytes, oa_cpu_task *task, const void *job) {
  oa_context *ctx = cpu->ctx;
  if (oa_failed(ctx) || count == 0) return;
  int64_t chunks = count <= grain ? 1 : oa_divide_up(count, grain);
  int threads = chunks > 1 ? cpu->thread_count : 1;
  scratch_bytes = (size_t)oa_round_up((int64_t)scratch_bytes, OA_CPU_ALIGNMENT);
  char *scratch = reserve(cpu, &cpu->scratch.per_thread, scratch_bytes * (size_t)threads);
  if (!scratch) return;
  const oa_host *stopper = ctx->host.should_stop && !ctx->frame.writing ? &ctx->host : NULL;
  ranges all = {task, job, count, grain, scratch, scratch_bytes, stopper, .chunk_count = chunks};
  run_ranges(cpu, &all, threads);
  const char *reason = atomic_load_explicit(&all.stop_reason, memory_order_relaxed);
  if (reason) oa_fail_stopped(ctx, reason);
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
