// A program is a few element-wise formulas, one after the other, on the same position of every operand. It gives the
// very bits that a launch for each formula would, without their trips through memory.
//
// It works on registers: first its launch's outputs, then the inputs, then spare ones. `y = relu(x * w + 1)` is
//
//   registers: 0 y, 1 x, 2 w, 3 the constant 1, 4 spare        4 <- mul(1, 2)    4 <- add(4, 3)    0 <- relu(4)
#ifndef OA_KERNELS_PROGRAM_H
#define OA_KERNELS_PROGRAM_H

#include "core/kernels/general.h"

enum {
  OA_PROGRAM_LENGTH = 16,
  OA_PROGRAM_INPUTS = 12, // with the constants; the outputs have the rest of OA_PROGRAM_OPERANDS
  OA_PROGRAM_SPARES = 6,
  OA_PROGRAM_REGISTERS = OA_PROGRAM_OPERANDS + OA_PROGRAM_SPARES,
};

// It writes no input, and reads no other register before that has been written.
typedef struct {
  uint8_t formula, result, operands[OA_MAP_INPUTS];
  uint8_t rounding; // OA_F16, OA_BF16 or OA_BOOL if the result is to be what that dtype would hold; else 0
} oa_instruction;

_Static_assert(OA_FORMULA_COUNT <= UINT8_MAX, "a formula must fit an instruction");

// chain: outputs <- inputs?, all of one shape, with any strides and dtypes. An absent input is its constant. An input
// may be the very same view as an output, if the program has read it for the last time when it first writes that.
typedef struct {
  oa_dtype compute; // f32 or f64
  int length;
  oa_instruction code[OA_PROGRAM_LENGTH];
  oa_value constants[OA_PROGRAM_INPUTS];
} oa_program;

// A chain that a kernel applies to each part of its first output as soon as that is complete, and still in the cache.
// The effect is that of launching the chain afterwards.
//
// That output is dense, and is the chain's first input; it may be its first output too. All the chain's operands have
// that dtype, f32 or f64, and the outputs are dense. For the element at `position`, an input has its own element number
// position / repeats % size: a bias for each column has 1 and N, and one for each channel has H W and C.
//
// `reduce` takes its chain as a source instead, if the inner size is 1 and the kind is no product. That chain has no
// outputs, and its last instruction gives the elements of x, of which there is only the shape.
struct oa_epilogue {
  oa_launch map;
  struct {
    int64_t repeats, size;
  } inputs[OA_PROGRAM_INPUTS];
};

#endif
