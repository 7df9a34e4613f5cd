// Decides which steps become one. Each place in the list of steps holds a group, at first of its own step alone. Each
// map or reduction in turn then looks back for groups whose results it uses. It joins one if compose.c can make a
// single step of the two, and if one of them can move to the other's place: past steps that have nothing to do with it.
//
//   t = a * b       u = x w       v = t + u       y = relu(v)       becomes       y = relu(a * b + x w)
#include "core/capture/plan.h"

enum { READ = 1, WRITTEN = 2 };

typedef struct {
  oa_recording *recording;
  oa_group *groups; // one for each place; empty where the steps have moved away
  int *later_uses;  // for the groups
  uint8_t *marks;   // for each slot, what the marked group does to it
  uint8_t outside;  // the same for all the outside slots together, which may share their memory
} fusion;

// A loop in which `view` points at each operand that a group has, and `access` tells what happens to it.
#define EACH_ACCESS(f, group, ...)                                                                                     \
  for (int member = 0; member < (group)->count; member++) {                                                            \
    const oa_step *step = (f)->recording->steps.items[(group)->steps[member]];                                         \
    for (const oa_slot_view *view = step->operands; view < step->operands + step->operand_count; view++) {             \
      const int access = view < step->operands + step->launch.outputs.count ? WRITTEN : READ;                          \
      if (view->slot >= 0) {                                                                                           \
        __VA_ARGS__;                                                                                                   \
      }                                                                                                                \
    }                                                                                                                  \
  }

static void mark(fusion *f, const oa_group *group, bool marked) {
  f->outside = 0;
  EACH_ACCESS(f, group, {
    f->marks[view->slot] = marked ? f->marks[view->slot] | access : 0;
    if (oa_is_outside(oa_slot_in(f->recording, view))) f->outside |= access;
  })
}

// What the marked group has to do with another.
typedef struct {
  bool depends; // one writes a slot that the other uses
  bool shares;  // they use the same slot in any way
  bool clashes; // their order matters, or may
} relation;

static relation relation_to(const fusion *f, const oa_group *group) {
  relation found = {false, false, false};
  EACH_ACCESS(f, group, {
    int marks = f->marks[view->slot];
    found.shares |= marks != 0;
    found.depends |= marks && ((marks | access) & WRITTEN);
    found.clashes |= f->outside && access == WRITTEN && oa_is_outside(oa_slot_in(f->recording, view));
  })
  // An error may stop a replay at any step, and the script then sees the outside writes that came before it.
  found.clashes |= found.depends || (group->count > 0 && (f->outside & WRITTEN));
  return found;
}

// Whether the group at one place may move to another, past all that is between the two.
static bool can_move(fusion *f, int from, int to) {
  bool clear = true;
  mark(f, &f->groups[from], true);
  for (int place = (int)oa_min(from, to) + 1; clear && place < oa_max(from, to); place++)
    clear = !relation_to(f, &f->groups[place]).clashes;
  mark(f, &f->groups[from], false);
  return clear;
}

static const oa_step *leader_of(const fusion *f, const oa_group *group) {
  return f->recording->steps.items[group->steps[0]];
}

static bool has_kernel(const fusion *f, const oa_group *group) {
  return !oa_launches(leader_of(f, group), oa_kernel_map);
}

static bool takes_epilogue(const oa_step *step) {
  const oa_device *device = oa_device_of(&step->operands[0].matrix);
  switch (step->launch.kernel) {
  case oa_kernel_gemm:
  case oa_kernel_convolve:
  case oa_kernel_norm_backward: return true;
  case oa_kernel_pool_backward: return device == device->ctx->cpu;
  case oa_kernel_quantized_product: return device != device->ctx->cpu;
  default: return false;
  }
}

// A survivor keeps its own step, which `prepare_survivors` may have to run alone.
static bool is_fusible(const oa_recording *recording, const oa_step *step) {
  return step->kind == OA_LAUNCH && !step->indivisible && !oa_slot_in(recording, &step->operands[0])->survivor;
}

// The positions that the step visits, if it can take in a chain before it: a map's, or the rows of a reduction.
static const oa_matrix *domain_of(const oa_step *step) {
  if (step->launch.kernel == oa_kernel_map) return &step->operands[0].matrix;
  if (step->launch.kernel != oa_kernel_reduce) return NULL;
  const oa_matrix *x = &step->operands[1].matrix;
  return oa_size(x, 2) == 1 && ((const oa_reduce_params *)step->launch.params.data)->kind != OA_PRODUCT ? x : NULL;
}

