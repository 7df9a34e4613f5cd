// Runs a recording. Its buffers come from the device's cache and go back there, so idle recordings hold none.
#include <math.h>

#include "core/capture/recording.h"
#include "core/kernels/random.h"
#include "core/mapping.h"

// Says whether the matrix starts elsewhere in its storage than the last one did.
static bool bind(oa_slot *slot, const oa_matrix *m) {
  slot->storage = m->storage;
  slot->storage->references++;
  slot->shift = m->offset - slot->offset;
  slot->offset = m->offset;
  return slot->shift != 0;
}

static void shift_view(const oa_recording *recording, oa_slot_view *view) {
  if (view->slot >= 0) view->matrix.offset += recording->slots.items[view->slot].shift;
}

static void bind_incoming(oa_recording *recording, oa_matrix *const *arguments) {
  oa_slot *slots = recording->slots.items;
  bool shifted = false;
  for (int i = 0; i < recording->arguments.count; i++) {
    shifted |= bind(&slots[recording->arguments.items[i].slot], arguments[i]);
  }
  OA_EACH(use, recording->leaves) {
    if (use->entry_slot >= 0) shifted |= bind(&slots[use->entry_slot], use->leaf->gradients[0]);
  }
  if (!shifted) return;
  OA_EACH(step, recording->steps) {
    for (int i = 0; i < (*step)->operand_count; i++) shift_view(recording, &(*step)->operands[i]);
  }
  OA_EACH(result, recording->results) shift_view(recording, &result->view);
}

static void set_gradient(oa_context *ctx, oa_node *leaf, oa_matrix *gradient) {
  oa_release(ctx, leaf->gradients[0]);
  leaf->gradients[0] = gradient;
}

static oa_storage *new_storage(oa_context *ctx, oa_device *device, size_t bytes) {
  return oa_failed(ctx) ? NULL : oa_storage_new(ctx, device, bytes);
}

static void provide_memory(oa_context *ctx, oa_recording *recording) {
  OA_EACH(buffer, recording->buffers) buffer->storage = new_storage(ctx, buffer->device, buffer->bytes);
  OA_EACH(slot, recording->slots) {
    if (slot->role == OA_OUTGOING) {
      slot->storage = slot->survivor ? slot->survivor : new_storage(ctx, slot->proxy.device, slot->proxy.capacity);
      if (slot->survivor) slot->survivor->references++;
    }
    bool buffered = slot->role == OA_TEMPORARY && slot->buffer >= 0;
    const oa_storage *storage = buffered ? recording->buffers.items[slot->buffer].storage : slot->storage;
    if (storage) slot->proxy.memory = storage->memory;
  }
}

static oa_matrix *materialize(oa_context *ctx, const oa_recording *recording, const oa_slot_view *view) {
  if (view->slot < 0) return NULL;
  oa_matrix source = view->matrix;
  source.storage = recording->slots.items[view->slot].storage;
  oa_matrix *m = oa_retain(oa_alias(ctx, &source));
  if (m) m->quantization = source.quantization;
  return m;
}

static void release_memory(oa_context *ctx, oa_recording *recording) {
  for (int i = recording->buffers.count - 1; i >= 0; i--) { // so that each gets the same storage next time
    oa_storage_release(recording->buffers.items[i].storage);
    recording->buffers.items[i].storage = NULL;
  }
  OA_EACH(slot, recording->slots) {
    if (slot->role == OA_LASTING) continue;
    oa_storage_release(slot->storage);
    slot->storage = NULL;
  }
  OA_EACH(use, recording->leaves) {
    oa_release(ctx, use->pending);
    use->pending = NULL;
  }
}

static void drop_results(oa_context *ctx, oa_recording *recording) {
  for (int i = 0; i < recording->results.count; i++) oa_release(ctx, oa_replay_take_result(recording, i));
}

// So that a backward pass notices if it saved what the replay writes.
static void count_writes(oa_context *ctx, oa_recording *recording) {
  ctx->write_count++;
  if (!recording->writes_outside) return;
  OA_EACH(slot, recording->slots) {
    if (slot->storage && slot->writes > 0 && slot->role != OA_OUTGOING) oa_count_write(slot->storage);
  }
}

// The first replay takes the very seeds of the recorded call, which may have restarted the generator.
static void upload_seed(oa_context *ctx, const oa_recording *recording, const oa_step *step) {
  oa_generator generator = *(const oa_generator *)step->launch.params.data;
  if (recording->replayed) {
    generator.key = recording->generator.key;
    generator.count += recording->generator.count - recording->first_draw;
  }
  uint32_t words[4];
  oa_draw_seed(generator, words);
  const oa_matrix *out = &step->operands[0].matrix;
  oa_device_of(out)->backend->upload(ctx, out->storage, 0, words, oa_bytes(out));
}

