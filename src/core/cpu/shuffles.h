// Moving lanes between vectors. GCC turns a loop over lanes into scalar moves, so these are spelled out.
#ifndef OA_CPU_SHUFFLES_H
#define OA_CPU_SHUFFLES_H

#include "core/cpu/real.h"

#define FOUR_LANES(F, n, first) F(first, n), F((first) + 1, n), F((first) + 2, n), F((first) + 3, n)
#if defined(OA_COMPUTE_F64) || (defined(OA_COMPUTE_I64) && VECTOR_BYTES == 16)
#define EACH_LANE(F, n) F(0, n), F(1, n)
#elif VECTOR_BYTES == 16 || defined(OA_COMPUTE_I64)
#define EACH_LANE(F, n) FOUR_LANES(F, n, 0)
#elif VECTOR_BYTES == 32
#define EACH_LANE(F, n) FOUR_LANES(F, n, 0), FOUR_LANES(F, n, 4)
#else
#define EACH_LANE(F, n) FOUR_LANES(F, n, 0), FOUR_LANES(F, n, 4), FOUR_LANES(F, n, 8), FOUR_LANES(F, n, 12)
#endif

// Lane l is lane SOURCE(l, n) of `a` followed by `b`.
#if defined(__clang__)
#define SHUFFLE(a, b, SOURCE, n) __builtin_shufflevector(a, b, EACH_LANE(SOURCE, n))
#else
#define SHUFFLE(a, b, SOURCE, n) __builtin_shuffle(a, b, (vector_bits){EACH_LANE(SOURCE, n)})
#endif

// Sources for SHUFFLE: every nth lane, and the lane that differs in bit n.
#define EVERY(lane, n) ((lane) * (n))
#define PARTNER(lane, n) (((lane) ^ (n)) % LANES)

FUNCTION vector_bits lane_numbers(void) { return (vector_bits){EACH_LANE(EVERY, 1)}; }
FUNCTION vector even_lanes(vector a, vector b) { return SHUFFLE(a, b, EVERY, 2); }

// LANES vectors make a square matrix. Within each of its squares of side 2n, this swaps the two squares of side n that
// are off the diagonal. Doing so for n = 1, 2, 4 and on transposes the matrix, in LANES log2(LANES) shuffles:
//
//   a b c d           a e c g           a e i m
//   e f g h   n = 1   b f d h   n = 2   b f j n
//   i j k l   ---->   i m k o   ---->   c g k o
//   m n o p           j n l p           d h l p
#define UPPER_ROW(lane, n) ((lane) & (n) ? LANES + (lane) - (n) : (lane))
#define LOWER_ROW(lane, n) (UPPER_ROW(lane, n) + (n) % LANES)
#define SWAP_SQUARES(rows, n)                                                                                          \
  _Pragma("GCC unroll 16") for (int i = 0; i + (n) < LANES; i++) {                                                     \
    if (i & (n)) continue;                                                                                             \
    vector upper = (rows)[i], lower = (rows)[i + (n)];                                                                 \
    (rows)[i] = SHUFFLE(upper, lower, UPPER_ROW, n);                                                                   \
    (rows)[i + (n)] = SHUFFLE(upper, lower, LOWER_ROW, n);                                                             \
  }

FUNCTION void transpose_vectors(vector rows[LANES]) {
  SWAP_SQUARES(rows, 1)
  SWAP_SQUARES(rows, 2)
  SWAP_SQUARES(rows, 4)
  SWAP_SQUARES(rows, 8)
}

// As above, but each two rows are then added, which halves their number.
#define FOLD_SQUARES(rows, n)                                                                                          \
  _Pragma("GCC unroll 8") for (int i = 0; i + (n) < LANES; i += 2 * (n)) {                                             \
    vector upper = (rows)[i], lower = (rows)[i + (n)];                                                                 \
    (rows)[i] = SHUFFLE(upper, lower, UPPER_ROW, n) + SHUFFLE(upper, lower, LOWER_ROW, n);                             \
  }

// Lane l is the sum of the lanes of rows[l]. That takes LANES - 1 additions, where one row at a time would take
// log2(LANES) for each. Overwrites the rows.
FUNCTION vector sum_each(vector rows[LANES]) {
  FOLD_SQUARES(rows, 1)
  FOLD_SQUARES(rows, 2)
  FOLD_SQUARES(rows, 4)
  FOLD_SQUARES(rows, 8)
  return rows[0];
}

#endif
