// Runs programs of formulas: for the chain kernel, and as the epilogues of others.
#ifndef OA_CPU_PROGRAM_H
#define OA_CPU_PROGRAM_H

#include "core/cpu/real.h"
#include "core/kernels/program.h"

FUNCTION real constant_of(const oa_program *program, int input) {
  const oa_value *constant = &program->constants[input];
  return constant->type == OA_INTEGER ? (real)constant->integer : (real)constant->number;
}

// It may fill up to a vector more.
FUNCTION void fill_tile(real *tile, real value, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) store(tile + i, splat(value));
}

// Each register points at `count` contiguous elements, which are at most a tile.
void VARIANT(oa_cpu_run_program)(const oa_program *program, real *const *registers, int64_t count);

void VARIANT(oa_cpu_run_epilogue)(const oa_epilogue *epilogue, const real *first, int64_t rows, int64_t row_stride,
                                  int64_t columns);

// Gives `count` elements of what a reduction takes from its chain.
void VARIANT(oa_cpu_run_source)(const oa_epilogue *source, real *values, int64_t position, int64_t count);

// Applies the launch's epilogue, if it has one, to a block of the first output that holds its final values. A task
// calls this once for each element, and does not read the element again.
FUNCTION void finish_outputs(const oa_launch *launch, const real *first, int64_t rows, int64_t row_stride,
                             int64_t columns) {
  if (launch->epilogue) VARIANT(oa_cpu_run_epilogue)(launch->epilogue, first, rows, row_stride, columns);
}

#endif
