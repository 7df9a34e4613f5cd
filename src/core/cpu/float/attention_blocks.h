// Attention in blocks: what its forward pass (attention.c) and its backward pass (attention_backward.c) share.
// For one head, with q [Sq, D], k [Sk, D] and v [Sk, Dv]:
//   s = q k^T scale + mask  [Sq, Sk]     p = softmax(s), along each row     out = p v  [Sq, Dv]
// s and p are never whole, so memory is linear in the length of the sequence. They exist for one block of QUERIES by
// KEYS at a time, and the backward pass computes them again. A block of keys is transposed once, and then meets the
// queries block by block. A block ends at the last key that it can see, and one that is out of sight is skipped.
//
// These loops are right wherever their result is finite, and check that it is. attention_mend.c does the other rows.
#ifndef OA_CPU_ATTENTION_BLOCKS_H
#define OA_CPU_ATTENTION_BLOCKS_H

#include <stdatomic.h>

#include "core/cpu/float/attention.h"
#include "core/cpu/float/multiply.h"

enum {
  // A block is whole register tiles (multiply.h) in every instruction set. In f32, its scores and their gradients take
  // 24 KiB, which a first-level cache of 32 KiB holds.
  KEYS = 128,
  QUERIES = 4 * TILE_ROWS,
  ROOM = (QUERIES + LANES - 1) / LANES * LANES, // for a number of each query, in whole vectors
  // Each item of the forward pass transposes the keys for itself. Ten blocks share that cost, and one long head still
  // makes items for several threads.
  QUERIES_PER_ITEM = 10 * QUERIES,
  // So few queries, as in decoding, would not repay the transposing. They take dot products with the keys as they lie.
  FEW_QUERIES = 4,
  // Costs count the cheap operations of `oa_cpu_grain`. These are rough rates, and decide only how the work is cut.
  PRODUCTS_PER_OPERATION = 16, // multiply-adds
  SOFTMAX_COST = 4,            // of one score
  TRANSPOSING_COST = 4,        // of one key, in queries that meet it
};

typedef struct {
  attention_problem problem;
  bool by_dots;                                       // see FEW_QUERIES
  atomic_bool *flawed;                                // set if a result is not finite
  int64_t first_key, end_key, first_query, end_query; // what a pass takes; only the backward one divides the queries
} attention_job;

// Queries [query, query + rows) of one head against keys [key, key + columns).
typedef struct {
  int64_t batch, head, query, rows, key, columns;
} block;

typedef struct {
  real multiply[MULTIPLY_SCRATCH];
  real scores[QUERIES][KEYS];                         // in turn q k^T scale, s and the weights of the values
  real dscores[QUERIES][KEYS];                        // in turn dy v^T and the gradient of q k^T
  _Alignas(OA_CPU_ALIGNMENT) real_bits visible[ROOM]; // see `score_block`
  _Alignas(OA_CPU_ALIGNMENT) real transposed[];       // [D, KEYS] keys, then [Dv, KEYS] values
} workspace;

static inline attention_job job_for(const oa_launch *launch, atomic_bool *flawed) {
  const oa_attention_params *params = launch->params.data;
  const oa_matrix *q = launch->inputs.items[Q], *k = launch->inputs.items[K];
  const int32_t *length = oa_cpu_input(launch, LENGTH);
  int64_t keys = length ? *length : oa_size(k, 2);
  attention_problem problem = {.launch = launch,
                               .scale = R(params->scale),
                               .heads = oa_size(q, 1),
                               .group = oa_size(q, 1) / oa_size(k, 1),
                               .queries = oa_size(q, 2),
                               .keys = keys,
                               .width = oa_size(q, 3),
                               .value_width = oa_size(launch->inputs.items[V], 3),
                               .first_place = keys - oa_size(q, 2),
                               .behind = params->behind,
                               .ahead = params->ahead};
  int64_t meeting = problem.queries == 1 ? problem.group : problem.queries; // see `oa_cpu_attention`
  bool by_dots = meeting <= FEW_QUERIES && oa_min(problem.width, problem.value_width) >= LANES;
  return (attention_job){problem, by_dots, .flawed = flawed};
}

