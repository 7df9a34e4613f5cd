// The element-wise kernel: out = formula(a, b, g), for operands of any strides and dtypes.
//
// The formulas' loops take contiguous `real`s. Operands that all are so already go straight to them, in `map_flat`.
// Otherwise `oa_plan_map` merges what axes it can, and the output is walked a tile at a time: each input is gathered
// into a tile, the formula runs over the tiles, and the result is scattered. An operand skips its copy wherever its
// part of the tile is contiguous.
//
//   run     neighbours along the innermost axis
//   sheet   runs of one length, along the next axis, which therefore lie evenly spaced
//   tile    sheets, with at most TILE elements in all
#include "core/cpu/general/tiles.h"
#include "core/cpu/parts.h"

enum {
  OPERANDS = 1 + OA_MAP_INPUTS,   // the output comes first
  MOST_SHEETS = 64,               // of a tile
  LONG_RUN = 128,                 // repays a call of the formula's loop by itself; empirical
  PADDED_TILE = TILE + 2 * LANES, // keeps the same element of each tile in a different cache set
};

typedef struct {
  const oa_map_params *params;
  const oa_matrix *operands[OPERANDS];
  bool unbroken[OPERANDS]; // contiguous across runs too
  oa_map_loop loop;
} map_job;

// A position in the loop, and where each operand has it.
typedef struct {
  int64_t index[OA_MAX_RANK];
  int64_t offset[OPERANDS];
} cursor;

typedef struct {
  int64_t runs, length, offset[OPERANDS];
} sheet;

typedef struct {
  int64_t elements;
  int count;
  sheet sheets[MOST_SHEETS];
} tile_plan;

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

static cursor cursor_at(const oa_map_loop *loop, int64_t position) {
  cursor at = {{0}, {0}};
  for (int axis = loop->rank - 1; axis >= 0 && position > 0; axis--) {
    at.index[axis] = position % loop->size[axis];
    position /= loop->size[axis];
    for (int operand = 0; operand < OPERANDS; operand++)
      at.offset[operand] += at.index[axis] * loop->stride[operand][axis];
  }
  return at;
}

// Moves along `axis`, by `steps` that do not pass its end. Reaching the end carries into the axis before.
FUNCTION void advance(const oa_map_loop *loop, cursor *at, int axis, int64_t steps) {
  for (; axis >= 0; axis--) {
    bool carries = at->index[axis] + steps == loop->size[axis];
    if (carries) steps = -at->index[axis];
    at->index[axis] += steps;
    for (int operand = 0; operand < OPERANDS; operand++) at->offset[operand] += steps * loop->stride[operand][axis];
    if (!carries) return;
    steps = 1;
  }
}

// Takes up to `most` elements. Short runs share a tile, to spread the cost of a call. A long one has its own, and so
// needs no copying.
FUNCTION void next_tile(const oa_map_loop *loop, cursor *at, int64_t most, tile_plan *plan) {
  const int inner = loop->rank - 1;
  const bool shares = inner > 0 && loop->size[inner] < LONG_RUN;
  plan->elements = plan->count = 0;
  do {
    sheet *next = &plan->sheets[plan->count++];
    int64_t room = most - plan->elements;
    memcpy(next->offset, at->offset, sizeof at->offset);
    next->length = oa_min(loop->size[inner] - at->index[inner], room);
    bool whole_runs = shares && next->length == loop->size[inner];
    next->runs = whole_runs ? loop->size[inner - 1] - at->index[inner - 1] : 1;
    if (next->runs * next->length > room) next->runs = room / next->length;
    plan->elements += next->runs * next->length;
    advance(loop, at, whole_runs ? inner - 1 : inner, whole_runs ? next->runs : next->length);
  } while (shares && plan->elements < most && plan->count < MOST_SHEETS);
}

FUNCTION int64_t element_stride(const map_job *job, int operand) {
  return job->loop.stride[operand][job->loop.rank - 1];
}

FUNCTION int64_t run_stride(const map_job *job, int operand) {
  return job->loop.rank > 1 ? job->loop.stride[operand][job->loop.rank - 2] : 0;
}

// The operand's own elements for this tile, if they are contiguous and need no conversion.
FUNCTION real *direct(const map_job *job, int operand, const tile_plan *plan) {
  const oa_matrix *m = job->operands[operand];
  bool one_run = plan->elements == plan->sheets[0].length;
  bool contiguous = job->unbroken[operand] || (one_run && element_stride(job, operand) == 1);
  return contiguous && m->dtype == REAL_DTYPE ? (real *)oa_data(m) + plan->sheets[0].offset[operand] : NULL;
}

FUNCTION void copy_run(real *to, const real *from, int64_t length) {
  FOR_VECTORS(length, store_part(to + i, load_part(from + i, count), count); KEEP_LOOP);
}

FUNCTION void fill_run(real *to, real value, int64_t length) {
  FOR_VECTORS(length, store_part(to + i, splat(value), count); KEEP_LOOP);
}

static void gather_tile(const map_job *job, int operand, const tile_plan *plan, real *tile) {
  const oa_matrix *m = job->operands[operand];
  const real *own = m->dtype == REAL_DTYPE ? oa_data(m) : NULL;
  const int64_t stride = element_stride(job, operand), between = run_stride(job, operand);
  for (const sheet *s = plan->sheets, *end = s + plan->count; s < end; s++) {
    const int64_t length = s->length;
    for (int64_t runs = s->runs, offset = s->offset[operand]; runs > 0; runs--, offset += between, tile += length) {
      if (own && stride == 1) {
        copy_run(tile, own + offset, length);
      } else if (own && stride == 0) {
        fill_run(tile, own[offset], length);
      } else {
        VARIANT(oa_cpu_load)(tile, m, offset, stride, length);
      }
    }
  }
}

