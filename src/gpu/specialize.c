// A driver inlines and optimises all the formulas of shaders/formula_rows.glsl before it sees that a pipeline keeps
// only a few. With Mesa, that is most of the time for a pipeline that it has in its cache. So each call of `apply_row`
// is pointed straight at its row's function here, and the other rows are cut out. The shader computes what it did.
#include "gpu/program.h"
#include "gpu/vulkan.h"

// SPIR-V is a header and then instructions. The first word of each holds its opcode, and above that its length.
enum { HEADER_WORDS = 5, OP_NAME = 5, OP_FUNCTION = 54, OP_FUNCTION_CALL = 57 };
// The words of those three instructions that matter here.
enum { NAMED_ID = 1, NAME = 2, DEFINED_ID = 2, CALLED_ID = 3 };

static uint32_t opcode_of(const uint32_t *instruction) { return *instruction & 0xffff; }
static size_t length_of(const uint32_t *instruction) { return *instruction >> 16; }

// The ids of functions, or 0. The rows' functions stand together, from the first row's on, with the chooser after them.
typedef struct {
  uint32_t chooser, runner, rows[UINT8_MAX + 1];
} formula_functions;

static formula_functions find_functions(const uint32_t *start, const uint32_t *end) {
  formula_functions found = {0};
  uint32_t enclosing = 0, calls = 0;
  for (const uint32_t *at = start; at < end && calls <= UINT8_MAX; at += length_of(at)) {
    if (opcode_of(at) == OP_NAME) {
      const char *name = (const char *)&at[NAME];
      if (strcmp(name, "apply_row(i1;f1;f1;f1;") == 0) found.chooser = at[NAMED_ID];
      if (strcmp(name, "run_program(") == 0) found.runner = at[NAMED_ID];
    }
    if (opcode_of(at) == OP_FUNCTION) enclosing = at[DEFINED_ID];
    if (opcode_of(at) == OP_FUNCTION_CALL && enclosing == found.chooser) found.rows[calls++] = at[CALLED_ID];
  }
  return found;
}

// What the calls in `run_program` apply, in their order; and last, what any other call does.
typedef uint32_t chosen_functions[OA_GPU_PROGRAM_LENGTH + 1];

static bool is_chosen(const chosen_functions chosen, uint32_t function) {
  for (int i = 0; i <= OA_GPU_PROGRAM_LENGTH; i++) {
    if (chosen[i] == function) return true;
  }
  return false;
}

size_t oa_gpu_specialize(uint32_t *words, const oa_gpu_shader *shader, const uint32_t *constants) {
  const uint32_t *start = shader->words + HEADER_WORDS, *end = shader->words + shader->size / sizeof *words;
  const formula_functions found = find_functions(start, end);
  chosen_functions chosen;
  for (int i = 0; i <= OA_GPU_PROGRAM_LENGTH; i++)
    chosen[i] = found.rows[constants[i < OA_GPU_PROGRAM_LENGTH ? OA_GPU_PROGRAM_CODE + i : 0] & UINT8_MAX];

  memcpy(words, shader->words, HEADER_WORDS * sizeof *words);
  size_t count = HEADER_WORDS;
  uint32_t enclosing = 0, instructions = 0;
  bool among_rows = false, cut = false;
  for (const uint32_t *at = start; at < end; at += length_of(at)) {
    if (opcode_of(at) == OP_FUNCTION) {
      among_rows = at[DEFINED_ID] == found.rows[0] || (among_rows && enclosing != found.chooser);
      enclosing = at[DEFINED_ID];
      cut = among_rows && !is_chosen(chosen, enclosing);
    }
    // An empty program would be inlined before the driver saw that it is empty.
    if (opcode_of(at) == OP_FUNCTION_CALL && at[CALLED_ID] == found.runner && !constants[OA_GPU_PROGRAM_COUNTS])
      continue;
    // Names go too, as most are of what has gone.
    if (cut || (found.chooser && opcode_of(at) == OP_NAME)) continue;
    memcpy(words + count, at, length_of(at) * sizeof *words);
    if (opcode_of(at) == OP_FUNCTION_CALL && at[CALLED_ID] == found.chooser)
      words[count + CALLED_ID] = chosen[enclosing == found.runner ? instructions++ : OA_GPU_PROGRAM_LENGTH];
    count += length_of(at);
  }
  return count * sizeof *words;
}
