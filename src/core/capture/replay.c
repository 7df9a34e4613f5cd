// Runs a recording. Beginning gives every slot its memory and makes the headers of the results, so that the steps
// allocate no matrix. The buffers come from the device's cache and go back there, so idle recordings hold none.
#include "core/capture/recording.h"
#include "core/kept.h"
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

// Gives the incoming slots this call's arguments and gradients. They have the recorded shapes and strides, but may
// start elsewhere in their storage, as successive batches of one large matrix do. Every view of such a slot moves as
// far.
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

// Points each proxy at the memory that its steps will use this time.
static void provide_memory(oa_context *ctx, oa_recording *recording) {
  OA_EACH(buffer, recording->buffers) buffer->storage = new_storage(ctx, buffer->device, buffer->bytes);
  OA_EACH(slot, recording->slots) {
    if (slot->role == OA_OUTGOING) {
      slot->storage = slot->survivor ? slot->survivor : new_storage(ctx, slot->proxy.device, slot->proxy.capacity);
      if (slot->survivor) slot->survivor->references++;
    }
    bool buffered = slot->role == OA_TEMPORARY && slot->buffer >= 0;
    oa_storage *storage = buffered ? recording->buffers.items[slot->buffer].storage : slot->storage;
    if (storage) slot->proxy.memory = (char *)storage->memory + slot->margin;
    if (slot->role != OA_TEMPORARY) slot->proxy.stands_for = storage;
  }
}

// A real matrix for a view of a slot, with a reference for the caller.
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
    slot->proxy.stands_for = NULL;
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

void oa_count_replays_writes(oa_context *ctx, oa_recording *recording) {
  ctx->write_count++;
  if (!recording->writes_outside) return;
  OA_EACH(number, recording->outside) {
    const oa_slot *slot = &recording->slots.items[*number];
    if (slot->storage && slot->writes > 0 && slot->role != OA_OUTGOING) oa_count_write(slot->storage);
  }
}

// A replay draws what the same call would draw eagerly: the step's seed was the nth of the recorded call, and now is
// the nth from where the generator stood before this replay. The first replay takes the recorded seeds as they are,
// since that call may have restarted the generator.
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
  if (step->kind == OA_UPLOAD) oa_note_change(out->storage);
  switch (step->kind) {
  case OA_LAUNCH: oa_launch_now(ctx, device, &step->launch); break;
  case OA_UPLOAD: device->backend->upload(ctx, out->storage, 0, step->launch.params.data, oa_bytes(out)); break;
  case OA_SEED: upload_seed(ctx, recording, step); break;
  case OA_TRANSFER: oa_transfer_now(ctx, out, &step->operands[1].matrix); break;
  }
}

void oa_run_step(oa_context *ctx, const oa_recording *recording, const oa_step *step, bool unstoppable) {
  // The caller's frame has set the floating-point mode. `oa_enter` would read it, and so wait for the last step's
  // results.
  oa_frame enclosing = ctx->frame;
  ctx->frame.op = step->launch.op;
  ctx->frame.device = oa_device_of(&step->operands[0].matrix);
  ctx->frame.writing = step->writing || unstoppable;
  for (int i = 0; ctx->has_mapped && i < step->operand_count; i++) {
    const oa_slot *slot = oa_slot_in(recording, &step->operands[i]);
    if (slot && slot->storage) oa_check_mapping(ctx, slot->storage);
  }
  if (!oa_failed(ctx)) carry_out(ctx, recording, step);
  oa_leave(ctx, enclosing);
}

// Whether this step is all that it takes to give the slot its values, as for `oa.zeros`.
static bool makes_alone(const oa_step *step, const oa_slot *slot) {
  for (int i = 1; i < step->operand_count; i++) {
    if (step->operands[i].slot >= 0) return false;
  }
  return slot->first_use == slot->made_by;
}

// The recorded call has already stored its survivors where the script can reach them, but the first replay may fail or
// pause before it writes them. Those that depend on no other matrix, as new state mostly does, get their values now,
// even after an error. The rest are marked as unfinished, and are refused until a step has written them.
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
    oa_run_step(ctx, recording, step, true);
    slot->survivor->unfinished = oa_failed(ctx);
  }
  ctx->status = status;
  memcpy(ctx->message, message, sizeof message);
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

void oa_complete_replay(oa_context *ctx, oa_recording *recording) {
  if (oa_failed(ctx)) return;
  OA_EACH(use, recording->leaves) {
    if (use->changes) set_gradient(ctx, use->leaf, oa_retain(use->pending));
  }
  recording->finished = true;
}

// A step's data pushes the next step out of the nearest cache. So its lines are asked for at once, and not one by one.
static void fetch_step(const oa_step *step) {
  enum { LINE = 64, USUAL_OPERANDS = 4 };
  for (size_t at = 0; at < sizeof *step + USUAL_OPERANDS * sizeof *step->operands; at += LINE)
    __builtin_prefetch((const char *)step + at);
}

void oa_replay_run(oa_context *ctx, oa_recording *recording) {
  if (oa_failed(ctx) || recording->finished) return;
  oa_frame enclosing = oa_enter(ctx, "capture");
  oa_finish_other_updates(ctx, recording);
  oa_count_replays_writes(ctx, recording);
  for (; recording->next_step < recording->steps.count; recording->next_step++) {
    const oa_step *step = recording->steps.items[recording->next_step];
    fetch_step(step);
    oa_run_step(ctx, recording, step, false);
    if (oa_failed(ctx)) break;
  }
  oa_complete_replay(ctx, recording);
  oa_leave(ctx, enclosing);
}

// The survivors belong to the first replay alone. Those whose step has run are usable from here on.
void oa_replay_end(oa_context *ctx, oa_recording *recording) {
  oa_abandon_slices(ctx, recording);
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
