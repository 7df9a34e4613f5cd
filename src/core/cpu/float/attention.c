// The forward pass of attention. attention_blocks.h has the mathematics and the blocking.
#include "core/cpu/float/attention_blocks.h"

// Lane l is the largest lane of rows[l], in the manner of `sum_each`.
#define FOLD_MAXIMA(rows, n)                                                                                           \
  _Pragma("GCC unroll 8") for (int i = 0; i + (n) < LANES; i += 2 * (n)) {                                             \
    vector upper = (rows)[i], lower = (rows)[i + (n)];                                                                 \
    (rows)[i] = larger(SHUFFLE(upper, lower, UPPER_ROW, n), SHUFFLE(upper, lower, LOWER_ROW, n));                      \
  }

// The largest scores of LANES rows from `first` on. The keys past a row's sight get -inf. A score that is seen and is
// not finite adds to the flaws. It may be a sum that overflowed, and as -inf it would drop its key without a trace.
FUNCTION vector find_tops(const block *b, int64_t first, workspace *work, vector_bits *flaws) {
  vector tops[LANES];
  for (int64_t row = first; row < first + LANES; row += ABREAST) {
    vector top[ABREAST];
    EACH_ABREAST(top[r] = splat(-INFINITY));
    for (int64_t j = 0; row < b->rows && j < b->columns; j += LANES) {
      EACH_ABREAST({
        vector scores = in_sight(work, row + r, j, -INFINITY);
        *flaws |= flaws_of(in_sight(work, row + r, j, 0));
        store(work->scores[row + r] + j, scores);
        top[r] = larger(scores, top[r]);
      });
    }
    EACH_ABREAST(tops[row - first + r] = top[r]);
  }
  FOLD_MAXIMA(tops, 1)
  FOLD_MAXIMA(tops, 2)
  FOLD_MAXIMA(tops, 4)
  FOLD_MAXIMA(tops, 8)
  return tops[0];
}

// Turns those rows' scores into e^(s - shift), and returns the sum of each.
FUNCTION vector weigh_scores(const block *b, int64_t first, workspace *work, const real *shifts) {
  vector totals[LANES];
  for (int64_t row = 0; row < LANES; row += ABREAST) {
    vector total[ABREAST] = {{0}};
    for (int64_t j = 0; first + row < b->rows && j < b->columns; j += LANES) {
      EACH_ABREAST({
        if (first + row + r >= b->rows) continue; // as in decoding, where one row is all
        real *scores = work->scores[first + row + r] + j;
        vector weights = exp_nonpositive(load(scores) - shifts[row + r]);
        store(scores, weights);
        total[r] += weights;
      });
    }
    EACH_ABREAST(totals[row + r] = total[r]);
  }
  return sum_each(totals);
}

// Adds a block of keys to the softmax of its queries, which never see all their scores at once. Each query keeps
//   top = its largest score so far,   total = the sum of e^(s - top),   out = the sum of e^(s - top) v.
// The first two lie in its statistics. Where a block raises the top, both sums first shrink by e^(old top - new top).
// While a query has seen no key its top is -inf, and 0 is subtracted instead, as -inf - -inf is NaN.
static void attend_block(const attention_job *job, const block *b, strided keys, workspace *work) {
  strided out = query_rows(output(job, 0), b);
  real(*statistics)[2] = (void *)row_of(output(job, 1), b->batch, b->head, b->query);
  const int64_t rows = b->rows, columns = b->columns, width = job->problem.value_width;
  const bool adds = !is_opening(job, b), has_hidden_keys = input(job, MASK) || has_early_keys(job, b);
  score_block(job, b, keys, work);
  for (int64_t first = 0; first < rows; first += LANES) {
    const int64_t count = oa_min(LANES, rows - first);
    real old_tops[LANES], tops[LANES], shifts[LANES], shrinks[LANES], totals[LANES];
    store(old_tops, splat(-INFINITY));
    for (int64_t i = 0; adds && i < count; i++) old_tops[i] = statistics[first + i][0];
    vector_bits flaws = {0};
    const vector top = larger(find_tops(b, first, work, &flaws), load(old_tops));
    const vector shift = choose(top == -INFINITY, splat(0), top);
    store(tops, top), store(shifts, shift), store(shrinks, exp_nonpositive(load(old_tops) - shift));
    // A total of NaN hands a row to attention_mend.c, both ways. Whatever hides keys has made its own NaNs.
    store(totals, weigh_scores(b, first, work, shifts) + (has_hidden_keys || is_flawless(flaws) ? 0 : NAN));
    for (int64_t i = 0; i < count; i++) {
      real *own = statistics[first + i];
      if (adds && shrinks[i] != 1) row_scale((real *)out.data + (first + i) * out.row, width, shrinks[i]);
      own[0] = tops[i];
      own[1] = adds ? own[1] * shrinks[i] + totals[i] : totals[i];
    }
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
