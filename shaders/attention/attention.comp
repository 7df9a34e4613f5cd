#version 460
// The forward pass. A workgroup owns queries, which never see all their scores at once. Each keeps
//   top = its largest score so far,   total = the sum of e^(s - top),   sums = the sum of e^(s - top) v.
// Where a tile of keys raises the top, both sums first shrink by e^(old top - new top). In the end, out = sums / total.
#include "common.glsl"
#include "attention.glsl"

void attend() {
  Place place = place_of_group(args.heads, args.queries);
  Rows q = rows_of(Q, place.batch, place.head, args.queries),
       mask = rows_of(MASK, place.batch, place.head, args.queries);
  Rows k = rows_of(K, place.batch, place.head / args.group, key_count),
       v = rows_of(V, place.batch, place.head / args.group, key_count);
  // No weight is above 1, so with this factor on the values no sum can overflow.
  float headroom = pass > 0 ? ldexp(1.0, -1 - findMSB(key_count + 1)) : 1;
  int first_query = place.first_position + 4 * Y;
  vec4 tops = vec4(-INFINITY), totals = vec4(0); // a total covers this invocation's keys only
  mat4 sums = mat4(0);
  int end_key = end_of_sight(place.first_position + SIDE - 1);
  for (int key = start_of_sight(place.first_position); key < end_key; key += SIDE) {
    mat4 scores = score_tile(q, place.first_position, k, key, mask, false), p;
    [[unroll]] for (int i = 0; i < 4; i++) {
      float top = tops[i];
      [[unroll]] for (int j = 0; j < 4; j++) top = larger(scores[i][j], top);
      top = team_max(top, 16);
      // While a query has seen no key its top is -inf, and -inf - -inf would be NaN.
      float shift = top == -INFINITY ? 0 : top, shrink = exp_of_difference(tops[i], shift);
      [[unroll]] for (int j = 0; j < 4; j++) p[i][j] = exp_of_difference(scores[i][j], shift);
      tops[i] = top;
      totals[i] = totals[i] * shrink + dot(p[i], vec4(1));
      sums[i] *= shrink;
    }
    mark_hidden(p, scores);
    add_weighted(sums, p, times(v, headroom), key, place.first_column);
  }
  [[unroll]] for (int i = 0; i < 4; i++) {
    // A query that sees no key gives 0. One that needs the last pass does see some, so a total of 0 then means that its
    // scores lie below the range of floats, and it has no result.
    float total = team_sum(totals[i], 16), scale = total != 0 ? 1 / total : pass == last_pass ? NAN : 0;
    sums[i] *= scale / headroom;
    if (X == 0 && place.first_column == 0 && first_query + i < args.queries) {
      int row = (place.batch * args.heads + place.head) * args.queries + first_query + i;
      if (pass > 0 && !isnan(f32_at(args.operands[STATISTICS], 2 * row + 1))) continue;
      f32_at(args.operands[STATISTICS], 2 * row) = total == 0 ? 0 : tops[i];
      f32_at(args.operands[STATISTICS], 2 * row + 1) = scale;
    }
  }
  Rows result = rows_of(OUT, place.batch, place.head, args.queries);
  store_tile(result, place.first_position, place.first_column, sums);
}

void main() {
  begin(3);
  do {
    attend();
  } while (wants_another_pass());
}
