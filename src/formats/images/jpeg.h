// Reading JPEG images, by way of libjpeg.
#ifndef OA_JPEG_H
#define OA_JPEG_H

#include "formats/images/pixels.h"

#define OA_JPEG_SIGNATURE "\xFF\xD8\xFF"

// Grey or RGB; CMYK becomes RGB. `file` is for errors.
oa_pixels oa_decode_jpeg(oa_context *ctx, const char *file, const char *bytes, size_t size);

#endif
