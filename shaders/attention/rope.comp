#version 460
// One invocation turns one pair.
#include "common.glsl"
#include "functions.glsl"

CONSTANT(0) bool HAS_OFFSET = false; // see HAS_LENGTH in attention.glsl

struct Arguments {
  address result, x, turns, offset;
  uint64_t first_position;
  int rows, positions, pairs, interleaved, inverse;
};
PUSH_ARGUMENTS;

void main() {
  int row = INVOCATION / args.pairs, pair = INVOCATION % args.pairs;
  if (row >= args.rows) return;
  uint64_t per_position = u64_at(args.turns, 2 * pair);
  uint64_t start = args.first_position;
  if (HAS_OFFSET) start += uint64_t(i32_at(args.offset, 0));
  vec2 turn = rotation_of_turn(per_position * (start + uint64_t(row % args.positions)));
  if (args.inverse != 0) turn.y = -turn.y;
  int first = 2 * row * args.pairs + (args.interleaved != 0 ? 2 * pair : pair);
  int second = first + (args.interleaved != 0 ? 1 : args.pairs);
  float a = f32_at(args.x, first), b = f32_at(args.x, second);
  f32_at(args.result, first) = a * turn.x - b * turn.y;
  f32_at(args.result, second) = a * turn.y + b * turn.x;
}
