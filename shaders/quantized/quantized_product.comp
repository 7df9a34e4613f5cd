#version 460
// A team multiplies one row of quantized weights by X_ROWS rows of x, a quarter of a block per invocation and step.
#include "common.glsl"
#include "quantized.glsl"
#include "rows.glsl"

CONSTANT(1) int X_ROWS = 1;
CONSTANT(2) bool ALIGNED = true;

struct Arguments {
  address result, x, blocks;
  int rows, extent, team; // teams, and the quarters in a row of weights
  int x_rows, outputs;
};
PUSH_ARGUMENTS;

vec4 four_of_x(int i) {
  if (ALIGNED) return vec4_at(args.x, i);
  return vec4(f32_at(args.x, i), f32_at(args.x, i + 1), f32_at(args.x, i + 2), f32_at(args.x, i + 3));
}

void main() {
  // Teams that read the same weights are neighbours, and so find them in the cache.
  int bands = divide_up(args.x_rows, X_ROWS), n = ROW / bands, first_row = ROW % bands * X_ROWS;
  int row_blocks = args.extent / QUARTERS;
  address weights = element(args.blocks, n * row_blocks, BLOCK_BYTES);
  float sums[X_ROWS];
  [[unroll]] for (int row = 0; row < X_ROWS; row++) sums[row] = 0;
  EACH_ELEMENT {
    Quarter codes = load_quarter(weights, column);
    [[unroll]] for (int row = 0; row < X_ROWS; row++) {
      int at = min(first_row + row, args.x_rows - 1) * row_blocks * OA_BLOCK_LENGTH + first_element_of(column);
      sums[row] += codes.scale * (dot(codes.low, four_of_x(at)) + dot(codes.high, four_of_x(at + HALF)));
    }
  }
  [[unroll]] for (int row = 0; row < X_ROWS; row++) {
    float sum = team_sum(sums[row], args.team);
    if (LEADS_ROW && first_row + row < args.x_rows) f32_at(args.result, (first_row + row) * args.outputs + n) = sum;
  }
}