FUNCTION int64_t both_widths(const attention_job *job) { return job->problem.width + job->problem.value_width; }

// A long sequence takes several passes over the items, so that no item runs long between two chances to stop or pause.
// This is how many blocks, each of that cost, an item may take in one pass.
static inline int64_t blocks_per_pass(int64_t cost) { return oa_max(MOST_PIECE / (PRODUCTS_PER_OPERATION * cost), 1); }

// A pass takes one block of keys at least, which is long if the heads are very wide or very many share it.
FUNCTION bool affords_block(const attention_job *job, int64_t *done) {
  return affords_products(done, (int64_t)QUERIES * KEYS * both_widths(job) / 2);
}

static inline size_t workspace_size(const attention_job *job) {
  return sizeof(workspace) + (size_t)both_widths(job) * sizeof(real[KEYS]);
}

FUNCTION const oa_matrix *input(const attention_job *job, int i) { return job->problem.launch->inputs.items[i]; }
FUNCTION const oa_matrix *output(const attention_job *job, int i) { return job->problem.launch->outputs.items[i]; }

// A block's rows of a matrix that is like the queries, and of one that is like the keys.
FUNCTION strided query_rows(const oa_matrix *m, const block *b) {
  return (strided){row_of(m, b->batch, b->head, b->query), m->stride[2], m->stride[3]};
}

FUNCTION strided key_rows(const attention_job *job, const oa_matrix *m, const block *b) {
  return (strided){row_of(m, b->batch, b->head / job->problem.group, b->key), m->stride[2], 1};
}

// Of the KEYS keys from `key` on, a query sees those from `early_keys` up to `visible_keys`.
FUNCTION int64_t early_keys(const attention_job *job, int64_t query, int64_t key) {
  return oa_max(0, oa_min(start_of_sight(&job->problem, query) - key, KEYS));
}

FUNCTION int64_t visible_keys(const attention_job *job, int64_t query, int64_t key) {
  return oa_max(0, oa_min(end_of_sight(&job->problem, query) - key, KEYS));
}

// The first block of keys that the queries from `query` on meet. It is never skipped, as it overwrites their rows of
// the result, to which later blocks add.
FUNCTION int64_t opening_key(const attention_job *job, int64_t query) {
  return start_of_sight(&job->problem, query) / KEYS * KEYS;
}

FUNCTION bool is_opening(const attention_job *job, const block *b) { return b->key == opening_key(job, b->query); }

// Rows of keys or values as [width, KEYS]: a view, or a copy padded with zeros to whole vectors. Both directions must
// choose alike, or a large score would round differently from the maximum that was saved for it.
static inline strided transpose_keys(const attention_job *job, const oa_matrix *m, const block *b, real *to) {
  strided rows = key_rows(job, m, b);
  if (job->by_dots) return strided_transpose(rows);
  int64_t count = oa_min(KEYS, job->problem.keys - b->key), width = m->shape.size[3];
  for (int64_t d = 0; count % LANES != 0 && d < width && oa_cpu_reaches(d); d++)
    store(to + d * KEYS + count / LANES * LANES, splat(0));
  VARIANT(oa_cpu_pack)(to, KEYS, strided_transpose(rows), width, count);
  return (strided){to, KEYS, 1};
}

// out [rows, columns] = alpha * the block's rows of a [rows, width] keys [width, columns], in whole vectors if the keys
// are padded.
static inline void multiply_by_keys(const attention_job *job, const block *b, real *out, const oa_matrix *a,
                                    strided keys, real alpha, workspace *work) {
  block_product p = {b->rows, b->columns, a->shape.size[3], query_rows(a, b),
                     keys,    .out = out, .out_row = KEYS,  .alpha = alpha};
  if (job->by_dots) {
    VARIANT(oa_cpu_multiply_by_dots)(&p);
  } else {
    p.n = oa_round_up(p.n, LANES);
    VARIANT(oa_cpu_multiply)(&p, work->multiply);
  }
}

