#include "core/slice.h"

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

struct oa_slice {
  oa_context *ctx;
  oa_slice_work *work;
  void *job;
  char *stack;
  ucontext_t inside, outside;
  oa_frame frame; // the work's own, while it is paused
  bool paused;
  double deadline;
  int chances; // to pause, in this slice
  oa_cpu_scratch scratch;
};

oa_slice *oa_slice_new(oa_context *ctx, oa_slice_work *work, void *job) {
  oa_slice *slice = oa_take_memory(ctx, sizeof *slice, alignof(oa_slice));
  if (!slice) return NULL;
  char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    oa_return_memory(ctx, slice, sizeof *slice);
    return oa_fail_memory(ctx, STACK_BYTES, "cpu");
  }
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  *slice = (oa_slice){.ctx = ctx, .work = work, .job = job, .stack = stack};
  return slice;
}

void oa_slice_free(oa_context *ctx, oa_slice *slice) {
  if (!slice) return;
  oa_slice_abandon(ctx, slice);
  oa_cpu_free_scratch(ctx, &slice->scratch);
  munmap(slice->stack, STACK_BYTES);
  oa_return_memory(ctx, slice, sizeof *slice);
}

// `makecontext` passes only ints.
static void run_work(unsigned low, unsigned high) {
  oa_slice *slice = (oa_slice *)(uintptr_t)((uint64_t)high << 32 | low); // NOLINT(performance-no-int-to-ptr)
  slice->work(slice->ctx, slice->job);
}

static void prepare(oa_slice *slice) {
  getcontext(&slice->inside);
  slice->inside.uc_stack = (stack_t){.ss_sp = slice->stack + GUARD_BYTES, .ss_size = STACK_BYTES - GUARD_BYTES};
  slice->inside.uc_link = &slice->outside;
  uint64_t address = (uintptr_t)slice;
  makecontext(&slice->inside, (void (*)(void))run_work, 2, (unsigned)address, (unsigned)(address >> 32));
  slice->frame = (oa_frame){.op = slice->ctx->frame.op, .device = slice->ctx->frame.device};
}

bool oa_slice_resume(oa_context *ctx, oa_slice *slice, double seconds) {
  slice->deadline = oa_clock() + seconds;
  slice->chances = 0;
  if (!slice->paused) prepare(slice);
  slice->paused = false;
  oa_frame outside = ctx->frame;
  ctx->frame = slice->frame;
  ctx->slice = slice;
  swapcontext(&slice->outside, &slice->inside);
  ctx->slice = NULL;
  slice->frame = ctx->frame;
  ctx->frame = outside;
  return !slice->paused;
}

bool oa_slice_is_paused(const oa_slice *slice) { return slice->paused; }

void oa_slice_abandon(oa_context *ctx, oa_slice *slice) {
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

bool oa_slice_may_pause(const oa_context *ctx) { return ctx->slice && isfinite(ctx->slice->deadline); }

void oa_slice_pause(oa_context *ctx) {
  oa_slice *slice = ctx->slice;
  slice->paused = true;
  swapcontext(&slice->inside, &slice->outside);
}

double oa_slice_make_time(oa_context *ctx, double seconds) {
  oa_slice *slice = ctx->slice;
  double left = slice->deadline - oa_clock();
  if (slice->chances++ == 0 || left > seconds || oa_failed(ctx)) return left;
  oa_slice_pause(ctx);
  slice->chances = 1;
  return slice->deadline - oa_clock();
}

oa_cpu_scratch *oa_slice_scratch(oa_slice *slice) { return &slice->scratch; }
