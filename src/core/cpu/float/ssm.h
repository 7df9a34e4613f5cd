// The Mamba-3 recurrence on the CPU: what its forward pass (ssm.c) and its backward pass (ssm_backward.c) share.
//
// An item is one head of one sequence, with a state S [P, N]. Each token has R rows, one per rank, of queries q [N],
// keys k [N] and values v [P]. Unrolled, the recurrence says that a row of token t receives from a row of token s
//   (q . k) v  times  current[t]                                   if s = t,
//                     alpha[s + 1] ... alpha[t] * inflow[s]        if s < t,
// where alpha = e^adt, and inflow[s] = current[s] + previous[s + 1] (core/kernels/ssm.h says why).
//
// Token by token that is a chain of thin updates of S. Over all pairs at once it is matrix products, but quadratic in
// the length. Chunks have the best of both: pairs within a chunk meet in products, and all earlier tokens act through
// the state. With S the state before a chunk and S' the one after it,
//   out = mixing v + reads * (q S^T),  where mixing = (q k^T) * weights + skip I,
//   S'  = reads[last] S + (writes * v)^T k.
// `*` goes element by element, and a vector scales the rows. Every weight is a running product of decays, so nothing is
// ever divided by a decay that may be 0.
#ifndef OA_CPU_SSM_H
#define OA_CPU_SSM_H

#include "core/cpu/float/multiply.h"
#include "core/cpu/rows.h"
#include "core/kernels/ssm.h"

typedef struct chunk chunk;

// Takes one head through all its chunks. `item` is its place in [B, H].
typedef void head_function(chunk *c, int64_t item);

typedef struct {
  const oa_launch *launch;
  oa_ssm_params sizes;
  int64_t most_tokens, chunks; // the tokens of any chunk but the last; the chunks of a sequence
  head_function *run_head;
  const real *inputs[OA_SSM_OPERANDS + OA_SSM_STATES];
} scan_job;

// One thread's place in the job, and its buffers, which are dense and padded to whole vectors.
struct chunk {
  const scan_job *job;
  int64_t batch, head, start, tokens, rows; // tokens [start, start + tokens), with R rows each
  int64_t done;                             // for `oa_cpu_affords`
  real *multiply;
  real *theta;            // [A], after the last token whose sines were taken
  real *cosines, *sines;  // [tokens, A], of theta at each token
  real *q, *k;            // [rows, N], turned by theta
  real *v, *out, *scaled; // [rows, P]
  real *decays, *weights; // [tokens, rows]: from an earlier row to a token; what the token takes from a row
  real *inflows;          // [rows]: the weight with which later tokens see a row, before any decay
  real *reads, *carries;  // [rows]: the decay from the state to a row, and from a row to the chunk's end
  real *writes;           // [rows]: inflows * carries
  real *scores, *mixing;  // [rows, rows]: q k^T, and that with its weights and the skip
  real *states;           // [P, N] each: one, or for the backward pass one per chunk
  // For the backward pass alone.
  real *thetas;              // [chunks, A], before each chunk
  real *dstate, *dtheta;     // [P, N], and the even elements of [2 A]; both come from all later tokens
  real *dq, *dk, *dv, *dout; // like q, k, v and out
  real *dscores;             // [rows, rows]
  real *dreads, *dinflows;   // [rows]; the first is times `reads`
};

// These are in ssm_chunk.c, which says what each computes.
void VARIANT(oa_cpu_ssm_heads)(oa_cpu *cpu, const oa_launch *launch, head_function *run_head);
void VARIANT(oa_cpu_ssm_load_chunk)(chunk *c, int64_t index);
void VARIANT(oa_cpu_ssm_find_mixing)(const chunk *c);
void VARIANT(oa_cpu_ssm_apply_weights)(const chunk *c, real *to, const real *from);
void VARIANT(oa_cpu_ssm_pass_state)(const chunk *c, real *to, const real *from, const real *factors, const real *values,
                                    const real *keys);

