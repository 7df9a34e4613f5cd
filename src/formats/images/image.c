#include "formats/images/image.h"

#include "core/ops/ops.h"
#include "formats/images/jpeg.h"
#include "formats/images/png.h"

enum { LARGEST_FILE = INT32_MAX, UPRIGHT = 1 };

// An unsigned integer in the byte order that the EXIF block starts with, or 0 past its end.
static size_t exif_integer(const oa_pixels *pixels, size_t offset, size_t size) {
  size_t value = 0;
  for (size_t i = 0; offset + size <= pixels->exif_size && i < size; i++) {
    value = value << 8 | pixels->exif[offset + (pixels->exif[0] == 'M' ? i : size - 1 - i)];
  }
  return value;
}

// 1 to 8. EXIF's first directory is a count, then entries: a tag and a type of 2 bytes, a count and a value of 4.
static int orientation_of(const oa_pixels *pixels) {
  enum { DIRECTORY_OFFSET_AT = 4, ENTRY_SIZE = 12, VALUE_AT = 8, ORIENTATION_TAG = 0x112, LONG_TYPE = 4 };
  size_t directory = exif_integer(pixels, DIRECTORY_OFFSET_AT, 4), count = exif_integer(pixels, directory, 2);
  for (size_t entry = directory + 2; count > 0; count--, entry += ENTRY_SIZE) {
    if (exif_integer(pixels, entry, 2) != ORIENTATION_TAG) continue;
    size_t value = exif_integer(pixels, entry + VALUE_AT, exif_integer(pixels, entry + 2, 2) == LONG_TYPE ? 4 : 2);
    return value >= 1 && value <= 8 ? (int)value : UPRIGHT;
  }
  return UPRIGHT;
}

static void flip(oa_matrix *view, int axis) {
  view->offset += (oa_size(view, axis) - 1) * view->stride[axis];
  view->stride[axis] = -view->stride[axis];
}

// From [H, W, C] as stored to [C, H, W] as shown.
static oa_matrix *turn_upright(oa_context *ctx, oa_matrix *samples, int orientation) {
  static const struct {
    bool transposes, flips_rows, flips_columns; // in this order
  } turns[] = {
      [1] = {false, false, false}, [2] = {false, false, true}, [3] = {false, true, true}, [4] = {false, true, false},
      [5] = {true, false, false},  [6] = {true, false, true},  [7] = {true, true, true},  [8] = {true, true, false},
  };
  oa_matrix *view = oa_permute(ctx, samples, turns[orientation].transposes ? (int[]){2, 1, 0} : (int[]){2, 0, 1});
  if (view && turns[orientation].flips_rows) flip(view, 1);
  if (view && turns[orientation].flips_columns) flip(view, 2);
  return oa_dense(ctx, view);
}

static bool starts_with(const char *bytes, size_t size, const char *signature) {
  return size >= strlen(signature) && memcmp(bytes, signature, strlen(signature)) == 0;
}

oa_matrix *oa_read_image(oa_context *ctx, const oa_source *source) {
  const char *bytes = oa_source_contents(ctx, source, LARGEST_FILE);
  if (!bytes) return NULL;
  bool is_png = starts_with(bytes, source->size, OA_PNG_SIGNATURE);
  if (!is_png && !starts_with(bytes, source->size, OA_JPEG_SIGNATURE)) {
    return oa_fail(ctx, "%s is %s", source->name,
                   source->size == 0 ? "empty" : "neither PNG nor JPEG, going by its first bytes; convert it to one");
  }
  oa_pixels pixels = (is_png ? oa_decode_png : oa_decode_jpeg)(ctx, source->name, bytes, source->size);
  ctx->frame.device = ctx->cpu;
  return oa_failed(ctx) ? NULL : turn_upright(ctx, pixels.samples, orientation_of(&pixels));
}
