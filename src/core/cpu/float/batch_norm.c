// Batch norm of x [N, C, H, W]: y = (x - mean) / sqrt(variance + eps) * gamma + beta, with the mean and the variance of
// each channel over N, H and W. Evaluation uses the running ones, and needs a kernel only for its gradient. A thread
// takes whole channels, whose later passes then find them in its cache.
#include "core/cpu/rows.h"
#include "core/kernels/images.h"

// Gamma and beta have an entry for each of a channel's `parts`: the whole channel, or one of its rows. Part p, counted
// through all channels, is the `length` elements at p * length + n * step, for each offset below `elements`.
typedef struct {
  const oa_launch *launch;
  const oa_batch_norm_params *params;
  int64_t parts, length, step, elements;
  wide count; // of a channel's elements
} batch_job;

FUNCTION real input_at(const batch_job *job, int input, int64_t c) {
  return ((const real *)oa_cpu_input(job->launch, input))[c];
}

FUNCTION void set_output(const batch_job *job, int output, int64_t c, wide value) {
  ((real *)oa_cpu_output(job->launch, output))[c] = R(value);
}

// Runs over the runs of so many elements that begin with the one at `start`. Each starts at `at`.
#define FOR_RUNS(job, start, length)                                                                                   \
  for (int64_t at = (start), done = 0; at < (job)->elements && oa_cpu_affords(&done, (length) + 16); at += (job)->step)

// Runs over the parts `p` of channel c.
#define FOR_PARTS(job, c)                                                                                              \
  for (int64_t p = (c) * (job)->parts, spent = 0;                                                                      \
       p < ((c) + 1) * (job)->parts && oa_cpu_affords(&spent, (job)->length + 16); p++)

