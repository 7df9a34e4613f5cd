#include "formats/images/jpeg.h"

#include <setjmp.h>
#include <stdio.h>
// After stdio.h, which it needs:
#include <jpeglib.h>
// After jpeglib.h, which it needs:
#include <jerror.h>

#include "core/stopping.h"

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
  const uint8_t *start, *searched; // the file, and how much of it has been searched for padding
} decoder;

static void on_error(j_common_ptr jpeg) {
  decoder *d = jpeg->client_data;
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  oa_fail(d->ctx, "%s is %s: %s", d->file,
          jpeg->err->msg_code == JWRN_JPEG_EOF ? "truncated" : "damaged or unsupported", message);
  longjmp(d->escape, 1);
}

// Filler, that is zeros or a run of some other byte, before a marker and before the restart markers that lead up to it.
// libjpeg may count the latter only at the later marker.
static int64_t count_padding(const uint8_t *from, const uint8_t *marker) {
  enum { SHORTEST_RUN = 4 };
  int64_t count = 0, run = 0;
  for (const uint8_t *byte = from; byte < marker; byte++) {
    run = run > 0 && *byte == byte[-1] ? run + 1 : 1;
    bool precedes_marker = byte + 1 == marker || (byte[1] == 0xFF && (byte[2] & ~7) == JPEG_RST0);
    if (precedes_marker && (*byte == 0 || run >= SHORTEST_RUN)) count += run;
  }
  return count;
}

// libjpeg has found a marker, and has skipped so many bytes since it last said so. Among the headers they hold no
// pixels, though they may be a segment that lost its marker. After a scan's data they are also what damage leaves over,
// when it makes the decoder finish early.
static bool skipped_only_padding(decoder *d, int64_t skipped) {
  const uint8_t *from = d->searched, *marker = d->searched = d->jpeg.src->next_input_byte;
  if (d->jpeg.input_scan_number > 0) return count_padding(from, marker) >= skipped;
  if (skipped < 4 || skipped > marker - d->start) return true;
  const uint8_t *segment = marker - skipped; // a marker, and a length that leaves the marker out
  return (segment[2] << 8 | segment[3]) != skipped - 2;
}

// After any other warning libjpeg would make up pixels. A sequential scan's parameters are constants that it ignores,
// and some phones write zeros for them.
static void on_message(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  if (level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL) return;
  if (code != JWRN_EXTRANEOUS_DATA || !skipped_only_padding(jpeg->client_data, jpeg->err->msg_parm.i[0]))
    on_error(jpeg);
}

// Each scan of a progressive file walks the whole image, however few bytes it has.
static void on_progress(j_common_ptr jpeg) {
  decoder *d = jpeg->client_data;
  if (!oa_may_go_on(d->ctx) || !OA_CHECK(d->ctx, d->jpeg.input_scan_number <= MOST_SCANS,
                                         "%s has more scans than the limit, %d", d->file, MOST_SCANS)) {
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
  d->searched = jpeg->src->next_input_byte; // past the tables, which end in runs too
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
  d.start = (const uint8_t *)bytes;
  d.jpeg.client_data = &d;
  d.jpeg.err = jpeg_std_error(&d.errors);
  d.errors.error_exit = on_error;
  d.errors.emit_message = on_message;
  try_decoding(&d, bytes, size);
  jpeg_destroy_decompress(&d.jpeg);
  return d.pixels;
}
