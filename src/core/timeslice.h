// Work that runs on a stack of its own, so that it can pause anywhere, even inside a kernel, when its time is up.
// Other ops may run while it is paused.
#ifndef OA_TIMESLICE_H
#define OA_TIMESLICE_H

#include "core/context.h"

typedef void oa_timeslice_work(oa_context *ctx, void *job);

oa_timeslice *oa_timeslice_new(oa_context *ctx, oa_timeslice_work *work, void *job);
void oa_timeslice_free(oa_context *ctx, oa_timeslice *slice);

// Starts or continues the work as `ctx->timeslice`, and says whether it has returned.
bool oa_timeslice_resume(oa_context *ctx, oa_timeslice *slice, double seconds);
bool oa_timeslice_is_paused(const oa_timeslice *slice);
// Drops paused work, which holds nothing but its frames. The next resume starts afresh.
void oa_timeslice_abandon(oa_context *ctx, oa_timeslice *slice);

// For the work itself.

// Pauses unless that many seconds are left, or nothing has been done in this slice. Returns the seconds left.
double oa_timeslice_make_time(oa_context *ctx, double seconds);
// Whether there is such work, and its time has a limit.
bool oa_timeslice_may_pause(const oa_context *ctx);
void oa_timeslice_pause(oa_context *ctx);

// Room for one user's state that must outlast a pause, such as the CPU kernels' working memory. It starts as zeros, and
// is given to `release` when the timeslice is freed.
enum { OA_TIMESLICE_SLOT_BYTES = 64 };
typedef void oa_timeslice_release(oa_context *ctx, void *slot);
void *oa_timeslice_slot(oa_timeslice *slice, oa_timeslice_release *release);

#endif
