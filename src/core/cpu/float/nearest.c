// The nearest code to each point. A vector's lanes hold different points, so no comparison crosses lanes.
#include "core/cpu/float/multiply.h"

// A register tile is POINT_VECTORS vectors of points by TILE_CODES codes.
enum { POINT_VECTORS = 2, POINTS = POINT_VECTORS * LANES, TILE_CODES = 4 };

typedef struct {
  vector distance[POINT_VECTORS];
  vector_bits code[POINT_VECTORS];
} best_so_far;

// `points` is [width, POINTS]; the codes are numbered from `first`.
FUNCTION void try_codes(best_so_far *best, const real *points, const real *codes, int64_t width, int64_t first,
                        const int count) {
  vector sums[TILE_CODES][POINT_VECTORS] = {{{0}}};
  for (int64_t i = 0; i < width; i++) {
#pragma GCC unroll 4
    for (int c = 0; c < count; c++) {
#pragma GCC unroll 2
      for (int v = 0; v < POINT_VECTORS; v++) {
        vector difference = load(points + i * POINTS + v * LANES) - codes[(first + c) * width + i];
        sums[c][v] += difference * difference;
      }
    }
  }
#pragma GCC unroll 4
  for (int c = 0; c < count; c++) {
#pragma GCC unroll 2
    for (int v = 0; v < POINT_VECTORS; v++) {
      vector_bits nearer = sums[c][v] < best->distance[v];
      best->distance[v] = choose(nearer, sums[c][v], best->distance[v]);
      best->code[v] = choose_bits(nearer, (real_bits)(first + c) - (vector_bits){0}, best->code[v]);
    }
  }
}

// An item is POINTS points.
static void search_codes(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const real *codes = oa_cpu_input(launch, 1);
  int64_t total = oa_size(launch->inputs.items[0], 0), width = oa_size(launch->inputs.items[0], 1);
  int64_t code_count = oa_size(launch->inputs.items[1], 0);
  strided columns = {oa_cpu_input(launch, 0), 1, width};
  int32_t *out = oa_cpu_output(launch, 0);
  for (int64_t start = first * POINTS; start < end * POINTS; start += POINTS) {
    int64_t count = oa_min(POINTS, total - start), code = 0;
    if (count < POINTS) memset(scratch, 0, (size_t)width * sizeof(real[POINTS]));
    VARIANT(oa_cpu_pack)(scratch, POINTS, strided_from(columns, 0, start), width, count);
    best_so_far best = {0};
    for (int v = 0; v < POINT_VECTORS; v++) best.distance[v] = splat(INFINITY);
    for (; code + TILE_CODES <= code_count; code += TILE_CODES)
      try_codes(&best, scratch, codes, width, code, TILE_CODES);
    for (; code < code_count; code++) try_codes(&best, scratch, codes, width, code, 1);
    for (int64_t i = 0; i < count; i++) out[start + i] = (int32_t)best.code[i / LANES][i % LANES];
  }
}

void VARIANT(oa_cpu_nearest)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *points = launch->inputs.items[0];
  oa_cpu_for(cpu, oa_divide_up(oa_size(points, 0), POINTS), oa_cpu_grain(4 * oa_elements(launch->inputs.items[1])),
             (size_t)oa_size(points, 1) * sizeof(real[POINTS]), search_codes, launch);
}
