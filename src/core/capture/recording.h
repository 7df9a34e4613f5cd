// What a recording holds. Private to this folder.
#ifndef OA_CAPTURE_RECORDING_H
#define OA_CAPTURE_RECORDING_H

#include "core/capture/capture.h"
#include "core/device.h"
#include "core/timeslice.h"

// A slot stands for one storage of the recorded call.
typedef enum {
  OA_TEMPORARY, // made and dropped by the call; shares a buffer with others
  OA_OUTGOING,  // made by the call and left behind: new for each replay
  OA_INCOMING,  // an argument, or a gradient that was there before: whatever that is at each replay
  OA_LASTING,   // the same storage every time: parameters, state and constants
} oa_role;

typedef struct {
  oa_storage proxy; // what the operands point to; each replay sets its memory
  oa_role role;
  // Held for good if the slot is lasting, and otherwise during a replay. While recording, it is merely watched.
  oa_storage *storage;
  oa_storage *survivor;    // what the first replay must write, because the caller still holds it
  size_t host_filled;      // bytes that the host put there and that no step uploads yet
  int first_use, last_use; // steps; -1 if there are none
  int writes;              // by steps
  int made_by;             // the last step that writes it other than in place, or -1
  bool saved;              // for a gradient
  oa_storage *original;    // of a lasting storage, or of an incoming one in the call that was last matched
  int writer;              // the number, from 1, of the first slot that wrote that original when recorded, or 0
  int buffer;              // of a temporary
  int64_t offset, shift;   // of an incoming matrix, and its change since the last replay
  uint64_t version;        // of the storage when the replay began
} oa_slot;

typedef struct {
  oa_matrix matrix;
  int slot;
} oa_slot_view;

typedef enum { OA_LAUNCH, OA_UPLOAD, OA_SEED, OA_TRANSFER } oa_step_kind;

// One block with its arrays. The parameters of an upload are its bytes, and those of a seed an `oa_generator`.
typedef struct {
  size_t bytes;
  oa_step_kind kind;
  bool writing;
  bool indivisible, joined; // whether it is among such launches, and the step before it among the same
  oa_launch launch;
  int operand_count;
  oa_slot_view operands[]; // outputs, then inputs; the slot of an absent one is -1
} oa_step;

// A leaf that was there before the call, and what the call does to its gradient.
typedef struct {
  oa_node *leaf;
  bool drops;         // before any other use, so that it does not matter whether there was one
  int entry_slot;     // or -1 for none
  oa_matrix *entry;   // while recording, when the leaf holds a stand-in for it
  bool changes;       // whether it ends with `exit` instead
  oa_slot_view exit;  // in slot -1 for none
  oa_matrix *pending; // that gradient, during a replay
} oa_leaf_use;

typedef struct {
  int slot;
  oa_matrix *stand_in; // while recording
  oa_node *leaf;       // while recording, its leaf if it is one; afterwards, only if the call uses that leaf's gradient
} oa_recorded_argument;

typedef struct {
  oa_slot_view view;
  bool differentiable;
  oa_matrix *pending;
} oa_recorded_result;

typedef struct {
  oa_device *device;
  size_t bytes;
  oa_storage *storage; // during a replay
} oa_buffer;

#define OA_GROWING(type)                                                                                               \
  struct {                                                                                                             \
    type *items;                                                                                                       \
    int count, capacity;                                                                                               \
  }

#define OA_EACH(item, list)                                                                                            \
  for (__typeof__ (&*(list).items)(item) = (list).items, end = (item) ? (item) + (list).count : NULL; (item) != end;   \
       (item)++)

struct oa_recording {
  uint64_t serial, epoch;
  bool repeatable, rewound, replayed;
  bool writes_outside;    // whether it writes a slot that is incoming or lasting
  oa_generator generator; // before the recorded call; then, before the current replay
  uint64_t first_draw, draws;
  OA_GROWING(oa_slot) slots;
  OA_GROWING(int) outside; // the slots that are incoming or, constants aside, lasting
  OA_GROWING(oa_step *) steps;
  OA_GROWING(oa_leaf_use) leaves;
  OA_GROWING(oa_recorded_argument) arguments;
  OA_GROWING(oa_recorded_result) results;
  OA_GROWING(oa_buffer) buffers;
  oa_node *spent_graph; // behind differentiable results, so that a backward pass through them is an error
  int next_step;
  bool finished;
  const char *obstacle;
  int indivisible_from;    // the first step of the indivisible launches that are being recorded
  bool between_updates;    // where sliced work has paused
  bool hurrying;           // to the end of the indivisible launches that have paused
  uint64_t late_faults;    // the context's, when the sliced replay began
  oa_timeslice *timeslice; // made on first use
};

// Makes room for one more item, or fails.
bool oa_grow(oa_context *ctx, void *items_pointer, int count, int *capacity, size_t item_size);
#define OA_MAKE_ROOM(ctx, list)                                                                                        \
  oa_grow(ctx, &(list).items, (list).count, &(list).capacity, sizeof(__typeof__(*(list).items)))

// Makes a storage a lasting slot's own.
void oa_slot_pin(oa_slot *slot, oa_storage *storage);

// Points the operands at their slots' proxies, and finds when each slot is in use.
void oa_link_steps(oa_recording *recording);
// Fuses steps, uploads the constants once and for all, and gives the temporaries their buffers.
void oa_plan(oa_context *ctx, oa_recording *recording);

// Notes, for `oa_replay_fits`, which matrices of the recorded call share a storage that it writes.
void oa_remember_sharing(oa_recording *recording, oa_matrix *const *arguments);

#endif
