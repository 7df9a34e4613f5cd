// Quantized products of many rows with AVX2. As the weights lie, a vector holds the codes of one row, and every block
// ends with sums across lanes. So a panel of PANEL_COLUMNS rows is first transposed, in units of four bytes:
//
//   as stored   row 0:  | codes 0-3 | codes 4-7 | ...      in a panel   step 0:  | row 0, 0-3 | row 1, 0-3 | ...
//               row 1:  | codes 0-3 | codes 4-7 | ...                   step 1:  | row 0, 4-7 | row 1, 4-7 | ...
//
// Each lane then holds one column of the result, and the inner loop only broadcasts four bytes of x, multiplies and
// adds. The panel stays in the first-level cache while a band of x's rows passes by, a tile at a time.
#include "core/cpu/float/blocks.h"

#if defined(__AVX2__)

enum {
  TILE_ROWS = 4, // by TILE_GROUPS: eight vectors of sums, which leave half the registers for the operands
  TILE_GROUPS = 2,
  PANEL_COLUMNS = TILE_GROUPS * GROUP,
  PANEL_BYTES = 22 << 10,     // of a 32 KB first-level cache; the rest is for the tile's rows of x
  BAND_BYTES = 256 << 10,     // of x, which stay in the second-level cache
  LEAST_BAND = 8 * TILE_ROWS, // rows, to repay unpacking
  BLOCK_COST = 8,             // cheap operations for one block of one row of x, with a panel
};

// A step multiplies four bytes of each lane: four codes of q4, or two of q8, whose sums would overflow 16 bits.
FUNCTION int steps_of(oa_quantization format) { return format == OA_Q8 ? LENGTH / 2 : LENGTH / 4; }

// For each block, a panel has TILE_GROUPS vectors for every step, and then as many of scales.
FUNCTION int vectors_per_block(oa_quantization format) { return (steps_of(format) + 1) * TILE_GROUPS; }

// Lane i of quads[j] gets the bytes [4 j, 4 j + 4) of the 16 at `offset` in row i.
FUNCTION void transpose_quads(__m256i *quads, const weight_group *group, int64_t offset) {
  __m256i two[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) two[i] = load_two(group, i, offset);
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
    quads[j + 4] = high_nibbles(quads[j]);
    quads[j] = low_nibbles(quads[j]);
  }
}

// Lane i of steps[j] gets the codes 2 j and 2 j + 1 of row i's block, in 16 bits each.
FUNCTION void transpose_q8(__m256i *steps, const weight_group *group, int64_t offset) {
  const __m256i middle_swapped =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
  __m256i quads[LENGTH / 4];
  transpose_quads(quads, group, offset + OA_BLOCK_SCALE_BYTES);
  transpose_quads(quads + HALF / 4, group, offset + OA_BLOCK_SCALE_BYTES + HALF);
#pragma GCC unroll 8
  for (int j = 0; j < LENGTH / 4; j++) { // with codes a b c d as a c b d, the low bytes are a b and the high ones c d
    quads[j] = _mm256_shuffle_epi8(quads[j], middle_swapped);
    steps[2 * j] = _mm256_srai_epi16(_mm256_slli_epi16(quads[j], 8), 8);
    steps[2 * j + 1] = _mm256_srai_epi16(quads[j], 8);
  }
}

