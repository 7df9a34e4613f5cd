// What changes parameters and gradients in place. Both kernels also take f16 and bf16, and compute those in f32.
#ifndef OA_KERNELS_UPDATE_H
#define OA_KERNELS_UPDATE_H

#include "core/kernels/kernels.h"

typedef enum { OA_SGD, OA_ADAM, OA_RMSPROP, OA_MUON, OA_CLIP, OA_COUNT_STEP } oa_update_method;

// update: value, momentum?, square?, mean? (all updated) <- gradient?, rate [1], i32 count? [1], direction?.
// `count` is the number of earlier steps. The state is f32 or f64, as computed, and is 0 where it would be subnormal.
// A finite gradient whose square would overflow the state counts as a smaller one, which gives the same step.
// A launch takes no memory, and does nothing on a device that has a fault yet to report.
//   OA_MUON        moves against `direction`; the gradient only enters the momentum.
//   OA_CLIP        scales the value, a gradient, down to `limit`; `rate` is [2], both outputs of `length`.
//   OA_COUNT_STEP  adds 1 to the value, which is a count, up to `limit`.
typedef struct {
  oa_update_method method;
  bool nesterov, decoupled;
  double momentum, square_kept; // the shares of the old momentum and the old mean square; Adam's two betas
  double dampening, eps, weight_decay, limit;
} oa_update_params;

// length: lengths [pieces], reduced? [pieces] <- x: the Euclidean length of each piece, and the same times
// OA_LENGTH_REDUCTION, which is finite if the elements are. No square overflows or underflows on the way.
typedef struct {
  int64_t piece; // elements
} oa_length_params;

#define OA_LENGTH_REDUCTION 0x1p-32

#endif
