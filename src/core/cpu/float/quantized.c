// Q8_0 and Q4_0 blocks: encoding, decoding, and products that decode the weights in registers.
#include "core/kernels/quantized.h"
#include "core/cpu/rows.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

enum { LENGTH = OA_BLOCK_LENGTH, HALF = LENGTH / 2, PARTS = LENGTH / LANES, MOST_ROWS = 4 };

static oa_quantization format_of(const oa_launch *launch) {
  return ((const oa_quantized_params *)launch->params.data)->format;
}

// Magnitudes order as their bits do, with NaN above infinity.
FUNCTION float largest_magnitude(const float *values) {
  int32_t largest = 0;
  for (int j = 0; j < LENGTH; j++) {
    int32_t bits = (int32_t)oa_float_bits(values[j]) & INT32_MAX;
    largest = bits > largest ? bits : largest;
  }
  return oa_bits_float((uint32_t)largest);
}

FUNCTION float scale_for(oa_quantization format, const float *values, float largest) {
  if (format == OA_Q8) return largest / 127;
  while (fabsf(*values) < largest) values++;
  return *values / -8;
}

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
  uint16_t stored;
  memcpy(&stored, block, sizeof stored);
#if defined(__AVX2__)
  return _cvtsh_ss(stored);
#else
  return oa_from_f16(stored);
#endif
}

// The block's elements [part * LANES, (part + 1) * LANES), before scaling.
FUNCTION vector codes_of(oa_quantization format, const uint8_t *block, int part) {
  const uint8_t *codes = block + OA_BLOCK_SCALE_BYTES;
  if (format == OA_Q8) return __builtin_convertvector(load_bytes(codes + part * LANES), vector);
  vector_bits pairs = load_bytes(codes + part * LANES % HALF);
  return __builtin_convertvector(part * LANES < HALF ? (pairs & 15) - 8 : (pairs ^ -128) >> 4, vector);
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

// One row of weights against `rows` rows of x, which share the decoding.
FUNCTION void dot_rows(const oa_quantization format, const int rows, real *y, int64_t y_row, const real *x,
                       int64_t width, const uint8_t *block) {
  vector sums[MOST_ROWS] = {{0}};
  for (int64_t k = 0; k < width; k += LENGTH, block += oa_block_bytes(format)) {
    vector terms[MOST_ROWS] = {{0}};
#pragma GCC unroll 8
    for (int part = 0; part < PARTS; part++) {
      vector codes = codes_of(format, block, part);
#pragma GCC unroll 4
      for (int row = 0; row < rows; row++) {
        vector term = codes * load(x + row * width + k + part * LANES);
        terms[row] = part == 0 ? term : terms[row] + term;
      }
    }
    real scale = scale_of(block);
#pragma GCC unroll 4
    for (int row = 0; row < rows; row++) sums[row] += scale * terms[row];
  }
#pragma GCC unroll 4
  for (int row = 0; row < rows; row++) y[row * y_row] = sum_of_lanes(sums[row]);
}

// Columns [first, end) of `rows` rows of the result, from `row` on.
FUNCTION void multiply_rows(const oa_launch *launch, const int rows, int64_t row, int64_t first, int64_t end) {
  int64_t width = oa_size(launch->inputs.items[0], 1), outputs = oa_size(launch->outputs.items[0], 1);
  int64_t row_bytes = oa_size(launch->inputs.items[1], 1);
  const real *x = (const real *)oa_cpu_input(launch, 0) + row * width;
  const uint8_t *blocks = oa_cpu_input(launch, 1);
  real *y = (real *)oa_cpu_output(launch, 0) + row * outputs;
  for (int64_t n = first; n < end; n++) {
    if (format_of(launch) == OA_Q8) {
      dot_rows(OA_Q8, rows, y + n, outputs, x, width, blocks + n * row_bytes);
    } else {
      dot_rows(OA_Q4, rows, y + n, outputs, x, width, blocks + n * row_bytes);
    }
  }
}

// A range of weight rows stays in cache while the rows of x pass by.
static void multiply_columns(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t rows = oa_size(launch->inputs.items[0], 0), row = 0;
  for (; row + MOST_ROWS <= rows; row += MOST_ROWS) multiply_rows(launch, MOST_ROWS, row, first, end);
  for (; row + 2 <= rows; row += 2) multiply_rows(launch, 2, row, first, end);
  if (row < rows) multiply_rows(launch, 1, row, first, end);
}

void VARIANT(oa_cpu_quantized_product)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t grain = oa_round_up(oa_cpu_grain(oa_size(launch->inputs.items[0], 1) / 4), OA_CPU_ALIGNMENT / sizeof(real));
  oa_cpu_for(cpu, oa_size(launch->outputs.items[0], 1), grain, 0, multiply_columns, launch);
}
