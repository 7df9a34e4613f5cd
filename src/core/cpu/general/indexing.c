// Gather and scatter along the middle axis of [outer, length, inner], by indices [outer, count, inner]:
//
//   gather    out[o, k, c] = source[o, indices[o, k, c], c]
//   scatter   out[o, indices[o, k, c], c] = source[o, k, c], or +=, in the order of k
//
// Where one index serves a whole run of the inner axis, as in an embedding, so do one check and one copy.
#include "core/cpu/functions.h"
#include "core/cpu/general/tiles.h"

enum {
  SCATTER_COLUMNS = 256, // of an item
  INDEX_COST = 16,       // cheap operations to read and check an index
  SKIPPED = -1,
};

typedef struct {
  oa_cpu *cpu;
  oa_index_params params;
  const oa_matrix *out, *source;
  const void *indices;
  oa_dtype index_dtype;
  int64_t index_stride[3];
  int64_t length, count, inner;
  bool whole_runs;
  int64_t first_index, end_index; // of `count`, those that a pass of scatter takes
} index_job;

static index_job job_for(oa_cpu *cpu, const oa_launch *launch, const oa_matrix *indexed) {
  const oa_matrix *indices = launch->inputs.items[1];
  return (index_job){cpu,
                     *(const oa_index_params *)launch->params.data,
                     launch->outputs.items[0],
                     launch->inputs.items[0],
                     oa_data(indices),
                     indices->dtype,
                     {indices->stride[0], indices->stride[1], indices->stride[2]},
                     oa_size(indexed, 1),
                     oa_size(indices, 1),
                     oa_size(indices, 2),
                     .whole_runs = indices->stride[2] == 0};
}

FUNCTION int64_t offset_of(const int64_t *stride, int64_t outer, int64_t k, int64_t column) {
  return outer * stride[0] + k * stride[1] + column * stride[2];
}

// SKIPPED for the ignored index, and for a bad one, which also fails the launch.
FUNCTION int64_t checked_index(const index_job *job, int64_t outer, int64_t k, int64_t column) {
  int64_t index = oa_read_integer(job->indices, offset_of(job->index_stride, outer, k, column), job->index_dtype);
  if (job->params.ignore && index == job->params.ignored) return SKIPPED;
  if (index >= 0 && index < job->length) return index;
  oa_cpu_bad_index(job->cpu, "index", index, job->length);
  return SKIPPED;
}

// Columns [first, end) of one (outer, k), whose row of the output starts at `out`.
FUNCTION void gather_columns(const index_job *job, char *out, int64_t outer, int64_t k, int64_t first, int64_t end) {
  int64_t size = (int64_t)oa_dtype_size(job->out->dtype), run = job->whole_runs ? end - first : 1;
  const char *source = oa_data(job->source);
  for (int64_t column = first; column < end; column += run) {
    int64_t index = checked_index(job, outer, k, column);
    if (index == SKIPPED) {
      memset(out + column * size, 0, (size_t)(run * size));
    } else {
      memcpy(out + column * size, source + ((outer * job->length + index) * job->inner + column) * size,
             (size_t)(run * size));
    }
  }
}

// An item is one (outer, k).
static void gather_items(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const index_job job = *(const index_job *)context; // a copy, which no store can be suspected of changing
  int64_t row_bytes = job.inner * (int64_t)oa_dtype_size(job.out->dtype);
  char *out = oa_data(job.out);
  for (int64_t item = first, outer = first / job.count, k = first % job.count; item < end; item++) {
    gather_columns(&job, out + item * row_bytes, outer, k, 0, oa_min(OA_STRETCH, job.inner));
    for (int64_t column = OA_STRETCH; column < job.inner && oa_cpu_may_go_on(); column += OA_STRETCH)
      gather_columns(&job, out + item * row_bytes, outer, k, column, oa_min(column + OA_STRETCH, job.inner));
    if (++k == job.count) k = 0, outer++;
  }
}

// With an inner size of 1, each index picks one element. A constant `size` makes its copy a single move.
FUNCTION void gather_elements(const index_job *job, int64_t first, int64_t end, size_t size) {
  char *out = oa_data(job->out);
  for (int64_t item = first, outer = first / job->count, k = first % job->count; item < end; outer++, k = 0) {
    const char *row = (const char *)oa_data(job->source) + outer * job->length * (int64_t)size;
    for (; k < job->count && item < end; k++, item++) {
      int64_t index = checked_index(job, outer, k, 0);
      static const char zero[sizeof(int64_t)] = {0};
      memcpy(out + item * (int64_t)size, index == SKIPPED ? zero : row + index * (int64_t)size, size);
    }
  }
}

static void gather_single_items(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const index_job job = *(const index_job *)context;
  switch (oa_dtype_size(job.out->dtype)) {
  case 1: gather_elements(&job, first, end, 1); break;
  case 2: gather_elements(&job, first, end, 2); break;
  case 4: gather_elements(&job, first, end, 4); break;
  default: gather_elements(&job, first, end, 8);
  }
}

