// As much of SPIR-V as it takes to edit our own shaders before the driver sees them.
#ifndef OA_GPU_SPIRV_H
#define OA_GPU_SPIRV_H

#include <stddef.h>
#include <stdint.h>

// A module is a header and then instructions. The first word of each holds its opcode, and above that its length.
enum { HEADER_WORDS = 5, ID_BOUND = 3 };
static inline uint32_t opcode_of(const uint32_t *instruction) { return *instruction & 0xffff; }
static inline size_t length_of(const uint32_t *instruction) { return *instruction >> 16; }

enum { OP_UNDEFINED = 1, OP_NAME = 5, OP_MEMBER_NAME = 6, OP_ENTRY_POINT = 15, OP_CAPABILITY = 17, OP_TYPE_INT = 21 };
enum { OP_TYPE_STRUCT = 30, OP_TYPE_POINTER = 32, OP_TYPE_FORWARD_POINTER = 39, OP_FUNCTION = 54 };
enum { OP_FUNCTION_END = 56, OP_FUNCTION_CALL = 57, OP_LOAD = 61, OP_STORE = 62, OP_ACCESS_CHAIN = 65 };
enum { OP_DECORATE = 71, OP_MEMBER_DECORATE = 72, OP_CONVERT = 113, OP_CONVERT_TO_POINTER = 120 };

// Words of an instruction: those of a name or a decoration, the id of a value or a function, and a call's function.
enum { NAMED_ID = 1, NAME = 2, DEFINED_ID = 2, CALLED_ID = 3 };

#endif
