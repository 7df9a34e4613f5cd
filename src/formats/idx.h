// IDX, the format of MNIST and its relatives: two zero bytes, a type code, a rank, then big-endian sizes and elements.
#ifndef OA_IDX_H
#define OA_IDX_H

#include "formats/source.h"

// The source may be gzipped. The matrix is on the CPU; signed bytes and 16-bit integers become i32.
oa_matrix *oa_read_idx(oa_context *ctx, const oa_source *source);

#endif
