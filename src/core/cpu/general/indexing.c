// Gather and scatter along the middle axis of [outer, length, inner], by indices [outer, count, inner]:
//
//   gather    out[o, k, c] = source[o, indices[o, k, c], c]
//   scatter   out[o, indices[o, k, c], c] = source[o, k, c], or +=, in the order of k
//
// Where one index serves a whole run of the inner axis, as in an embedding, so do one check and one copy. Otherwise
// elements move one by one, in loops that are compiled apart for the usual dtypes.
#include "core/cpu/general/tiles.h"
#include "core/cpu/parts.h"

enum {
  SCATTER_COLUMNS = 512, // the most that an item has
  SHARED_COLUMNS = 64,   // the fewest into which a row is cut for the threads' sake
  SHORT_COPY = 256,      // bytes, for which calling memcpy costs more than the copy
  INDEX_COST = 8,        // cheap operations to read and check an index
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
  bool has_plain_indices;         // dense i32, of which no position is ignored
  int64_t columns, blocks;        // into which scatter cuts the inner axis
  int64_t first_index, end_index; // of `count`, those that a pass of scatter takes
} index_job;

static index_job job_for(oa_cpu *cpu, const oa_launch *launch, const oa_matrix *indexed) {
  const oa_matrix *indices = launch->inputs.items[1];
  index_job job = {cpu,
                   *(const oa_index_params *)launch->params.data,
                   launch->outputs.items[0],
                   launch->inputs.items[0],
                   oa_data(indices),
                   indices->dtype,
                   {indices->stride[0], indices->stride[1], indices->stride[2]},
                   oa_size(indexed, 1),
                   oa_size(indices, 1),
                   oa_size(indices, 2),
                   .whole_runs = indices->stride[2] == 0 && oa_size(indices, 2) > 1};
  if (!job.params.ignore) job.params.ignored = -1; // which is no position
  job.has_plain_indices =
      indices->dtype == OA_I32 && oa_is_dense(indices) && (job.params.ignored < 0 || job.params.ignored >= job.length);
  return job;
}

FUNCTION int64_t offset_of(const int64_t *stride, int64_t outer, int64_t k, int64_t column) {
  return outer * stride[0] + k * stride[1] + column * stride[2];
}

// SKIPPED for the ignored index, and for a bad one, which also fails the launch.
FUNCTION int64_t checked_index(const index_job *job, int64_t offset, oa_dtype dtype) {
  const int64_t index = oa_read_integer(job->indices, offset, dtype);
  if (__builtin_expect((uint64_t)index < (uint64_t)job->length && index != job->params.ignored, true)) return index;
  if (!job->params.ignore || index != job->params.ignored) oa_cpu_bad_index(job->cpu, "index", index, job->length);
  return SKIPPED;
}

// By way of a vector, as GCC would split the one memcpy.
FUNCTION void copy_piece(char *to, const char *from, int width) {
  vector piece;
  memcpy(width == VECTOR_BYTES ? (void *)&piece : to, from, (size_t)width);
  if (width == VECTOR_BYTES) memcpy(to, &piece, sizeof piece);
}

// In pieces of a constant width, of which the last overlaps the one before.
FUNCTION void copy_pieces(char *to, const char *from, int64_t bytes, int width) {
  for (int64_t i = 0; i < bytes - width; i += width) {
    copy_piece(to + i, from + i, width);
    KEEP_LOOP;
  }
  copy_piece(to + bytes - width, from + bytes - width, width);
}

FUNCTION void copy_run(char *to, const char *from, int64_t bytes) {
  if (bytes > SHORT_COPY || bytes < 8) {
    memcpy(to, from, (size_t)bytes);
  } else if (bytes >= VECTOR_BYTES) {
    copy_pieces(to, from, bytes, VECTOR_BYTES);
  } else {
    copy_pieces(to, from, bytes, 8);
  }
}

