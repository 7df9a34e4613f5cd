// Attention in blocks, forward and backward. For one head, with q [Sq, D], k [Sk, D] and v [Sk, Dv]:
//   s = q k^T scale + mask  [Sq, Sk]     p = softmax(s), along each row     out = p v  [Sq, Dv]
// s and p are never whole, so memory is linear in the length of the sequence. They exist for one block of QUERIES by
// KEYS at a time, and the backward pass computes them again. A block of keys is transposed once, and then meets the
// queries block by block. A block ends at the last key that it can see, and one that is out of sight is skipped.
//
// These loops are right wherever their result is finite, and check that it is. attention_mend.c does the other rows.
#include "core/cpu/float/attention.h"

#include <stdatomic.h>

#include "core/cpu/float/multiply.h"

enum {
  // A block is whole register tiles (multiply.h) in every instruction set. In f32, its scores and their gradients take
  // 24 KiB, which a first-level cache of 32 KiB holds.
  KEYS = 128,
  QUERIES = 4 * TILE_ROWS,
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
  real scores[QUERIES][KEYS];  // in turn q k^T scale, s and the weights of the values
  real dscores[QUERIES][KEYS]; // in turn dy v^T and the gradient of q k^T
  real transposed[];           // [D, KEYS] keys, then [Dv, KEYS] values
} workspace;

