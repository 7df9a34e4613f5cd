// Elementary functions of floats, with C's results where GLSL's own are undefined or coarse.
#define real float
#define R(x) float(x)
#define FUNCTION
#define EXACT precise
#define float_bits floatBitsToInt
#define bits_float intBitsToFloat
#define is_nan isnan

// Vulkan preserves infinities, NaNs and the sign of zero in arithmetic, comparisons and choices, but not in GLSL's
// functions. So those get only finite operands here, and signs are set as bits. From 2^23 on, every float is whole.
float real_abs(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0x7fffffffu); }
float signed_as(float x, float whole) {
  return uintBitsToFloat(floatBitsToUint(real_abs(whole)) | floatBitsToUint(x) & 0x80000000u);
}
float real_floor(float x) { return real_abs(x) < 8388608.0 ? signed_as(x, floor(x)) : x; }
float real_round(float x) { return real_abs(x) < 8388608.0 ? signed_as(x, roundEven(x)) : x; }
float within(float x, float least, float most) { return x > most ? most : x > least ? x : least; }

float real_sqrt(float x) { return x < 0 ? NAN : x == 0 || x == INFINITY ? x : sqrt(x); }
float quick_exp(float x) { return x < -87.3 ? 0 : x < 88.72 ? exp(x) : x * INFINITY; }

// A driver may otherwise scale the two operands before it subtracts them, which ruins the result where they are huge.
float exp_of_difference(float x, float top) {
  precise float difference = x - top;
  return quick_exp(difference);
}

float power_of_two(int n) { return intBitsToFloat((n + 127) << 23); }

// 2^(n + fraction), in two steps that reach the largest floats.
float scaled_exp2(float fraction, float n) {
  int half_n = int(n) / 2;
  precise float scaled = exp2(fraction) * power_of_two(half_n) * power_of_two(int(n) - half_n);
  return scaled;
}

float real_exp2(float x) {
  float bounded = within(x, -151, 129), n = roundEven(bounded);
  return isnan(x) ? x : scaled_exp2(bounded - n, n);
}

float real_exp(float x) {
  float bounded = within(x, -105, 89), n = roundEven(bounded * 1.44269504);
  precise float rest = bounded - n * 0.693359375 + n * 2.12194440e-4; // the first product is exact
  return isnan(x) ? x : scaled_exp2(rest * 1.44269504, n);
}

float real_expm1(float x) {
  float series = 1 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040))))));
  return real_abs(x) < 0.4 ? x * series : real_exp(x) - 1;
}

// Exact, by long division of the mantissas.
float real_fmod(float a, float b) {
  if (isnan(a) || isnan(b) || isinf(a) || b == 0) return NAN;
  if (real_abs(a) < real_abs(b)) return a;
  int a_exponent, b_exponent;
  uint rest = uint(frexp(real_abs(a), a_exponent) * 16777216);
  uint divisor = uint(frexp(real_abs(b), b_exponent) * 16777216);
  rest %= divisor;
  for (int shift = a_exponent - b_exponent; shift > 0; shift -= 8) rest = (rest << min(shift, 8)) % divisor;
  return sign(a) * ldexp(float(rest) * (2 * TWO_TO_MINUS_24), b_exponent - 1);
}

// (cos, sin) of an angle in [-pi / 4, pi / 4].
vec2 small_rotation(float x) {
  float s = x * x;
  return vec2(1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320)))),
              x + x * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s * (1.0 / 362880)))));
}

// (cos, sin) of a 64-bit fraction of a full turn.
vec2 rotation_of_turn(uint64_t turn) {
  uint quarter = uint((turn + (1ul << 61)) >> 62);
  vec2 near = small_rotation(float(int64_t(turn << 2)) * 8.51530395e-20); // 2 pi / 2^66
  vec2 turned = (quarter & 1u) != 0 ? vec2(-near.y, near.x) : near;
  return (quarter & 2u) != 0 ? -turned : turned;
}

// 64 bits of 1 / (2 pi), of which word 1 is the first after the point. Some drivers would keep an array in memory.
uint64_t per_radian(int word) {
  return word == 1 ? 0x28be60db9391054aul : word == 2 ? 0x7f09d5f47d4d3770ul : word == 3 ? 0x36d8a5664f10e410ul : 0ul;
}

// (cos, sin) of any angle: the mantissa meets just those bits of 1 / (2 pi) that give a fraction of a turn.
vec2 rotation(float x) {
  if (real_abs(x) < 0.785) return small_rotation(x);
  if (isnan(x) || isinf(x)) return vec2(NAN);
  int bits = floatBitsToInt(real_abs(x)), first_bit = (bits >> 23) - 150 + 64;
  int word = first_bit / 64, shift = first_bit % 64;
  uint64_t window = per_radian(word) << shift | per_radian(word + 1) >> 1 >> 63 - shift;
  vec2 result = rotation_of_turn(window * uint64_t(bits & 0x7fffff | 0x800000));
  return vec2(result.x, x < 0 ? -result.y : result.y);
}

float real_cos(float x) { return rotation(x).x; }
float real_sin(float x) { return rotation(x).y; }

float real_tan(float x) {
  vec2 turned = rotation(x);
  return turned.y / turned.x;
}

#define real_tanh quotient_for_tanh
#include "core/kernels/functions.h"
#undef real_tanh

// From 9.1 on tanh rounds to 1, which a GPU's quotient of two equal numbers need not be.
float real_tanh(float x) { return real_abs(x) > 9.1 ? signed_as(x, 1) : quotient_for_tanh(x); }

float real_pow(float x, float y) {
  if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
  bool whole = y == real_floor(y), odd = whole && 0.5 * y != real_floor(0.5 * y);
  if (x < 0 && !whole && !isinf(x)) return NAN;
  float magnitude = 1;
  if (whole && real_abs(y) <= 16) { // multiplying is exact where the result can be
    float factor = real_abs(x);
    for (int rest = int(real_abs(y)); rest != 0; rest >>= 1, factor *= factor)
      magnitude *= (rest & 1) != 0 ? factor : 1;
    if (y < 0) magnitude = 1 / magnitude;
  } else {
    magnitude = real_exp2(y * real_log2(real_abs(x)));
  }
  return odd && floatBitsToInt(x) < 0 ? -magnitude : magnitude;
}
