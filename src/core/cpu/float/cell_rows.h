// The cells of a recurrent layer, for some units of some sequences in one step.
#ifndef OA_CPU_CELL_ROWS_H
#define OA_CPU_CELL_ROWS_H

#include "core/cpu/real.h"
#include "core/kernels/recurrent.h"

enum { MOST_CELL_UNITS = 64, MOST_CELL_ROWS = 6 };

// Unit i of gate g in sequence r is data[r * row + g * gate + i]. A state has one gate.
typedef struct {
  real *data;
  int64_t row, gate;
} cell_operand;

FUNCTION real *cell_address(cell_operand m, int64_t r, int g) { return m.data + r * m.row + g * m.gate; }

// The names are those of kernels/cells.h. Only an LSTM has the operands about c, and only a GRU's formulas read h.
typedef struct {
  int gates;
  int64_t rows, units;
  bool fetches; // whether to ask for the next step's operands
  cell_operand a, b, h, c;
  cell_operand out, next_h, next_c;  // of a forward step, whose new h goes to two places
  cell_operand dout, dh, dc, da, db; // of a backward one, which updates dh and dc. Only a GRU has da.
} cell_rows;

// Working memory for the first layer of activations.
typedef struct {
  real units[MOST_CELL_ROWS][LSTM_GATES][MOST_CELL_UNITS];
} cell_gates;

void VARIANT(oa_cpu_advance_cells)(const cell_rows *cells, cell_gates *first);
void VARIANT(oa_cpu_differentiate_cells)(const cell_rows *cells, cell_gates *first);

#endif
