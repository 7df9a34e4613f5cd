#include "core/cpu/general/streams.h"

#include "core/cpu/parts.h"

enum {
  LONG_RUN = 256,  // repays a call of a kernel's loop by itself, and is then not copied; empirical
  TINY_SHEET = 32, // elements, which cost less to copy than the sheet does to find
  SHORT_RUN = 16,  // does not repay a call of a conversion
};

void VARIANT(oa_cpu_open_axes)(oa_stream *s, const oa_matrix *m, int rank, const int64_t *size, const int64_t *stride) {
  s->matrix = m;
  s->own = m->dtype == REAL_DTYPE ? oa_data(m) : NULL;
  s->size[0] = s->size[1] = s->period = 1;
  s->stride[0] = s->stride[1] = 0;
  int count = 0;
  int64_t elements = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    if (size[axis] == 1) continue;
    if (count == 0 || stride[axis] != s->stride[count - 1] * s->size[count - 1]) {
      s->size[count] = 1;
      s->stride[count++] = stride[axis];
    }
    s->size[count - 1] *= size[axis];
    elements *= size[axis];
    if (stride[axis] != 0) s->period = elements;
  }
  s->unbroken = count == 0 || (count == 1 && s->stride[0] == 1);
  s->rank = count < 2 ? 2 : count;
}

void VARIANT(oa_cpu_open)(oa_stream *s, const oa_matrix *m, const oa_shape *shape) {
  int64_t stride[OA_MAX_RANK] = {0};
  for (int axis = 0, own = m->shape.rank - shape->rank; axis < shape->rank; axis++, own++)
    stride[axis] = own >= 0 && m->shape.size[own] != 1 ? m->stride[own] : 0;
  VARIANT(oa_cpu_open_axes)(s, m, shape->rank, shape->size, stride);
}

// Whole periods, or else whole sheets or runs, make every tile begin alike. Each is a product of the loop's innermost
// sizes, so the largest is a multiple of the others. Whole vectors come second.
int64_t VARIANT(oa_cpu_tile_length)(const oa_stream *streams, int count) {
  int64_t unit = 1;
  for (const oa_stream *s = streams; s < streams + count; s++) {
    if (!s->matrix || s->unbroken) continue;
    if (s->own && s->stride[0] == 1 && s->size[0] >= LONG_RUN && s->size[0] <= TILE && s->period > TILE)
      return s->size[0];
    for (int64_t axis = 0, span = 1; axis < s->rank && span * s->size[axis] <= TILE; axis++)
      unit = oa_max(unit, span *= s->size[axis]);
  }
  if (unit * LANES <= TILE) unit *= LANES;
  return TILE / unit * unit;
}

// A `stride` of 0 repeats the first element. GCC would split the memcpy of a whole vector.
FUNCTION void copy_piece(real *to, const real *from, vector first, int stride, int width) {
  if (width == LANES) {
    store(to, stride ? load(from) : first);
  } else {
    memcpy(to, stride ? from : (const real *)&first, width * sizeof(real));
  }
}

// Each run in pieces of a constant `width`, of which the last overlaps the one before.
FUNCTION void copy_pieces(real *to, int64_t to_between, const real *from, oa_sheet sheet, int stride, int width) {
  const int64_t last = sheet.length - width;
  for (int64_t r = 0; r < sheet.runs; r++) {
    real *run = to + r * to_between;
    const real *source = from + r * sheet.between;
    const vector first = splat(*source);
    int64_t i = 0;
    for (; width == LANES && i + 4 * LANES <= sheet.length; i += 4 * LANES) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < 4; v++)
        copy_piece(run + i + v * LANES, source + (i + v * LANES) * stride, first, stride, width);
      KEEP_LOOP;
    }
    if (i == sheet.length) continue;
    for (; i < last; i += width) {
      copy_piece(run + i, source + i * stride, first, stride, width);
      KEEP_LOOP;
    }
    copy_piece(run + last, source + last * stride, first, stride, width);
  }
}

FUNCTION void copy_runs(real *to, int64_t to_between, const real *from, oa_sheet sheet, int stride) {
  if (stride == 1 && sheet.length >= LONG_RUN) { // a copy onto itself is allowed
    for (int64_t r = 0; r < sheet.runs; r++)
      memmove(to + r * to_between, from + r * sheet.between, (size_t)sheet.length * sizeof(real));
  } else if (sheet.length >= LANES) {
    copy_pieces(to, to_between, from, sheet, stride, LANES);
  } else if (LANES > 4 && sheet.length >= 4) {
    copy_pieces(to, to_between, from, sheet, stride, LANES > 4 ? 4 : 1);
  } else if (LANES > 2 && sheet.length >= 2) {
    copy_pieces(to, to_between, from, sheet, stride, 2);
  } else {
    for (int64_t r = 0; r < sheet.runs; r++) to[r * to_between] = from[r * sheet.between];
  }
}

