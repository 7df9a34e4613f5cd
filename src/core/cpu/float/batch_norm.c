// Batch norm. A thread takes whole channels, whose later passes then find them in its cache.
#include "core/cpu/rows.h"
#include "core/kernels/images.h"

// A channel c is the `length` elements at c * length + n * step, for each offset below `elements`.
typedef struct {
  const oa_launch *launch;
  const oa_batch_norm_params *params;
  int64_t length, step, elements;
  wide count; // of a channel's elements
} batch_job;

FUNCTION real input_at(const batch_job *job, int input, int64_t c) {
  return ((const real *)oa_cpu_input(job->launch, input))[c];
}

FUNCTION void set_output(const batch_job *job, int output, int64_t c, wide value) {
  ((real *)oa_cpu_output(job->launch, output))[c] = R(value);
}

static void measure(const batch_job *job, int64_t c, wide *mean, wide *variance) {
  const real *x = oa_cpu_input(job->launch, 0);
  real first = x[c * job->length];
  wide sum = 0, squares = 0;
  for (int64_t at = c * job->length; at < job->elements; at += job->step) sum += row_sum(x + at, job->length, first);
  *mean = first + sum / job->count;
  for (int64_t at = c * job->length; at < job->elements; at += job->step)
    squares += row_sum_squares(x + at, job->length, R(*mean));
  wide rest = *mean - R(*mean), excess = squares / job->count - rest * rest;
  *variance = excess < 0 ? 0 : excess;
}

static void record(const batch_job *job, int64_t c, wide mean, wide variance) {
  set_output(job, 1, c, mean);
  set_output(job, 2, c, variance);
  if (!job->launch->outputs.items[3]) return;
  wide momentum = job->params->momentum;
  set_output(job, 3, c, (1 - momentum) * input_at(job, 3, c) + momentum * mean);
  set_output(job, 4, c, (1 - momentum) * input_at(job, 4, c) + momentum * variance * job->count / (job->count - 1));
}

static void normalise_channels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const batch_job *job = context;
  const real *x = oa_cpu_input(job->launch, 0);
  real *restrict y = oa_cpu_output(job->launch, 0);
  for (int64_t c = first; c < end; c++) {
    wide mean, variance;
    if (job->params->training) {
      measure(job, c, &mean, &variance);
      record(job, c, mean, variance);
    } else {
      mean = input_at(job, 3, c);
      variance = input_at(job, 4, c);
    }
    real centre = R(mean), scale = R(input_at(job, 1, c) / sqrt(variance + job->params->eps));
    real shift = R(input_at(job, 2, c) - (mean - centre) * scale); // with what rounding the mean lost
    for (int64_t at = c * job->length; at < job->elements; at += job->step) {
      for (int64_t i = at; i < at + job->length; i++) y[i] = (x[i] - centre) * scale + shift;
    }
  }
}

static void backward_channels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const batch_job *job = context;
  const real *x = oa_cpu_input(job->launch, 0), *dy = oa_cpu_input(job->launch, 4);
  real *restrict dx = oa_cpu_output(job->launch, 0);
  for (int64_t c = first; c < end; c++) {
    real mean = input_at(job, 2, c);
    wide inverse_deviation = 1 / sqrt(input_at(job, 3, c) + job->params->eps), dbeta = 0, dgamma = 0;
    for (int64_t at = c * job->length; at < job->elements; at += job->step) {
      dbeta += row_sum(dy + at, job->length, 0);
      dgamma += sum_terms(TERM_PRODUCT, x + at, dy + at, NULL, job->length, mean) * inverse_deviation;
    }
    set_output(job, 1, c, dgamma);
    set_output(job, 2, c, dbeta);
    real scale = R(input_at(job, 1, c) * inverse_deviation);
    real shift = R(dbeta / job->count), slope = R(dgamma * inverse_deviation / job->count);
    const bool training = job->params->training;
    for (int64_t at = c * job->length; at < job->elements; at += job->step) {
      for (int64_t i = at; i < at + job->length; i++)
        dx[i] = scale * (training ? dy[i] - shift - (x[i] - mean) * slope : dy[i]);
    }
  }
}

static void for_channels(oa_cpu *cpu, const oa_launch *launch, oa_cpu_task *task) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t channels = oa_size(x, 1), length = oa_shape_product(&x->shape, 2, 4), count = oa_size(x, 0) * length;
  batch_job job = {launch, launch->params.data, length, channels * length, oa_elements(x), (wide)count};
  oa_cpu_for(cpu, channels, oa_cpu_grain(3 * count), 0, task, &job);
}

void VARIANT(oa_cpu_batch_norm)(oa_cpu *cpu, const oa_launch *launch) { for_channels(cpu, launch, normalise_channels); }

void VARIANT(oa_cpu_batch_norm_backward)(oa_cpu *cpu, const oa_launch *launch) {
  for_channels(cpu, launch, backward_channels);
}
