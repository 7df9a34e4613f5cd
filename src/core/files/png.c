#include "core/files/png.h"

#include <png.h>

#include "core/files/elements.h"
#include "core/files/sink.h"

static const png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};

// The longest side is libpng's own limit; its size arithmetic has 32 bits.
enum { LONGEST_SIDE = 1000000, MOST_BYTES = 1 << 30 };

static bool check_image(oa_context *ctx, oa_matrix *image) {
  int rank = image->shape.rank;
  return OA_CHECK(ctx,
                  image->dtype == OA_U8 && oa_elements(image) > 0 &&
                      (rank == 2 || (rank == 3 && oa_size(image, 0) <= OA_COUNT(formats))),
                  "the image must be a non-empty u8 matrix [H, W], or [C, H, W] with 1 to 4 channels, got %s",
                  OA_DESCRIBE(oa_of(image))) &&
         OA_CHECK(ctx, oa_max(oa_size(image, -2), oa_size(image, -1)) <= LONGEST_SIDE && oa_bytes(image) <= MOST_BYTES,
                  "an image may have %d pixels a side and %d elements, got shape %s", LONGEST_SIDE, MOST_BYTES,
                  OA_TEXT(image->shape));
}

void oa_write_png(oa_context *ctx, const char *path, oa_matrix *image) {
  if (!check_image(ctx, image)) return;
  ctx->frame.device = oa_device_of(image);
  oa_matrix *planes = image->shape.rank == 2 ? oa_unsqueeze(ctx, image, 0) : image;
  oa_matrix *pixels = oa_permute(ctx, planes, (int[]){1, 2, 0});
  if (!pixels) return;
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .height = (png_uint_32)oa_size(pixels, 0),
                   .width = (png_uint_32)oa_size(pixels, 1),
                   .format = formats[oa_size(pixels, 2) - 1]};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  const void *elements = oa_host_elements(ctx, pixels);
  void *bytes = oa_scratch(ctx, size, 1);
  if (oa_failed(ctx) || !OA_CHECK(ctx, png_image_write_to_memory(&png, bytes, &size, 0, elements, 0, NULL),
                                  "cannot write %s: %s", path, png.message)) {
    return;
  }
  oa_sink sink = {.path = path};
  oa_sink_begin(ctx, &sink, size);
  oa_sink_write(ctx, &sink, bytes, size);
  oa_sink_finish(ctx, &sink);
}
