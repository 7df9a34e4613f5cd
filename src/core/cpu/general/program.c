// Each formula runs over a whole tile before the next, in the one loop that it has. So no compiler can merge a product
// of one with a sum of the next, which would round once where separate launches round twice.
#include "core/cpu/general/program.h"

#include "core/cpu/general/tiles.h"
#include "core/cpu/parts.h"

static void round_to(oa_dtype dtype, real *values, int64_t count) {
  uint16_t narrow[TILE];
  oa_storage storage = {.memory = narrow};
  oa_matrix stored = {.storage = &storage, .dtype = dtype};
  for (int64_t first = 0; first < count; first += TILE) {
    VARIANT(oa_cpu_store)(&stored, 0, 1, values + first, oa_min(TILE, count - first), true);
    VARIANT(oa_cpu_load)(values + first, &stored, 0, 1, oa_min(TILE, count - first));
  }
}

void VARIANT(oa_cpu_run_program)(const oa_program *program, real *const *registers, int64_t count) {
  for (const oa_instruction *at = program->code; at < program->code + program->length; at++) {
    const uint8_t *from = at->operands;
    real *result = registers[at->result];
    VARIANT(oa_cpu_apply)(at->formula, result, registers[from[0]], registers[from[1]], registers[from[2]], count);
    if (at->rounding) round_to(at->rounding, result, count);
  }
}

#if !defined(OA_COMPUTE_INTEGER)

enum { STRETCH = 2048 / sizeof(real) }; // the elements that an epilogue takes at a time; its tiles are on the stack

FUNCTION void fill_run(real *to, real value, int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) store(to + i, splat(value));
}

// An input's elements for `total` positions from `position` on: its own if they lie so, and otherwise copies in `tile`,
// which has a vector to spare.
static real *spread(real *tile, real *own, int64_t repeats, int64_t size, int64_t position, int64_t total) {
  if (repeats == 1 && position + total <= size) return own + position;
  int64_t index = position / repeats % size, skipped = position % repeats;
  if (repeats == 1 && index + total <= size) return own + index;
  for (int64_t done = 0, length; done < total; done += length, skipped = 0) {
    length = oa_min(repeats == 1 ? size - index : repeats - skipped, total - done);
    if (repeats == 1) {
      FOR_VECTORS(length, store(tile + done + i, load_part(own + index + i, count)); KEEP_LOOP);
    } else {
      fill_run(tile + done, own[index], length);
    }
    index = repeats == 1 || index + 1 == size ? 0 : index + 1;
  }
  return tile;
}

void VARIANT(oa_cpu_run_epilogue)(const oa_epilogue *epilogue, const real *first, int64_t rows, int64_t row_stride,
                                  int64_t columns) {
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
    if (!own[outputs + i]) fill_run(tiles[i], constant_of(program, i), oa_min(STRETCH, columns));
  }

  for (int64_t row = first - (const real *)oa_cpu_input(map, 0); rows > 0; rows--, row += row_stride) {
    for (int64_t position = row; position < row + columns; position += STRETCH) {
      const int64_t count = oa_min(STRETCH, row + columns - position);
      for (int i = 0; i < outputs; i++) registers[i] = own[i] + position;
      for (int i = 0; i < inputs; i++) {
        const int64_t repeats = epilogue->inputs[i].repeats, size = epilogue->inputs[i].size;
        if (own[outputs + i])
          registers[outputs + i] = spread(tiles[i], own[outputs + i], repeats, size, position, count);
      }
      VARIANT(oa_cpu_run_program)(program, registers, count);
    }
  }
}

#endif
