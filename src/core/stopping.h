// For long work outside the kernels, which Ctrl-C and a host's deadline must reach too.
#ifndef OA_STOPPING_H
#define OA_STOPPING_H

#include "core/context.h"

// Fails if the host wants the work stopped, and says whether all is still well.
static inline bool oa_may_go_on(oa_context *ctx) {
  const char *reason = ctx->host.should_stop ? ctx->host.should_stop(ctx->host.data) : NULL;
  if (reason) oa_fail_stopped(ctx, reason);
  return !oa_failed(ctx);
}

// Cheap element operations that a long loop does between two questions to the host.
enum { OA_STRETCH = 1 << 16 };

// The same for the condition of a loop that counts up from 0, by a power of two: it asks once per stretch, and never
// stops a write in place.
static inline bool oa_reaches(oa_context *ctx, int64_t i) {
  return i % OA_STRETCH != 0 || i == 0 || ctx->frame.writing || oa_may_go_on(ctx);
}

#endif
