// The passes of the planner, and what they share. Private to this folder.
#ifndef OA_CAPTURE_PLAN_H
#define OA_CAPTURE_PLAN_H

#include "core/capture/recording.h"
#include "core/kernels/program.h"

// The passes, in their order. Each finds the steps linked, and may leave NULL in place of some.
void oa_drop_unread(oa_context *ctx, oa_recording *recording);
void oa_keep_constants(oa_context *ctx, oa_recording *recording);
void oa_skip_copies(oa_context *ctx, oa_recording *recording);
void oa_fuse(oa_context *ctx, oa_recording *recording);
void oa_assign_buffers(oa_context *ctx, oa_recording *recording);

// No work moves past more steps than this. That keeps planning linear in their number, and keeps what is computed again
// to save memory, as by `oa.recompute`, away from where it was computed first.
enum { OA_FARTHEST_MOVE = 24 };

static inline void oa_remove_step(oa_context *ctx, oa_recording *recording, int index) {
  oa_return_memory(ctx, recording->steps.items[index], recording->steps.items[index]->bytes);
  recording->steps.items[index] = NULL;
}

static inline bool oa_launches(const oa_step *step, oa_kernel kernel) {
  return step->kind == OA_LAUNCH && step->launch.kernel == kernel;
}

// The number of leading operands that the step writes.
static inline int oa_written_count(const oa_step *step) {
  return step->launch.outputs.count + (step->launch.epilogue ? step->launch.epilogue->map.outputs.count : 0);
}

// Whether the script may see the slot's memory while a replay is under way, or after one has failed.
static inline bool oa_is_outside(const oa_slot *slot) {
  return slot->role == OA_INCOMING || slot->role == OA_LASTING || slot->survivor;
}

// walks.c. A walk is a view with as few axes as give its elements in the same order: none of size 1, unless that is its
// only one. Views that name the same elements in the same order have the same walk, whatever their shapes.

// Of the view as it is broadcast to `shape`.
oa_slot_view oa_walk_of(const oa_slot_view *view, const oa_shape *shape);
bool oa_same_walk(const oa_slot_view *a, const oa_slot_view *b);
// Whether two walks may have an element in common, in any replay.
bool oa_walks_may_meet(const oa_recording *recording, const oa_slot_view *a, const oa_slot_view *b);
// Gives the walk the axes of `shape`. False if that would need more than one stride for an axis.
bool oa_reshape_walk(oa_slot_view *walk, const oa_shape *shape);

// compose.c

// Steps that are to become one, by their numbers: maps in their order. A kernel that takes them in stands in front.
typedef struct {
  int count;
  int steps[1 + OA_PROGRAM_LENGTH];
  const int *later_uses; // for each step of the recording: how many operands of later ones are in its first one's slot
} oa_group;

bool oa_can_compose(const oa_recording *recording, const oa_group *group);
oa_step *oa_compose_step(oa_context *ctx, const oa_recording *recording, const oa_group *group);

#endif
