// Elementary functions of `real`. The f32 ones are free of branches and calls, so that loops over them vectorize, and
// are good to a few units in the last place. f64 uses the C library.
#ifndef OA_CPU_FUNCTIONS_H
#define OA_CPU_FUNCTIONS_H

#include "core/cpu/real.h"

#if defined(OA_COMPUTE_I64)

#define WRAP(a, operator, b) ((real)((uint64_t)(a) operator(uint64_t)(b)))
#define is_nan(x) false
#include "core/kernels/integer_functions.h"

#else

FUNCTION bool is_nan(real x) { return x != x; }

// Gives `b` where either is NaN.
#if defined(OA_COMPUTE_F32) && defined(__x86_64__) && VECTOR_BYTES == 32
FUNCTION vector larger(vector a, vector b) { return __builtin_ia32_maxps256(a, b); }
#else
FUNCTION vector larger(vector a, vector b) { return choose(a > b, a, b); }
#endif

#if defined(OA_COMPUTE_F64)

#define real_abs fabs
#define real_sqrt sqrt
#define real_floor floor
#define real_round nearbyint
#define real_fmod fmod
#define real_pow pow
#define real_sin sin
#define real_cos cos
#define real_tan tan
#define real_sinh sinh
#define real_cosh cosh
#define real_tanh tanh
#define real_erf erf
#define real_exp exp
#define real_exp2 exp2
#define real_expm1 expm1
#define real_log log
#define real_log2 log2
#define real_log1p log1p
#define quick_exp exp

FUNCTION real normal_cdf(real x) { return erfc(-x * M_SQRT1_2) / 2; }

FUNCTION vector exp_nonpositive(vector x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = exp(x[lane]);
  return x;
}

#else

#define real_abs fabsf
#define real_sqrt sqrtf
#define real_floor floorf
#define real_round nearbyintf
#define real_fmod fmodf
#define real_pow powf
#define real_sin sinf
#define real_cos cosf
#define real_tan tanf

// e^x = 2^n e^r, with n = round(x / ln 2). Adding ROUNDER rounds, and leaves n + 127 in the low bits of the sum.
// These macros serve scalars and vectors alike.
#define ROUNDER (0x1.8p23F + 127)
#define LOG2_E 1.44269504F
#define EXP_REMAINDER(x, n) ((x) - (n)*0.693359375F + (n)*2.12194440e-4F) // the first product is exact
// (e^r - 1) / r for |r| <= ln 2 / 2, fitted at Chebyshev nodes.
#define EXP_SLOPE(r)                                                                                                   \
  (1 + (r) * (0.5F + (r) * (0.166665766F + (r) * (0.0416664640F + (r) * (8.36324917e-3F + (r)*1.39337539e-3F)))))

FUNCTION real within(real x, real lowest, real highest) {
  real raised = x < lowest ? lowest : x;
  return raised > highest ? highest : raised;
}

FUNCTION real power_of_two(real rounded) { return oa_bits_float(oa_float_bits(rounded) << 23); }

// Gives 0 for results below 1e-38 and infinity above 2.4e38, which activations do not mind.
FUNCTION real quick_exp(real unbounded) {
  real x = within(unbounded, -88, 89), rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  return (1 + r * EXP_SLOPE(r)) * power_of_two(rounded);
}

FUNCTION vector exp_nonpositive(vector unbounded) {
  typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
  vector x = larger(splat(-88), unbounded), rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  return (1 + r * EXP_SLOPE(r)) * (vector)((words)rounded << 23);
}

// e^r 2^n in two steps, which reach the subnormals and the largest floats.
FUNCTION real scaled_exp(real r, real n) {
  real half = n * 0.5F + ROUNDER;
  return (1 + r * EXP_SLOPE(r)) * power_of_two(half) * power_of_two(n - (half - ROUNDER) + ROUNDER);
}

FUNCTION real real_exp(real unbounded) {
  real x = within(unbounded, -105, 89), n = x * LOG2_E + ROUNDER - ROUNDER;
  return scaled_exp(EXP_REMAINDER(x, n), n);
}

FUNCTION real real_exp2(real unbounded) {
  real x = within(unbounded, -151, 129), n = x + ROUNDER - ROUNDER;
  return scaled_exp((x - n) * 0.693147181F, n);
}

FUNCTION real real_expm1(real unbounded) {
  real x = within(unbounded, -30, 89), rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  real half_scale = power_of_two(rounded - 1); // 2^n itself may overflow before the result does
  return 2 * (r * EXP_SLOPE(r) * half_scale + (half_scale - 0.5F));
}

// exponent * per_doubling + ln(mantissa) * per_e, for x = mantissa 2^exponent with the mantissa near 1.
FUNCTION real logarithm(real x, real per_doubling, real per_e) {
  bool subnormal = x < 0x1p-126F;
  uint32_t bits = oa_float_bits(subnormal ? x * 0x1p24F : x);
  int32_t exponent = (int32_t)(bits - oa_float_bits(0.707106781F)) >> 23;
  real mantissa = oa_bits_float(bits - ((uint32_t)exponent << 23));
  real s = (mantissa - 1) / (mantissa + 1), t = s * s; // ln(mantissa) = 2 atanh(s)
  real series = s * (2 + t * (2.0F / 3 + t * (2.0F / 5 + t * (2.0F / 7 + t * (2.0F / 9)))));
  real result = ((real)exponent - (subnormal ? R(24) : R(0))) * per_doubling + series * per_e;
  real edge = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return x > 0 && x < INFINITY ? result : edge;
}

FUNCTION real real_log(real x) { return logarithm(x, 0.693147181F, 1); }
FUNCTION real real_log2(real x) { return logarithm(x, 1, LOG2_E); }

// For finite x above -1; the second term restores what rounding 1 + x lost.
FUNCTION real real_log1p(real x) {
  real sum = 1 + x;
  return real_log(sum) + (x - (sum - 1)) / sum;
}

#endif

#include "core/kernels/functions.h"

#endif
#endif
