// Writes the program that does what a group of maps does.
//
// The maps have the same number of elements, in any shapes. The program visits position 0 of all of them, then position
// 1, and so on. That gives what the maps give one after the other, provided that an element which one of them writes
// is used by the others at the same position alone: their operands have the same walk, or do not meet.
#include "core/capture/draft.h"

static int add_value(oa_draft *d, const oa_slot_view *walk, oa_value constant) {
  d->values[d->count] = (oa_draft_value){.walk = *walk, .constant = constant, .kind = OA_INPUT};
  return d->count++;
}

static int find_value(const oa_draft *d, const oa_slot_view *walk) {
  int found = d->count - 1;
  while (found >= 0 && (d->values[found].walk.slot != walk->slot || !oa_same_walk(&d->values[found].walk, walk)))
    found--;
  return found;
}

// Compared so that -0 is not 0.
static int constant_value(oa_draft *d, oa_value constant) {
  for (int i = 0; i < d->count; i++) {
    const oa_value *known = &d->values[i].constant;
    if (known->type == constant.type && known->number == constant.number &&
        (constant.type == OA_INTEGER ? known->integer == constant.integer : constant.number != 0))
      return i;
  }
  return add_value(d, &(oa_slot_view){.slot = -1}, constant);
}

// A register has the dtype of the arithmetic, so one that stands for narrower elements is rounded before it is read.
static int read_value(oa_draft *d, const oa_slot_view *walk) {
  int found = find_value(d, walk);
  if (found < 0) return add_value(d, walk, oa_nil());
  const oa_dtype dtype = walk->matrix.dtype;
  if (d->values[found].kind == OA_INPUT || dtype == d->program.compute) return found;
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

static bool add_instruction(oa_draft *d, int index) {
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
  if (result < 0 || d->values[result].kind == OA_INPUT) {
    result = add_value(d, &walk, oa_nil());
    d->values[result].kind = OA_OUTPUT;
    d->values[result].first_write = at;
  }
  d->values[result].last_write = d->values[result].last_use = at;
  d->values[result].writer = index;
  next->result = (uint8_t)result;
  return found >= 0;
}

static bool keeps_positions_apart(const oa_draft *d) {
  for (const oa_draft_value *a = d->values; a < d->values + d->count; a++) {
    if (a->kind == OA_INPUT && !(d->follows_kernel && a == d->values)) continue;
    const bool outside = oa_is_outside(oa_slot_in(d->recording, &a->walk));
    for (const oa_draft_value *b = d->values; b < d->values + d->count; b++) {
      if (b->walk.slot < 0 || (b->walk.slot != a->walk.slot && !outside)) continue;
      if (!oa_same_walk(&a->walk, &b->walk) && oa_walks_may_meet(d->recording, &a->walk, &b->walk)) return false;
    }
  }
  return true;
}

bool oa_is_needed_later(const oa_recording *recording, const oa_group *group, int writer) {
  const int slot = recording->steps.items[writer]->operands[0].slot;
  int uses = 0;
  for (int member = 0; member < group->count; member++) {
    const oa_step *step = recording->steps.items[group->steps[member]];
    for (int i = 0; group->steps[member] > writer && i < step->operand_count; i++)
      uses += step->operands[i].slot == slot;
  }
  return recording->slots.items[slot].role != OA_TEMPORARY || uses < group->later_uses[writer];
}

// A spare register is free again at the instruction that last uses it.
static bool number_registers(oa_draft *d, oa_draft_value *first) {
  oa_draft_value *const end = d->values + d->count;
  if (first) first->number = d->outputs++;
  for (oa_draft_value *v = d->values; v < end; v++) {
    if (v->kind == OA_OUTPUT && v != first) v->number = d->outputs++;
  }
  for (oa_draft_value *v = d->values; v < end; v++) {
    if (v->kind == OA_INPUT) v->number = d->outputs + d->inputs++;
  }
  if (d->inputs > OA_PROGRAM_INPUTS || d->outputs + d->inputs > OA_PROGRAM_OPERANDS) return false;
  int busy_until[OA_PROGRAM_SPARES] = {0};
  for (oa_draft_value *v = d->values; v < end; v++) {
    if (v->kind == OA_INPUT) d->program.constants[v->number - d->outputs] = v->constant;
    if (v->kind != OA_SPARE) continue;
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

static bool is_operand(const oa_draft_value *v) { return v->kind != OA_SPARE && v->walk.slot >= 0; }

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
static bool find_shape(oa_draft *d, int64_t elements) {
  int64_t sizes[OA_MAX_RANK];
  int rank = 0;
  for (int64_t inner = 1, outer; inner < elements || rank == 0; inner = outer) {
    outer = elements;
    for (const oa_draft_value *v = d->values; v < d->values + d->count; v++) {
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

bool oa_begin_draft(oa_draft *d, const oa_recording *recording, const oa_group *group, const oa_slot_view *result) {
  oa_step *const *steps = recording->steps.items;
  const int first = !oa_launches(steps[group->steps[0]], oa_kernel_map);
  const oa_device *device = oa_device_of(&steps[group->steps[0]]->operands[0].matrix);
  d->recording = recording;
  d->follows_kernel = result;
  d->program.compute = arithmetic_of(steps[group->steps[first]]);
  d->program.length = d->count = d->outputs = d->inputs = 0;
  d->shape = steps[group->steps[first]]->operands[0].matrix.shape;
  if (!oa_is_float(d->program.compute)) return false;
  if (result) {
    oa_slot_view walk = oa_walk_of(result, &result->matrix.shape);
    add_value(d, &walk, oa_nil());
  }
  for (int member = first; member < group->count; member++) {
    if (oa_device_of(&steps[group->steps[member]]->operands[0].matrix) != device) return false;
    if (!add_instruction(d, group->steps[member])) return false;
  }
  for (oa_draft_value *v = d->values; v < d->values + d->count; v++) {
    if (v->kind == OA_OUTPUT && !oa_is_needed_later(recording, group, v->writer)) v->kind = OA_SPARE;
    if (is_operand(v) && is_transposed(&v->walk.matrix)) return false;
  }
  return keeps_positions_apart(d);
}

bool oa_finish_draft(oa_draft *d, oa_draft_value *first) {
  return number_registers(d, first) && find_shape(d, oa_shape_product(&d->shape, 0, d->shape.rank));
}
