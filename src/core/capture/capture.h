// Capture runs a function's ops once without computing anything, keeps the launches that they asked for, and then
// replays those any number of times. A replay skips the script, the ops' checks, their allocations and the graph.
//
// For `function(x) return (x:matMulNt(w)):relu() end`, the stages are:
//
//   record.c   Each storage that a launch touches becomes a slot, and each launch a step over views of slots.
//                slots: 0 x, incoming    1 w, lasting    2 the product, temporary    3 the result, outgoing
//                steps: gemm(2 <- 0, 1)    map relu(3 <- 2)
//   finish.c   Sees what the call has left behind, and decides whether the steps may be repeated.
//   plan.c     Fuses steps, and lets temporaries that are never needed together share a buffer.
//                steps: gemm with relu(3 <- 0, 1)
//   fit.c      Tells whether a later call may use this recording.
//   replay.c   Points slot 0 at that call's argument and slot 3 at new memory, and runs the steps.
//   sliced.c   Does the same a few milliseconds at a time.
//
// Since recording computes nothing, a recording's first replay does the work of the recorded call itself.
#ifndef OA_CAPTURE_H
#define OA_CAPTURE_H

#include "core/autograd.h"
#include "core/observer.h"

typedef struct oa_recording oa_recording;

// Recording, in the order of the calls.

// Becomes the context's observer.
oa_recording *oa_recording_begin(oa_context *ctx);
// A view to use in place of the next argument. The function may also reach the same matrix through an upvalue, and
// only the uses of this stand-in follow the argument of a later call.
oa_matrix *oa_recording_add_argument(oa_context *ctx, oa_matrix *argument);
void oa_recording_add_result(oa_context *ctx, const oa_matrix *result);
// Notes the gradients that the leaves end with, and puts back those they began with. The caller should then let go of
// all that the call made: whatever is still held when the recording ends counts as having survived it.
void oa_recording_rewind(oa_context *ctx);

// What the next recording of the same call is compared with. All zero for none.
typedef struct {
  uint64_t serial;
  uint64_t state; // a hash of which lasting matrices it used
} oa_recording_trace;

// `earlier` is what the last recording of the same call returned here.
oa_recording_trace oa_recording_end(oa_context *ctx, oa_recording_trace earlier);
void oa_recording_free(oa_context *ctx, oa_recording *recording);

// Questions about a recording.

// The one that is being made, or NULL. Capture is the only observer that there is.
static inline oa_recording *oa_current_recording(const oa_context *ctx) { return (oa_recording *)ctx->observer; }
int oa_recording_result_count(const oa_recording *recording);
// False if another call would not do the same, or if the model has changed since.
bool oa_recording_is_repeatable(const oa_context *ctx, const oa_recording *recording);
// The op that first forbade a repeat, or NULL.
const char *oa_recording_obstacle(const oa_recording *recording);
// While recording: whether the call has made the elements of `m` or got them as an argument, whether it uses them, and
// whether it has written them.
bool oa_recording_owns(const oa_matrix *m);
bool oa_recording_uses(const oa_matrix *m);
bool oa_recording_writes(const oa_recording *recording, const oa_matrix *m);
// Something about `m` is changing that recordings take for granted: those that use it will not be repeated.
void oa_outdate_recordings_of(oa_context *ctx, const oa_matrix *m);

// Replaying, in the order of the calls. The arguments have the layout of the recorded ones.

// Whether the leaves have gradients where they had them then, and what the call writes is shared as it was then.
bool oa_replay_fits(oa_recording *recording, oa_matrix *const *arguments);
// Takes the memory, or fails having changed nothing that the replay would not.
void oa_replay_begin(oa_context *ctx, oa_recording *recording, oa_matrix *const *arguments);
// Runs all the steps at once. The next two run them in slices instead.
void oa_replay_run(oa_context *ctx, oa_recording *recording);
// Must precede the first slice: from now on, a write into what the replay has yet to use makes it fail.
void oa_replay_watch(oa_recording *recording);
// Runs for about that long. True once the replay has finished or failed.
bool oa_replay_run_for(oa_context *ctx, oa_recording *recording, double seconds);
// Follows every `oa_replay_begin`, except one that failed and is tried again.
void oa_replay_end(oa_context *ctx, oa_recording *recording);
// After a replay that succeeded: hands over the reference to a result.
oa_matrix *oa_replay_take_result(oa_recording *recording, int index);

// If a sliced replay has paused halfway through an update of this storage, completes that update.
void oa_finish_update_of(oa_context *ctx, const oa_storage *storage);

// Must precede every use of a script's matrix, which a recorded call may have stored before its first replay.
static inline bool oa_expect_computed(oa_context *ctx, const oa_matrix *m) {
  if (m->storage->updater) oa_finish_update_of(ctx, m->storage);
  return OA_CHECK(ctx, !m->storage->unfinished,
                  "a matrix was made by a captured step that failed or has not finished, and holds no values; finish "
                  "the step, or make the matrix anew");
}

#endif