FUNCTION void seek(chunk *c, int64_t index) {
  c->start = index * c->job->most_tokens;
  c->tokens = oa_min(c->job->most_tokens, c->job->sizes.length - c->start);
  c->rows = c->tokens * c->job->sizes.rank;
}

// Whether the task may go on to another chunk. A chunk's products take about rows P (N + rows) multiply-adds. Some 64
// of them count as one operation, and the 4 stands for the work on each row that does not grow with P.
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

// The chunk's rows out of, and into, a matrix [B, L, H, R, P].
FUNCTION void gather_values(const chunk *c, real *rows, const real *matrix) {
  int64_t run = c->job->sizes.rank * c->job->sizes.head_size;
  strided from = {matrix + head_at(c, 0) * run, c->job->sizes.heads * run, 1};
  VARIANT(oa_cpu_pack)(rows, run, from, c->tokens, run);
}

FUNCTION void scatter_values(const chunk *c, real *matrix, const real *rows) {
  int64_t run = c->job->sizes.rank * c->job->sizes.head_size;
  real *to = matrix + head_at(c, 0) * run;
  VARIANT(oa_cpu_pack)(to, c->job->sizes.heads * run, (strided){rows, run, 1}, c->tokens, run);
}

// to [rows, width] = factors * from.
static inline void scale_rows(const chunk *c, real *to, const real *from, const real *factors, int64_t width) {
  for (int64_t row = 0, rows = c->rows; row < rows; row++, to += width, from += width) {
    real factor = factors[row];
    FOR_VECTORS(width, store_part(to + i, load_part(from + i, count) * factor, count));
  }
}

// A dense matrix with rows of `width` elements, and its transpose.
FUNCTION strided plain(const real *x, int64_t width) { return (strided){x, width, 1}; }
FUNCTION strided transposed(const real *x, int64_t width) { return (strided){x, 1, width}; }

// out [m, n] = a [m, k] b [k, n] + beta * addend, for a dense addend or NULL.
static inline void multiply(const chunk *c, real *out, int64_t m, int64_t k, int64_t n, strided a, strided b, real beta,
                            const real *addend) {
  block_product p = {m, n, k, a, b, plain(addend, n), out, n, .alpha = 1, .beta = beta};
  if (suits_dot_products(&p)) {
    VARIANT(oa_cpu_multiply_by_dots)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, c->multiply);
  }
}

// out [rows, P] = factors * (keys state^T).
FUNCTION void read_state(const chunk *c, real *out, const real *factors, const real *keys, const real *state) {
  int64_t p = c->job->sizes.head_size, n = c->job->sizes.state_size;
  multiply(c, out, c->rows, n, p, plain(keys, n), transposed(state, n), 0, NULL);
  scale_rows(c, out, out, factors, p);
}

// The angles of one token. They turn the first 2 A elements of a row, a pair of neighbours each.
typedef struct {
  const real *cosines, *sines;
  int64_t turned; // 2 A
} rotation;

FUNCTION rotation rotation_at(const chunk *c, int64_t t) {
  int64_t angles = c->job->sizes.angles;
  return (rotation){c->cosines + t * angles, c->sines + t * angles, 2 * angles};
}

#define PAIR_OF(lane, n) ((lane) / (n))
FUNCTION vector swap_pairs(vector v) { return SHUFFLE(v, v, PARTNER, 1); }

// Turns a row's vector that starts at element `i`, or with a `direction` of -1 turns it back:
//   (even, odd) becomes (even cos - odd sin, odd cos + even sin).
// The loads of the angles run on into the next token's, or the padding; those lanes are not used.
FUNCTION vector rotate(rotation by, vector v, int64_t i, real direction) {
  if (i >= by.turned) return v;
  vector cosines = load(by.cosines + i / 2), sines = load(by.sines + i / 2);
  vector signs = choose((lane_numbers() & 1) == 0, splat(-direction), splat(direction));
  vector crossed = swap_pairs(v) * (SHUFFLE(sines, sines, PAIR_OF, 2) * signs);
  return choose(first_lanes(oa_min(by.turned - i, LANES)), v * SHUFFLE(cosines, cosines, PAIR_OF, 2) + crossed, v);
}

#endif
