// The transforms of winograd.h. Each is a small matrix, applied first down the columns and then along the rows.
#include "core/cpu/float/winograd.h"
#include "core/cpu/rows.h"

#if HAS_WINOGRAD

// The points are 0, +-NEAR, +-FAR and infinity, in this order. Interpolation divides each by the product of its
// distances from the others. That is 1 for 0 and infinity, and costs nothing when it is made a part of A.
#define NEAR R(0.70710678118654752)
#define FAR R(1.41421356237309505)
#define NEAR_SCALE R(-2.0 / 3)
#define FAR_SCALE R(1.0 / 6)

// Each of these maps vectors that lie `from_step` apart to vectors that lie `to_step` apart.
#define LINE_TRANSFORM(name) FUNCTION void name(real *to, int64_t to_step, const real *from, int64_t from_step)
#define IN(i) load(from + (i)*from_step)
#define OUT(i, value) store(to + (i)*to_step, value)

// B', from 6 to 6.
LINE_TRANSFORM(pixels_to_points) {
  vector d0 = IN(0), d1 = IN(1), d2 = IN(2), d3 = IN(3), d4 = IN(4), d5 = IN(5);
  vector near_even = d4 - 2 * d2, near_odd = d3 - 2 * d1, far_even = d4 - R(0.5) * d2, far_odd = d3 - R(0.5) * d1;
  OUT(0, d0 + d4 - R(2.5) * d2);
  OUT(1, near_even + NEAR * near_odd), OUT(2, near_even - NEAR * near_odd);
  OUT(3, far_even + FAR * far_odd), OUT(4, far_even - FAR * far_odd);
  OUT(5, d1 + d5 - R(2.5) * d3);
}

// G, from 3 to 6.
LINE_TRANSFORM(taps_to_points) {
  vector g0 = IN(0), g1 = IN(1), g2 = IN(2), near_even = g0 + R(0.5) * g2, far_even = g0 + 2 * g2;
  OUT(0, g0);
  OUT(1, near_even + NEAR * g1), OUT(2, near_even - NEAR * g1);
  OUT(3, far_even + FAR * g1), OUT(4, far_even - FAR * g1);
  OUT(5, g2);
}

// G', from 6 to 3.
LINE_TRANSFORM(points_to_taps) {
  vector near_sum = IN(1) + IN(2), near_gap = IN(1) - IN(2), far_sum = IN(3) + IN(4), far_gap = IN(3) - IN(4);
  vector first = IN(0), last = IN(5);
  OUT(0, first + near_sum + far_sum);
  OUT(1, NEAR * near_gap + FAR * far_gap);
  OUT(2, last + R(0.5) * near_sum + 2 * far_sum);
}

// A, from 4 to 6.
LINE_TRANSFORM(results_to_points) {
  vector y0 = IN(0), y1 = IN(1), y2 = IN(2), y3 = IN(3);
  vector near_even = NEAR_SCALE * (y0 + R(0.5) * y2), near_odd = y1 + R(0.5) * y3;
  vector far_even = FAR_SCALE * (y0 + 2 * y2), far_odd = y1 + 2 * y3;
  OUT(0, y0);
  OUT(1, near_even + NEAR_SCALE * NEAR * near_odd), OUT(2, near_even - NEAR_SCALE * NEAR * near_odd);
  OUT(3, far_even + FAR_SCALE * FAR * far_odd), OUT(4, far_even - FAR_SCALE * FAR * far_odd);
  OUT(5, y3);
}

// A', from 6 to 4.
LINE_TRANSFORM(points_to_results) {
  vector near_sum = IN(1) + IN(2), near_gap = IN(1) - IN(2), far_sum = IN(3) + IN(4), far_gap = IN(3) - IN(4);
  vector first = IN(0), last = IN(5);
  OUT(0, first + NEAR_SCALE * near_sum + FAR_SCALE * far_sum);
  OUT(1, NEAR_SCALE * NEAR * near_gap + FAR_SCALE * FAR * far_gap);
  OUT(2, NEAR_SCALE / 2 * near_sum + FAR_SCALE * 2 * far_sum);
  OUT(3, last + NEAR_SCALE * NEAR / 2 * near_gap + FAR_SCALE * FAR * 2 * far_gap);
}

// From a square of `ins` vectors a side to one of `outs`. Each has a step from row to row, and one within a row.
#define TRANSFORM_SQUARE(transform, outs, to, to_row, to_step, ins, from, from_row, from_step)                         \
  do {                                                                                                                 \
    vector half[outs][ins];                                                                                            \
    const real *column = (from);                                                                                       \
    _Pragma("GCC unroll 6") for (int k = 0; k < (ins); k++) {                                                          \
      transform((real *)&half[0][k], (int64_t)(ins)*LANES, column, from_row);                                          \
      ADVANCE(column, from_step);                                                                                      \
    }                                                                                                                  \
    real *line = (to);                                                                                                 \
    _Pragma("GCC unroll 6") for (int k = 0; k < (outs); k++) {                                                         \
      transform(line, to_step, (const real *)half[k], LANES);                                                          \
      ADVANCE(line, to_row);                                                                                           \
    }                                                                                                                  \
  } while (0)

