// The Mamba-3 recurrence in chunks. With S [P, N] the state before a chunk, and a row per token and rank:
//   out = mixing v + reads * (q S^T), where mixing = (q k^T) * weights + skip I
//   S'  = reads[last] S + (writes * v)^T k
// Every weight is a running product of decays, so nothing is divided by one. An item is one head of one sequence.
#include "core/kernels/ssm.h"

#include "core/cpu/float/multiply.h"
#include "core/cpu/rows.h"
#include "core/kernels/ssm_functions.h"

typedef struct {
  const oa_launch *launch;
  oa_ssm_params sizes;
  int64_t most_tokens, chunks;
  bool backward;
  const real *inputs[OA_SSM_OPERANDS + OA_SSM_STATES];
} scan_job;

// One thread's place in the job, and its buffers.
typedef struct {
  const scan_job *job;
  int64_t batch, head, start, tokens, rows;
  int64_t done; // for `oa_cpu_affords`
  real *multiply;
  real *theta;               // [A], after the last token whose sines were taken
  real *cosines, *sines;     // [tokens, A]
  real *q, *k;               // [rows, N]
  real *v, *out, *scaled;    // [rows, P]
  real *decays, *weights;    // [tokens, rows]: from an earlier row to a token; what the token takes from a row
  real *inflows;             // [rows]: the weight with which later tokens see a row, before any decay
  real *reads, *carries;     // [rows]: the decay from the state to a row, and from a row to the chunk's end
  real *writes;              // [rows]: inflows * carries
  real *scores, *mixing;     // [rows, rows]
  real *states;              // [P, N] each: one, or for the backward pass one per chunk
  real *thetas;              // [chunks, A]; from here on for the backward pass alone
  real *dstate, *dtheta;     // [P, N] and [A], from all later tokens
  real *dq, *dk, *dv, *dout; // like q, k, v and out
  real *dscores;             // [rows, rows]
  real *dreads, *dinflows;   // [rows]; the first is times `reads`
} chunk;

static scan_job job_for(const oa_launch *launch) {
  scan_job job = {.launch = launch, .sizes = *(const oa_ssm_params *)launch->params.data};
  job.most_tokens = oa_ssm_chunk_tokens(&job.sizes);
  job.chunks = oa_divide_up(job.sizes.length, job.most_tokens);
  job.backward = launch->kernel == oa_kernel_ssm_backward;
  for (int i = 0; i < launch->inputs.count; i++) job.inputs[i] = oa_cpu_input(launch, i);
  return job;
}

// Points the buffers into `scratch`, unless that is NULL, and returns the bytes that they take.
static size_t lay_out(chunk *c, real *scratch) {
  const scan_job *job = c->job;
  int64_t tokens = job->most_tokens, rows = tokens * job->sizes.rank, angles = job->sizes.angles;
  int64_t keys = rows * job->sizes.state_size, values = rows * job->sizes.head_size;
  int64_t state = job->sizes.head_size * job->sizes.state_size, used = 0;
  const struct {
    real **buffers[5];
    int64_t elements;
    bool needed;
  } plan[] = {
      {{&c->multiply}, MULTIPLY_SCRATCH, true},
      {{&c->theta, &c->dtheta}, angles, true},
      {{&c->cosines, &c->sines}, tokens * angles, true},
      {{&c->q, &c->k, &c->dq, &c->dk}, keys, true},
      {{&c->v, &c->out, &c->scaled, &c->dv, &c->dout}, values, true},
      {{&c->decays, &c->weights, &c->scores, &c->mixing, &c->dscores}, rows * rows, true},
      {{&c->inflows, &c->reads, &c->carries, &c->writes}, rows, true},
      {{&c->dreads, &c->dinflows}, rows, job->backward},
      {{&c->dstate}, state, job->backward},
      {{&c->thetas}, job->chunks * angles, job->backward},
      {{&c->states}, (job->backward ? job->chunks : 1) * state, true},
  };
  for (int i = 0; i < OA_COUNT(plan); i++) {
    for (int j = 0; plan[i].needed && j < OA_COUNT(plan[i].buffers) && plan[i].buffers[j]; j++) {
      if (scratch) *plan[i].buffers[j] = scratch + used;
      used += oa_round_up(plan[i].elements, LANES);
    }
  }
  return (size_t)used * sizeof(real);
}

FUNCTION void seek(chunk *c, int64_t index) {
  c->start = index * c->job->most_tokens;
  c->tokens = oa_min(c->job->most_tokens, c->job->sizes.length - c->start);
  c->rows = c->tokens * c->job->sizes.rank;
}