// The processor's own prefetching does not follow so many short rows. Called for each offset of a row, this fetches
// the group that starts at `start`, in the order of memory.
FUNCTION void prefetch_group(oa_quantization format, const uint8_t *start, int64_t offset) {
#pragma GCC unroll 8
  for (int64_t line = 0; line < GROUP * oa_block_bytes(format); line += OA_CPU_ALIGNMENT) {
    __builtin_prefetch(start + GROUP * offset + line);
  }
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

// The blocks [first_block, end_block) of PANEL_COLUMNS rows of the weights, from row `column` on.
typedef struct {
  __m256i *vectors;
  int64_t column, first_block, end_block;
} panel;

FUNCTION void unpack(const quantized_job *job, const oa_quantization format, const panel *p) {
  for (int g = 0; g < TILE_GROUPS; g++) {
    weight_group group = group_from(job, format, p->column + g * GROUP, 1);
    const uint8_t *in_next_panel = group.row[0] + PANEL_COLUMNS * job->blocks * oa_block_bytes(format);
    __m256i *out = p->vectors + g;
    for (int64_t block = p->first_block; block < p->end_block; block++, out += vectors_per_block(format)) {
      int64_t offset = block * oa_block_bytes(format);
      prefetch_group(format, in_next_panel, offset);
      __m256i steps[LENGTH / 2];
      if (format == OA_Q8) {
        transpose_q8(steps, &group, offset);
      } else {
        transpose_q4(steps, &group, offset);
      }
#pragma GCC unroll 16
      for (int step = 0; step < steps_of(format); step++) out[step * TILE_GROUPS] = steps[step];
      out[steps_of(format) * TILE_GROUPS] = (__m256i)group_scales(&group, offset);
    }
  }
}

// The four bytes at `4 * step` of the codes, in every lane.
FUNCTION __m256i broadcast_step(const rounded_block *x, int step) {
  int32_t four;
  memcpy(&four, x->codes + sizeof four * step, sizeof four);
  return _mm256_set1_epi32(four);
}

FUNCTION __m256i add_step(oa_quantization format, bool is_first, __m256i sums, __m256i codes, __m256i values) {
  __m256i products = format == OA_Q8 ? _mm256_madd_epi16(codes, values) : _mm256_maddubs_epi16(codes, values);
  sums = is_first ? products : add_sums(format, sums, products);
  __asm__("" : "+x"(sums)); // or the compiler regroups the additions, and runs out of registers
  return sums;
}

// Adds one block of a panel times that of `rows` rows of x, which are `x_row` bytes apart.
FUNCTION void add_tile_block(const oa_quantization format, const int rows, group_floats totals[][TILE_GROUPS],
                             const __m256i *vectors, const uint8_t *x, int64_t x_row) {
  __m256i sums[TILE_ROWS][TILE_GROUPS] = {{{0}}};
#pragma GCC unroll 16
  for (int step = 0; step < steps_of(format); step++, vectors += TILE_GROUPS) {
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++) {
      __m256i values = broadcast_step((const rounded_block *)(x + i * x_row), step);
#pragma GCC unroll 2
      for (int g = 0; g < TILE_GROUPS; g++) sums[i][g] = add_step(format, step == 0, sums[i][g], vectors[g], values);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < rows; i++) {
#pragma GCC unroll 2
    for (int g = 0; g < TILE_GROUPS; g++) {
      group_integers whole = (group_integers)(format == OA_Q8 ? sums[i][g] : add_pairs(sums[i][g]));
      totals[i][g] =
          add_block(format, totals[i][g], whole, (group_floats)vectors[g], (const rounded_block *)(x + i * x_row));
    }
  }
}

// Goes on from the totals that the panels of earlier blocks have left in the result.
FUNCTION void multiply_tile(const quantized_job *job, const oa_quantization format, const panel *p, const int rows,
                            int64_t row) {
  const int64_t x_block = rounded_bytes(format == OA_Q8), x_row = job->blocks * x_block;
  group_floats totals[TILE_ROWS][TILE_GROUPS];
#pragma GCC unroll 8
  for (int i = 0; i < rows * TILE_GROUPS; i++) {
    int64_t column = p->column + i % TILE_GROUPS * GROUP;
    totals[i / TILE_GROUPS][i % TILE_GROUPS] =
        p->first_block > 0 ? load_group(job, row + i / TILE_GROUPS, column) : (group_floats){0};
  }
  const __m256i *vectors = p->vectors;
  for (int64_t block = p->first_block; block < p->end_block; block++, vectors += vectors_per_block(format)) {
    add_tile_block(format, rows, totals, vectors, job->x + row * x_row + block * x_block, x_row);
  }
#pragma GCC unroll 8
  for (int i = 0; i < rows * TILE_GROUPS; i++) {
    int64_t column = p->column + i % TILE_GROUPS * GROUP;
    store_group(job, row + i / TILE_GROUPS, column, totals[i / TILE_GROUPS][i % TILE_GROUPS]);
  }
}

// An item is one band of rows with the columns of one panel.
typedef struct {
  quantized_job product;
  int64_t band_rows, panels, panel_blocks;
} panels_job;

FUNCTION void multiply_item(const panels_job *all, const oa_quantization format, int64_t item, __m256i *scratch) {
  const quantized_job job = all->product;
  int64_t first_row = item / all->panels * all->band_rows, end_row = oa_min(first_row + all->band_rows, job.rows);
  for (int64_t block = 0, done = 0; block < job.blocks; block += all->panel_blocks) {
    if (!oa_cpu_affords(&done, (end_row - first_row) * all->panel_blocks * BLOCK_COST)) return;
    panel p = {scratch, item % all->panels * PANEL_COLUMNS, block, oa_min(block + all->panel_blocks, job.blocks)};
    unpack(&job, format, &p);
    int64_t row = first_row;
    for (; row + TILE_ROWS <= end_row; row += TILE_ROWS) multiply_tile(&job, format, &p, TILE_ROWS, row);
    for (; row < end_row; row++) multiply_tile(&job, format, &p, 1, row);
  }
}

static void multiply_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const panels_job *all = context;
  for (int64_t item = first; item < end; item++) {
    if (all->product.format == OA_Q8) {
      multiply_item(all, OA_Q8, item, scratch);
    } else {
      multiply_item(all, OA_Q4, item, scratch);
    }
  }
}

void VARIANT(oa_cpu_multiply_panels)(oa_cpu *cpu, const quantized_job *job) {
  int64_t most_band = oa_max(BAND_BYTES / (job->blocks * rounded_bytes(job->format == OA_Q8)), LEAST_BAND);
  panels_job all = {
      .product = *job,
      .band_rows = oa_round_up(oa_cpu_even_share(job->rows, most_band), TILE_ROWS),
      .panels = oa_divide_up(job->outputs, PANEL_COLUMNS),
      .panel_blocks =
          oa_cpu_even_share(job->blocks, PANEL_BYTES / (vectors_per_block(job->format) * (int)sizeof(__m256i))),
  };
  int64_t items = oa_divide_up(job->rows, all.band_rows) * all.panels;
  oa_cpu_for(cpu, items, oa_cpu_grain(all.band_rows * job->blocks * BLOCK_COST), PANEL_BYTES, multiply_items, &all);
}

#endif
