// Softmax and cross-entropy over rows, forward and backward.
#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

static void for_rows(oa_cpu *cpu, const oa_matrix *x, oa_cpu_task *task, const void *job) {
  oa_cpu_for(cpu, oa_size(x, 0), oa_cpu_grain(3 * oa_size(x, 1) + 64), 0, task, job);
}

static void softmax_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  const oa_softmax_params *params = launch->params.data;
  int64_t length = oa_size(launch->inputs.items[0], 1);
  for (int64_t row = first; row < end; row++) {
    const real *x = (const real *)oa_cpu_input(launch, 0) + row * length;
    real *y = (real *)oa_cpu_output(launch, 0) + row * length;
    real top = row_max(x, length);
    if (top == -INFINITY && params->zero_if_masked) top = 0;
    wide total = row_exp(y, x, length, top);
    if (params->logarithm) {
      real log_total = R(log(total));
      for (int64_t i = 0; i < length; i++) y[i] = x[i] - top - log_total;
    } else if (total != 0) {
      row_scale(y, length, R(1 / total));
    }
  }
}

void VARIANT(oa_cpu_softmax)(oa_cpu *cpu, const oa_launch *launch) {
  for_rows(cpu, launch->inputs.items[0], softmax_rows, launch);
}

static void softmax_backward_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_launch *launch = context;
  int64_t length = oa_size(launch->inputs.items[0], 1);
  for (int64_t row = first; row < end; row++) {
    const real *y = (const real *)oa_cpu_input(launch, 0) + row * length;
    const real *dy = (const real *)oa_cpu_input(launch, 1) + row * length;
    real *restrict dx = (real *)oa_cpu_output(launch, 0) + row * length;
    if (((const oa_softmax_params *)launch->params.data)->logarithm) {
      real total = R(row_sum(dy, length, 0));
      for (int64_t i = 0; i < length; i++) dx[i] = dy[i] - quick_exp(y[i]) * total;
    } else {
      real expected = R(row_dot(dy, y, length));
      for (int64_t i = 0; i < length; i++) dx[i] = y[i] * (dy[i] - expected);
    }
  }
}

void VARIANT(oa_cpu_softmax_backward)(oa_cpu *cpu, const oa_launch *launch) {
  for_rows(cpu, launch->inputs.items[0], softmax_backward_rows, launch);
}

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
  const oa_cross_entropy_params *params;
  int64_t rows, classes;
} loss_job;

enum { NOT_COUNTED = -1 };

static int64_t label_of(const loss_job *job, int64_t row) {
  const oa_matrix *labels = job->launch->inputs.items[1];
  int64_t label = oa_read_integer(oa_data(labels), row, labels->dtype);
  if (label == job->params->ignored) return NOT_COUNTED;
  if (label >= 0 && label < job->classes) return label;
  oa_cpu_bad_index(job->cpu, "label", label, job->classes);
  return NOT_COUNTED;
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
    losses[row] = 0;
    if (label == NOT_COUNTED) continue;
    const real *x = (const real *)oa_cpu_input(job->launch, 0) + row * job->classes;
    real top = row_max(x, job->classes), total = R(row_exp(NULL, x, job->classes, top));
    wide target = smoothing < 1 ? (1 - smoothing) * (x[label] - top) : 0;
    if (smoothing > 0) target += smoothing * row_sum(x, job->classes, top) / (wide)job->classes;
    losses[row] = R(log(total) - target);
    statistics[2 * row] = top;
    statistics[2 * row + 1] = total;
  }
}

// dlogits = factor * (softmax - the smoothed one-hot label).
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
      memset(dx, 0, (size_t)classes * sizeof(real));
      continue;
    }
    real top = statistics[2 * row], weight = factor / statistics[2 * row + 1], spread = factor * smoothing / R(classes);
    FOR_VECTORS(classes, store_part(dx + i, exp_nonpositive(load_part(x + i, count) - top) * weight - spread, count));
    dx[label] -= factor * (1 - smoothing);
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