// out [m, width] = (out, if `accumulate`) + a [m, k] b [k, width].
static inline void multiply_rows(strided out, bool accumulate, int64_t m, int64_t k, int64_t width, strided a,
                                 strided b, workspace *work) {
  strided addend = accumulate ? out : (strided){NULL, 0, 0};
  block_product p = {m, width, k, a, b, addend, (real *)out.data, out.row, .alpha = 1, .beta = 1};
  if (m == 1) {
    VARIANT(oa_cpu_multiply_by_rows)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, work->multiply);
  }
}

// scores += the mask, whose elements lie `step` apart. A key that it hides scores -inf, whatever that key holds.
// Any other infinity becomes NaN, for the reason that `find_tops` in attention.c gives.
FUNCTION void add_mask(real *scores, const real *mask, int64_t step, int64_t visible) {
  FOR_VECTORS(visible, {
    vector added = step == 1 ? load_part(mask + i, count) : splat(0);
    for (int64_t lane = 0; step != 1 && lane < count; lane++) added[lane] = mask[(i + lane) * step];
    vector sum = load(scores + i) + added;
    store(scores + i, choose(added == -INFINITY, added, sum + sum * 0));
  });
}

// Whether a window hides some of the block's first keys from some of its queries.
FUNCTION bool has_early_keys(const attention_job *job, const block *b) {
  return early_keys(job, b->query + b->rows - 1, b->key) > 0;
}

// Those keys score -inf. Any other infinity becomes NaN, unless `add_mask` has seen to that.
static inline void hide_early_keys(const attention_job *job, const block *b, workspace *work) {
  const bool has_mask = input(job, MASK) != NULL;
  for (int64_t row = 0; row < b->rows; row++) {
    const int64_t early = early_keys(job, b->query + row, b->key), visible = visible_keys(job, b->query + row, b->key);
    FOR_VECTORS(visible, {
      vector scores = load(work->scores[row] + i);
      if (!has_mask) scores += keep_part(scores, count, 0) * 0;
      store(work->scores[row] + i, choose(first_lanes(early - i), splat(-INFINITY), scores));
    });
  }
}

// The block's s. Each row is right up to its `visible_keys`, which it leaves in `work->visible`.
static inline void score_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  const oa_matrix *mask = input(job, MASK);
  multiply_by_keys(job, b, work->scores[0], input(job, Q), keys, job->problem.scale, work);
  const int64_t first = job->problem.first_place + b->query + job->problem.ahead + 1 - b->key;
  const int64_t most = oa_min(job->problem.keys - b->key, KEYS);
  for (int64_t i = 0; i < ROOM; i++)
    work->visible[i] = (real_bits)(i < b->rows ? oa_max(0, oa_min(first + i, most)) : 0);
  for (int64_t i = 0; mask && i < b->rows; i++)
    add_mask(work->scores[i], strided_from(query_rows(mask, b), i, b->key).data, mask->stride[3], work->visible[i]);
  if (has_early_keys(job, b)) hide_early_keys(job, b, work);
}

// Loops take a few rows side by side. Their steps then do not wait for each other, and short rows share the cost of a
// loop. The rows that a last group lacks see no key.
enum { ABREAST = LANES < 4 ? LANES : 4 };
// Runs the statement for each row `r` of a group.
#define EACH_ABREAST(...)                                                                                              \
  _Pragma("GCC unroll 4") for (int r = 0; r < ABREAST; r++) { __VA_ARGS__; }

// A vector of a row's scores from key `j` on, with `others` for the keys past its sight.
FUNCTION vector in_sight(const workspace *work, int64_t row, int64_t j, real others) {
  return choose(lane_numbers() + (real_bits)j < work->visible[row], load(work->scores[row] + j), splat(others));
}

#endif
