// Products with quantized weights, one block of LENGTH = 32 terms at a time. A row of weights is a sequence of blocks:
//
//   q8   | f16 scale | 32 signed bytes |     w[j] = scale * code[j]
//   q4   | f16 scale | 16 bytes        |     w[j] = scale * (code[j] - 8); byte j has code j below code j + 16
//
// x is rounded to blocks of 8-bit codes too. The scales then leave the sum, which is one of integers:
//
//   the sum of w[j] x[j] = scale * x's scale * (the sum of code[j] * x's code[j], less `excess` for q4)
//
// GROUP rows of weights go together, one to each lane of the result. The integer sums are exact, and each lane adds its
// blocks in order, so every way of tiling a product gives the same bits.
#ifndef OA_CPU_BLOCKS_H
#define OA_CPU_BLOCKS_H

#include "core/cpu/real.h"
#include "core/kernels/quantized.h"

// The floats in a vector. AVX-512 uses the code for AVX2.
#if defined(__AVX2__)
#include <immintrin.h>
#define GROUP 8
#else
#define GROUP 4
#endif
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

enum { LENGTH = OA_BLOCK_LENGTH, HALF = LENGTH / 2, Q4_ZERO = 8 };

typedef float group_floats __attribute__((vector_size(4 * GROUP)));
typedef int32_t group_integers __attribute__((vector_size(4 * GROUP)));

// A block of x.
typedef struct {
  float scale;
  int32_t excess; // what q4's codes add to a product by being Q4_ZERO too large: that times the sum of `codes`
  int8_t codes[]; // LENGTH of them, in [-127, 127]; the panels of q8 want them widened
} rounded_block;

// y [rows, outputs] = x [rows, blocks] times the transpose of the weights [outputs, blocks].
typedef struct {
  oa_quantization format;
  int64_t rows, outputs, blocks;
  const uint8_t *x, *weights;
  float *y;
} quantized_job;

FUNCTION int64_t rounded_bytes(bool widened) { return (int64_t)sizeof(rounded_block) + LENGTH * (widened ? 2 : 1); }

// Magnitudes order as their bits do, with NaN above infinity.
FUNCTION float largest_magnitude(const float *values) {
  int32_t largest = 0;
  for (int j = 0; j < LENGTH; j++) {
    int32_t bits = (int32_t)oa_float_bits(values[j]) & INT32_MAX;
    largest = bits > largest ? bits : largest;
  }
  return oa_bits_float((uint32_t)largest);
}

FUNCTION uint16_t stored_scale(const uint8_t *block) {
  uint16_t stored;
  memcpy(&stored, block, sizeof stored);
  return stored;
}

typedef struct {
  const uint8_t *row[GROUP];
} weight_group;

// The rows `first`, `first + step` and so on. The last one of the matrix stands in for those beyond it.
FUNCTION weight_group group_from(const quantized_job *job, oa_quantization format, int64_t first, int64_t step) {
  weight_group group;
#pragma GCC unroll 8
  for (int i = 0; i < GROUP; i++) {
    group.row[i] = job->weights + oa_min(first + i * step, job->outputs - 1) * job->blocks * oa_block_bytes(format);
  }
  return group;
}

// The one formula by which a block's integer sums enter the result.
FUNCTION group_floats add_block(oa_quantization format, group_floats total, group_integers sums, group_floats scales,
                                const rounded_block *x) {
  if (format == OA_Q4) sums -= x->excess;
  return total + __builtin_convertvector(sums, group_floats) * (scales * x->scale);
}

// Each instruction set has two functions of the blocks that start `offset` bytes into the rows. Lane i of
// `group_scales` is the scale of row i, and lane i of `group_sums` is the integer sum of that row with x.

#if defined(__AVX2__)

// Interleaving gathers the first 16 bits of each row: in twos, in fours, and then all eight.
FUNCTION group_floats group_scales(const weight_group *group, int64_t offset) {
  __m128i pairs[GROUP / 2];
#pragma GCC unroll 4
  for (int i = 0; i < GROUP; i += 2) {
    pairs[i / 2] = _mm_unpacklo_epi16(_mm_loadu_si128((const void *)(group->row[i] + offset)),
                                      _mm_loadu_si128((const void *)(group->row[i + 1] + offset)));
  }
  __m128i front = _mm_unpacklo_epi32(pairs[0], pairs[1]), back = _mm_unpacklo_epi32(pairs[2], pairs[3]);
  return _mm256_cvtph_ps(_mm_unpacklo_epi64(front, back));
}

// The 16 bytes at `offset` in row i, and then those in row i + 4.
FUNCTION __m256i load_two(const weight_group *group, int i, int64_t offset) {
  return _mm256_loadu2_m128i((const void *)(group->row[i + 4] + offset), (const void *)(group->row[i] + offset));
}

FUNCTION __m256i low_nibbles(__m256i bytes) { return bytes & _mm256_set1_epi8(15); }
FUNCTION __m256i high_nibbles(__m256i bytes) { return low_nibbles(_mm256_srli_epi16(bytes, 4)); }

// Products of q4 add up in 16 bits, as half a block comes to at most 16 * 15 * 127; those of q8 need 32.
FUNCTION __m256i add_sums(oa_quantization format, __m256i a, __m256i b) {
  return format == OA_Q8 ? _mm256_add_epi32(a, b) : _mm256_add_epi16(a, b);
}

// Neighbouring sums of 16 bits, as one of 32.
FUNCTION __m256i add_pairs(__m256i halves) { return _mm256_madd_epi16(halves, _mm256_set1_epi16(1)); }

