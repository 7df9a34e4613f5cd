// Elementary functions of `real`. The f32 ones are free of branches and calls, so that loops over them vectorize, and
// are good to a few units in the last place. f64 uses the C library.
#ifndef OA_CPU_FUNCTIONS_H
#define OA_CPU_FUNCTIONS_H

#include "core/cpu/real.h"

#if defined(OA_COMPUTE_INTEGER)

#define WRAP(a, operator, b) ((real)((uint64_t)(a) operator(uint64_t)(b)))
#define is_nan(x) false
#include "core/kernels/integer_functions.h"

#else

FUNCTION bool is_nan(real x) { return x != x; }

// Gives `b` where either is NaN.
#if defined(OA_COMPUTE_F32) && defined(__AVX2__)
FUNCTION vector larger(vector a, vector b) {
  vector result; // GCC does not find this one instruction in the portable form below
  __asm__("vmaxps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  return result;
}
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
#define real_asin asin
#define real_acos acos
#define real_atan2 atan2
#define real_sinh sinh
#define real_cosh cosh
#define real_tanh tanh
#define real_atanh atanh
#define real_erf erf
#define real_exp exp
#define real_exp2 exp2
#define real_expm1 expm1
#define real_log log
#define real_log2 log2
#define real_log1p log1p
#define quick_exp exp

FUNCTION real normal_cdf(real x) { return erfc(-x * OA_SQRT_HALF) / 2; }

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

// e^x = 2^n e^r, with n = round(x / ln 2) and r = x - n ln 2. A short polynomial gives e^r, as |r| <= ln 2 / 2, and
// 2^n is the float whose exponent field is n + 127. These macros serve scalars and vectors alike.
//
// Floats near 1.5 * 2^23 are whole numbers. So adding ROUNDER rounds, and leaves n + 127 in the low bits of the sum,
// from where a shift by 23 moves it into the exponent field.
#define ROUNDER (0x1.8p23F + 127)
#define LOG2_E 1.44269504F
// r, with ln 2 in two parts. The first, 355 / 512, is so short that its product with n is exact.
#define EXP_REMAINDER(x, n) ((x) - (n)*0.693359375F + (n)*2.12194440e-4F)
// (e^r - 1) / r, fitted at Chebyshev nodes. Leaving the 1 of e^r out lets expm1 use it too.
#define EXP_SLOPE(r)                                                                                                   \
  (1 + (r) * (0.5F + (r) * (0.166665766F + (r) * (0.0416664640F + (r) * (8.36324917e-3F + (r)*1.39337539e-3F)))))

// For bounds on either side of 0. A NaN stays one. Among floats of one sign, the bits order as the magnitudes do, so
// each bound is a minimum of integers. From comparisons of floats, GCC makes three cases of all that follows.
FUNCTION real within(real x, real lowest, real highest) {
  uint32_t bits = oa_float_bits(x), least = oa_float_bits(lowest);
  int32_t raised = (int32_t)(bits < least ? bits : least), most = (int32_t)oa_float_bits(highest);
  return oa_bits_float((uint32_t)((raised < most ? raised : most) | -(int32_t)is_nan(x)));
}
#define clamp_to(x, bound) within(x, -(bound), bound)

// 2^n from n + ROUNDER. It is 0 for n = -127, and infinity for n = 128.
FUNCTION real power_of_two(real rounded) { return oa_bits_float(oa_float_bits(rounded) << 23); }

// The bounds keep n within [-127, 128]. Results below 1e-38 are then 0, and those above 2.4e38 infinite, which
// activations do not mind.
FUNCTION real quick_exp(real unbounded) {
  real x = within(unbounded, -88, 89), rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  return (1 + r * EXP_SLOPE(r)) * power_of_two(rounded);
}

// The same for a softmax, whose arguments need no upper bound.
FUNCTION vector exp_nonpositive(vector unbounded) {
  typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
  vector x = larger(splat(-88), unbounded), rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  return (1 + r * EXP_SLOPE(r)) * (vector)((words)rounded << 23);
}

// e^r 2^n as e^r 2^(n/2) 2^(n - n/2), which reaches the subnormals and the largest floats. In the two functions that
// use it, the result is 0 or infinite from the bounds on.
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

// e^x - 1 = (e^r - 1) 2^n + (2^n - 1), which does not cancel near 0, where n is 0.
FUNCTION real expm1_of_bounded(real x) {
  real rounded = x * LOG2_E + ROUNDER, r = EXP_REMAINDER(x, rounded - ROUNDER);
  real half_scale = power_of_two(rounded - 1); // 2^n itself may overflow before the result does
  return 2 * (r * EXP_SLOPE(r) * half_scale + (half_scale - 0.5F));
}

// Below -30 it rounds to -1.
FUNCTION real real_expm1(real x) { return expm1_of_bounded(within(x, -30, 89)); }

// Without an instruction that rounds, these would be slower than the C library's.
#if defined(__x86_64__) && !defined(__AVX2__)
#define real_pow powf
#define real_sin sinf
#define real_cos cosf
#define real_tan tanf
#else
#include "core/cpu/wide_functions.h"
#endif

#define float_bits(x) ((int32_t)oa_float_bits(x))
#define bits_float(bits) oa_bits_float((uint32_t)(bits))

#endif

#define EXACT
#include "core/kernels/functions.h"

#endif
#endif
