// The forward pass of attention. attention_blocks.h has the mathematics and the blocking.
#include "core/cpu/float/attention_blocks.h"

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
