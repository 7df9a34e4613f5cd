// The sliding windows of convolutions and pools, as their shaders take them.
#ifndef OA_GPU_WINDOWS_H
#define OA_GPU_WINDOWS_H

#include <stdlib.h>

#include "core/kernels/images.h"
#include "gpu/dispatch.h"

// As in shaders/images/windows.glsl.
typedef struct {
  int32_t image[2], count[2], taps[2], stride[2], dilation[2], before[2];
} oa_gpu_windows;

static inline oa_gpu_windows oa_gpu_windows_of(oa_gpu *gpu, const oa_window *window, const oa_matrix *x,
                                               const oa_matrix *y) {
  oa_gpu_windows windows;
  for (int i = 0; i < 2; i++) {
    const oa_window_axis *axis = i == 0 ? &window->down : &window->across;
    int64_t length = oa_size(x, 2 + i), count = oa_size(y, 2 + i), stride = count > 1 ? axis->stride : 1;
    if (oa_max(length, (count - 1) * stride + axis->taps * axis->dilation) + llabs(axis->before) > OA_GPU_FARTHEST)
      oa_fail(gpu->ctx, "the windows over shape %s span more than Vulkan's %d positions", OA_TEXT(x->shape),
              OA_GPU_FARTHEST);
    windows.image[i] = (int32_t)length;
    windows.count[i] = (int32_t)count;
    windows.taps[i] = (int32_t)axis->taps;
    windows.stride[i] = (int32_t)stride;
    windows.dilation[i] = (int32_t)axis->dilation;
    windows.before[i] = (int32_t)axis->before;
  }
  return windows;
}

#endif
