// Copies of strided matrices, in the layouts that the register tiles read. Where a size is no multiple of the vector,
// the last vector overlaps its neighbour: copying an element twice does no harm, and needs no mask.
#include "core/cpu/float/multiply.h"

// For contiguous rows of at least `step` elements, so many at a time.
FUNCTION void copy_rows(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns, const int step) {
  for (int64_t i = 0, last = columns - step; i < rows; i++, to += to_row, from.data += from.row) {
    for (int64_t j = 0; j < last; j += step) {
      memcpy(to + j, from.data + j, (size_t)step * sizeof(real));
      KEEP_LOOP;
    }
    memcpy(to + last, from.data + last, (size_t)step * sizeof(real));
  }
}

// LANES by LANES elements, from contiguous columns to contiguous rows.
FUNCTION void transpose_square(real *to, int64_t to_row, const real *from, int64_t from_column) {
  vector square[LANES];
#pragma GCC unroll 16
  for (int j = 0; j < LANES; j++) square[j] = load(from + j * from_column);
  transpose_vectors(square);
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) store(to + i * to_row, square[i]);
}

FUNCTION void prefetch_streams(strided streams, int64_t first, int64_t along) {
#pragma GCC unroll 16
  for (int s = 0; s < LANES; s++) __builtin_prefetch(strided_from(streams, first + s, along).data);
}

// Takes the squares in bands along the longer side. At one end of the copy, a band is then LANES contiguous streams.
// The processor is slow to pick up so many, so they are fetched a few cache lines ahead, and on into the next band.
static void transpose(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns) {
  enum { AHEAD = 3 * LINE_ELEMENTS };
  const bool wide_block = columns > rows;
  const int64_t shorter = oa_min(rows, columns), longer = oa_max(rows, columns);
  const strided streams = {wide_block ? to : from.data, wide_block ? to_row : from.column, 1};
  for (int64_t band = 0; band < shorter; band += LANES) {
    for (int64_t along = 0; along < longer; along += LANES) {
      if (longer > AHEAD && along % LINE_ELEMENTS == 0) {
        bool wraps = along + AHEAD >= longer;
        prefetch_streams(streams, wraps ? band + LANES : band, along + AHEAD - (wraps ? longer : 0));
      }
      int64_t i = oa_min(wide_block ? band : along, rows - LANES);
      int64_t j = oa_min(wide_block ? along : band, columns - LANES);
      transpose_square(to + i * to_row + j, to_row, from.data + i + j * from.column, from.column);
    }
  }
}

// For any strides. Only those of `into` are used.
static void copy_elements(real *to, strided into, strided from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j++)
      to[i * into.row + j * into.column] = from.data[i * from.row + j * from.column];
  }
}

// Elements between two chances to stop. Copying one is cheaper than the operations that a stretch counts.
enum { MOST_AT_ONCE = 4 * OA_STRETCH };

// Halves the longer side until the parts are short. False if the task is to stop.
static __attribute__((cold, noinline)) bool pack_in_parts(real *to, int64_t to_row, strided from, int64_t rows,
                                                          int64_t columns) {
  if (rows * columns <= MOST_AT_ONCE) {
    VARIANT(oa_cpu_pack)(to, to_row, from, rows, columns);
    return oa_cpu_may_go_on();
  }
  int64_t i = rows > columns ? rows / 2 : 0, j = rows > columns ? 0 : columns / 2; // where the second half starts
  return pack_in_parts(to, to_row, from, i ? i : rows, j ? j : columns) &&
         pack_in_parts(to + i * to_row + j, to_row, strided_from(from, i, j), rows - i, columns - j);
}

void VARIANT(oa_cpu_pack)(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns) {
  strided into = {to, to_row, 1};
  if (rows * columns > MOST_AT_ONCE) {
    pack_in_parts(to, to_row, from, rows, columns);
  } else if (from.column == 1 && columns >= LANES) {
    copy_rows(to, to_row, from, rows, columns, LANES);
  } else if (from.column == 1 && columns >= LANES / 2) {
    copy_rows(to, to_row, from, rows, columns, LANES / 2);
  } else if (from.row == 1 && oa_min(rows, columns) >= LANES) {
    transpose(to, to_row, from, rows, columns);
  } else if (columns >= rows) {
    copy_elements(to, into, from, rows, columns);
  } else { // the longer side makes the inner loop
    copy_elements(to, strided_transpose(into), strided_transpose(from), columns, rows);
  }
}

// Panels: element (k, j) of b goes to panels[j / TILE_COLUMNS][k][j % TILE_COLUMNS], so that a tile reads its panel
// from start to end.

// Whole panels, from contiguous rows. It takes a few rows at a time: the reads then form streams, and the writes fill
// whole cache lines.
static void copy_panels(real *panels, strided b, int64_t depth, int64_t columns) {
  enum { ROWS = 8 };
  for (int64_t start = 0; start < depth; start += ROWS) {
    int64_t stop = oa_min(start + ROWS, depth);
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
      for (int64_t k = start; k < stop; k++) {
        __builtin_prefetch(b.data + (k + ROWS) * b.row + j);
        memcpy(panels + j * depth + k * TILE_COLUMNS, b.data + k * b.row + j, sizeof(real[TILE_COLUMNS]));
      }
    }
  }
}

// The part that `load_part` leaves empty is the padding.
static void copy_last_panel(real *panel, strided b, int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; k++)
    FOR_VECTORS(columns, store(panel + k * TILE_COLUMNS + i, load_part(b.data + k * b.row + i, count)));
}

void VARIANT(oa_cpu_pack_panels)(real *panels, strided b, int64_t depth, int64_t columns) {
  if (b.column == 1) {
    int64_t whole = columns / TILE_COLUMNS * TILE_COLUMNS;
    if (whole > 0) copy_panels(panels, b, depth, whole);
    if (whole < columns) copy_last_panel(panels + whole * depth, strided_from(b, 0, whole), depth, columns - whole);
    return;
  }
  for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
    int64_t width = oa_min(TILE_COLUMNS, columns - j);
    if (width % LANES != 0) memset(panels + j * depth, 0, (size_t)depth * sizeof(real[TILE_COLUMNS]));
    VARIANT(oa_cpu_pack)(panels + j * depth, TILE_COLUMNS, strided_from(b, 0, j), depth, width);
  }
}
