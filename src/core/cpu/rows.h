// Vectorized passes over one contiguous row of floats: its maximum and its sums. Each lane keeps a result of its own,
// and the lanes meet only at the end.
#ifndef OA_CPU_ROWS_H
#define OA_CPU_ROWS_H

#include "core/cpu/functions.h"
#include "core/cpu/parts.h"

typedef real short_vector __attribute__((vector_size(16)));

typedef union {
  vector whole;
  short_vector parts[VECTOR_BYTES / 16];
} vector_parts;

FUNCTION real sum_of_lanes(vector v) {
  vector_parts split = {v};
  short_vector sum = split.parts[0];
  for (int part = 1; part < OA_COUNT(split.parts); part++) sum += split.parts[part];
#if defined(OA_COMPUTE_F32)
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#else
  return sum[0] + sum[1];
#endif
}

// Each step compares every lane with one in the other half of its group, and halves the groups.
FUNCTION real largest_lane(vector v) {
  if (LANES > 8) v = larger(v, SHUFFLE(v, v, PARTNER, 8));
  if (LANES > 4) v = larger(v, SHUFFLE(v, v, PARTNER, 4));
  if (LANES > 2) v = larger(v, SHUFFLE(v, v, PARTNER, 2));
  return larger(v, SHUFFLE(v, v, PARTNER, 1))[0];
}

// Skips NaNs; -inf for an empty row.
FUNCTION real row_max(const real *x, int64_t length) {
  vector best = splat(-INFINITY);
  FOR_VECTORS(length, best = larger(keep_part(load_part(x + i, count), count, -INFINITY), best));
  return largest_lane(best);
}

// The same for a row of any length, within a task. Two maxima run side by side, so that neither waits for the other.
FUNCTION real long_row_max(const real *x, int64_t length) {
  vector best = splat(-INFINITY), other = best;
  for (int64_t at = 0; at + 4 * LANES <= length && oa_cpu_reaches(at); at += 4 * LANES) {
    best = larger(load(x + at + LANES), larger(load(x + at), best));
    other = larger(load(x + at + 3 * LANES), larger(load(x + at + 2 * LANES), other));
  }
  const int64_t rest = length % (4 * LANES);
  FOR_VECTORS(rest, best = larger(keep_part(load_part(x + length - rest + i, count), count, -INFINITY), best));
  return largest_lane(larger(other, best));
}

// What is summed, with v = x[i] - shift: v, v y[i], v^2, or e^v for v <= 0.
typedef enum { TERM_PLAIN, TERM_PRODUCT, TERM_SQUARE, TERM_EXP } row_term;

// The rounding error of a running sum grows with its length. So only blocks of so many terms are summed in `real`, and
// the blocks in `wide`. Being a power of two, it also suits `oa_cpu_reaches`.
enum { SUM_BLOCK = 2048 };

// `count` terms from element `i` on, and zeros after them.
FUNCTION vector terms_at(row_term term, const real *x, const real *y, real *out, int64_t i, int64_t count, real shift) {
  vector v = load_part(x + i, count) - shift;
  if (term == TERM_EXP) v = exp_nonpositive(v);
  if (term == TERM_EXP && out) store_part(out + i, v, count);
  return keep_part(term == TERM_PRODUCT ? v * load_part(y + i, count) : term == TERM_SQUARE ? v * v : v, count, 0);
}

// The terms of the block that starts at `i`, summed lane by lane. Two sums take turns, which hides the delay of an
// addition.
FUNCTION vector sum_block(row_term term, const real *x, const real *y, real *out, int64_t i, int64_t length,
                          real shift) {
  vector even = {0}, odd = {0};
  int64_t end = oa_min(i + SUM_BLOCK, length);
  for (; i + 2 * (int64_t)LANES <= end; i += 2 * (int64_t)LANES) {
    even += terms_at(term, x, y, out, i, LANES, shift);
    odd += terms_at(term, x, y, out, i + LANES, LANES, shift);
  }
  if (i + LANES <= end) {
    even += terms_at(term, x, y, out, i, LANES, shift);
    i += LANES;
  }
  if (i < end) odd += terms_at(term, x, y, out, i, end - i, shift);
  return even + odd;
}

FUNCTION wide sum_terms(row_term term, const real *x, const real *y, real *out, int64_t length, real shift) {
  wide total = 0;
  for (int64_t i = 0;;) {
    total += sum_of_lanes(sum_block(term, x, y, out, i, length, shift));
    i += SUM_BLOCK;
    if (i >= length || !oa_cpu_reaches(i)) return total;
  }
}

// A sum that has overflowed is taken again over the elements times SHRINK. That power of two keeps their digits, and
// makes even the largest number's square small enough to be added up: in f32, (2^128 SHRINK)^2 is 2^112.
#if defined(OA_COMPUTE_F32)
#define SHRINK 0x1p-72
#else
#define SHRINK 0x1p-561
#endif

// `sum_terms` of SHRINK x, with `y` and `shift` as they are, and not for exponentials. It is rare, and so plain.
static inline __attribute__((cold)) wide sum_shrunk_terms(row_term term, const real *x, const real *y, int64_t length,
                                                          wide shift) {
  wide total = 0;
  for (int64_t i = 0; i < length && oa_cpu_reaches(i); i++) {
    wide v = x[i] * SHRINK - shift;
    total += term == TERM_PRODUCT ? v * y[i] : term == TERM_SQUARE ? v * v : v;
  }
  return total;
}

// The sums of x - shift, of x y, of (x - shift)^2, and of e^(x - shift), which is also stored unless `out` is NULL.
FUNCTION wide row_sum(const real *x, int64_t count, real shift) {
  return sum_terms(TERM_PLAIN, x, NULL, NULL, count, shift);
}
FUNCTION wide row_dot(const real *x, const real *y, int64_t count) {
  return sum_terms(TERM_PRODUCT, x, y, NULL, count, 0);
}
FUNCTION wide row_sum_squares(const real *x, int64_t count, real shift) {
  return sum_terms(TERM_SQUARE, x, NULL, NULL, count, shift);
}
FUNCTION wide row_exp(real *out, const real *x, int64_t count, real shift) {
  return sum_terms(TERM_EXP, x, NULL, out, count, shift);
}

FUNCTION void row_scale(real *x, int64_t length, real factor) {
  FOR_VECTORS(length, store_part(x + i, load_part(x + i, count) * factor, count));
}

// A cheap test that results are finite. Flaws are zeros, or NaN in the lanes that were not finite. They combine with
// `|`, which unlike a sum keeps no loop waiting.
FUNCTION vector_bits flaws_of(vector v) { return (vector_bits)(v * 0); }
FUNCTION bool is_flawless(vector_bits flaws) { return sum_of_lanes((vector)flaws) == 0; }

FUNCTION vector_bits row_flaws(const real *x, int64_t length) {
  vector_bits flaws = {0};
  FOR_VECTORS(length, flaws |= flaws_of(load_part(x + i, count)));
  return flaws;
}

#endif
