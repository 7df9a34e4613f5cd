// The forward pass of the Mamba-3 recurrence. ssm.h has the mathematics.
#include "core/cpu/float/ssm.h"

// Starts from the states that an earlier call left. Its last token has entered the state only with `current`, as the
// next token was not known, and now gets its second share: S += previous[0] v_last^T k_last.
static void resume(chunk *c, int64_t item, real *state) {
  const oa_ssm_params *sizes = &c->job->sizes;
  const real *const *initial = c->job->inputs + OA_SSM_OPERANDS;
  int64_t p = sizes->head_size, n = sizes->state_size, rank = sizes->rank;
  seek(c, 0);
  if (sizes->angles > 0) copy(c->theta, initial[OA_SSM_THETA] + item * sizes->angles, sizes->angles);
  copy(c->scaled, initial[OA_SSM_LAST_V] + item * rank * p, rank * p);
  row_scale(c->scaled, rank * p, c->job->inputs[OA_SSM_PREVIOUS][head_at(c, 0)]);
  multiply(c, state, p, rank, n, transposed(c->scaled, p), plain(initial[OA_SSM_LAST_KEY] + item * rank * n, n), 1,
           initial[OA_SSM_STATE] + item * p * n);
}

FUNCTION real *final_state(const chunk *c, oa_ssm_state which, int64_t item, int64_t elements) {
  return (real *)oa_cpu_output(c->job->launch, 1 + (int)which) + item * elements;
}

// Leaves what `resume` needs beside the state itself: theta, and the last token's keys and values.
static void suspend(const chunk *c, int64_t item) {
  int64_t angles = c->job->sizes.angles, rank = c->job->sizes.rank;
  int64_t keys = rank * c->job->sizes.state_size, values = rank * c->job->sizes.head_size;
  if (angles > 0) copy(final_state(c, OA_SSM_THETA, item, angles), c->theta, angles);
  copy(final_state(c, OA_SSM_LAST_KEY, item, keys), c->k + (c->tokens - 1) * keys, keys);
  copy(final_state(c, OA_SSM_LAST_V, item, values), c->v + (c->tokens - 1) * values, values);
}

// out [rows, P] = reads * (q S^T) + mixing v, for a state S or NULL for zeros. The second product goes in bands of
// `band` rows, each of which reads `mixing` and v only as far as its own last row.
static void find_output(const chunk *c, const real *state, int64_t band) {
  int64_t p = c->job->sizes.head_size;
  if (state) read_state(c, c->out, c->reads, c->q, state);
  for (int64_t first = 0; first < c->rows; first += band) {
    real *out = c->out + first * p;
    strided mixing = plain(c->mixing + first * c->rows, c->rows);
    multiply(c, out, band, first + band, p, mixing, plain(c->v, p), 1, state ? out : NULL);
  }
}

// One band for the whole chunk is fastest, but hides later tokens only by weights of 0, and 0 times NaN is NaN. So a
// result that is not finite is found again with a band for each token, which never reads a later one.
static void scan_head(chunk *c, int64_t item) {
  const scan_job *job = c->job;
  bool carried = job->inputs[OA_SSM_OPERANDS + OA_SSM_STATE] != NULL;
  real *state = carried ? final_state(c, OA_SSM_STATE, item, job->sizes.head_size * job->sizes.state_size) : c->states;
  if (carried) resume(c, item, state);
  for (int64_t index = 0; index < job->chunks; index++) {
    if (!affords_chunk(c)) return;
    const real *before = carried || index > 0 ? state : NULL;
    VARIANT(oa_cpu_ssm_load_chunk)(c, index);
    VARIANT(oa_cpu_ssm_find_mixing)(c);
    find_output(c, before, c->rows);
    if (c->tokens > 1 && !is_flawless(row_flaws(c->out, c->rows * job->sizes.head_size)))
      find_output(c, before, job->sizes.rank);
    scatter_values(c, oa_cpu_output(job->launch, 0), c->out);
    if (carried || index + 1 < job->chunks) VARIANT(oa_cpu_ssm_pass_state)(c, state, before, c->writes, c->v, c->k);
  }
  if (carried) suspend(c, item);
}

void VARIANT(oa_cpu_ssm)(oa_cpu *cpu, const oa_launch *launch) { VARIANT(oa_cpu_ssm_heads)(cpu, launch, scan_head); }
