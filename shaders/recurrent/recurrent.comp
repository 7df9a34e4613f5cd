#version 460
// The scan of an RNN, GRU or LSTM; a pass is a step. The weight arrives transposed.
#include "common.glsl"

CONSTANT(0) int GATES = 1;
CONSTANT(1) int ROWS = 1;
const int GROUPS = GATES;

struct Arguments {
  address result, h_prev, h_final, c_prev, c_final, gates_h, gates_i, weight, bias, mask;
  int bias_row, unused;
  int batch, steps, width, units, first_pass, end_pass;
};
PUSH_ARGUMENTS;

#include "recurrent.glsl"

void advance(int step, vec4 projected) {
  int position = row * args.steps + step, state = position * args.width + unit;
  cell_unit x;
  x.h = f32_at(args.h_prev, state);
  x.c = GATES == LSTM_GATES ? f32_at(args.c_prev, state) : 0;
  bool skips = args.mask != 0 && f32_at(args.mask, position) == 0;
  if (!skips) {
    [[unroll]] for (int g = 0; g < GATES; g++) {
      int gate = (position * GATES + g) * args.width + unit;
      x.a[g] = f32_at(args.gates_i, gate);
      x.b[g] = projected[g] + f32_at(args.bias, row * args.bias_row + g * args.width + unit);
      if (args.gates_h != 0) f32_at(args.gates_h, gate) = x.b[g];
    }
    x = advanced(GATES, x, activations_of(x));
  }
  bool last = step + 1 == args.steps;
  int next = last ? row * args.width + unit : state + args.width;
  f32_at(args.result, state) = skips ? 0 : x.h;
  f32_at(last ? args.h_final : args.h_prev, next) = x.h;
  hand_over(unit, x.h);
  if (GATES == LSTM_GATES) f32_at(last ? args.c_final : args.c_prev, next) = x.c;
}

void main() {
  find_place();
  for (int step = args.first_pass; step < args.end_pass; step++) {
    vec4 projected = vec4(0);
    if (args.weight != 0) projected = project(step, args.h_prev, step, args.width);
    if (has_cell) advance(step, projected);
  }
}
