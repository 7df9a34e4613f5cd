// The element-wise formulas on floats. With a constant `formula`, the driver keeps only that row.
#include "functions.glsl"

float apply_formula(int formula, float a, float b, float g) {
  int row = 0;
#define FORMULA(name, value) if (formula == row++) return value;
#include "core/kernels/formulas.def"
  return a;
}
