#version 460
// Reduces the middle axis of [outer, extent, inner]. A team of `lanes` rows by `columns` neighbouring runs of columns
// takes a piece of that axis, so that loads are contiguous either way. If there are several pieces, the team is the
// whole workgroup.
#include "common.glsl"
#include "dtypes.glsl"
#include "fours.glsl"
#include "tickets.glsl"

CONSTANT(0) int KIND = OA_SUM;
CONSTANT(1) bool INTEGER = false;

struct Arguments {
  address x, result, partials, tickets;
  int x_dtype, out_dtype;
  int outer, extent, inner, pieces, piece_length, lanes, columns;
  int along_fours; // x is f32, `inner` is 1, and the axis has whole aligned vec4s
  float divisor;
};
PUSH_ARGUMENTS;

#include "gpu/program.h"
struct Source {
  oa_gpu_epilogue epilogue; // the chain that gives the elements of x, if there is one
};
TABLE_OF(Source);
#include "epilogue.glsl"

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

ivec2 results[RUN_LENGTH]; // of this invocation's columns
#define NOTHING ivec2(word_of(KIND == OA_PRODUCT ? 1 : 0, INTEGER), KIND >= OA_MAXIMUM ? -1 : 0)

// Takes four positions at a time, so that their loads are on their way together. `offset` is that of position 0.
void take_elements(int offset, int start, int stop, int lane) {
  bool along = !BY_FOURS && !INTEGER && args.along_fours != 0;
  ivec4 steps = along ? 4 * lane + ivec4(0, 1, 2, 3) : lane + args.lanes * ivec4(0, 1, 2, 3);
  for (ivec4 at = start + steps; at.x < stop; at += 4 * args.lanes) {
    ivec4 i = offset + min(at, stop - 1) * args.inner, words[RUN_LENGTH];
    if (along) {
      words[0] = floatBitsToInt(HAS_EPILOGUE ? source_four(i.x) : read_vec4(args.x, i.x));
    } else if (HAS_EPILOGUE) {
      [[unroll]] for (int n = 0; n < 4; n++) words[0][n] = floatBitsToInt(source_one(i[n]));
    } else if (BY_FOURS || args.x_dtype == (INTEGER ? OA_I32 : OA_F32)) {
      [[unroll]] for (int n = 0; n < 4; n++) {
        EACH_OF_RUN words[in_run][n] = BY_FOURS ? floatBitsToInt(read_run(args.x, i[n])) : read_i32(args.x, i[n]);
      }
    } else {
      [[dont_unroll]] for (int n = 0; n < 4; n++, i = i.yzwx) {
        words[0] = ivec4(words[0].yzw, load_word(args.x, i.x, args.x_dtype, INTEGER));
      }
    }
    EACH_OF_RUN {
      ivec2 terms[4];
      [[unroll]] for (int n = 0; n < 4; n++) terms[n] = at[n] < stop ? first_result(words[in_run][n], at[n]) : NOTHING;
      results[in_run] = combine(results[in_run], combine(combine(terms[0], terms[1]), combine(terms[2], terms[3])));
    }
  }
}

// A piece has a cell of words and one of notes for each run.
int slot_of(int piece) { return 2 * (piece * args.columns + THREAD % args.columns); }

void take_pieces(address partials, Family family, int span, int lane) {
  for (int piece = family.first + lane * span; piece < family.end; piece += args.lanes * span) {
    uvec4 words = piece_words(partials, slot_of(piece)), notes = piece_words(partials, slot_of(piece) + 1);
    EACH_OF_RUN results[in_run] = combine(results[in_run], ivec2(words[in_run], notes[in_run]));
  }
}

shared ivec2 shared_results[RUN_LENGTH * OA_GPU_THREADS];

void combine_lanes() {
  for (int distance = args.columns; distance < args.lanes * args.columns; distance *= 2) {
    ivec2 others[RUN_LENGTH];
    if (distance < SUBGROUP) {
      EACH_OF_RUN others[in_run] = subgroupShuffleXor(results[in_run], uint(distance));
    } else {
      barrier();
      EACH_OF_RUN shared_results[in_run * THREADS + THREAD] = results[in_run];
      barrier();
      EACH_OF_RUN others[in_run] = shared_results[in_run * THREADS + (THREAD ^ distance)];
    }
    EACH_OF_RUN results[in_run] = combine(results[in_run], others[in_run]);
  }
}

void main() {
  int team = args.lanes * args.columns, blocks = divide_up(args.inner, args.columns * RUN_LENGTH);
  int item = GROUP * (THREADS / team) + THREAD / team, block = item % blocks; // in [outer, pieces, blocks]
  int piece = item / blocks % args.pieces, outer = item / blocks / args.pieces;
  int column = (block * args.columns + THREAD % args.columns) * RUN_LENGTH, lane = THREAD % team / args.columns;
  bool present = outer < args.outer && column < args.inner;
  int start = piece * args.piece_length, stop = present ? start + min(args.piece_length, args.extent - start) : 0;
  int first_piece = (outer * blocks + block) * args.pieces;
  address partials = element(args.partials, first_piece, 32 * args.columns);

  // A span of 0 stands for the piece's own elements. Each lane takes up to four members of a family.
  Family family = Family(piece, piece + 1);
  for (int span = 0; span < args.pieces; span = max(span * 4 * args.lanes, 1)) {
    if (span > 0) {
      uvec4 words = uvec4(0), notes = uvec4(0);
      EACH_OF_RUN words[in_run] = results[in_run].x, notes[in_run] = results[in_run].y;
      if (lane == 0) piece_words(partials, slot_of(family.first)) = words;
      if (lane == 0) piece_words(partials, slot_of(family.first) + 1) = notes;
      family = family_of(piece, args.pieces, span, 4 * args.lanes);
      if (!completes(family, element(args.tickets, first_piece, 4), span)) return;
    }
    EACH_OF_RUN results[in_run] = NOTHING;
    if (span == 0) take_elements(outer * args.extent * args.inner + column, start, stop, lane);
    if (span > 0) take_pieces(partials, family, span, lane);
    combine_lanes();
  }

  if (!present || lane != 0) return;
  EACH_OF_RUN {
    ivec2 result = results[in_run];
    if (!INTEGER && KIND <= OA_PRODUCT) result.x = floatBitsToInt(final_float(result));
    int i = outer * args.inner + column;
    if (BY_FOURS) {
      store_run(args.result, i, intBitsToFloat(result.x));
    } else if (KIND >= OA_POSITION_OF_MAXIMUM) {
      i32_at(args.result, i) = result.y;
    } else {
      store_word(args.result, i, args.out_dtype, INTEGER, result.x);
    }
  }
}
