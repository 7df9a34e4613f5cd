// What integer_formulas.def calls, in the subset of C and GLSL that both backends compile.
// The includer supplies `real`, R, WRAP and FUNCTION.

FUNCTION real floor_divide(real a, real b) {
  if (b == 0) return R(0);
  if (b == -1) return WRAP(0, -, a); // the one quotient that can overflow
  real quotient = a / b;
  return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

FUNCTION real integer_power(real base, real exponent) {
  if (exponent < 0 && base != 1 && base != -1) return R(0);
  real result = 1;
  for (real rest = exponent < 0 ? exponent & 1 : exponent; rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) result = WRAP(result, *, base);
    base = WRAP(base, *, base);
  }
  return result;
}