bool VARIANT(oa_cpu_plan_tiles)(tiling *t, const oa_launch *launch, const oa_matrix *y, const oa_matrix *w) {
  // With fewer, the transforms cost what the products save.
  enum { LEAST_CHANNELS = 16, LEAST_TILES = 4 };
  const oa_window *window = launch->params.data;
  for (int i = 0; i < 2; i++) {
    const oa_window_axis *axis = i == 0 ? &window->down : &window->across;
    if (axis->taps != 3 || axis->stride != 1 || axis->dilation != 1) return false;
  }
  *t = (tiling){.launch = launch, .x = launch->inputs.items[0], .channels = oa_size(w, 2), .outputs = oa_size(w, 1)};
  t->tile_rows = oa_divide_up(oa_size(y, 2), TILE_SIDE), t->tile_columns = oa_divide_up(oa_size(y, 3), TILE_SIDE);
  t->tiles = oa_size(y, 0) * t->tile_rows * t->tile_columns;
  bool half_full = 2 * oa_size(y, 2) * oa_size(y, 3) >= t->tile_rows * t->tile_columns * TILE_SIDE * TILE_SIDE;
  return oa_size(w, 0) == 1 && oa_min(t->channels, t->outputs) >= LEAST_CHANNELS && t->tiles >= LEAST_TILES &&
         half_full;
}

// Images pass through `room` in rectangles of tiles, with a cache line of channels for each pixel.
enum {
  PIXEL = (int)LINE_ELEMENTS < (int)PANEL ? LINE_ELEMENTS : PANEL,
  MOST_TILES = 16, // of a rectangle; in one row, they cover the most pixels
};
_Static_assert((POINTS_ACROSS * (MOST_TILES * TILE_SIDE + 2) + LANES) * PIXEL <= TRANSFORM_ROOM, "a rectangle fits");

// The results of as many of the tiles [first, end) as make a rectangle: whole rows of them, or a part of one row.
static rectangle next_rectangle(const tiling *t, int64_t first, int64_t end) {
  int64_t column = first % t->tile_columns, row = first / t->tile_columns % t->tile_rows;
  int64_t most = oa_min(end - first, MOST_TILES), columns = oa_min(most, t->tile_columns - column);
  int64_t rows = columns == t->tile_columns ? oa_min(most / columns, t->tile_rows - row) : 1;
  return (rectangle){first / t->tile_columns / t->tile_rows, row * TILE_SIDE, column * TILE_SIDE, rows * TILE_SIDE,
                     columns * TILE_SIDE};
}

region VARIANT(oa_cpu_region_of_tiles)(const tiling *t, const oa_matrix *m, tile_block block) {
  if (block.tiles <= 0 || block.channels <= 0) return (region){0};
  int64_t first = block.first_tile / t->tile_columns, last = (block.first_tile + block.tiles - 1) / t->tile_columns;
  rectangle part = {first / t->tile_rows, first % t->tile_rows * TILE_SIDE, 0, (last - first + 1) * TILE_SIDE,
                    block.tiles * TILE_SIDE};
  if (m == t->x) part.top -= ((const oa_window *)t->launch->params.data)->down.before, part.rows += 2;
  int64_t images = last / t->tile_rows - part.image + 1;
  if (images > 1 && t->tile_rows * t->tile_columns > 2 * block.tiles) images = 1; // it has only a corner of each
  return region_of_images(m, part, images, (channel_range){block.first_channel, block.channels, 1});
}

// Runs over the rectangles `part` of a block, the first of whose tiles is the block's `tile`th, and over the channels
// [c, c + width) of the block.
#define FOR_RECTANGLES(t, block)                                                                                       \
  rectangle part;                                                                                                      \
  for (int64_t tile = 0, done = 0;                                                                                     \
       tile < (block).tiles &&                                                                                         \
       (part = next_rectangle(t, (block).first_tile + tile, (block).first_tile + (block).tiles), true);                \
       tile += part.rows * part.columns / (TILE_SIDE * TILE_SIDE))                                                     \
    for (int64_t c = 0, width; width = oa_min(PIXEL, (block).channels - c),                                            \
                 width > 0 && oa_cpu_affords(&done, part.rows * part.columns * PIXEL);                                 \
         c += PIXEL)

