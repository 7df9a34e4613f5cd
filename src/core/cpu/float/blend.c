// Points that are weighted sums of an image's cells, and the two gradients of that.
#include "core/cpu/real.h"
#include "core/kernels/points.h"

enum { RUN = 1024 }; // points whose cells and weights stay in the cache while the channels pass by

typedef struct {
  real *image, *weights, *points; // one is the output
  const int32_t *cells;
  oa_blend_factor wanted;
  int64_t channels, area, taps, count, runs;
} blend_job;

// One channel of one image, at a run of points from `start` on.
FUNCTION void blend_run(const blend_job *job, int64_t plane, int64_t start, const oa_blend_factor wanted) {
  real *restrict image = job->image + plane * job->area, *restrict points = job->points + plane * job->count + start;
  int64_t length = oa_min(RUN, job->count - start), at = plane / job->channels * job->taps * job->count + start;
  if (wanted == OA_BLEND_POINTS) memset(points, 0, (size_t)length * sizeof(real));
  for (int64_t tap = 0; tap < job->taps; tap++, at += job->count) {
    const int32_t *restrict cells = job->cells + at;
    real *restrict weights = job->weights + at;
    if (wanted == OA_BLEND_WEIGHTS && plane % job->channels == 0) memset(weights, 0, (size_t)length * sizeof(real));
    for (int64_t p = 0; p < length; p++) {
      int32_t cell = cells[p] < 0 ? 0 : cells[p];
      real value = image[cell], inside = cells[p] < 0 ? 0 : value;
      if (wanted == OA_BLEND_POINTS) points[p] += weights[p] * inside;
      if (wanted == OA_BLEND_WEIGHTS) weights[p] += points[p] * inside;
      if (wanted == OA_BLEND_IMAGE) image[cell] = value + (cells[p] < 0 ? 0 : weights[p] * points[p]);
    }
  }
}

// An item is a run of points of one image, in all channels.
static void read_cells(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const blend_job *job = context;
  for (int64_t item = first, done = 0; item < end; item++) {
    for (int64_t c = 0; c < job->channels; c++) {
      int64_t plane = item / job->runs * job->channels + c, start = item % job->runs * RUN;
      if (!oa_cpu_affords(&done, job->taps * oa_min(RUN, job->count))) return;
      if (job->wanted == OA_BLEND_POINTS) blend_run(job, plane, start, OA_BLEND_POINTS);
      if (job->wanted == OA_BLEND_WEIGHTS) blend_run(job, plane, start, OA_BLEND_WEIGHTS);
    }
  }
}

// An item is one channel of one image, so no two threads add to the same cell.
static void add_to_cells(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const blend_job *job = context;
  for (int64_t plane = first, done = 0; plane < end; plane++) {
    oa_cpu_clear(job->image + plane * job->area, (size_t)job->area * sizeof(real));
    for (int64_t start = 0; start < job->count; start += RUN) {
      if (!oa_cpu_affords(&done, job->taps * oa_min(RUN, job->count))) return;
      blend_run(job, plane, start, OA_BLEND_IMAGE);
    }
  }
}

void VARIANT(oa_cpu_blend)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *factors[3], *cells = launch->inputs.items[3];
  oa_blend_factor wanted = OA_BLEND_POINTS;
  for (int i = 0; i < OA_COUNT(factors); i++) {
    if (!launch->inputs.items[i]) wanted = (oa_blend_factor)i;
    factors[i] = launch->inputs.items[i] ? launch->inputs.items[i] : launch->outputs.items[0];
  }
  blend_job job = {.image = oa_data(factors[OA_BLEND_IMAGE]),
                   .weights = oa_data(factors[OA_BLEND_WEIGHTS]),
                   .points = oa_data(factors[OA_BLEND_POINTS]),
                   .cells = oa_data(cells),
                   .wanted = wanted,
                   .channels = oa_size(factors[OA_BLEND_IMAGE], 1),
                   .area = oa_size(factors[OA_BLEND_IMAGE], 2),
                   .taps = oa_size(cells, 1),
                   .count = oa_size(cells, 2),
                   .runs = oa_divide_up(oa_size(cells, 2), RUN)};
  int64_t images = oa_size(cells, 0);
  if (wanted == OA_BLEND_IMAGE) {
    oa_cpu_for(cpu, images * job.channels, oa_cpu_grain(job.taps * job.count + job.area), 0, add_to_cells, &job);
  } else {
    oa_cpu_for(cpu, images * job.runs, oa_cpu_grain(job.channels * job.taps * oa_min(RUN, job.count)), 0, read_cells,
               &job);
  }
}
