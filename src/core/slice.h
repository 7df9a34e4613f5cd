// Work that runs on a stack of its own, so that it can pause anywhere, even inside a kernel, when its time is up.
// Other ops may run while it is paused.
#ifndef OA_SLICE_H
#define OA_SLICE_H

#include "core/context.h"

typedef void oa_slice_work(oa_context *ctx, void *job);

oa_slice *oa_slice_new(oa_context *ctx, oa_slice_work *work, void *job);
void oa_slice_free(oa_context *ctx, oa_slice *slice);

// Starts or continues the work as `ctx->slice`, and says whether it has returned.
bool oa_slice_resume(oa_context *ctx, oa_slice *slice, double seconds);
bool oa_slice_is_paused(const oa_slice *slice);
// Drops paused work, which holds nothing but its frames. The next resume starts afresh.
void oa_slice_abandon(oa_context *ctx, oa_slice *slice);

// For the work itself.

// Pauses unless that many seconds are left, or nothing has been done in this slice. Returns the seconds left.
double oa_slice_make_time(oa_context *ctx, double seconds);
// Whether there is such work, and its time has a limit.
bool oa_slice_may_pause(const oa_context *ctx);
void oa_slice_pause(oa_context *ctx);
// The CPU kernels' working memory, which must outlast a pause.
oa_cpu_scratch *oa_slice_scratch(oa_slice *slice);

#endif
