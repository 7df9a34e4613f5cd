// Softmax and cross-entropy over rows, forward and backward. With `top` the largest element of a row x:
//
//   softmax[i]     = e^(x[i] - top) / total,  where total = the sum of e^(x[j] - top)
//   log softmax[i] = x[i] - top - log(total)
//
// Subtracting `top` changes neither result, and keeps every exponential in [0, 1]. A thread takes whole rows, so only
// the first pass over a row reads memory.
#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

// A row costs three passes, and a fixed amount for combining lanes and for a division or a logarithm.
static void for_rows(oa_cpu *cpu, const oa_matrix *x, oa_cpu_task *task, const void *job) {
  oa_cpu_for(cpu, oa_size(x, 0), oa_cpu_grain(3 * oa_size(x, 1) + 64), 0, task, job);
}

// e^shifted, but 0 in the lanes where `shifted` is 0, which are counted in `tops` instead.
FUNCTION vector exp_below_top(vector shifted, vector_bits *tops) {
  vector_bits is_top = shifted == 0; // -1 where it is
  *tops -= is_top;
  return (vector)((vector_bits)exp_nonpositive(shifted) & ~is_top);
}

// The sum of e^(x - top), less the 1 that the largest element gives. Adding that 1 would round away the others where
// they are tiny, and the logarithm of the whole is then made of nothing else. NaN unless `top` is finite.
FUNCTION wide others_mass(const real *x, int64_t length, real top) {
  enum { SIDE_BY_SIDE = 4 }; // vectors, whose long chains of operations then overlap
  wide mass = 0;
  vector_bits tops = {0};
  for (int64_t at = 0;;) {
    vector sums = {0};
    int64_t end = oa_min(at + SUM_BLOCK, length);
    for (; at + SIDE_BY_SIDE * LANES <= end; at += SIDE_BY_SIDE * LANES) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < SIDE_BY_SIDE; v++) sums += exp_below_top(load(x + at + v * LANES) - top, &tops);
    }
    FOR_VECTORS(end - at,
                sums += exp_below_top(keep_part(load_part(x + at + i, count) - top, count, -INFINITY), &tops));
    mass += sum_of_lanes(sums);
    at = end;
    if (at == length || !oa_cpu_reaches(at)) break;
  }
  // Elements that tie with the largest give 1 each.
  return mass + (sum_of_lanes(__builtin_convertvector(tops, vector)) - 1);
}

// log(1 + others). `log` is faster than `log1p`, but adding the 1 costs digits. A double has 29 more than a float, and
// so can spare the 20 that an f32 sum of 2^-20 loses.
FUNCTION wide log_total_of(wide others) {
  return others < (sizeof(real) < sizeof(wide) ? 0x1p-20 : 1) ? log1p(others) : log(1 + others);
}

static void softmax_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const oa_softmax_params *params = launch->params.data;
  int64_t length = oa_size(launch->inputs.items[0], 1);
  for (int64_t row = first; row < end; row++) {
    const real *x = (const real *)oa_cpu_input(launch, 0) + row * length;
    real *y = (real *)oa_cpu_output(launch, 0) + row * length;
    real top = long_row_max(x, length);
    if (params->logarithm) {
      real log_total = R(log_total_of(others_mass(x, length, top)));
      FOR_LONG_ROW(length, store_part(y + i, load_part(x + i, count) - top - log_total, count));
      continue;
    }
    wide total = row_exp(y, x, length, top == -INFINITY && params->zero_if_masked ? 0 : top);
    real factor = total == 0 ? 0 : R(1 / total);
    FOR_LONG_ROW(length, store_part(y + i, load_part(y + i, count) * factor, count));
  }
}

void VARIANT(oa_cpu_softmax)(oa_cpu *cpu, const oa_launch *launch) {
  for_rows(cpu, launch->inputs.items[0], softmax_rows, launch);
}

// For y = log softmax(x): dx = dy - e^y sum(dy).
static void differentiate_logarithms(real *restrict dx, const real *y, const real *dy, int64_t length) {
  real total = R(row_sum(dy, length, 0));
  if (isfinite(total)) {
    OA_FOR_LONG(i, length) dx[i] = dy[i] - quick_exp(y[i]) * total;
    return;
  }
  wide shrunk = sum_shrunk_terms(TERM_PLAIN, dy, NULL, length, 0);
  OA_FOR_LONG(i, length) dx[i] = R((dy[i] * SHRINK - exp(y[i]) * shrunk) / SHRINK);
}

// For y = softmax(x), dy[i]/dx[j] = y[i] ((i == j) - y[j]), and so dx = y (dy - sum(dy y)).
static void softmax_backward_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t length = oa_size(launch->inputs.items[0], 1);
  for (int64_t row = first; row < end; row++) {
    const real *y = (const real *)oa_cpu_input(launch, 0) + row * length;
    const real *dy = (const real *)oa_cpu_input(launch, 1) + row * length;
    real *restrict dx = (real *)oa_cpu_output(launch, 0) + row * length;
    if (((const oa_softmax_params *)launch->params.data)->logarithm) {
      differentiate_logarithms(dx, y, dy, length);
    } else {
      real expected = R(row_dot(dy, y, length));
      OA_FOR_LONG(i, length) dx[i] = y[i] * (dy[i] - expected);
    }
  }
}

