// The backward pass of the Mamba-3 recurrence. In the letters of ssm.h, a chunk gets dout and dS', and gives
//   dv      = mixing^T dout + writes * (k dS'^T)
//   dmixing = dout v^T, and dscores = dmixing * weights
//   dq      = dscores k + reads * (dout S)
//   dk      = dscores^T q + writes * (v dS')
//   dS      = reads[last] dS' + (reads * dout)^T q
// The gradients of the decays, the two weights of a token and the angles follow from these.
#include "core/cpu/float/ssm.h"

FUNCTION real *gradient_of(const chunk *c, oa_ssm_operand operand) { return oa_cpu_output(c->job->launch, operand); }

// The gradient of `own`, the queries or the keys, as far as it comes through a state: factors * (values state).
// A factor's own gradient is the dot product of its row of (values state) and of `own`. `dfactors` receives that times
// `scales`. A NULL state is zeros, and leaves `gradient` unwritten.
static void through_state(const chunk *c, real *gradient, const real *own, const real *values, const real *state,
                          const real *factors, real *dfactors, const real *scales) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size;
  if (!state) {
    clear(dfactors, c->rows);
    return;
  }
  multiply(c, gradient, c->rows, p, n, plain(values, p), plain(state, n), 0, NULL);
  for (int64_t i = 0; i < c->rows; i++) dfactors[i] = scales[i] * R(row_dot(gradient + i * n, own + i * n, n));
  scale_rows(c, gradient, gradient, factors, n);
}

// The gradients of adt, `current`, `previous` and the skip, while `dscores` still holds dmixing.
//
// Call a path one term of the loss: from a row or S, to a row or S'. It has the factor alpha[t] if it starts before
// token t and ends at t or later. As alpha = e^adt, the gradient of adt[t] is just the sum of those paths. Going from
// the last token to the first, two running sums hold them:
//   dinflows[j]  the paths from row j to token t or beyond, without their factor inflows[j];
//   crossing     the paths from S to token t or beyond. It starts as the one from S to S'.
// When the walk reaches a row's own token, dinflows[j] has become the whole gradient of its inflow.
static void differentiate_weights(const chunk *c, real crossing) {
  const int64_t rank = c->job->sizes.rank, rows = c->rows;
  const real *inflows = c->inflows;
  real *dinflows = c->dinflows, *dadt = gradient_of(c, OA_SSM_ADT), *dskip = gradient_of(c, OA_SSM_SKIP);
  real *dcurrent = gradient_of(c, OA_SSM_CURRENT), *dprevious = gradient_of(c, OA_SSM_PREVIOUS);
  for (int64_t t = c->tokens - 1, done = 0; t >= 0; t--) {
    const int64_t first = t * rank, end = first + rank, place = head_at(c, t);
    const real *decays = c->decays + t * rows;
    real dinflow = 0, within_token = 0, trace = 0;
    for (int64_t row = first; row < end && oa_cpu_affords(&done, rows); row++) {
      const real *scores = c->scores + row * rows, *dmixing = c->dscores + row * rows;
      dinflow += dinflows[row];
      FOR_VECTORS(rows, {
        vector dweights = load_part(dmixing + i, count) * load_part(scores + i, count);
        store(dinflows + i, load_part(dinflows + i, count) + dweights * load_part(decays + i, count));
      });
      for (int64_t j = first; j < end; j++) {
        within_token += dmixing[j] * scores[j];
        KEEP_LOOP;
      }
      crossing += c->dreads[row];
      trace += dmixing[row];
    }
    vector from_rows = {0};
    FOR_VECTORS(first, from_rows += keep_part(load(dinflows + i) * load(inflows + i), count, 0));
    dadt[place] = crossing + sum_of_lanes(from_rows);
    dcurrent[place] = within_token + dinflow;
    if (c->start + t + 1 < c->job->sizes.length) dprevious[head_at(c, t + 1)] = dinflow;
    if (dskip) dskip[place] = trace;
  }
}

