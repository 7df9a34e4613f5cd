// The moves of channels_last.h. All of them transpose squares of LANES by LANES elements.
#include "core/cpu/float/channels_last.h"

#include "core/cpu/general/program.h"

#if VECTOR_BYTES == 32
#include <immintrin.h>
#endif

#define EACH_ROW _Pragma("GCC unroll 16") for (int r = 0; r < LANES; r++)

// square[r] is column r of the square whose rows lie `step` apart.
FUNCTION void load_transposed(vector square[LANES], const real *from, int64_t step) {
#if VECTOR_BYTES == 32
  // AVX2 is slow to move lanes between the halves of a register, so the loads do that.
#pragma GCC unroll 2
  for (int j = 0; j < LANES; j += 4) {
    vector rows[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) rows[i] = _mm256_loadu2_m128(from + (i + 4) * step + j, from + i * step + j);
    vector low = _mm256_shuffle_ps(rows[0], rows[1], 0x44), high = _mm256_shuffle_ps(rows[0], rows[1], 0xEE);
    vector next_low = _mm256_shuffle_ps(rows[2], rows[3], 0x44), next_high = _mm256_shuffle_ps(rows[2], rows[3], 0xEE);
    square[j] = _mm256_shuffle_ps(low, next_low, 0x88), square[j + 1] = _mm256_shuffle_ps(low, next_low, 0xDD);
    square[j + 2] = _mm256_shuffle_ps(high, next_high, 0x88), square[j + 3] = _mm256_shuffle_ps(high, next_high, 0xDD);
  }
#else
  EACH_ROW {
    square[r] = load(from);
    ADVANCE(from, step);
  }
  transpose_vectors(square);
#endif
}

// Transposes a band of squares, `length` elements long, between LANES planes and as many pixels. The last square may
// overlap its neighbour.
FUNCTION void move_band(real *planes, int64_t plane, real *first_pixel, int64_t pixel, int64_t length,
                        const bool gathers) {
  for (int64_t next = 0; next < length; next += LANES) {
    int64_t j = oa_min(next, length - LANES);
    vector square[LANES];
    load_transposed(square, gathers ? planes + j : first_pixel + j * pixel, gathers ? plane : pixel);
    real *to = gathers ? first_pixel + j * pixel : planes + j;
    EACH_ROW {
      store(to, square[r]);
      ADVANCE(to, gathers ? pixel : plane);
    }
  }
}

#define BAND_MOVE static __attribute__((noinline)) void

BAND_MOVE gather_band(real *to, int64_t pixel, const real *from, int64_t plane, int64_t length) {
  move_band((real *)from, plane, to, pixel, length, true);
}

BAND_MOVE scatter_band(real *to, int64_t plane, const real *from, int64_t pixel, int64_t length) {
  move_band(to, plane, (real *)from, pixel, length, false);
}

// The same for one square of which only so many rows and columns may be read. The rest count as zeros.
static void transpose_corner(real *to, int64_t to_row, const real *from, int64_t from_row, int64_t rows,
                             int64_t columns) {
  vector square[LANES];
  for (int64_t r = 0; r < LANES; r++) square[r] = r < rows ? load_part(from + r * from_row, columns) : splat(0);
  gather_band(to, to_row, (const real *)square, LANES, LANES);
}

FUNCTION void clear_pixels(real *to, int64_t pixel, int64_t first, int64_t end) {
  for (int64_t j = first; j < end; j++) store(to + j * pixel, splat(0));
}

// A row's last square goes on into whatever follows it in x, and so do the last channels. The padding and the next row
// then overwrite the former.
void VARIANT(oa_cpu_gather_channels)(pixels to, const oa_matrix *x, rectangle part, channel_range channels) {
  int64_t height = oa_size(x, 2), width = oa_size(x, 3), elements = oa_elements(x);
  const int64_t size = height * width, plane = size * channels.step;
  if (part.left == 0 && part.columns == width && to.row == width * to.pixel && part.top >= 0 &&
      part.top + part.rows <= height) { // the rows make one long one
    part = (rectangle){part.image, 0, part.top * width, 1, part.rows * width};
    height = 1, width = size;
  }
  int64_t end = oa_max(0, oa_min(part.columns, width - part.left)), first = oa_min(oa_max(-part.left, 0), end);
  int64_t squares = oa_divide_up(end - first, LANES);
  const real *data = oa_data(x);
  for (int64_t c = 0; c < channels.count; c += LANES) {
    int64_t lanes = oa_min(LANES, channels.count - c);
    int64_t start = (part.image * oa_size(x, 1) + channels.first) * size + c * plane;
    real *row = to.data + c;
    for (int64_t i = part.top; i < part.top + part.rows; i++, row += to.row) {
      if (i < 0 || i >= height) {
        clear_pixels(row, to.pixel, 0, part.columns);
        continue;
      }
      int64_t at = start + i * width + part.left;
      if (at + (LANES - 1) * plane + first + squares * LANES <= elements) {
        gather_band(row + first * to.pixel, to.pixel, data + at + first, plane, squares * LANES);
      } else {
        for (int64_t j = first; j < end; j += LANES)
          transpose_corner(row + j * to.pixel, to.pixel, data + at + j, plane, lanes, oa_min(LANES, end - j));
      }
      clear_pixels(row, to.pixel, 0, first);
      clear_pixels(row, to.pixel, end, part.columns);
    }
  }
}