void VARIANT(oa_cpu_softmax_backward)(oa_cpu *cpu, const oa_launch *launch) {
  for_rows(cpu, launch->inputs.items[0], softmax_backward_rows, launch);
}

// Cross-entropy. With a smoothing of s, the target puts 1 - s on the label and spreads s over all classes:
//
//   loss = log(total) - (1 - s) (x[label] - top) - s mean(x - top)
//
// The probabilities are never stored. The backward pass computes them again, from two statistics of each row: `top`,
// and `others`, which is total - 1.

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
  const oa_cross_entropy_params *params;
  int64_t rows, classes;
} loss_job;

enum { NOT_COUNTED = -1 };

// NOT_COUNTED for the ignored label, and for a bad one, which also fails the launch.
static int64_t label_of(const loss_job *job, int64_t row) {
  const oa_matrix *labels = job->launch->inputs.items[1];
  int64_t label = oa_read_integer(oa_data(labels), row, labels->dtype);
  if (label == job->params->ignored) return NOT_COUNTED;
  if (label >= 0 && label < job->classes) return label;
  oa_cpu_bad_index(job->cpu, "label", label, job->classes);
  return NOT_COUNTED;
}

// The mean of x - top over the row, times `weight`. Masks of the lowest float make the sum overflow.
static wide weighted_mean_gap(const real *x, int64_t classes, real top, wide weight) {
  wide sum = row_sum(x, classes, top);
  if (isfinite(sum)) return weight * sum / (wide)classes;
  return weight * sum_shrunk_terms(TERM_PLAIN, x, NULL, classes, top * SHRINK) / (wide)classes / SHRINK;
}

static void cross_entropy_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const loss_job *job = context;
  real *losses = oa_cpu_output(job->launch, 0), *counted = losses + job->rows,
       *statistics = oa_cpu_output(job->launch, 1);
  wide smoothing = job->params->smoothing;
  for (int64_t row = first; row < end; row++) {
    int64_t label = label_of(job, row);
    counted[row] = label != NOT_COUNTED;
    losses[row] = statistics[2 * row + 1] = 0;
    if (label == NOT_COUNTED) continue;
    const real *x = (const real *)oa_cpu_input(job->launch, 0) + row * job->classes;
    real top = long_row_max(x, job->classes);
    wide others = others_mass(x, job->classes, top);
    wide target = smoothing < 1 ? (1 - smoothing) * ((wide)x[label] - top) : 0; // 0 times -inf would be NaN
    if (smoothing > 0) target += weighted_mean_gap(x, job->classes, top, smoothing);
    losses[row] = R(-target);
    statistics[2 * row] = top;
    statistics[2 * row + 1] = R(others);
  }
  // Adds log(total) to each loss, a vector of rows at a time. Rows that are not counted add log(1).
  for (; first < end; first += LANES) {
    int64_t count = oa_min(LANES, end - first);
    real logarithms[LANES];
    for (int64_t r = 0; r < LANES; r++) logarithms[r] = statistics[2 * oa_min(first + r, end - 1) + 1];
#pragma GCC unroll 1
    for (int r = 0; r < LANES; r++) logarithms[r] = real_log1p(logarithms[r]);
    store_part(losses + first, load_part(losses + first, count) + load(logarithms), count);
  }
}

// dlogits = factor * (softmax - the smoothed one-hot label). Where the label is the likeliest class, its probability
// less 1 is minus that of the others, which does not cancel.
static void cross_entropy_backward_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const loss_job *job = context;
  const real *statistics = oa_cpu_input(job->launch, 2);
  real factor = *(const real *)oa_cpu_input(job->launch, 3), smoothing = R(job->params->smoothing);
  int64_t classes = job->classes;
  for (int64_t row = first; row < end; row++) {
    const real *x = (const real *)oa_cpu_input(job->launch, 0) + row * classes;
    real *restrict dx = (real *)oa_cpu_output(job->launch, 0) + row * classes;
    int64_t label = label_of(job, row);
    if (label == NOT_COUNTED) {
      oa_cpu_clear(dx, (size_t)classes * sizeof(real));
      continue;
    }
    real top = statistics[2 * row], others = statistics[2 * row + 1];
    real weight = factor / (1 + others), spread = factor * smoothing / R(classes);
    FOR_LONG_ROW(classes, store_part(dx + i, exp_nonpositive(load_part(x + i, count) - top) * weight - spread, count));
    dx[label] = x[label] == top ? factor * smoothing - spread - weight * others : dx[label] - factor * (1 - smoothing);
  }
}

static void run_loss(oa_cpu *cpu, const oa_launch *launch, oa_cpu_task *task) {
  const oa_matrix *logits = launch->inputs.items[0];
  for_rows(cpu, logits, task, &(loss_job){cpu, launch, launch->params.data, oa_size(logits, 0), oa_size(logits, 1)});
}

void VARIANT(oa_cpu_cross_entropy)(oa_cpu *cpu, const oa_launch *launch) { run_loss(cpu, launch, cross_entropy_rows); }

void VARIANT(oa_cpu_cross_entropy_backward)(oa_cpu *cpu, const oa_launch *launch) {
  run_loss(cpu, launch, cross_entropy_backward_rows);
}