// Whether the task may go on to another chunk.
FUNCTION bool affords_chunk(chunk *c) {
  const oa_ssm_params *sizes = &c->job->sizes;
  int64_t rows = c->job->most_tokens * sizes->rank;
  return oa_cpu_affords(&c->done, rows * (sizes->head_size / 8 + 4) * (sizes->state_size + rows) / 8);
}

// The place of one of the chunk's tokens in [B, L], and in [B, L, H].
FUNCTION int64_t token_at(const chunk *c, int64_t t) { return c->batch * c->job->sizes.length + c->start + t; }
FUNCTION int64_t head_at(const chunk *c, int64_t t) { return token_at(c, t) * c->job->sizes.heads + c->head; }

FUNCTION void copy(real *to, const real *from, int64_t count) { memcpy(to, from, (size_t)count * sizeof(real)); }
FUNCTION void clear(real *x, int64_t count) { memset(x, 0, (size_t)count * sizeof(real)); }

// The chunk's rows out of, and into, a matrix [B, L, H, R, width].
static void gather_rows(const chunk *c, real *rows, const real *matrix, int64_t width) {
  int64_t run = c->job->sizes.rank * width;
  strided from = {matrix + head_at(c, 0) * run, c->job->sizes.heads * run, 1};
  VARIANT(oa_cpu_pack)(rows, run, from, c->tokens, run);
}

static void scatter_rows(const chunk *c, real *matrix, const real *rows, int64_t width) {
  int64_t run = c->job->sizes.rank * width;
  VARIANT(oa_cpu_pack)
  (matrix + head_at(c, 0) * run, c->job->sizes.heads * run, (strided){rows, run, 1}, c->tokens, run);
}

static void scale_rows(const chunk *c, real *to, const real *from, const real *factors, int64_t width) {
  for (int64_t i = 0; i < c->rows; i++) {
    real factor = factors[i];
    INDEPENDENT_ITERATIONS
    for (int64_t j = i * width; j < (i + 1) * width; j++) to[j] = from[j] * factor;
  }
}

FUNCTION strided plain(const real *x, int64_t width) { return (strided){x, width, 1}; }
FUNCTION strided transposed(const real *x, int64_t width) { return (strided){x, 1, width}; }

// out [m, n] = a [m, k] b [k, n] + beta * addend, for a dense addend or NULL.
static void multiply(const chunk *c, real *out, int64_t m, int64_t k, int64_t n, strided a, strided b, real beta,
                     const real *addend) {
  block_product p = {m, n, k, a, b, plain(addend, n), out, n, 1, beta};
  if (suits_dot_products(&p)) {
    VARIANT(oa_cpu_multiply_by_dots)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, c->multiply);
  }
}

// Takes `theta` to the chunk's end.
static void advance_angles(const chunk *c) {
  int64_t angles = c->job->sizes.angles;
  real *restrict theta = c->theta, *restrict sines = c->sines, *restrict cosines = c->cosines;
  for (int64_t t = 0; angles > 0 && t < c->tokens; t++) {
    const real *angle = c->job->inputs[OA_SSM_ANGLE] + token_at(c, t) * angles;
    real dt = c->job->inputs[OA_SSM_DT][head_at(c, t)];
    INDEPENDENT_ITERATIONS
    for (int64_t a = 0; a < angles; a++) sines[t * angles + a] = theta[a] = wrap_angle(theta[a] + angle[a] * dt);
  }
  for (int64_t i = 0; i < c->tokens * angles; i++) {
    cosines[i] = wrapped_cos(sines[i]);
    sines[i] = wrapped_sin(sines[i]);
  }
}

// Turns a row by the angles of token `t`, or with a `direction` of -1 back.
FUNCTION void rotate(const chunk *c, real *row, int64_t t, real direction) {
  int64_t angles = c->job->sizes.angles;
  const real *cosines = c->cosines + t * angles, *sines = c->sines + t * angles;
  INDEPENDENT_ITERATIONS
  for (int64_t a = 0; a < angles; a++) {
    real even = row[2 * a], odd = row[2 * a + 1], sine = direction * sines[a];
    row[2 * a] = even * cosines[a] - odd * sine;
    row[2 * a + 1] = even * sine + odd * cosines[a];
  }
}

