// Gives a dispatch a program of formulas: the launchers' side of shaders/program.glsl and shaders/epilogue.glsl.
#ifndef OA_GPU_KERNELS_PROGRAM_H
#define OA_GPU_KERNELS_PROGRAM_H

#include "core/kernels/program.h"
#include "gpu/dispatch.h"
#include "gpu/program.h"

// Sets the constants that spell out the program of a map.
void oa_gpu_add_program(const oa_launch *map, oa_gpu_dispatch *dispatch);

// For the dispatch that stores a kernel's final results, if `epilogue` is not NULL: sets its constants, declares the
// operands, and describes them in `table`, which is part of the dispatch's.
void oa_gpu_add_epilogue(oa_gpu *gpu, const oa_epilogue *epilogue, oa_gpu_dispatch *dispatch,
                         struct oa_gpu_epilogue *table);

#endif
