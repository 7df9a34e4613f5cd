// Where a copy is all that reads a kernel's result, the kernel writes to the copy's target instead. Attention's
// backward pass then puts the gradients of q, k and v straight into that of the one projection which they came from.
#include "core/capture/plan.h"

// In elements. Kernels choose their way by whether rows are aligned, and the way may decide how sums round.
enum { ALIGNMENT = 16 };

static bool is_plain_copy(const oa_step *step) {
  if (!oa_launches(step, oa_kernel_map) || step->indivisible || step->operands[1].slot < 0) return false;
  const oa_matrix *target = &step->operands[0].matrix, *source = &step->operands[1].matrix;
  return ((const oa_map_params *)step->launch.params.data)->formula == oa_formula_copy &&
         source->dtype == target->dtype && !oa_is_half(source->dtype); // a copy of halves may change a NaN's bits
}

// The same view with its axes in the order of the strides `by`, the longest first. `order` gets their old numbers.
static oa_slot_view sorted(const oa_slot_view *view, const int64_t *by, int *order) {
  oa_slot_view result = *view;
  for (int axis = 0; axis < view->matrix.shape.rank; axis++) {
    int place = axis;
    for (; place > 0 && by[order[place - 1]] < by[axis]; place--) order[place] = order[place - 1];
    order[place] = axis;
  }
  for (int place = 0; place < view->matrix.shape.rank; place++) {
    result.matrix.shape.size[place] = view->matrix.shape.size[order[place]];
    result.matrix.stride[place] = view->matrix.stride[order[place]];
  }
  return result;
}

// Turns `result` into a view of where the copy puts each of its elements. False unless the copy takes just those.
static bool follow_copy(const oa_step *copy, oa_slot_view *result) {
  const oa_slot_view *target = &copy->operands[0], *source = &copy->operands[1];
  if (!oa_same_shape(&source->matrix.shape, &target->matrix.shape)) return false;
  int order[OA_MAX_RANK];
  oa_slot_view from = sorted(source, source->matrix.stride, order), to = sorted(target, source->matrix.stride, order);
  oa_slot_view written = sorted(result, result->matrix.stride, order);
  oa_slot_view taken = oa_walk_of(&from, &from.matrix.shape), given = oa_walk_of(&written, &written.matrix.shape);
  to = oa_walk_of(&to, &to.matrix.shape);
  if (!oa_same_walk(&taken, &given) || !oa_reshape_walk(&to, &written.matrix.shape)) return false;
  for (int place = 0; place < written.matrix.shape.rank; place++) {
    if (written.matrix.shape.size[place] > 1) result->matrix.stride[order[place]] = to.matrix.stride[place];
  }
  result->slot = to.slot;
  result->matrix.offset = to.matrix.offset;
  return true;
}

// Any kernel can write its result elsewhere in the same layout. Attention also takes other strides, but for the last.
static bool can_write(const oa_step *step, int output, const oa_matrix *moved) {
  const oa_matrix *old = &step->operands[output].matrix;
  bool takes_strides = oa_launches(step, oa_kernel_attention_backward) || //
                       (oa_launches(step, oa_kernel_attention) && output == 0);
  for (int axis = 0; axis < old->shape.rank; axis++) {
    int64_t change = moved->stride[axis] - old->stride[axis];
    bool is_free = takes_strides && axis < old->shape.rank - 1 && moved->stride[axis] > 0 && change % ALIGNMENT == 0;
    if (change != 0 && !is_free) return false;
  }
  return (moved->offset - old->offset) % ALIGNMENT == 0;
}

// Whether steps [first, end) do no more to the target's slot than to write other elements of it.
static bool is_untouched(const oa_recording *recording, const oa_slot_view *target, int first, int end) {
  oa_slot_view walk = oa_walk_of(target, &target->matrix.shape);
  for (int index = first; index < end; index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; step && i < step->operand_count; i++) {
      if (step->operands[i].slot != target->slot) continue;
      oa_slot_view other = oa_walk_of(&step->operands[i], &step->operands[i].matrix.shape);
      if (i >= step->launch.outputs.count || oa_walks_may_meet(recording, &walk, &other)) return false;
    }
  }
  return true;
}

static bool forward_result(oa_recording *recording, int index, const int *uses) {
  const oa_step *copy = recording->steps.items[index];
  const oa_slot_view *target = &copy->operands[0], *source = &copy->operands[1];
  const oa_slot *between = oa_slot_in(recording, source);
  if (between->role != OA_TEMPORARY || uses[source->slot] != 2 || oa_is_outside(oa_slot_in(recording, target)))
    return false;
  int first = between->first_use;
  oa_step *maker = recording->steps.items[first];
  if (!maker || first == index || index - first > OA_FARTHEST_MOVE) return false;
  if (maker->kind != OA_LAUNCH || maker->indivisible || !is_untouched(recording, target, first, index)) return false;
  for (int i = 0; i < maker->launch.outputs.count; i++) {
    oa_slot_view moved = maker->operands[i];
    if (moved.slot != source->slot || !follow_copy(copy, &moved) || !can_write(maker, i, &moved.matrix)) continue;
    maker->operands[i] = moved;
    return true;
  }
  return false;
}

void oa_skip_copies(oa_context *ctx, oa_recording *recording) {
  int *uses = oa_scratch(ctx, (size_t)recording->slots.count, sizeof(int));
  if (!uses) return;
  OA_EACH(step, recording->steps) {
    for (int i = 0; i < (*step)->operand_count; i++) {
      if ((*step)->operands[i].slot >= 0) uses[(*step)->operands[i].slot]++;
    }
  }
  for (int index = 0; index < recording->steps.count; index++) {
    if (is_plain_copy(recording->steps.items[index]) && forward_result(recording, index, uses))
      oa_remove_step(ctx, recording, index);
  }
}
