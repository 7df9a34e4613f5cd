#include "core/timeslice.h"

#include <math.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <ucontext.h>
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

#include "core/cpu/runtime.h"

// A Vulkan driver compiles its pipelines on this stack. Pages that are never touched cost nothing.
enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 64 << 10 };

struct oa_timeslice {
  oa_context *ctx;
  oa_timeslice_work *work;
  void *job;
  char *stack;
  ucontext_t inside, outside;
  oa_frame frame; // the work's own, while it is paused
  bool paused;
  double deadline;
  int chances; // to pause, in this slice
  oa_cpu_scratch scratch;
};

oa_timeslice *oa_timeslice_new(oa_context *ctx, oa_timeslice_work *work, void *job) {
  oa_timeslice *slice = oa_take_memory(ctx, sizeof *slice, alignof(oa_timeslice));
  if (!slice) return NULL;
  char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    oa_return_memory(ctx, slice, sizeof *slice);
    return oa_fail_memory(ctx, STACK_BYTES, "cpu");
  }
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  *slice = (oa_timeslice){.ctx = ctx, .work = work, .job = job, .stack = stack};
  return slice;
}

void oa_timeslice_free(oa_context *ctx, oa_timeslice *slice) {
  if (!slice) return;
  oa_timeslice_abandon(ctx, slice);
  oa_cpu_free_scratch(ctx, &slice->scratch);
  munmap(slice->stack, STACK_BYTES);
  oa_return_memory(ctx, slice, sizeof *slice);
}

// `makecontext` passes only ints.
static void run_work(unsigned low, unsigned high) {
  oa_timeslice *slice = (oa_timeslice *)(uintptr_t)((uint64_t)high << 32 | low); // NOLINT(performance-no-int-to-ptr)
  slice->work(slice->ctx, slice->job);
}

static void prepare(oa_timeslice *slice) {
  getcontext(&slice->inside);
  slice->inside.uc_stack = (stack_t){.ss_sp = slice->stack + GUARD_BYTES, .ss_size = STACK_BYTES - GUARD_BYTES};
  slice->inside.uc_link = &slice->outside;
  uint64_t address = (uintptr_t)slice;
  makecontext(&slice->inside, (void (*)(void))run_work, 2, (unsigned)address, (unsigned)(address >> 32));
  slice->frame = (oa_frame){.op = slice->ctx->frame.op, .device = slice->ctx->frame.device};
}

bool oa_timeslice_resume(oa_context *ctx, oa_timeslice *slice, double seconds) {
  slice->deadline = oa_clock() + seconds;
  slice->chances = 0;
  if (!slice->paused) prepare(slice);
  slice->paused = false;
  oa_frame outside = ctx->frame;
  ctx->frame = slice->frame;
  ctx->timeslice = slice;
  swapcontext(&slice->outside, &slice->inside);
  ctx->timeslice = NULL;
  slice->frame = ctx->frame;
  ctx->frame = outside;
  return !slice->paused;
}

bool oa_timeslice_is_paused(const oa_timeslice *slice) { return slice->paused; }

void oa_timeslice_abandon(oa_context *ctx, oa_timeslice *slice) {
  if (!slice->paused) return;
#if defined(__SANITIZE_ADDRESS__)
  ASAN_UNPOISON_MEMORY_REGION(slice->stack, STACK_BYTES); // its functions never return to do so
#endif
  slice->paused = false;
  oa_frame outside = ctx->frame;
  ctx->frame = slice->frame;
  oa_leave(ctx, (oa_frame){0});
  ctx->frame = outside;
}

bool oa_timeslice_may_pause(const oa_context *ctx) { return ctx->timeslice && isfinite(ctx->timeslice->deadline); }

void oa_timeslice_pause(oa_context *ctx) {
  oa_timeslice *slice = ctx->timeslice;
  slice->paused = true;
  swapcontext(&slice->inside, &slice->outside);
}

double oa_timeslice_make_time(oa_context *ctx, double seconds) {
  oa_timeslice *slice = ctx->timeslice;
  double left = slice->deadline - oa_clock();
  if (slice->chances++ == 0 || left > seconds || oa_failed(ctx)) return left;
  oa_timeslice_pause(ctx);
  slice->chances = 1;
  return slice->deadline - oa_clock();
}

oa_cpu_scratch *oa_timeslice_scratch(oa_timeslice *slice) { return &slice->scratch; }
