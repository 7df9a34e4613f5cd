#include "core/cpu/runtime.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/slice.h"

// Of the time left in a slice, what one wave of chunks should take at most: their costs vary.
static const double WAVE_SHARE = 0.5;

static void release(oa_context *ctx, oa_cpu_buffer *buffer) {
  oa_return_memory(ctx, buffer->memory, buffer->size);
  buffer->memory = NULL;
}

static void *reserve(oa_cpu *cpu, oa_cpu_buffer *buffer, size_t bytes) {
  if (buffer->memory && bytes <= buffer->size) return buffer->memory;
  release(cpu->ctx, buffer);
  buffer->size = (bytes / OA_CPU_ALIGNMENT + 1) * OA_CPU_ALIGNMENT;
  return buffer->memory = oa_take_memory(cpu->ctx, buffer->size, OA_CPU_ALIGNMENT);
}

static oa_cpu_scratch *scratch_of(oa_cpu *cpu) {
  return cpu->ctx->slice ? oa_slice_scratch(cpu->ctx->slice) : &cpu->scratch;
}

void *oa_cpu_shared_scratch(oa_cpu *cpu, size_t bytes) {
  oa_cpu_scratch *scratch = scratch_of(cpu);
  scratch->shared_in_use = true;
  return reserve(cpu, &scratch->shared, bytes);
}

void oa_cpu_free_scratch(oa_context *ctx, oa_cpu_scratch *scratch) {
  release(ctx, &scratch->per_thread);
  release(ctx, &scratch->shared);
}

// Nothing allocates while the threads use their own.
void oa_cpu_trim_scratch(oa_device *device) {
  oa_cpu *cpu = (oa_cpu *)device;
  release(cpu->ctx, &cpu->scratch.per_thread);
  if (!cpu->scratch.shared_in_use) release(cpu->ctx, &cpu->scratch.shared);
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

// Times each wave to size the next, and pauses between two when not even one chunk for each thread would fit.
static void run_ranges_in_waves(oa_cpu *cpu, ranges *all, int threads) {
  int64_t chunks = all->chunk_count, rounds = 1;
  double round_seconds = 0;
  while (all->first_chunk < chunks && !atomic_load(&all->stop_reason) && !atomic_load(&cpu->faulted)) {
    double left = oa_slice_make_time(cpu->ctx, round_seconds);
    if (threads != cpu->thread_count) threads = 1; // the scratch memory was sized before that changed
    if (round_seconds > 0) rounds = (int64_t)fmax(1, fmin(8 * (double)rounds, WAVE_SHARE * left / round_seconds));
    all->chunk_count = oa_min(rounds * threads, chunks - all->first_chunk);
    double start = oa_clock();
    run_ranges(cpu, all, threads);
    round_seconds = (oa_clock() - start) / (double)rounds;
    all->first_chunk += all->chunk_count;
  }
}

void oa_cpu_for(oa_cpu *cpu, int64_t count, int64_t grain, size_t scratch_bytes, oa_cpu_task *task, const void *job) {
  oa_context *ctx = cpu->ctx;
  if (oa_failed(ctx) || count == 0) return;
  int64_t chunks = count <= grain ? 1 : oa_divide_up(count, grain);
  int threads = chunks > 1 ? cpu->thread_count : 1;
  scratch_bytes = (size_t)oa_round_up((int64_t)scratch_bytes, OA_CPU_ALIGNMENT);
  char *scratch = reserve(cpu, &scratch_of(cpu)->per_thread, scratch_bytes * (size_t)threads);
  if (!scratch) return;
  const oa_host *stopper = ctx->host.should_stop && !ctx->frame.writing ? &ctx->host : NULL;
  ranges all = {task, job, count, grain, scratch, scratch_bytes, stopper, .chunk_count = chunks};
  (ctx->slice ? run_ranges_in_waves : run_ranges)(cpu, &all, threads);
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
