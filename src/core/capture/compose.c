// Writes the program that does what a group of maps does, and makes the step that runs it.
//
// The maps have the same number of elements, in any shapes. The program visits position 0 of all of them, then position
// 1, and so on. That gives what the maps give one after the other, provided that an element which one of them writes
// is used by the others at the same position alone: their operands have the same walk, or do not meet.
#include <stdalign.h>

#include "core/capture/plan.h"

// What a register holds. Elements that are read and then written are two values.
typedef struct {
  oa_slot_view walk; // in slot -1 for a constant
  oa_value constant;
  enum { INPUT, OUTPUT, SPARE } kind;
  int first_write, last_write, last_use; // instructions
  int writer;                            // the step of the last write
  int number;                            // of its register
} value;

typedef struct {
  const oa_recording *recording;
  const oa_step *kernel; // whose first output is value 0; or NULL
  oa_program program;    // its instructions name values, until `number_registers`
  int count, outputs, inputs;
  value values[1 + OA_PROGRAM_LENGTH * (1 + OA_MAP_INPUTS)];
  oa_shape shape; // of every operand
} draft;

static int add_value(draft *d, const oa_slot_view *walk, oa_value constant) {
  d->values[d->count] = (value){.walk = *walk, .constant = constant, .kind = INPUT};
  return d->count++;
}

static int find_value(const draft *d, const oa_slot_view *walk) {
  int found = d->count - 1;
  while (found >= 0 && (d->values[found].walk.slot != walk->slot || !oa_same_walk(&d->values[found].walk, walk)))
    found--;
  return found;
}

// Compared so that -0 is not 0.
static int constant_value(draft *d, oa_value constant) {
  for (int i = 0; i < d->count; i++) {
    const oa_value *known = &d->values[i].constant;
    if (known->type == constant.type && known->number == constant.number &&
        (constant.type == OA_INTEGER ? known->integer == constant.integer : constant.number != 0))
      return i;
  }
  return add_value(d, &(oa_slot_view){.slot = -1}, constant);
}

// A register has the dtype of the arithmetic, so one that stands for narrower elements is rounded before it is read.
static int read_value(draft *d, const oa_slot_view *walk) {
  int found = find_value(d, walk);
  if (found < 0) return add_value(d, walk, oa_nil());
  const oa_dtype dtype = walk->matrix.dtype;
  if (d->values[found].kind == INPUT || dtype == d->program.compute) return found;
  if (!oa_is_half(dtype) && dtype != OA_BOOL) return -1;
  d->program.code[d->values[found].last_write].rounding = (uint8_t)dtype;
  return found;
}

// f32 or f64, unless the map cannot be part of a chain. Integers become floats in the same way on the way in as on the
// way out, so such a cast can. A copy of halves cannot, as by itself it keeps even the bits of a NaN.
static oa_dtype arithmetic_of(const oa_step *map) {
  const oa_map_params *params = map->launch.params.data;
  const oa_dtype out = map->operands[0].matrix.dtype;
  if (params->formula != oa_formula_copy || map->operands[1].slot < 0) return oa_widened(params->compute);
  if (!oa_is_float(params->compute)) return out == OA_F32 || out == OA_F64 ? out : params->compute;
  return oa_is_half(out) && out == map->operands[1].matrix.dtype ? OA_I32 : oa_widened(params->compute);
}

