// Transposes a block that fits the cache. It turns a view into a tile, and many short rows into a few long ones.
#include "core/cpu/general/tiles.h"

typedef real quad __attribute__((vector_size(4 * sizeof(real))));

#if defined(__clang__)
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef real_bits quad_bits __attribute__((vector_size(sizeof(quad))));
#define PICK(a, b, ...) __builtin_shuffle(a, b, (quad_bits){__VA_ARGS__})
#endif

// Four by four, whatever the width of a vector: those shuffles are the cheapest, and rows of 4 need no other code.
FUNCTION void transpose_square(real *to, int64_t to_pitch, const real *from, int64_t from_pitch) {
  quad rows[4];
#pragma GCC unroll 4
  for (int r = 0; r < 4; r++) memcpy(&rows[r], from + r * from_pitch, sizeof(quad));
  const quad upper_left = PICK(rows[0], rows[1], 0, 4, 1, 5), upper_right = PICK(rows[0], rows[1], 2, 6, 3, 7);
  const quad lower_left = PICK(rows[2], rows[3], 0, 4, 1, 5), lower_right = PICK(rows[2], rows[3], 2, 6, 3, 7);
  rows[0] = PICK(upper_left, lower_left, 0, 1, 4, 5);
  rows[1] = PICK(upper_left, lower_left, 2, 3, 6, 7);
  rows[2] = PICK(upper_right, lower_right, 0, 1, 4, 5);
  rows[3] = PICK(upper_right, lower_right, 2, 3, 6, 7);
#pragma GCC unroll 4
  for (int c = 0; c < 4; c++) memcpy(to + c * to_pitch, &rows[c], sizeof(quad));
}

#if defined(__AVX2__) && !defined(OA_COMPUTE_I64)
#define HAS_OCTETS
typedef real octet __attribute__((vector_size(8 * sizeof(real)), aligned(sizeof(real)), may_alias));
typedef real_bits octet_bits __attribute__((vector_size(sizeof(octet))));

#if defined(__clang__)
#define PICK_IN_HALVES(a, b, i, j, k, l) __builtin_shufflevector(a, b, i, j, k, l, (i) + 4, (j) + 4, (k) + 4, (l) + 4)
#else
#define PICK_IN_HALVES(a, b, i, j, k, l)                                                                               \
  __builtin_shuffle(a, b, (octet_bits){i, j, k, l, (i) + 4, (j) + 4, (k) + 4, (l) + 4})
#endif

// The second load joins the halves without a shuffle, which GCC does not find by itself.
FUNCTION octet load_halves(const real *low, const real *high) {
  octet joined;
  __asm__("vmovups %1, %x0\n\tvinsertf128 $1, %2, %0, %0"
          : "=&x"(joined)
          : "m"(*(const real(*)[4])low), "m"(*(const real(*)[4])high));
  return joined;
}

// Eight rows of four: two squares at once, one in each half of a vector.
FUNCTION void transpose_two_squares(real *to, int64_t to_pitch, const real *from, int64_t from_pitch) {
  octet rows[4];
#pragma GCC unroll 4
  for (int r = 0; r < 4; r++) rows[r] = load_halves(from + r * from_pitch, from + (r + 4) * from_pitch);
#pragma GCC unroll 2
  for (int64_t c = 0; c < 4; c += 2) {
    const octet upper =
        c ? PICK_IN_HALVES(rows[0], rows[1], 2, 10, 3, 11) : PICK_IN_HALVES(rows[0], rows[1], 0, 8, 1, 9);
    const octet lower =
        c ? PICK_IN_HALVES(rows[2], rows[3], 2, 10, 3, 11) : PICK_IN_HALVES(rows[2], rows[3], 0, 8, 1, 9);
    *(octet *)(to + c * to_pitch) = PICK_IN_HALVES(upper, lower, 0, 1, 8, 9);
    *(octet *)(to + (c + 1) * to_pitch) = PICK_IN_HALVES(upper, lower, 2, 3, 10, 11);
  }
}
#endif

// The loop runs along the `many`. Where `few` and its side's pitch are constants, the compiler finds the shuffles.
FUNCTION void transpose_strip(real *restrict to, int64_t to_step, int64_t to_gap, const real *restrict from,
                              int64_t from_step, int64_t from_gap, int64_t many, int64_t few) {
  INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < many; i++) {
#pragma GCC unroll 3
    for (int64_t j = 0; j < few; j++) to[i * to_step + j * to_gap] = from[i * from_step + j * from_gap];
  }
}

void VARIANT(oa_cpu_transpose)(real *restrict to, int64_t to_pitch, const real *restrict from, int64_t from_pitch,
                               int64_t rows, int64_t columns) {
  if (rows >= 4 && columns >= 4) { // the last square of each side overlaps the one before
    int64_t next = 0;
#if defined(HAS_OCTETS)
    for (; next + 8 <= rows; next += 8) {
      const int64_t last = columns - 4;
      for (int64_t c = 0; c < last; c += 4)
        transpose_two_squares(to + c * to_pitch + next, to_pitch, from + next * from_pitch + c, from_pitch);
      transpose_two_squares(to + last * to_pitch + next, to_pitch, from + next * from_pitch + last, from_pitch);
    }
#endif
    for (; next < rows; next += 4) {
      const int64_t r = oa_min(next, rows - 4), last = columns - 4;
      for (int64_t c = 0; c < last; c += 4)
        transpose_square(to + c * to_pitch + r, to_pitch, from + r * from_pitch + c, from_pitch);
      transpose_square(to + last * to_pitch + r, to_pitch, from + r * from_pitch + last, from_pitch);
    }
  } else if (rows == 2 && to_pitch == 2) {
    transpose_strip(to, 2, 1, from, 1, from_pitch, columns, 2);
  } else if (rows == 3 && to_pitch == 3) {
    transpose_strip(to, 3, 1, from, 1, from_pitch, columns, 3);
  } else if (columns == 2 && from_pitch == 2) {
    transpose_strip(to, 1, to_pitch, from, 2, 1, rows, 2);
  } else if (columns == 3 && from_pitch == 3) {
    transpose_strip(to, 1, to_pitch, from, 3, 1, rows, 3);
  } else if (rows < columns) {
    for (int64_t r = 0; r < rows; r++) transpose_strip(to + r, to_pitch, 0, from + r * from_pitch, 1, 0, columns, 1);
  } else {
    for (int64_t c = 0; c < columns; c++) transpose_strip(to + c * to_pitch, 1, 0, from + c, from_pitch, 0, rows, 1);
  }
}
