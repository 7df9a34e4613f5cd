// Running sums and products along the middle axis of [outer, length, inner].
//
// Each step waits for the one before, so many run side by side: a block of columns, or, where those are few, the
// columns of several outer positions. A tile has a row for each step.
#include "core/cpu/general/streams.h"

enum {
  COLUMNS = 256,    // the most that run side by side
  AMPLE_WIDTH = 32, // hides the delay of a step
  FEWEST_LANES = 4, // with fewer, each runs alone, in a register
};

// A long axis takes several passes, each over steps [first_step, end_step).
typedef struct {
  const oa_launch *launch;
  int64_t slabs, blocks; // an item has so many outer positions, or else one of so many blocks of columns
  int64_t first_step, end_step;
  wide *carried; // [outer, inner], from pass to pass, and within an item in its order; NULL if there is only one pass
} scan_job;

typedef struct {
  wide running[COLUMNS];
  real tile[TILE];
} workspace;

// Writes the result for `x`, and gives what runs on to the next.
FUNCTION wide scan_step(oa_scan_params params, wide before, real x, real *result) {
  wide after = params.product ? before * (wide)x : before + (wide)x;
  *result = (real)(params.exclusive ? before : after);
  return after;
}

// `to` may be `from`.
static void scan_tile(oa_scan_params params, wide *restrict running, real *to, const real *from, int64_t steps,
                      int64_t width) {
  const int64_t first = params.reverse ? (steps - 1) * width : 0, pitch = params.reverse ? -width : width;
  for (int64_t c = 0; width < FEWEST_LANES && c < width; c++) {
    wide alone = running[c];
#if defined(OA_COMPUTE_INTEGER) && defined(__AVX2__)
#pragma GCC unroll 4
#endif
    for (int64_t step = 0, at = first + c; step < steps; step++, at += pitch)
      alone = scan_step(params, alone, from[at], to + at);
    running[c] = alone;
  }
  for (int64_t step = 0, at = first; width >= FEWEST_LANES && step < steps; step++, at += pitch) {
    INDEPENDENT_ITERATIONS
    for (int64_t c = 0; c < width; c++) running[c] = scan_step(params, running[c], from[at + c], to + at + c);
  }
}

// The matrix's own elements if the sheet is one run of them, and otherwise the tile.
FUNCTION real *place_of(const oa_matrix *m, oa_sheet sheet, real *tile) {
  return m->dtype == REAL_DTYPE && sheet.runs == 1 && sheet.stride == 1 ? (real *)oa_data(m) + sheet.offset : tile;
}

static void scan_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const scan_job *job = context;
  const oa_scan_params params = *(const oa_scan_params *)job->launch->params.data;
  const oa_matrix *x = job->launch->inputs.items[0], *out = job->launch->outputs.items[0];
  workspace *work = scratch;
  const int64_t length = oa_size(x, 1), inner = oa_size(x, 2);
  for (int64_t item = first; item < end; item++) {
    const int64_t outer = item / job->blocks * job->slabs, slabs = oa_min(job->slabs, oa_size(x, 0) - outer);
    const int64_t column = item % job->blocks * COLUMNS, columns = oa_min(COLUMNS, inner - column);
    const int64_t width = slabs * columns, most_steps = TILE / width;
    wide *carried = job->carried ? job->carried + outer * inner + column : NULL;
    for (int64_t c = 0; c < width; c++) work->running[c] = carried && job->first_step ? carried[c] : params.product;
    for (int64_t done = job->first_step; done < job->end_step; done += most_steps) {
      const int64_t steps = oa_min(most_steps, job->end_step - done);
      const int64_t offset = (outer * length + (params.reverse ? length - steps - done : done)) * inner + column;
      const oa_sheet sheet = slabs > 1          ? (oa_sheet){offset, steps * inner, slabs, 1, length * inner}
                             : columns == inner ? (oa_sheet){offset, 1, steps * inner, 0, 1}
                                                : (oa_sheet){offset, steps, columns, inner, 1};
      real *from = place_of(x, sheet, work->tile), *to = place_of(out, sheet, work->tile);
      if (from == work->tile) VARIANT(oa_cpu_gather_sheet)(work->tile, x, sheet);
      scan_tile(params, work->running, to, from, steps, width);
      if (to == work->tile) VARIANT(oa_cpu_scatter_sheet)(out, sheet, work->tile, false);
    }
    if (carried) memcpy(carried, work->running, (size_t)width * sizeof(wide));
  }
}

void VARIANT(oa_cpu_scan)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  const int64_t outer = oa_size(x, 0), length = oa_size(x, 1), inner = oa_size(x, 2);
  scan_job job = {.launch = launch, .slabs = 1, .blocks = oa_divide_up(inner, COLUMNS)};
  // An integer sum takes a single cycle, so a long row of those gains nothing from company.
  const bool waits = oa_is_float(REAL_DTYPE) || inner > 1 || length < AMPLE_WIDTH;
  if (inner <= AMPLE_WIDTH / 2 && waits)
    job.slabs = oa_min(outer, oa_max(AMPLE_WIDTH, oa_min(COLUMNS, TILE / length)) / inner);
  const int64_t items = oa_divide_up(outer, job.slabs) * job.blocks;
  const int64_t cost = 4 * job.slabs * oa_min(inner, COLUMNS), steps = oa_min(length, MOST_WORK / cost);
  if (steps < length) job.carried = oa_cpu_shared_scratch(cpu, (size_t)(outer * inner) * sizeof(wide));
  for (; job.first_step < length; job.first_step = job.end_step) {
    job.end_step = oa_min(job.first_step + steps, length);
    oa_cpu_for(cpu, items, oa_cpu_grain(steps * cost), sizeof(workspace), scan_items, &job);
  }
}