static bool add_instruction(draft *d, int index) {
  const oa_step *map = d->recording->steps.items[index];
  const oa_map_params *own = map->launch.params.data;
  const oa_shape *shape = &map->operands[0].matrix.shape;
  const int at = d->program.length;
  if (at == OA_PROGRAM_LENGTH || arithmetic_of(map) != d->program.compute) return false;
  oa_instruction *next = &d->program.code[d->program.length++];
  *next = (oa_instruction){.formula = (uint8_t)own->formula};
  int found = -1;
  bool absent[OA_MAP_INPUTS];
  for (int i = 0; i < OA_MAP_INPUTS; i++) {
    const oa_slot_view *input = &map->operands[1 + i];
    absent[i] = input->slot < 0 && !oa_is_number(own->constants[i]);
    if (absent[i]) continue;
    oa_slot_view walk = input->slot < 0 ? *input : oa_walk_of(input, shape);
    found = input->slot < 0 ? constant_value(d, own->constants[i]) : read_value(d, &walk);
    if (found < 0) return false;
    next->operands[i] = (uint8_t)found;
    d->values[found].last_use = at;
  }
  for (int i = 0; i < OA_MAP_INPUTS; i++) {
    if (absent[i]) next->operands[i] = (uint8_t)found; // the formula ignores it, but it must be readable
  }

  oa_slot_view walk = oa_walk_of(&map->operands[0], shape);
  int result = find_value(d, &walk);
  if (result < 0 || d->values[result].kind == INPUT) {
    result = add_value(d, &walk, oa_nil());
    d->values[result].kind = OUTPUT;
    d->values[result].first_write = at;
  }
  d->values[result].last_write = d->values[result].last_use = at;
  d->values[result].writer = index;
  next->result = (uint8_t)result;
  return found >= 0;
}

static bool keeps_positions_apart(const draft *d) {
  for (const value *a = d->values; a < d->values + d->count; a++) {
    if (a->kind == INPUT && !(d->kernel && a == d->values)) continue;
    const bool outside = oa_is_outside(oa_slot_in(d->recording, &a->walk));
    for (const value *b = d->values; b < d->values + d->count; b++) {
      if (b->walk.slot < 0 || (b->walk.slot != a->walk.slot && !outside)) continue;
      if (!oa_same_walk(&a->walk, &b->walk) && oa_walks_may_meet(d->recording, &a->walk, &b->walk)) return false;
    }
  }
  return true;
}

// Whether anything but the group may read what that step has written to the slot.
static bool is_needed_later(const oa_recording *recording, const int *later_uses, const oa_group *group, int writer) {
  const int slot = recording->steps.items[writer]->operands[0].slot;
  int uses = 0;
  for (int member = 0; member < group->count; member++) {
    const oa_step *step = recording->steps.items[group->steps[member]];
    for (int i = 0; group->steps[member] > writer && i < step->operand_count; i++)
      uses += step->operands[i].slot == slot;
  }
  return recording->slots.items[slot].role != OA_TEMPORARY || uses < later_uses[writer];
}

// The kernel may store its result in the place of an output, if the program then reads that before it writes there.
static bool can_take_results_place(const draft *d, const value *output) {
  if (output->kind != OUTPUT || output->first_write < d->values[0].last_use) return false;
  if (output->walk.matrix.offset != d->values[0].walk.matrix.offset) return false;
  for (const value *other = d->values; other < d->values + d->count; other++) {
    if (other != output && other->walk.slot == output->walk.slot) return false;
  }
  return !oa_is_outside(oa_slot_in(d->recording, &output->walk));
}

// The output that lies where the kernel's result does comes first. If there is none, and nothing else needs that
// result, it is moved to where one lies.
static value *first_output(draft *d, bool result_is_needed) {
  for (value *v = d->values + 1; v < d->values + d->count; v++) {
    if (v->kind == OUTPUT && v->walk.slot == d->values[0].walk.slot) return v;
  }
  for (value *v = d->values + 1; !result_is_needed && v < d->values + d->count; v++) {
    if (!can_take_results_place(d, v)) continue;
    d->values[0].walk.slot = v->walk.slot;
    return v;
  }
  return NULL;
}

