// An activation is a long chain of steps that wait for each other, and only in a short loop does the processor overlap
// several. So the first layer of activations has a loop of its own, before that of the second and the cell's formulas.
#include "core/cpu/float/cell_rows.h"

#include "core/cpu/functions.h"
#include "core/cpu/parts.h"

typedef vector cell_value;
#define CELL_ZERO splat(0)
typedef struct cell_unit cell_unit;
typedef struct cell_activations cell_activations;
#include "core/kernels/cells.h"

// Runs the statements on each vector of units: `count` of them from unit `i` on, in row `r`.
#define FOR_CELLS(cells, ...)                                                                                          \
  for (int64_t r = 0; r < (cells).rows; r++) FOR_VECTORS((cells).units, __VA_ARGS__)
#define EACH_GATE(end) _Pragma("GCC unroll 4") for (int g = 0; g < (end); g++)

// These three are for those statements. The gates of a sequence's next step follow those of this one.
#define READ(m, g) load_part(cell_address(m, r, g) + i, count)
#define WRITE(m, g, value) store_part(cell_address(m, r, g) + i, value, count)
#define FETCH(m, gates, direction)                                                                                     \
  EACH_GATE(gates) __builtin_prefetch(cell_address(m, r, g + (direction) * (gates)) + i, 0, 2)

FUNCTION vector activated(vector x, const bool is_tanh) {
  real lanes[LANES];
  store(lanes, x);
#pragma GCC unroll 1
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = is_tanh ? real_tanh(lanes[lane]) : sigmoid(lanes[lane]);
  return load(lanes);
}

FUNCTION void activate_gates(const cell_rows *cells, const int gates, const int direction, cell_gates *first) {
  FOR_CELLS(*cells, {
    EACH_GATE(first_gates(gates))
    store(first->units[r][g] + i, activated(READ(cells->a, g) + READ(cells->b, g), g == TANH_GATE));
    if (cells->fetches) FETCH(cells->a, gates, direction);
  });
}

FUNCTION cell_unit unit_at(const cell_rows *cells, const int gates, int64_t r, int64_t i, int64_t count) {
  cell_unit x = {0};
  EACH_GATE(gates) x.a[g] = READ(cells->a, g), x.b[g] = READ(cells->b, g);
  if (gates == GRU_GATES) x.h = READ(cells->h, 0);
  if (gates == LSTM_GATES) x.c = READ(cells->c, 0);
  return x;
}

FUNCTION cell_activations activations_at(const cell_gates *first, const int gates, cell_unit x, int64_t r, int64_t i) {
  cell_activations s = {0};
  EACH_GATE(first_gates(gates)) s.gate[g] = load(first->units[r][g] + i);
  s.squashed = activated(unsquashed(gates, x, s), true);
  return s;
}

// These two work on a copy of the operands, which no store can be suspected of changing.

FUNCTION void advance(const cell_rows cells, const int gates, cell_gates *first) {
  activate_gates(&cells, gates, 1, first);
  FOR_CELLS(cells, {
    cell_unit x = unit_at(&cells, gates, r, i, count);
    x = advanced(gates, x, activations_at(first, gates, x, r, i));
    WRITE(cells.out, 0, x.h);
    WRITE(cells.next_h, 0, x.h);
    if (gates == LSTM_GATES) WRITE(cells.next_c, 0, x.c);
    if (cells.fetches) {
      FETCH(cells.b, gates, 1);
      FETCH(cells.out, 1, 1);
      FETCH(cells.next_h, 1, 1);
    }
  });
}

FUNCTION void differentiate(const cell_rows cells, const int gates, cell_gates *first) {
  activate_gates(&cells, gates, -1, first);
  FOR_CELLS(cells, {
    const cell_unit x = unit_at(&cells, gates, r, i, count);
    const vector dh = READ(cells.dout, 0) + READ(cells.dh, 0), dc = gates == LSTM_GATES ? READ(cells.dc, 0) : CELL_ZERO;
    const cell_unit d = gradient_of_cell(gates, x, activations_at(first, gates, x, r, i), dh, dc);
    EACH_GATE(gates) WRITE(cells.db, g, d.b[g]);
    if (gates == GRU_GATES) EACH_GATE(gates) WRITE(cells.da, g, d.a[g]);
    WRITE(cells.dh, 0, d.h);
    if (gates == LSTM_GATES) WRITE(cells.dc, 0, d.c);
    if (cells.fetches) {
      FETCH(cells.b, gates, -1);
      FETCH(cells.db, gates, -1);
      FETCH(cells.dout, 1, -1);
      if (gates == GRU_GATES) FETCH(cells.da, gates, -1);
      if (gates != RNN_GATES) FETCH(gates == GRU_GATES ? cells.h : cells.c, 1, -1);
    }
  });
}

void VARIANT(oa_cpu_advance_cells)(const cell_rows *cells, cell_gates *first) {
  if (cells->gates == RNN_GATES) advance(*cells, RNN_GATES, first);
  if (cells->gates == GRU_GATES) advance(*cells, GRU_GATES, first);
  if (cells->gates == LSTM_GATES) advance(*cells, LSTM_GATES, first);
}

void VARIANT(oa_cpu_differentiate_cells)(const cell_rows *cells, cell_gates *first) {
  if (cells->gates == RNN_GATES) differentiate(*cells, RNN_GATES, first);
  if (cells->gates == GRU_GATES) differentiate(*cells, GRU_GATES, first);
  if (cells->gates == LSTM_GATES) differentiate(*cells, LSTM_GATES, first);
}
