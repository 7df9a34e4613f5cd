// What changes parameters and gradients in place. Both kernels also take f16 and bf16, and compute those in f32.
// Both take many matrices at once, since a model has many small ones and each launch has a fixed cost.
#ifndef OA_KERNELS_UPDATE_H
#define OA_KERNELS_UPDATE_H

#include "core/kernels/kernels.h"

typedef enum { OA_SGD, OA_ADAM, OA_RMSPROP, OA_MUON, OA_CLIP } oa_update_method;

// The operands of one value, among the outputs and among the inputs. Only the value itself is always there.
enum { OA_UPDATED_VALUE, OA_UPDATED_MOMENTUM, OA_UPDATED_SQUARE, OA_UPDATED_MEAN, OA_UPDATED_COUNT, OA_UPDATE_OUTPUTS };
enum { OA_UPDATE_GRADIENT, OA_UPDATE_DIRECTION, OA_UPDATE_INPUTS };

enum { OA_UPDATE_PIECE = 1024 }; // elements; the last piece of each value may be shorter

// update: the outputs of each value in turn <- the inputs of each value in turn, and last of all rate [1].
// The values have one compute type, and no two outputs overlap. The i32 count [1] is the number of earlier steps: it
// grows by 1, up to `limit`. The state is f32 or f64, as computed, and is 0 where it would be subnormal.
// A finite gradient whose square would overflow the state counts as a smaller one, which gives the same step.
// A launch takes no memory, and does nothing on a device that has a fault yet to report.
//   OA_MUON  moves against the direction; the gradient only enters the momentum.
//   OA_CLIP  scales the values, which are gradients, down to `limit`; `rate` is [2], both outputs of `length`.
typedef struct {
  oa_update_method method;
  bool nesterov, decoupled;
  double momentum, square_kept; // the shares of the old momentum and the old mean square; Adam's two betas
  double dampening, eps, weight_decay, limit;
} oa_update_settings;

typedef struct {
  oa_update_settings settings;
  int64_t first_piece[]; // of each value, with all their pieces in one row; and then the length of that row
} oa_update_params;

// length: lengths [pieces], reduced? [pieces] <- any number of matrices: the Euclidean length of each piece, and the
// same times OA_LENGTH_REDUCTION, which is finite if the elements are. No square overflows or underflows on the way.
typedef struct {
  int64_t piece;         // elements; the last piece of each matrix may be shorter
  int64_t first_piece[]; // as for `update`
} oa_length_params;

#define OA_LENGTH_REDUCTION 0x1p-32

// Which of `count` matrices holds that piece.
static inline int oa_owner_of_piece(const int64_t *first_piece, int count, int64_t piece) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    int middle = (low + high) / 2;
    *(first_piece[middle] <= piece ? &low : &high) = middle;
  }
  return low;
}

#endif
