// Makes one step of a group: a chain, a kernel with the chain as its epilogue, or a reduction with it as its source.
#include <stdalign.h>

#include "core/capture/draft.h"

// The kernel may store its result in the place of an output, if the program then reads that before it writes there.
static bool can_take_results_place(const oa_draft *d, const oa_draft_value *output) {
  if (output->kind != OA_OUTPUT || output->first_write < d->values[0].last_use) return false;
  if (output->walk.matrix.offset != d->values[0].walk.matrix.offset) return false;
  for (const oa_draft_value *other = d->values; other < d->values + d->count; other++) {
    if (other != output && other->walk.slot == output->walk.slot) return false;
  }
  return !oa_is_outside(oa_slot_in(d->recording, &output->walk));
}

// The output that lies where the kernel's result does comes first. If there is none, and nothing else needs that
// result, it is moved to where one lies.
static oa_draft_value *first_output(oa_draft *d, bool result_is_needed) {
  for (oa_draft_value *v = d->values + 1; v < d->values + d->count; v++) {
    if (v->kind == OA_OUTPUT && v->walk.slot == d->values[0].walk.slot) return v;
  }
  for (oa_draft_value *v = d->values + 1; !result_is_needed && v < d->values + d->count; v++) {
    if (!can_take_results_place(d, v)) continue;
    d->values[0].walk.slot = v->walk.slot;
    return v;
  }
  return NULL;
}

// The axis along which a walk takes neighbours, if it stands still along all others; else -1. A single element has one
// past its last.
static int moving_axis(const oa_matrix *walk) {
  int found = walk->shape.rank;
  for (int axis = 0; axis < walk->shape.rank; axis++) {
    if (walk->stride[axis] == 0) continue;
    if (walk->stride[axis] != 1 || found < axis) return -1;
    found = axis;
  }
  return found;
}

// What `oa_epilogue` promises of the chain's operands.
static bool has_simple_operands(const oa_draft *d) {
  for (const oa_draft_value *v = d->values; v < d->values + d->count; v++) {
    if (v->kind == OA_SPARE || v->walk.slot < 0) continue;
    if (v->walk.matrix.dtype != d->program.compute || moving_axis(&v->walk.matrix) < 0) return false;
  }
  return true;
}

// The kernel goes on with its own operands while the chain is at work.
static bool suits_epilogue(const oa_draft *d, const oa_step *kernel) {
  if (!oa_is_dense(&kernel->operands[0].matrix) || oa_is_outside(oa_slot_in(d->recording, kernel->operands)))
    return false;
  for (const oa_draft_value *v = d->values; v < d->values + d->count; v++) {
    if (v->walk.slot < 0) continue;
    const bool written = v->kind != OA_INPUT || v == d->values;
    for (int i = 1; i < kernel->operand_count; i++) {
      const oa_slot_view *own = &kernel->operands[i];
      if (own->slot < 0 || !(written || i < kernel->launch.outputs.count)) continue;
      if (own->slot == v->walk.slot || oa_walks_may_meet(d->recording, own, &v->walk)) return false;
    }
    // A convolution may start over, and so apply its epilogue twice.
    for (const oa_draft_value *input = d->values + 1; v->kind == OA_OUTPUT && input < v; input++) {
      if (kernel->launch.kernel == oa_kernel_convolve && oa_same_walk(&input->walk, &v->walk)) return false;
    }
  }
  return true;
}

// The chain's last instruction gives what is reduced, and the chain stores nothing.
static bool suits_source(const oa_draft *d, const oa_step *reduce) {
  const oa_slot_view x = oa_walk_of(&reduce->operands[1], &reduce->operands[1].matrix.shape);
  for (const oa_draft_value *v = d->values; v < d->values + d->count; v++) {
    if (v->kind == OA_OUTPUT || v->walk.slot == reduce->operands[0].slot) return false;
  }
  return oa_same_walk(&d->values[d->program.code[d->program.length - 1].result].walk, &x) &&
         x.matrix.dtype == d->program.compute && x.matrix.offset == 0 && oa_is_dense(&x.matrix);
}

// Whether a write of the group must not be stopped halfway.
static bool is_writing(const oa_recording *recording, const oa_group *group) {
  for (int member = 0; member < group->count; member++) {
    const oa_step *step = recording->steps.items[group->steps[member]];
    if (step->writing && oa_is_outside(oa_slot_in(recording, step->operands))) return true;
  }
  return false;
}

// The kernel that leads the group, or NULL if it has only maps.
static const oa_step *kernel_of(const oa_recording *recording, const oa_group *group) {
  const oa_step *leader = recording->steps.items[group->steps[0]];
  return oa_launches(leader, oa_kernel_map) ? NULL : leader;
}

