#version 460
// One pass of a reduction: each piece of the middle axis of [outer, extent, inner] becomes one element.
// A team of `lanes` rows by `columns` neighbouring columns takes a piece, so that loads are contiguous either way.
#include "common.glsl"
#include "dtypes.glsl"
#include "team.glsl"

CONSTANT(0) int KIND = OA_SUM;
CONSTANT(1) bool INTEGER = false;

struct Arguments {
  address x, x_notes, values, notes; // notes only where the kind has them, and `x_notes` after the first pass
  int x_dtype, out_dtype;
  int outer, extent, inner, pieces, piece_length, lanes, columns;
  float divisor;
};
PUSH_ARGUMENTS;

// A running result is a word and a note, which keeps floats from overflowing on the way to a result that fits.
// - An extreme's note is its position, and -1 until it has met an element.
// - A float sum's note is the same sum of terms times SHRINK, for when the plain one is not finite.
// - A float product is the word times 2 to the power of its note.
const bool SHRUNK = KIND == OA_SUM && !INTEGER, SPLIT = KIND == OA_PRODUCT && !INTEGER;
const float SHRINK = 1.0 / 4294967296.0;

// Moves the exponent of a normal float into the note. Notes are bounded so that their sums cannot wrap.
ivec2 normalized(int word, int note) {
  int biased = word >> 23 & 255;
  if (biased == 0 || biased == 255) return ivec2(word, 0);
  return ivec2(word & ~(255 << 23) | 127 << 23, clamp(note + biased - 127, -(1 << 29), 1 << 29));
}

ivec2 first_result(int word, int position) {
  if (KIND == OA_SUM_SQUARES) return ivec2(multiply_words(word, word, INTEGER), 0);
  if (SHRUNK) return ivec2(word, floatBitsToInt(intBitsToFloat(word) * SHRINK));
  return SPLIT ? normalized(word, 0) : ivec2(word, position);
}

float final_float(ivec2 result) {
  float value = intBitsToFloat(result.x);
  if (SPLIT) {
    int exponent = clamp(result.y, -200, 200);
    precise float halfway = ldexp(value, exponent / 2), whole = halfway * ldexp(1.0, exponent - exponent / 2);
    return whole;
  }
  if (SHRUNK && (result.x >> 23 & 255) == 255) {
    precise float shrunk = intBitsToFloat(result.y) / args.divisor, whole = shrunk * (1 / SHRINK);
    return whole;
  }
  return args.divisor == 1 ? value : value / args.divisor;
}

ivec2 combine(ivec2 a, ivec2 b) {
  if (SPLIT) return normalized(multiply_words(a.x, b.x, false), a.y + b.y);
  if (KIND == OA_PRODUCT) return ivec2(a.x * b.x, 0);
  if (KIND < OA_PRODUCT) return ivec2(add_words(a.x, b.x, INTEGER), SHRUNK ? add_words(a.y, b.y, false) : 0);
  ivec2 merit = ivec2(order_of(a.x, INTEGER), order_of(b.x, INTEGER));
  if (KIND == OA_MINIMUM || KIND == OA_POSITION_OF_MINIMUM) { // NaNs stay on top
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

  ivec2 result = ivec2(word_of(KIND == OA_PRODUCT ? 1 : 0, INTEGER), KIND >= OA_MAXIMUM ? -1 : 0);
  for (int at = start + lane; at < stop; at += args.lanes) {
    int i = (outer * args.extent + at) * args.inner + column, word = load_word(args.x, i, args.x_dtype, INTEGER);
    result = combine(result, args.x_notes != 0 ? ivec2(word, i32_at(args.x_notes, i)) : first_result(word, at));
  }
  for (int distance = args.columns; distance < team; distance *= 2) {
    int note = KIND >= OA_MAXIMUM || SHRUNK || SPLIT ? exchange(result.y, distance) : 0;
    result = combine(result, ivec2(exchange(result.x, distance), note));
  }

  if (!present || lane != 0) return;
  if (!INTEGER && KIND <= OA_PRODUCT && args.notes == 0) result.x = floatBitsToInt(final_float(result));
  if (args.values != 0) store_word(args.values, piece * args.inner + column, args.out_dtype, INTEGER, result.x);
  if (args.notes != 0) i32_at(args.notes, piece * args.inner + column) = result.y;
}
