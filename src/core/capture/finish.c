// Ends a recording: sees what the call has left behind, and decides whether its steps may be repeated.
#include "core/capture/recording.h"

// The call has moved the leaves' gradients around, though it has computed none. Each leaf is put back as it was, and
// the first replay then makes the change for real. A gradient that was only added to, in place, does not count as
// changed.
void oa_recording_rewind(oa_context *ctx) {
  oa_recording *recording = oa_current_recording(ctx);
  recording->rewound = true;
  OA_EACH(argument, recording->arguments) {
    oa_release(ctx, argument->stand_in);
    argument->stand_in = NULL;
  }
  OA_EACH(use, recording->leaves) {
    oa_matrix *exit = use->leaf->gradients[0];
    use->changes = exit && use->entry ? exit->storage->original != use->entry->storage->original : exit != use->entry;
    if (use->changes) use->exit = oa_outgoing_view(ctx, exit);
    oa_release(ctx, exit);
    use->leaf->gradients[0] = use->entry;
    use->entry = NULL;
  }
}

// A survivor is a storage that the call made, or got as an argument, and that the script still holds: the call has
// stored it somewhere. The first replay must write into that very storage, so the slot keeps it. This also stops the
// observing. Returns whether there are any.
static bool collect_survivors(oa_context *ctx, oa_recording *recording) {
  bool any = false;
  OA_EACH(slot, recording->slots) {
    oa_storage *storage = slot->storage;
    if (!storage) continue;
    storage->slot = 0;
    if (slot->role == OA_LASTING) continue;
    any = true;
    storage->survived = recording->observer.serial;
    slot->storage = NULL;
    if (slot->role == OA_INCOMING) continue;
    slot->role = OA_OUTGOING;
    slot->survivor = storage;
    storage->references++;
  }
  ctx->observer = NULL;
  return any;
}

// Whether the call has used a survivor of the recording with that serial number, or of a later one.
static bool uses_survivor_since(const oa_recording *recording, uint64_t serial) {
  OA_EACH(slot, recording->slots) {
    if ((slot->role == OA_LASTING ? slot->storage : &slot->proxy)->survived >= serial) return true;
  }
  return false;
}

// Stands for the list of lasting storages. The multiplier is 2^64 over the golden ratio, which spreads addresses well.
static uint64_t hash_state(const oa_recording *recording) {
  uint64_t hash = 0;
  OA_EACH(slot, recording->slots) {
    if (slot->role == OA_LASTING) hash = (hash ^ hash >> 32 ^ (uintptr_t)slot->storage) * UINT64_C(0x9E3779B97F4A7C15);
  }
  return hash;
}

// A call can store a matrix that it made for two reasons, and one call looks the same for both:
//
//   cache = cache or oa.zeros {4}     State. The next call uses it instead of making it, so it launches other steps.
//   lastLogits = logits               A by-product. The next call launches the same steps.
//
// So the first call that leaves survivors is never repeated, and the next call is recorded too. If that one uses the
// same lasting matrices as the first, and nothing that the first left behind, then the survivors are by-products.
static bool leaves_only_by_products(const oa_recording *recording, oa_recording_trace now, oa_recording_trace earlier) {
  bool is_second_call = earlier.serial > 0;
  return is_second_call && now.state == earlier.state && !uses_survivor_since(recording, earlier.serial);
}

static bool uses_gradient_of(const oa_recording *recording, const oa_node *leaf) {
  OA_EACH(use, recording->leaves) {
    if (use->leaf == leaf) return true;
  }
  return false;
}

// Steps that touch an argument's gradient are tied to that leaf. So are those of a call that also reaches the argument
// in another way, since oa.grad then adds up both paths. Otherwise any argument of the same layout will do.
static void untie_arguments(oa_recording *recording) {
  OA_EACH(argument, recording->arguments) {
    if (!argument->leaf || uses_gradient_of(recording, argument->leaf)) continue;
    if (!oa_has_lasting(recording, recording->slots.items[argument->slot].original)) argument->leaf = NULL;
  }
}

oa_recording_trace oa_recording_end(oa_context *ctx, oa_recording_trace earlier) {
  oa_recording *recording = oa_current_recording(ctx);
  bool has_survivors = collect_survivors(ctx, recording);
  oa_recording_trace trace = {recording->observer.serial, hash_state(recording)};
  if (has_survivors && !leaves_only_by_products(recording, trace, earlier)) recording->repeatable = false;
  untie_arguments(recording);
  recording->first_draw = recording->generator.count;
  recording->draws = ctx->generator.count - recording->first_draw;
  oa_link_steps(recording);
  oa_plan(ctx, recording);
  if (oa_failed(ctx)) recording->repeatable = false;
  return trace;
}

int oa_recording_result_count(const oa_recording *recording) { return recording->results.count; }

bool oa_recording_is_repeatable(const oa_context *ctx, const oa_recording *recording) {
  return recording->repeatable && recording->epoch == ctx->pin_epoch;
}

const char *oa_recording_obstacle(const oa_recording *recording) { return recording->obstacle; }

#define FREE_LIST(list) oa_return_memory(ctx, (list).items, (size_t)(list).capacity * sizeof(__typeof__(*(list).items)))

void oa_recording_free(oa_context *ctx, oa_recording *recording) {
  if (!recording) return;
  oa_timeslice_free(ctx, recording->timeslice);
  OA_EACH(slot, recording->slots) {
    if (slot->role != OA_LASTING) continue;
    slot->storage->pins--;
    oa_storage_release(slot->storage);
  }
  OA_EACH(step, recording->steps) oa_return_memory(ctx, *step, (*step)->bytes);
  OA_EACH(use, recording->leaves) oa_node_release(ctx, use->leaf);
  OA_EACH(result, recording->results) oa_release(ctx, result->pending);
  if (recording->spent_graph) oa_node_release(ctx, recording->spent_graph);
  FREE_LIST(recording->slots);
  FREE_LIST(recording->outside);
  FREE_LIST(recording->steps);
  FREE_LIST(recording->leaves);
  FREE_LIST(recording->arguments);
  FREE_LIST(recording->results);
  FREE_LIST(recording->buffers);
  oa_return_memory(ctx, recording, sizeof *recording);
}