static void scatter_tile(const map_job *job, const tile_plan *plan, const real *tile) {
  const oa_matrix *m = job->operands[0];
  real *own = m->dtype == REAL_DTYPE ? oa_data(m) : NULL;
  const int64_t stride = element_stride(job, 0), between = run_stride(job, 0);
  const bool casts = job->params->formula == oa_formula_copy;
  for (const sheet *s = plan->sheets, *end = s + plan->count; s < end; s++) {
    const int64_t length = s->length;
    for (int64_t runs = s->runs, offset = s->offset[0]; runs > 0; runs--, offset += between, tile += length) {
      if (own && stride == 1) {
        copy_run(own + offset, tile, length);
      } else {
        VARIANT(oa_cpu_store)(m, offset, stride, tile, length, casts);
      }
    }
  }
}

FUNCTION const real *read_operand(const map_job *job, int operand, const tile_plan *plan, real *tile) {
  const real *own = direct(job, operand, plan);
  if (!own) gather_tile(job, operand, plan, tile);
  return own ? own : tile;
}

static void fill_constant(real *tile, oa_value constant, int64_t count) {
  real value = constant.type == OA_INTEGER ? (real)constant.integer : (real)constant.number;
  for (int64_t i = 0; i < count; i++) tile[i] = value;
}

static void map_range(const void *context, int64_t first, int64_t end, void *scratch) {
  const map_job *job = context;
  real(*tiles)[PADDED_TILE] = scratch;
  const real *inputs[OPERANDS];
  for (int operand = 1; operand < OPERANDS; operand++) {
    inputs[operand] = tiles[operand];
    oa_value constant = job->params->constants[operand - 1];
    if (oa_is_number(constant)) fill_constant(tiles[operand], constant, oa_min(TILE, end - first));
  }
  // A copy has no formula to run: its input is gathered straight into the output, or scattered from where it lies.
  bool copies = job->params->formula == oa_formula_copy;
  cursor at = cursor_at(&job->loop, first);
  for (tile_plan plan; first < end; first += plan.elements) {
    next_tile(&job->loop, &at, oa_min(TILE, end - first), &plan);
    real *out = direct(job, 0, &plan);
    for (int operand = 1; operand < OPERANDS; operand++) {
      if (job->operands[operand])
        inputs[operand] = read_operand(job, operand, &plan, copies && out ? out : tiles[operand]);
    }
    const real *result = copies ? inputs[1] : out ? out : tiles[0];
    if (!copies)
      VARIANT(oa_cpu_apply)(job->params->formula, out ? out : tiles[0], inputs[1], inputs[2], inputs[3], plan.elements);
    if (result != out) scatter_tile(job, &plan, result);
  }
}

static void copy_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  memmove((char *)oa_data(job->operands[0]) + first, (char *)oa_data(job->operands[1]) + first, (size_t)(end - first));
}

static void clear_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  memset((char *)oa_data(job->operands[0]) + first, 0, (size_t)(end - first));
}

// In every dtype, 0 has no bit set; -0 has.
static bool is_plain_zero(oa_value constant) {
  return constant.type == OA_INTEGER ? constant.integer == 0
                                     : constant.type == OA_NUMBER && constant.number == 0 && !signbit(constant.number);
}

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

static void map_in_tiles(oa_cpu *cpu, const oa_launch *launch) {
  map_job job;
  job.params = launch->params.data;
  oa_plan_map(launch, &job.loop);
  for (int operand = 0; operand < OPERANDS; operand++) {
    job.operands[operand] = operand_of(launch, operand);
    job.unbroken[operand] = true;
    int64_t expected = 1;
    for (int axis = job.loop.rank - 1; axis >= 0; expected *= job.loop.size[axis--]) {
      if (job.loop.stride[operand][axis] != expected) job.unbroken[operand] = false;
    }
  }
  const oa_matrix *out = job.operands[0], *source = job.operands[1];
  bool copies_into_run = job.params->formula == oa_formula_copy && job.unbroken[0];
  if (copies_into_run && !source && is_plain_zero(job.params->constants[0])) {
    oa_cpu_for(cpu, (int64_t)oa_bytes(out), oa_cpu_grain(1) * 16, 0, clear_bytes, &job);
  } else if (copies_into_run && source && job.unbroken[1] && source->dtype == out->dtype) {
    oa_cpu_for(cpu, (int64_t)oa_bytes(out), oa_cpu_grain(1) * 4, 0, copy_bytes, &job);
  } else {
    oa_cpu_for(cpu, oa_elements(out), oa_cpu_grain(2), sizeof(real[OPERANDS][PADDED_TILE]), map_range, &job);
  }
}

void VARIANT(oa_cpu_map)(oa_cpu *cpu, const oa_launch *launch) {
  int64_t elements = oa_elements(launch->outputs.items[0]);
  flat_job flat;
  if (find_flat(launch, elements, &flat)) {
    oa_cpu_for(cpu, elements, oa_cpu_grain(2), 0, map_flat, &flat);
  } else {
    map_in_tiles(cpu, launch);
  }
}
