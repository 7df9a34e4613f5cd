#include "core/timeslice.h"

#include <math.h>
#include <stdalign.h>

#include "core/os/stacks.h"

// A Vulkan driver compiles its pipelines on this stack. Pages that are never touched cost nothing.
enum { STACK_BYTES = 8 << 20 };

struct oa_timeslice {
  oa_context *ctx;
  oa_timeslice_work *work;
  void *job;
  oa_os_stack *stack;
  oa_frame frame; // the work's own, while it is paused
  double deadline;
  int chances;                        // to pause, in this slice
  oa_timeslice_release *release_slot; // NULL until the slot is used
  alignas(max_align_t) unsigned char slot[OA_TIMESLICE_SLOT_BYTES];
};

static void run_work(void *argument) {
  oa_timeslice *slice = argument;
  slice->work(slice->ctx, slice->job);
}

oa_timeslice *oa_timeslice_new(oa_context *ctx, oa_timeslice_work *work, void *job) {
  oa_timeslice *slice = oa_take_memory(ctx, sizeof *slice, alignof(oa_timeslice));
  if (!slice) return NULL;
  oa_os_stack *stack = oa_os_stack_new(STACK_BYTES, run_work, slice);
  if (!stack) {
    oa_return_memory(ctx, slice, sizeof *slice);
    return oa_fail_memory(ctx, STACK_BYTES, "cpu");
  }
  *slice = (oa_timeslice){.ctx = ctx, .work = work, .job = job, .stack = stack};
  return slice;
}

void oa_timeslice_free(oa_context *ctx, oa_timeslice *slice) {
  if (!slice) return;
  oa_timeslice_abandon(ctx, slice);
  if (slice->release_slot) slice->release_slot(ctx, slice->slot);
  oa_os_stack_free(slice->stack);
  oa_return_memory(ctx, slice, sizeof *slice);
}

bool oa_timeslice_resume(oa_context *ctx, oa_timeslice *slice, double seconds) {
  slice->deadline = oa_clock() + seconds;
  slice->chances = 0;
  if (!oa_timeslice_is_paused(slice)) slice->frame = (oa_frame){.op = ctx->frame.op, .device = ctx->frame.device};
  oa_frame outside = ctx->frame;
  ctx->frame = slice->frame;
  ctx->timeslice = slice;
  oa_os_stack_run(slice->stack);
  ctx->timeslice = NULL;
  slice->frame = ctx->frame;
  ctx->frame = outside;
  return !oa_timeslice_is_paused(slice);
}

bool oa_timeslice_is_paused(const oa_timeslice *slice) { return oa_os_stack_is_paused(slice->stack); }

void oa_timeslice_abandon(oa_context *ctx, oa_timeslice *slice) {
  if (!oa_timeslice_is_paused(slice)) return;
  oa_os_stack_drop(slice->stack);
  oa_frame outside = ctx->frame;
  ctx->frame = slice->frame;
  oa_leave(ctx, (oa_frame){0});
  ctx->frame = outside;
}

bool oa_timeslice_may_pause(const oa_context *ctx) { return ctx->timeslice && isfinite(ctx->timeslice->deadline); }

void oa_timeslice_pause(oa_context *ctx) { oa_os_stack_pause(ctx->timeslice->stack); }

double oa_timeslice_make_time(oa_context *ctx, double seconds) {
  oa_timeslice *slice = ctx->timeslice;
  double left = slice->deadline - oa_clock();
  if (slice->chances++ == 0 || left > seconds || oa_failed(ctx)) return left;
  oa_timeslice_pause(ctx);
  slice->chances = 1;
  return slice->deadline - oa_clock();
}

void *oa_timeslice_slot(oa_timeslice *slice, oa_timeslice_release *release) {
  slice->release_slot = release;
  return slice->slot;
}
