// Attention in blocks, forward and backward, with memory linear in the sequence length. A block of keys is transposed
// once and then meets the queries a few rows at a time; causal blocks stop at the last key that they can see.
#include <stdatomic.h>

#include "core/cpu/float/multiply.h"
#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

enum { KEYS = 128, QUERIES = 24, QUERIES_PER_ITEM = 10 * QUERIES, FEW_QUERIES = 4 };
enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, DY }; // inputs

typedef struct {
  const oa_launch *launch;
  real scale;
  real headroom;           // a power of two by which the forward pass multiplies the weights of the values
  atomic_bool *overflowed; // set if a result is not finite
  bool causal;
  bool by_dots;                                       // so few queries meet a key that it is read as it lies
  int64_t heads, group, queries, keys, width;         // `group` query heads share one head of keys and values
  int64_t first_key, end_key, first_query, end_query; // what a pass takes; only the backward one divides the queries
} attention_job;

// Queries [query, query + rows) of one head against keys [key, key + columns).
typedef struct {
  int64_t batch, head, query, rows, key, columns;
} block;

typedef struct {
  real multiply[MULTIPLY_SCRATCH];
  real scores[QUERIES][KEYS], dscores[QUERIES][KEYS];
  real transposed[]; // [width, KEYS] keys, then as many values
} workspace;

static attention_job job_for(const oa_launch *launch) {
  const oa_attention_params *params = launch->params.data;
  const oa_matrix *q = launch->inputs.items[Q], *k = launch->inputs.items[K];
  const int32_t *length = oa_cpu_input(launch, LENGTH);
  int64_t group = oa_size(q, 1) / oa_size(k, 1), queries = oa_size(q, 2);
  return (attention_job){.launch = launch,
                         .scale = R(params->scale),
                         .headroom = 1,
                         .causal = params->causal,
                         .by_dots = (queries == 1 ? group : queries) <= FEW_QUERIES && oa_size(q, 3) >= LANES,
                         .heads = oa_size(q, 1),
                         .group = group,
                         .queries = queries,
                         .keys = length ? *length : oa_size(k, 2),
                         .width = oa_size(q, 3)};
}

// How many blocks, each with `work` multiply-adds, an item may take in one pass.
static int64_t blocks_per_pass(int64_t work) { return oa_max(MOST_PIECE / work, 1); }

// A pass takes one block of keys at least, which is long if the heads are very wide or very many share it.
FUNCTION bool affords_block(const attention_job *job, int64_t *done) {
  return affords_products(done, (int64_t)QUERIES * KEYS * job->width);
}

static size_t workspace_size(const attention_job *job) {
  return sizeof(workspace) + 2 * (size_t)job->width * sizeof(real[KEYS]);
}

FUNCTION real *row_of(const oa_matrix *m, int64_t batch, int64_t head, int64_t position) {
  return (real *)oa_data(m) + batch * m->stride[0] + head * m->stride[1] + position * m->stride[2];
}

FUNCTION strided query_rows(const oa_matrix *m, const block *b) {
  return (strided){row_of(m, b->batch, b->head, b->query), m->stride[2], m->stride[3]};
}

FUNCTION strided key_rows(const attention_job *job, const oa_matrix *m, const block *b) {
  return (strided){row_of(m, b->batch, b->head / job->group, b->key), m->stride[2], 1};
}

// How many of the KEYS keys from `key` on a query can see.
FUNCTION int64_t visible_keys(const attention_job *job, int64_t query, int64_t key) {
  int64_t end = job->causal ? query + 1 + job->keys - job->queries : job->keys;
  return oa_max(0, oa_min(end - key, KEYS));
}

// Rows of keys or values as [width, KEYS]: a view, or a copy padded with zeros to whole vectors. Both directions must
// choose alike, or a large score would round differently from the maximum that was saved for it.
static strided transpose_keys(const attention_job *job, strided rows, int64_t key, real *to) {
  if (job->by_dots) return strided_transpose(rows);
  int64_t count = oa_min(KEYS, job->keys - key);
  if (count % LANES != 0) oa_cpu_clear(to, (size_t)job->width * sizeof(real[KEYS]));
  VARIANT(oa_cpu_pack)(to, KEYS, strided_transpose(rows), job->width, count);
  return (strided){to, KEYS, 1};
}