static attention_job job_for(const oa_launch *launch, atomic_bool *flawed) {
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
static int64_t blocks_per_pass(int64_t cost) { return oa_max(MOST_PIECE / (PRODUCTS_PER_OPERATION * cost), 1); }

// A pass takes one block of keys at least, which is long if the heads are very wide or very many share it.
FUNCTION bool affords_block(const attention_job *job, int64_t *done) {
  return affords_products(done, (int64_t)QUERIES * KEYS * both_widths(job) / 2);
}

static size_t workspace_size(const attention_job *job) {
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
static strided transpose_keys(const attention_job *job, const oa_matrix *m, const block *b, real *to) {
  strided rows = key_rows(job, m, b);
  if (job->by_dots) return strided_transpose(rows);
  int64_t count = oa_min(KEYS, job->problem.keys - b->key), width = m->shape.size[3];
  if (count % LANES != 0) oa_cpu_clear(to, (size_t)width * sizeof(real[KEYS]));
  VARIANT(oa_cpu_pack)(to, KEYS, strided_transpose(rows), width, count);
  return (strided){to, KEYS, 1};
}

// out [rows, columns] = alpha * the block's rows of a [rows, width] keys [width, columns], in whole vectors if the keys
// are padded.
static void multiply_by_keys(const attention_job *job, const block *b, real *out, const oa_matrix *a, strided keys,
                             real alpha, workspace *work) {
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
static void multiply_rows(strided out, bool accumulate, int64_t m, int64_t k, int64_t width, strided a, strided b,
                          workspace *work) {
  strided addend = accumulate ? out : (strided){NULL, 0, 0};
  block_product p = {m, width, k, a, b, addend, (real *)out.data, out.row, 1, 1};
  if (m == 1) {
    VARIANT(oa_cpu_multiply_by_rows)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, work->multiply);
  }
}

// scores += the mask, whose elements lie `step` apart. A key that it hides scores -inf, whatever that key holds.
// Any other infinity becomes NaN, for the reason that `find_tops` gives.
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
static void hide_early_keys(const attention_job *job, const block *b, workspace *work) {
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

// The block's s, with -inf for the keys that a query cannot see, up to a whole number of vectors.
static void score_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  const oa_matrix *mask = input(job, MASK);
  multiply_by_keys(job, b, work->scores[0], input(job, Q), keys, job->problem.scale, work);
  for (int64_t i = 0; i < b->rows; i++) {
    int64_t visible = visible_keys(job, b->query + i, b->key);
    real *scores = work->scores[i];
    if (mask) add_mask(scores, strided_from(query_rows(mask, b), i, b->key).data, mask->stride[3], visible);
    for (int64_t j = visible / LANES * LANES; j < b->columns; j += LANES)
      store(scores + j, choose(first_lanes(visible - j), load(scores + j), splat(-INFINITY)));
  }
  if (has_early_keys(job, b)) hide_early_keys(job, b, work);
}

// Each row's largest score. Returns false if a score that is seen is infinite or NaN. It may be a sum that overflowed,
// and as -inf it would drop its key without a trace.
FUNCTION bool find_tops(const attention_job *job, const block *b, const workspace *work, real *tops) {
  const bool dealt_with = input(job, MASK) || has_early_keys(job, b);
  vector_bits flaws = {0};
  for (int64_t row = 0; row < b->rows; row++) {
    const int64_t visible = visible_keys(job, b->query + row, b->key);
    vector top = splat(-INFINITY);
    FOR_VECTORS(visible, {
      vector scores = load(work->scores[row] + i);
      top = larger(scores, top);
      if (!dealt_with) flaws |= flaws_of(keep_part(scores, count, 0));
    });
    tops[row] = largest_lane(top);
  }
  return is_flawless(flaws);
}

// Adds a block of keys to the softmax of its queries, which never see all their scores at once. Each query keeps
//   top = its largest score so far,   total = the sum of e^(s - top),   out = the sum of e^(s - top) v.
// The first two lie in its statistics. Where a block raises the top, both sums first shrink by e^(old top - new top).
// While a query has seen no key its top is -inf, and 0 is subtracted instead, as -inf - -inf is NaN.
static void attend_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  strided out = query_rows(output(job, 0), b);
  real(*statistics)[2] = (void *)row_of(output(job, 1), b->batch, b->head, b->query), tops[QUERIES];
  const int64_t rows = b->rows, columns = b->columns, width = job->problem.value_width;
  const bool adds = !is_opening(job, b);
  score_block(job, b, keys, work);
  real spoiler = find_tops(job, b, work, tops) ? 0 : NAN; // a total of NaN hands a row to attention_mend.c, both ways
  for (int64_t first = 0; first < rows; first += LANES) {
    vector totals[LANES]; // of LANES rows, whose lanes `sum_each` adds up together
    for (int64_t i = first; i < first + LANES; i++) {
      vector total = {0};
      if (i < rows) {
        real before = statistics[i][0], top = tops[i] > before ? tops[i] : before, shift = top == -INFINITY ? 0 : top;
        if (adds && top != before) {
          real shrink = quick_exp(before - shift);
          statistics[i][1] *= shrink;
          row_scale((real *)out.data + i * out.row, width, shrink);
        }
        statistics[i][0] = top;
        for (int64_t j = 0; j < columns; j += LANES) {
          vector weights = exp_nonpositive(load(work->scores[i] + j) - shift);
          store(work->scores[i] + j, weights);
          total += weights;
        }
      }
      totals[i - first] = total;
    }
    vector sums = sum_each(totals) + spoiler;
    for (int64_t i = first; i < oa_min(first + LANES, rows); i++) statistics[i][1] += sums[i - first];
  }
  strided weights = {work->scores[0], KEYS, 1};
  multiply_rows(out, adds, rows, columns, width, weights, key_rows(job, input(job, V), b), work);
}

// After the last key: out /= total, for `rows` queries. The statistics take their final form (core/kernels/layers.h).
static void finish_queries(const attention_job *job, const block *b) {
  const int64_t width = job->problem.value_width, stride = output(job, 0)->stride[2];
  real *out = row_of(output(job, 0), b->batch, b->head, b->query);
  real *statistics = row_of(output(job, 1), b->batch, b->head, b->query);
  vector_bits flaws = {0};
  for (int64_t row = 0; row < b->rows; row++, out += stride, statistics += 2) {
    bool blind = statistics[1] == 0;
    real factor = blind ? 0 : 1 / statistics[1];
    statistics[0] = blind ? 0 : statistics[0];
    statistics[1] = factor;
    FOR_VECTORS(width, {
      vector result = load_part(out + i, count) * factor;
      store_part(out + i, result, count);
      flaws |= flaws_of(result);
    });
  }
  if (!is_flawless(flaws)) *job->flawed = true;
}

// An item is up to QUERIES_PER_ITEM queries of one head, [start, stop). It meets the pass's keys in blocks.
static void attend(const void *context, int64_t first, int64_t end, void *scratch) {
  const attention_job *job = context;
  const attention_problem *problem = &job->problem;
  workspace *work = scratch;
  int64_t per_head = oa_divide_up(problem->queries, QUERIES_PER_ITEM);
  for (int64_t item = first, done = 0; item < end; item++) {
    block b = {.batch = item / per_head / problem->heads, .head = item / per_head % problem->heads};
    int64_t start = item % per_head * QUERIES_PER_ITEM, stop = oa_min(start + QUERIES_PER_ITEM, problem->queries);
    real(*statistics)[2] = (void *)row_of(output(job, 1), b.batch, b.head, 0);
    for (int64_t query = start; job->first_key == 0 && query < stop; query++) {
      statistics[query][0] = -INFINITY;
      statistics[query][1] = 0;
    }
    for (b.key = oa_max(job->first_key, opening_key(job, start)); b.key < job->end_key; b.key += KEYS) {
      if (b.key > 0 && visible_keys(job, stop - 1, b.key) == 0) break;
      strided keys = transpose_keys(job, input(job, K), &b, work->transposed);
      for (b.query = start; b.query < stop && opening_key(job, b.query) <= b.key; b.query += QUERIES) {
        if (!affords_block(job, &done)) return;
        b.rows = oa_min(QUERIES, stop - b.query);
        b.columns = visible_keys(job, b.query + b.rows - 1, b.key);
        if (b.columns > 0 || is_opening(job, &b)) attend_block(job, &b, keys, work);
      }
    }
    b.query = start, b.rows = stop - start;
    if (job->end_key >= problem->keys) finish_queries(job, &b);
  }
}

// A pair of a query and a key costs its softmax, and products of D and Dv multiply-adds.
static void attend_in_passes(oa_cpu *cpu, attention_job job) {
  const attention_problem *problem = &job.problem;
  int64_t items = oa_size(input(&job, Q), 0) * problem->heads * oa_divide_up(problem->queries, QUERIES_PER_ITEM);
  int64_t pair_cost = SOFTMAX_COST + both_widths(&job) / PRODUCTS_PER_OPERATION;
  int64_t key_cost = (oa_min(problem->queries, QUERIES_PER_ITEM) + TRANSPOSING_COST) * pair_cost;
  int64_t keys = KEYS * blocks_per_pass(key_cost * KEYS);
  do {
    job.end_key = job.first_key + keys;
    oa_cpu_for(cpu, items, oa_cpu_grain(key_cost * oa_min(keys, problem->keys)), workspace_size(&job), attend, &job);
    job.first_key = job.end_key;
  } while (job.first_key < problem->keys && !oa_failed(cpu->ctx));
  if (*job.flawed && !oa_failed(cpu->ctx)) VARIANT(oa_cpu_mend_attention)(cpu, problem);
}

// [B, H, 1, any] as [B, H / group, group, any].
static oa_matrix *heads_as_queries(oa_matrix *view, const oa_matrix *m, int64_t group) {
  if (!m) return NULL;
  *view = *m;
  view->shape.size[1] /= group, view->shape.size[2] = group;
  view->stride[1] *= group, view->stride[2] = m->stride[1];
  return view;
}

void VARIANT(oa_cpu_attention)(oa_cpu *cpu, const oa_launch *launch) {
  atomic_bool flawed = false;
  attention_job job = job_for(launch, &flawed);
  int64_t group = job.problem.group;
  if (job.problem.queries > 1 || group == 1) {
    attend_in_passes(cpu, job);
    return;
  }
  // Of one token, the heads that share keys become queries that all stand at the last key. Keys are then read once.
  oa_matrix views[4], *const *inputs = launch->inputs.items, *const *outputs = launch->outputs.items;
  oa_launch folded = *launch;
  folded.inputs = OA_LIST(heads_as_queries(&views[0], inputs[Q], group), inputs[K], inputs[V],
                          heads_as_queries(&views[1], inputs[MASK], group), inputs[LENGTH]);
  folded.outputs =
      OA_LIST(heads_as_queries(&views[2], outputs[0], group), heads_as_queries(&views[3], outputs[1], group));
  job = job_for(&folded, &flawed);
  job.problem.first_place = job.problem.keys - 1;
  attend_in_passes(cpu, job);
}

// One block's share of the three gradients. From out = p v come dv = p^T dy and dp = dy v^T. The softmax turns dp into
// p (dp - expected), where `expected` is the sum of p dp along the whole row. That sum is dy . out, which needs no
// other block. With ds the gradient of q k^T:
//   p  = e^(s - top) / total, from the saved statistics      dq += ds k
//   ds = p (dy v^T - dy . out) scale                         dk += ds^T q        dv += p^T dy
static void differentiate_block(const attention_job *job, const block *b, strided keys, strided values,
                                workspace *work) {
  strided q = query_rows(input(job, Q), b), dy = query_rows(input(job, DY), b), out = query_rows(input(job, OUT), b);
  const real *statistics = row_of(input(job, STATISTICS), b->batch, b->head, b->query), scale = job->problem.scale;
  const int64_t rows = b->rows, columns = b->columns, width = job->problem.width,
                value_width = job->problem.value_width;
  score_block(job, b, keys, work);
  multiply_by_keys(job, b, work->dscores[0], input(job, DY), values, 1, work);
  for (int64_t i = 0; i < rows; i++, statistics += 2) {
    real expected = R(row_dot(dy.data + i * dy.row, out.data + i * out.row, value_width));
    real top = statistics[0], weight = statistics[1];
    for (int64_t j = 0; j < columns; j += LANES) {
      vector p = exp_nonpositive(load(work->scores[i] + j) - top) * weight;
      store(work->scores[i] + j, p);
      store(work->dscores[i] + j, p * (load(work->dscores[i] + j) - expected) * scale);
    }
  }
  strided p = {work->scores[0], KEYS, 1}, ds = {work->dscores[0], KEYS, 1};
  multiply_rows(query_rows(output(job, Q), b), !is_opening(job, b), rows, columns, width, ds,
                key_rows(job, input(job, K), b), work);
  multiply_rows(key_rows(job, output(job, K), b), true, columns, rows, width, strided_transpose(ds), q, work);
  multiply_rows(key_rows(job, output(job, V), b), true, columns, rows, value_width, strided_transpose(p), dy, work);
}

// Zeros for dk or dv, in the block's keys.
static void clear_keys(const attention_job *job, const oa_matrix *m, const block *b) {
  const strided rows = key_rows(job, m, b);
  const int64_t width = m->shape.size[3];
  for (int64_t j = 0, keys = oa_min(KEYS, job->problem.keys - b->key); j < keys; j++)
    FOR_VECTORS(width, store_part((real *)rows.data + j * rows.row + i, splat(0), count); KEEP_LOOP);
}

// Looks over `count` finished rows of a gradient.
static void check_rows(const attention_job *job, strided rows, int64_t count, int64_t width) {
  vector_bits flaws = {0};
  for (int64_t i = 0, done = 0; i < count && oa_cpu_affords(&done, width); i++)
    flaws |= row_flaws(rows.data + i * rows.row, width);
  if (!is_flawless(flaws)) *job->flawed = true;
}

// An item is one head of keys and values with all its query heads, so that no two threads add to one gradient. Each of
// the pass's blocks of keys meets the pass's queries in each of those heads.
static void differentiate(const void *context, int64_t first, int64_t end, void *scratch) {
  const attention_job *job = context;
  const attention_problem *problem = &job->problem;
  workspace *work = scratch;
  for (int64_t item = first, done = 0; item < end; item++) {
    const int64_t batch = item * problem->group / problem->heads, first_head = item * problem->group % problem->heads;
    for (int64_t key = job->first_key; key < job->end_key; key += KEYS) {
      if (job->first_query > 0 && key > 0 && visible_keys(job, job->end_query - 1, key) == 0) break;
      block b = {.batch = batch, .head = first_head, .key = key};
      for (int i = K; i <= V && job->first_query == 0; i++) clear_keys(job, output(job, i), &b);
      strided keys = transpose_keys(job, input(job, K), &b, work->transposed);
      strided values = transpose_keys(job, input(job, V), &b, work->transposed + problem->width * KEYS);
      for (; b.head < first_head + problem->group; b.head++) {
        for (b.query = job->first_query; b.query < job->end_query && opening_key(job, b.query) <= key;
             b.query += QUERIES) {
          if (!affords_block(job, &done)) return;
          b.rows = oa_min(QUERIES, problem->queries - b.query);
          b.columns = visible_keys(job, b.query + b.rows - 1, key);
          if (b.columns > 0 || is_opening(job, &b)) differentiate_block(job, &b, keys, values, work);
        }
      }
    }
    if (job->end_key < problem->keys || job->end_query < problem->queries) continue;
    block whole = {.batch = batch, .head = first_head};
    check_rows(job, key_rows(job, output(job, K), &whole), problem->keys, problem->width);
    check_rows(job, key_rows(job, output(job, V), &whole), problem->keys, problem->value_width);
    for (; whole.head < first_head + problem->group; whole.head++)
      check_rows(job, query_rows(output(job, Q), &whole), problem->queries, problem->width);
  }
}

// An item has all its queries, so the passes cut those too. A pair costs its softmax and five products, which the
// estimate takes as twice the forward pass's two.
void VARIANT(oa_cpu_attention_backward)(oa_cpu *cpu, const oa_launch *launch) {
  atomic_bool flawed = false;
  attention_job job = job_for(launch, &flawed);
  const attention_problem *problem = &job.problem;
  int64_t items = oa_size(launch->inputs.items[Q], 0) * problem->heads / problem->group;
  int64_t pair_cost = problem->group * (SOFTMAX_COST + 2 * both_widths(&job) / PRODUCTS_PER_OPERATION);
  int64_t queries = oa_min(problem->queries, QUERIES * blocks_per_pass(pair_cost * KEYS * QUERIES));
  int64_t keys = oa_min(problem->keys, KEYS * blocks_per_pass(pair_cost * KEYS * oa_max(queries, TILE_ROWS)));
  for (; job.first_key < problem->keys && !oa_failed(cpu->ctx); job.first_key = job.end_key) {
    job.end_key = oa_min(job.first_key + keys, problem->keys);
    for (job.end_query = 0; job.end_query < problem->queries && !oa_failed(cpu->ctx);) {
      job.first_query = job.end_query;
      job.end_query = oa_min(job.first_query + queries, problem->queries);
      oa_cpu_for(cpu, items, oa_cpu_grain(pair_cost * queries * keys), workspace_size(&job), differentiate, &job);
    }
  }
  if (flawed && !oa_failed(cpu->ctx)) VARIANT(oa_cpu_mend_attention_gradients)(cpu, problem);
}
