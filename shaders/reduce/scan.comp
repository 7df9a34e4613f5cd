#version 460
// One invocation scans one chunk of the middle axis of [outer, extent, inner], starting from the chunk's carry.
// Carries and totals are running results [outer, chunks, inner], in scanning order. They are scanned in their turn.
#include "common.glsl"
#include "dtypes.glsl"

struct Arguments {
  address x, result, carries, totals; // the last three are optional
  int x_dtype, out_dtype, outer, extent, inner, chunks, chunk_length;
  int product, reverse, exclusive;
  int of_totals; // whether `x` and `result` hold running results too
};
PUSH_ARGUMENTS;

// A running result is a word and a note. The note is 1 while a float sum does not fit, and the word is then that sum
// times SHRINK. No axis has 2^32 elements, so that always fits.
const float SHRINK = 1.0 / 4294967296.0;

bool is_finite(int word) { return (word >> 23 & 255) != 255; }

int scaled(int word, float factor) {
  precise float product = intBitsToFloat(word) * factor;
  return floatBitsToInt(product);
}

int word_in(ivec2 running) { return running.y != 0 ? scaled(running.x, 1 / SHRINK) : running.x; }
int shrunk_word_in(ivec2 running) { return running.y != 0 ? running.x : scaled(running.x, SHRINK); }

ivec2 combine(ivec2 a, ivec2 b, bool integer) {
  if (args.product != 0) return ivec2(multiply_words(a.x, b.x, integer), 0);
  int sum = add_words(a.x, b.x, integer);
  if (integer || (a.y + b.y == 0 && is_finite(sum))) return ivec2(sum, 0);
  ivec2 shrunk = ivec2(add_words(shrunk_word_in(a), shrunk_word_in(b), false), 1);
  return is_finite(word_in(shrunk)) ? ivec2(word_in(shrunk), 0) : shrunk;
}

#define running_at(base, i) U64Cell(element(base, i, 8)).value
ivec2 load_running(address base, int i) { return ivec2(unpackUint2x32(running_at(base, i))); }
void store_running(address base, int i, ivec2 running) { running_at(base, i) = packUint2x32(uvec2(running)); }

void main() {
  int chunk = INVOCATION / args.inner, outer = chunk / args.chunks;
  if (outer >= args.outer) return;
  bool integer = args.x_dtype >= OA_I32;
  ivec2 running = args.carries != 0 ? load_running(args.carries, INVOCATION) : ivec2(word_of(args.product, integer), 0);
  int start = chunk % args.chunks * args.chunk_length, stop = min(start + args.chunk_length, args.extent);
  for (int step = start; step < stop; step++) {
    int at = args.reverse != 0 ? args.extent - 1 - step : step;
    int i = (outer * args.extent + at) * args.inner + INVOCATION % args.inner;
    ivec2 term = args.of_totals != 0 ? load_running(args.x, i) : ivec2(load_word(args.x, i, args.x_dtype, integer), 0);
    ivec2 before = running;
    running = combine(before, term, integer);
    if (args.result == 0) continue;
    ivec2 result = args.exclusive != 0 ? before : running;
    if (args.of_totals != 0) {
      store_running(args.result, i, result);
    } else {
      store_word(args.result, i, args.out_dtype, integer, word_in(result));
    }
  }
  if (args.totals != 0) store_running(args.totals, INVOCATION, running);
}
