// The backward pass of attention. attention_blocks.h has the mathematics and the blocking.
#include "core/cpu/float/attention_blocks.h"

// Lane r is the dot product of row r of each. The last of the `rows` stands in for any after it.
FUNCTION vector dot_rows(strided a, strided b, int64_t rows, int64_t width) {
  vector dots[LANES];
  for (int64_t first = 0; first < LANES; first += ABREAST) {
    vector sums[ABREAST] = {{0}};
    FOR_LONG_ROW(first < rows ? width : 0, EACH_ABREAST({
                   const int64_t row = oa_min(first + r, rows - 1);
                   sums[r] += load_part(a.data + row * a.row + i, count) * load_part(b.data + row * b.row + i, count);
                 }));
    EACH_ABREAST(dots[first + r] = sums[r]);
  }
  return sum_each(dots);
}

// One block's share of the three gradients. From out = p v come dv = p^T dy and dp = dy v^T. The softmax turns dp into
// p (dp - expected), where `expected` is the sum of p dp along the whole row. That sum is dy . out, which needs no
// other block. With ds the gradient of q k^T:
//   p  = e^(s - top) / total, from the saved statistics      dq += ds k
//   ds = p (dy v^T - dy . out) scale                         dk += ds^T q        dv += p^T dy
// Unless it `adds`, it overwrites dk and dv.
static void differentiate_block(const attention_job *job, const block *b, strided keys, strided values, bool adds,
                                workspace *work) {
  strided q = query_rows(input(job, Q), b), dy = query_rows(input(job, DY), b), out = query_rows(input(job, OUT), b);
  const real(*statistics)[2] = (const void *)row_of(input(job, STATISTICS), b->batch, b->head, b->query);
  const int64_t rows = b->rows, columns = b->columns, width = job->problem.width,
                value_width = job->problem.value_width;
  const real scale = job->problem.scale;
  real expected[ROOM];
  for (int64_t first = 0; first < rows; first += LANES) {
    store(expected + first,
          dot_rows(strided_from(dy, first, 0), strided_from(out, first, 0), rows - first, value_width));
  }
  score_block(job, b, keys, work);
  multiply_by_keys(job, b, work->dscores[0], input(job, DY), values, 1, work);
  for (int64_t row = 0; row < rows; row += ABREAST) {
    real top[ABREAST], weight[ABREAST];
    EACH_ABREAST({
      const real *own = statistics[oa_min(row + r, rows - 1)];
      top[r] = own[0], weight[r] = own[1];
    });
    for (int64_t j = 0; j < columns; j += LANES) {
      EACH_ABREAST({
        vector p = exp_nonpositive(in_sight(work, row + r, j, -INFINITY) - top[r]) * weight[r];
        real *ds = work->dscores[row + r] + j;
        store(work->scores[row + r] + j, p);
        store(ds, p * (load(ds) - expected[row + r]) * scale);
      });
    }
  }
  strided p = {work->scores[0], KEYS, 1}, ds = {work->dscores[0], KEYS, 1};
  multiply_rows(query_rows(output(job, Q), b), !is_opening(job, b), rows, columns, width, ds,
                key_rows(job, input(job, K), b), work);
  multiply_rows(key_rows(job, output(job, K), b), adds, columns, rows, width, strided_transpose(ds), q, work);
  multiply_rows(key_rows(job, output(job, V), b), adds, columns, rows, value_width, strided_transpose(p), dy, work);
}

// Zeros for dk and dv, in the block's keys from `start` on.
static void clear_keys(const attention_job *job, const block *b, int64_t start) {
  for (int which = K; which <= V; which++) {
    const strided rows = key_rows(job, output(job, which), b);
    const int64_t width = oa_size(output(job, which), 3);
    for (int64_t j = start, keys = oa_min(KEYS, job->problem.keys - b->key); j < keys; j++)
      FOR_VECTORS(width, store_part((real *)rows.data + j * rows.row + i, splat(0), count); KEEP_LOOP);
  }
}

// Looks over `length` finished rows of a gradient, as one long row if they have no gaps.
static void check_rows(const attention_job *job, strided rows, int64_t length, int64_t width) {
  vector_bits flaws = {0};
  if (rows.row == width) width *= length, length = 1;
  for (int64_t row = 0, done = 0; row < length && oa_cpu_affords(&done, width); row++)
    FOR_LONG_ROW(width, flaws |= flaws_of(load_part(rows.data + row * rows.row + i, count)));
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
      bool is_blank = job->first_query == 0; // these rows of dk and dv
      strided keys = transpose_keys(job, input(job, K), &b, work->transposed);
      strided values = transpose_keys(job, input(job, V), &b, work->transposed + problem->width * KEYS);
      for (; b.head < first_head + problem->group; b.head++) {
        // The last queries see the most keys. They come first, so that little is left to clear.
        for (b.query = (job->end_query - 1) / QUERIES * QUERIES; b.query >= job->first_query; b.query -= QUERIES) {
          if (opening_key(job, b.query) > key) continue;
          if (!affords_block(job, &done)) return;
          b.rows = oa_min(QUERIES, problem->queries - b.query);
          b.columns = visible_keys(job, b.query + b.rows - 1, key);
          if (b.columns == 0 && !is_opening(job, &b)) continue;
          if (is_blank) clear_keys(job, &b, b.columns);
          differentiate_block(job, &b, keys, values, !is_blank, work);
          is_blank = false;
        }
      }
      b.head = first_head;
      if (is_blank) clear_keys(job, &b, 0);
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
