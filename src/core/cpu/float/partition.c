// Checking indices, and a counting sort. Each makes a pass or two over a few bytes per row, which one thread does best.
#include <inttypes.h>

#include "core/cpu/real.h"
#include "core/kernels/routing.h"

static void check_offsets(oa_cpu *cpu, const int32_t *offsets, int64_t count, int64_t total) {
  if (offsets[0] != 0 || offsets[count - 1] != total) {
    oa_cpu_fault(cpu, "offsets must run from 0 to %" PRId64 ", got %d to %d", total, offsets[0], offsets[count - 1]);
  }
  for (int64_t i = 1; i < count; i++) {
    if (offsets[i] < offsets[i - 1])
      oa_cpu_fault(cpu, "offsets must not decrease, got %d after %d", offsets[i], offsets[i - 1]);
  }
}

void VARIANT(oa_cpu_check_indices)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_check_indices_params params = *(const oa_check_indices_params *)launch->params.data;
  const oa_dtype dtype = launch->inputs.items[0]->dtype;
  const void *indices = oa_cpu_input(launch, 0);
  int32_t *out = oa_cpu_output(launch, 0);
  int64_t count = oa_elements(launch->outputs.items[0]);
  for (int64_t i = 0; i < count; i++) {
    int64_t index = oa_read_integer(indices, i, dtype);
    bool fits = index >= 0 && index < params.limit;
    if (!fits) oa_cpu_bad_index(cpu, params.noun, index, params.limit);
    out[i] = fits ? (int32_t)index : 0;
  }
  if (params.offsets) check_offsets(cpu, out, count, params.limit - 1);
}

void VARIANT(oa_cpu_partition)(oa_cpu *cpu, const oa_launch *launch) {
  (void)cpu;
  const int32_t *keys = oa_cpu_input(launch, 0);
  int32_t *offsets = oa_cpu_output(launch, 0), *order = oa_cpu_output(launch, 1);
  int32_t *inverse = oa_cpu_output(launch, 2), *sorted = oa_cpu_output(launch, 3);
  int64_t count = oa_elements(launch->inputs.items[0]), groups = oa_elements(launch->outputs.items[0]) - 1;
  memset(offsets, 0, oa_bytes(launch->outputs.items[0]));
  for (int64_t i = 0; i < count; i++) inverse[i] = offsets[keys[i] + 1]++; // for now, the place within the group
  for (int64_t group = 0; group < groups; group++) offsets[group + 1] += offsets[group];
  for (int64_t i = 0; i < count; i++) {
    inverse[i] += offsets[keys[i]];
    order[inverse[i]] = (int32_t)i;
    sorted[inverse[i]] = keys[i];
  }
}
