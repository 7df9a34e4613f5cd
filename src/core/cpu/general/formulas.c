// One vectorized loop for each row of the formula tables.
#include "core/cpu/functions.h"
#include "core/cpu/general/tiles.h"

#if defined(OA_COMPUTE_I64)
#define FORMULAS "core/kernels/integer_formulas.def"
#else
#define FORMULAS "core/kernels/formulas.def"
#endif

typedef void formula_loop(real *out, const real *as, const real *bs, const real *gs, uint32_t vectors);

#define FORMULA(name, value)                                                                                           \
  static void loop_##name(real *out, const real *as, const real *bs, const real *gs, uint32_t vectors) {               \
    INDEPENDENT_ITERATIONS                                                                                             \
    for (size_t i = 0; i < (size_t)vectors * LANES; i++) {                                                             \
      real a = as[i], b = bs[i], g = gs[i];                                                                            \
      (void)a, (void)b, (void)g;                                                                                       \
      out[i] = (value);                                                                                                \
    }                                                                                                                  \
  }
#include FORMULAS

static formula_loop *const loops[OA_FORMULA_COUNT] = {
#define FORMULA(name, value) [oa_formula_##name] = loop_##name,
#include FORMULAS
};

// The last few elements go through the same vector code as the rest, so a result does not depend on its position.
void VARIANT(oa_cpu_apply)(oa_formula formula, real *out, const real *a, const real *b, const real *g, int64_t count) {
  int64_t whole = count / LANES * LANES, rest = count - whole;
  if (whole > 0) loops[formula](out, a, b, g, (uint32_t)(whole / LANES));
  if (rest == 0) return;
  real padded[4][LANES];
  for (int64_t lane = 0; lane < LANES; lane++) {
    int64_t i = whole + oa_min(lane, rest - 1);
    padded[0][lane] = a[i];
    padded[1][lane] = b[i];
    padded[2][lane] = g[i];
  }
  loops[formula](padded[3], padded[0], padded[1], padded[2], 1);
  memcpy(out + whole, padded[3], (size_t)rest * sizeof(real));
}
