// The launchers' side of shaders/fours.glsl.
#ifndef OA_GPU_FOURS_H
#define OA_GPU_FOURS_H

#include "gpu/dispatch.h"

// Whether a launch may go by fours, if its sizes allow. A small one would gain less than another pipeline costs.
// Operands whose elements are no multiple of `length` are taken singly, and so may lie anywhere.
static inline bool oa_gpu_suits_fours(const oa_launch *launch, int64_t length) {
  enum { FEWEST_ELEMENTS = 2048 };
  bool suits = length % 4 == 0 && oa_elements(launch->inputs.items[0]) >= FEWEST_ELEMENTS;
  for (int i = 0; suits && i < launch->inputs.count + launch->outputs.count; i++) {
    const oa_matrix *m =
        i < launch->inputs.count ? launch->inputs.items[i] : launch->outputs.items[i - launch->inputs.count];
    suits = oa_gpu_aligned(m) || oa_elements(m) % length != 0;
  }
  return suits;
}

#endif
