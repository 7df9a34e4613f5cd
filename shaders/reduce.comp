#version 460
// One pass of a reduction: each piece of the middle axis of [outer, extent, inner] becomes one element.
// A team of `lanes` rows by `columns` neighbouring columns takes a piece, so that loads are contiguous either way.
#include "common.glsl"
#include "dtypes.glsl"
#include "team.glsl"

const int SUM = 0, SUM_SQUARES = 1, PRODUCT = 2, MAXIMUM = 3, MINIMUM = 4, ARG_MAXIMUM = 5, ARG_MINIMUM = 6;
CONSTANT(0) int KIND = 0;
CONSTANT(1) bool INTEGER = false;

struct Arguments {
  address x, x_positions, values, positions; // positions only for the extremes, and `x_positions` after the first pass
  int x_dtype, out_dtype;
  int outer, extent, inner, pieces, piece_length, lanes, columns;
  float divisor;
};
PUSH_ARGUMENTS;

// (word, position); an extreme has position -1 until it has met an element.
ivec2 combine(ivec2 a, ivec2 b) {
  if (KIND == PRODUCT) return ivec2(multiply_words(a.x, b.x, INTEGER), 0);
  if (KIND < PRODUCT) return ivec2(add_words(a.x, b.x, INTEGER), 0);
  ivec2 merit = ivec2(order_of(a.x, INTEGER), order_of(b.x, INTEGER));
  if (KIND == MINIMUM || KIND == ARG_MINIMUM) { // NaNs stay on top
    merit = INTEGER ? ~merit : mix(~merit, merit, equal(merit, ivec2(0x7fffffff)));
  }
  bool a_wins = b.y < 0 || (a.y >= 0 && (merit.x > merit.y || (merit.x == merit.y && a.y < b.y)));
  return a_wins ? a : b;
}

void main() {
  int team = args.lanes * args.columns, blocks = divide_up(args.inner, args.columns);
  int item = GROUP * (THREADS / team) + THREAD / team, piece = item / blocks, outer = piece / args.pieces;
  int column = item % blocks * args.columns + THREAD % args.columns, lane = THREAD % team / args.columns;
  bool present = outer < args.outer && column < args.inner;
  int start = piece % args.pieces * args.piece_length, stop = present ? min(start + args.piece_length, args.extent) : 0;

  ivec2 result = ivec2(word_of(KIND == PRODUCT ? 1 : 0, INTEGER), -1);
  for (int at = start + lane; at < stop; at += args.lanes) {
    int i = (outer * args.extent + at) * args.inner + column, word = load_word(args.x, i, args.x_dtype, INTEGER);
    if (KIND == SUM_SQUARES) word = multiply_words(word, word, INTEGER);
    int position = KIND >= ARG_MAXIMUM && args.x_positions != 0 ? i32_at(args.x_positions, i) : at;
    result = combine(result, ivec2(word, position));
  }
  for (int distance = args.columns; distance < team; distance *= 2) {
    result = combine(result, ivec2(exchange(result.x, distance), KIND >= MAXIMUM ? exchange(result.y, distance) : 0));
  }

  if (!present || lane != 0) return;
  if (!INTEGER && args.divisor != 1) result.x = floatBitsToInt(intBitsToFloat(result.x) / args.divisor);
  if (args.values != 0) store_word(args.values, piece * args.inner + column, args.out_dtype, INTEGER, result.x);
  if (args.positions != 0) i32_at(args.positions, piece * args.inner + column) = result.y;
}