// Within those, runs over each vector of each tile. It starts at `corner` in the image, and at `points` in `all`.
#define FOR_TILES(image, all)                                                                                          \
  for (int64_t i = 0, at = tile * (all).row + c; i < part.rows; i += TILE_SIDE)                                        \
    for (int64_t j = 0; j < part.columns; j += TILE_SIDE, at += (all).row)                                             \
      for (real *points = (all).data + at, *start = (image).data + i * (image).row + j * PIXEL, *corner = start;       \
           corner < start + width; corner += LANES, points += LANES)

void VARIANT(oa_cpu_transform_inputs)(const tiling *t, transformed to, tile_block block, real *room) {
  const oa_window *window = t->launch->params.data;
  FOR_RECTANGLES(t, block) {
    rectangle read = {part.image, part.top - window->down.before, part.left - window->across.before, part.rows + 2,
                      part.columns + 2};
    pixels image = {room, read.columns * PIXEL, PIXEL};
    VARIANT(oa_cpu_gather_channels)(image, t->x, read, (channel_range){block.first_channel + c, width, 1});
    FOR_TILES(image, to) {
      TRANSFORM_SQUARE(pixels_to_points, 6, points, 6 * to.point, to.point, 6, corner, image.row, PIXEL);
    }
  }
}

void VARIANT(oa_cpu_transform_gradients)(const tiling *t, transformed to, tile_block block, real *room) {
  FOR_RECTANGLES(t, block) {
    pixels image = {room, part.columns * PIXEL, PIXEL};
    VARIANT(oa_cpu_gather_channels)
    (image, t->launch->inputs.items[1], part, (channel_range){block.first_channel + c, width, 1});
    FOR_TILES(image, to) {
      TRANSFORM_SQUARE(results_to_points, 6, points, 6 * to.point, to.point, 4, corner, image.row, PIXEL);
    }
  }
}

void VARIANT(oa_cpu_transform_filters)(transformed to, weight_block block, real *room) {
  enum { DEPTH = LANES * FILTER_TAPS }; // the fewest channels that make whole squares
  real *points = to.data;
  for (int64_t left = block.depth; left > 0 && oa_cpu_reaches(points - to.data); left -= DEPTH) {
    block.depth = oa_min(left, DEPTH);
    VARIANT(oa_cpu_gather_weights)(room, PANEL, &block);
    block.first_tap += DEPTH;
    for (const real *taps = room; taps < room + block.depth * PANEL; taps += FILTER_TAPS * PANEL, points += PANEL) {
      for (int64_t o = 0; o < block.outputs; o += LANES)
        TRANSFORM_SQUARE(taps_to_points, 6, points + o, 6 * to.point, to.point, 3, taps + o, 3 * PANEL, PANEL);
    }
  }
}

FUNCTION void give_up_on(const tiling *t, vector_bits flaws) {
  if (!is_flawless(flaws)) atomic_store_explicit(t->gave_up, true, memory_order_relaxed);
}

void VARIANT(oa_cpu_finish_tiles)(const tiling *t, transformed sums, tile_block block, real *room) {
  const real *bias = oa_cpu_input(t->launch, 2);
  vector_bits flaws = {0};
  FOR_RECTANGLES(t, block) {
    pixels image = {room, part.columns * PIXEL, PIXEL};
    real shifts[PIXEL] = {0};
    if (bias) FOR_VECTORS(width, store(shifts + i, load_part(bias + block.first_channel + c + i, count)));
    FOR_TILES(image, sums) {
      vector shift = load(shifts + (corner - start));
      TRANSFORM_SQUARE(points_to_results, 4, corner, image.row, PIXEL, 6, points, 6 * sums.point, sums.point);
#pragma GCC unroll 4
      for (real *y = corner; y < corner + TILE_SIDE * image.row; y += image.row) {
        flaws |= flaws_of(load(y) + load(y + PIXEL) + (load(y + 2 * PIXEL) + load(y + 3 * PIXEL)));
        for (int v = 0; bias && v < TILE_SIDE; v++) store(y + v * PIXEL, load(y + v * PIXEL) + shift);
      }
    }
    VARIANT(oa_cpu_scatter_channels)(t->launch, image, part, (channel_range){block.first_channel + c, width, 1});
  }
  give_up_on(t, flaws);
}

void VARIANT(oa_cpu_finish_filters)(const tiling *t, real *dw, int64_t row, transformed sums, int64_t channels,
                                    int64_t outputs) {
  vector_bits flaws = {0};
  for (int64_t c = 0; c < channels; c++, dw += FILTER_TAPS * row) {
    for (int64_t o = 0; o < outputs; o += LANES) {
      const real *points = sums.data + c * PANEL + o;
      TRANSFORM_SQUARE(points_to_taps, 3, dw + o, 3 * row, row, 6, points, 6 * sums.point, sums.point);
      for (int tap = 0; tap < FILTER_TAPS; tap++) flaws |= flaws_of(load(dw + o + tap * row));
    }
  }
  give_up_on(t, flaws);
}

#endif
