#include "core/cpu/general/tiles.h"

// Both spell out the contiguous case, which is the one that vectorizes.
#define LOAD(type, converted)                                                                                          \
  do {                                                                                                                 \
    const type *from = (const type *)oa_data(m) + offset;                                                              \
    if (stride == 1) {                                                                                                 \
      for (int64_t i = 0; i < count; i++) tile[i] = (real)converted(from[i]);                                          \
    } else {                                                                                                           \
      for (int64_t i = 0; i < count; i++) tile[i] = (real)converted(from[i * stride]);                                 \
    }                                                                                                                  \
  } while (0)

#define STORE(type, converted)                                                                                         \
  do {                                                                                                                 \
    type *to = (type *)oa_data(m) + offset; /* NOLINT(bugprone-macro-parentheses): a declaration */                    \
    if (stride == 1) {                                                                                                 \
      for (int64_t i = 0; i < count; i++) to[i] = (type)converted(tile[i]);                                            \
    } else {                                                                                                           \
      for (int64_t i = 0; i < count; i++) to[i * stride] = (type)converted(tile[i]);                                   \
    }                                                                                                                  \
  } while (0)

#define AS_IS(x) (x)
#define TRUTH(x) ((x) != 0)
#define TO_F16(x) oa_to_f16((float)(x))
#define TO_BF16(x) oa_to_bf16((float)(x))

void VARIANT(oa_cpu_load)(real *tile, const oa_matrix *m, int64_t offset, int64_t stride, int64_t count) {
  switch (m->dtype) {
#if !defined(OA_COMPUTE_I64)
  case OA_F32: LOAD(float, AS_IS); break;
  case OA_F64: LOAD(double, AS_IS); break;
  case OA_F16: LOAD(uint16_t, oa_from_f16); break;
  case OA_BF16: LOAD(uint16_t, oa_from_bf16); break;
#endif
  case OA_I32: LOAD(int32_t, AS_IS); break;
  case OA_I64: LOAD(int64_t, AS_IS); break;
  case OA_BOOL: LOAD(uint8_t, TRUTH); break;
  default: LOAD(uint8_t, AS_IS);
  }
}

FUNCTION int64_t to_integer(real x, int64_t lowest, int64_t highest, bool saturate) {
#if defined(OA_COMPUTE_I64)
  return saturate ? oa_max(lowest, oa_min(x, highest)) : x;
#else
  (void)saturate;
  if (highest > UINT8_MAX) return oa_max(lowest, oa_min(oa_truncate(x), highest));
  return (int32_t)(x > UINT8_MAX ? UINT8_MAX : x > 0 ? x : 0); // this way vectorizes
#endif
}

#define TO_I32(x) to_integer(x, INT32_MIN, INT32_MAX, saturate)
#define TO_I64(x) to_integer(x, INT64_MIN, INT64_MAX, saturate)
#define TO_U8(x) to_integer(x, 0, UINT8_MAX, saturate)

void VARIANT(oa_cpu_store)(const oa_matrix *m, int64_t offset, int64_t stride, const real *tile, int64_t count,
                           bool saturate) {
  switch (m->dtype) {
  case OA_F32: STORE(float, AS_IS); break;
  case OA_F64: STORE(double, AS_IS); break;
  case OA_F16: STORE(uint16_t, TO_F16); break;
  case OA_BF16: STORE(uint16_t, TO_BF16); break;
  case OA_I32: STORE(int32_t, TO_I32); break;
  case OA_I64: STORE(int64_t, TO_I64); break;
  case OA_BOOL: STORE(uint8_t, TRUTH); break;
  default: STORE(uint8_t, TO_U8);
  }
}
