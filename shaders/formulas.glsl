// The element-wise formulas on floats. A pipeline applies one of them, which its first constant chooses.
#include "functions.glsl"

CONSTANT(0) int FORMULA_ROW = oa_formula_copy;

#define FORMULA(name, value) float formula_##name(float a, float b, float g) { return value; }
#include "core/kernels/formulas.def"

// src/gpu/specialize.c finds this function by its name, and counts on its one call per row, in their order.
float apply_formula(float a, float b, float g) {
  int row = 0;
#define FORMULA(name, value) if (FORMULA_ROW == row++) return formula_##name(a, b, g);
#include "core/kernels/formulas.def"
  return a;
}
