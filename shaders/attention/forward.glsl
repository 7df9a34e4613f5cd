// The forward pass. A workgroup owns queries, which never see all their scores at once. Each keeps
//   top = its largest score so far,   total = the sum of e^(s - top),   sums = the sum of e^(s - top) v.
// Where a tile of keys raises the top, both sums first shrink by e^(old top - new top). In the end, out = sums / total.
#include "tiles.glsl"

// No weight is above 1, so with this factor on the values no sum can overflow.
float headroom() { return pass > 0 ? power_of_two(-1 - findMSB(key_count + 1)) : 1; }

void attend() {
  vec4 tops = vec4(-INFINITY), totals = vec4(0); // a total covers this invocation's keys only
  mat4 sums = mat4(0);
  for (int key = place.start; key < place.end; key += SIDE) {
    forget(key);
    mat4 scores = score_tile(place.head, key, false), p;
    [[unroll]] for (int i = 0; i < 4; i++) {
      float top = tops[i];
      [[unroll]] for (int j = 0; j < 4; j++) top = larger(scores[i][j], top);
      top = row_max(top);
      // While a query has seen no key its top is -inf, and -inf - -inf would be NaN.
      float shift = top == -INFINITY ? 0 : top, shrink = exp_of_difference(tops[i], shift);
      [[unroll]] for (int j = 0; j < 4; j++) {
        p[i][j] = marked(exp_of_difference(scores[i][j], shift), scores[i][j] == -INFINITY);
      }
      tops[i] = top;
      totals[i] = totals[i] * shrink + dot(p[i], vec4(1));
      sums[i] *= shrink;
    }
    add_weighted(sums, p, times(rows_of(V, place.batch, place.key_head), headroom()), key, place.first_column);
  }
  forget(pass);
  vec2 kept; // the statistics of query X among this invocation's
  [[unroll]] for (int i = 0; i < 4; i++) {
    // A query that sees no key gives 0. One that needs the last pass does see some, so a total of 0 then means that its
    // scores lie below the range of floats, and it has no result.
    float total = row_sum(totals[i]), scale = total != 0 ? 1 / total : pass == last_pass ? NAN : 0;
    sums[i] *= scale / headroom();
    if (i == 0 || i == X) kept = vec2(total == 0 ? 0 : tops[i], scale);
  }
  int query = place.first_position + 4 * Y + X;
  if (X < 4 && place.first_column == 0 && query < args.queries) {
    address statistics = statistics_of(place.batch, place.head, query);
    if (pass == 0 || isnan(f32_at(statistics, 1))) f32_at(statistics, 0) = kept.x, f32_at(statistics, 1) = kept.y;
  }
  store_tile(rows_of(OUT, place.batch, place.head), place.first_position, place.first_column, sums);
}

void main() {
  begin(3, GROUP, false);
  do {
    attend();
  } while (wants_another_pass());
}
