#include "formats/images/png.h"

#include <limits.h>
#include <png.h>
#include <stdio.h>

#include "core/stopping.h"
#include "formats/elements.h"

// Reading. libpng reports an error by a call that must not return; the jump stays within this file.

typedef struct {
  png_structp png;
  png_infop info;
  oa_context *ctx;
  oa_source source;
  int64_t offset;
  oa_pixels pixels;
} decoder;

static void on_error(png_structp png, const char *message) {
  const decoder *d = png_get_error_ptr(png);
  oa_fail(d->ctx, "%s is damaged: %s", d->source.name, message);
  png_longjmp(png, 1);
}

// A warning concerns an optional chunk, and starts with its name. Editors leave wrong checksums on notes and profiles,
// which do not change the samples; any other chunk with one may have held the transparency or the orientation.
static void on_warning(png_structp png, const char *message) {
  static const char notes[] = "tEXt zTXt iTXt tIME pHYs iCCP sRGB gAMA cHRM bKGD";
  char name[5];
  snprintf(name, sizeof name, "%.4s", message);
  bool is_note = strstr(notes, name);
  if (strstr(message, "CRC error") && !is_note) on_error(png, message);
}

static void on_read(png_structp png, png_bytep bytes, size_t size) {
  decoder *d = png_get_io_ptr(png);
  if (!oa_source_read(d->ctx, &d->source, d->offset, bytes, size)) png_longjmp(png, 1);
  d->offset += (int64_t)size;
}

static void decode(decoder *d) {
  static const oa_stored_type wide_samples = {.size = 2, .dtype = OA_I32, .is_big_endian = true};
  png_set_read_fn(d->png, d, on_read);
  png_set_user_limits(d->png, OA_MOST_PIXELS, OA_MOST_PIXELS);
  png_set_crc_action(d->png, PNG_CRC_ERROR_QUIT, PNG_CRC_WARN_DISCARD);
  png_set_keep_unknown_chunks(d->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); // skips all but those of the samples
  png_set_keep_unknown_chunks(d->png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
  png_read_info(d->png, d->info);
  int64_t width = png_get_image_width(d->png, d->info), height = png_get_image_height(d->png, d->info);
  int64_t pixel_bits = png_get_channels(d->png, d->info) * png_get_bit_depth(d->png, d->info);
  int64_t capacity = d->source.size * OA_BEST_DEFLATE_RATIO * CHAR_BIT / pixel_bits;
  if (!oa_check_pixel_count(d->ctx, d->source.name, width, height, capacity)) return;

  png_set_expand(d->png);
  int passes = png_set_interlace_handling(d->png);
  png_read_update_info(d->png, d->info);
  bool is_wide = png_get_bit_depth(d->png, d->info) == 16;
  oa_shape shape = OA_SHAPE(height, width, png_get_channels(d->png, d->info));
  oa_matrix *samples = d->pixels.samples = oa_new_on_host(d->ctx, is_wide ? OA_I32 : OA_U8, shape);
  if (!samples) return;
  size_t row_size = png_get_rowbytes(d->png, d->info);
  for (int pass = 0; pass < passes; pass++) {
    for (int64_t y = 0; y < height; y++) {
      if (!oa_may_go_on(d->ctx)) return;
      png_read_row(d->png, (png_bytep)oa_data(samples) + y * row_size, NULL);
    }
  }
  png_read_end(d->png, d->info);
  if (is_wide) oa_decode_elements(samples, wide_samples);

  png_bytep exif;
  png_uint_32 exif_size;
  if (png_get_eXIf_1(d->png, d->info, &exif_size, &exif)) oa_keep_exif(d->ctx, &d->pixels, exif, exif_size);
}

static void try_decoding(decoder *d) {
  if (setjmp(png_jmpbuf(d->png)) == 0) decode(d);
}

oa_pixels oa_decode_png(oa_context *ctx, const char *file, const char *bytes, size_t size) {
  decoder d = {.ctx = ctx, .source = oa_source_of_bytes(bytes, size)};
  d.source.name = file;
  d.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &d, on_error, on_warning);
  d.info = png_create_info_struct(d.png);
  if (d.info) {
    try_decoding(&d);
  } else {
    oa_fail_memory(ctx, sizeof d, "cpu");
  }
  png_destroy_read_struct(&d.png, &d.info, NULL);
  return d.pixels;
}

// Writing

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

void oa_write_png(oa_context *ctx, oa_sink *sink, oa_matrix *image) {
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
                                  "cannot encode the image: %s", png.message)) {
    return;
  }
  oa_sink_put(ctx, sink, bytes, size);
}