void VARIANT(oa_cpu_gather)(oa_cpu *cpu, const oa_launch *launch) {
  index_job job = job_for(cpu, launch, launch->inputs.items[0]);
  int64_t cost = job.whole_runs ? job.inner + INDEX_COST : job.inner * INDEX_COST;
  oa_cpu_for(cpu, oa_size(job.out, 0) * job.count, oa_cpu_grain(cost), 0,
             job.inner == 1 ? gather_single_items : gather_items, &job);
}

// Writes or adds `count` values to the output. The sums go through `wide`, in which integers wrap.
FUNCTION void put(const index_job *job, int64_t offset, const real *values, int64_t count, real *tile) {
  if (job->params.add && job->out->dtype == REAL_DTYPE) {
    real *restrict sums = (real *)oa_data(job->out) + offset;
    for (int64_t i = 0; i < count; i++) sums[i] = (real)((wide)sums[i] + (wide)values[i]);
    return;
  }
  if (job->params.add) {
    const real *old = borrow(tile, job->out, offset, 1, count);
    for (int64_t i = 0; i < count; i++) tile[i] = (real)((wide)old[i] + (wide)values[i]);
    values = tile;
  }
  VARIANT(oa_cpu_store)(job->out, offset, 1, values, count, false);
}

// An item is a block of columns of one outer position, so no two threads write the same element.
static void scatter_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const index_job *job = context;
  real(*tiles)[SCATTER_COLUMNS] = scratch;
  int64_t blocks = oa_divide_up(job->inner, SCATTER_COLUMNS);
  for (int64_t item = first; item < end; item++) {
    int64_t outer = item / blocks, start = item % blocks * SCATTER_COLUMNS;
    int64_t columns = oa_min(SCATTER_COLUMNS, job->inner - start), run = job->whole_runs ? columns : 1;
    for (int64_t k = job->first_index; k < job->end_index; k++) {
      const real *values = borrow(tiles[0], job->source, offset_of(job->source->stride, outer, k, start),
                                  job->source->stride[2], columns);
      for (int64_t c = 0; c < columns; c += run) {
        int64_t index = checked_index(job, outer, k, start + c);
        if (index != SKIPPED)
          put(job, (outer * job->length + index) * job->inner + start + c, values + c, run, tiles[1]);
      }
    }
  }
}

// With an inner size of 1, an item is one outer position, and a tile runs along the indices.
static void scatter_single_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const index_job job = *(const index_job *)context;
  real(*tiles)[SCATTER_COLUMNS] = scratch;
  const oa_dtype dtype = job.out->dtype;
  void *out = oa_data(job.out);
  for (int64_t outer = first; outer < end; outer++) {
    for (int64_t start = job.first_index; start < job.end_index; start += SCATTER_COLUMNS) {
      int64_t count = oa_min(SCATTER_COLUMNS, job.end_index - start);
      const real *values =
          borrow(tiles[0], job.source, offset_of(job.source->stride, outer, start, 0), job.source->stride[1], count);
      for (int64_t i = 0; i < count; i++) {
        int64_t index = checked_index(&job, outer, start + i, 0), at = outer * job.length + index;
        if (index == SKIPPED) continue;
        if (dtype == REAL_DTYPE) {
          real *place = (real *)out + at;
          *place = job.params.add ? (real)((wide)*place + (wide)values[i]) : values[i];
        } else if (dtype == OA_I32 && REAL_DTYPE == OA_I64) { // counts
          ((uint32_t *)out)[at] = (job.params.add ? ((uint32_t *)out)[at] : 0) + (uint32_t)values[i];
        } else {
          put(&job, at, values + i, 1, tiles[1]);
        }
      }
    }
  }
}

// Two indices may name one place, so threads cannot share them out. Many indices take several passes instead, between
// which the kernel can stop.
void VARIANT(oa_cpu_scatter)(oa_cpu *cpu, const oa_launch *launch) {
  index_job job = job_for(cpu, launch, launch->outputs.items[0]);
  int64_t items = oa_size(job.out, 0) * oa_divide_up(job.inner, SCATTER_COLUMNS);
  int64_t columns = oa_min(job.inner, SCATTER_COLUMNS);
  int64_t cost = (job.whole_runs ? columns : columns * INDEX_COST) + 2 * INDEX_COST;
  int64_t per_pass = oa_min(job.count, MOST_WORK / cost);
  for (; job.first_index < job.count && !oa_failed(cpu->ctx); job.first_index = job.end_index) {
    job.end_index = oa_min(job.first_index + per_pass, job.count);
    oa_cpu_for(cpu, items, oa_cpu_grain(per_pass * cost), sizeof(real[2][SCATTER_COLUMNS]),
               job.inner == 1 ? scatter_single_items : scatter_items, &job);
  }
}