// An item is one (outer, k), which has one index. Rows drawn from a large table each miss the cache, so several are
// asked for at a time.
static void gather_runs(const void *context, int64_t first, int64_t end, void *scratch) {
  enum { RUNS_AHEAD = 16 };
  (void)scratch;
  const index_job job = *(const index_job *)context; // a copy, which no store can be suspected of changing
  const int64_t bytes = job.inner * (int64_t)oa_dtype_size(job.out->dtype), piece = 4 * (int64_t)OA_STRETCH;
  const char *source = oa_data(job.source);
  char *out = (char *)oa_data(job.out) + first * bytes;
  for (int64_t outer = first / job.count, k = first % job.count; first < end; first++, out += bytes) {
    if (k + RUNS_AHEAD < job.count) { // a bad index does no harm here
      int64_t later =
          oa_read_integer(job.indices, offset_of(job.index_stride, outer, k + RUNS_AHEAD, 0), job.index_dtype);
      if ((uint64_t)later < (uint64_t)job.length) __builtin_prefetch(source + (outer * job.length + later) * bytes);
    }
    const int64_t index = checked_index(&job, offset_of(job.index_stride, outer, k, 0), job.index_dtype);
    if (index == SKIPPED) {
      oa_cpu_clear(out, (size_t)bytes);
    } else {
      const char *run = source + (outer * job.length + index) * bytes;
      copy_run(out, run, oa_min(piece, bytes));
      for (int64_t at = piece; at < bytes && oa_cpu_may_go_on(); at += piece)
        memcpy(out + at, run + at, (size_t)oa_min(piece, bytes - at));
    }
    if (++k == job.count) k = 0, outer++;
  }
}

// The elements of the output come in lines: along the inner axis, or along the indices if its size is 1. A constant
// `size` makes an element's copy a single move.
FUNCTION void gather_lines(const index_job *job, int64_t first, int64_t end, int64_t size, oa_dtype index_dtype) {
  static const char zero[sizeof(int64_t)] = {0};
  const bool across = job->inner > 1;
  const int64_t line = across ? job->inner : job->count, lines = across ? job->count : 1;
  const int64_t index_step = job->index_stride[across ? 2 : 1], pitch = job->inner * size, step = across ? size : 0;
  const char *source = oa_data(job->source);
  char *out = (char *)oa_data(job->out) + first * size;
  int64_t outer = first / line / lines, k = first / line % lines;
  for (int64_t left = end - first, i = first % line; left > 0; i = 0) {
    const char *from = source + outer * job->length * pitch + i * step;
    int64_t at = offset_of(job->index_stride, outer, k, 0) + i * index_step, taken = oa_min(line - i, left);
    for (left -= taken; taken > 0; taken--, at += index_step, from += step, out += size) {
      const int64_t index = checked_index(job, at, index_dtype);
      memcpy(out, index == SKIPPED ? zero : from + index * pitch, (size_t)size);
    }
    if (++k == lines) k = 0, outer++;
  }
}

// Whether dense indices [first, end) are i32 positions, of which none is ignored. That is the usual case, and one check
// in vectors spares its loops a branch for each.
static bool are_plain(const index_job *job, int64_t first, int64_t end) {
  if (!job->has_plain_indices) return false;
  const uint32_t *indices = job->indices;
  uint32_t highest = 0;
  for (int64_t i = first; i < end; i++) highest = indices[i] > highest ? indices[i] : highest;
  return highest <= INT32_MAX && highest < job->length;
}

// For such indices, and elements of 4 bytes.
FUNCTION void gather_plainly(const index_job *job, int64_t first, int64_t end, int64_t inner) {
  const int32_t *indices = job->indices;
  const int64_t slab = job->count * inner, source_slab = job->length * inner;
  const char *from = (const char *)oa_data(job->source) + first / slab * source_slab * 4;
  char *out = oa_data(job->out);
  for (int64_t stop = first - first % slab, c = first % inner; first < end; from += source_slab * 4) {
    for (stop = oa_min(stop + slab, end); first < stop; first++) {
      memcpy(out + first * 4, from + (indices[first] * inner + c) * 4, 4);
      c = c + 1 == inner ? 0 : c + 1;
      KEEP_LOOP;
    }
  }
}

// An item is one element of the output.
static void gather_elements(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const index_job job = *(const index_job *)context;
  const size_t size = oa_dtype_size(job.out->dtype);
  if (size == 4 && are_plain(&job, first, end)) {
    job.inner == 1 ? gather_plainly(&job, first, end, 1) : gather_plainly(&job, first, end, job.inner);
  } else if (size == 4 && job.index_dtype == OA_I32) {
    gather_lines(&job, first, end, 4, OA_I32);
  } else if (size == 1) {
    gather_lines(&job, first, end, 1, job.index_dtype);
  } else if (size == 2) {
    gather_lines(&job, first, end, 2, job.index_dtype);
  } else if (size == 4) {
    gather_lines(&job, first, end, 4, job.index_dtype);
  } else {
    gather_lines(&job, first, end, 8, job.index_dtype);
  }
}

