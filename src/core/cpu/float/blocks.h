// Integer products of a block of x, rounded to 8 bits, with the blocks of GROUP rows of quantized weights.
// The sums are exact and a lane belongs to one row, so every way of tiling a product gives the same bits.
#ifndef OA_CPU_BLOCKS_H
#define OA_CPU_BLOCKS_H

#include "core/cpu/real.h"
#include "core/kernels/quantized.h"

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

typedef struct {
  float scale;
  int32_t excess; // what q4's codes add to a product by being Q4_ZERO too large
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

// The rows from `first` on. The last one of the matrix stands in for those beyond it.
FUNCTION weight_group group_from(const quantized_job *job, oa_quantization format, int64_t first) {
  weight_group group;
#pragma GCC unroll 8
  for (int i = 0; i < GROUP; i++) {
    group.row[i] = job->weights + oa_min(first + i, job->outputs - 1) * job->blocks * oa_block_bytes(format);
  }
  return group;
}

// The processor's own prefetching does not follow so many short rows. Called for each offset of a row, this fetches
// the group that starts at `start`, in the order of memory.
FUNCTION void prefetch_group(oa_quantization format, const uint8_t *start, int64_t offset) {
#pragma GCC unroll 8
  for (int64_t line = 0; line < GROUP * oa_block_bytes(format); line += OA_CPU_ALIGNMENT) {
    __builtin_prefetch(start + GROUP * offset + line);
  }
}

// The one formula by which a block's integer sums enter the result.
FUNCTION group_floats add_block(oa_quantization format, group_floats total, group_integers sums, group_floats scales,
                                const rounded_block *x) {
  if (format == OA_Q4) sums -= x->excess;
  return total + __builtin_convertvector(sums, group_floats) * (scales * x->scale);
}

// These two skip the columns that the result does not have.
FUNCTION void store_group(const quantized_job *job, int64_t row, int64_t column, group_floats totals) {
  float *y = job->y + row * job->outputs;
  if (column + GROUP <= job->outputs) {
    memcpy(y + column, &totals, sizeof totals);
  } else {
    for (int64_t i = column; i < job->outputs; i++) y[i] = totals[i - column];
  }
}

FUNCTION group_floats load_group(const quantized_job *job, int64_t row, int64_t column) {
  const float *y = job->y + row * job->outputs;
  group_floats totals = {0};
  if (column + GROUP <= job->outputs) {
    memcpy(&totals, y + column, sizeof totals);
  } else {
    for (int64_t i = column; i < job->outputs; i++) totals[i - column] = y[i];
  }
  return totals;
}

// Each instruction set has `group_scales` and `group_sums`, for the blocks that start `offset` bytes into the rows.

#if defined(__AVX2__)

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

// Lane i of quads[j] gets the bytes [4 j, 4 j + 4) of the 16 at `offset` in row i.
FUNCTION void transpose_quads(__m256i *quads, const weight_group *group, int64_t offset) {
  __m256i two[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) {
    two[i] = _mm256_loadu2_m128i((const void *)(group->row[i + 4] + offset), (const void *)(group->row[i] + offset));
  }
  __m256i front[] = {_mm256_unpacklo_epi32(two[0], two[1]), _mm256_unpacklo_epi32(two[2], two[3])};
  __m256i back[] = {_mm256_unpackhi_epi32(two[0], two[1]), _mm256_unpackhi_epi32(two[2], two[3])};
  quads[0] = _mm256_unpacklo_epi64(front[0], front[1]);
  quads[1] = _mm256_unpackhi_epi64(front[0], front[1]);
  quads[2] = _mm256_unpacklo_epi64(back[0], back[1]);
  quads[3] = _mm256_unpackhi_epi64(back[0], back[1]);
}

// Lane i of quads[j] gets the codes [4 j, 4 j + 4) of row i's block, a byte each.
FUNCTION void transpose_q4(__m256i *quads, const weight_group *group, int64_t offset) {
  transpose_quads(quads, group, offset + OA_BLOCK_SCALE_BYTES);
#pragma GCC unroll 4
  for (int j = 0; j < 4; j++) {
    quads[j + 4] = _mm256_srli_epi16(quads[j], 4) & _mm256_set1_epi8(15);
    quads[j] &= _mm256_set1_epi8(15);
  }
}

// The four bytes at `4 * step` of the codes, in every lane.
FUNCTION __m256i broadcast_step(const rounded_block *x, int step) {
  int32_t four;
  memcpy(&four, x->codes + sizeof four * step, sizeof four);
  return _mm256_set1_epi32(four);
}

FUNCTION __m256i add_pairs(__m256i halves) { return _mm256_madd_epi16(halves, _mm256_set1_epi16(1)); }

// Half a block of q4 sums to at most 16 * 15 * 127, which fits 16 bits.
FUNCTION __m256i q4_sums(const weight_group *group, int64_t offset, const rounded_block *x) {
  __m256i quads[LENGTH / 4], halves = _mm256_setzero_si256();
  transpose_q4(quads, group, offset);
#pragma GCC unroll 8
  for (int j = 0; j < LENGTH / 4; j++) {
    halves = _mm256_add_epi16(halves, _mm256_maddubs_epi16(quads[j], broadcast_step(x, j)));
  }
  return add_pairs(halves);
}

// One factor must be unsigned, so the weights' signs move to x. Only the sums are transposed.
FUNCTION __m256i q8_sums(const weight_group *group, int64_t offset, const rounded_block *x) {
  __m256i sums[GROUP], values = _mm256_loadu_si256((const void *)x->codes);
#pragma GCC unroll 8
  for (int i = 0; i < GROUP; i++) {
    __m256i codes = _mm256_lddqu_si256((const void *)(group->row[i] + offset + OA_BLOCK_SCALE_BYTES));
    sums[i] = add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(values, codes)));
  }
#pragma GCC unroll 4
  for (int i = 0; i < GROUP; i += 2) {
    sums[i] =
        _mm256_add_epi32(_mm256_unpacklo_epi32(sums[i], sums[i + 1]), _mm256_unpackhi_epi32(sums[i], sums[i + 1]));
  }
#pragma GCC unroll 2
  for (int i = 0; i < GROUP; i += 4) {
    sums[i] =
        _mm256_add_epi32(_mm256_unpacklo_epi64(sums[i], sums[i + 2]), _mm256_unpackhi_epi64(sums[i], sums[i + 2]));
  }
  return _mm256_add_epi32(_mm256_blend_epi32(sums[0], sums[4], 0xF0),
                          _mm256_permute2x128_si256(sums[0], sums[4], 0x21));
}

FUNCTION group_integers group_sums(oa_quantization format, const weight_group *group, int64_t offset,
                                   const rounded_block *x) {
  return (group_integers)(format == OA_Q8 ? q8_sums(group, offset, x) : q4_sums(group, offset, x));
}

// For products with many rows. In quantized_panels.c.
void VARIANT(oa_cpu_multiply_panels)(oa_cpu *cpu, const quantized_job *job);

#elif defined(__aarch64__)

FUNCTION group_floats group_scales(const weight_group *group, int64_t offset) {
  uint16x4_t stored;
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
  group_integers sums;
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
