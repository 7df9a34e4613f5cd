// Vectorized passes over one contiguous row of floats.
#ifndef OA_CPU_ROWS_H
#define OA_CPU_ROWS_H

#include "core/cpu/functions.h"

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

FUNCTION real largest_lane(vector v) {
#pragma GCC unroll 4
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    vector other;
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++) other[lane] = v[lane ^ distance];
    v = larger(v, other);
  }
  return v[0];
}

// Skips NaNs; -inf for an empty row.
FUNCTION real row_max(const real *x, int64_t count) {
  vector best = splat(-INFINITY);
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) best = larger(load(x + i), best);
  real result = largest_lane(best);
  for (; i < count; i++) result = x[i] > result ? x[i] : result;
  return result;
}

typedef enum { TERM_PLAIN, TERM_PRODUCT, TERM_SQUARE, TERM_EXP } row_term;

FUNCTION vector vector_term(row_term term, const real *x, const real *y, real *out, int64_t i, real shift) {
  vector v = load(x + i) - shift;
  if (term == TERM_EXP) v = exp_nonpositive(v);
  if (term == TERM_EXP && out) store(out + i, v);
  return term == TERM_PRODUCT ? v * load(y + i) : term == TERM_SQUARE ? v * v : v;
}

FUNCTION real scalar_term(row_term term, const real *x, const real *y, real *out, int64_t i, real shift) {
  real v = x[i] - shift;
  if (term == TERM_EXP) v = quick_exp(v);
  if (term == TERM_EXP && out) out[i] = v;
  return term == TERM_PRODUCT ? v * y[i] : term == TERM_SQUARE ? v * v : v;
}

// Sums blocks in `real` and the blocks in `wide`, so that the error does not grow with the row.
FUNCTION wide sum_terms(row_term term, const real *x, const real *y, real *out, int64_t count, real shift) {
  enum { BLOCK = 2048 };
  wide total = 0;
  int64_t i = 0;
  while (i + LANES <= count) {
    vector even = {0}, odd = {0};
    int64_t end = oa_min(i + BLOCK, count);
    for (; i + 2 * LANES <= end; i += 2 * LANES) {
      even += vector_term(term, x, y, out, i, shift);
      odd += vector_term(term, x, y, out, i + LANES, shift);
    }
    for (; i + LANES <= end; i += LANES) even += vector_term(term, x, y, out, i, shift);
    total += sum_of_lanes(even + odd);
  }
  for (; i < count; i++) total += scalar_term(term, x, y, out, i, shift);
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

FUNCTION void row_scale(real *x, int64_t count, real factor) {
  for (int64_t i = 0; i < count; i++) x[i] *= factor;
}

#endif
