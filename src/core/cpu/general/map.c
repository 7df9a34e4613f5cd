// The element-wise kernel: out = formula(a, b, g), for operands of any strides and dtypes.
//
// The formulas' loops take contiguous `real`s. Operands that all are so already go straight to them, in `map_flat`.
// Otherwise the output is walked in the order of its memory, a tile at a time: each input is gathered into a tile, the
// formula runs over the tiles, and the result is scattered. An operand skips its copy wherever its part of the tile is
// contiguous. If an input is transposed, the tiles are patches instead, which use whole cache lines of both.
#include <stdlib.h>

#include "core/cpu/general/streams.h"
#include "core/cpu/parts.h"

enum {
  OPERANDS = 1 + OA_MAP_INPUTS, // the output comes first
  PATCH_SIDE = 32,              // of a square tile
  SMALLEST_PATCH = 128,         // elements that repay finding a patch
  SHORTEST_RUN = 32,            // that repays a loop of its own; empirical
};

typedef struct {
  const oa_map_params *params;
  oa_map_loop loop;
  oa_stream streams[OPERANDS]; // an absent operand's has no matrix
  int64_t step;                // the elements of a tile
  int across;                  // a patch has `runs` along this axis, of `length` along the innermost one
  int64_t runs, length;
} map_job;

FUNCTION const oa_matrix *operand_of(const oa_launch *launch, int operand) {
  return operand ? launch->inputs.items[operand - 1] : launch->outputs.items[0];
}

// Whether `m` is contiguous and has so many elements, so that none is broadcast.
FUNCTION bool is_run_of(const oa_matrix *m, int64_t elements) {
  int64_t expected = 1;
  for (int axis = m->shape.rank - 1; axis >= 0; expected *= m->shape.size[axis--]) {
    if (m->stride[axis] != expected && m->shape.size[axis] != 1) return false;
  }
  return expected == elements;
}

// 0 for an input that has none.
FUNCTION real constant_of(const map_job *job, int operand) {
  const oa_value constant = job->params->constants[operand - 1];
  return constant.type == OA_INTEGER ? (real)constant.integer : constant.type == OA_NUMBER ? (real)constant.number : 0;
}

// Gives each input a tile of the scratch memory, with `count` elements of its constant if it is one.
static void prepare_tiles(const map_job *job, oa_tile *tiles, const real **inputs, int64_t count, real *scratch) {
  for (int operand = 0; operand < OPERANDS; operand++, scratch += PADDED_TILE) {
    tiles[operand] = (oa_tile){.elements = scratch};
    inputs[operand] = scratch;
    if (operand == 0 || !oa_is_number(job->params->constants[operand - 1])) continue;
    const real value = constant_of(job, operand);
    for (int64_t i = 0; i < count; i++) scratch[i] = value;
  }
}

// Gives the results of a tile. A copy has no formula to run, and leaves them where its input is.
FUNCTION const real *evaluate(const map_job *job, real *out, const real *const *inputs, int64_t count) {
  if (job->params->formula == oa_formula_copy) return inputs[1];
  VARIANT(oa_cpu_apply)(job->params->formula, out, inputs[1], inputs[2], inputs[3], count);
  return out;
}

static void map_range(const void *context, int64_t first, int64_t end, void *scratch) {
  const map_job *job = context;
  const bool copies = job->params->formula == oa_formula_copy;
  oa_tile tiles[OPERANDS];
  const real *inputs[OPERANDS];
  prepare_tiles(job, tiles, inputs, oa_min(job->step, end - first), scratch);
  const int64_t run = job->loop.size[job->loop.rank - 1];
  for (int64_t count; first < end; first += count) {
    count = oa_min(job->step, end - first);
    if (run > TILE && job->loop.rank > 1) count = oa_min(count, run - first % run); // within a run, nothing is copied
    real *out = stream_place(&job->streams[0], first, count);
    // Unless it repeats, what is copied is gathered straight into the output.
    if (copies && job->streams[1].matrix && job->streams[1].period > TILE)
      tiles[1] = (oa_tile){.elements = out ? out : tiles[0].elements};
    for (int operand = 1; operand < OPERANDS; operand++) {
      if (job->streams[operand].matrix)
        inputs[operand] = read_stream(&job->streams[operand], first, count, &tiles[operand]);
    }
    const real *result = evaluate(job, out ? out : tiles[0].elements, inputs, count);
    if (result != out) VARIANT(oa_cpu_write)(&job->streams[0], first, count, result, copies);
  }
}

