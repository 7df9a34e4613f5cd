// The kernels that every backend implements. The headers beside this one give each kernel's operands and parameters.
#ifndef OA_KERNELS_H
#define OA_KERNELS_H

#include "core/matrix.h"

typedef enum {
#define OA_GENERAL_KERNEL(name) oa_kernel_##name,
#define OA_FLOAT_KERNEL(name) oa_kernel_##name,
#include "core/kernels/kernels.def"
  OA_KERNEL_COUNT
} oa_kernel;

// Plain data, so that a launch can be copied and replayed.
typedef struct {
  const void *data;
  size_t size;
} oa_params;

#define OA_PARAMS(object) ((oa_params){&(object), sizeof(object)})
#define OA_NO_PARAMS ((oa_params){NULL, 0})

typedef struct oa_epilogue oa_epilogue; // in program.h

// Unless a kernel says otherwise, its operands are dense, and those marked `?` may be NULL. Whatever it writes is
// among its outputs, the first of which is never empty. No input overlaps an output.
typedef struct {
  oa_kernel kernel;
  const char *op; // for errors that only the kernel can see
  oa_matrices outputs, inputs;
  oa_params params;
  const oa_epilogue *epilogue; // or NULL; only a replay gives one, to the kernels that capture/fuse.c lists
} oa_launch;

// The dtype that decides which version of the kernel runs; see kernels.def.
oa_dtype oa_compute_dtype(const oa_launch *launch);

#endif
