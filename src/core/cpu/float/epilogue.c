// Runs a chain on a block of another kernel's output or input. Blocks are small and many, so this prepares no streams.
#include "core/cpu/general/program.h"
#include "core/cpu/parts.h"

enum { STRETCH = 2048 / sizeof(real) }; // the elements that an epilogue takes at a time; its tiles are on the stack

// Where an input stands at some position: at which element, and how many of its repeats are over.
typedef struct {
  int64_t repeats, size, index, skipped;
} phase;

// An input's elements for `total` positions: its own if they lie so, and otherwise copies in `tile`, which has a vector
// to spare.
FUNCTION real *spread(real *tile, real *own, phase at, int64_t total) {
  if (at.repeats == 1 && at.index + total <= at.size) return own + at.index;
  for (int64_t done = 0, length; done < total; done += length, at.skipped = 0) {
    length = oa_min(at.repeats == 1 ? at.size - at.index : at.repeats - at.skipped, total - done);
    if (at.repeats == 1) {
      FOR_VECTORS(length, store(tile + done + i, load_part(own + at.index + i, count)); KEEP_LOOP);
    } else {
      fill_tile(tile + done, own[at.index], length);
    }
    at.index = at.repeats == 1 || at.index + 1 == at.size ? 0 : at.index + 1;
  }
  return tile;
}

// The block begins at position `row`. The results of the last instruction go to `last`, unless that is NULL.
static void run_block(const oa_epilogue *epilogue, int64_t row, int64_t rows, int64_t row_stride, int64_t columns,
                      real *last) {
  const oa_launch *map = &epilogue->map;
  const oa_program *program = map->params.data;
  const int outputs = map->outputs.count, inputs = map->inputs.count;
  if (row_stride == columns) columns *= rows, rows = 1;

  _Alignas(OA_CPU_ALIGNMENT) real tiles[OA_PROGRAM_INPUTS + OA_PROGRAM_SPARES][STRETCH + LINE_ELEMENTS];
  real *own[OA_PROGRAM_OPERANDS], *registers[OA_PROGRAM_REGISTERS];
  for (int i = 0; i < outputs; i++) own[i] = oa_cpu_output(map, i);
  for (int i = 0; i < inputs + OA_PROGRAM_SPARES; i++) registers[outputs + i] = tiles[i];
  for (int i = 0; i < inputs; i++) {
    own[outputs + i] = oa_cpu_input(map, i);
    if (!own[outputs + i]) fill_tile(tiles[i], constant_of(program, i), oa_min(STRETCH, columns));
  }

  for (int64_t done = 0; rows > 0; rows--, row += row_stride) {
    for (int64_t position = row; position < row + columns; position += STRETCH) {
      const int64_t count = oa_min(STRETCH, row + columns - position);
      if (!oa_cpu_affords(&done, count * program->length)) return;
      for (int i = 0; i < outputs; i++) registers[i] = own[i] + position;
      phase shared = {0}; // inputs that repeat mostly do so alike, and dividing costs as much as a short run
      for (int i = 0; i < inputs; i++) {
        const int64_t repeats = epilogue->inputs[i].repeats, size = epilogue->inputs[i].size;
        if (!own[outputs + i]) continue;
        if (repeats == 1 && position + count <= size) {
          registers[outputs + i] = own[outputs + i] + position;
          continue;
        }
        if (repeats != shared.repeats || size != shared.size)
          shared = (phase){repeats, size, position / repeats % size, position % repeats};
        registers[outputs + i] = spread(tiles[i], own[outputs + i], shared, count);
      }
      if (last) registers[program->code[program->length - 1].result] = last + (position - row);
      VARIANT(oa_cpu_run_program)(program, registers, count);
    }
  }
}

void VARIANT(oa_cpu_run_epilogue)(const oa_epilogue *epilogue, const real *first, int64_t rows, int64_t row_stride,
                                  int64_t columns) {
  run_block(epilogue, first - (const real *)oa_cpu_input(&epilogue->map, 0), rows, row_stride, columns, NULL);
}

void VARIANT(oa_cpu_run_source)(const oa_epilogue *source, real *values, int64_t position, int64_t count) {
  run_block(source, position, 1, 0, count, values);
}
