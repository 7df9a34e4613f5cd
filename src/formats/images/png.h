// Reading and writing PNG images, by way of libpng.
#ifndef OA_PNG_H
#define OA_PNG_H

#include "formats/images/pixels.h"
#include "formats/sink.h"

#define OA_PNG_SIGNATURE "\x89PNG"

// The samples as stored, without gamma or colour profiles. A palette gives its colours, a transparent colour gives
// alpha, and fewer than 8 bits are stretched to 8. `file` is for errors.
oa_pixels oa_decode_png(oa_context *ctx, const char *file, const char *bytes, size_t size);
// `image` is u8 [H, W] or [C, H, W]; 1 to 4 channels are grey, grey with alpha, RGB and RGBA. Begins and finishes the
// sink.
void oa_write_png(oa_context *ctx, oa_sink *sink, oa_matrix *image);

#endif
