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

// One instruction converts between these.
typedef short eight_halves __attribute__((vector_size(16), aligned(2), may_alias));
typedef float eight_floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t eight_integers __attribute__((vector_size(32), aligned(4), may_alias));

void VARIANT(oa_cpu_load)(real *tile, const oa_matrix *m, int64_t offset, int64_t stride, int64_t count) {
#if defined(__F16C__)
  if (m->dtype == OA_F16 && stride == 1) {
#pragma GCC unroll 4
    for (const uint16_t *halves = oa_data(m); count >= 8; tile += 8, offset += 8, count -= 8)
      *(eight_floats *)tile = __builtin_ia32_vcvtph2ps256(*(const eight_halves *)(halves + offset));
  }
#endif
  switch (m->dtype) {
#if !defined(OA_COMPUTE_INTEGER)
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

#define SATURATED(x, lowest, highest) ((x) > (highest) ? (highest) : (x) > (lowest) ? (x) : (lowest))
#if defined(OA_COMPUTE_INTEGER)
#define TO_I32(x) (saturate ? (int32_t)oa_max(INT32_MIN, oa_min(x, INT32_MAX)) : (x))
#define TO_I64 AS_IS
#define TO_U8(x) (saturate ? SATURATED(x, 0, UINT8_MAX) : (x))
#else
// As `oa_truncate` does, but in ways that vectorize.
#define TO_I32(x) ((x) >= R(0x1p31) ? INT32_MAX : (x) > R(-0x1p31) ? (int32_t)(x) : (x) < 0 ? INT32_MIN : 0)
#define TO_I64 oa_truncate
#define TO_U8(x) (int32_t) SATURATED(x, 0, UINT8_MAX)
#endif

void VARIANT(oa_cpu_store)(const oa_matrix *m, int64_t offset, int64_t stride, const real *tile, int64_t count,
                           bool saturate) {
  (void)saturate;
#if defined(__F16C__)
  if (m->dtype == OA_F16 && stride == 1) {
#pragma GCC unroll 4
    for (uint16_t *halves = oa_data(m); count >= 8; tile += 8, offset += 8, count -= 8) {
      eight_halves converted = __builtin_ia32_vcvtps2ph256(*(const eight_floats *)tile, 0);
      __asm__("" : "+x"(converted)); // the form that also stores is slow on AMD's processors
      *(eight_halves *)(halves + offset) = converted;
    }
  }
  // The instruction gives INT32_MIN for whatever does not fit. From the first of those on, the loops below take over.
  const bool is_long = m->dtype == OA_I64;
  if ((is_long || m->dtype == OA_I32) && stride == 1) {
    for (void *elements = oa_data(m); count >= 16; tile += 16, offset += 16, count -= 16) {
      const eight_integers low = __builtin_ia32_cvttps2dq256(*(const eight_floats *)tile),
                           high = __builtin_ia32_cvttps2dq256(*(const eight_floats *)(tile + 8));
      if (__builtin_ia32_movmskps256((eight_floats)((low == INT32_MIN) | (high == INT32_MIN)))) break;
      if (is_long) {
        for (int i = 0; i < 16; i++) ((int64_t *)elements)[offset + i] = (int32_t)tile[i];
      } else {
        *(eight_integers *)((int32_t *)elements + offset) = low;
        *(eight_integers *)((int32_t *)elements + offset + 8) = high;
      }
    }
  }
#endif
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
