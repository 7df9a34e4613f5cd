// What formulas.def and the fused kernels call, in the subset of C and GLSL that both backends compile.
// The includer supplies `real`, R, FUNCTION, is_nan, quick_exp, most `real_` functions and EXACT, which keeps the
// compiler from simplifying an expression; for f32 also float_bits and bits_float. Each function here computes
// all its cases and then selects one, so that loops over it vectorize.

#define LN_2 R(0.6931471805599453)

#ifndef OA_COMPUTE_F64
// exponent * per_doubling + ln(mantissa) * per_e, for x = mantissa 2^exponent with the mantissa near 1.
FUNCTION real logarithm(real x, real per_doubling, real per_e) {
  bool subnormal = x < R(1.17549435e-38);
  int bits = float_bits(subnormal ? x * 16777216 : x) & 0x7fffffff;
  int exponent = (bits - float_bits(R(0.707106781))) >> 23;
  real mantissa = bits_float(bits - exponent * 0x800000);
  real s = (mantissa - 1) / (mantissa + 1), t = s * s; // ln(mantissa) = 2 atanh(s)
  real series = s * (2 + t * (R(2.0 / 3) + t * (R(2.0 / 5) + t * (R(2.0 / 7) + t * R(2.0 / 9)))));
  real result = (R(exponent) - (subnormal ? R(24) : R(0))) * per_doubling + series * per_e;
  real edge = x == 0 ? -INFINITY : x < 0 ? NAN : x, upper = x < INFINITY ? result : x;
  return x > 0 ? upper : edge;
}

FUNCTION real real_log(real x) { return logarithm(x, LN_2, R(1)); }
FUNCTION real real_log2(real x) { return logarithm(x, R(1), 1 / LN_2); }

// For finite x above -1.
FUNCTION real real_log1p(real x) {
  EXACT real sum = 1 + x, lost = x - (sum - 1);
  return real_log(sum) + lost / sum;
}
#endif

FUNCTION real sign_of(real x) { return x > 0 ? R(1) : x < 0 ? R(-1) : x; }
FUNCTION bool is_finite(real x) { return real_abs(x) < INFINITY; }

// An includer may have a faster form of this pair. The second is for an x in [-30, 89].
#ifndef clamp_to
FUNCTION real clamp_to(real x, real bound) { return x > bound ? bound : x < -bound ? -bound : x; }
#define expm1_of_bounded real_expm1
#endif

// In factors, which do not cancel near 1.
FUNCTION real one_minus_square(real x) {
  EXACT real product = (1 - x) * (1 + x);
  return product;
}

// `real_log1p` for every x.
FUNCTION real log_of_one_plus(real x) {
  real inside = real_log1p(x), edge = x == -1 ? -INFINITY : x < 0 ? NAN : x, upper = x < INFINITY ? inside : x;
  return x > -1 ? upper : edge;
}

