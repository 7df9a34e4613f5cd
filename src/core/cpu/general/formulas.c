// One vectorized loop for each row of the formula tables. It counts in whole vectors, so the compiler adds no scalar
// loop for the rest.
#include "core/cpu/functions.h"
#include "core/cpu/general/shortcuts.h"
#include "core/cpu/general/tiles.h"
#include "core/cpu/parts.h"

#if defined(OA_COMPUTE_INTEGER)
#define FORMULAS "core/kernels/integer_formulas.def"
#else
#define FORMULAS "core/kernels/formulas.def"
#endif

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

FUNCTION void run_loop(oa_formula formula, real *out, const real *a, const real *b, const real *g, uint32_t vectors) {
  if (!takes_shortcut(formula, loops[formula], out, a, b, g, vectors)) loops[formula](out, a, b, g, vectors);
}

// The last few elements go through the same vector code as the rest, so a result does not depend on its position.
void VARIANT(oa_cpu_apply)(oa_formula formula, real *out, const real *a, const real *b, const real *g, int64_t count) {
  int64_t whole = count / LANES * LANES, rest = count - whole;
  if (whole > 0) run_loop(formula, out, a, b, g, (uint32_t)(whole / LANES));
  if (rest == 0) return;
  real padded[4][LANES];
  store(padded[0], load_part(a + whole, rest));
  store(padded[1], load_part(b + whole, rest));
  store(padded[2], load_part(g + whole, rest));
  run_loop(formula, padded[3], padded[0], padded[1], padded[2], 1);
  store_part(out + whole, load(padded[3]), rest);
}

#if defined(OA_COMPUTE_INTEGER)
FUNCTION uint8_t at_most(uint8_t byte, uint8_t highest) { return byte < highest ? byte : highest; }

// The compiler narrows the arithmetic to bytes, of which a vector holds the most.
void VARIANT(oa_cpu_apply_to_bytes)(oa_formula formula, const oa_byte_operand *operands, int64_t count) {
  const oa_byte_operand out = operands[0], as = operands[1], bs = operands[2], gs = operands[3];
  switch (formula) {
#define FORMULA(name, value)                                                                                           \
  case oa_formula_##name:                                                                                              \
    INDEPENDENT_ITERATIONS                                                                                             \
    for (int64_t i = 0; i < count; i++) {                                                                              \
      real a = at_most(as.bytes[i], as.highest), b = at_most(bs.bytes[i], bs.highest), g = gs.bytes[i];                \
      (void)a, (void)b, (void)g;                                                                                       \
      out.bytes[i] = at_most((uint8_t)(value), out.highest);                                                           \
    }                                                                                                                  \
    break;
#include FORMULAS
  default: break;
  }
}
#endif