void VARIANT(oa_cpu_gather)(oa_cpu *cpu, const oa_launch *launch) {
  index_job job = job_for(cpu, launch, launch->inputs.items[0]);
  if (job.whole_runs) {
    oa_cpu_for(cpu, oa_size(job.out, 0) * job.count, oa_cpu_grain(job.inner + INDEX_COST), 0, gather_runs, &job);
  } else {
    oa_cpu_for(cpu, oa_elements(job.out), oa_cpu_grain(INDEX_COST / 2), 0, gather_elements, &job);
  }
}

// Integers add as unsigned ones, and so wrap.
#if defined(OA_COMPUTE_INTEGER)
typedef wide addend;
#else
typedef real addend;
#endif
typedef addend addends __attribute__((vector_size(VECTOR_BYTES)));

// Writes or adds `length` values to an output of any dtype.
static void put_converted(const index_job *job, int64_t offset, const real *values, int64_t length, real *tile) {
  if (job->params.add) {
    const real *old = borrow(tile, job->out, offset, 1, length);
    for (int64_t i = 0; i < length; i++) tile[i] = (real)((addend)old[i] + (addend)values[i]);
    values = tile;
  }
  VARIANT(oa_cpu_store)(job->out, offset, 1, values, length, false);
}

FUNCTION void put_one(real *place, real value, bool adds) {
  *place = adds ? (real)((addend)*place + (addend)value) : value;
}

FUNCTION void put_run(real *restrict to, const real *restrict values, int64_t length, bool adds) {
  int64_t i = 0;
  for (; i + LANES <= length; i += LANES) {
    store(to + i, adds ? (vector)((addends)load(to + i) + (addends)load(values + i)) : load(values + i));
    KEEP_LOOP;
  }
  for (; i < length; i++) { // a masked load would wait for an earlier store to the same row
    put_one(to + i, values[i], adds);
    KEEP_LOOP;
  }
}

// Whether the source and the output need no conversion, and the indices are i32.
FUNCTION bool is_plain(const index_job *job) {
  return job->source->dtype == REAL_DTYPE && job->out->dtype == REAL_DTYPE && job->index_dtype == OA_I32;
}

// An item is a block of columns of one outer position, so no two threads write the same element.
FUNCTION void scatter_blocks(const index_job *job, int64_t first, int64_t end, real (*tiles)[SCATTER_COLUMNS],
                             bool plain, bool whole_runs) {
  const int64_t stride[] = {job->source->stride[0], job->source->stride[1], job->source->stride[2]};
  const oa_dtype index_dtype = plain ? OA_I32 : job->index_dtype;
  const real *source = oa_data(job->source);
  real *out = oa_data(job->out);
  const bool adds = job->params.add, own = plain || job->out->dtype == REAL_DTYPE;
  const bool in_place = plain && (stride[2] == 1 || !whole_runs);
  for (int64_t outer = first / job->blocks, start = first % job->blocks * job->columns; first < end; first++) {
    const int64_t columns = oa_min(job->columns, job->inner - start), base = outer * job->length * job->inner + start;
    int64_t from = offset_of(stride, outer, job->first_index, start);
    int64_t at = offset_of(job->index_stride, outer, job->first_index, start);
    for (int64_t k = job->first_index; k < job->end_index; k++, from += stride[1], at += job->index_stride[1]) {
      const real *values = in_place ? source + from : borrow(tiles[0], job->source, from, stride[2], columns);
      for (int64_t c = 0; c < (whole_runs ? 1 : columns); c++) {
        const int64_t index = checked_index(job, at + c * job->index_stride[2], index_dtype);
        if (index == SKIPPED) continue;
        const int64_t to = base + index * job->inner + c;
        if (!own) {
          put_converted(job, to, values + c, whole_runs ? columns : 1, tiles[1]);
        } else if (whole_runs) {
          put_run(out + to, values, columns, adds);
        } else {
          put_one(out + to, values[plain ? c * stride[2] : c], adds);
        }
      }
    }
    start += job->columns;
    if (start >= job->inner) start = 0, outer++;
  }
}

static void scatter_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const index_job job = *(const index_job *)context;
  if (!is_plain(&job)) {
    scatter_blocks(context, first, end, scratch, false, job.whole_runs);
  } else if (job.whole_runs) {
    scatter_blocks(&job, first, end, scratch, true, true);
  } else {
    scatter_blocks(&job, first, end, scratch, true, false);
  }
}

