// Anti-aliased lines and text for oa.plot. Each result is an f32 matrix [H, W] on the CPU that holds, from 0 to 1, how
// much of every pixel is inked.
#ifndef OA_COVERAGE_H
#define OA_COVERAGE_H

#include "core/matrix.h"

// Everything within `radius` of the f32 segments [count, 4], whose rows are x0, y0, x1, y1.
oa_matrix *oa_cover_segments(oa_context *ctx, oa_matrix *segments, float radius, int64_t height, int64_t width);

// One line of Unicode code points, i32 [count], in the built-in font at `size` pixels to the em.
oa_matrix *oa_cover_text(oa_context *ctx, oa_matrix *characters, float size);

#endif
