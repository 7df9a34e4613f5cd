// Cross-entropy over rows, forward and backward. With a smoothing of s, the target puts 1 - s on the label and spreads
// s over all classes:
//
//   loss = log(total) - (1 - s) (x[label] - top) - s mean(x - top)
//
// The probabilities are never stored. The backward pass computes them again, from two statistics of each row: `top`
// and `others`, which softmax.h defines.
#include "core/cpu/float/softmax.h"
#include "core/kernels/layers.h"

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
  oa_cross_entropy_params params;
  const real *logits;
  const void *labels;
  oa_dtype label_dtype;
  int64_t rows, classes;
} loss_job;

enum { NOT_COUNTED = -1 };

// NOT_COUNTED for the ignored label, and for a bad one, which also fails the launch.
FUNCTION int64_t label_of(const loss_job *job, int64_t row) {
  int64_t label = oa_read_integer(job->labels, row, job->label_dtype);
  if (label == job->params.ignored) return NOT_COUNTED;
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

// The two statistics of a batch of rows.
typedef struct {
  real tops[MOST_PANEL_ROWS], others[MOST_PANEL_ROWS];
} batch_statistics;

// Rows that are not counted are skipped, as much of a padded batch may be.
static void measure_long_rows(const loss_job *job, int64_t first, int64_t rows, batch_statistics *found) {
  const int64_t together = rows_together(job->classes);
  for (int64_t r = 0; r < rows;) {
    const real *x[LANES];
    real tops[LANES], others[LANES];
    int64_t places[LANES], count = 0;
    for (; r < rows && count < together; r++) {
      x[count] = job->logits + (first + r) * job->classes;
      places[count] = r;
      count += label_of(job, first + r) != NOT_COUNTED;
    }
    VARIANT(oa_cpu_row_statistics)(x, count, job->classes, tops, others);
    for (int64_t i = 0; i < count; i++) found->tops[places[i]] = tops[i], found->others[places[i]] = others[i];
  }
}

static void cross_entropy_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  const loss_job job = *(const loss_job *)context; // a copy, which no store can be suspected of changing
  const wide smoothing = job.params.smoothing;
  const int64_t width = job.classes > SHORT_ROW ? MOST_PANEL_ROWS : panel_width(job.classes);
  for (; first < end; first += width) {
    const panel p = {scratch, job.classes, oa_min(width, end - first), width};
    const real *x = job.logits + first * job.classes;
    real *losses = (real *)oa_data(job.launch->outputs.items[0]) + first, *counted = losses + job.rows;
    batch_statistics found;
    if (job.classes > SHORT_ROW) {
      measure_long_rows(context, first, p.rows, &found);
    } else {
      VARIANT(oa_cpu_fill_panel)(p, x, 1);
      VARIANT(oa_cpu_panel_statistics)(p, found.tops, found.others);
    }
    for (int64_t r = 0; r < p.rows; r++, x += job.classes) {
      const int64_t label = label_of(&job, first + r);
      if (label == NOT_COUNTED) {
        counted[r] = losses[r] = found.tops[r] = found.others[r] = 0;
        continue;
      }
      wide target = smoothing < 1 ? (1 - smoothing) * ((wide)x[label] - found.tops[r]) : 0; // 0 times -inf would be NaN
      if (smoothing > 0) target += weighted_mean_gap(x, job.classes, found.tops[r], smoothing);
      losses[r] = R(-target);
      counted[r] = 1;
    }
    for (int64_t r = 0; r < p.rows; r += LANES) {
      const int64_t count = oa_min(LANES, p.rows - r);
      store_part(losses + r, load_part(losses + r, count) + log_of_total(load_part(found.others + r, count)), count);
    }
    real *statistics = (real *)oa_cpu_output(job.launch, 1) + 2 * first;
    VARIANT(oa_cpu_transpose)(statistics, 2, (const real *)&found, MOST_PANEL_ROWS, 2, p.rows);
  }
}

// dlogits = factor * (softmax - the smoothed one-hot label). Where the label is the likeliest class, its probability
// less 1 is minus that of the others, which does not cancel.
static void cross_entropy_backward_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  const loss_job job = *(const loss_job *)context;
  const int64_t classes = job.classes, width = classes > SHORT_ROW ? MOST_PANEL_ROWS : panel_width(classes);
  const real factor = *(const real *)oa_cpu_input(job.launch, 3), smoothing = R(job.params.smoothing);
  const real spread = factor * smoothing / R(classes);
  for (; first < end; first += width) {
    const panel p = {scratch, classes, oa_min(width, end - first), width};
    const real *x = job.logits + first * classes, *statistics = (const real *)oa_cpu_input(job.launch, 2) + 2 * first;
    real *dx = (real *)oa_data(job.launch->outputs.items[0]) + first * classes, weights[MOST_PANEL_ROWS];
    batch_statistics found;
    VARIANT(oa_cpu_transpose)((real *)&found, MOST_PANEL_ROWS, statistics, 2, p.rows, 2);
    FOR_VECTORS(p.rows, store(weights + i, factor / (1 + load_part(found.others + i, count))));
    if (classes <= SHORT_ROW) {
      VARIANT(oa_cpu_fill_panel)(p, x, 1);
      for (int64_t r = 0; r < p.rows; r += LANES) {
        const vector top = load_part(found.tops + r, oa_min(LANES, p.rows - r)), weight = load(weights + r);
        for (real *at = p.elements + r, *last = at + classes * width; at < last; at += width)
          store(at, exp_nonpositive(load(at) - top) * weight - spread);
      }
      VARIANT(oa_cpu_empty_panel)(p, dx, 1);
    }
    for (int64_t r = 0; r < p.rows; r++, x += classes, dx += classes) {
      const int64_t label = label_of(&job, first + r);
      if (label == NOT_COUNTED) {
        oa_cpu_clear(dx, (size_t)classes * sizeof(real));
        continue;
      }
      const real top = found.tops[r], weight = weights[r];
      if (classes > SHORT_ROW)
        FOR_LONG_ROW(classes,
                     store_part(dx + i, exp_nonpositive(load_part(x + i, count) - top) * weight - spread, count));
      // An index instead of a branch, which would often be mispredicted.
      const real slopes[] = {dx[label] - factor * (1 - smoothing),
                             factor * smoothing - spread - weight * found.others[r]};
      dx[label] = slopes[x[label] == top];
    }
  }
}

static void run_loss(oa_cpu *cpu, const oa_launch *launch, oa_cpu_task *task) {
  const oa_matrix *logits = launch->inputs.items[0], *labels = launch->inputs.items[1];
  const loss_job job = {cpu,
                        launch,
                        *(const oa_cross_entropy_params *)launch->params.data,
                        oa_data(logits),
                        oa_data(labels),
                        labels->dtype,
                        oa_size(logits, 0),
                        oa_size(logits, 1)};
  oa_cpu_for(cpu, job.rows, rows_per_range(job.classes), job.classes > SHORT_ROW ? 0 : panel_bytes(job.classes), task,
             &job);
}

void VARIANT(oa_cpu_cross_entropy)(oa_cpu *cpu, const oa_launch *launch) { run_loss(cpu, launch, cross_entropy_rows); }

void VARIANT(oa_cpu_cross_entropy_backward)(oa_cpu *cpu, const oa_launch *launch) {
  run_loss(cpu, launch, cross_entropy_backward_rows);
}
