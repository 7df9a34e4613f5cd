#version 460
// One invocation turns a pair of a query, turns a pair of a key into the cache, or copies an element of a value there.
// All read the count, so the workgroup that is last to have done so advances it.
#include "common.glsl"
#include "rope.glsl"
#include "tickets.glsl"

CONSTANT(0) bool INTERLEAVED = false;

struct Arguments {
  address result, keys, values, count, key_length, q, turns, k, v, full, ticket;
  int q_rows, k_rows, positions, pairs, value_width, capacity;
};
PUSH_ARGUMENTS;

int row_in_cache(int row, int start) { return row / args.positions * args.capacity + start + row % args.positions; }

void rotate_or_copy(int start, bool fits) {
  int row = INVOCATION / args.pairs, pair = INVOCATION % args.pairs;
  if (row < args.q_rows + args.k_rows) {
    vec2 turn = rotation_of_turn(u64_at(args.turns, 2 * pair) * (uint64_t(start) + uint64_t(row % args.positions)));
    int k_row = row - args.q_rows;
    if (k_row < 0) {
      rotate_pair(args.result, row, args.q, row, pair, args.pairs, INTERLEAVED, turn);
    } else if (fits) {
      rotate_pair(args.keys, row_in_cache(k_row, start), args.k, k_row, pair, args.pairs, INTERLEAVED, turn);
    }
    return;
  }
  int i = INVOCATION - (args.q_rows + args.k_rows) * args.pairs, v_row = i / args.value_width;
  if (!fits || v_row >= args.k_rows) return;
  f32_at(args.values, row_in_cache(v_row, start) * args.value_width + i % args.value_width) = read_f32(args.v, i);
}

void main() {
  int start = i32_at(args.count, 0), limit = args.capacity - args.positions + 1;
  bool fits = start >= 0 && start < limit;
  rotate_or_copy(fits ? start : 0, fits);
  int groups = divide_up((args.q_rows + args.k_rows) * args.pairs + args.k_rows * args.value_width, THREADS);
  if (!comes_last(args.ticket, groups) || THREAD != 0) return;
  i32_at(args.key_length, 0) = fits ? start + args.positions : 0;
  if (fits) {
    i32_at(args.count, 0) = start + args.positions;
  } else {
    report_fault(args.full, start, limit);
  }
}
