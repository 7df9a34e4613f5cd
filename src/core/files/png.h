// Writing PNG images.
#ifndef OA_PNG_H
#define OA_PNG_H

#include "core/matrix.h"

// `image` is u8 [H, W] or [C, H, W]; 1 to 4 channels are grey, grey with alpha, RGB and RGBA.
void oa_write_png(oa_context *ctx, const char *path, oa_matrix *image);

#endif
