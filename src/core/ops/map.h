// What the element-wise ops and the losses use of the formulas, beyond ops.h.
#ifndef OA_OPS_MAP_H
#define OA_OPS_MAP_H

#include "core/ops/ops.h"

// map.c. `oa_map` for a formula whose value also reads `g`, as a number.
oa_matrix *oa_map_with(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_value constant);

// curvatures.c. The gradient of operand 0 or 1 from the result's gradient `g`, tracked. `a` is the result where the
// formula's row says so.
oa_matrix *oa_chain(oa_context *ctx, oa_formula formula, int operand, oa_value a, oa_value b, oa_matrix *g);

#endif
