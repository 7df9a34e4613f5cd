// Records the launches of a stretch of ops instead of running them, and then replays them any number of times.
// A recording's first replay does the work of the recorded call itself.
#ifndef OA_CAPTURE_H
#define OA_CAPTURE_H

#include "core/autograd.h"

// Recording

// What the next recording of the same call is compared with. All zero for none.
typedef struct {
  uint64_t serial;
  uint64_t state; // a hash of which lasting matrices it used
} oa_recording_trace;

// Becomes `ctx->recorder`.
oa_recording *oa_recording_begin(oa_context *ctx);
// A view to use in place of the next argument, which tells its uses from those of the same matrix reached otherwise.
oa_matrix *oa_recording_add_argument(oa_context *ctx, oa_matrix *argument);
void oa_recording_add_result(oa_context *ctx, const oa_matrix *result);
// Notes the gradients that the leaves end with, and puts back those they began with. The caller should then let go of
// all that the call made: whatever is still held when the recording ends counts as having survived it.
void oa_recording_rewind(oa_context *ctx);
// `earlier` is what the last recording of the same call returned here.
oa_recording_trace oa_recording_end(oa_context *ctx, oa_recording_trace earlier);
void oa_recording_free(oa_context *ctx, oa_recording *recording);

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

// Replaying. The arguments have the layout of the recorded ones.

// Whether the leaves have gradients where they had them then, and what the call writes is shared as it was then.
bool oa_replay_fits(oa_recording *recording, oa_matrix *const *arguments);
// Takes the memory, or fails having changed nothing that the replay would not.
void oa_replay_begin(oa_context *ctx, oa_recording *recording, oa_matrix *const *arguments);
void oa_replay_run(oa_context *ctx, oa_recording *recording);
// Must precede the first slice: from now on, a write into what the replay has yet to use makes it fail.
void oa_replay_watch(oa_recording *recording);
// Runs for about that long. True once the replay has finished or failed.
bool oa_replay_run_for(oa_context *ctx, oa_recording *recording, double seconds);
// Follows every `oa_replay_begin`, except one that failed and is tried again.
void oa_replay_end(oa_context *ctx, oa_recording *recording);
// After a replay that succeeded: hands over the reference to a result.
oa_matrix *oa_replay_take_result(oa_recording *recording, int index);

// What the rest of the core tells the recorder. The `note` functions need one; the others check.

void oa_note_new_storage(oa_context *ctx, oa_storage *storage);
void oa_note_released_storage(oa_storage *storage);
// The host is about to fill this new matrix directly.
void oa_note_host_filled(oa_context *ctx, const oa_matrix *m);
void oa_note_launch(oa_context *ctx, const oa_launch *launch);
// These three write all of the new dense matrix `out`.
void oa_note_upload(oa_context *ctx, const oa_matrix *out, const void *elements);
void oa_note_seed(oa_context *ctx, oa_matrix *out, oa_generator generator);
void oa_note_transfer(oa_context *ctx, const oa_matrix *out, const oa_matrix *dense_source);
// `m` is kept for a gradient.
void oa_note_saved(oa_context *ctx, const oa_matrix *m);
// What the call does depends on whether `m` needs a gradient, though no launch may use it.
void oa_note_dependence(oa_context *ctx, const oa_matrix *m);
// A leaf's gradient is about to be read or added to, or else dropped.
void oa_note_gradient(oa_context *ctx, oa_node *leaf, bool dropping);

// The launches between these two are recorded, and replayed, all or none. They are writes, and take no memory. Sliced
// work may pause among them, but finishes them before anything else uses their matrices, and if it is dropped.
void oa_begin_indivisible(oa_context *ctx);
void oa_end_indivisible(oa_context *ctx);
// Finishes those that have paused with this storage, if any.
void oa_finish_update_of(oa_context *ctx, const oa_storage *storage);

// For what a replay could not do again: the call is then recorded anew each time.
void oa_forbid_repeat(oa_context *ctx);
// Where `m` lives, or whether it needs a gradient, is changing: recordings that use it are out of date.
void oa_outdate_recordings_of(oa_context *ctx, const oa_matrix *m);
// Must precede every use of a matrix's elements by the host, as they are not yet computed while recording.
bool oa_expect_not_recording(oa_context *ctx);
// Must precede a change in whether `m` needs a gradient, which would not pass from a stand-in to the caller's matrix.
bool oa_expect_no_argument(oa_context *ctx, const oa_matrix *m);

// Must precede every use of a script's matrix, which a recorded call may have stored before its first replay.
static inline bool oa_expect_computed(oa_context *ctx, const oa_matrix *m) {
  if (m->storage->updater) oa_finish_update_of(ctx, m->storage);
  return OA_CHECK(ctx, !m->storage->unfinished,
                  "a matrix was made by a captured step that failed or has not finished, and holds no values; finish "
                  "the step, or make the matrix anew");
}

#endif
