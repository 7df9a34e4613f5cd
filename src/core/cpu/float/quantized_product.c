// Products with quantized weights: x is rounded to 8 bits a block, and multiplied as integers.
#include "core/cpu/float/blocks.h"

// Rows of x that share the decoding of the weights. With AVX2, more than these go through panels.
enum { TILE_ROWS = GROUP == 8 ? 2 : 4 };

// Widened codes have 16 bits.
FUNCTION void round_block(const bool widened, rounded_block *restrict block, const float *values) {
  const float whole_numbers = 0x1.8p23F; // adding this rounds, and leaves the integer in the low bits
  float largest = largest_magnitude(values), inverse = largest > 1e-30F ? 127 / largest : 0;
  int32_t codes[LENGTH];
  uint32_t sum = 0; // fits 16 bits below, unless the values are not finite
  for (int j = 0; j < LENGTH; j++) {
    codes[j] = (int32_t)(oa_float_bits(values[j] * inverse + whole_numbers) - oa_float_bits(whole_numbers));
  }
  if (widened) {
    int16_t wide_codes[LENGTH];
    for (int j = 0; j < LENGTH; j++) wide_codes[j] = (int16_t)codes[j];
    memcpy(block->codes, wide_codes, sizeof wide_codes);
  } else {
    for (int j = 0; j < LENGTH; j++) block->codes[j] = (int8_t)codes[j];
    for (int j = 0; j < LENGTH; j++) sum += (uint32_t)codes[j];
  }
  block->scale = largest * (1.0F / 127); // an infinity or a NaN goes on to the results from here
  block->excess = (int16_t)(Q4_ZERO * sum);
}

typedef struct {
  const float *values;
  uint8_t *blocks;
  bool widened;
} rounding_job;

static void round_blocks(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const rounding_job job = *(const rounding_job *)context;
  for (int64_t i = first; i < end; i++) {
    rounded_block *block = (rounded_block *)(job.blocks + i * rounded_bytes(job.widened));
    if (job.widened) {
      round_block(true, block, job.values + i * LENGTH);
    } else {
      round_block(false, block, job.values + i * LENGTH);
    }
  }
}

// GROUP columns, from `column` on, of `rows` rows of the result, from `row` on.
FUNCTION void multiply_tile(const quantized_job *job, const oa_quantization format, const int rows, int64_t row,
                            int64_t column) {
  const int64_t x_row = job->blocks * rounded_bytes(false), weight_row = job->blocks * oa_block_bytes(format);
  weight_group group = group_from(job, format, column);
  const uint8_t *x = job->x + row * x_row, *next_group = group.row[GROUP - 1] + weight_row;
  group_floats totals[TILE_ROWS] = {{0}};
  for (int64_t offset = 0; offset < weight_row; offset += oa_block_bytes(format), x += rounded_bytes(false)) {
    prefetch_group(format, next_group, offset);
    group_floats scales = group_scales(&group, offset);
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++) {
      const rounded_block *block = (const rounded_block *)(x + i * x_row);
      totals[i] = add_block(format, totals[i], group_sums(format, &group, offset, block), scales, block);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < rows; i++) store_group(job, row + i, column, totals[i]);
}

// A range of the weights stays in cache while the rows of x pass by.
FUNCTION void multiply_tiles(const quantized_job *job, const oa_quantization format, int64_t first, int64_t end) {
  int64_t row = 0;
  for (; row + TILE_ROWS <= job->rows; row += TILE_ROWS) {
    for (int64_t column = first; column < end; column += GROUP) multiply_tile(job, format, TILE_ROWS, row, column);
  }
  for (; row < job->rows; row++) {
    for (int64_t column = first; column < end; column += GROUP) multiply_tile(job, format, 1, row, column);
  }
}

static void multiply_columns(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const quantized_job *job = context;
  if (job->format == OA_Q8) {
    multiply_tiles(job, OA_Q8, first, end);
  } else {
    multiply_tiles(job, OA_Q4, first, end);
  }
}

void VARIANT(oa_cpu_quantized_product)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0], *y = launch->outputs.items[0];
  quantized_job job = {.format = ((const oa_quantized_params *)launch->params.data)->format,
                       .rows = oa_size(y, 0),
                       .outputs = oa_size(y, 1),
                       .blocks = oa_size(x, 1) / LENGTH,
                       .weights = oa_cpu_input(launch, 1),
                       .y = oa_data(y)};
  bool in_panels = GROUP == 8 && job.rows > TILE_ROWS, widened = in_panels && job.format == OA_Q8;
  int64_t count = job.rows * job.blocks;
  rounding_job rounding = {oa_data(x), oa_cpu_shared_scratch(cpu, count * rounded_bytes(widened)), widened};
  oa_cpu_for(cpu, count, oa_cpu_grain(LENGTH), 0, round_blocks, &rounding);
  job.x = rounding.blocks;
#if defined(__AVX2__)
  if (in_panels) {
    VARIANT(oa_cpu_multiply_panels)(cpu, &job);
    return;
  }
#endif
  int64_t grain = oa_round_up(oa_cpu_grain(job.blocks * LENGTH / 2), OA_CPU_ALIGNMENT / sizeof(float));
  oa_cpu_for(cpu, job.outputs, grain, 0, multiply_columns, &job);
}
