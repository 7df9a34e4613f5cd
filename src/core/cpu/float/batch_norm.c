// Batch norm of x [N, C, H, W]: y = (x - mean) / sqrt(variance + eps) * gamma + beta. Training takes the mean and the
// variance of each channel over N, H and W; evaluation uses the running ones. A thread takes whole channels, whose
// later passes then find them in its cache.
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

// Runs over the channel's runs of `length` elements, each of which starts at `at`.
#define FOR_RUNS(job, c)                                                                                               \
  for (int64_t at = (c) * (job)->length, done = 0; at < (job)->elements && oa_cpu_affords(&done, (job)->length + 16);  \
       at += (job)->step)

// Over the channel, the sum of a term (rows.h) of x * shrink - shift.
FUNCTION wide channel_sum(const batch_job *job, int64_t c, row_term term, const real *x, const real *y, wide shrink,
                          real shift) {
  wide sum = 0;
  FOR_RUNS(job, c) {
    const real *factors = term == TERM_PRODUCT ? y + at : NULL;
    sum += shrink == 1 ? sum_terms(term, x + at, factors, NULL, job->length, shift)
                       : sum_shrunk_terms(term, x + at, factors, job->length, shift);
  }
  return sum;
}

// The mean and the variance of a channel times `shrink`, which is 1 unless their sums would overflow.
typedef struct {
  wide shrink, mean, variance;
} moments;

// In two passes that do not cancel, as `statistics_of` in norm.c explains.
FUNCTION moments measure(const batch_job *job, int64_t c, const wide shrink) {
  const real *x = oa_cpu_input(job->launch, 0);
  real first = R(x[c * job->length] * shrink);
  wide mean = first + channel_sum(job, c, TERM_PLAIN, x, NULL, shrink, first) / job->count, rest = mean - R(mean);
  wide excess = channel_sum(job, c, TERM_SQUARE, x, NULL, shrink, R(mean)) / job->count - rest * rest;
  return (moments){shrink, mean, excess < 0 ? 0 : excess};
}

static __attribute__((cold, noinline)) moments measure_shrunk(batch_job job, int64_t c) {
  return measure(&job, c, SHRINK);
}

FUNCTION wide inverse_deviation_of(const batch_job *job, moments m) {
  return 1 / sqrt(m.variance + job->params->eps * m.shrink * m.shrink);
}

// Saves the statistics for the backward pass, and moves the running ones towards them. The running variance is the
// unbiased one, with count - 1.
FUNCTION void record(const batch_job *job, int64_t c, moments m) {
  wide mean = m.mean / m.shrink, momentum = job->params->momentum;
  set_output(job, 1, c, mean);
  set_output(job, 2, c, m.variance / m.shrink / m.shrink);
  if (!job->launch->outputs.items[3]) return;
  wide added = momentum * m.variance * job->count / (job->count - 1) / m.shrink / m.shrink;
  set_output(job, 3, c, (1 - momentum) * input_at(job, 3, c) + momentum * mean);
  set_output(job, 4, c, (1 - momentum) * input_at(job, 4, c) + added);
}

static void normalise_channels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const batch_job copy = *(const batch_job *)context, *job = &copy; // which no call can be suspected of changing
  const real *x = oa_cpu_input(job->launch, 0);
  real *restrict y = oa_cpu_output(job->launch, 0);
  for (int64_t c = first; c < end; c++) {
    moments m;
    if (job->params->training) {
      m = measure(job, c, 1);
      if (!isfinite(m.variance)) m = measure_shrunk(copy, c);
      record(job, c, m);
    } else {
      m = (moments){1, input_at(job, 3, c), input_at(job, 4, c)};
    }
    real shrink = R(m.shrink), centre = R(m.mean), scale = R(input_at(job, 1, c) * inverse_deviation_of(job, m));
    real shift = R(input_at(job, 2, c) - (m.mean - centre) * scale); // with what rounding the mean lost
    FOR_RUNS(job, c) { OA_FOR_LONG(i, job->length) y[at + i] = (x[at + i] * shrink - centre) * scale + shift; }
  }
}

// With u the normalised x: dbeta = sum(dy), dgamma = sum(dy u), and dx = gamma / deviation * dy, from which training
// takes mean(dy) + u mean(dy u), as x also moves the statistics.
static void backward_channels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const batch_job copy = *(const batch_job *)context, *job = &copy; // which no call can be suspected of changing
  const real *x = oa_cpu_input(job->launch, 0), *dy = oa_cpu_input(job->launch, 4);
  real *restrict dx = oa_cpu_output(job->launch, 0);
  const bool training = job->params->training;
  for (int64_t c = first; c < end; c++) {
    moments m = {1, input_at(job, 2, c), input_at(job, 3, c)};
    wide dbeta = 0, products = 0;
    FOR_RUNS(job, c) {
      dbeta += row_sum(dy + at, job->length, 0);
      products += sum_terms(TERM_PRODUCT, x + at, dy + at, NULL, job->length, R(m.mean));
    }
    if (training && !isfinite(m.variance)) m = measure_shrunk(copy, c); // it did not fit where it was saved
    wide inverse_deviation = inverse_deviation_of(job, m), dgamma = products * inverse_deviation;
    if (m.shrink != 1 || !isfinite(products)) {
      wide further = SHRINK / m.shrink;
      dgamma = channel_sum(job, c, TERM_PRODUCT, x, dy, SHRINK, R(m.mean * further)) * inverse_deviation / further;
    }
    set_output(job, 1, c, dgamma);
    set_output(job, 2, c, dbeta);
    real shrink = R(m.shrink), mean = R(m.mean), scale = R(input_at(job, 1, c) * inverse_deviation * m.shrink);
    real shift = R(dbeta / job->count), slope = R(dgamma * inverse_deviation / job->count);
    FOR_RUNS(job, c) {
      OA_FOR_LONG(i, job->length)
      dx[at + i] = scale * (training ? dy[at + i] - shift - (x[at + i] * shrink - mean) * slope : dy[at + i]);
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
