// Where a size is no multiple of the vector, the last vector overlaps its neighbour.
#include "core/cpu/float/multiply.h"

FUNCTION void copy_rows(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns, const int step) {
  for (int64_t i = 0, last = columns - step; i < rows; i++, to += to_row, from.data += from.row) {
    for (int64_t j = 0; j < last; j += step) {
      memcpy(to + j, from.data + j, (size_t)step * sizeof(real));
      KEEP_LOOP;
    }
    memcpy(to + last, from.data + last, (size_t)step * sizeof(real));
  }
}

FUNCTION void transpose_square(real *to, int64_t to_row, const real *from, int64_t from_column) {
  vector square[LANES];
#pragma GCC unroll 16
  for (int j = 0; j < LANES; j++) square[j] = load(from + j * from_column);
  transpose_vectors(square);
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) store(to + i * to_row, square[i]);
}

// Runs along the longer side, whose few streams the prefetcher can follow.
static void transpose(real *to, int64_t to_row, strided from, int64_t rows, int64_t columns) {
  bool wide_block = columns > rows;
  int64_t shorter = oa_min(rows, columns), longer = oa_max(rows, columns);
  for (int64_t a = 0; a < shorter; a += LANES) {
    for (int64_t b = 0; b < longer; b += LANES) {
      int64_t i = oa_min(wide_block ? a : b, rows - LANES), j = oa_min(wide_block ? b : a, columns - LANES);
      transpose_square(to + i * to_row + j, to_row, from.data + i + j * from.column, from.column);
    }
  }
}

static void copy_elements(real *to, strided into, strided from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j++)
      to[i * into.row + j * into.column] = from.data[i * from.row + j * from.column];
  }
}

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
  } else {
    copy_elements(to, strided_transpose(into), strided_transpose(from), columns, rows);
  }
}

// A few rows at a time: the reads then form streams, and the writes fill whole cache lines.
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
