// A device without 8-bit storage refuses a shader that so much as declares a byte. There HAS_BYTES, in
// shaders/common.glsl, keeps every load and store of one from running, so they are cut out along with their types.
#include "gpu/spirv.h"
#include "gpu/vulkan.h"

enum { BYTE_STORAGE_CAPABILITY = 4448 };

// These have a type, and then the id that they define.
static bool makes_value(uint32_t opcode) {
  return opcode == OP_LOAD || opcode == OP_ACCESS_CHAIN || opcode == OP_CONVERT || opcode == OP_CONVERT_TO_POINTER;
}

// Marks the byte's type, the struct and the pointers that are built on it, and the values of those types.
static void mark(const uint32_t *at, bool *marked) {
  uint32_t opcode = opcode_of(at);
  if (opcode == OP_TYPE_INT) marked[at[1]] = at[2] == 8;
  if (opcode == OP_TYPE_STRUCT && length_of(at) > 2) marked[at[1]] = marked[at[2]];
  if (opcode == OP_TYPE_POINTER) marked[at[1]] = marked[at[3]];
  if (makes_value(opcode)) marked[at[2]] = marked[at[1]];
}

static bool is_cut(const uint32_t *at, const bool *marked) {
  switch (opcode_of(at)) {
  case OP_CAPABILITY: return at[1] == BYTE_STORAGE_CAPABILITY;
  case OP_NAME:
  case OP_MEMBER_NAME:
  case OP_DECORATE:
  case OP_MEMBER_DECORATE:
  case OP_TYPE_INT:
  case OP_TYPE_STRUCT:
  case OP_TYPE_POINTER:
  case OP_TYPE_FORWARD_POINTER:
  case OP_STORE: return marked[at[1]];
  default: return makes_value(opcode_of(at)) && marked[at[1]];
  }
}

size_t oa_gpu_cut_bytes(oa_context *ctx, uint32_t *words, size_t size) {
  bool *marked = oa_scratch(ctx, words[ID_BOUND], sizeof *marked);
  if (!marked) return 0;
  uint32_t *start = words + HEADER_WORDS, *end = words + size / sizeof *words, *kept = start;
  for (const uint32_t *at = start; at < end; at += length_of(at)) mark(at, marked);
  for (uint32_t *at = start, *next; at < end; at = next) {
    next = at + length_of(at);
    if (is_cut(at, marked)) continue;
    if (opcode_of(at) == OP_CONVERT && marked[at[3]]) *at = 3 << 16 | OP_UNDEFINED; // a loaded byte, widened
    size_t length = length_of(at);
    memmove(kept, at, length * sizeof *at);
    kept += length;
  }
  return (size_t)(kept - words) * sizeof *words;
}