// Turns dq and dk back, which makes them the gradients of c and b, and finds those of the angles and dt.
//
// A small turn moves a pair (even, odd) along (-odd, even), so its angle gets even dodd - odd deven. A token's
// angle dt moves theta from that token on, so its gradient, `dtheta`, is the sum of these over it and all later tokens.
static void differentiate_rotation(const chunk *c) {
  const int64_t angles = c->job->sizes.angles, rank = c->job->sizes.rank, width = c->job->sizes.state_size;
  real *dtheta = c->dtheta, *dangles = gradient_of(c, OA_SSM_ANGLE), *ddt = gradient_of(c, OA_SSM_DT);
  real *all_dc = gradient_of(c, OA_SSM_C), *all_db = gradient_of(c, OA_SSM_B);
  for (int64_t t = c->tokens - 1; t >= 0; t--) {
    const rotation by = rotation_at(c, t);
    const int64_t place = head_at(c, t), token = token_at(c, t);
    for (int64_t r = 0; r < rank; r++) {
      const int64_t at = (t * rank + r) * width;
      const real *q = c->q + at, *k = c->k + at, *dq = c->dq + at, *dk = c->dk + at;
      real *dc = all_dc + (place * rank + r) * width, *db = all_db + (place * rank + r) * width;
      FOR_VECTORS(width, {
        vector dquery = load_part(dq + i, count), dkey = load_part(dk + i, count);
        if (i < by.turned) {
          vector crossed = load_part(q + i, count) * swap_pairs(dquery) + load_part(k + i, count) * swap_pairs(dkey);
          store(dtheta + i, load(dtheta + i) + (crossed - swap_pairs(crossed)));
        }
        store_part(dc + i, rotate(by, dquery, i, -1), count);
        store_part(db + i, rotate(by, dkey, i, -1), count);
      });
    }
    const real *angle = c->job->inputs[OA_SSM_ANGLE], dt = c->job->inputs[OA_SSM_DT][place];
    vector to_dt = {0};
    FOR_VECTORS(angles, {
      vector gradient = keep_part(even_lanes(load(dtheta + 2 * i), load(dtheta + 2 * i + LANES)), count, 0);
      store_part(dangles + place * angles + i, gradient * dt, count);
      to_dt += gradient * load_part(angle + token * angles + i, count);
    });
    ddt[place] = sum_of_lanes(to_dt);
  }
}

// The formulas at the top, but for dS. `state` is S and `dstate` is dS'; NULL is zeros.
static void differentiate_chunk(const chunk *c, const real *state, const real *dstate) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size, rows = c->rows;
  gather_values(c, c->dout, c->job->inputs[OA_SSM_OPERANDS]);
  VARIANT(oa_cpu_ssm_find_mixing)(c);

  if (dstate) read_state(c, c->dv, c->writes, c->k, dstate);
  multiply(c, c->dv, rows, rows, p, transposed(c->mixing, rows), plain(c->dout, p), 1, dstate ? c->dv : NULL);
  scatter_values(c, gradient_of(c, OA_SSM_V), c->dv);

  through_state(c, c->dq, c->q, c->dout, state, c->reads, c->dreads, c->reads);
  through_state(c, c->dk, c->k, c->v, dstate, c->writes, c->dinflows, c->carries);
  multiply(c, c->dscores, rows, p, rows, plain(c->dout, p), transposed(c->v, p), 0, NULL);
  differentiate_weights(c, state && dstate ? c->reads[rows - 1] * R(row_dot(state, dstate, p * n)) : 0);

  VARIANT(oa_cpu_ssm_apply_weights)(c, c->dscores, c->dscores);
  multiply(c, c->dq, rows, rows, n, plain(c->dscores, rows), plain(c->k, n), 1, state ? c->dq : NULL);
  multiply(c, c->dk, rows, rows, n, transposed(c->dscores, rows), plain(c->q, n), 1, dstate ? c->dk : NULL);
  differentiate_rotation(c);
}

// The forward pass saved only its operands. So a first walk finds the state after each chunk and the angles before it,
// and a second goes back from the last chunk, which is then still loaded.
static void differentiate_head(chunk *c, int64_t item) {
  (void)item;
  int64_t last = c->job->chunks - 1, angles = c->job->sizes.angles;
  int64_t elements = c->job->sizes.head_size * c->job->sizes.state_size;
  for (int64_t index = 0; index <= last; index++) {
    if (!affords_chunk(c)) return;
    real *after = c->states + index * elements, *before = index > 0 ? after - elements : NULL;
    copy(c->thetas + index * angles, c->theta, angles);
    VARIANT(oa_cpu_ssm_load_chunk)(c, index);
    if (index < last) VARIANT(oa_cpu_ssm_pass_state)(c, after, before, c->writes, c->v, c->k);
  }
  clear(c->dtheta, 2 * oa_round_up(angles, LANES));
  for (int64_t index = last; index >= 0; index--) {
    if (!affords_chunk(c)) return;
    const real *dstate = index < last ? c->dstate : NULL;
    copy(c->theta, c->thetas + index * angles, angles);
    if (index < last) VARIANT(oa_cpu_ssm_load_chunk)(c, index);
    differentiate_chunk(c, index > 0 ? c->states + (index - 1) * elements : NULL, dstate);
    if (index > 0) VARIANT(oa_cpu_ssm_pass_state)(c, c->dstate, dstate, c->reads, c->dout, c->q);
  }
  gradient_of(c, OA_SSM_PREVIOUS)[head_at(c, 0)] = 0; // no token comes before the first
}

void VARIANT(oa_cpu_ssm_backward)(oa_cpu *cpu, const oa_launch *launch) {
  VARIANT(oa_cpu_ssm_heads)(cpu, launch, differentiate_head);
}
