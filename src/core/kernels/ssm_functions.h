// What the state-space kernels call, in the subset of C and GLSL that functions.h describes.

#define HALF_TURN R(3.141592653589793)

// The same direction in [-pi, pi], where an angle keeps its precision however long the sequence.
FUNCTION real wrap_angle(real angle) {
  return clamp_to(angle - 2 * HALF_TURN * real_round(angle * (R(0.5) / HALF_TURN)), HALF_TURN);
}

#ifdef OA_COMPUTE_F64
#define acute_sin real_sin
#else
// For |x| <= pi / 2, where Taylor's series is off by less than 6e-8.
FUNCTION real acute_sin(real x) {
  real s = x * x;
  real tail = R(-1.0 / 5040) + s * (R(1.0 / 362880) + s * R(-1.0 / 39916800));
  return x + x * s * (R(-1.0 / 6) + s * (R(1.0 / 120) + s * tail));
}
#endif

FUNCTION real wrapped_cos(real x) { return acute_sin(HALF_TURN / 2 - real_abs(x)); }

FUNCTION real wrapped_sin(real x) {
  return acute_sin(x > HALF_TURN / 2 ? HALF_TURN - x : x < -HALF_TURN / 2 ? -HALF_TURN - x : x);
}

// A product of decays that is flushed to 0 long before it is subnormal, and slow.
#define LEAST_DECAY R(1e-25)
FUNCTION real decayed(real decay, real factor) {
  real product = decay * factor;
  return product < LEAST_DECAY ? R(0) : product;
}
