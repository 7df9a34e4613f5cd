// Quantized weights, for the readers of files and for ops of other families.
#ifndef OA_OPS_QUANTIZED_H
#define OA_OPS_QUANTIZED_H

#include "core/value.h"

// The weights of `shape` that the dense u8 `blocks` stand for, without a copy.
oa_value oa_weights_in_blocks(oa_context *ctx, const oa_matrix *blocks, oa_shape shape, oa_quantization format);
// The f32 values of the rows of `weights [V, K]` at the flattened indices.
oa_matrix *oa_gather_quantized(oa_context *ctx, const oa_matrix *weights, oa_matrix *indices);

#endif
