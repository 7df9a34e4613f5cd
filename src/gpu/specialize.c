// A driver inlines and optimises all the formulas of shaders/formula_rows.glsl before it sees that a pipeline keeps
// only a few. With Mesa, that is most of the time for a pipeline that it has in its cache. So each call of `apply_row`
// is pointed straight at its row's function here, and the other rows are cut out. The calls that would do nothing in
// shaders/program.glsl go too. The shader computes what it did.
#include "gpu/program.h"
#include "gpu/vulkan.h"

// SPIR-V is a header and then instructions. The first word of each holds its opcode, and above that its length.
enum { HEADER_WORDS = 5, OP_NAME = 5, OP_FUNCTION = 54, OP_FUNCTION_CALL = 57 };
// The words of those three instructions that matter here.
enum { NAMED_ID = 1, NAME = 2, DEFINED_ID = 2, CALLED_ID = 3 };

enum { ROUNDING_BIT = 28 }; // the lowest of that field in a step of the program

static uint32_t opcode_of(const uint32_t *instruction) { return *instruction & 0xffff; }
static size_t length_of(const uint32_t *instruction) { return *instruction >> 16; }

// The ids of functions, or 0. The rows' functions stand together, from the first row's on, with the chooser after them.
typedef struct {
  uint32_t chooser, runner, rounder, rows[UINT8_MAX + 1], steps[OA_GPU_PROGRAM_LENGTH];
} formula_functions;

static formula_functions find_functions(const uint32_t *start, const uint32_t *end) {
  formula_functions found = {0};
  uint32_t enclosing = 0;
  int rows = 0, steps = 0;
  for (const uint32_t *at = start; at < end; at += length_of(at)) {
    if (opcode_of(at) == OP_NAME) {
      const char *name = (const char *)&at[NAME];
      if (strcmp(name, "apply_row(i1;f1;f1;f1;") == 0) found.chooser = at[NAMED_ID];
      if (strcmp(name, "run_program(") == 0) found.runner = at[NAMED_ID];
      if (strcmp(name, "round_result(i1;") == 0) found.rounder = at[NAMED_ID];
    }
    if (opcode_of(at) == OP_FUNCTION) enclosing = at[DEFINED_ID];
    if (opcode_of(at) != OP_FUNCTION_CALL) continue;
    if (enclosing == found.chooser && rows < OA_COUNT(found.rows)) found.rows[rows++] = at[CALLED_ID];
    if (enclosing == found.runner && steps < OA_COUNT(found.steps)) found.steps[steps++] = at[CALLED_ID];
  }
  return found;
}

// The number of the program's step that a function is, or the first one past the last.
static uint32_t step_of(const formula_functions *found, uint32_t function) {
  uint32_t step = 0;
  while (step < OA_GPU_PROGRAM_LENGTH && found->steps[step] != function) step++;
  return step;
}

// The function of the row that a step applies. Outside the program, the first constant chooses it.
static uint32_t row_of(const formula_functions *found, const uint32_t *constants, uint32_t step) {
  return found->rows[constants[step < OA_GPU_PROGRAM_LENGTH ? OA_GPU_PROGRAM_CODE + step : 0] & UINT8_MAX];
}

static bool is_applied(const formula_functions *found, const uint32_t *constants, uint32_t function) {
  for (uint32_t step = 0; step <= OA_GPU_PROGRAM_LENGTH; step++) {
    if (row_of(found, constants, step) == function) return true;
  }
  return false;
}

static bool does_nothing(const formula_functions *found, const uint32_t *constants, uint32_t caller, uint32_t called) {
  if (caller == found->runner) return step_of(found, called) >= (constants[OA_GPU_PROGRAM_COUNTS] & UINT8_MAX);
  return called == found->rounder && constants[OA_GPU_PROGRAM_CODE + step_of(found, caller)] >> ROUNDING_BIT == 0;
}

size_t oa_gpu_specialize(uint32_t *words, const oa_gpu_shader *shader, const uint32_t *constants) {
  const uint32_t *start = shader->words + HEADER_WORDS, *end = shader->words + shader->size / sizeof *words;
  const formula_functions found = find_functions(start, end);
  memcpy(words, shader->words, HEADER_WORDS * sizeof *words);
  size_t count = HEADER_WORDS;
  uint32_t enclosing = 0;
  bool among_rows = false, cut = false;
  for (const uint32_t *at = start; at < end; at += length_of(at)) {
    if (opcode_of(at) == OP_FUNCTION) {
      among_rows = at[DEFINED_ID] == found.rows[0] || (among_rows && enclosing != found.chooser);
      enclosing = at[DEFINED_ID];
      cut = among_rows && !is_applied(&found, constants, enclosing);
    }
    const bool calls = opcode_of(at) == OP_FUNCTION_CALL;
    // Names go too, as most are of what has gone.
    if (cut || (found.chooser && opcode_of(at) == OP_NAME)) continue;
    if (calls && does_nothing(&found, constants, enclosing, at[CALLED_ID])) continue;
    memcpy(words + count, at, length_of(at) * sizeof *words);
    if (calls && at[CALLED_ID] == found.chooser)
      words[count + CALLED_ID] = row_of(&found, constants, step_of(&found, enclosing));
    count += length_of(at);
  }
  return count * sizeof *words;
}
