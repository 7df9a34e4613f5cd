// Copying a block of a matrix, perhaps transposed, into rows.
#ifndef OA_CPU_BLOCKS_H
#define OA_CPU_BLOCKS_H

#include "core/cpu/float/multiply.h"

// Copies `from [rows, columns]` to rows of `to_row` elements, which it must not overlap.
void VARIANT(oa_cpu_copy_block)(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns);

#endif
