// A driver inlines and optimises all the formulas of shaders/formulas.glsl before it sees that a pipeline keeps only
// one. With Mesa, that is most of the time for a pipeline that it has in its cache. So the calls of `apply_formula` are
// pointed straight at that row's function here, and the other rows are cut out. The shader computes what it did.
#include "gpu/vulkan.h"

// SPIR-V is a header and then instructions. The first word of each holds its opcode, and above that its length.
enum { HEADER_WORDS = 5, OP_NAME = 5, OP_FUNCTION = 54, OP_FUNCTION_CALL = 57 };
// The words of those three instructions that matter here.
enum { NAMED_ID = 1, NAME = 2, DEFINED_ID = 2, CALLED_ID = 3 };

static uint32_t opcode_of(const uint32_t *instruction) { return *instruction & 0xffff; }
static size_t length_of(const uint32_t *instruction) { return *instruction >> 16; }

// The ids of functions, or 0. The rows' functions stand together, from the first row's on, with the chooser after them.
typedef struct {
  uint32_t chooser, first_row, chosen_row;
} formula_functions;

static formula_functions find_functions(const uint32_t *start, const uint32_t *end, uint32_t row) {
  formula_functions found = {0};
  uint32_t enclosing = 0, calls = 0;
  for (const uint32_t *at = start; at < end && !found.chosen_row; at += length_of(at)) {
    if (opcode_of(at) == OP_NAME && strcmp((const char *)&at[NAME], "apply_formula(f1;f1;f1;") == 0)
      found.chooser = at[NAMED_ID];
    if (opcode_of(at) == OP_FUNCTION) enclosing = at[DEFINED_ID];
    if (opcode_of(at) != OP_FUNCTION_CALL || enclosing != found.chooser) continue;
    if (calls == 0) found.first_row = at[CALLED_ID];
    if (calls++ == row) found.chosen_row = at[CALLED_ID];
  }
  return found;
}

size_t oa_gpu_specialize(uint32_t *words, const oa_gpu_shader *shader, const uint32_t *constants) {
  const uint32_t *start = shader->words + HEADER_WORDS, *end = shader->words + shader->size / sizeof *words;
  formula_functions found = find_functions(start, end, constants[0]);
  memcpy(words, shader->words, HEADER_WORDS * sizeof *words);
  size_t count = HEADER_WORDS;
  uint32_t enclosing = 0;
  bool among_rows = false;
  for (const uint32_t *at = start; at < end; at += length_of(at)) {
    if (opcode_of(at) == OP_FUNCTION) {
      among_rows = at[DEFINED_ID] == found.first_row || (among_rows && enclosing != found.chooser);
      enclosing = at[DEFINED_ID];
    }
    // Names go too, as most are of what has gone.
    if ((among_rows && enclosing != found.chosen_row) || (found.chooser && opcode_of(at) == OP_NAME)) continue;
    memcpy(words + count, at, length_of(at) * sizeof *words);
    if (opcode_of(at) == OP_FUNCTION_CALL && at[CALLED_ID] == found.chooser)
      words[count + CALLED_ID] = found.chosen_row;
    count += length_of(at);
  }
  return count * sizeof *words;
}