// out [rows, columns] = alpha * rows_of_a transposed_keys, in whole vectors if the keys are padded.
static void multiply_by_keys(const attention_job *job, const block *b, real *out, strided a, strided keys, real alpha,
                             workspace *work) {
  block_product p = {
      .m = b->rows, .n = b->columns, .k = job->width, .a = a, .b = keys, .out = out, .out_row = KEYS, .alpha = alpha};
  if (job->by_dots) {
    VARIANT(oa_cpu_multiply_by_dots)(&p);
  } else {
    p.n = oa_round_up(p.n, LANES);
    VARIANT(oa_cpu_multiply)(&p, work->multiply);
  }
}

// out [m, width] = (out, if `accumulate`) + a [m, k] b [k, width].
static void multiply_rows(const attention_job *job, strided out, bool accumulate, int64_t m, int64_t k, strided a,
                          strided b, workspace *work) {
  block_product p = {m, job->width, k, a, b, accumulate ? out : (strided){NULL, 0, 0}, (real *)out.data, out.row, 1, 1};
  if (m == 1) {
    VARIANT(oa_cpu_multiply_by_rows)(&p);
  } else {
    VARIANT(oa_cpu_multiply)(&p, work->multiply);
  }
}

// The block's masked scores, with -inf for hidden keys up to a whole number of vectors.
static void score_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  const oa_matrix *mask = job->launch->inputs.items[MASK];
  multiply_by_keys(job, b, work->scores[0], query_rows(job->launch->inputs.items[Q], b), keys, job->scale, work);
  for (int64_t i = 0; i < b->rows; i++) {
    int64_t visible = visible_keys(job, b->query + i, b->key);
    real *scores = work->scores[i];
    if (mask) {
      strided added = strided_from(query_rows(mask, b), i, b->key);
      for (int64_t j = 0; j < visible; j++) scores[j] += added.data[j * added.column];
    }
    for (int64_t j = visible / LANES * LANES; j < b->columns; j += LANES) {
      store(scores + j, choose(first_lanes(visible - j), load(scores + j), splat(-INFINITY)));
    }
  }
}

// Online softmax: the statistics hold each row's maximum and sum so far, and the output is rescaled to match.
static void attend_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  strided out = query_rows(job->launch->outputs.items[0], b);
  real *statistics = row_of(job->launch->outputs.items[1], b->batch, b->head, b->query);
  int64_t padded = oa_round_up(b->columns, LANES);
  score_block(job, b, keys, work);
  real tops[QUERIES];
  for (int64_t i = 0; i < b->rows; i++) tops[i] = row_max(work->scores[i], padded);
  for (int64_t i = 0; i < b->rows; i++, statistics += 2) {
    real top = tops[i] > statistics[0] ? tops[i] : statistics[0], shift = top == -INFINITY ? 0 : top;
    if (b->key > 0 && top != statistics[0]) {
      real shrink = quick_exp(statistics[0] - shift);
      statistics[1] *= shrink;
      row_scale((real *)out.data + i * out.row, job->width, shrink);
    }
    statistics[0] = top;
    statistics[1] += R(row_exp(work->scores[i], work->scores[i], padded, shift));
  }
  for (int64_t i = 0; job->headroom != 1 && i < b->rows; i++) row_scale(work->scores[i], padded, job->headroom);
  strided values = key_rows(job, job->launch->inputs.items[V], b);
  multiply_rows(job, out, b->key > 0, b->rows, b->columns, (strided){work->scores[0], KEYS, 1}, values, work);
}

