#version 460
// Before the backward pass, one vec4 for each query, in `operands[DQ]`: its two forward statistics, its dy . out, and
// the same for dy times SHRINK. A team of 16 takes a query.
#include "common.glsl"
#include "attention.glsl"

void main() {
  Place place = place_of_group(args.heads, args.queries);
  if (place.first_column != 0) return;
  Rows dy = rows_of(DY, place.batch, place.head, args.queries),
       result = rows_of(OUT, place.batch, place.head, args.queries);
  for (int query = place.first_position + Y; query < place.first_position + SIDE; query += 16) {
    vec2 sums = vec2(0);
    for (int column = 4 * X; column < args.value_width; column += SIDE) {
      vec4 a = load_four(dy, query, column), b = load_four(result, query, column);
      sums += vec2(dot(a, b), dot(vec4(shrunk(a.x), shrunk(a.y), shrunk(a.z), shrunk(a.w)), b));
    }
    sums = vec2(team_sum(sums.x, 16), team_sum(sums.y, 16));
    int row = (place.batch * args.heads + place.head) * args.queries + query;
    if (X == 0 && query < args.queries) {
      address forward = args.operands[STATISTICS];
      vec4_at(args.operands[DQ], 4 * row) = vec4(f32_at(forward, 2 * row), f32_at(forward, 2 * row + 1), sums);
    }
  }
}
