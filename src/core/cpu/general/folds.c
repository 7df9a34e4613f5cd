// Among equal extremes the earliest wins, and the first NaN beats everything.
#include "core/cpu/general/folds.h"

#include "core/cpu/functions.h"
#include "core/cpu/parts.h"

#if defined(OA_COMPUTE_INTEGER)
#define LOWEST R(sizeof(real) == 4 ? INT32_MIN : INT64_MIN)

// Where GCC vectorizes a loop over the lanes, it may take the vectors apart. The baseline has only scalars for this.
FUNCTION vector larger(vector a, vector b) {
#if defined(OA_COMPUTE_I32)
  __asm__("vpmaxsd %2, %1, %0" : "=x"(a) : "x"(a), "xm"(b));
#elif defined(__AVX2__)
  a = choose(a > b, a, b);
#else
  for (int lane = 0; lane < LANES; lane++) a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
#endif
  return a;
}

FUNCTION real largest_lane(vector v) {
  if (LANES > 4) v = larger(v, SHUFFLE(v, v, PARTNER, 4));
  if (LANES > 2) v = larger(v, SHUFFLE(v, v, PARTNER, 2));
  return v[0] > v[1] ? v[0] : v[1];
}

FUNCTION vector_bits nans_of(vector v) { return (vector_bits)(v & 0); }
#else
#include "core/cpu/rows.h"
#define LOWEST R(-INFINITY)

FUNCTION vector_bits nans_of(vector v) { return v != v; } // NOLINT(misc-redundant-expression): the test for NaN
#endif

// So many rows pass through a register between two visits to the results. A sum adds them in `real`, as widening costs
// more than the additions. More would not fit the ways of the cache where the pitch is a power of two.
enum { GROUP = 8 };

// The bits whose change flips a number, if the minimum is sought.
FUNCTION vector_bits flip_for(oa_reduction kind) {
  return (vector_bits)(seeks_minimum(kind) ? FLIPPED(splat(0)) : splat(0));
}

FUNCTION vector as_position(int64_t position) { return (vector)((real_bits)position - (vector_bits){0}); }
FUNCTION vector_bits beats(vector candidate, vector best) { return ~(candidate <= best) & ~nans_of(best); }

void VARIANT(oa_cpu_begin_folds)(oa_reduction kind, partial into, int64_t columns, int64_t position) {
  if (seeks_extreme(kind)) {
    FOR_VECTORS(columns, store_part(into.best + i, splat(LOWEST), count);
                store_part(into.position + i, as_position(position), count));
  } else {
    for (int64_t c = 0; c < columns; c++) into.total[c] = kind == OA_PRODUCT;
  }
}

FUNCTION void seek_in_columns(partial into, const real *x, fold_layout group, vector_bits flip, int64_t count) {
  vector best = load_part(into.best, count), position = load_part(into.position, count);
  for (int64_t r = 0; r < group.rows; r++) {
    const vector v = (vector)((vector_bits)load_part(x + r * group.pitch, count) ^ flip);
    const vector_bits better = beats(v, best);
    best = choose(better, v, best);
    position = choose(better, as_position(group.first + r * group.step), position);
  }
  store_part(into.best, best, count);
  store_part(into.position, position, count);
}

// The same without the positions. `larger` keeps a NaN that `best` has, and the bits of a mask are one.
FUNCTION void raise_columns(real *results, const real *x, fold_layout group, vector_bits flip, int64_t count) {
  vector best = load_part(results, count);
  vector_bits nans = {0};
#pragma GCC unroll 4
  for (int64_t r = 0; r < group.rows; r++) {
    const vector v = (vector)((vector_bits)load_part(x + r * group.pitch, count) ^ flip);
    best = larger(v, best);
    nans |= nans_of(v);
  }
  store_part(results, (vector)((vector_bits)best | nans), count);
}

// With a constant number of rows, the loop over the columns vectorizes.
FUNCTION void total_columns(oa_reduction kind, wide *totals, const real *x, fold_layout group, int rows) {
  INDEPENDENT_ITERATIONS
  for (int64_t c = 0; c < group.columns; c++) {
    const bool stays_narrow = kind == OA_SUM && oa_is_float(REAL_DTYPE);
    real sum = x[c];
    wide total = totals[c];
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++) {
      const real term = x[r * group.pitch + c];
      if (stays_narrow && r > 0) sum += term;
      if (kind == OA_PRODUCT) total *= (wide)term;
      if (kind != OA_PRODUCT && !stays_narrow) total += kind == OA_SUM ? (wide)term : (wide)term * (wide)term;
    }
    totals[c] = stays_narrow ? total + (wide)sum : total;
  }
}