static void carry_out(oa_context *ctx, const oa_recording *recording, const oa_step *step) {
  const oa_matrix *out = &step->operands[0].matrix;
  oa_device *device = oa_device_of(out);
  switch (step->kind) {
  case OA_LAUNCH: oa_launch_on(ctx, device, &step->launch); break;
  case OA_UPLOAD: device->backend->upload(ctx, out->storage, 0, step->launch.params.data, oa_bytes(out)); break;
  case OA_SEED: upload_seed(ctx, recording, step); break;
  case OA_TRANSFER: oa_transfer(ctx, out, &step->operands[1].matrix); break;
  }
}

static void run_step(oa_context *ctx, const oa_recording *recording, const oa_step *step, bool unstoppable) {
  oa_frame enclosing = oa_enter(ctx, step->launch.op);
  ctx->frame.device = oa_device_of(&step->operands[0].matrix);
  ctx->frame.writing = step->writing || unstoppable;
  for (int i = 0; ctx->has_mapped && i < step->operand_count; i++) {
    const oa_storage *storage =
        step->operands[i].slot < 0 ? NULL : recording->slots.items[step->operands[i].slot].storage;
    if (storage) oa_check_mapping(ctx, storage);
  }
  if (!oa_failed(ctx)) carry_out(ctx, recording, step);
  oa_leave(ctx, enclosing);
}

static bool makes_alone(const oa_step *step, const oa_slot *slot) {
  for (int i = 1; i < step->operand_count; i++) {
    if (step->operands[i].slot >= 0) return false;
  }
  return slot->first_use == slot->made_by;
}

// The recorded call has already stored these matrices somewhere, and the replay may never reach them. Those that need
// no other, as new state mostly does, get their values now, even after an error. The rest are refused until they have.
static void prepare_survivors(oa_context *ctx, oa_recording *recording) {
  oa_status status = ctx->status;
  char message[sizeof ctx->message];
  memcpy(message, ctx->message, sizeof message);
  OA_EACH(slot, recording->slots) {
    if (!slot->survivor || slot->made_by < 0) continue;
    slot->survivor->unfinished = true;
    const oa_step *step = recording->steps.items[slot->made_by];
    if (!makes_alone(step, slot)) continue;
    slot->proxy.memory = slot->survivor->memory;
    oa_clear_error(ctx);
    run_step(ctx, recording, step, true);
    slot->survivor->unfinished = oa_failed(ctx);
  }
  ctx->status = status;
  memcpy(ctx->message, message, sizeof message);
}

static bool has_paused_in_update(const oa_recording *recording) {
  return recording->timeslice && oa_timeslice_is_paused(recording->timeslice) && !recording->between_updates &&
         recording->next_step < recording->steps.count && recording->steps.items[recording->next_step]->indivisible;
}

// While it has paused, every use of an operand of the update leads to `oa_finish_update_of`.
static void mark_operands(oa_recording *recording, bool paused) {
  int first = recording->next_step;
  while (recording->steps.items[first]->joined) first--;
  for (int index = first; index == first || (index < recording->steps.count && recording->steps.items[index]->joined);
       index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      oa_slot *slot = step->operands[i].slot < 0 ? NULL : &recording->slots.items[step->operands[i].slot];
      if (!slot || !slot->storage || slot->survivor) continue;
      slot->storage->original->updater = paused ? recording : NULL;
      slot->storage->original->unfinished = paused;
    }
  }
}

// It may come in the middle of another op, even one that has failed or is being recorded.
static void finish_update(oa_context *ctx, oa_recording *recording) {
  if (!has_paused_in_update(recording)) return;
  mark_operands(recording, false);
  oa_status status = ctx->status;
  oa_recording *recorder = ctx->recorder;
  ctx->recorder = NULL;
  oa_clear_error(ctx);
  recording->hurrying = true;
  oa_timeslice_resume(ctx, recording->timeslice, INFINITY);
  recording->hurrying = false;
  ctx->recorder = recorder;
  if (status != OA_OK) ctx->status = status;
}

void oa_finish_update_of(oa_context *ctx, const oa_storage *storage) {
  if (storage && storage->original->updater) finish_update(ctx, storage->original->updater);
}

// Another step may have paused in an update of what this one uses.
static void finish_other_updates(oa_context *ctx, const oa_recording *recording) {
  if (!ctx->has_paused_update) return;
  OA_EACH(number, recording->outside) oa_finish_update_of(ctx, recording->slots.items[*number].storage);
}

