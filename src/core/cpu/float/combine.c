// Weighted sums of the rows that a map names, which move tokens to their experts and back:
//
//   out[t, :] = the sum over k of gate[t, k] rows[map[t, k], :]
//
// The pair (t, k) is a slot.
#include "core/cpu/rows.h"

enum { ROW_COST = 16 }; // cheap operations to find a row, beside those on its elements

static void combine_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const real *rows = oa_cpu_input(launch, 0), *gate = oa_cpu_input(launch, 2);
  const int32_t *map = oa_cpu_input(launch, 1);
  int64_t width = oa_size(launch->outputs.items[0], 1), choices = oa_size(launch->inputs.items[1], 1);
  real *restrict out = (real *)oa_cpu_output(launch, 0) + first * width;
  if (choices == 0) oa_cpu_clear(out, (size_t)((end - first) * width) * sizeof(real));
  for (int64_t t = first, slot = first * choices, done = 0; t < end; t++, out += width) {
    for (int64_t k = 0; k < choices; k++, slot++) {
      if (!oa_cpu_affords(&done, width + ROW_COST)) return;
      const real *row = rows + map[slot] * width;
      real weight = gate ? gate[slot] : 1;
      if (k == 0) {
        FOR_LONG_ROW(width, store_part(out + i, weight * load_part(row + i, count), count));
      } else {
        FOR_LONG_ROW(width, store_part(out + i, load_part(out + i, count) + weight * load_part(row + i, count), count));
      }
    }
  }
}

void VARIANT(oa_cpu_combine)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  int64_t cost = oa_size(launch->inputs.items[1], 1) * (oa_size(out, 1) + ROW_COST);
  oa_cpu_for(cpu, oa_size(out, 0), oa_cpu_grain(cost), 0, combine_rows, launch);
}

// dgate[t, k] = dy[t, :] . rows[map[t, k], :], and drows[r, :] = gate[t, k] dy[t, :] for the slot that names row r.
// Item i is slot i of dgate and row i of drows, so each is written once even if the two maps disagree.
static void differentiate_slots(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const real *dy = oa_cpu_input(launch, 0), *rows = oa_cpu_input(launch, 1), *gate = oa_cpu_input(launch, 2);
  const int32_t *map = oa_cpu_input(launch, 3), *slots = oa_cpu_input(launch, 4);
  int64_t width = oa_size(launch->inputs.items[0], 1);
  int32_t choices = (int32_t)oa_size(launch->outputs.items[0], 1);
  real *dgate = oa_cpu_output(launch, 0), *restrict drow = (real *)oa_cpu_output(launch, 1) + first * width;
  for (int32_t slot = (int32_t)first; slot < end; slot++, drow += width) {
    dgate[slot] = R(row_dot(dy + slot / choices * width, rows + map[slot] * width, width));
    const real *source = dy + slots[slot] / choices * width;
    real weight = gate[slots[slot]];
    FOR_LONG_ROW(width, store_part(drow + i, weight * load_part(source + i, count), count));
  }
}

void VARIANT(oa_cpu_combine_backward)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *drows = launch->outputs.items[1];
  oa_cpu_for(cpu, oa_size(drows, 0), oa_cpu_grain(2 * (oa_size(drows, 1) + ROW_COST)), 0, differentiate_slots, launch);
}
