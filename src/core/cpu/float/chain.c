// The chain kernel: runs a program of formulas on a tile of every operand at a time.
//
// Each formula runs over the whole tile before the next, in the one loop that it has. So no compiler can merge a
// product of one with a sum of the next, which would round once where separate launches round twice.
#include "core/cpu/general/program.h"
#include "core/cpu/general/streams.h"

static void round_to(oa_dtype dtype, real *values, int64_t count) {
  uint16_t narrow[TILE];
  oa_storage storage = {.memory = narrow};
  oa_matrix stored = {.storage = &storage, .dtype = dtype};
  VARIANT(oa_cpu_store)(&stored, 0, 1, values, count, true);
  VARIANT(oa_cpu_load)(values, &stored, 0, 1, count);
}

void VARIANT(oa_cpu_run_program)(const oa_program *program, real *const *registers, int64_t count) {
  for (const oa_instruction *at = program->code; at < program->code + program->length; at++) {
    const uint8_t *from = at->operands;
    real *result = registers[at->result];
    VARIANT(oa_cpu_apply)(at->formula, result, registers[from[0]], registers[from[1]], registers[from[2]], count);
    if (at->rounding) round_to(at->rounding, result, count);
  }
}

typedef struct {
  const oa_program *program;
  int outputs, operands;
  oa_stream streams[OA_PROGRAM_OPERANDS]; // a constant's has no matrix
  int64_t step;                           // the elements of a tile
} chain_job;

static void chain_range(const void *context, int64_t first, int64_t end, void *scratch) {
  const chain_job *job = context;
  oa_tile tiles[OA_PROGRAM_OPERANDS] = {{0}};
  real *registers[OA_PROGRAM_REGISTERS] = {NULL};
  for (int i = 0; i < job->operands + OA_PROGRAM_SPARES; i++) {
    real *tile = registers[i] = (real *)scratch + (size_t)i * PADDED_TILE;
    if (i >= job->operands) continue;
    tiles[i].elements = tile;
    if (!job->streams[i].matrix)
      fill_tile(tile, constant_of(job->program, i - job->outputs), oa_min(job->step, end - first));
  }
  for (; first < end; first += job->step) {
    const int64_t count = oa_min(job->step, end - first);
    for (int i = 0; i < job->outputs; i++) {
      real *own = stream_place(&job->streams[i], first, count);
      registers[i] = own ? own : tiles[i].elements;
    }
    for (int i = job->outputs; i < job->operands; i++) {
      if (job->streams[i].matrix) registers[i] = (real *)read_stream(&job->streams[i], first, count, &tiles[i]);
    }
    VARIANT(oa_cpu_run_program)(job->program, registers, count);
    for (int i = 0; i < job->outputs; i++) {
      if (registers[i] == tiles[i].elements) VARIANT(oa_cpu_write)(&job->streams[i], first, count, registers[i], true);
    }
  }
}

void VARIANT(oa_cpu_chain)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *out = launch->outputs.items[0];
  const int64_t elements = oa_elements(out);
  chain_job job;
  job.program = launch->params.data;
  job.outputs = launch->outputs.count;
  job.operands = job.outputs + launch->inputs.count;
  for (int i = 0; i < job.operands; i++) {
    const oa_matrix *m = i < job.outputs ? launch->outputs.items[i] : launch->inputs.items[i - job.outputs];
    job.streams[i].matrix = m;
    if (m) VARIANT(oa_cpu_open)(&job.streams[i], m, &out->shape);
  }
  job.step = elements <= TILE ? TILE : VARIANT(oa_cpu_tile_length)(job.streams, job.operands);
  // A range fills its constants anew, so it has a few tiles however long the program is.
  const int64_t tiles = oa_max(oa_cpu_grain(job.step * job.program->length / 2), 4);
  const size_t scratch = (size_t)(job.operands + OA_PROGRAM_SPARES) * sizeof(real[PADDED_TILE]);
  oa_cpu_for(cpu, elements, tiles * job.step, scratch, chain_range, &job);
}