// Plain moves, which are faster than the vectors that GCC would build and take apart.
FUNCTION void copy_apart(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t count) {
#pragma GCC unroll 4
  for (; count > 0; count--, to += to_stride, from += from_stride) {
    *to = *from;
    KEEP_LOOP;
  }
}

// Whether a sheet is better converted across its runs than along them.
FUNCTION bool goes_across(oa_sheet sheet) {
  return sheet.runs > sheet.length ? sheet.length < SHORT_RUN || sheet.between == 1
                                   : sheet.between == 1 && sheet.runs >= SHORT_RUN;
}

void VARIANT(oa_cpu_gather_sheet)(real *tile, const oa_matrix *m, oa_sheet sheet) {
  const real *own = m->dtype == REAL_DTYPE ? (const real *)oa_data(m) + sheet.offset : NULL;
  real turned[TILE];
  if (sheet.stride == 0 && !(own && sheet.between == 1)) {
    VARIANT(oa_cpu_load)(turned, m, sheet.offset, sheet.between, sheet.runs);
    own = turned, sheet.between = 1;
  }
  if (own && sheet.stride == 1) {
    copy_runs(tile, sheet.length, own, sheet, 1);
  } else if (sheet.stride == 0 && sheet.length > 3) { // shorter runs fill fastest as equal rows, transposed
    copy_runs(tile, sheet.length, own, sheet, 0);
  } else if (own && sheet.between == 1) {
    VARIANT(oa_cpu_transpose)(tile, sheet.length, own, sheet.stride, sheet.length, sheet.runs);
  } else if (sheet.between == 1 && sheet.stride == sheet.runs) { // interleaved without gaps, as a pixel's channels are
    VARIANT(oa_cpu_load)(turned, m, sheet.offset, 1, sheet.runs * sheet.length);
    VARIANT(oa_cpu_transpose)(tile, sheet.length, turned, sheet.stride, sheet.length, sheet.runs);
  } else if (goes_across(sheet)) {
    for (int64_t i = 0; i < sheet.length; i++)
      VARIANT(oa_cpu_load)(turned + i * sheet.runs, m, sheet.offset + i * sheet.stride, sheet.between, sheet.runs);
    VARIANT(oa_cpu_transpose)(tile, sheet.length, turned, sheet.runs, sheet.length, sheet.runs);
  } else {
    for (int64_t r = 0; r < sheet.runs; r++, tile += sheet.length) {
      if (own && sheet.stride == -1) {
        INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < sheet.length; i++) tile[i] = own[r * sheet.between - i];
      } else if (own) {
        copy_apart(tile, 1, own + r * sheet.between, sheet.stride, sheet.length);
      } else {
        VARIANT(oa_cpu_load)(tile, m, sheet.offset + r * sheet.between, sheet.stride, sheet.length);
      }
    }
  }
}

void VARIANT(oa_cpu_scatter_sheet)(const oa_matrix *m, oa_sheet sheet, const real *tile, bool saturate) {
  if (m->dtype == REAL_DTYPE && sheet.stride == 1) {
    const oa_sheet packed = {0, sheet.runs, sheet.length, sheet.length, 1};
    copy_runs((real *)oa_data(m) + sheet.offset, sheet.between, tile, packed, 1);
  } else if (m->dtype == REAL_DTYPE && sheet.between == 1) {
    VARIANT(oa_cpu_transpose)
    ((real *)oa_data(m) + sheet.offset, sheet.stride, tile, sheet.length, sheet.runs, sheet.length);
  } else if (goes_across(sheet)) {
    real turned[TILE], *column = turned;
    VARIANT(oa_cpu_transpose)(turned, sheet.runs, tile, sheet.length, sheet.runs, sheet.length);
    for (int64_t i = 0; i < sheet.length; i++, column += sheet.runs)
      VARIANT(oa_cpu_store)(m, sheet.offset + i * sheet.stride, sheet.between, column, sheet.runs, saturate);
  } else if (m->dtype == REAL_DTYPE) {
    for (int64_t r = 0; r < sheet.runs; r++, tile += sheet.length)
      copy_apart((real *)oa_data(m) + sheet.offset + r * sheet.between, sheet.stride, tile, 1, sheet.length);
  } else {
    for (int64_t r = 0; r < sheet.runs; r++, tile += sheet.length)
      VARIANT(oa_cpu_store)(m, sheet.offset + r * sheet.between, sheet.stride, tile, sheet.length, saturate);
  }
}

// A position in a stream, and where the matrix has it.
typedef struct {
  int64_t index[OA_MAX_RANK], offset;
} cursor;

FUNCTION cursor cursor_at(const oa_stream *s, int64_t position) {
  cursor at = {{0}, 0};
  for (int axis = 0; position > 0; axis++) {
    const int64_t rest = position < s->size[axis] ? 0 : position / s->size[axis];
    at.index[axis] = position - rest * s->size[axis];
    at.offset += at.index[axis] * s->stride[axis];
    position = rest;
  }
  return at;
}

