// How a program of formulas (core/kernels/program.h) reaches a shader. Both C and GLSL compile this file.
#ifndef OA_GPU_PROGRAM_H
#define OA_GPU_PROGRAM_H

#include "gpu/shared.h"

#define OA_GPU_PROGRAM_LENGTH 16
#define OA_GPU_PROGRAM_OPERANDS 16
#define OA_GPU_PROGRAM_REGISTERS 22

// The numbers of its constants.
#define OA_GPU_PROGRAM_COUNTS 14 // of the instructions, the outputs and the inputs, a byte each
#define OA_GPU_PROGRAM_CODE 15   // and up. From the low end: formula 8 bits, result 5, operands 5 each, rounding 3
#define OA_GPU_EPILOGUE_LAYOUT 31

// A map's operands are described by a list of words, the first of which are among its arguments.
#define OA_GPU_PUSHED_WORDS 24
#define OA_GPU_CONSTANT_DTYPE 15 // stands for an input whose value is where its address would be

// An epilogue's layout has two bits for each input, which say how it serves four neighbouring positions,
#define OA_GPU_WHOLE 0    // with the four at the same positions,
#define OA_GPU_COLUMNS 1  // with four other neighbours,
#define OA_GPU_REPEATED 2 // with one element or a constant,
#define OA_GPU_SCATTERED 3
// and these two.
#define OA_GPU_REPLACES_RESULT (1 << 24) // the first output lies where the kernel's result would
#define OA_GPU_ALIGNED_OUTPUTS (1 << 25)

struct oa_gpu_epilogue {
  uint64_t addresses[OA_GPU_PROGRAM_OPERANDS]; // or the bits of a constant, whose size is 0
  int32_t repeats[OA_GPU_PROGRAM_OPERANDS], sizes[OA_GPU_PROGRAM_OPERANDS];
};

#endif
