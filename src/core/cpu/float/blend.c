// Points that are weighted sums of an image's cells, and the two gradients of that.
#include "core/cpu/real.h"
#include "core/kernels/points.h"

enum {
  RUN = 256, // points whose cells and weights stay in the cache while the channels pass by
  GROUP = 4, // channels that share one reading of a cell and its weight; more would crowd one set of the cache
};

typedef struct {
  real *image, *weights, *points; // one is the output
  const int32_t *cells;
  oa_blend_factor wanted;
  int64_t channels, area, taps, count, runs, groups;
} blend_job;

// `width` channels of image n from `channel` on, at a run of points from `start` on. Planes that are a power of two
// apart share their sets of the cache. So it takes one tap at a time, and holds the points in a tile of its own.
FUNCTION void blend_run(const blend_job *job, int64_t n, int64_t channel, int64_t start, const int width,
                        const oa_blend_factor wanted) {
  const int64_t area = job->area, count = job->count, plane = n * job->channels + channel;
  const int64_t length = oa_min(RUN, count - start);
  real *restrict image = job->image + plane * area, *restrict points = job->points + plane * count + start;
  real tile[RUN][GROUP];
  for (int64_t p = 0; p < length; p++) {
    for (int c = 0; c < width; c++) tile[p][c] = wanted == OA_BLEND_POINTS ? 0 : points[c * count + p];
  }
  for (int64_t tap = n * job->taps; tap < (n + 1) * job->taps; tap++) {
    const int32_t *restrict cells = job->cells + tap * count + start;
    real *restrict weights = job->weights + tap * count + start;
    for (int64_t p = 0; p < length; p++) {
      int64_t cell = cells[p];
      real weight = wanted == OA_BLEND_WEIGHTS && channel == 0 ? 0 : weights[p];
      for (int c = 0; c < width; c++) {
        real value = cell < 0 ? 0 : image[c * area + cell];
        if (wanted == OA_BLEND_POINTS) tile[p][c] += weight * value;
        if (wanted == OA_BLEND_WEIGHTS) weight += tile[p][c] * value;
        if (wanted == OA_BLEND_IMAGE && cell >= 0) image[c * area + cell] = value + weight * tile[p][c];
      }
      if (wanted == OA_BLEND_WEIGHTS) weights[p] = weight;
    }
  }
  for (int64_t p = 0; wanted == OA_BLEND_POINTS && p < length; p++) {
    for (int c = 0; c < width; c++) points[c * count + p] = tile[p][c];
  }
}

// The group of channels that begins at `channel`. False if the task is to stop.
FUNCTION bool blend_group(const blend_job *job, int64_t n, int64_t channel, int64_t start, int64_t *done,
                          const oa_blend_factor wanted) {
  if (!oa_cpu_affords(done, GROUP * job->taps * oa_min(RUN, job->count))) return false;
  switch (job->channels - channel) {
  case 1: blend_run(job, n, channel, start, 1, wanted); break;
  case 2: blend_run(job, n, channel, start, 2, wanted); break;
  case 3: blend_run(job, n, channel, start, 3, wanted); break;
  default: blend_run(job, n, channel, start, GROUP, wanted);
  }
  return true;
}

// An item is a run of points of one image, in all channels.
static void read_cells(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const blend_job *job = context;
  for (int64_t item = first, done = 0; item < end; item++) {
    int64_t n = item / job->runs, start = item % job->runs * RUN;
    for (int64_t channel = 0; channel < job->channels; channel += GROUP) {
      bool goes_on = job->wanted == OA_BLEND_POINTS ? blend_group(job, n, channel, start, &done, OA_BLEND_POINTS)
                                                    : blend_group(job, n, channel, start, &done, OA_BLEND_WEIGHTS);
      if (!goes_on) return;
    }
  }
}

// An item is a group of channels of one image, so no two threads add to the same cell.
static void add_to_cells(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const blend_job *job = context;
  for (int64_t item = first, done = 0; item < end; item++) {
    int64_t n = item / job->groups, channel = item % job->groups * GROUP;
    oa_cpu_clear(job->image + (n * job->channels + channel) * job->area,
                 (size_t)(oa_min(GROUP, job->channels - channel) * job->area) * sizeof(real));
    for (int64_t start = 0; start < job->count; start += RUN) {
      if (!blend_group(job, n, channel, start, &done, OA_BLEND_IMAGE)) return;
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
  job.groups = oa_divide_up(job.channels, GROUP);
  int64_t images = oa_size(cells, 0);
  if (wanted == OA_BLEND_IMAGE) {
    oa_cpu_for(cpu, images * job.groups, oa_cpu_grain(GROUP * (job.taps * job.count + job.area)), 0, add_to_cells,
               &job);
  } else {
    oa_cpu_for(cpu, images * job.runs, oa_cpu_grain(job.channels * job.taps * oa_min(RUN, job.count)), 0, read_cells,
               &job);
  }
}