// A spare register is free again at the instruction that last uses it.
static bool number_registers(draft *d, value *first) {
  value *const end = d->values + d->count;
  if (first) first->number = d->outputs++;
  for (value *v = d->values; v < end; v++) {
    if (v->kind == OUTPUT && v != first) v->number = d->outputs++;
  }
  for (value *v = d->values; v < end; v++) {
    if (v->kind == INPUT) v->number = d->outputs + d->inputs++;
  }
  if (d->outputs == 0 || d->inputs > OA_PROGRAM_INPUTS || d->outputs + d->inputs > OA_PROGRAM_OPERANDS) return false;
  int busy_until[OA_PROGRAM_SPARES] = {0};
  for (value *v = d->values; v < end; v++) {
    if (v->kind == INPUT) d->program.constants[v->number - d->outputs] = v->constant;
    if (v->kind != SPARE) continue;
    int spare = 0;
    while (spare < OA_PROGRAM_SPARES && busy_until[spare] > v->first_write) spare++;
    if (spare == OA_PROGRAM_SPARES) return false;
    busy_until[spare] = v->last_use;
    v->number = d->outputs + d->inputs + spare;
  }
  for (oa_instruction *at = d->program.code; at < d->program.code + d->program.length; at++) {
    at->result = (uint8_t)d->values[at->result].number;
    for (int i = 0; i < OA_MAP_INPUTS; i++) at->operands[i] = (uint8_t)d->values[at->operands[i]].number;
  }
  return true;
}

static bool is_operand(const value *v) { return v->kind != SPARE && v->walk.slot >= 0; }

// The map kernel has a way of its own through a large transposed operand, which saves more than a chain would.
static bool is_transposed(const oa_matrix *walk) {
  enum { CACHED_ELEMENTS = 1 << 12 };
  const int inner = walk->shape.rank - 1;
  for (int axis = 0; axis < inner; axis++) {
    if (walk->stride[axis] == 1 && walk->stride[inner] > 1) return oa_elements(walk) > CACHED_ELEMENTS;
  }
  return false;
}

