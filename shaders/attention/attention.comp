#version 460
// Flash attention: an online softmax over the tiles of keys, rescaling the result as the maximum grows.
#include "common.glsl"
#include "attention.glsl"

shared bool overflowed;

// Multiplies the weights of the values by `headroom`, a power of two, and divides the result by it.
void attend(float headroom) {
  Place place = place_of_group(args.heads, args.queries);
  Rows q = rows_of(Q, place.batch, place.head, args.queries),
       mask = rows_of(MASK, place.batch, place.head, args.queries);
  Rows k = rows_of(K, place.batch, place.head / args.group, key_count),
       v = rows_of(V, place.batch, place.head / args.group, key_count);
  int first_query = place.first_position + 4 * Y;
  vec4 tops = vec4(-INFINITY), totals = vec4(0); // a total covers this invocation's keys only
  mat4 sums = mat4(0);
  for (int key = 0; key < visible_keys(place.first_position + SIDE - 1); key += SIDE) {
    mat4 p = dot_rows(q, place.first_position, k, key);
    [[unroll]] for (int i = 0; i < 4; i++) {
      float top = tops[i];
      [[unroll]] for (int j = 0; j < 4; j++) {
        p[i][j] = masked_score(p[i][j], mask, first_query + i, key + 4 * X + j);
        top = larger(p[i][j], top);
      }
      top = team_max(top, 16);
      float shift = top == -INFINITY ? 0 : top, shrink = exp_of_difference(tops[i], shift);
      [[unroll]] for (int j = 0; j < 4; j++) p[i][j] = exp_of_difference(p[i][j], shift);
      tops[i] = top;
      totals[i] = totals[i] * shrink + dot(p[i], vec4(1));
      sums[i] *= shrink;
    }
    if (headroom != 1) p *= headroom;
    add_weighted(sums, p, v, key, place.first_column);
  }
  [[unroll]] for (int i = 0; i < 4; i++) {
    float total = team_sum(totals[i], 16), scale = total == 0 ? 0 : 1 / total;
    sums[i] *= scale / headroom;
    if (any(isinf(sums[i])) || any(isnan(sums[i]))) overflowed = true;
    if (X == 0 && place.first_column == 0 && first_query + i < args.queries) {
      int row = (place.batch * args.heads + place.head) * args.queries + first_query + i;
      f32_at(args.operands[STATISTICS], 2 * row) = total == 0 ? 0 : tops[i];
      f32_at(args.operands[STATISTICS], 2 * row + 1) = scale;
    }
  }
  store_tile(rows_of(OUT, place.batch, place.head, args.queries), place.first_position, place.first_column, sums);
}

// A result that is not finite is computed again, with weights whose sum is below 1.
void main() {
  count_keys();
  if (THREAD == 0) overflowed = false;
  barrier();
  for (float headroom = 1;; headroom = ldexp(1.0, -1 - findMSB(key_count + 1))) {
    attend(headroom);
    barrier();
    if (!overflowed || headroom != 1) break;
  }
}