// Queries from c, or keys from b.
static void load_rotated(const chunk *c, real *row, oa_ssm_operand operand, oa_ssm_operand bias_operand) {
  const oa_ssm_params *sizes = &c->job->sizes;
  int64_t width = sizes->state_size, group = c->head / (sizes->heads / sizes->groups);
  const real *from = c->job->inputs[operand] + (token_at(c, 0) * sizes->rank * sizes->groups + group) * width;
  for (int64_t t = 0; t < c->tokens; t++) {
    const real *bias = c->job->inputs[bias_operand] + c->head * sizes->rank * width;
    for (int64_t r = 0; r < sizes->rank; r++, row += width, bias += width, from += sizes->groups * width) {
      INDEPENDENT_ITERATIONS
      for (int64_t n = 0; n < width; n++) row[n] = from[n] + bias[n];
      rotate(c, row, t, 1);
    }
  }
}

static void find_weights(const chunk *c) {
  const real *const *inputs = c->job->inputs;
  int64_t rank = c->job->sizes.rank, rows = c->rows;
  real *restrict carries = c->carries, *restrict inflows = c->inflows, read = 1;
  clear(carries, rows);
  clear(inflows, rows);
  for (int64_t t = 0; t < c->tokens; t++) {
    real alpha = quick_exp(inputs[OA_SSM_ADT][head_at(c, t)]), current = inputs[OA_SSM_CURRENT][head_at(c, t)];
    bool followed = c->start + t + 1 < c->job->sizes.length;
    real inflow = current + (followed ? inputs[OA_SSM_PREVIOUS][head_at(c, t + 1)] : 0);
    real *decays = c->decays + t * rows, *weights = c->weights + t * rows;
    INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < rows; j++) {
      decays[j] = carries[j] = decayed(carries[j], alpha);
      weights[j] = decays[j] * inflows[j];
    }
    read = decayed(read, alpha);
    for (int64_t j = t * rank; j < (t + 1) * rank; j++) {
      weights[j] = current;
      inflows[j] = inflow;
      carries[j] = 1;
      c->reads[j] = read;
    }
  }
  for (int64_t j = 0; j < rows; j++) c->writes[j] = carries[j] * inflows[j];
}

// All that the state needs of a chunk.
static void load_chunk(chunk *c, int64_t index) {
  seek(c, index);
  advance_angles(c);
  load_rotated(c, c->k, OA_SSM_B, OA_SSM_B_BIAS);
  gather_rows(c, c->v, c->job->inputs[OA_SSM_V], c->job->sizes.head_size);
  find_weights(c);
}

static void apply_weights(const chunk *c, real *to, const real *from) {
  const int64_t rows = c->rows, rank = c->job->sizes.rank;
  const real *weights = c->weights;
  for (int64_t row = 0, r = 0, done = 0; row < rows; row++, to += rows, from += rows) {
    if (!oa_cpu_affords(&done, rows)) return; // a rank may be large, and a chunk has its square of weights
    FOR_VECTORS(rows, store_part(to + i, load_part(from + i, count) * load_part(weights + i, count), count));
    if (++r == rank) r = 0, weights += rows;
  }
}

// Loads the queries, and finds how the chunk's rows mix.
static void find_mixing(const chunk *c) {
  int64_t width = c->job->sizes.state_size;
  const real *skip = c->job->inputs[OA_SSM_SKIP];
  load_rotated(c, c->q, OA_SSM_C, OA_SSM_C_BIAS);
  multiply(c, c->scores, c->rows, width, c->rows, plain(c->q, width), transposed(c->k, width), 0, NULL);
  apply_weights(c, c->mixing, c->scores);
  for (int64_t i = 0; skip && i < c->rows; i++) c->mixing[i * c->rows + i] += skip[c->head];
}

// Takes a state, or backwards its gradient, across the chunk. A NULL `from` is zeros.
static void pass_state(const chunk *c, real *to, const real *from, const real *factors, const real *values,
                       const real *keys) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size;
  scale_rows(c, c->scaled, values, factors, p);
  multiply(c, to, p, c->rows, n, transposed(c->scaled, p), plain(keys, n), c->reads[c->rows - 1], from);
}

// out = mixing values + factors * (keys state^T), which backwards gives the gradient of v. A NULL state is zeros.
static void mix(const chunk *c, real *out, strided mixing, const real *values, const real *factors, const real *keys,
                const real *state) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size;
  if (state) {
    multiply(c, out, c->rows, n, p, plain(keys, n), transposed(state, n), 0, NULL);
    scale_rows(c, out, out, factors, p);
  }
  multiply(c, out, c->rows, c->rows, p, mixing, plain(values, p), 1, state ? out : NULL);
}

// Reads the initial states, and gives the last token before them its second share.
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

