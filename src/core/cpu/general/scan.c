// Running sums and products along the middle axis of [outer, length, inner].
#include "core/cpu/general/tiles.h"

enum { COLUMNS = 256 }; // that run side by side; with an inner size of 1, a tile runs along the axis instead

// A long axis takes several passes, each over steps [first_step, end_step).
typedef struct {
  const oa_launch *launch;
  int64_t first_step, end_step;
  wide *carried; // [outer, inner], from pass to pass; NULL if there is only one
} scan_job;

typedef struct {
  wide running[COLUMNS];
  real tile[TILE];
} workspace;

// Replaces an element by its result, and gives what runs on to the next.
FUNCTION wide scan_step(oa_scan_params params, wide before, real *x) {
  wide after = params.product ? before * (wide)*x : before + (wide)*x;
  *x = (real)(params.exclusive ? before : after);
  return after;
}

// An item is one block of columns of one outer position.
static void scan_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const scan_job *job = context;
  const oa_launch *launch = job->launch;
  const oa_scan_params params = *(const oa_scan_params *)launch->params.data;
  const oa_matrix *x = launch->inputs.items[0], *out = launch->outputs.items[0];
  workspace *work = scratch;
  int64_t length = oa_size(x, 1), inner = oa_size(x, 2), blocks = oa_divide_up(inner, COLUMNS);
  for (int64_t item = first; item < end; item++) {
    int64_t column = item % blocks * COLUMNS, columns = oa_min(COLUMNS, inner - column);
    wide *carried = job->carried ? job->carried + item / blocks * inner + column : NULL;
    for (int64_t c = 0; c < columns; c++) work->running[c] = carried && job->first_step ? carried[c] : params.product;
    for (int64_t done = job->first_step, steps; done < job->end_step; done += steps) {
      steps = inner == 1 ? oa_min(TILE, job->end_step - done) : 1;
      int64_t offset = (item / blocks * length + (params.reverse ? length - 1 - done : done)) * inner + column;
      int64_t stride = inner == 1 && params.reverse ? -1 : 1;
      VARIANT(oa_cpu_load)(work->tile, x, offset, stride, steps * columns);
      if (inner == 1) {
        wide running = work->running[0];
        for (int64_t i = 0; i < steps; i++) running = scan_step(params, running, work->tile + i);
        work->running[0] = running;
      } else {
        for (int64_t c = 0; c < columns; c++) work->running[c] = scan_step(params, work->running[c], work->tile + c);
      }
      VARIANT(oa_cpu_store)(out, offset, stride, work->tile, steps * columns, false);
    }
    if (carried) memcpy(carried, work->running, (size_t)columns * sizeof(wide));
  }
}

void VARIANT(oa_cpu_scan)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t length = oa_size(x, 1), inner = oa_size(x, 2), items = oa_size(x, 0) * oa_divide_up(inner, COLUMNS);
  int64_t cost = inner == 1 ? 4 : 4 * oa_min(inner, COLUMNS) + 32, steps = oa_min(length, MOST_WORK / cost);
  scan_job job = {.launch = launch};
  if (steps < length) job.carried = oa_cpu_shared_scratch(cpu, (size_t)(oa_size(x, 0) * inner) * sizeof(wide));
  for (; job.first_step < length; job.first_step = job.end_step) {
    job.end_step = oa_min(job.first_step + steps, length);
    oa_cpu_for(cpu, items, oa_cpu_grain(steps * cost), sizeof(workspace), scan_items, &job);
  }
}