// Makes one group of those at two places, and returns its place; or else -1.
static int join(fusion *f, int earlier, int later) {
  const oa_group *first = &f->groups[earlier], *second = &f->groups[later];
  const int kernel = has_kernel(f, second); // which stays in front
  oa_group both = {first->count + second->count, {second->steps[0]}, f->later_uses};
  if (both.count > OA_COUNT(both.steps) || (kernel && has_kernel(f, first))) return -1;
  memcpy(both.steps + kernel, first->steps, (size_t)first->count * sizeof(int));
  memcpy(both.steps + kernel + first->count, second->steps + kernel, (size_t)(second->count - kernel) * sizeof(int));

  int place = can_move(f, later, earlier) ? earlier : can_move(f, earlier, later) ? later : -1;
  if (place < 0 || !oa_can_compose(f->recording, &both)) return -1;
  f->groups[earlier].count = f->groups[later].count = 0;
  f->groups[place] = both;
  return place;
}

// Neighbouring maps are also joined if they only read the same matrix, as the two gradients of a binary op do.
static void look_back(fusion *f, int index) {
  const int64_t elements = oa_elements(domain_of(f->recording->steps.items[index]));
  int place = index;
  bool adjacent = true;
  mark(f, &f->groups[place], true);
  for (int earlier = index - 1; earlier >= oa_max(index - OA_FARTHEST_MOVE, 0); earlier--) {
    const oa_group *group = &f->groups[earlier];
    if (group->count == 0) continue;
    const oa_step *leader = leader_of(f, group);
    int joined = -1;
    if (is_fusible(f->recording, leader) && (!has_kernel(f, group) || takes_epilogue(leader)) &&
        oa_elements(&leader->operands[0].matrix) == elements) {
      relation found = relation_to(f, group);
      bool beside = adjacent && found.shares && !has_kernel(f, group) && !has_kernel(f, &f->groups[place]);
      if (found.depends || beside) {
        mark(f, &f->groups[place], false);
        joined = join(f, earlier, place);
        if (joined >= 0) place = joined;
        mark(f, &f->groups[place], true);
      }
    }
    adjacent = adjacent && joined >= 0;
  }
  mark(f, &f->groups[place], false);
}

static void count_later_uses(const fusion *f, int *uses) {
  for (int index = f->recording->steps.count - 1; index >= 0; index--) {
    const oa_step *step = f->recording->steps.items[index];
    f->later_uses[index] = uses[step->operands[0].slot];
    for (int i = 0; i < step->operand_count; i++) {
      if (step->operands[i].slot >= 0) uses[step->operands[i].slot]++;
    }
  }
}

// If memory runs out on the way, the steps stay as they were.
static void replace_steps(oa_context *ctx, const fusion *f, oa_step **planned) {
  oa_recording *recording = f->recording;
  const int count = recording->steps.count;
  for (int place = 0; place < count && !oa_failed(ctx); place++) {
    const oa_group *group = &f->groups[place];
    if (group->count == 1) planned[place] = recording->steps.items[place];
    if (group->count > 1) planned[place] = oa_compose_step(ctx, recording, group);
  }
  for (int place = 0; place < count; place++) {
    if (f->groups[place].count == 1) continue;
    oa_step *unwanted = oa_failed(ctx) ? planned[place] : recording->steps.items[place];
    if (unwanted) oa_return_memory(ctx, unwanted, unwanted->bytes);
    if (!oa_failed(ctx)) recording->steps.items[place] = planned[place];
  }
}

void oa_fuse(oa_context *ctx, oa_recording *recording) {
  const size_t steps = (size_t)recording->steps.count, slots = (size_t)recording->slots.count;
  fusion f = {.recording = recording,
              .groups = oa_scratch(ctx, steps, sizeof(oa_group)),
              .later_uses = oa_scratch(ctx, steps, sizeof(int)),
              .marks = oa_scratch(ctx, slots, 1)};
  int *uses = oa_scratch(ctx, slots, sizeof(int));
  oa_step **planned = oa_scratch(ctx, steps, sizeof(oa_step *));
  if (oa_failed(ctx)) return;
  count_later_uses(&f, uses);
  for (int index = 0; index < recording->steps.count; index++) {
    const oa_step *step = recording->steps.items[index];
    f.groups[index] = (oa_group){1, {index}, f.later_uses};
    if (is_fusible(recording, step) && domain_of(step)) look_back(&f, index);
  }
  replace_steps(ctx, &f, planned);
}
