// Running sums and products along the middle axis of [outer, length, inner].
#include "core/cpu/general/tiles.h"

enum { COLUMNS = 256 };

typedef struct {
  wide running[COLUMNS];
  real tile[TILE];
} workspace;

// The tile holds `steps` rows of `columns`, in scanning order.
FUNCTION void scan_tile(const oa_scan_params *params, workspace *work, int64_t steps, int64_t columns) {
  for (real *row = work->tile; row < work->tile + steps * columns; row += columns) {
    for (int64_t c = 0; c < columns; c++) {
      wide before = work->running[c];
      work->running[c] = params->product ? before * (wide)row[c] : before + (wide)row[c];
      row[c] = (real)(params->exclusive ? before : work->running[c]);
    }
  }
}

// An item is one block of columns of one outer position.
static void scan_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const oa_scan_params *params = launch->params.data;
  const oa_matrix *x = launch->inputs.items[0], *out = launch->outputs.items[0];
  workspace *work = scratch;
  int64_t length = oa_size(x, 1), inner = oa_size(x, 2), blocks = oa_divide_up(inner, COLUMNS);
  for (int64_t item = first; item < end; item++) {
    int64_t column = item % blocks * COLUMNS, columns = oa_min(COLUMNS, inner - column);
    for (int64_t c = 0; c < columns; c++) work->running[c] = params->product;
    for (int64_t done = 0, steps; done < length; done += steps) {
      steps = inner == 1 ? oa_min(TILE, length - done) : 1;
      int64_t offset = (item / blocks * length + (params->reverse ? length - 1 - done : done)) * inner + column;
      int64_t stride = inner == 1 && params->reverse ? -1 : 1;
      VARIANT(oa_cpu_load)(work->tile, x, offset, stride, steps * columns);
      if (inner == 1) {
        scan_tile(params, work, steps, 1);
      } else {
        scan_tile(params, work, 1, columns);
      }
      VARIANT(oa_cpu_store)(out, offset, stride, work->tile, steps * columns, false);
    }
  }
}

void VARIANT(oa_cpu_scan)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t items = oa_size(x, 0) * oa_divide_up(oa_size(x, 2), COLUMNS);
  oa_cpu_for(cpu, items, oa_cpu_grain(4 * oa_elements(x) / items), sizeof(workspace), scan_items, launch);
}
