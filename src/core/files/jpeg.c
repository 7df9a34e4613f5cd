#include "core/files/jpeg.h"

#include <setjmp.h>
#include <stdio.h>
// After stdio.h, which it needs:
#include <jpeglib.h>
// After jpeglib.h, which it needs:
#include <jerror.h>

#define EXIF_PREFIX "Exif\0"

enum { EXIF_MARKER = JPEG_APP0 + 1, LONGEST_MARKER = 0xFFFF, MOST_SCANS = 500 };
enum { MOST_PIXELS_PER_BYTE = 8 * 32 * 32 }; // Huffman codes spend at least a bit on each unit of up to 32 by 32

// libjpeg reports an error by a call that must not return. The jump stays within this file.
typedef struct {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  jmp_buf escape;
  oa_context *ctx;
  const char *file;
  oa_pixels pixels;
} decoder;

static void on_error(j_common_ptr jpeg) {
  decoder *d = jpeg->client_data;
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  oa_fail(d->ctx, "%s is %s: %s", d->file,
          jpeg->err->msg_code == JWRN_JPEG_EOF ? "truncated" : "damaged or unsupported", message);
  longjmp(d->escape, 1);
}

// After a warning about the data, libjpeg would make up the pixels that it lacks.
static void on_message(j_common_ptr jpeg, int level) {
  if (level < 0 && jpeg->err->msg_code != JWRN_JFIF_MAJOR) on_error(jpeg);
}

// Each scan of a progressive file walks the whole image, however few bytes it has.
static void on_progress(j_common_ptr jpeg) {
  decoder *d = jpeg->client_data;
  if (!OA_CHECK(d->ctx, d->jpeg.input_scan_number <= MOST_SCANS, "%s has more scans than the limit, %d", d->file,
                MOST_SCANS)) {
    longjmp(d->escape, 1);
  }
}

static void find_exif(decoder *d) {
  for (jpeg_saved_marker_ptr marker = d->jpeg.marker_list; marker && !d->pixels.exif; marker = marker->next) {
    if (marker->data_length < sizeof EXIF_PREFIX || memcmp(marker->data, EXIF_PREFIX, sizeof EXIF_PREFIX) != 0)
      continue;
    oa_keep_exif(d->ctx, &d->pixels, marker->data + sizeof EXIF_PREFIX, marker->data_length - sizeof EXIF_PREFIX);
  }
}

// Without a colour profile: each ink and the black take away their share of the light. Adobe stores inks inverted.
static void inks_to_rgb(const uint8_t *inks, bool are_inverted, int64_t width, uint8_t *rgb) {
  int flip = are_inverted ? 0 : 255;
  for (int64_t x = 0; x < width; x++, inks += 4) {
    for (int channel = 0; channel < 3; channel++) *rgb++ = ((inks[channel] ^ flip) * (inks[3] ^ flip) + 127) / 255;
  }
}

static void decode(decoder *d, const char *bytes, size_t size) {
  struct jpeg_decompress_struct *jpeg = &d->jpeg;
  jpeg_create_decompress(jpeg);
  jpeg->progress = &d->progress;
  jpeg_mem_src(jpeg, (const unsigned char *)bytes, size);
  jpeg_save_markers(jpeg, EXIF_MARKER, LONGEST_MARKER);
  jpeg_read_header(jpeg, TRUE);
  int64_t width = jpeg->image_width, height = jpeg->image_height;
  int64_t capacity = jpeg->arith_code ? OA_MOST_PIXELS : (int64_t)size * MOST_PIXELS_PER_BYTE;
  if (!oa_check_pixel_count(d->ctx, d->file, width, height, capacity)) return;
  find_exif(d);

  bool has_inks = jpeg->out_color_space == JCS_CMYK;
  int channels = jpeg->out_color_space == JCS_GRAYSCALE ? 1 : 3;
  if (channels == 3 && !has_inks) jpeg->out_color_space = JCS_RGB; // which libjpeg refuses for an unknown space
  d->pixels.samples = oa_new_on_host(d->ctx, OA_U8, OA_SHAPE(height, width, channels));
  uint8_t *inks = oa_scratch(d->ctx, width, 4);
  if (!inks) return;
  jpeg_start_decompress(jpeg);
  for (uint8_t *row = oa_data(d->pixels.samples); jpeg->output_scanline < height; row += width * channels) {
    jpeg_read_scanlines(jpeg, has_inks ? &inks : &row, 1);
    if (has_inks) inks_to_rgb(inks, jpeg->saw_Adobe_marker, width, row);
  }
  jpeg_finish_decompress(jpeg);
}

static void try_decoding(decoder *d, const char *bytes, size_t size) {
  if (setjmp(d->escape) == 0) decode(d, bytes, size);
}

oa_pixels oa_decode_jpeg(oa_context *ctx, const char *file, const char *bytes, size_t size) {
  decoder d = {.progress.progress_monitor = on_progress, .ctx = ctx, .file = file};
  d.jpeg.client_data = &d;
  d.jpeg.err = jpeg_std_error(&d.errors);
  d.errors.error_exit = on_error;
  d.errors.emit_message = on_message;
  try_decoding(&d, bytes, size);
  jpeg_destroy_decompress(&d.jpeg);
  return d.pixels;
}
