#version 460
// One invocation turns one pair.
#include "common.glsl"
#include "rope.glsl"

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
  rotate_pair(args.result, row, args.x, row, pair, args.pairs, args.interleaved != 0, turn);
}
