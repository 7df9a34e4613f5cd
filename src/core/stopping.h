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

#endif