static void suspend(const chunk *c, int64_t item) {
  int64_t angles = c->job->sizes.angles, rank = c->job->sizes.rank;
  int64_t keys = rank * c->job->sizes.state_size, values = rank * c->job->sizes.head_size;
  if (angles > 0) copy(final_state(c, OA_SSM_THETA, item, angles), c->theta, angles);
  copy(final_state(c, OA_SSM_LAST_KEY, item, keys), c->k + (c->tokens - 1) * keys, keys);
  copy(final_state(c, OA_SSM_LAST_V, item, values), c->v + (c->tokens - 1) * values, values);
}

static void scan_head(chunk *c, int64_t item) {
  const scan_job *job = c->job;
  bool carried = job->inputs[OA_SSM_OPERANDS + OA_SSM_STATE] != NULL;
  real *state = carried ? final_state(c, OA_SSM_STATE, item, job->sizes.head_size * job->sizes.state_size) : c->states;
  if (carried) resume(c, item, state);
  for (int64_t index = 0; index < job->chunks; index++) {
    if (!affords_chunk(c)) return;
    const real *before = carried || index > 0 ? state : NULL;
    load_chunk(c, index);
    find_mixing(c);
    mix(c, c->out, plain(c->mixing, c->rows), c->v, c->reads, c->q, before);
    scatter_rows(c, oa_cpu_output(job->launch, 0), c->out, job->sizes.head_size);
    if (carried || index + 1 < job->chunks) pass_state(c, state, before, c->writes, c->v, c->k);
  }
  if (carried) suspend(c, item);
}

FUNCTION real *gradient_of(const chunk *c, oa_ssm_operand operand) { return oa_cpu_output(c->job->launch, operand); }

// The gradient of the queries or the keys, as far as it comes through a state: factors * (values state).
// `dfactors` receives each row's gradient of its factor, times `scales`.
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

// A decay lies on every path from a row before its token to a row from it on, so its gradient is a sum over such
// paths. `crossing` is that of those from the state before the chunk to the one after it.
static void differentiate_weights(const chunk *c, real crossing) {
  int64_t rank = c->job->sizes.rank, rows = c->rows;
  real *restrict dinflows = c->dinflows, *dskip = gradient_of(c, OA_SSM_SKIP);
  for (int64_t t = c->tokens - 1; t >= 0; t--) {
    int64_t first = t * rank, end = first + rank;
    const real *decays = c->decays + t * rows;
    real dinflow = 0, dcurrent = 0, trace = 0;
    for (int64_t i = first, done = 0; i < end && oa_cpu_affords(&done, rows); i++) {
      const real *scores = c->scores + i * rows, *dmixing = c->dscores + i * rows;
      INDEPENDENT_ITERATIONS
      for (int64_t j = 0; j < rows; j++) dinflows[j] += dmixing[j] * scores[j] * decays[j];
      for (int64_t j = first; j < end; j++) dcurrent += dmixing[j] * scores[j];
      dinflow += dinflows[i];
      crossing += c->dreads[i];
      trace += dmixing[i];
    }
    gradient_of(c, OA_SSM_ADT)[head_at(c, t)] = crossing + R(row_dot(dinflows, c->inflows, first));
    gradient_of(c, OA_SSM_CURRENT)[head_at(c, t)] = dcurrent + dinflow;
    if (c->start + t + 1 < c->job->sizes.length) gradient_of(c, OA_SSM_PREVIOUS)[head_at(c, t + 1)] = dinflow;
    if (dskip) dskip[head_at(c, t)] = trace;
  }
}

// Turns the gradients of q and k back. A token's angle moves theta from that token on, so `dtheta` is a running sum.
static void differentiate_angles(const chunk *c) {
  int64_t angles = c->job->sizes.angles, rank = c->job->sizes.rank, width = c->job->sizes.state_size;
  real *restrict dtheta = c->dtheta;
  for (int64_t t = c->tokens - 1; t >= 0; t--) {
    gradient_of(c, OA_SSM_DT)[head_at(c, t)] = 0;
    if (angles == 0) continue;
    for (int64_t i = t * rank; i < (t + 1) * rank; i++) {
      const real *q = c->q + i * width, *k = c->k + i * width;
      real *dq = c->dq + i * width, *dk = c->dk + i * width;
      INDEPENDENT_ITERATIONS
      for (int64_t a = 0; a < angles; a++) {
        dtheta[a] +=
            q[2 * a] * dq[2 * a + 1] - q[2 * a + 1] * dq[2 * a] + k[2 * a] * dk[2 * a + 1] - k[2 * a + 1] * dk[2 * a];
      }
      rotate(c, dq, t, -1);
      rotate(c, dk, t, -1);
    }
    real dt = c->job->inputs[OA_SSM_DT][head_at(c, t)], *dangle = gradient_of(c, OA_SSM_ANGLE) + head_at(c, t) * angles;
    INDEPENDENT_ITERATIONS
    for (int64_t a = 0; a < angles; a++) dangle[a] = dtheta[a] * dt;
    const real *angle = c->job->inputs[OA_SSM_ANGLE] + token_at(c, t) * angles;
    gradient_of(c, OA_SSM_DT)[head_at(c, t)] = R(row_dot(dtheta, angle, angles));
  }
}

