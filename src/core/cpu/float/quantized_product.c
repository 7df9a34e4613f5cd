// y = x times the transpose of quantized weights, by the arithmetic of blocks.h. First x is rounded, once. A few rows
// of it then meet the weights as they lie, here; many rows repay unpacking them, in quantized_panels.c.
#include "core/cpu/float/blocks.h"

// Rows of x that share the decoding of the weights. With AVX2, more than these go through panels.
enum { TILE_ROWS = GROUP == 8 ? 2 : 4 };

// scale = the largest magnitude / 127, and code = round(value / scale). A block so tiny that the inverse of its scale
// might overflow gets codes of 0. Widened codes have 16 bits, and need no `excess`, as only q8 uses them.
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

// With few rows of x, the time goes into reading the weights, and a core reads several long streams faster than one.
// So each lane walks a stretch of the weights' rows of its own. An item is one step of all the lanes: item i takes the
// rows i, i + stretch, i + 2 stretch and so on.
typedef struct {
  quantized_job product;
  int64_t stretch;
} streams_job;

// Addresses 4 KB apart compete for one set of the first-level cache. Streams that lie a multiple of half that apart
// would all crowd into two sets, so one more row moves them on.
static int64_t stretch_for(const quantized_job *job) {
  enum { CROWDING_BYTES = 2048 };
  int64_t stretch = oa_divide_up(job->outputs, GROUP);
  bool crowded = stretch * job->blocks * oa_block_bytes(job->format) % CROWDING_BYTES == 0;
  return stretch + crowded;
}

// One item of `rows` rows of the result, from `row` on.
FUNCTION void multiply_tile(const streams_job *all, const oa_quantization format, const int rows, int64_t row,
                            int64_t item) {
  const quantized_job *job = &all->product;
  const int64_t x_row = job->blocks * rounded_bytes(false), weight_row = job->blocks * oa_block_bytes(format);
  weight_group group = group_from(job, format, item, all->stretch);
  const uint8_t *x = job->x + row * x_row;
  group_floats totals[TILE_ROWS] = {{0}};
  for (int64_t offset = 0; offset < weight_row; offset += oa_block_bytes(format), x += rounded_bytes(false)) {
    group_floats scales = group_scales(&group, offset);
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++) {
      const rounded_block *block = (const rounded_block *)(x + i * x_row);
      totals[i] = add_block(format, totals[i], group_sums(format, &group, offset, block), scales, block);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < rows; i++) {
    float results[GROUP], *y = job->y + (row + i) * job->outputs;
    memcpy(results, &totals[i], sizeof results);
    for (int64_t lane = 0, n = item; n < job->outputs; lane++, n += all->stretch) y[n] = results[lane];
  }
}

// A range's weights stay in cache while the rows of x pass by.
FUNCTION void multiply_tiles(const streams_job *all, const oa_quantization format, int64_t first, int64_t end) {
  int64_t row = 0;
  for (int64_t done = 0; row + TILE_ROWS <= all->product.rows; row += TILE_ROWS) {
    if (!oa_cpu_affords(&done, (end - first) * all->product.blocks * LENGTH)) return;
    for (int64_t item = first; item < end; item++) multiply_tile(all, format, TILE_ROWS, row, item);
  }
  for (; row < all->product.rows; row++) {
    for (int64_t item = first; item < end; item++) multiply_tile(all, format, 1, row, item);
  }
}

static void multiply_streams(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const streams_job *all = context;
  if (all->product.format == OA_Q8) {
    multiply_tiles(all, OA_Q8, first, end);
  } else {
    multiply_tiles(all, OA_Q4, first, end);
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
  streams_job all = {job, stretch_for(&job)};
  oa_cpu_for(cpu, all.stretch, oa_cpu_grain(GROUP * job.blocks * LENGTH), 0, multiply_streams, &all);
}