static bool write_draft(oa_draft *d, const oa_recording *recording, const oa_group *group) {
  const oa_step *kernel = kernel_of(recording, group);
  const bool follows = kernel && !oa_launches(kernel, oa_kernel_reduce);
  if (!oa_begin_draft(d, recording, group, follows ? kernel->operands : NULL)) return false;
  if (kernel && (!has_simple_operands(d) || is_writing(recording, group))) return false;
  if (kernel && !follows) return suits_source(d, kernel) && oa_finish_draft(d, NULL);
  if (follows && (oa_slot_in(recording, kernel->operands)->first_use != group->steps[0] || !suits_epilogue(d, kernel)))
    return false;
  oa_draft_value *first = follows ? first_output(d, oa_is_needed_later(recording, group, group->steps[0])) : NULL;
  return oa_finish_draft(d, first) && d->outputs > 0;
}

bool oa_can_compose(const oa_recording *recording, const oa_group *group) {
  oa_draft d;
  return write_draft(&d, recording, group);
}

// The name that all the steps have, if they have one.
static const char *name_of(const oa_recording *recording, const oa_group *group) {
  const char *name = recording->steps.items[group->steps[0]]->launch.op;
  for (int member = 1; member < group->count; member++) {
    if (recording->steps.items[group->steps[member]]->launch.op != name) return "fused";
  }
  return name;
}

static void describe_input(oa_epilogue *epilogue, int input, const oa_matrix *walk) {
  const int axis = moving_axis(walk), rank = walk->shape.rank;
  epilogue->inputs[input].size = axis < rank ? walk->shape.size[axis] : 1;
  epilogue->inputs[input].repeats = oa_shape_product(&walk->shape, axis < rank ? axis + 1 : 0, rank);
}

// The block is laid out as in record.c. With a kernel, the program's outputs follow the kernel's, and so do its inputs:
//   [ oa_step | views | pointers | the program | oa_epilogue | the kernel's parameters ]
oa_step *oa_compose_step(oa_context *ctx, const oa_recording *recording, const oa_group *group) {
  oa_draft d;
  write_draft(&d, recording, group);
  const oa_step *leader = kernel_of(recording, group);
  const oa_launch kernel = leader ? leader->launch : (oa_launch){0};
  const int first_input = kernel.outputs.count + d.outputs, count = first_input + kernel.inputs.count + d.inputs;
  size_t bytes = sizeof(oa_step) + (size_t)count * (sizeof(oa_slot_view) + sizeof(oa_matrix *)) + sizeof(oa_program);
  if (leader) bytes += sizeof(oa_epilogue) + kernel.params.size;
  oa_step *step = oa_take_memory(ctx, bytes, alignof(max_align_t));
  if (!step) return NULL;
  *step = (oa_step){.bytes = bytes, .kind = OA_LAUNCH, .writing = is_writing(recording, group), .operand_count = count};
  oa_matrix **items = (oa_matrix **)(step->operands + count);
  oa_program *program = memcpy(items + count, &d.program, sizeof d.program);
  oa_epilogue *epilogue = leader ? (oa_epilogue *)(program + 1) : NULL;
  step->launch = (oa_launch){.kernel = oa_kernel_chain,
                             .op = name_of(recording, group),
                             .outputs = {items + kernel.outputs.count, d.outputs},
                             .inputs = {items + count - d.inputs, d.inputs},
                             .params = OA_PARAMS(*program)};

  for (const oa_draft_value *v = d.values; v < d.values + d.count; v++) {
    if (v->kind == OA_SPARE) continue;
    oa_slot_view *view =
        &step->operands[kernel.outputs.count + v->number + (v->kind == OA_INPUT ? kernel.inputs.count : 0)];
    *view = v->walk;
    if (view->slot < 0) continue;
    if (epilogue && v->kind == OA_INPUT) describe_input(epilogue, v->number - d.outputs, &view->matrix);
    oa_reshape_walk(view, &d.shape);
  }
  if (epilogue) {
    for (int i = 0; i < leader->operand_count; i++)
      step->operands[i < kernel.outputs.count ? i : i + d.outputs] = leader->operands[i];
    if (d.follows_kernel) step->operands[0].slot = d.values[0].walk.slot;
    if (!d.follows_kernel) step->operands[1].slot = step->operands[0].slot; // only its shape counts, so any will do
    epilogue->map = step->launch;
    step->launch = kernel;
    step->launch.outputs.items = items;
    step->launch.inputs.items = items + first_input;
    step->launch.epilogue = epilogue;
    if (kernel.params.size > 0) step->launch.params.data = memcpy(epilogue + 1, kernel.params.data, kernel.params.size);
  }
  for (int i = 0; i < count; i++) items[i] = step->operands[i].slot < 0 ? NULL : &step->operands[i].matrix;
  return step;
}
