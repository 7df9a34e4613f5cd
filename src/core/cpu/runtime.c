#include "core/cpu/runtime.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/float_mode.h"
#include "core/timeslice.h"

// Of the time left in a slice, what one wave of chunks should take at most: their costs vary.
static const double WAVE_SHARE = 0.5;

static void release(oa_context *ctx, oa_cpu_buffer *buffer) {
  oa_return_memory(ctx, buffer->memory, buffer->size);
  buffer->memory = NULL;
}

static void *reserve(oa_cpu *cpu, oa_cpu_buffer *buffer, uint64_t bytes) {
  if (buffer->memory && bytes <= buffer->size) return buffer->memory;
  if (bytes > SIZE_MAX / 2) return oa_fail_memory(cpu->ctx, SIZE_MAX, "cpu"); // with addresses of 32 bits
  release(cpu->ctx, buffer);
  buffer->size = (bytes / OA_CPU_ALIGNMENT + 1) * OA_CPU_ALIGNMENT;
  return buffer->memory = oa_take_memory(cpu->ctx, buffer->size, OA_CPU_ALIGNMENT);
}

static void free_slot(oa_context *ctx, void *scratch) { oa_cpu_free_scratch(ctx, scratch); }

// A timeslice has its own, since other ops run while it is paused.
static oa_cpu_scratch *scratch_of(oa_cpu *cpu) {
  _Static_assert(sizeof(oa_cpu_scratch) <= OA_TIMESLICE_SLOT_BYTES, "the scratch fits a timeslice's slot");
  return cpu->ctx->timeslice ? oa_timeslice_slot(cpu->ctx->timeslice, free_slot) : &cpu->scratch;
}

