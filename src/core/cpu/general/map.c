// The element-wise kernel. It walks the output in tiles, each made of runs along the innermost axis.
#include "core/cpu/general/tiles.h"
#include "core/cpu/parts.h"

enum { OPERANDS = 1 + OA_MAP_INPUTS, MOST_RUNS = 64, LONG_RUN = 128 };

typedef struct {
  const oa_map_params *params;
  const oa_matrix *operands[OPERANDS];
  bool unbroken[OPERANDS]; // contiguous across runs too
  oa_map_loop loop;
} map_job;

typedef struct {
  int64_t index[OA_MAX_RANK];
  int64_t offset[OPERANDS];
} cursor;

typedef struct {
  int64_t elements;
  int count;
  int64_t length[MOST_RUNS], offset[MOST_RUNS][OPERANDS];
} tile_runs;

FUNCTION const oa_matrix *operand_of(const oa_launch *launch, int operand) {
  return operand ? launch->inputs.items[operand - 1] : launch->outputs.items[0];
}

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

// `steps` does not pass the end of the innermost axis.
FUNCTION void advance(const oa_map_loop *loop, cursor *at, int64_t steps) {
  for (int axis = loop->rank - 1; axis >= 0; axis--) {
    bool carries = at->index[axis] + steps == loop->size[axis];
    if (carries) steps = -at->index[axis];
    at->index[axis] += steps;
    for (int operand = 0; operand < OPERANDS; operand++) at->offset[operand] += steps * loop->stride[operand][axis];
    if (!carries) return;
    steps = 1;
  }
}

// Short runs share a tile, to spread the cost of a call. A long one has its own, and so needs no copying.
FUNCTION void next_tile(const oa_map_loop *loop, cursor *at, int64_t most, tile_runs *runs) {
  int inner = loop->rank - 1;
  runs->elements = runs->count = 0;
  do {
    int64_t length = oa_min(loop->size[inner] - at->index[inner], most - runs->elements);
    memcpy(runs->offset[runs->count], at->offset, sizeof at->offset);
    runs->length[runs->count++] = length;
    runs->elements += length;
    advance(loop, at, length);
  } while (loop->size[inner] < LONG_RUN && runs->elements < most && runs->count < MOST_RUNS);
}

// The operand's own elements for this tile, if they are contiguous and need no conversion.
FUNCTION real *direct(const map_job *job, int operand, const tile_runs *runs) {
  const oa_matrix *m = job->operands[operand];
  bool contiguous = job->unbroken[operand] || (runs->count == 1 && job->loop.stride[operand][job->loop.rank - 1] == 1);
  return contiguous && m->dtype == REAL_DTYPE ? (real *)oa_data(m) + runs->offset[0][operand] : NULL;
}

// The operand's elements, if each of its runs is contiguous and needs no conversion.
FUNCTION real *plain_runs(const map_job *job, int operand) {
  const oa_matrix *m = job->operands[operand];
  return m && m->dtype == REAL_DTYPE && job->loop.stride[operand][job->loop.rank - 1] == 1 ? oa_data(m) : NULL;
}

FUNCTION void copy_run(real *to, const real *from, int64_t length) {
  FOR_VECTORS(length, store_part(to + i, load_part(from + i, count), count); KEEP_LOOP);
}

FUNCTION const real *read_operand(const map_job *job, int operand, const tile_runs *runs, real *tile) {
  const real *own = direct(job, operand, runs), *plain = plain_runs(job, operand);
  if (own) return own;
  int64_t stride = job->loop.stride[operand][job->loop.rank - 1], filled = 0;
  for (int run = 0; run < runs->count; filled += runs->length[run++]) {
    int64_t offset = runs->offset[run][operand];
    if (plain) {
      copy_run(tile + filled, plain + offset, runs->length[run]);
    } else {
      VARIANT(oa_cpu_load)(tile + filled, job->operands[operand], offset, stride, runs->length[run]);
    }
  }
  return tile;
}

FUNCTION void write_result(const map_job *job, const tile_runs *runs, const real *result) {
  int64_t stride = job->loop.stride[0][job->loop.rank - 1];
  bool casts = job->params->formula == oa_formula_copy;
  real *plain = plain_runs(job, 0);
  for (int run = 0; run < runs->count; result += runs->length[run++]) {
    if (plain) {
      copy_run(plain + runs->offset[run][0], result, runs->length[run]);
    } else {
      VARIANT(oa_cpu_store)(job->operands[0], runs->offset[run][0], stride, result, runs->length[run], casts);
    }
  }
}

static void fill_constant(real *tile, oa_value constant, int64_t count) {
  real value = constant.type == OA_INTEGER ? (real)constant.integer : (real)constant.number;
  for (int64_t i = 0; i < count; i++) tile[i] = value;
}

static void map_range(const void *context, int64_t first, int64_t end, void *scratch) {
  const map_job *job = context;
  real(*tiles)[TILE + 2 * LANES] = scratch; // the padding keeps the tiles in different cache sets
  const real *inputs[OPERANDS];
  for (int operand = 1; operand < OPERANDS; operand++) {
    inputs[operand] = tiles[operand];
    oa_value constant = job->params->constants[operand - 1];
    if (oa_is_number(constant)) fill_constant(tiles[operand], constant, oa_min(TILE, end - first));
  }
  bool copies = job->params->formula == oa_formula_copy;
  cursor at = cursor_at(&job->loop, first);
  for (tile_runs runs; first < end; first += runs.elements) {
    next_tile(&job->loop, &at, oa_min(TILE, end - first), &runs);
    real *out = direct(job, 0, &runs);
    for (int operand = 1; operand < OPERANDS; operand++) {
      if (job->operands[operand])
        inputs[operand] = read_operand(job, operand, &runs, copies && out ? out : tiles[operand]);
    }
    const real *result = copies ? inputs[1] : out ? out : tiles[0];
    if (!copies)
      VARIANT(oa_cpu_apply)(job->params->formula, out ? out : tiles[0], inputs[1], inputs[2], inputs[3], runs.elements);
    if (result != out) write_result(job, &runs, result);
  }
}

static void copy_bytes(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const map_job *job = context;
  memmove((char *)oa_data(job->operands[0]) + first, (char *)oa_data(job->operands[1]) + first, (size_t)(end - first));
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
  if (job.params->formula == oa_formula_copy && job.unbroken[0] && job.unbroken[1] && source->dtype == out->dtype) {
    oa_cpu_for(cpu, (int64_t)oa_bytes(out), oa_cpu_grain(1) * 4, 0, copy_bytes, &job);
  } else {
    oa_cpu_for(cpu, oa_elements(out), oa_cpu_grain(2), sizeof(real[OPERANDS][TILE + 2 * LANES]), map_range, &job);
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
