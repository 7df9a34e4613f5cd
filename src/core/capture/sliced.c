// Runs a replay a few milliseconds at a time. The steps run in a timeslice, so they can pause anywhere, even inside a
// kernel, and the script goes on in between. That takes two precautions:
// - The script may read a parameter that an optimizer has half updated. So the operands of a paused update are marked,
//   and the first use of any of them completes that update before it goes on.
// - The script may write what the replay has yet to read. So each slice first compares the versions of those storages,
//   and fails rather than mix old and new values.
#include <math.h>

#include "core/capture/recording.h"

static bool has_paused_in_update(const oa_recording *recording) {
  return recording->timeslice && oa_timeslice_is_paused(recording->timeslice) && !recording->between_updates &&
         recording->next_step < recording->steps.count && recording->steps.items[recording->next_step]->indivisible;
}

// Sets or clears the marks on all operands of the update that holds the next step.
static void mark_operands(oa_recording *recording, bool paused) {
  oa_step *const *steps = recording->steps.items;
  int first = recording->next_step, end = first + 1;
  while (steps[first]->joined) first--;
  while (end < recording->steps.count && steps[end]->joined) end++;
  for (int index = first; index < end; index++) {
    for (int i = 0; i < steps[index]->operand_count; i++) {
      const oa_slot *slot = oa_slot_in(recording, &steps[index]->operands[i]);
      if (!slot || !slot->storage || slot->survivor) continue;
      slot->storage->original->updater = paused ? &recording->observer : NULL;
      slot->storage->original->unfinished = paused;
    }
  }
}

// Runs to the end of the update, and pauses there. This may come in the middle of another op, even one that has failed
// or is being recorded, so that op's status and observer are set aside meanwhile.
static void finish_update(oa_context *ctx, oa_recording *recording) {
  if (!has_paused_in_update(recording)) return;
  mark_operands(recording, false);
  oa_status status = ctx->status;
  oa_observer *observer = ctx->observer;
  ctx->observer = NULL;
  oa_clear_error(ctx);
  recording->hurrying = true;
  oa_timeslice_resume(ctx, recording->timeslice, INFINITY);
  recording->hurrying = false;
  ctx->observer = observer;
  if (status != OA_OK) ctx->status = status;
}

void oa_finish_update_of(oa_context *ctx, const oa_storage *storage) {
  if (storage && storage->original->updater) finish_update(ctx, (oa_recording *)storage->original->updater);
}

void oa_finish_other_updates(oa_context *ctx, const oa_recording *recording) {
  if (!ctx->has_paused_update) return;
  OA_EACH(number, recording->outside) oa_finish_update_of(ctx, recording->slots.items[*number].storage);
}

// A pause here is outside every update: one that comes next has not begun.
static void pause_between_updates(oa_context *ctx, oa_recording *recording) {
  recording->between_updates = true;
  if (recording->hurrying) {
    oa_timeslice_pause(ctx);
  } else {
    oa_timeslice_make_time(ctx, 0); // only if the time is up
  }
  recording->between_updates = false;
}

// The timeslice's work.
static void run_steps(oa_context *ctx, void *job) {
  oa_recording *recording = job;
  for (; recording->next_step < recording->steps.count; recording->next_step++) {
    const oa_step *step = recording->steps.items[recording->next_step];
    if (step->joined) {
      oa_timeslice_make_time(ctx, 0);
    } else {
      pause_between_updates(ctx, recording);
    }
    oa_run_step(ctx, recording, step, false);
    if (oa_failed(ctx)) return;
  }
  pause_between_updates(ctx, recording);
  oa_devices_sync(ctx); // so that reading the results does not wait
  oa_complete_replay(ctx, recording);
}

// Whether the script can reach the slot's storage, and a step has yet to use it.
static bool is_watched(const oa_recording *recording, const oa_slot *slot) {
  return slot->storage && slot->role != OA_OUTGOING && slot->last_use >= recording->next_step;
}

// A learning rate may change between slices, and so may anything else of one element that no gradient depends on.
static bool may_change(const oa_recording *recording, const oa_slot *slot) {
  if (slot->saved) return false;
  for (int index = slot->first_use; index <= slot->last_use; index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      if (step->operands[i].matrix.storage != &slot->proxy) continue;
      int64_t first, end;
      oa_extent(&step->operands[i].matrix, &first, &end);
      if (end - first > 1) return false;
    }
  }
  return true;
}

// Whether the leaf still has the gradient that the replay began with. Otherwise the replay would add to a gradient that
// is gone, or replace one that it should have added to.
static bool has_entry_gradient(const oa_recording *recording, const oa_leaf_use *use) {
  const oa_matrix *gradient = use->leaf->gradients[0];
  if (use->entry_slot < 0) return use->drops || !use->changes || !gradient;
  return gradient && gradient->storage == recording->slots.items[use->entry_slot].storage;
}

static bool expect_undisturbed(oa_context *ctx, const oa_recording *recording) {
  if (!OA_CHECK(ctx, recording->late_faults == ctx->late_faults,
                "a device has reported a bad value between two slices, which may have been this step's")) {
    return false;
  }
  OA_EACH(slot, recording->slots) {
    if (!is_watched(recording, slot) || oa_version_of(slot->storage) == slot->version) continue;
    if (!OA_CHECK(ctx, may_change(recording, slot),
                  "a matrix that %s has yet to use was written between two slices; give the step a copy",
                  recording->steps.items[slot->last_use]->launch.op)) {
      return false;
    }
  }
  OA_EACH(use, recording->leaves) {
    if (!OA_CHECK(ctx, has_entry_gradient(recording, use),
                  "a gradient that the step uses was made or dropped between two slices; finish the step first")) {
      return false;
    }
  }
  return true;
}

void oa_replay_watch(oa_recording *recording) {
  OA_EACH(slot, recording->slots) {
    if (slot->storage) slot->version = oa_version_of(slot->storage);
  }
}

bool oa_replay_run_for(oa_context *ctx, oa_recording *recording, double seconds) {
  if (!recording->timeslice) recording->timeslice = oa_timeslice_new(ctx, run_steps, recording);
  if (oa_failed(ctx) || !expect_undisturbed(ctx, recording)) return true;
  if (has_paused_in_update(recording)) mark_operands(recording, false);
  oa_finish_other_updates(ctx, recording);
  oa_count_replays_writes(ctx, recording);
  oa_replay_watch(recording);
  bool returned = oa_timeslice_resume(ctx, recording->timeslice, seconds);
  if (has_paused_in_update(recording)) {
    ctx->has_paused_update = true;
    mark_operands(recording, true);
  }
  return returned;
}

void oa_abandon_slices(oa_context *ctx, oa_recording *recording) {
  if (!recording->timeslice) return;
  finish_update(ctx, recording);
  oa_timeslice_abandon(ctx, recording->timeslice);
}
