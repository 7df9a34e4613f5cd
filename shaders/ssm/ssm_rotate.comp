#version 460
// q and k [B, L, H, RANK, N]: c and b with their biases, turned by theta. An invocation takes one pair of each.
#include "common.glsl"

struct Arguments {
  address q, k, c, b, c_bias, b_bias, theta;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

void rotate(address result, address source, address bias, int row, int pair) {
  int place = row / RANK, rank = row % RANK, head = place % H;
  int from = ((place / H * RANK + rank) * G + head / (H / G)) * N + 2 * pair;
  int biases = (head * RANK + rank) * N + 2 * pair;
  bool whole = 2 * pair + 1 < N;
  vec2 values = vec2(f32_at(source, from) + f32_at(bias, biases), 0);
  if (whole) values.y = f32_at(source, from + 1) + f32_at(bias, biases + 1);
  if (pair < A) values = rotation_by(f32_at(args.theta, place * A + pair)) * values;
  f32_at(result, row * N + 2 * pair) = values.x;
  if (whole) f32_at(result, row * N + 2 * pair + 1) = values.y;
}

void main() {
  int row = INVOCATION / divide_up(N, 2), pair = INVOCATION % divide_up(N, 2);
  if (row >= B * L * H * RANK) return;
  rotate(args.q, args.c, args.c_bias, row, pair);
  rotate(args.k, args.b, args.b_bias, row, pair);
}