FUNCTION int64_t patch_extent(const map_job *job, int axis) {
  return axis == job->across ? job->runs : axis == job->loop.rank - 1 ? job->length : 1;
}

FUNCTION int64_t patches_along(const map_job *job, int axis) {
  return oa_divide_up(job->loop.size[axis], patch_extent(job, axis));
}

FUNCTION real *sheet_place(const oa_stream *s, oa_sheet sheet) {
  return s->own && sheet.stride == 1 && sheet.between == sheet.length ? s->own + sheet.offset : NULL;
}

// An item is one patch.
static void map_patches(const void *context, int64_t first, int64_t end, void *scratch) {
  const map_job *job = context;
  const oa_map_loop *loop = &job->loop;
  const int inner = loop->rank - 1;
  oa_tile tiles[OPERANDS];
  const real *inputs[OPERANDS];
  prepare_tiles(job, tiles, inputs, job->runs * job->length, scratch);
  int64_t corner[OA_MAX_RANK] = {0};
  for (int64_t axis = inner, rest = first; axis >= 0; rest /= patches_along(job, (int)axis--))
    corner[axis] = rest % patches_along(job, (int)axis) * patch_extent(job, (int)axis);
  for (; first < end; first++) {
    oa_sheet sheet = {.runs = oa_min(job->runs, loop->size[job->across] - corner[job->across]),
                      .length = oa_min(job->length, loop->size[inner] - corner[inner])};
    for (int operand = OPERANDS - 1; operand >= 0; operand--) { // which leaves the output's sheet
      const oa_stream *s = &job->streams[operand];
      if (!s->matrix) continue;
      const int64_t *stride = loop->stride[operand];
      sheet.offset = 0, sheet.between = stride[job->across], sheet.stride = stride[inner];
      for (int axis = 0; axis <= inner; axis++) sheet.offset += corner[axis] * stride[axis];
      const real *own = sheet_place(s, sheet);
      if (operand > 0 && !own) VARIANT(oa_cpu_gather_sheet)(tiles[operand].elements, s->matrix, sheet);
      inputs[operand] = own ? own : tiles[operand].elements;
    }
    real *out = sheet_place(&job->streams[0], sheet);
    const real *result = evaluate(job, out ? out : tiles[0].elements, inputs, sheet.runs * sheet.length);
    if (result != out)
      VARIANT(oa_cpu_scatter_sheet)(job->streams[0].matrix, sheet, result, job->params->formula == oa_formula_copy);
    for (int axis = inner; axis >= 0 && (corner[axis] += patch_extent(job, axis)) >= loop->size[axis]; axis--)
      corner[axis] = 0;
  }
}

// Looks for an input that is contiguous along another axis than the output. Gives the number of patches, or 0.
static int64_t plan_patches(map_job *job) {
  const oa_map_loop *loop = &job->loop;
  const int inner = loop->rank - 1;
  for (int operand = 1; operand < OPERANDS; operand++) {
    for (int axis = 0; axis < inner && llabs(loop->stride[operand][inner]) > 1; axis++) {
      if (loop->stride[operand][axis] != 1 || loop->size[axis] * loop->size[inner] < SMALLEST_PATCH) continue;
      job->across = axis;
      job->length = oa_min(loop->size[inner], TILE / oa_min(loop->size[axis], PATCH_SIDE));
      job->runs = oa_min(loop->size[axis], TILE / job->length);
      int64_t patches = 1;
      for (int each = 0; each <= inner; each++) patches *= patches_along(job, each);
      return patches;
    }
  }
  return 0;
}

static void copy_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  memmove((char *)oa_data(job->streams[0].matrix) + first, (char *)oa_data(job->streams[1].matrix) + first,
          (size_t)(end - first));
}

static void clear_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  memset((char *)oa_data(job->streams[0].matrix) + first, 0, (size_t)(end - first));
}

// In every dtype, 0 has no bit set; -0 has.
static bool is_plain_zero(oa_value constant) {
  return constant.type == OA_INTEGER ? constant.integer == 0
                                     : constant.type == OA_NUMBER && constant.number == 0 && !signbit(constant.number);
}

// A cast between two runs needs no tile, if one of them is of `real`.
static void convert_run(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const oa_stream *out = ((const map_job *)context)->streams, *source = out + 1;
  if (source->own) {
    VARIANT(oa_cpu_store)(out->matrix, first, 1, source->own + first, end - first, true);
  } else {
    VARIANT(oa_cpu_load)(out->own + first, source->matrix, first, 1, end - first);
  }
}