void VARIANT(oa_cpu_fold_columns)(oa_reduction kind, partial into, const real *x, fold_layout layout) {
  const vector_bits flip = flip_for(kind);
  for (fold_layout group = layout; layout.rows > 0; x += group.rows * group.pitch, layout.rows -= group.rows) {
    if (seeks_extreme(kind) && !seeks_position(kind)) {
      group.rows = oa_min(GROUP, layout.rows);
      FOR_VECTORS(group.columns, raise_columns(into.best + i, x + i, group, flip, count));
    } else if (seeks_extreme(kind)) {
      group.rows = oa_min(GROUP, layout.rows);
      FOR_VECTORS(group.columns, seek_in_columns(partial_at(into, i), x + i, group, flip, count));
      group.first += group.rows * group.step;
    } else if (kind == OA_SUM && layout.rows >= GROUP) {
      total_columns(OA_SUM, into.total, x, group, (int)(group.rows = GROUP));
    } else if (kind == OA_SUM && layout.rows >= 2) {
      total_columns(OA_SUM, into.total, x, group, (int)(group.rows = 2));
    } else if (kind == OA_SUM) {
      total_columns(OA_SUM, into.total, x, group, (int)(group.rows = 1));
    } else if (kind == OA_SUM_SQUARES) {
      total_columns(OA_SUM_SQUARES, into.total, x, group, (int)(group.rows = 1));
    } else if (layout.rows >= GROUP / 2) {
      total_columns(OA_PRODUCT, into.total, x, group, (int)(group.rows = GROUP / 2));
    } else {
      total_columns(OA_PRODUCT, into.total, x, group, (int)(group.rows = 1));
    }
  }
}

// The first position of a NaN or of `element`, in a row that has one. It has no branch that would be mispredicted: each
// hit scores the number of elements that are left, and the highest score wins.
FUNCTION int64_t find_in_row(const real *x, int64_t length, real element) {
  vector left = R(length) - __builtin_convertvector(lane_numbers(), vector), score = {0};
  FOR_VECTORS(length, const vector v = load_part(x + i, count);
              score = larger((vector)(((v == element) | nans_of(v)) & (vector_bits)left), score); left -= LANES);
  return length - (int64_t)largest_lane(score);
}

#if defined(OA_COMPUTE_INTEGER)
// In groups of four vectors, of which the last comes first, and overlaps the one before.
FUNCTION real largest_in_long_row(const real *x, int64_t length, vector flip) {
  const real *last = x + length - 4 * LANES;
  vector tops[4];
  for (int64_t v = 0; v < 4; v++) tops[v] = load(last + v * LANES) ^ flip;
  for (; x < last; x += 4 * LANES) {
    for (int64_t v = 0; v < 4; v++) tops[v] = larger(load(x + v * LANES) ^ flip, tops[v]);
  }
  return largest_lane(larger(larger(tops[0], tops[1]), larger(tops[2], tops[3])));
}

// Vectors are added in pairs first, as each addition to the sums waits for the one before.
FUNCTION wide sum_of_row(const real *x, int64_t length) {
  typedef wide wides __attribute__((vector_size(VECTOR_BYTES)));
  wides sums = {0}, others = {0};
  for (; length >= 4 * LANES; x += 4 * LANES, length -= 4 * LANES) {
    sums += (wides)load(x) + (wides)load(x + LANES);
    others += (wides)load(x + 2 * LANES) + (wides)load(x + 3 * LANES);
  }
  FOR_VECTORS(length, sums += (wides)load_part(x + i, count));
  wide total = 0;
  for (int lane = 0; lane < LANES; lane++) total += (sums + others)[lane];
  return total;
}

FUNCTION wide sum_of_squares(const real *x, int64_t length) {
  wide total = 0;
  for (int64_t i = 0; i < length; i++) total += (wide)x[i] * (wide)x[i];
  return total;
}
#endif

// Of the flipped elements, if the minimum is sought.
FUNCTION real largest_in_row(oa_reduction kind, const real *x, int64_t length) {
  const vector_bits flip = flip_for(kind);
#if defined(OA_COMPUTE_INTEGER)
  real best = LOWEST;
  if (VECTOR_BYTES > 16 && length >= 4 * LANES) // the baseline has no comparison of i64
    return flip[0] ? largest_in_long_row(x, length, splat(-1)) : largest_in_long_row(x, length, splat(0));
  for (int64_t i = 0; i < length; i++) best = (x[i] ^ flip[0]) > best ? x[i] ^ flip[0] : best;
  return best;
#else
  vector tops = splat(LOWEST);
  vector_bits nans = {0};
  for (; length >= 2 * LANES; x += 2 * LANES, length -= 2 * LANES) {
    const vector u = (vector)((vector_bits)load(x) ^ flip), v = (vector)((vector_bits)load(x + LANES) ^ flip);
    tops = larger(larger(u, v), tops);
    nans |= nans_of(u) | nans_of(v);
  }
  FOR_VECTORS(length, const vector v = keep_part((vector)((vector_bits)load_part(x + i, count) ^ flip), count, LOWEST);
              tops = larger(v, tops); nans |= nans_of(v));
  const real best = largest_lane(choose(nans, splat(INFINITY), tops)); // only then are the NaNs looked at
  return best == INFINITY && !is_flawless(nans) ? NAN : best;
#endif
}