// The sum of a term (rows.h) of x * shrink - shift, over the `index`th channel or part, whose runs have this length.
FUNCTION wide sum_runs(const batch_job *job, int64_t index, int64_t length, row_term term, const real *x, const real *y,
                       wide shrink, real shift) {
  wide sum = 0;
  FOR_RUNS(job, index * length, length) {
    const real *factors = term == TERM_PRODUCT ? y + at : NULL;
    sum += shrink == 1 ? sum_terms(term, x + at, factors, NULL, length, shift)
                       : sum_shrunk_terms(term, x + at, factors, length, shift);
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
  const int64_t length = job->parts * job->length;
  real first = R(x[c * length] * shrink);
  wide mean = first + sum_runs(job, c, length, TERM_PLAIN, x, NULL, shrink, first) / job->count, rest = mean - R(mean);
  wide excess = sum_runs(job, c, length, TERM_SQUARE, x, NULL, shrink, R(mean)) / job->count - rest * rest;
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

static void normalise_channels(const batch_job copy, int64_t first, int64_t end) {
  const batch_job *job = &copy;
  const real *x = oa_cpu_input(job->launch, 0);
  real *restrict y = oa_cpu_output(job->launch, 0);
  for (int64_t c = first; c < end; c++) {
    moments m = measure(job, c, 1);
    if (!isfinite(m.variance)) m = measure_shrunk(copy, c);
    record(job, c, m);
    real shrink = R(m.shrink), centre = R(m.mean);
    wide inverse_deviation = inverse_deviation_of(job, m);
    FOR_PARTS(job, c) {
      real scale = R(input_at(job, 1, p) * inverse_deviation);
      real shift = R(input_at(job, 2, p) - (m.mean - centre) * scale); // with what rounding the mean lost
      FOR_RUNS(job, p * job->length, job->length) {
        OA_FOR_LONG(i, job->length) y[at + i] = (x[at + i] * shrink - centre) * scale + shift;
      }
    }
  }
}

// With u the normalised x, each part has dbeta = sum(dy) and dgamma = sum(dy u). With g = gamma dy, dx = g / deviation.
// As x also moves the statistics in training, g then loses the channel's mean(g) + u mean(g u).
static void backward_channels(const batch_job copy, int64_t first, int64_t end) {
  const batch_job *job = &copy;
  const real *x = oa_cpu_input(job->launch, 0), *dy = oa_cpu_input(job->launch, 4);
  real *restrict dx = oa_cpu_output(job->launch, 0);
  const bool training = job->params->training;
  for (int64_t c = first; c < end; c++) {
    moments m = {1, input_at(job, 2, c), input_at(job, 3, c)};
    if (training && !isfinite(m.variance)) m = measure_shrunk(copy, c); // it did not fit where it was saved
    wide inverse_deviation = inverse_deviation_of(job, m), shifts = 0, slopes = 0;
    FOR_PARTS(job, c) {
      wide dbeta = 0, products = 0;
      FOR_RUNS(job, p * job->length, job->length) {
        dbeta += row_sum(dy + at, job->length, 0);
        products += sum_terms(TERM_PRODUCT, x + at, dy + at, NULL, job->length, R(m.mean));
      }
      wide dgamma = products * inverse_deviation;
      if (m.shrink != 1 || !isfinite(products)) {
        wide further = SHRINK / m.shrink;
        products = sum_runs(job, p, job->length, TERM_PRODUCT, x, dy, SHRINK, R(m.mean * further));
        dgamma = products * inverse_deviation / further;
      }
      set_output(job, 1, p, dgamma);
      set_output(job, 2, p, dbeta);
      shifts += input_at(job, 1, p) * dbeta;
      slopes += input_at(job, 1, p) * dgamma;
    }
    real shrink = R(m.shrink), mean = R(m.mean), scale = R(inverse_deviation * m.shrink);
    real shift = R(shifts / job->count), slope = R(slopes * inverse_deviation / job->count);
    FOR_PARTS(job, c) {
      real gamma = input_at(job, 1, p);
      FOR_RUNS(job, p * job->length, job->length) {
        OA_FOR_LONG(i, job->length) {
          real g = gamma * dy[at + i];
          dx[at + i] = scale * (training ? g - shift - (x[at + i] * shrink - mean) * slope : g);
        }
      }
    }
  }
}

// Small planes make runs too short for a vector. x is then taken as [N, C H W], and vectors run along a block of its
// columns instead. A block in which something overflows goes back to the functions above.

enum { COLUMNS = 128, SMALL_PLANE = 32 };

// Runs over the rows of the columns of so many channels from c on. Each starts at `at`.
#define FOR_ROWS(job, c, channels)                                                                                     \
  FOR_RUNS(job, (c) * (job)->length, (channels) * (job)->length)                                                       \
  INDEPENDENT_ITERATIONS for (int64_t i = 0; i < (channels) * (job)->length; i++)

// Runs over the columns of the block's kth channel. They are too few to repay vectors.
#define FOR_COLUMNS(job, k) for (int64_t i = (k) * (job)->length; i < ((k) + 1) * (job)->length; i = next_column(i))

FUNCTION int64_t next_column(int64_t i) {
  KEEP_LOOP;
  return i + 1;
}

FUNCTION wide channel_total(const batch_job *job, const wide *sums, int64_t k) {
  wide total = 0;
  FOR_COLUMNS(job, k) total += sums[i];
  return total;
}

FUNCTION bool normalise_columns(const batch_job *job, int64_t c, int64_t channels) {
  const real *x = oa_cpu_input(job->launch, 0);
  real *y = oa_cpu_output(job->launch, 0), centres[COLUMNS] = {0}, scales[COLUMNS] = {0}, shifts[COLUMNS] = {0};
  wide means[COLUMNS] = {0}, squares[COLUMNS] = {0};
  for (int64_t k = 0; k < channels; k++) FOR_COLUMNS(job, k) centres[i] = x[(c + k) * job->length];
  FOR_ROWS(job, c, channels) means[i] += x[at + i] - centres[i];
  for (int64_t k = 0; k < channels; k++) {
    wide mean = centres[k * job->length] + channel_total(job, means, k) / job->count;
    FOR_COLUMNS(job, k) means[i] = mean;
  }
  FOR_ROWS(job, c, channels) squares[i] += (x[at + i] - means[i]) * (x[at + i] - means[i]);
  for (int64_t k = 0; k < channels; k++) {
    wide total = channel_total(job, squares, k);
    if (!isfinite(R(total))) return false;
    moments m = {1, means[k * job->length], total / job->count};
    record(job, c + k, m);
    real centre = R(m.mean), scale = R(input_at(job, 1, c + k) * inverse_deviation_of(job, m));
    real shift = R(input_at(job, 2, c + k) - (m.mean - centre) * scale);
    FOR_COLUMNS(job, k) centres[i] = centre, scales[i] = scale, shifts[i] = shift;
  }
  FOR_ROWS(job, c, channels) y[at + i] = (x[at + i] - centres[i]) * scales[i] + shifts[i];
  return true;
}

FUNCTION bool backward_columns(const batch_job *job, int64_t c, int64_t channels) {
  const real *x = oa_cpu_input(job->launch, 0), *dy = oa_cpu_input(job->launch, 4);
  real *dx = oa_cpu_output(job->launch, 0), means[COLUMNS] = {0}, scales[COLUMNS] = {0}, shifts[COLUMNS] = {0},
       slopes[COLUMNS] = {0};
  wide sums[COLUMNS] = {0}, products[COLUMNS] = {0};
  for (int64_t k = 0; k < channels; k++) FOR_COLUMNS(job, k) means[i] = input_at(job, 2, c + k);
  FOR_ROWS(job, c, channels) {
    sums[i] += dy[at + i];
    products[i] += (x[at + i] - means[i]) * dy[at + i];
  }
  for (int64_t k = 0; k < channels; k++) {
    moments m = {1, input_at(job, 2, c + k), input_at(job, 3, c + k)};
    wide dbeta = channel_total(job, sums, k), product = channel_total(job, products, k);
    if (!isfinite(m.variance + product)) return false;
    wide inverse_deviation = inverse_deviation_of(job, m), dgamma = product * inverse_deviation;
    set_output(job, 1, c + k, dgamma);
    set_output(job, 2, c + k, dbeta);
    real scale = R(input_at(job, 1, c + k) * inverse_deviation);
    real shift = job->params->training ? R(dbeta / job->count) : 0;
    real slope = job->params->training ? R(dgamma * inverse_deviation / job->count) : 0;
    FOR_COLUMNS(job, k) scales[i] = scale, shifts[i] = shift, slopes[i] = slope;
  }
  FOR_ROWS(job, c, channels) dx[at + i] = scales[i] * (dy[at + i] - shifts[i] - (x[at + i] - means[i]) * slopes[i]);
  return true;
}

// The channels in a block of columns, or 0 if they go one by one.
FUNCTION int64_t channels_per_block(const batch_job *job) {
  bool worthwhile = job->length == 1 || (job->length <= SMALL_PLANE && job->count >= 4 * (wide)job->length);
  return job->parts == 1 && worthwhile ? COLUMNS / job->length : 0;
}

static void run_channels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const batch_job job = *(const batch_job *)context; // a copy, which no call can be suspected of changing
  bool backward = job.launch->kernel == oa_kernel_batch_norm_backward;
  for (int64_t c = first, block = channels_per_block(&job), count; c < end; c += count) {
    count = block ? oa_min(block, end - c) : end - c;
    if (block && (backward ? backward_columns(&job, c, count) : normalise_columns(&job, c, count))) continue;
    (backward ? backward_channels : normalise_channels)(job, c, c + count);
  }
}

// Threads take whole blocks of columns, so that it does not depend on them which ones share an overflow.
void VARIANT(oa_cpu_batch_norm)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t channels = oa_size(x, 1), plane = oa_shape_product(&x->shape, 2, 4), count = oa_size(x, 0) * plane;
  int64_t parts = oa_elements(launch->inputs.items[1]) / channels;
  batch_job job = {launch, launch->params.data, parts, plane / parts, channels * plane, oa_elements(x), (wide)count};
  int64_t grain = oa_round_up(oa_cpu_grain(3 * count), oa_max(1, channels_per_block(&job)));
  oa_cpu_for(cpu, channels, grain, 0, run_channels, &job);
}

void VARIANT(oa_cpu_batch_norm_backward)(oa_cpu *cpu, const oa_launch *launch) {
  VARIANT(oa_cpu_batch_norm)(cpu, launch);
}
