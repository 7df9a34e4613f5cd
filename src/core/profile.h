// Times launches, by op and kernel.
#ifndef OA_PROFILE_H
#define OA_PROFILE_H

#include "core/device.h"

enum { OA_PROFILE_ROWS = 512 };

typedef struct {
  const char *op;
  oa_kernel kernel;
  int64_t calls, dispatches; // a GPU may take several dispatches for a launch, or one for several
  double seconds, flops, bytes;
} oa_profile_row;

struct oa_profile {
  int count;
  const oa_profile_row *launching; // or NULL
  oa_profile_row rows[OA_PROFILE_ROWS];
};

// Runs or queues the launch, and adds it to `ctx->profile`. A profile begins and ends with a wait for all devices.
void oa_profile_launch(oa_context *ctx, oa_device *device, const oa_launch *launch);

const char *oa_kernel_name(oa_kernel kernel);

#endif