// An item is up to QUERIES_PER_ITEM queries of one head.
static void attend(const void *context, int64_t first, int64_t end, void *scratch) {
  const attention_job *job = context;
  workspace *work = scratch;
  int64_t per_head = oa_divide_up(job->queries, QUERIES_PER_ITEM);
  for (int64_t item = first, done = 0; item < end; item++) {
    block b = {.batch = item / per_head / job->heads, .head = item / per_head % job->heads};
    int64_t start = item % per_head * QUERIES_PER_ITEM, stop = oa_min(start + QUERIES_PER_ITEM, job->queries);
    real(*statistics)[2] = (void *)row_of(job->launch->outputs.items[1], b.batch, b.head, 0);
    for (int64_t query = start; job->first_key == 0 && query < stop; query++) {
      statistics[query][0] = -INFINITY;
      statistics[query][1] = 0;
    }
    for (b.key = job->first_key; b.key < job->end_key; b.key += KEYS) {
      if (b.key > 0 && visible_keys(job, stop - 1, b.key) == 0) break;
      strided keys = transpose_keys(job, key_rows(job, job->launch->inputs.items[K], &b), b.key, work->transposed);
      for (b.query = start; b.query < stop; b.query += QUERIES) {
        if (!affords_block(job, &done)) return;
        b.rows = oa_min(QUERIES, stop - b.query);
        b.columns = visible_keys(job, b.query + b.rows - 1, b.key);
        if (b.columns > 0 || b.key == 0) attend_block(job, &b, keys, work); // the first block also clears the output
      }
    }
    if (job->end_key < job->keys) continue;
    vector zeros = {0}; // unless a result is not finite
    const oa_matrix *result = job->launch->outputs.items[0];
    const int64_t width = job->width, stride = result->stride[2];
    real *out = row_of(result, b.batch, b.head, start), growth = 1 / job->headroom;
    for (int64_t query = start; query < stop; query++, out += stride) {
      real *row = statistics[query];
      row[0] = row[1] == 0 ? 0 : row[0];
      row[1] = row[1] == 0 ? 0 : 1 / row[1];
      real factor = row[1] * growth;
      FOR_VECTORS(width, vector v = load_part(out + i, count) * factor; store_part(out + i, v, count); zeros += v * 0);
    }
    if (sum_of_lanes(zeros) != 0) *job->overflowed = true;
  }
}

static void attend_in_passes(oa_cpu *cpu, attention_job job) {
  int64_t items = oa_size(job.launch->inputs.items[Q], 0) * job.heads * oa_divide_up(job.queries, QUERIES_PER_ITEM);
  int64_t key_cost = (oa_min(job.queries, QUERIES_PER_ITEM) + 4) * (4 + job.width / 8);
  int64_t keys = KEYS * blocks_per_pass(16 * key_cost * KEYS);
  atomic_bool overflowed = false;
  job.overflowed = &overflowed;
  do {
    job.end_key = job.first_key + keys;
    oa_cpu_for(cpu, items, oa_cpu_grain(key_cost * oa_min(keys, job.keys)), workspace_size(&job), attend, &job);
    job.first_key = job.end_key;
    if (overflowed && job.headroom == 1) { // again, with weights whose sum is below 1
      job.headroom = R(ldexp(1, -1 - ilogb((double)job.keys + 1)));
      job.first_key = 0;
    }
  } while (job.first_key < job.keys && !oa_failed(cpu->ctx));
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
  attention_job job = job_for(launch);
  if (job.queries > 1 || job.group == 1) {
    attend_in_passes(cpu, job);
    return;
  }
  // One token sees every key. The heads that share them become its queries, so that they are read once.
  oa_matrix views[4], *const *inputs = launch->inputs.items, *const *outputs = launch->outputs.items;
  oa_launch folded = *launch;
  folded.inputs = OA_LIST(heads_as_queries(&views[0], inputs[Q], job.group), inputs[K], inputs[V],
                          heads_as_queries(&views[1], inputs[MASK], job.group), inputs[LENGTH]);
  folded.outputs =
      OA_LIST(heads_as_queries(&views[2], outputs[0], job.group), heads_as_queries(&views[3], outputs[1], job.group));
  job = job_for(&folded);
  job.causal = false;
  attend_in_passes(cpu, job);
}

