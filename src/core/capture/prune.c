// Removes the steps that a replay need not run: those whose results nobody reads, such as the gradients that the call
// drops again, and those that give the same every time.
#include "core/capture/plan.h"

// Whether the step may be there for its error alone. A transfer reports the faults of the device that it waits for.
static bool checks_values(const oa_step *step) {
  if (step->kind != OA_LAUNCH) return step->kind == OA_TRANSFER;
  switch (step->launch.kernel) {
  case oa_kernel_gather:
  case oa_kernel_scatter:
  case oa_kernel_refuse:
  case oa_kernel_sample:
  case oa_kernel_cross_entropy:
  case oa_kernel_cross_entropy_backward:
  case oa_kernel_quantize:
  case oa_kernel_check_indices:
  case oa_kernel_linalg: return true;
  case oa_kernel_rope: return step->launch.outputs.count > 1; // into a cache, which may be full
  default: return false;
  }
}

// The number of an output that the kernel can do without, and that only a backward pass reads; or -1.
static int optional_output(const oa_step *step) {
  if (oa_launches(step, oa_kernel_pool)) return 1;
  return oa_launches(step, oa_kernel_norm_backward) ? 2 : -1;
}

// From the last step to the first. A step that stays needs what its outputs held before too, as it may add to them.
void oa_drop_unread(oa_context *ctx, oa_recording *recording) {
  bool *needed = oa_scratch(ctx, (size_t)recording->slots.count, sizeof(bool));
  if (!needed) return;
  for (int i = 0; i < recording->slots.count; i++) needed[i] = recording->slots.items[i].role != OA_TEMPORARY;
  for (int index = recording->steps.count - 1; index >= 0; index--) {
    oa_step *step = recording->steps.items[index];
    bool stays = step->indivisible || checks_values(step);
    for (int i = 0; i < step->launch.outputs.count; i++) {
      if (step->operands[i].slot < 0) continue;
      if (needed[step->operands[i].slot]) {
        stays = true;
      } else if (i == optional_output(step)) {
        step->operands[i].slot = -1;
        ((oa_matrix **)step->launch.outputs.items)[i] = NULL;
      }
    }
    for (int i = 0; stays && i < step->operand_count; i++) {
      if (step->operands[i].slot >= 0) needed[step->operands[i].slot] = true;
    }
    if (!stays) oa_remove_step(ctx, recording, index);
  }
}

// A recording holds its constants even while it is idle. It would hold the bytes of an upload anyway.
enum { LARGEST_COMPUTED_CONSTANT = 1024 };

static bool gives_constant(const oa_recording *recording, const oa_step *step, const bool *constant) {
  const oa_slot *slot = oa_slot_in(recording, &step->operands[0]);
  if (slot->role != OA_TEMPORARY || slot->writes > 1) return false;
  if (step->kind == OA_UPLOAD) return true;
  if (!oa_launches(step, oa_kernel_map) || step->indivisible) return false;
  for (int i = 1; i < step->operand_count; i++) {
    if (step->operands[i].slot >= 0 && !constant[step->operands[i].slot]) return false;
  }
  return slot->proxy.capacity <= LARGEST_COMPUTED_CONSTANT;
}

// Such a step runs now, into a storage that its slot keeps.
void oa_keep_constants(oa_context *ctx, oa_recording *recording) {
  bool *constant = oa_scratch(ctx, (size_t)recording->slots.count, sizeof(bool));
  for (int index = 0; index < recording->steps.count && !oa_failed(ctx); index++) {
    const oa_step *step = recording->steps.items[index];
    if (!gives_constant(recording, step, constant)) continue;
    oa_slot *slot = oa_slot_in(recording, &step->operands[0]);
    oa_storage *storage = oa_storage_new(ctx, slot->proxy.device, slot->proxy.capacity);
    if (!storage) return;
    slot->proxy.memory = storage->memory;
    oa_run_step(ctx, recording, step, true);
    if (!oa_failed(ctx)) {
      oa_slot_pin(slot, storage);
      constant[step->operands[0].slot] = true;
      oa_remove_step(ctx, recording, index);
    }
    oa_storage_release(storage);
  }
}
