#include <math.h>

#include "formats/drawing/coverage.h"
#include "formats/elements.h"

typedef struct {
  float x0, y0, x1, y1;
} segment;

static float distance_to(segment s, float x, float y) {
  float dx = s.x1 - s.x0, dy = s.y1 - s.y0, squared_length = dx * dx + dy * dy;
  float along = squared_length > 0 ? ((x - s.x0) * dx + (y - s.y0) * dy) / squared_length : 0;
  along = along < 0 ? 0 : along > 1 ? 1 : along;
  float off_x = x - s.x0 - along * dx, off_y = y - s.y0 - along * dy;
  return sqrtf(off_x * off_x + off_y * off_y);
}

// A position as an index from 0 to `count`; NaN gives 0.
static int64_t clamp_index(float position, int64_t count) { return (int64_t)fminf(fmaxf(position, 0), (float)count); }

static float x_at(segment s, float y) {
  float along = fminf(fmaxf((y - s.y0) / (s.y1 - s.y0), 0), 1);
  return s.x0 + along * (s.x1 - s.x0);
}

// Visits only the pixels of each row that the segment can reach, so that a long diagonal costs its length.
static void cover(float *pixels, int64_t height, int64_t width, segment s, float reach) {
  int64_t end_row = clamp_index(fmaxf(s.y0, s.y1) + reach + 1, height);
  for (int64_t row = clamp_index(fminf(s.y0, s.y1) - reach, height); row < end_row; row++) {
    float y = (float)row + 0.5f;
    bool level = s.y0 == s.y1;
    float one = level ? s.x0 : x_at(s, y - reach), other = level ? s.x1 : x_at(s, y + reach);
    int64_t end_column = clamp_index(fmaxf(one, other) + reach + 1, width);
    for (int64_t column = clamp_index(fminf(one, other) - reach, width); column < end_column; column++) {
      float *pixel = &pixels[row * width + column];
      if (*pixel < 1) *pixel = fmaxf(*pixel, fminf(reach - distance_to(s, (float)column + 0.5f, y), 1));
    }
  }
}

oa_matrix *oa_cover_segments(oa_context *ctx, oa_matrix *segments, float radius, int64_t height, int64_t width) {
  if (!OA_CHECK(ctx, segments->dtype == OA_F32 && oa_size(segments, -1) == 4 && height > 0 && width > 0,
                "expected f32 segments [count, 4] and a positive size, got %s", OA_DESCRIBE(oa_of(segments)))) {
    return NULL;
  }
  const segment *all = oa_host_elements(ctx, segments);
  oa_matrix *coverage = oa_new_on_host(ctx, OA_F32, OA_SHAPE(height, width));
  if (!coverage) return NULL;
  memset(oa_data(coverage), 0, oa_bytes(coverage));
  for (int64_t i = 0; i < oa_elements(segments) / 4; i++)
    cover(oa_data(coverage), height, width, all[i], radius + 0.5f);
  return coverage;
}