void oa_replay_begin(oa_context *ctx, oa_recording *recording, oa_matrix *const *arguments) {
  recording->next_step = 0;
  recording->finished = recording->between_updates = false;
  recording->late_faults = ctx->late_faults;
  if (!recording->replayed) prepare_survivors(ctx, recording);
  if (oa_failed(ctx)) return;
  if (!recording->replayed) oa_remember_sharing(recording, arguments);
  drop_results(ctx, recording);
  bind_incoming(recording, arguments);
  OA_EACH(use, recording->leaves) {
    if (use->drops) set_gradient(ctx, use->leaf, NULL);
  }
  provide_memory(ctx, recording);
  OA_EACH(use, recording->leaves) use->pending = materialize(ctx, recording, &use->exit);
  OA_EACH(result, recording->results) {
    result->pending = materialize(ctx, recording, &result->view);
    if (result->pending && result->differentiable) oa_attach(result->pending, recording->spent_graph, 0);
  }
  if (oa_failed(ctx)) {
    release_memory(ctx, recording);
    drop_results(ctx, recording);
  } else if (recording->replayed) {
    recording->generator = ctx->generator;
    ctx->generator.count += recording->draws;
  }
}

// A pause here is outside every update: one that comes next has not begun.
static void make_time_before(oa_context *ctx, oa_recording *recording) {
  recording->between_updates = true;
  recording->hurrying ? oa_timeslice_pause(ctx) : (void)oa_timeslice_make_time(ctx, 0);
  recording->between_updates = false;
}

static void run_steps(oa_context *ctx, void *job) {
  oa_recording *recording = job;
  for (; recording->next_step < recording->steps.count; recording->next_step++) {
    const oa_step *step = recording->steps.items[recording->next_step];
    if (ctx->timeslice && !step->joined) make_time_before(ctx, recording);
    if (ctx->timeslice && step->joined) oa_timeslice_make_time(ctx, 0);
    run_step(ctx, recording, step, false);
    if (oa_failed(ctx)) return;
  }
  if (ctx->timeslice) make_time_before(ctx, recording);
  if (ctx->timeslice) oa_devices_sync(ctx); // so that reading the results does not wait
  if (oa_failed(ctx)) return;
  OA_EACH(use, recording->leaves) {
    if (use->changes) set_gradient(ctx, use->leaf, oa_retain(use->pending));
  }
  recording->finished = true;
}

void oa_replay_run(oa_context *ctx, oa_recording *recording) {
  if (oa_failed(ctx) || recording->finished) return;
  finish_other_updates(ctx, recording);
  count_writes(ctx, recording);
  run_steps(ctx, recording);
}

static bool is_watched(const oa_recording *recording, const oa_slot *slot) {
  return slot->storage && slot->role != OA_OUTGOING && slot->last_use >= recording->next_step;
}

// A learning rate may change between slices, and so may anything else of one element that no gradient depends on.
static bool may_change(const oa_recording *recording, const oa_slot *slot) {
  if (slot->saved) return false;
  for (int index = slot->first_use; index <= slot->last_use; index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      if (step->operands[i].matrix.storage == &slot->proxy && oa_elements(&step->operands[i].matrix) > 1) return false;
    }
  }
  return true;
}

// Otherwise the replay would add to a gradient that is gone, or replace one that it should have added to.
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

bool oa_replay_run_for(oa_context *ctx, oa_recording *recording, double seconds) {
  if (!recording->timeslice) recording->timeslice = oa_timeslice_new(ctx, run_steps, recording);
  if (oa_failed(ctx) || !expect_undisturbed(ctx, recording)) return true;
  if (has_paused_in_update(recording)) mark_operands(recording, false);
  finish_other_updates(ctx, recording);
  count_writes(ctx, recording);
  oa_replay_watch(recording);
  bool returned = oa_timeslice_resume(ctx, recording->timeslice, seconds);
  if (has_paused_in_update(recording)) mark_operands(recording, ctx->has_paused_update = true);
  return returned;
}

void oa_replay_watch(oa_recording *recording) {
  OA_EACH(slot, recording->slots) {
    if (slot->storage) slot->version = oa_version_of(slot->storage);
  }
}

void oa_replay_end(oa_context *ctx, oa_recording *recording) {
  finish_update(ctx, recording);
  if (recording->timeslice) oa_timeslice_abandon(ctx, recording->timeslice);
  if (!recording->finished) drop_results(ctx, recording);
  release_memory(ctx, recording);
  if (recording->replayed) return;
  recording->replayed = true;
  OA_EACH(slot, recording->slots) {
    if (slot->survivor && slot->made_by < recording->next_step) slot->survivor->unfinished = false;
    oa_storage_release(slot->survivor);
    slot->survivor = NULL;
  }
}

oa_matrix *oa_replay_take_result(oa_recording *recording, int index) {
  oa_matrix *result = recording->results.items[index].pending;
  recording->results.items[index].pending = NULL;
  return result;
}
