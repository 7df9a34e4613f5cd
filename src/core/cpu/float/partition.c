// Checking indices, and a counting sort. Each makes a pass or two over a few bytes per row, which one thread does best.
#include <inttypes.h>

#include "core/cpu/real.h"
#include "core/kernels/routing.h"

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
} check_job;

static void check_offsets(oa_cpu *cpu, const int32_t *offsets, int64_t count, int64_t total) {
  if (offsets[0] != 0 || offsets[count - 1] != total) {
    oa_cpu_fault(cpu, "offsets must run from 0 to %" PRId64 ", got %d to %d", total, offsets[0], offsets[count - 1]);
  }
  OA_FOR_LONG(i, count - 1) {
    if (offsets[i + 1] < offsets[i])
      oa_cpu_fault(cpu, "offsets must not decrease, got %d after %d", offsets[i + 1], offsets[i]);
  }
}

// The only item is all of them.
static void check_all(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)first, (void)end, (void)scratch;
  const check_job *job = context;
  const oa_check_indices_params params = *(const oa_check_indices_params *)job->launch->params.data;
  const oa_dtype dtype = job->launch->inputs.items[0]->dtype;
  const void *indices = oa_cpu_input(job->launch, 0);
  int32_t *out = oa_cpu_output(job->launch, 0);
  int64_t count = oa_elements(job->launch->outputs.items[0]);
  int64_t lowest = params.from_end ? -params.limit : 0;
  OA_FOR_LONG(i, count) {
    int64_t index = oa_read_integer(indices, i, dtype);
    bool fits = index >= lowest && index < params.limit;
    if (!fits) oa_cpu_bad_index(job->cpu, params.noun, index, params.limit);
    out[i] = fits ? (int32_t)(index < 0 ? index + params.limit : index) : params.fallback;
  }
  if (params.offsets && oa_cpu_may_go_on()) check_offsets(job->cpu, out, count, params.limit - 1);
}

void VARIANT(oa_cpu_check_indices)(oa_cpu *cpu, const oa_launch *launch) {
  oa_cpu_for(cpu, 1, 1, 0, check_all, &(check_job){cpu, launch});
}

// The only item is all the keys.
static void sort_by_counting(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)first, (void)end, (void)scratch;
  const oa_launch *launch = context;
  const int32_t *keys = oa_cpu_input(launch, 0);
  int32_t *offsets = oa_cpu_output(launch, 0), *order = oa_cpu_output(launch, 1);
  int32_t *inverse = oa_cpu_output(launch, 2), *sorted = oa_cpu_output(launch, 3);
  int64_t count = oa_elements(launch->inputs.items[0]), groups = oa_elements(launch->outputs.items[0]) - 1;
  oa_cpu_clear(offsets, oa_bytes(launch->outputs.items[0]));
  if (!oa_cpu_may_go_on()) return;
  OA_FOR_LONG(i, count) inverse[i] = offsets[keys[i] + 1]++; // for now, the place within the group
  OA_FOR_LONG(group, groups) offsets[group + 1] += offsets[group];
  if (!oa_cpu_may_go_on()) return; // places that are unfinished could lie anywhere
  OA_FOR_LONG(i, count) {
    inverse[i] += offsets[keys[i]];
    order[inverse[i]] = (int32_t)i;
    sorted[inverse[i]] = keys[i];
  }
}

void VARIANT(oa_cpu_partition)(oa_cpu *cpu, const oa_launch *launch) {
  oa_cpu_for(cpu, 1, 1, 0, sort_by_counting, launch);
}