static void fill_run(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  const real value = constant_of(job, 1);
  real *out = job->streams[0].own;
#pragma GCC unroll 4
  for (; first < end; first++) out[first] = value;
}

#if defined(OA_COMPUTE_INTEGER)
// Whether every operand is a run of bytes, or a constant that fits one. Quotients are faster when widened.
static bool is_all_bytes(const map_job *job) {
  for (int operand = 0; operand < OPERANDS; operand++) {
    const oa_stream *s = &job->streams[operand];
    if (s->matrix ? oa_dtype_size(s->matrix->dtype) > 1 || !s->unbroken
                  : constant_of(job, operand) != (uint8_t)constant_of(job, operand))
      return false;
  }
  return job->params->formula != oa_formula_idiv && job->params->formula != oa_formula_mod;
}

// Masks and u8 need no tiles, but for their constants.
static void map_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  enum { STEP = sizeof(real[TILE]) };
  const map_job *job = context;
  oa_byte_operand operands[OPERANDS];
  for (int operand = 0; operand < OPERANDS; operand++) {
    const oa_matrix *m = job->streams[operand].matrix;
    uint8_t *bytes = m ? (uint8_t *)oa_data(m) + first : (uint8_t *)scratch + operand * sizeof(real[PADDED_TILE]);
    if (!m) memset(bytes, (uint8_t)constant_of(job, operand), (size_t)oa_min(STEP, end - first));
    operands[operand] = (oa_byte_operand){bytes, m && m->dtype == OA_BOOL ? 1 : UINT8_MAX};
  }
  for (; first < end; first += STEP) {
    VARIANT(oa_cpu_apply_to_bytes)(job->params->formula, operands, oa_min(STEP, end - first));
    for (int operand = 0; operand < OPERANDS && first + STEP < end; operand++)
      operands[operand].bytes += job->streams[operand].matrix ? STEP : 0;
  }
}
#endif

#if defined(OA_COMPUTE_F32) && defined(__AVX2__)
#define HAS_COLUMN_LOOPS
// Arithmetic takes less time than filling a tile does. So where an input has one element for each run, as a column has,
// that stays in a register. Gives that input, or 0 for any other map. It may be `a` only where the order is free.
static int find_column(const map_job *job) {
  const oa_formula formula = job->params->formula;
  const bool commutes = formula == oa_formula_add || formula == oa_formula_mul;
  const int inner = job->loop.rank - 1;
  if (!(commutes || formula == oa_formula_sub || formula == oa_formula_div) || inner < 1) return 0;
  if (job->loop.size[inner] < SHORTEST_RUN || job->loop.size[inner] > OA_STRETCH) return 0;
  for (int operand = 0; operand <= 2; operand++) {
    if (!job->streams[operand].matrix || !job->streams[operand].own) return 0;
  }
  const int column = commutes && job->loop.stride[1][inner] == 0 ? 1 : 2;
  const bool fits = job->loop.stride[column][inner] == 0 && job->loop.stride[3 - column][inner] == 1;
  return fits && job->streams[0].unbroken ? column : 0;
}

#define BY_COLUMN(operator)                                                                                            \
  for (int64_t r = 0; r < runs; r++, out += length) {                                                                  \
    const real *run = x + r * x_stride[across];                                                                        \
    const vector element = splat(y[r * y_stride[across]]);                                                             \
    FOR_VECTORS(length, store_part(out + i, load_part(run + i, count) operator element, count));                       \
  }

// An item is one run.
static void map_by_column(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  const int column = find_column(job), across = job->loop.rank - 2;
  const int64_t *size = job->loop.size, *x_stride = job->loop.stride[3 - column], *y_stride = job->loop.stride[column];
  const int64_t length = size[across + 1];
  real *out = job->streams[0].own + first * length;
  for (int64_t runs; first < end; first += runs) {
    const real *x = job->streams[3 - column].own, *y = job->streams[column].own;
    for (int64_t axis = across, rest = first; axis >= 0; rest /= size[axis--])
      x += rest % size[axis] * x_stride[axis], y += rest % size[axis] * y_stride[axis];
    runs = oa_min(end - first, size[across] - first % size[across]);
    switch (job->params->formula) {
    case oa_formula_add: BY_COLUMN(+) break;
    case oa_formula_sub: BY_COLUMN(-) break;
    case oa_formula_mul: BY_COLUMN(*) break;
    default: BY_COLUMN(/)
    }
  }
}
#endif

