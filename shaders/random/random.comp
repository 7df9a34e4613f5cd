#version 460
// One invocation turns one Philox block into four elements, or two integers.
#include "common.glsl"
#include "functions.glsl"

CONSTANT(0) int KIND = 0;

struct Arguments {
  address result, mask, seed, x;
  uint64_t subsequence, offset, span;
  float shift, scale;
  uint threshold;
  int count, lowest;
};
PUSH_ARGUMENTS;

uvec4 philox(uvec4 words, uvec2 key) {
  [[unroll]] for (int round_number = 0; round_number < 10; round_number++) {
    uvec2 high, low;
    umulExtended(uvec2(0xD2511F53u, 0xCD9E8D57u), words.xz, high, low);
    words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
    key += uvec2(0x9E3779B9u, 0xBB67AE85u);
  }
  return words;
}

vec2 box_muller(uvec2 words) {
  float radius = real_sqrt(-2 * real_log(float((words.x >> 8) + 1) * TWO_TO_MINUS_24));
  return radius * rotation_of_turn(uint64_t(words.y >> 8) << 40);
}

// These two are explained in the CPU's random.c.
float gumbel(uint word) {
  return -real_log(-real_log1p(-min((float(word) + 0.5) * (TWO_TO_MINUS_24 / 256), 1 - TWO_TO_MINUS_24)));
}

// shift + scale * draw, with the errors of the product and of the sum added back. A driver need not fuse the two, and
// a draw near 0 in an interval around 0 would then lose digits. Halves of 12 bits have exact products.
float stretched(float draw) {
  vec2 factors = vec2(args.scale, draw), upper = uintBitsToFloat(floatBitsToUint(factors) & 0xFFFFF000u);
  precise vec2 lower = factors - upper;
  precise float product = factors.x * factors.y, sum = args.shift + product, added = sum - args.shift;
  precise float lost = upper.x * upper.y - product + upper.x * lower.y + lower.x * upper.y + lower.x * lower.y;
  precise float whole = sum + (args.shift - (sum - added) + (product - added) + lost);
  return isnan(whole) ? sum : whole;
}

int integer_of(uvec2 words) {
  return args.lowest + int(uint(((uint64_t(words.x) * args.span >> 32) + uint64_t(words.y) * args.span) >> 32));
}

void main() {
  int first = (KIND == OA_INTEGERS ? 2 : 4) * INVOCATION;
  if (first >= args.count) return;
  uint64_t low = args.offset + uint64_t(INVOCATION), high = args.subsequence + uint64_t(low < args.offset);
  uvec4 words = philox(uvec4(unpackUint2x32(low), unpackUint2x32(high)), pair_at(args.seed, 0));
  if (KIND == OA_INTEGERS) {
    i32_at(args.result, first) = integer_of(words.xy);
    if (first + 1 < args.count) i32_at(args.result, first + 1) = integer_of(words.zw);
    return;
  }
  vec4 draws =
      KIND == OA_NORMAL ? vec4(box_muller(words.xy), box_muller(words.zw)) : vec4(words >> 8) * TWO_TO_MINUS_24;
  [[unroll]] for (int i = 0; i < 4; i++) {
    if (first + i >= args.count) break;
    bool kept = words[i] >= args.threshold;
    if (KIND == OA_GUMBEL) {
      f32_at(args.result, first + i) = gumbel(words[i]);
    } else if (KIND != OA_DROPOUT) {
      f32_at(args.result, first + i) = stretched(draws[i]);
    } else {
      f32_at(args.result, first + i) = kept ? f32_at(args.x, first + i) / args.scale : 0;
      if (args.mask != 0) store_u8(args.mask, first + i, uint(kept));
    }
  }
}