void *oa_cpu_shared_scratch(oa_cpu *cpu, uint64_t bytes) {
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

// What changes with every range. On a line of its own, it does not take the rest out of the other cores' caches.
typedef struct {
  _Alignas(OA_CPU_ALIGNMENT) atomic_bool asking; // one of the threads is asking the host
  _Atomic int64_t claimed;                       // the chunks that the host's threads have taken
} turns;

typedef struct {
  oa_cpu_task *task;
  const void *job;
  int64_t count, grain;
  char *scratch;
  size_t scratch_bytes;
  oa_cpu *cpu;
  const oa_host *stopper; // NULL if the job must run to its end
  _Atomic(const char *) stop_reason;
  bool alone;                       // the caller has no helpers
  bool pausable;                    // a range of this wave has had the chance to pause
  int64_t first_chunk, chunk_count; // what runs now
  turns *turns;                     // absent for a single range
} ranges;

// Whose range this thread has begun last. It is read only from within that range's task.
static _Thread_local ranges *in_hand;

// A function of its own, since a slice may be resumed on another thread, where the variable has another address.
static __attribute__((noinline)) void take_in_hand(ranges *all) { in_hand = all; }

static inline bool is_stopped(ranges *all) { return atomic_load_explicit(&all->stop_reason, memory_order_relaxed); }

// A thread that finds another asking does not wait for the answer, but gets it next time.
static inline void ask_host(ranges *all) {
  if (!all->stopper || is_stopped(all)) return;
  if (!all->alone && atomic_exchange(&all->turns->asking, true)) return;
  const char *reason = all->stopper->should_stop(all->stopper->data);
  if (reason) atomic_store(&all->stop_reason, reason);
  if (!all->alone) atomic_store_explicit(&all->turns->asking, false, memory_order_release);
}

bool oa_cpu_may_go_on(void) {
  ranges *all = in_hand;
  oa_context *ctx = all->cpu->ctx;
  // Other ops run during a pause. They may need the pool, and must not meet this launch's fault.
  if (all->alone && oa_timeslice_may_pause(ctx) && !is_stopped(all) && !atomic_load(&all->cpu->faulted)) {
    all->pausable = true;
    oa_timeslice_make_time(ctx, 0);
    take_in_hand(all);
  }
  ask_host(all);
  return !is_stopped(all);
}

void oa_cpu_clear(void *memory, size_t bytes) {
  enum { PIECE = 4 * OA_STRETCH };
  for (int64_t at = 0; at < (int64_t)bytes && oa_cpu_reaches(at); at += PIECE)
    memset((char *)memory + at, 0, (size_t)oa_min(PIECE, (int64_t)bytes - at));
}

static inline void run_range(void *job, int64_t chunk, int thread) {
  ranges *all = job;
  if (thread == 0) ask_host(all);
  if (is_stopped(all)) return;
  take_in_hand(all);
  int64_t first = (all->first_chunk + chunk) * all->grain;
  all->task(all->job, first, oa_min(first + all->grain, all->count),
            all->scratch + all->scratch_bytes * (size_t)thread);
}

// On one of the host's threads. These may run one after the other, so each of them asks.
static void claim_ranges(void *job, int thread) {
  ranges *all = job;
  oa_float_mode displaced = oa_enter_float_mode();
  for (int64_t chunk; (chunk = atomic_fetch_add(&all->turns->claimed, 1)) < all->chunk_count;) {
    if (thread > 0) ask_host(all);
    run_range(all, chunk, thread);
  }
  oa_leave_float_mode(displaced);
}

static void run_ranges(oa_cpu *cpu, ranges *all, int threads) {
  atomic_store_explicit(&all->turns->claimed, 0, memory_order_relaxed);
  const oa_host *host = &cpu->ctx->host;
  threads = (int)oa_min(threads, all->chunk_count);
  all->alone = threads == 1;
  if (threads > 1 && host->parallel_for) {
    OA_IN_HOSTS_FLOAT_MODE(host->parallel_for(host->data, threads, claim_ranges, all));
    return;
  }
  if (threads > 1 && !cpu->threads) cpu->threads = oa_threads_new(cpu->thread_count);
  if (threads > 1 && cpu->threads && all->chunk_count <= UINT32_MAX) {
    oa_threads_run(cpu->threads, (uint32_t)all->chunk_count, run_range, all);
    return;
  }
  for (int64_t chunk = 0; chunk < all->chunk_count; chunk++) run_range(all, chunk, 0);
}

// Times each wave to size the next, and pauses between two when not even one chunk for each thread would fit. Where
// that would not fit a whole slice either, the caller goes on alone, as it can then pause within a chunk.
static void run_ranges_in_waves(oa_cpu *cpu, ranges *all, int threads) {
  int64_t chunks = all->chunk_count, rounds = 1;
  double round_seconds = 0;
  while (all->first_chunk < chunks && !atomic_load(&all->stop_reason) && !atomic_load(&cpu->faulted)) {
    double left = oa_timeslice_make_time(cpu->ctx, round_seconds);
    if (threads != cpu->thread_count) threads = 1; // the scratch memory was sized before that changed
    if (round_seconds > left) threads = 1;
    if (round_seconds > 0) rounds = (int64_t)fmax(1, fmin(8 * (double)rounds, WAVE_SHARE * left / round_seconds));
    all->chunk_count = oa_min(rounds * threads, chunks - all->first_chunk);
    double start = oa_clock();
    all->pausable = false;
    run_ranges(cpu, all, threads);
    round_seconds = all->pausable ? 0 : (oa_clock() - start) / (double)rounds; // the clock runs during a pause
    if (all->pausable) rounds = 1;
    all->first_chunk += all->chunk_count;
  }
}

void oa_cpu_for(oa_cpu *cpu, int64_t count, int64_t grain, uint64_t scratch_bytes, oa_cpu_task *task, const void *job) {
  oa_context *ctx = cpu->ctx;
  if (oa_failed(ctx) || count == 0) return;
  int64_t chunks = count <= grain ? 1 : oa_divide_up(count, grain);
  int threads = chunks > 1 ? cpu->thread_count : 1;
  scratch_bytes = (uint64_t)oa_round_up((int64_t)scratch_bytes, OA_CPU_ALIGNMENT);
  char *scratch = reserve(cpu, &scratch_of(cpu)->per_thread, scratch_bytes * (size_t)threads);
  if (!scratch) return;
  const oa_host *stopper = ctx->host.should_stop && !ctx->frame.writing ? &ctx->host : NULL;
  ranges all = {task, job, count, grain, scratch, scratch_bytes, cpu, stopper, .chunk_count = chunks};
  if (chunks == 1 && !ctx->timeslice) { // most ops of a small model
    all.alone = true;
    run_range(&all, 0, 0);
  } else {
    turns shared = {0};
    all.turns = &shared;
    (ctx->timeslice ? run_ranges_in_waves : run_ranges)(cpu, &all, threads);
  }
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