FUNCTION real floor_modulo(real a, real b) {
  real rest = real_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// By way of the exact remainder, as a rounded a / b may land on the wrong side of a whole number. (a - rest) / b
// would round twice, which for a large quotient adds up to a whole step.
FUNCTION real floor_divide(real a, real b) {
  real rest = real_fmod(a, b);
  EXACT real ratio = a / b, whole = ratio - rest / b;
  real quotient = real_round(whole) - (rest != 0 && (rest < 0) != (b < 0) ? R(1) : R(0));
  return is_nan(rest) ? ratio : quotient;
}

FUNCTION real sigmoid(real x) { return 1 / (1 + quick_exp(-x)); }
FUNCTION real softplus(real x) { return (x < 0 ? R(0) : x) + real_log1p(quick_exp(-real_abs(x))); }
FUNCTION real silu(real x) { return x * sigmoid(x); }

FUNCTION real silu_slope(real x) {
  real s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

// (1 + tanh(u)) / 2 is sigmoid(2u); the constants are 2 sqrt(2 / pi) and that times 0.044715.
#define GELU_LINEAR R(1.5957691216057308)
#define GELU_CUBIC R(0.07135481627260025)

FUNCTION real gelu(real x) { return x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }

FUNCTION real gelu_slope(real unbounded) {
  real x = clamp_to(unbounded, R(30)); // the slope has long settled there, and the cube cannot overflow
  real s = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
  return s + x * s * (1 - s) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x);
}

FUNCTION real normal_density(real x) { return R(0.3989422804014327) * quick_exp(R(-0.5) * x * x); }

#ifndef OA_COMPUTE_F64
// The normal distribution's mass beyond |x|: its density times a polynomial in 1 / (1 + 0.3 |x|), fitted by least
// squares to a relative error of 1e-07.
FUNCTION real normal_tail(real x) {
  real t = 1 / (1 + R(0.3) * real_abs(x));
  real p = R(9.073194461e-02);
  p = p * t + R(-3.995229847e-01);
  p = p * t + R(5.267251733e-01);
  p = p * t + R(-1.433313982e-01);
  p = p * t + R(3.269238232e-01);
  p = p * t + R(2.490207155e-01);
  p = p * t + R(3.029157294e-01);
  p = p * t + R(2.998509927e-01);
  return normal_density(x) * t * p;
}

FUNCTION real normal_cdf(real x) {
  real tail = normal_tail(x);
  return x < 0 ? tail : 1 - tail;
}

FUNCTION real real_erf(real x) {
  real s = x * x;
  real series =
      1 + s * (R(-1.0 / 3) + s * (R(1.0 / 10) + s * (R(-1.0 / 42) + s * (R(1.0 / 216) + s * R(-1.0 / 1320)))));
  real far = 1 - 2 * normal_tail(x * R(1.4142135623730951));
  return s < R(0.25) ? R(1.1283791670955126) * x * series : x < 0 ? -far : far;
}

FUNCTION real real_tanh(real x) {
  real grown = expm1_of_bounded(2 * clamp_to(x, R(10)));
  return grown / (grown + 2);
}

// e^|x| / 2 as a product of two factors, which overflows only where the result does.
FUNCTION real real_cosh(real x) {
  real root = real_exp(real_abs(x) / 2);
  return root / 2 * root + R(0.5) / root / root;
}

FUNCTION real real_sinh(real x) { return real_tanh(x) * real_cosh(x); }

// ln((1 + x) / (1 - x)) / 2, for the magnitude of x.
FUNCTION real real_atanh(real x) {
  real magnitude = log_of_one_plus(2 * real_abs(x) / (1 - real_abs(x))) / 2;
  return real_abs(x) > 1 ? NAN : x < 0 ? -magnitude : magnitude;
}

// For t in [0, 1]: t + t^3 p(t^2), with the polynomial fitted to a largest relative error of 2e-08.
FUNCTION real first_octant_atan(real t) {
  real s = t * t;
  real p = R(2.920508453e-03);
  p = p * s + R(-1.636719568e-02);
  p = p * s + R(4.321067696e-02);
  p = p * s + R(-7.552114867e-02);
  p = p * s + R(1.066595859e-01);
  p = p * s + R(-1.421104383e-01);
  p = p * s + R(1.999377146e-01);
  p = p * s + R(-3.333315268e-01);
  return t + t * s * p;
}

// Mirrors the point into the first octant, and its angle back. As in C, the sign of a zero counts.
FUNCTION real real_atan2(real y, real x) {
  real rise = real_abs(y), run = real_abs(x);
  real low = rise > run ? run : rise, high = rise > run ? rise : run;
  real slope = low / high, diagonal = high == 0 ? R(0) : R(1); // 0 / 0 and inf / inf have angles too
  real angle = first_octant_atan(low == high ? diagonal : slope);
  angle = rise > run ? R(1.5707963267948966) - angle : angle;
  angle = float_bits(x) < 0 ? R(3.141592653589793) - angle : angle;
  return float_bits(y) < 0 ? -angle : angle;
}

FUNCTION real real_asin(real x) { return real_atan2(x, real_sqrt(one_minus_square(x))); }
FUNCTION real real_acos(real x) { return real_atan2(real_sqrt(one_minus_square(x)), x); }
#endif

// With t = tanh(softplus(x)) and s = sigmoid(-x), 1 - t^2 is (2 s / (1 + s^2))^2, which does not cancel for large x.
FUNCTION real mish_slope(real x) {
  real s = sigmoid(-x), sech = 2 * s / (1 + s * s);
  return real_tanh(softplus(x)) + x * sech * sech * sigmoid(x);
}