// In each half of the result, lane i is the sum of the lanes in that half of four[i].
FUNCTION __m256i add_across(oa_quantization format, const __m256i *four) {
  __m256i front = add_sums(format, _mm256_unpacklo_epi32(four[0], four[1]), _mm256_unpackhi_epi32(four[0], four[1]));
  __m256i back = add_sums(format, _mm256_unpacklo_epi32(four[2], four[3]), _mm256_unpackhi_epi32(four[2], four[3]));
  return add_sums(format, _mm256_unpacklo_epi64(front, back), _mm256_unpackhi_epi64(front, back));
}

// `maddubs` multiplies unsigned bytes by signed ones, and adds neighbouring products. The codes of q4 are unsigned as
// they are, which is why the 8 is taken off afterwards.
FUNCTION __m256i q4_sums(const weight_group *group, int64_t offset, const rounded_block *x) {
  __m256i front = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)x->codes));
  __m256i back = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(x->codes + HALF))), sums[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) {
    __m256i codes = load_two(group, i, offset + OA_BLOCK_SCALE_BYTES);
    sums[i] = add_sums(OA_Q4, _mm256_maddubs_epi16(low_nibbles(codes), front),
                       _mm256_maddubs_epi16(high_nibbles(codes), back));
  }
  return add_pairs(add_across(OA_Q4, sums));
}

// For `maddubs`, the weights' signs move to x: w x = |w| (sign(w) x). No code of x is -128, so none overflows.
FUNCTION __m256i q8_sums(const weight_group *group, int64_t offset, const rounded_block *x) {
  __m256i sums[GROUP], values = _mm256_loadu_si256((const void *)x->codes);
#pragma GCC unroll 8
  for (int i = 0; i < GROUP; i++) {
    __m256i codes = _mm256_lddqu_si256((const void *)(group->row[i] + offset + OA_BLOCK_SCALE_BYTES));
    sums[i] = add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(values, codes)));
  }
  __m256i front = add_across(OA_Q8, sums), back = add_across(OA_Q8, sums + 4);
  return _mm256_add_epi32(_mm256_blend_epi32(front, back, 0xF0), _mm256_permute2x128_si256(front, back, 0x21));
}

FUNCTION group_integers group_sums(oa_quantization format, const weight_group *group, int64_t offset,
                                   const rounded_block *x) {
  return (group_integers)(format == OA_Q8 ? q8_sums(group, offset, x) : q4_sums(group, offset, x));
}

// For products with many rows. In quantized_panels.c.
void VARIANT(oa_cpu_multiply_panels)(oa_cpu *cpu, const quantized_job *job);

#elif defined(__aarch64__)

FUNCTION group_floats group_scales(const weight_group *group, int64_t offset) {
  uint16x4_t stored = {0};
#pragma GCC unroll 4
  for (int i = 0; i < GROUP; i++) stored[i] = stored_scale(group->row[i] + offset);
  return vcvt_f32_f16(vreinterpret_f16_u16(stored));
}

// Two products come to at most 2 * 128 * 127, which fits 16 bits.
FUNCTION int32x4_t add_products(int32x4_t sums, int8x16_t a, int8x16_t b) {
#if defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, a, b);
#else
  return vpadalq_s16(sums, vmlal_high_s8(vmull_s8(vget_low_s8(a), vget_low_s8(b)), a, b));
#endif
}

FUNCTION group_integers group_sums(oa_quantization format, const weight_group *group, int64_t offset,
                                   const rounded_block *x) {
  int32x4_t sums[GROUP];
#pragma GCC unroll 4
  for (int i = 0; i < GROUP; i++) {
    const uint8_t *codes = group->row[i] + offset + OA_BLOCK_SCALE_BYTES;
    uint8x16_t bytes = vld1q_u8(codes);
    uint8x16_t front = format == OA_Q8 ? bytes : bytes & 15,
               back = format == OA_Q8 ? vld1q_u8(codes + HALF) : bytes >> 4;
    sums[i] = add_products(vdupq_n_s32(0), vreinterpretq_s8_u8(front), vld1q_s8(x->codes));
    sums[i] = add_products(sums[i], vreinterpretq_s8_u8(back), vld1q_s8(x->codes + HALF));
  }
  return vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
}

#else

FUNCTION group_floats group_scales(const weight_group *group, int64_t offset) {
  group_floats scales;
  for (int i = 0; i < GROUP; i++) scales[i] = oa_from_f16(stored_scale(group->row[i] + offset));
  return scales;
}

// The operands are widened first, because compilers vectorize a sum of 16-bit products well.
FUNCTION group_integers group_sums(oa_quantization format, const weight_group *group, int64_t offset,
                                   const rounded_block *x) {
  group_integers sums = {0};
  int16_t values[LENGTH], weights[LENGTH];
  for (int j = 0; j < LENGTH; j++) values[j] = (int16_t)x->codes[j];
#pragma GCC unroll 4
  for (int i = 0; i < GROUP; i++) {
    const uint8_t *codes = group->row[i] + offset + OA_BLOCK_SCALE_BYTES;
    for (int j = 0; j < HALF; j++) {
      weights[j] = (int16_t)(format == OA_Q8 ? (int8_t)codes[j] : codes[j] & 15);
      weights[j + HALF] = (int16_t)(format == OA_Q8 ? (int8_t)codes[j + HALF] : codes[j] >> 4);
    }
    int32_t sum = 0;
    for (int j = 0; j < LENGTH; j++) sum += weights[j] * values[j];
    sums[i] = sum;
  }
  return sums;
}

#endif

#endif
