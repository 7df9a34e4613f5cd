// What random.c shares with other ops that draw.
#ifndef OA_OPS_RANDOM_H
#define OA_OPS_RANDOM_H

#include "core/ops/ops.h"

// A seed as the random kernel takes it. 0 stands for the generator's next one.
oa_matrix *oa_take_seed(oa_context *ctx, int64_t seed);
// Tracked, with the generator's next seed. `x` is f32 or f64, and `p` lies in [0, 1).
oa_matrix *oa_dropout(oa_context *ctx, oa_matrix *x, double p);

#endif