// `state` is the one before the chunk and `dstate` the gradient of the one after it; NULL is zeros.
static void differentiate_chunk(const chunk *c, const real *state, const real *dstate) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size, rows = c->rows;
  gather_rows(c, c->dout, c->job->inputs[OA_SSM_OPERANDS], p);
  find_mixing(c);
  mix(c, c->dv, transposed(c->mixing, rows), c->dout, c->writes, c->k, dstate);
  through_state(c, c->dq, c->q, c->dout, state, c->reads, c->dreads, c->reads);
  through_state(c, c->dk, c->k, c->v, dstate, c->writes, c->dinflows, c->carries);
  multiply(c, c->dscores, rows, p, rows, plain(c->dout, p), transposed(c->v, p), 0, NULL);
  differentiate_weights(c, state && dstate ? c->reads[rows - 1] * R(row_dot(state, dstate, p * n)) : 0);
  apply_weights(c, c->dscores, c->dscores);
  multiply(c, c->dq, rows, rows, n, plain(c->dscores, rows), plain(c->k, n), 1, state ? c->dq : NULL);
  multiply(c, c->dk, rows, rows, n, transposed(c->dscores, rows), plain(c->q, n), 1, dstate ? c->dk : NULL);
  differentiate_angles(c);
  scatter_rows(c, gradient_of(c, OA_SSM_C), c->dq, n);
  scatter_rows(c, gradient_of(c, OA_SSM_B), c->dk, n);
  scatter_rows(c, gradient_of(c, OA_SSM_V), c->dv, p);
}

// Runs forward to find the state and the angles after each chunk, and then walks the chunks back.
static void differentiate_head(chunk *c) {
  int64_t last = c->job->chunks - 1, angles = c->job->sizes.angles;
  int64_t elements = c->job->sizes.head_size * c->job->sizes.state_size;
  for (int64_t index = 0; index <= last; index++) {
    if (!affords_chunk(c)) return;
    real *after = c->states + index * elements;
    copy(c->thetas + index * angles, c->theta, angles);
    load_chunk(c, index);
    if (index < last) pass_state(c, after, index > 0 ? after - elements : NULL, c->writes, c->v, c->k);
  }
  clear(c->dtheta, angles);
  for (int64_t index = last; index >= 0; index--) {
    if (!affords_chunk(c)) return;
    const real *dstate = index < last ? c->dstate : NULL;
    copy(c->theta, c->thetas + index * angles, angles);
    if (index < last) load_chunk(c, index);
    differentiate_chunk(c, index > 0 ? c->states + (index - 1) * elements : NULL, dstate);
    if (index > 0) pass_state(c, c->dstate, dstate, c->reads, c->dout, c->q);
  }
  gradient_of(c, OA_SSM_PREVIOUS)[head_at(c, 0)] = 0;
}

static void run_heads(const void *context, int64_t first, int64_t end, void *scratch) {
  chunk c = {.job = context};
  lay_out(&c, scratch);
  for (int64_t item = first; item < end; item++) {
    c.batch = item / c.job->sizes.heads;
    c.head = item % c.job->sizes.heads;
    clear(c.theta, c.job->sizes.angles);
    if (c.job->backward) {
      differentiate_head(&c);
    } else {
      scan_head(&c, item);
    }
  }
}

void VARIANT(oa_cpu_ssm)(oa_cpu *cpu, const oa_launch *launch) {
  scan_job job = job_for(launch);
  const oa_ssm_params *sizes = &job.sizes;
  int64_t cost = sizes->length * sizes->rank * (sizes->head_size / 4 + 4) * sizes->state_size;
  oa_cpu_for(cpu, sizes->batch * sizes->heads, oa_cpu_grain(cost), lay_out(&(chunk){.job = &job}, NULL), run_heads,
             &job);
}

void VARIANT(oa_cpu_ssm_backward)(oa_cpu *cpu, const oa_launch *launch) { VARIANT(oa_cpu_ssm)(cpu, launch); }
