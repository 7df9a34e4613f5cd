// Makes a recording quick to replay. No result changes by a bit, and a replay that fails raises the error that the
// eager call would, having written the same outside matrices.
//
//   prune.c    Drops the steps whose results nobody reads, and runs those that give constants once and for all.
//   copies.c   Lets a kernel write its result where a copy would have put it.
//   fuse.c     Gathers element-wise steps into chains, each with the product before it or the reduction after it.
//   buffers.c  Gives the temporaries as few buffers as it can, so that a replay works in memory that is in the cache.
#include "core/capture/plan.h"

static void link_view(oa_recording *recording, oa_slot_view *view) {
  if (view->slot >= 0) view->matrix.storage = &recording->slots.items[view->slot].proxy;
}

void oa_link_steps(oa_recording *recording) {
  oa_slot *slots = recording->slots.items;
  OA_EACH(slot, recording->slots) {
    slot->first_use = slot->last_use = slot->made_by = -1;
    slot->writes = 0;
  }
  for (int index = 0; index < recording->steps.count; index++) {
    oa_step *step = recording->steps.items[index];
    for (int i = 0, written = oa_written_count(step); i < step->operand_count; i++) {
      link_view(recording, &step->operands[i]);
      if (step->operands[i].slot < 0) continue;
      oa_slot *slot = &slots[step->operands[i].slot];
      if (slot->first_use < 0) slot->first_use = index;
      slot->last_use = index;
      if (i >= written) continue;
      slot->writes++;
      if (!step->writing) slot->made_by = index;
    }
  }
}

static void close_gaps(oa_recording *recording) {
  int kept = 0;
  OA_EACH(step, recording->steps) {
    if (*step) recording->steps.items[kept++] = *step;
  }
  recording->steps.count = kept;
}

void oa_plan(oa_context *ctx, oa_recording *recording) {
  typedef void pass(oa_context *, oa_recording *);
  static pass *const passes[] = {oa_drop_unread, oa_keep_constants, oa_skip_copies, oa_fuse};
  for (int i = 0; i < OA_COUNT(passes) && !oa_failed(ctx); i++) {
    passes[i](ctx, recording);
    close_gaps(recording);
    oa_link_steps(recording);
  }
  oa_assign_buffers(ctx, recording);
}