FUNCTION void seek_in_row(oa_reduction kind, partial into, const real *x, int64_t length, int64_t position) {
  const real best = largest_in_row(kind, x, length);
  if (best <= *into.best || is_nan(*into.best)) return;
  *into.best = best;
  if (!seeks_position(kind)) return;
  const real_bits found = (real_bits)(position + find_in_row(x, length, seeks_minimum(kind) ? FLIPPED(best) : best));
  memcpy(into.position, &found, sizeof found);
}

#if !defined(OA_COMPUTE_INTEGER)
FUNCTION real sum_of_row(const real *x, int64_t length) {
  vector sums = {0};
  for (; length >= 4 * LANES; x += 4 * LANES, length -= 4 * LANES)
    sums += (load(x) + load(x + LANES)) + (load(x + 2 * LANES) + load(x + 3 * LANES));
  FOR_VECTORS(length, sums += load_part(x + i, count));
  return sum_of_lanes(sums);
}

// Squares that may have left the range of f32 are taken again, in `wide`. Beside this bound, those of a tile that have
// underflowed are less than 2^-36.
FUNCTION wide sum_of_squares(const real *x, int64_t length) {
  const real quick = sum_of_lanes(sum_block(TERM_SQUARE, x, NULL, NULL, 0, length, 0));
  if (sizeof(real) == sizeof(wide) || (quick > R(0x1p-80) && quick < INFINITY)) return quick;
  wide sums[2] = {0};
  for (int64_t i = 0; i + 1 < length; i += 2) sums[0] += (wide)x[i] * x[i], sums[1] += (wide)x[i + 1] * x[i + 1];
  return sums[0] + sums[1] + (length % 2 ? (wide)x[length - 1] * x[length - 1] : 0);
}
#endif

// Several products run side by side, as each multiplication waits for the one before.
static wide product_of_row(const real *x, int64_t length) {
  enum { SIDE_BY_SIDE = 16 };
  wide products[SIDE_BY_SIDE], rest = 1;
  for (int lane = 0; lane < SIDE_BY_SIDE; lane++) products[lane] = 1;
  for (; length >= SIDE_BY_SIDE; x += SIDE_BY_SIDE, length -= SIDE_BY_SIDE) {
    for (int lane = 0; lane < SIDE_BY_SIDE; lane++) products[lane] *= (wide)x[lane];
  }
  for (int64_t i = 0; i < length; i++) rest *= (wide)x[i];
  for (int lane = 0; lane < SIDE_BY_SIDE; lane += 4)
    rest *= products[lane] * products[lane + 1] * (products[lane + 2] * products[lane + 3]);
  return rest;
}

void VARIANT(oa_cpu_fold_rows)(oa_reduction kind, partial into, const real *x, fold_layout layout) {
  const int64_t rows = layout.rows, length = layout.columns;
  if (kind == OA_PRODUCT) {
    for (int64_t r = 0; r < rows; r++) into.total[r] *= product_of_row(x + r * layout.pitch, length);
    return;
  }
  if (seeks_extreme(kind)) {
    for (int64_t r = 0; r < rows; r++)
      seek_in_row(kind, partial_at(into, r), x + r * layout.pitch, length, layout.first);
    return;
  }
  for (int64_t r = 0; r < rows; r++) {
    const real *row = x + r * layout.pitch;
    into.total[r] += kind == OA_SUM ? sum_of_row(row, length) : sum_of_squares(row, length);
  }
}

FUNCTION void merge_extremes(partial into, partial other, int64_t shift, int64_t count) {
  const vector best = load_part(into.best, count), rival = load_part(other.best, count);
  const vector_bits at = (vector_bits)load_part(into.position, count);
  const vector_bits rival_at = (vector_bits)load_part(other.position, count) + (real_bits)shift;
  const vector_bits better = beats(rival, best) | (~beats(best, rival) & (rival_at < at));
  store_part(into.best, choose(better, rival, best), count);
  store_part(into.position, (vector)choose_bits(better, rival_at, at), count);
}

void VARIANT(oa_cpu_merge_folds)(oa_reduction kind, partial into, partial other, int64_t columns, int64_t shift) {
  if (seeks_extreme(kind)) {
    FOR_VECTORS(columns, merge_extremes(partial_at(into, i), partial_at(other, i), shift, count));
    return;
  }
  INDEPENDENT_ITERATIONS
  for (int64_t c = 0; c < columns; c++)
    into.total[c] = kind == OA_PRODUCT ? into.total[c] * other.total[c] : into.total[c] + other.total[c];
}