// With p the probabilities: dv += p^T dy, ds = p (dy v^T - dy . out) scale, dq += ds k and dk += ds^T q.
static void differentiate_block(const attention_job *job, const block *b, strided keys, strided values,
                                workspace *work) {
  oa_matrix *const *inputs = job->launch->inputs.items, *const *outputs = job->launch->outputs.items;
  strided dy = query_rows(inputs[DY], b), out = query_rows(inputs[OUT], b);
  const real *statistics = row_of(inputs[STATISTICS], b->batch, b->head, b->query);
  score_block(job, b, keys, work);
  multiply_by_keys(job, b, work->dscores[0], dy, values, 1, work);
  for (int64_t i = 0; i < b->rows; i++, statistics += 2) {
    real expected = R(row_dot(dy.data + i * dy.row, out.data + i * out.row, job->width));
    real top = statistics[0], weight = statistics[1], scale = job->scale;
    for (int64_t j = 0; j < b->columns; j += LANES) {
      vector p = exp_nonpositive(load(work->scores[i] + j) - top) * weight;
      store(work->scores[i] + j, p);
      store(work->dscores[i] + j, p * (load(work->dscores[i] + j) - expected) * scale);
    }
  }
  strided p = {work->scores[0], KEYS, 1}, ds = {work->dscores[0], KEYS, 1};
  multiply_rows(job, query_rows(outputs[Q], b), b->key > 0, b->rows, b->columns, ds, key_rows(job, inputs[K], b), work);
  multiply_rows(job, key_rows(job, outputs[K], b), true, b->columns, b->rows, strided_transpose(ds),
                query_rows(inputs[Q], b), work);
  multiply_rows(job, key_rows(job, outputs[V], b), true, b->columns, b->rows, strided_transpose(p), dy, work);
}

// An item is one head of keys and values with all its query heads, so that no two threads add to one gradient.
static void differentiate(const void *context, int64_t first, int64_t end, void *scratch) {
  const attention_job *job = context;
  oa_matrix *const *inputs = job->launch->inputs.items, *const *outputs = job->launch->outputs.items;
  workspace *work = scratch;
  int64_t key_heads = job->heads / job->group;
  for (int64_t item = first, done = 0; item < end; item++) {
    int64_t batch = item / key_heads, key_head = item % key_heads;
    for (int64_t key = job->first_key; key < job->end_key; key += KEYS) {
      if (job->first_query > 0 && key > 0 && visible_keys(job, job->end_query - 1, key) == 0) break;
      for (int64_t j = key; job->first_query == 0 && j < oa_min(key + KEYS, job->keys); j++) {
        memset(row_of(outputs[K], batch, key_head, j), 0, (size_t)job->width * sizeof(real));
        memset(row_of(outputs[V], batch, key_head, j), 0, (size_t)job->width * sizeof(real));
      }
      block b = {.batch = batch, .head = key_head * job->group, .key = key};
      strided keys = transpose_keys(job, key_rows(job, inputs[K], &b), key, work->transposed);
      strided values = transpose_keys(job, key_rows(job, inputs[V], &b), key, work->transposed + job->width * KEYS);
      for (; b.head < (key_head + 1) * job->group; b.head++) {
        for (b.query = job->first_query; b.query < job->end_query; b.query += QUERIES) {
          if (!affords_block(job, &done)) return;
          b.rows = oa_min(QUERIES, job->queries - b.query);
          b.columns = visible_keys(job, b.query + b.rows - 1, key);
          if (b.columns > 0 || key == 0) differentiate_block(job, &b, keys, values, work);
        }
      }
    }
  }
}

void VARIANT(oa_cpu_attention_backward)(oa_cpu *cpu, const oa_launch *launch) {
  attention_job job = job_for(launch);
  int64_t items = oa_size(launch->inputs.items[Q], 0) * job.heads / job.group;
  int64_t pair_cost = job.group * (4 + job.width / 4);
  int64_t queries = oa_min(job.queries, QUERIES * blocks_per_pass(16 * pair_cost * KEYS * QUERIES));
  int64_t keys = oa_min(job.keys, KEYS * blocks_per_pass(16 * pair_cost * KEYS * oa_max(queries, TILE_ROWS)));
  for (; job.first_key < job.keys && !oa_failed(cpu->ctx); job.first_key = job.end_key) {
    job.end_key = oa_min(job.first_key + keys, job.keys);
    for (job.first_query = 0; job.first_query < job.queries && !oa_failed(cpu->ctx); job.first_query = job.end_query) {
      job.end_query = oa_min(job.first_query + queries, job.queries);
      oa_cpu_for(cpu, items, oa_cpu_grain(pair_cost * queries * keys), workspace_size(&job), differentiate, &job);
    }
  }
}
