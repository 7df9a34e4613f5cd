// General kernels serve every dtype with one loop over `real`: they convert a tile of elements to `real`, compute, and
// convert the result back. Where the dtype is `real` already, they borrow the elements instead.
#ifndef OA_CPU_TILES_H
#define OA_CPU_TILES_H

#include "core/cpu/real.h"
#include "core/kernels/general.h"

enum {
  TILE = 1024,         // elements: a tile for each of four operands stays in the first-level cache
  MOST_WORK = 1 << 18, // cheap element operations between two chances to stop or pause
};

// `offset` counts elements from the first one of `m`. Stored integers wrap, unless `saturate`; floats always saturate.
void VARIANT(oa_cpu_load)(real *tile, const oa_matrix *m, int64_t offset, int64_t stride, int64_t count);
void VARIANT(oa_cpu_store)(const oa_matrix *m, int64_t offset, int64_t stride, const real *tile, int64_t count,
                           bool saturate);

// The matrix's own elements if they need no conversion, otherwise the filled tile.
FUNCTION const real *borrow(real *tile, const oa_matrix *m, int64_t offset, int64_t stride, int64_t count) {
  if (m->dtype == REAL_DTYPE && stride == 1) return (const real *)oa_data(m) + offset;
  VARIANT(oa_cpu_load)(tile, m, offset, stride, count);
  return tile;
}

// to[c * to_pitch + r] = from[r * from_pitch + c]. The two must not overlap.
void VARIANT(oa_cpu_transpose)(real *restrict to, int64_t to_pitch, const real *restrict from, int64_t from_pitch,
                               int64_t rows, int64_t columns);

// out = formula(a, b, g) over contiguous elements. Unused inputs must still be readable; `out` may be an input.
void VARIANT(oa_cpu_apply)(oa_formula formula, real *out, const real *a, const real *b, const real *g, int64_t count);

// Bytes that are read, and written, as no more than `highest`: 1 for a mask.
typedef struct {
  uint8_t *bytes, highest;
} oa_byte_operand;

// `oa_cpu_apply` for the integers' formulas, in the order out, a, b, g. The results wrap.
void VARIANT(oa_cpu_apply_to_bytes)(oa_formula formula, const oa_byte_operand *operands, int64_t count);

#endif
