// Encoding and decoding GGUF's Q8_0 and Q4_0 blocks, whose layout blocks.h shows.
#include "core/cpu/float/blocks.h"

enum { PARTS = LENGTH / LANES }; // vectors in a block

static oa_quantization format_of(const oa_launch *launch) {
  return ((const oa_quantized_params *)launch->params.data)->format;
}

// The value of the largest magnitude gets the code of the largest: 127 or -127 in q8. The codes of q4 stand for -8 to
// 7, so there the scale takes the sign that makes it -8.
FUNCTION float scale_for(oa_quantization format, const float *values, float largest) {
  if (format == OA_Q8) return largest / 127;
  while (fabsf(*values) < largest) values++;
  return *values / -Q4_ZERO;
}

// A code is value / scale, rounded. For q4, adding 8.5 and truncating both offsets and rounds it.
FUNCTION void encode(oa_quantization format, uint8_t *restrict codes, const float *values, float scale) {
  float inverse = isfinite(1 / scale) ? 1 / scale : 0, scaled[LENGTH];
  for (int j = 0; j < LENGTH; j++) scaled[j] = values[j] * inverse;
  __asm__("" : "+m"(scaled)); // the products must be rounded, not fused with the sums below
  for (int j = 0; format == OA_Q8 && j < LENGTH; j++) {
    int32_t whole = (int32_t)scaled[j];
    codes[j] = (uint8_t)(whole + (int32_t)(2 * (scaled[j] - (float)whole))); // halves go away from zero
  }
  for (int j = 0; format == OA_Q4 && j < HALF; j++) {
    int32_t low = (int32_t)(scaled[j] + 8.5F), high = (int32_t)(scaled[j + HALF] + 8.5F);
    codes[j] = (uint8_t)((low > 15 ? 15 : low) | (high > 15 ? 15 : high) << 4);
  }
}

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
} encode_job;

static void encode_blocks(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const encode_job *job = context;
  oa_quantization format = format_of(job->launch);
  for (int64_t i = first; i < end; i++) {
    const float *values = (const float *)oa_cpu_input(job->launch, 0) + i * LENGTH;
    uint8_t *block = (uint8_t *)oa_cpu_output(job->launch, 0) + i * oa_block_bytes(format);
    float largest = largest_magnitude(values), scale = isfinite(largest) ? scale_for(format, values, largest) : largest;
    uint16_t stored = oa_to_f16(scale);
    if (!isfinite(oa_from_f16(stored))) {
      oa_cpu_fault(job->cpu, "a value of magnitude %g cannot be quantized: a block's scale must fit f16", largest);
      return;
    }
    memcpy(block, &stored, sizeof stored);
    encode(format, block + OA_BLOCK_SCALE_BYTES, values, scale);
  }
}

void VARIANT(oa_cpu_quantize)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t blocks = oa_elements(launch->inputs.items[0]) / LENGTH;
  oa_cpu_for(cpu, blocks, oa_cpu_grain(4 * LENGTH), 0, encode_blocks, &(encode_job){cpu, launch});
}

// LANES signed bytes. GCC does not find the one instruction that does this.
FUNCTION vector_bits load_bytes(const uint8_t *bytes) {
#if defined(__AVX512F__)
  return (vector_bits)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)bytes));
#elif defined(__AVX2__)
  return (vector_bits)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
#else
  int8_t __attribute__((vector_size(LANES))) narrow;
  memcpy(&narrow, bytes, sizeof narrow);
  return __builtin_convertvector(narrow, vector_bits);
#endif
}

FUNCTION real scale_of(const uint8_t *block) {
#if defined(__AVX2__)
  return _cvtsh_ss(stored_scale(block));
#else
  return oa_from_f16(stored_scale(block));
#endif
}

// The block's elements [part * LANES, (part + 1) * LANES), before scaling. Flipping a byte's top bit takes 8 off its
// upper code, and the signed shift then extracts that.
FUNCTION vector codes_of(oa_quantization format, const uint8_t *block, int part) {
  const uint8_t *codes = block + OA_BLOCK_SCALE_BYTES;
  if (format == OA_Q8) return __builtin_convertvector(load_bytes(codes + part * LANES), vector);
  vector_bits pairs = load_bytes(codes + part * LANES % HALF);
  return __builtin_convertvector(part * LANES < HALF ? (pairs & 15) - Q4_ZERO : (pairs ^ -128) >> 4, vector);
}

static void decode_blocks(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  oa_quantization format = format_of(launch);
  const uint8_t *block = (const uint8_t *)oa_cpu_input(launch, 0) + first * oa_block_bytes(format);
  real *out = oa_cpu_output(launch, 0);
  for (int64_t i = first; i < end; i++, block += oa_block_bytes(format)) {
    real scale = scale_of(block);
#pragma GCC unroll 8
    for (int part = 0; part < PARTS; part++) {
      store(out + i * LENGTH + part * LANES, scale * codes_of(format, block, part));
    }
  }
}

void VARIANT(oa_cpu_dequantize)(oa_cpu *cpu, const oa_launch *launch) {
  oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]) / LENGTH, oa_cpu_grain(LENGTH), 0, decode_blocks, launch);
}
