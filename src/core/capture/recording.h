// What a recording holds. Private to this folder.
#ifndef OA_CAPTURE_RECORDING_H
#define OA_CAPTURE_RECORDING_H

#include "core/capture/capture.h"
#include "core/device.h"
#include "core/timeslice.h"

// Where the memory of a slot comes from in a replay.
typedef enum {
  OA_TEMPORARY, // made and dropped by the call; shares a buffer with others
  OA_OUTGOING,  // made by the call and left behind: new for each replay
  OA_INCOMING,  // an argument, or a gradient that was there before: whatever that is at each replay
  OA_LASTING,   // the same storage every time: parameters, state and constants
} oa_role;

// A slot stands for one storage of the recorded call. Steps point at its proxy, so a replay moves all of them to other
// memory by setting one pointer.
typedef struct {
  oa_storage proxy;
  oa_role role;
  // The real storage. It is held for good if the slot is lasting, and otherwise during a replay. While recording it is
  // only watched, and becomes NULL when the call lets go of it.
  oa_storage *storage;
  oa_storage *survivor; // what the first replay must write, because the caller still holds it
  size_t host_filled;   // bytes that the host put there and that no step uploads yet
  bool saved;           // whether a gradient rule reads it

  // From `oa_link_steps` and the plan.
  int first_use, last_use; // steps; -1 if there are none
  int writes;              // the number of steps that write it
  int made_by;             // the last step that writes it other than in place, or -1
  int buffer;              // of a temporary
  size_t margin;           // the bytes of that buffer which come before it

  // For fit.c.
  oa_storage *original; // of a lasting storage, or of an incoming one in the call that was last matched
  int writer;           // the number, from 1, of the first slot that wrote that original when recorded, or 0

  // For a replay.
  int64_t offset, shift; // of an incoming matrix in its storage, and the change since the last replay
  uint64_t version;      // of the storage when the last slice began
} oa_slot;

// A shape and strides in a slot. Slots move while their list grows, so `matrix.storage` is set only at the end.
typedef struct {
  oa_matrix matrix;
  int slot;
} oa_slot_view;

// One for each kind of work in `oa_observer`.
typedef enum { OA_LAUNCH, OA_UPLOAD, OA_SEED, OA_TRANSFER } oa_step_kind;

// One block with its arrays. The parameters of an upload are its bytes, and those of a seed an `oa_generator`.
typedef struct {
  size_t bytes;
  oa_step_kind kind;
  bool writing;     // into an existing matrix, which the host must not interrupt
  bool indivisible; // whether it is in a group that happens all or none: an update
  bool joined;      // whether the step before it is in the same group
  oa_launch launch;
  int operand_count;
  oa_slot_view operands[]; // outputs, then inputs; the slot of an absent one is -1
} oa_step;

// What the call does to the gradient of a leaf, such as a parameter. The gradient that it finds is one more argument,
// and the one that it leaves is one more result.
typedef struct {
  oa_node *leaf;
  bool drops;         // the gradient before any other use, so that it does not matter whether there was one
  int entry_slot;     // of the gradient that it finds, or -1 for none
  oa_matrix *entry;   // that gradient, while recording; the leaf then holds a stand-in for it
  bool changes;       // whether it leaves another gradient than it found
  oa_slot_view exit;  // that other one; in slot -1 for none
  oa_matrix *pending; // the same during a replay, which gives it to the leaf only once all has gone well
} oa_leaf_use;

typedef struct {
  int slot;
  oa_matrix *stand_in; // while recording
  oa_node *leaf;       // while recording, its leaf if it is one; afterwards, only if the steps are tied to it
} oa_recorded_argument;

typedef struct {
  oa_slot_view view;
  bool differentiable; // whether the call returned it with a graph
  oa_matrix *pending;  // from the start of a replay until the caller takes it
} oa_recorded_result;

// Memory that temporaries use in turn.
typedef struct {
  oa_device *device;
  size_t bytes;
  oa_storage *storage; // during a replay
} oa_buffer;

