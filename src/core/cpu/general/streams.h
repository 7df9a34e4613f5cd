// A stream is a matrix of any strides and dtype, seen as one sequence of `real`s in the order of a kernel's loop. A
// kernel reads and writes its streams a tile at a time, and so never meets a stride.
//
//   run     neighbours along the innermost axis
//   sheet   runs of one length, along the next axis, which therefore lie evenly spaced
#ifndef OA_CPU_STREAMS_H
#define OA_CPU_STREAMS_H

#include "core/cpu/general/tiles.h"

enum { PADDED_TILE = TILE + 2 * LANES }; // keeps the same element of each tile in a different cache set

typedef struct {
  const oa_matrix *matrix;
  real *own;      // its elements, if they need no conversion
  bool unbroken;  // all of it is one contiguous run
  int64_t period; // after so many elements it ends, or repeats
  int rank;       // of the axes below, which are merged where they can be, and have the innermost first
  int64_t size[OA_MAX_RANK], stride[OA_MAX_RANK];
} oa_stream;

// Memory for TILE elements, which remembers what it holds. So a stream that repeats is gathered only once.
typedef struct {
  real *elements;
  int64_t phase, count;
} oa_tile;

// Element i of run r is at offset + r * between + i * stride.
typedef struct {
  int64_t offset, runs, length, between, stride;
} oa_sheet;

// The first takes a loop's axes, outermost first. The second broadcasts `m` to a shape, and takes its row-major order.
void VARIANT(oa_cpu_open_axes)(oa_stream *s, const oa_matrix *m, int rank, const int64_t *size, const int64_t *stride);
void VARIANT(oa_cpu_open)(oa_stream *s, const oa_matrix *m, const oa_shape *shape);

// The number of elements, at most TILE, by which these streams are best walked. One without a matrix does not count.
int64_t VARIANT(oa_cpu_tile_length)(const oa_stream *streams, int count);

// Each of these takes at most TILE elements, unless the runs are contiguous and need no conversion. `saturate` is that
// of `oa_cpu_store`.
void VARIANT(oa_cpu_gather_sheet)(real *tile, const oa_matrix *m, oa_sheet sheet);
void VARIANT(oa_cpu_scatter_sheet)(const oa_matrix *m, oa_sheet sheet, const real *tile, bool saturate);
const real *VARIANT(oa_cpu_read)(const oa_stream *s, int64_t first, int64_t count, oa_tile *tile);
void VARIANT(oa_cpu_write)(const oa_stream *s, int64_t first, int64_t count, const real *tile, bool saturate);
real *VARIANT(oa_cpu_place)(const oa_stream *s, int64_t first, int64_t count);

// The matrix's own elements [first, first + count) if they are contiguous and need no conversion, else NULL.
FUNCTION real *stream_place(const oa_stream *s, int64_t first, int64_t count) {
  return !s->own ? NULL : s->unbroken ? s->own + first : VARIANT(oa_cpu_place)(s, first, count);
}

// The same, but the filled tile rather than NULL.
FUNCTION const real *read_stream(const oa_stream *s, int64_t first, int64_t count, oa_tile *tile) {
  return s->own && s->unbroken ? s->own + first : VARIANT(oa_cpu_read)(s, first, count, tile);
}

#endif
