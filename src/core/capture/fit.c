// Whether a recording serves a call whose arguments have the recorded layout.
//
// Shapes are not all. `a:addInPlace(b)` copies `b` first if the two overlap, and a write into a matrix that a gradient
// rule has saved is an error. So the steps also depend on which arguments, gradients and lasting matrices share a
// storage that the call writes. That pattern is described by numbers: each written storage is named after the first
// slot that writes it. A call fits if all its slots get the same numbers as in the recorded call.
#include "core/capture/recording.h"

bool oa_has_lasting(const oa_recording *recording, const oa_storage *original) {
  OA_EACH(number, recording->outside) {
    const oa_slot *slot = &recording->slots.items[*number];
    if (slot->role == OA_LASTING && slot->original == original) return true;
  }
  return false;
}

static bool arguments_fit(const oa_recording *recording, oa_matrix *const *arguments) {
  for (int i = 0; i < recording->arguments.count; i++) {
    const oa_node *leaf = recording->arguments.items[i].leaf;
    if (arguments[i]->storage->unfinished || (leaf && arguments[i]->node != leaf)) return false;
    bool is_leaf = arguments[i]->node && !arguments[i]->node->rule;
    if (is_leaf && !leaf && oa_has_lasting(recording, arguments[i]->storage->original)) return false;
  }
  return true;
}

static bool gradients_fit(const oa_recording *recording) {
  OA_EACH(use, recording->leaves) {
    if (use->drops) continue;
    const oa_matrix *gradient = use->leaf->gradients[0];
    if ((gradient != NULL) != (use->entry_slot >= 0)) return false;
    if (gradient && oa_device_of(gradient) != recording->slots.items[use->entry_slot].proxy.device) return false;
  }
  return true;
}

// Gives each storage that the call would write the number of the first slot that writes it. The storage's `slot` is
// free to hold it, as no replay is matched while recording.
static void number_written(oa_recording *recording, oa_matrix *const *arguments) {
  oa_slot *slots = recording->slots.items;
  for (int i = 0; i < recording->arguments.count; i++) {
    slots[recording->arguments.items[i].slot].original = arguments[i]->storage->original;
  }
  OA_EACH(use, recording->leaves) {
    if (use->entry_slot >= 0) slots[use->entry_slot].original = use->leaf->gradients[0]->storage->original;
  }
  OA_EACH(number, recording->outside) {
    const oa_slot *slot = &slots[*number];
    if (slot->writes > 0 && slot->original->slot == 0) slot->original->slot = *number + 1;
  }
}

static void clear_numbers(const oa_recording *recording) {
  OA_EACH(number, recording->outside) recording->slots.items[*number].original->slot = 0;
}

void oa_remember_sharing(oa_recording *recording, oa_matrix *const *arguments) {
  number_written(recording, arguments);
  OA_EACH(number, recording->outside) {
    oa_slot *slot = &recording->slots.items[*number];
    slot->writer = slot->original->slot;
  }
  clear_numbers(recording);
  OA_EACH(slot, recording->slots) {
    recording->writes_outside |= slot->writes > 0 && (slot->role == OA_INCOMING || slot->role == OA_LASTING);
  }
}

static bool shares_alike(oa_recording *recording, oa_matrix *const *arguments) {
  if (!recording->writes_outside) return true;
  bool alike = true;
  number_written(recording, arguments);
  OA_EACH(number, recording->outside) {
    const oa_slot *slot = &recording->slots.items[*number];
    alike = alike && slot->writer == slot->original->slot;
  }
  clear_numbers(recording);
  return alike;
}

bool oa_replay_fits(oa_recording *recording, oa_matrix *const *arguments) {
  return arguments_fit(recording, arguments) && gradients_fit(recording) && shares_alike(recording, arguments);
}
