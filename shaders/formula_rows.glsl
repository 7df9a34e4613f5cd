// Every element-wise formula on floats, by its row in formulas.def.
#ifndef FORMULA_ROWS_GLSL
#define FORMULA_ROWS_GLSL
#ifndef real // or else the shader has the functions already
#include "functions.glsl"
#endif

#define FORMULA(name, value) float formula_##name(int row, float a, float b, float g) { return value; }
#include "core/kernels/formulas.def"

// src/gpu/specialize.c finds this function by its name, and counts on its one call per row, in their order.
float apply_row(int row, float a, float b, float g) {
  int next = 0;
#define FORMULA(name, value) if (row == next++) return formula_##name(row, a, b, g);
#include "core/kernels/formulas.def"
  return a;
}

#endif
