// What the decoders of PNG and JPEG hand over.
#ifndef OA_PIXELS_H
#define OA_PIXELS_H

#include <inttypes.h>

#include "core/matrix.h"

enum { OA_MOST_PIXELS = 1 << 28 };

typedef struct {
  oa_matrix *samples;  // [H, W, C] on the CPU: u8, or i32 for 16 bits. 1 to 4 channels: grey, with alpha, RGB, RGBA
  const uint8_t *exif; // from its TIFF header on, or NULL; it belongs to the frame
  size_t exif_size;
} oa_pixels;

// Refuses a header's size before any memory is taken for it: past the limit, or past what the file's bytes could hold.
static inline bool oa_check_pixel_count(oa_context *ctx, const char *file, int64_t width, int64_t height,
                                        int64_t capacity) {
  return OA_CHECK(ctx, width * height <= OA_MOST_PIXELS,
                  "%s has %" PRId64 " by %" PRId64 " pixels; the limit is %d in all", file, width, height,
                  OA_MOST_PIXELS) &&
         OA_CHECK(ctx, width * height <= capacity,
                  "%s is truncated or damaged: it is too small for %" PRId64 " by %" PRId64 " pixels", file, width,
                  height);
}

static inline void oa_keep_exif(oa_context *ctx, oa_pixels *pixels, const void *exif, size_t size) {
  void *copy = oa_scratch(ctx, size, 1);
  if (!copy) return;
  pixels->exif = memcpy(copy, exif, size);
  pixels->exif_size = size;
}

#endif