// Moves along `axis`, by `steps` that do not pass its end. Reaching the end carries into the next axis.
FUNCTION void advance(const oa_stream *s, cursor *at, int axis, int64_t steps) {
  for (; axis < s->rank; axis++, steps = 1) {
    const bool carries = at->index[axis] + steps == s->size[axis];
    if (carries) steps = -at->index[axis];
    at->index[axis] += steps;
    at->offset += steps * s->stride[axis];
    if (!carries) return;
  }
}

// Gathers whole sheets along the third axis, with at most `most` elements, and gives the number of those.
static int64_t gather_tiny_sheets(const oa_stream *s, cursor *at, real *tile, int64_t most) {
  const int64_t elements = s->size[0] * s->size[1], between = s->stride[2];
  int64_t sheets = s->size[2] - at->index[2], offsets[TINY_SHEET] = {0};
  if (sheets * elements > most) sheets = most / elements;
  for (int64_t r = 0, *next = offsets; r < s->size[1]; r++) {
    for (int64_t i = 0; i < s->size[0]; i++) {
      *next++ = at->offset + r * s->stride[1] + i * s->stride[0];
      KEEP_LOOP;
    }
  }
  for (int64_t sheet = 0; sheet < sheets; sheet++, tile += elements) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < elements; i++) {
      tile[i] = s->own[offsets[i] + sheet * between];
      KEEP_LOOP;
    }
  }
  advance(s, at, 2, sheets);
  return sheets * elements;
}

// The largest sheet of at most `most` elements at the cursor, which moves past it.
FUNCTION oa_sheet next_sheet(const oa_stream *s, cursor *at, int64_t most) {
  oa_sheet sheet = {at->offset, 1, oa_min(s->size[0] - at->index[0], most), s->stride[1], s->stride[0]};
  const bool whole_runs = sheet.length == s->size[0];
  if (whole_runs) sheet.runs = s->size[1] - at->index[1];
  if (sheet.runs * sheet.length > most) sheet.runs = most / sheet.length;
  advance(s, at, whole_runs, whole_runs ? sheet.runs : sheet.length);
  return sheet;
}

FUNCTION real *place_at(const oa_stream *s, const cursor *at, int64_t count) {
  return s->own && s->stride[0] == 1 && at->index[0] + count <= s->size[0] ? s->own + at->offset : NULL;
}

real *VARIANT(oa_cpu_place)(const oa_stream *s, int64_t first, int64_t count) {
  const cursor at = cursor_at(s, first);
  return place_at(s, &at, count);
}

const real *VARIANT(oa_cpu_read)(const oa_stream *s, int64_t first, int64_t count, oa_tile *tile) {
  if (s->unbroken) {
    tile->count = 0;
    return borrow(tile->elements, s->matrix, first, 1, count);
  }
  const int64_t phase = first < s->period ? first : first % s->period;
  if (tile->phase == phase && tile->count >= count) return tile->elements;
  cursor at = cursor_at(s, phase);
  const real *own = place_at(s, &at, count);
  if (own) return own;
  // Only one period is gathered, and then doubled. A single element fills a run by itself.
  const int64_t fresh = s->period == 1 ? count : oa_min(count, s->period);
  const int64_t per_sheet = s->size[0] * s->size[1];
  const bool tiny = s->own && s->rank > 2 && per_sheet <= TINY_SHEET;
  for (int64_t done = 0; done < fresh;) {
    if (tiny && at.index[0] == 0 && at.index[1] == 0 && fresh - done >= per_sheet) {
      done += gather_tiny_sheets(s, &at, tile->elements + done, fresh - done);
      continue;
    }
    const oa_sheet sheet = next_sheet(s, &at, fresh - done);
    VARIANT(oa_cpu_gather_sheet)(tile->elements + done, s->matrix, sheet);
    done += sheet.runs * sheet.length;
  }
  for (int64_t done = fresh; done < count; done *= 2)
    memcpy(tile->elements + done, tile->elements, (size_t)oa_min(done, count - done) * sizeof(real));
  tile->phase = phase, tile->count = count;
  return tile->elements;
}

void VARIANT(oa_cpu_write)(const oa_stream *s, int64_t first, int64_t count, const real *tile, bool saturate) {
  if (s->unbroken && !s->own) {
    VARIANT(oa_cpu_store)(s->matrix, first, 1, tile, count, saturate);
    return;
  }
  cursor at = cursor_at(s, first);
  for (int64_t done = 0; done < count;) {
    const oa_sheet sheet = next_sheet(s, &at, count - done);
    VARIANT(oa_cpu_scatter_sheet)(s->matrix, sheet, tile + done, saturate);
    done += sheet.runs * sheet.length;
  }
}
