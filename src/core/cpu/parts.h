// Rows whose length is no multiple of the vector. The last vector is a part: its first `count` lanes, with `count` in
// [1, LANES]. No memory past them is touched, and no scalar loop is needed:
//
//   FOR_VECTORS(length, store_part(y + i, 2 * load_part(x + i, count), count));
#ifndef OA_CPU_PARTS_H
#define OA_CPU_PARTS_H

#include "core/cpu/shuffles.h"

// Runs the statements on each vector of a row: it starts at `i` and has `count` lanes. For all but the last the
// compiler knows that `count` is LANES, and the functions below then cost nothing.
#define FOR_VECTORS(length, ...)                                                                                       \
  do {                                                                                                                 \
    int64_t i = 0;                                                                                                     \
    for (const int64_t count = LANES; i + LANES <= (length); i += LANES) {                                             \
      __VA_ARGS__;                                                                                                     \
    }                                                                                                                  \
    const int64_t count = (length)-i;                                                                                  \
    if (count > 0) {                                                                                                   \
      __VA_ARGS__;                                                                                                     \
    }                                                                                                                  \
  } while (0)

// The same for a row of any length, within a task: it ends early if the task is to stop.
#define FOR_LONG_ROW(length, ...)                                                                                      \
  do {                                                                                                                 \
    int64_t i = 0, stop = oa_min(length, OA_STRETCH);                                                                  \
    do {                                                                                                               \
      for (const int64_t count = LANES; i + LANES <= stop; i += LANES) {                                               \
        __VA_ARGS__;                                                                                                   \
      }                                                                                                                \
    } while (oa_cpu_extend(&stop, length));                                                                            \
    const int64_t count = (length) % LANES;                                                                            \
    i = (length)-count;                                                                                                \
    if (count > 0) {                                                                                                   \
      __VA_ARGS__;                                                                                                     \
    }                                                                                                                  \
  } while (0)

// Keeps a loop from becoming a call to memcpy or memset, which costs more than a short row.
#define KEEP_LOOP __asm__("")

#define KNOWN_WHOLE(count) (__builtin_constant_p(count) && (count) == LANES)

FUNCTION vector_bits first_lanes(int64_t count) { return lane_numbers() < (real_bits)count; }

// The first `count` lanes of v, and then `others`: 0 before a sum, -inf before a maximum.
FUNCTION vector keep_part(vector v, int64_t count, real others) {
  return KNOWN_WHOLE(count) ? v : choose(first_lanes(count), v, splat(others));
}

// The other lanes are 0.
FUNCTION vector load_part(const real *from, int64_t count) {
  if (KNOWN_WHOLE(count)) return load(from);
#if VECTOR_BYTES == 64
  return __builtin_ia32_loadups512_mask(from, splat(0), (uint16_t)((1U << count) - 1));
#elif VECTOR_BYTES == 32 && defined(OA_COMPUTE_I32)
  return __builtin_ia32_maskloadd256((const vector *)from, first_lanes(count));
#elif VECTOR_BYTES == 32 && defined(OA_COMPUTE_F32)
  return __builtin_ia32_maskloadps256((const vector *)from, first_lanes(count));
#else
  if (count == LANES) return load(from);
  vector v = {0};
#pragma GCC unroll 16
  for (int lane = 0; lane + 1 < LANES; lane++) v[lane] = lane < count ? from[lane] : 0;
  return v;
#endif
}

// If `count` has the bit `length`, stores so many lanes and moves the next ones to the front.
#define STORE_RUN(length)                                                                                              \
  if ((length) < LANES && (count & (length))) {                                                                        \
    memcpy(to, &v, (length) % LANES * sizeof(real));                                                                   \
    to += (length);                                                                                                    \
    v = SHUFFLE(v, v, PARTNER, length);                                                                                \
  }

FUNCTION void store_part(real *to, vector v, int64_t count) {
  if (count == LANES) {
    store(to, v);
    return;
  }
#if VECTOR_BYTES == 64
  __builtin_ia32_storeups512_mask(to, v, (uint16_t)((1U << count) - 1));
#else
  // In runs of halving length: the masked store of AVX2 is slow on AMD's processors.
  STORE_RUN(8)
  STORE_RUN(4)
  STORE_RUN(2)
  if (count & 1) *to = v[0];
#endif
}

#endif
