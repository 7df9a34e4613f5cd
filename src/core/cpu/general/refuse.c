// Turns a mask of bad elements into an error.
#include <inttypes.h>

#include "core/cpu/general/tiles.h"

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
} refuse_job;

static void search_range(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const refuse_job *job = context;
  const oa_matrix *x = job->launch->inputs.items[0];
  const char *suspects = oa_data(job->launch->outputs.items[0]), *found = memchr(suspects + first, 1, end - first);
  if (!found) return;
  const oa_refuse_params *params = job->launch->params.data;
  if (x->dtype == OA_BOOL) { // the suspects again, for a complaint without a value
    oa_cpu_fault(job->cpu, "%s", params->complaint);
    return;
  }
  int64_t position = found - suspects;
  oa_cpu_fault(job->cpu, "%s: element %" PRId64 " is %g", params->complaint, position,
               oa_read_float(oa_data(x), position, x->dtype));
}

void VARIANT(oa_cpu_refuse)(oa_cpu *cpu, const oa_launch *launch) {
  oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]), MOST_WORK, 0, search_range, &(refuse_job){cpu, launch});
}