// The commonest case needs no plan and no tiles: every operand is one run of `real`.
typedef struct {
  oa_formula formula;
  real *operands[OPERANDS]; // an absent one repeats the one before
} flat_job;

static bool find_flat(const oa_launch *launch, int64_t elements, flat_job *job) {
  const oa_map_params *params = launch->params.data;
  job->formula = params->formula;
  for (int operand = 0; operand < OPERANDS; operand++) {
    const oa_matrix *m = operand_of(launch, operand);
    if (m ? m->dtype != REAL_DTYPE || !is_run_of(m, elements) : oa_is_number(params->constants[operand - 1]))
      return false;
    job->operands[operand] = m ? oa_data(m) : job->operands[operand - 1];
  }
  return params->formula != oa_formula_copy;
}

static void map_flat(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const flat_job *job = context;
  real *const *at = job->operands;
  VARIANT(oa_cpu_apply)(job->formula, at[0] + first, at[1] + first, at[2] + first, at[3] + first, end - first);
}

// Whether a copy only moves contiguous runs of `real` into one run, or out of one. It then needs no tile.
static bool moves_runs(const map_job *job) {
  const oa_stream *out = &job->streams[0], *source = &job->streams[1];
  return job->params->formula == oa_formula_copy && source->matrix && source->own && out->own &&
         source->period > TILE && source->stride[0] == 1 && out->stride[0] == 1 && (source->unbroken || out->unbroken);
}

static void map_in_tiles(oa_cpu *cpu, const oa_launch *launch, int64_t elements) {
  map_job job;
  job.params = launch->params.data;
  oa_plan_map(launch, &job.loop);
  for (int operand = 0; operand < OPERANDS; operand++) {
    const oa_matrix *m = job.streams[operand].matrix = operand_of(launch, operand);
    if (m) VARIANT(oa_cpu_open_axes)(&job.streams[operand], m, job.loop.rank, job.loop.size, job.loop.stride[operand]);
  }
  const oa_matrix *out = job.streams[0].matrix, *source = job.streams[1].matrix;
  const bool copies_into_run = job.params->formula == oa_formula_copy && job.streams[0].unbroken;
  const size_t scratch = sizeof(real[OPERANDS][PADDED_TILE]);
  const int64_t patches = plan_patches(&job);
  if (copies_into_run && !source && is_plain_zero(job.params->constants[0])) {
    oa_cpu_for(cpu, (int64_t)oa_bytes(out), oa_cpu_grain(1) * 16, 0, clear_bytes, &job);
  } else if (copies_into_run && !source && job.streams[0].own) {
    oa_cpu_for(cpu, elements, oa_cpu_grain(1) * 2, 0, fill_run, &job);
  } else if (copies_into_run && source && job.streams[1].unbroken && source->dtype == out->dtype) {
    oa_cpu_for(cpu, (int64_t)oa_bytes(out), oa_cpu_grain(1) * 4, 0, copy_bytes, &job);
  } else if (copies_into_run && source && job.streams[1].unbroken && (job.streams[0].own || job.streams[1].own)) {
    oa_cpu_for(cpu, elements, oa_cpu_grain(1), 0, convert_run, &job);
#if defined(OA_COMPUTE_INTEGER)
  } else if (is_all_bytes(&job)) {
    oa_cpu_for(cpu, elements, oa_cpu_grain(1) * 4, scratch, map_bytes, &job);
#endif
#if defined(HAS_COLUMN_LOOPS)
  } else if (find_column(&job)) {
    const int64_t run = job.loop.size[job.loop.rank - 1];
    oa_cpu_for(cpu, elements / run, oa_cpu_grain(run), 0, map_by_column, &job);
#endif
  } else if (patches > 0) {
    oa_cpu_for(cpu, patches, oa_cpu_grain(2 * job.runs * job.length), scratch, map_patches, &job);
  } else {
    job.step = elements <= TILE ? TILE : VARIANT(oa_cpu_tile_length)(job.streams, OPERANDS);
    const int64_t grain = oa_cpu_grain(job.step) * job.step;
    if (moves_runs(&job)) job.step = grain;
    oa_cpu_for(cpu, elements, grain, scratch, map_range, &job);
  }
}

void VARIANT(oa_cpu_map)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t elements = oa_elements(launch->outputs.items[0]);
  flat_job flat;
  if (find_flat(launch, elements, &flat)) {
    oa_cpu_for(cpu, elements, oa_cpu_grain(2), 0, map_flat, &flat);
  } else {
    map_in_tiles(cpu, launch, elements);
  }
}
