// Kernels for quantized weights, whose blocks are GGUF's Q8_0 and Q4_0; docs/reference/ops/quantized.md defines them.
#ifndef OA_KERNELS_QUANTIZED_H
#define OA_KERNELS_QUANTIZED_H

#include "core/kernels/kernels.h"

enum { OA_BLOCK_LENGTH = 32, OA_BLOCK_SCALE_BYTES = 2 };

static inline int64_t oa_block_bytes(oa_quantization format) {
  return OA_BLOCK_SCALE_BYTES + (format == OA_Q8 ? OA_BLOCK_LENGTH : OA_BLOCK_LENGTH / 2);
}

// `blocks` is u8 [N, K / OA_BLOCK_LENGTH * oa_block_bytes]; K is a multiple of OA_BLOCK_LENGTH; the rest are f32.
// quantize: blocks <- x [N, K]. A value that is not finite, or a scale that overflows f16, is an error.
// dequantize: x [N, K] <- blocks. `x` is a new matrix, and so aligned.
// quantized_product: y [rows, N] <- x [rows, K], blocks: x times the transpose of the weights.
// It may round each block of x to 8 bits, as the CPU does.
typedef struct {
  oa_quantization format;
} oa_quantized_params;

#endif
