#version 460
// The gradients of a recurrent scan. Passes run from the last step to the first, and one more completes `dh`.
#include "common.glsl"

CONSTANT(0) int GATES = 1;
CONSTANT(1) int ROWS = 1;
const int GROUPS = 1;

struct Arguments {
  address dgates_h, dgates_i, dh, dc, gates_i, weight, gates_h, h_prev, c_prev, dout, mask;
  int batch, steps, width, units, first_pass, end_pass;
};
PUSH_ARGUMENTS;

#include "recurrent.glsl"

// `dh` is what the later steps send back.
void retreat(int step, float dh) {
  int position = row * args.steps + step, state = position * args.width + unit, carry = row * args.width + unit;
  int first_gate = position * GATES * args.width + unit;
  cell_unit d; // At first the gradients of a step that is skipped.
  d.h = dh;
  d.c = GATES == LSTM_GATES ? f32_at(args.dc, carry) : 0;
  [[unroll]] for (int g = 0; g < GATES; g++) d.a[g] = d.b[g] = 0;
  if (args.mask == 0 || f32_at(args.mask, position) != 0) {
    cell_unit x;
    x.h = GATES == GRU_GATES ? f32_at(args.h_prev, state) : 0;
    x.c = GATES == LSTM_GATES ? f32_at(args.c_prev, state) : 0;
    [[unroll]] for (int g = 0; g < GATES; g++) {
      x.a[g] = f32_at(args.gates_i, first_gate + g * args.width);
      x.b[g] = f32_at(args.gates_h, first_gate + g * args.width);
    }
    d = gradient_of_cell(GATES, x, activations_of(x), f32_at(args.dout, state) + dh, d.c);
  }
  [[unroll]] for (int g = 0; g < GATES; g++) {
    f32_at(args.dgates_h, first_gate + g * args.width) = d.b[g];
    hand_over(g * args.width + unit, d.b[g]);
    if (GATES == GRU_GATES) f32_at(args.dgates_i, first_gate + g * args.width) = d.a[g];
  }
  f32_at(args.dh, carry) = d.h;
  if (GATES == LSTM_GATES) f32_at(args.dc, carry) = d.c;
}

void main() {
  find_place();
  for (int pass = args.first_pass; pass < args.end_pass; pass++) {
    int step = args.steps - 1 - pass;
    float dh = 0;
    if (args.weight != 0 && pass > 0) dh = project(pass, args.dgates_h, step + 1, GATES * args.width).x;
    if (has_cell) {
      dh += f32_at(args.dh, row * args.width + unit);
      if (step >= 0) {
        retreat(step, dh);
      } else {
        f32_at(args.dh, row * args.width + unit) = dh;
      }
    }
  }
}