// A list that `OA_MAKE_ROOM` grows, and a loop in which `item` points at each of its items.
#define OA_GROWING(type)                                                                                               \
  struct {                                                                                                             \
    type *items;                                                                                                       \
    int count, capacity;                                                                                               \
  }

#define OA_EACH(item, list)                                                                                            \
  for (__typeof__ (&*(list).items)(item) = (list).items, end = (item) ? (item) + (list).count : NULL; (item) != end;   \
       (item)++)

struct oa_recording {
  oa_observer observer;
  OA_GROWING(oa_slot) slots;
  OA_GROWING(int) outside; // the slots that are incoming or, constants aside, lasting
  OA_GROWING(oa_step *) steps;
  OA_GROWING(oa_leaf_use) leaves;
  OA_GROWING(oa_recorded_argument) arguments;
  OA_GROWING(oa_recorded_result) results;
  OA_GROWING(oa_buffer) buffers;
  oa_node *spent_graph; // behind differentiable results, so that a backward pass through them is an error
  bool writes_outside;  // whether it writes a slot that is incoming or lasting

  // Whether it may be repeated.
  bool repeatable;
  const char *obstacle; // the op that first forbade that
  uint64_t epoch;       // the context's `pin_epoch` at the start

  // The call took `draws` seeds from the generator, starting at the count `first_draw`.
  uint64_t first_draw, draws;
  oa_generator generator; // before the recorded call; then, before the current replay

  // While recording.
  bool rewound;
  int indivisible_from; // the first step of the group that is open

  // While replaying.
  bool replayed; // whether the first replay is over
  int next_step;
  bool finished;

  // While replaying in slices.
  oa_timeslice *timeslice; // made on first use
  bool between_updates;    // whether it has paused before a step, rather than within an update
  bool hurrying;           // to the end of the update in which it had paused
  uint64_t late_faults;    // the context's, when the replay began
};

// NULL for an absent operand.
static inline oa_slot *oa_slot_in(const oa_recording *recording, const oa_slot_view *view) {
  return view->slot < 0 ? NULL : &recording->slots.items[view->slot];
}

// Makes room for one more item, or fails.
bool oa_grow(oa_context *ctx, void *items_pointer, int count, int *capacity, size_t item_size);
#define OA_MAKE_ROOM(ctx, list)                                                                                        \
  oa_grow(ctx, &(list).items, (list).count, &(list).capacity, sizeof(__typeof__(*(list).items)))

// Makes a storage a lasting slot's own.
void oa_slot_pin(oa_slot *slot, oa_storage *storage);

// The view of a matrix that the call hands back. If the call made it, each replay must make it anew.
oa_slot_view oa_outgoing_view(oa_context *ctx, const oa_matrix *m);

// Points the operands at their slots' proxies, and finds when each slot is in use.
void oa_link_steps(oa_recording *recording);
// Fuses steps, uploads the constants once and for all, and gives the temporaries their buffers.
void oa_plan(oa_context *ctx, oa_recording *recording);

// Notes, for `oa_replay_fits`, which matrices of the recorded call share a storage that it writes.
void oa_remember_sharing(oa_recording *recording, oa_matrix *const *arguments);
// Whether the call uses that storage by another way than an argument.
bool oa_has_lasting(const oa_recording *recording, const oa_storage *original);

// Runs one step, whatever the context's observer. If `unstoppable`, neither Ctrl-C nor a deadline ends it early.
void oa_run_step(oa_context *ctx, const oa_recording *recording, const oa_step *step, bool unstoppable);
// Must precede steps that are run: so that a backward pass notices if it saved what they write.
void oa_count_replays_writes(oa_context *ctx, oa_recording *recording);
// Follows the last step: the leaves get their gradients.
void oa_complete_replay(oa_context *ctx, oa_recording *recording);

// Completes the updates in which other replays have paused, where they concern a matrix that this one uses.
void oa_finish_other_updates(oa_context *ctx, const oa_recording *recording);
// Drops what is left of a replay in slices, after completing an update that it has begun.
void oa_abandon_slices(oa_context *ctx, oa_recording *recording);

#endif