// One row of `columns` pixels, to `lanes` planes, if these are too few for a band or the row's elements lie apart.
static void scatter_in_parts(real *y, int64_t plane, int64_t step, const real *from, int64_t pixel, int64_t lanes,
                             int64_t columns) {
  for (int64_t j = 0; j < columns; j += LANES) {
    const int64_t count = oa_min(LANES, columns - j);
    _Alignas(VECTOR_BYTES) real square[LANES][LANES];
    gather_band(square[0], LANES, from + j * pixel, pixel, LANES);
    for (int64_t r = 0; r < lanes; r++) {
      real *to = y + r * plane + j * step;
      if (step == 1) store_part(to, load(square[r]), count);
      for (int64_t k = 0; step != 1 && k < count; k++) {
        to[k * step] = square[r][k];
        KEEP_LOOP;
      }
    }
  }
}

void VARIANT(oa_cpu_scatter_channels)(const oa_launch *launch, pixels from, rectangle part, channel_range channels) {
  const oa_matrix *y = launch->outputs.items[0];
  const int64_t *stride = y->stride, plane = stride[1] * channels.step;
  int64_t rows = oa_min(part.rows, oa_size(y, 2) - part.top), columns = oa_min(part.columns, oa_size(y, 3) - part.left);
  bool gapless = stride[2] == columns * stride[3];
  if (gapless && from.row == columns * from.pixel) columns *= rows, rows = 1;
  real *first = (real *)oa_data(y) + part.image * stride[0] + channels.first * stride[1] + part.top * stride[2] +
                part.left * stride[3];
  for (int64_t c = 0; c < channels.count; c += LANES) {
    int64_t lanes = oa_min(LANES, channels.count - c);
    for (int64_t i = 0; i < rows; i++) {
      real *to = first + c * plane + i * stride[2];
      if (lanes == LANES && columns >= LANES && stride[3] == 1) {
        scatter_band(to, plane, from.data + i * from.row + c, from.pixel, columns);
      } else {
        scatter_in_parts(to, plane, stride[3], from.data + i * from.row + c, from.pixel, lanes, columns);
      }
    }
  }
  if (gapless) columns *= rows, rows = 1;
  for (int64_t i = 0; i < rows; i++) finish_outputs(launch, first + i * stride[2], channels.count, plane, columns);
}

// For any strides, such as those of the reversed and transposed weights that give the gradient of x.
static void gather_scattered_weights(real *panel, int64_t row, const weight_block *block) {
  const int64_t *stride = block->w->stride, down = oa_size(block->w, 3), across = oa_size(block->w, 4);
  int64_t v = block->first_tap % across, u = block->first_tap / across % down, c = block->first_tap / across / down;
  for (int64_t t = 0; t < block->depth; t++, panel += row) {
    const real *from = block->first + c * stride[2] + u * stride[3] + v * stride[4];
    if (block->step == 1) {
      FOR_VECTORS(block->outputs, store(panel + i, load_part(from + i, count)));
    } else {
      store(panel + (block->outputs - 1) / LANES * LANES, splat(0));
      for (int64_t o = 0; o < block->outputs; o++) panel[o] = from[o * block->step];
    }
    if (++v == across) v = 0, u++;
    if (u == down) u = 0, c++;
  }
}

void VARIANT(oa_cpu_gather_weights)(real *panel, int64_t row, const weight_block *block) {
  if (block->depth < LANES || !has_dense_filters(block->w)) {
    gather_scattered_weights(panel, row, block);
    return;
  }
  for (int64_t o = 0; o < block->outputs; o += LANES) {
    const real *from = block->first + o * block->step + block->first_tap;
    int64_t lanes = oa_min(LANES, block->outputs - o);
    if (lanes == LANES) gather_band(panel + o, row, from, block->step, block->depth);
    for (int64_t next = 0; lanes < LANES && next < block->depth; next += LANES) {
      int64_t t = oa_min(next, block->depth - LANES);
      transpose_corner(panel + o + t * row, row, from + t, block->step, lanes, LANES);
    }
  }
}
