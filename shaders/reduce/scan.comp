#version 460
// One invocation scans one chunk of the middle axis of [outer, extent, inner], starting from the chunk's carry.
// Carries and totals are [outer, chunks, inner], in scanning order.
#include "common.glsl"
#include "dtypes.glsl"

struct Arguments {
  address x, result, carries, totals; // the last three are optional
  int x_dtype, out_dtype, outer, extent, inner, chunks, chunk_length;
  int product, reverse, exclusive;
};
PUSH_ARGUMENTS;

void main() {
  int chunk = INVOCATION / args.inner, outer = chunk / args.chunks;
  if (outer >= args.outer) return;
  bool integer = args.x_dtype >= OA_I32;
  int running = args.carries != 0 ? i32_at(args.carries, INVOCATION) : word_of(args.product, integer);
  int start = chunk % args.chunks * args.chunk_length, stop = min(start + args.chunk_length, args.extent);
  for (int step = start; step < stop; step++) {
    int at = args.reverse != 0 ? args.extent - 1 - step : step;
    int i = (outer * args.extent + at) * args.inner + INVOCATION % args.inner;
    int word = load_word(args.x, i, args.x_dtype, integer), before = running;
    running = args.product != 0 ? multiply_words(before, word, integer) : add_words(before, word, integer);
    if (args.result != 0) store_word(args.result, i, args.out_dtype, integer, args.exclusive != 0 ? before : running);
  }
  if (args.totals != 0) i32_at(args.totals, INVOCATION) = running;
}
