// For a pipeline that applies one formula, which its first constant chooses.
#include "formula_rows.glsl"

CONSTANT(0) int FORMULA_ROW = oa_formula_copy;

#define apply_formula(a, b, g) apply_row(FORMULA_ROW, a, b, g)