// The shape with an axis wherever some operand's walk has one. It is found from the innermost axis outwards.
static bool find_shape(draft *d, int64_t elements) {
  int64_t sizes[OA_MAX_RANK];
  int rank = 0;
  for (int64_t inner = 1, outer; inner < elements || rank == 0; inner = outer) {
    outer = elements;
    for (const value *v = d->values; v < d->values + d->count; v++) {
      const oa_shape *own = &v->walk.matrix.shape;
      int64_t cut = 1;
      for (int axis = own->rank - 1; is_operand(v) && axis >= 0 && cut <= inner; axis--) cut *= own->size[axis];
      if (cut > inner) outer = oa_min(outer, cut);
    }
    if (rank == OA_MAX_RANK || outer % inner != 0) return false;
    sizes[rank++] = outer / inner;
  }
  d->shape.rank = rank;
  for (int axis = 0; axis < rank; axis++) d->shape.size[axis] = sizes[rank - 1 - axis];
  return true;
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

// What `oa_epilogue` promises. The kernel reads its own inputs while parts of the outputs are already being written.
static bool suits_epilogue(const draft *d) {
  const oa_step *kernel = d->kernel;
  if (!oa_is_dense(&kernel->operands[0].matrix) || oa_is_outside(oa_slot_in(d->recording, kernel->operands)))
    return false;
  for (const value *v = d->values; v < d->values + d->count; v++) {
    if (v->walk.slot < 0) continue;
    const oa_matrix *m = &v->walk.matrix;
    if (v->kind != SPARE && (m->dtype != d->program.compute || moving_axis(m) < 0)) return false;
    const bool written = v->kind != INPUT || v == d->values;
    for (int i = 1; i < kernel->operand_count; i++) {
      const oa_slot_view *own = &kernel->operands[i];
      if (own->slot < 0 || !(written || i < kernel->launch.outputs.count)) continue;
      if (own->slot == v->walk.slot || oa_walks_may_meet(d->recording, own, &v->walk)) return false;
    }
    // A convolution may start over, and so apply its epilogue twice.
    for (const value *input = d->values + 1; v->kind == OUTPUT && input < v; input++) {
      if (kernel->launch.kernel == oa_kernel_convolve && oa_same_walk(&input->walk, &v->walk)) return false;
    }
  }
  return true;
}

// Whether a write of the group must not be stopped halfway.
static bool is_writing(const oa_recording *recording, const oa_group *group) {
  for (int member = 0; member < group->count; member++) {
    const oa_step *step = recording->steps.items[group->steps[member]];
    if (step->writing && oa_is_outside(oa_slot_in(recording, step->operands))) return true;
  }
  return false;
}

static bool write_draft(draft *d, const oa_recording *recording, const int *later_uses, const oa_group *group) {
  const oa_step *leader = recording->steps.items[group->steps[0]];
  const oa_slot_view *out = &leader->operands[0];
  d->recording = recording;
  d->kernel = oa_launches(leader, oa_kernel_map) ? NULL : leader;
  d->program.compute = d->kernel ? out->matrix.dtype : arithmetic_of(leader);
  d->program.length = d->count = d->outputs = d->inputs = 0;
  if (d->program.compute != OA_F32 && d->program.compute != OA_F64) return false;
  if (d->kernel) {
    if (is_writing(recording, group) || oa_slot_in(recording, out)->first_use != group->steps[0]) return false;
    oa_slot_view walk = oa_walk_of(out, &out->matrix.shape);
    add_value(d, &walk, oa_nil());
  }
  for (int member = d->kernel != NULL; member < group->count; member++) {
    const oa_step *map = recording->steps.items[group->steps[member]];
    if (oa_device_of(&map->operands[0].matrix) != oa_device_of(&out->matrix)) return false;
    if (!add_instruction(d, group->steps[member])) return false;
  }
  for (value *v = d->values; v < d->values + d->count; v++) {
    if (v->kind == OUTPUT && !is_needed_later(recording, later_uses, group, v->writer)) v->kind = SPARE;
    if (is_operand(v) && is_transposed(&v->walk.matrix)) return false;
  }
  if (!keeps_positions_apart(d) || (d->kernel && !suits_epilogue(d))) return false;
  value *first = d->kernel ? first_output(d, is_needed_later(recording, later_uses, group, group->steps[0])) : NULL;
  return number_registers(d, first) && find_shape(d, oa_elements(&out->matrix));
}

bool oa_can_compose(const oa_recording *recording, const int *later_uses, const oa_group *group) {
  draft d;
  return write_draft(&d, recording, later_uses, group);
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
oa_step *oa_compose_step(oa_context *ctx, const oa_recording *recording, const int *later_uses, const oa_group *group) {
  draft d;
  write_draft(&d, recording, later_uses, group);
  const oa_launch kernel = d.kernel ? d.kernel->launch : (oa_launch){0};
  const int first_input = kernel.outputs.count + d.outputs, count = first_input + kernel.inputs.count + d.inputs;
  size_t bytes = sizeof(oa_step) + (size_t)count * (sizeof(oa_slot_view) + sizeof(oa_matrix *)) + sizeof(oa_program);
  if (d.kernel) bytes += sizeof(oa_epilogue) + kernel.params.size;
  oa_step *step = oa_take_memory(ctx, bytes, alignof(max_align_t));
  if (!step) return NULL;
  *step = (oa_step){.bytes = bytes, .kind = OA_LAUNCH, .writing = is_writing(recording, group), .operand_count = count};
  oa_matrix **items = (oa_matrix **)(step->operands + count);
  oa_program *program = memcpy(items + count, &d.program, sizeof d.program);
  oa_epilogue *epilogue = d.kernel ? (oa_epilogue *)(program + 1) : NULL;
  step->launch = (oa_launch){.kernel = oa_kernel_chain,
                             .op = name_of(recording, group),
                             .outputs = {items + kernel.outputs.count, d.outputs},
                             .inputs = {items + count - d.inputs, d.inputs},
                             .params = OA_PARAMS(*program)};

  for (const value *v = d.values; v < d.values + d.count; v++) {
    if (v->kind == SPARE) continue;
    oa_slot_view *view =
        &step->operands[kernel.outputs.count + v->number + (v->kind == INPUT ? kernel.inputs.count : 0)];
    *view = v->walk;
    if (view->slot < 0) continue;
    if (epilogue && v->kind == INPUT) describe_input(epilogue, v->number - d.outputs, &view->matrix);
    oa_reshape_walk(view, &d.shape);
  }
  if (epilogue) {
    for (int i = 0; i < d.kernel->operand_count; i++)
      step->operands[i < kernel.outputs.count ? i : i + d.outputs] = d.kernel->operands[i];
    step->operands[0].slot = d.values[0].walk.slot;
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
