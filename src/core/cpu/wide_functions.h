// The f32 functions that need f64 inside: sines of any angle, and powers. Branch-free, like the rest of functions.h.
#ifndef OA_CPU_WIDE_FUNCTIONS_H
#define OA_CPU_WIDE_FUNCTIONS_H

#include "core/cpu/real.h"

FUNCTION double fraction_of(double x) { return x - nearbyint(x); }

// x / (2 pi) less the nearest whole number. Each piece of 1 / (2 pi) has 29 bits and x has 24, so their product fits
// the 53 of a double exactly. Six pieces leave a fraction with enough digits even for an x of 2^128.
FUNCTION double turns_of(float x) {
  const double pieces[] = {0x1.45f306d000000p-3,  0x1.9391054000000p-32,  0x1.4fe13ab000000p-61,
                           0x1.d1f534d000000p-90, 0x1.b81b6c5000000p-119, 0x1.5993c40000000p-150};
  double turns = 0;
#pragma GCC unroll 6
  for (int i = 0; i < OA_COUNT(pieces); i++) turns += fraction_of(x * pieces[i]);
  return fraction_of(turns);
}

// Taylor's series up to x^13, for at most a quarter of a turn either way.
FUNCTION double sine_of_turns(double turns) {
  double x = 2 * OA_PI * turns, s = x * x;
  return x * (1 + s * (-1.0 / 6 +
                       s * (1.0 / 120 +
                            s * (-1.0 / 5040 + s * (1.0 / 362880 + s * (-1.0 / 39916800 + s * (1.0 / 6227020800)))))));
}

FUNCTION double wide_sin(float x) {
  double turns = turns_of(x);
  return sine_of_turns(fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns);
}

FUNCTION double wide_cos(float x) { return sine_of_turns(0.25 - fabs(turns_of(x))); }

FUNCTION float real_sin(float x) { return (float)wide_sin(x); }
FUNCTION float real_cos(float x) { return (float)wide_cos(x); }
FUNCTION float real_tan(float x) { return (float)(wide_sin(x) / wide_cos(x)); }

// For a finite x above 0, which is 2^exponent m with m between the roots of 1/2 and 2. With s = (m - 1) / (m + 1),
// ln m = 2 (s + s^3 / 3 + s^5 / 5 + ...).
FUNCTION double wide_log2(float x) {
  bool subnormal = x < 0x1p-126F;
  uint32_t bits = oa_float_bits(subnormal ? x * 0x1p24F : x);
  int32_t exponent = (int32_t)(bits - oa_float_bits(0.707106781F)) >> 23;
  double mantissa = oa_bits_float(bits - ((uint32_t)exponent << 23)), s = (mantissa - 1) / (mantissa + 1), series = 0;
#pragma GCC unroll 7
  for (int odd = 13; odd > 0; odd -= 2) series = series * (s * s) + 2 * OA_LOG2E / odd;
  return (double)(exponent - (subnormal ? 24 : 0)) + s * series;
}

// 2^n e^r as in functions.h, but with a double's exponent field and Taylor's series. 2^160 is beyond every float.
FUNCTION float wide_exp2(double unbounded) {
  double raised = unbounded < -160 ? -160 : unbounded, x = raised > 160 ? 160 : raised;
  double rounded = x + (0x1.8p52 + 1023), r = (x - (rounded - (0x1.8p52 + 1023))) * OA_LN2, series = 1, scale;
#pragma GCC unroll 9
  for (int n = 9; n > 0; n--) series = 1 + series * r * (1.0 / n);
  uint64_t bits;
  memcpy(&bits, &rounded, sizeof bits);
  bits <<= 52;
  memcpy(&scale, &bits, sizeof scale);
  return (float)(series * scale);
}

// |x|^y = 2^(y log2 |x|), and then the special cases and the sign of C's pow.
FUNCTION float real_pow(float x, float y) {
  float base = fabsf(x), edge = base == 0 ? -INFINITY : base;
  double logarithm = wide_log2(base);
  float magnitude = wide_exp2(y * ((((double)base > 0) & ((double)base < INFINITY)) ? logarithm : (double)edge));
  magnitude = (y == 0) | (x == 1) | ((base == 1) & (y == y)) ? 1 : magnitude;
  bool whole = y == nearbyintf(y), odd = whole & (y / 2 != nearbyintf(y / 2));
  return ((x < 0) & !whole & (base < INFINITY)) ? NAN : odd ? copysignf(magnitude, x) : magnitude;
}

#endif