// With an inner size of 1, an item is one outer position, and a tile runs along the indices.
FUNCTION void scatter_lines(const index_job *job, int64_t first, int64_t end, real (*tiles)[SCATTER_COLUMNS],
                            bool plain) {
  const int64_t between = job->source->stride[0], step = job->source->stride[1];
  const oa_dtype dtype = plain ? REAL_DTYPE : job->out->dtype, index_dtype = plain ? OA_I32 : job->index_dtype;
  const real *source = oa_data(job->source);
  void *out = oa_data(job->out);
  for (int64_t outer = first; outer < end; outer++) {
    for (int64_t start = job->first_index, stop; start < job->end_index; start = stop) {
      stop = plain ? job->end_index : oa_min(start + SCATTER_COLUMNS, job->end_index);
      const int64_t from = outer * between + start * step;
      const real *value = plain ? source + from : borrow(tiles[0], job->source, from, step, stop - start);
      for (int64_t k = start, i = 0; k < stop; k++, i += plain ? step : 1) {
        const int64_t index = checked_index(job, offset_of(job->index_stride, outer, k, 0), index_dtype);
        const int64_t to = outer * job->length + index;
        if (index == SKIPPED) continue;
        if (dtype == REAL_DTYPE) {
          put_one((real *)out + to, value[i], job->params.add);
        } else if (dtype == OA_I32 && REAL_DTYPE == OA_I64) { // counts
          ((uint32_t *)out)[to] = (job->params.add ? ((uint32_t *)out)[to] : 0) + (uint32_t)value[i];
        } else {
          put_converted(job, to, value + i, 1, tiles[1]);
        }
      }
    }
  }
}

// The same for plain indices, and a source that is contiguous along them.
FUNCTION void scatter_plainly(const index_job *job, int64_t first, int64_t end, bool adds) {
  const int64_t between = job->source->stride[0], taken = job->end_index - job->first_index;
  const int32_t *indices = (const int32_t *)job->indices + first * job->count + job->first_index;
  const real *values = (const real *)oa_data(job->source) + first * between + job->first_index;
  real *row = (real *)oa_data(job->out) + first * job->length;
  for (int64_t outer = 0; outer < end - first; outer++) {
    for (int64_t k = 0; k < taken; k++)
      put_one(row + outer * job->length + indices[outer * job->count + k], values[outer * between + k], adds);
  }
}

static void scatter_single_items(const void *context, int64_t first, int64_t end, void *scratch) {
  const index_job job = *(const index_job *)context;
  // The check must not run over the indices of other passes.
  const bool checks_little = end - first == 1 || job.end_index - job.first_index == job.count;
  if (is_plain(&job) && (job.source->stride[1] == 1 || job.count == 1) && checks_little &&
      are_plain(&job, first * job.count + job.first_index, (end - 1) * job.count + job.end_index)) {
    job.params.add ? scatter_plainly(&job, first, end, true) : scatter_plainly(&job, first, end, false);
  } else if (is_plain(&job)) {
    scatter_lines(&job, first, end, scratch, true);
  } else {
    scatter_lines(context, first, end, scratch, false);
  }
}

// Two indices may name one place, so threads cannot share them out. Many indices take several passes instead, between
// which the kernel can stop. How the columns are cut changes no sum.
void VARIANT(oa_cpu_scatter)(oa_cpu *cpu, const oa_launch *launch) {
  index_job job = job_for(cpu, launch, launch->outputs.items[0]);
  const int64_t outer = oa_size(job.out, 0), shares = oa_divide_up(cpu->thread_count, outer);
  const int64_t share = oa_round_up(oa_divide_up(job.inner, shares), SHARED_COLUMNS);
  job.columns = oa_min(job.inner, oa_min(share, SCATTER_COLUMNS));
  job.blocks = oa_divide_up(job.inner, job.columns);
  const int64_t cost = (job.whole_runs ? job.columns : job.columns * INDEX_COST) + INDEX_COST;
  const int64_t per_pass = oa_min(job.count, MOST_WORK / cost);
  for (; job.first_index < job.count && !oa_failed(cpu->ctx); job.first_index = job.end_index) {
    job.end_index = oa_min(job.first_index + per_pass, job.count);
    oa_cpu_for(cpu, outer * job.blocks, oa_cpu_grain(per_pass * cost), sizeof(real[2][SCATTER_COLUMNS]),
               job.inner == 1 ? scatter_single_items : scatter_items, &job);
  }
}
