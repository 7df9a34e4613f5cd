#version 460
// Before the backward pass: each query's forward statistics and its dy . out, as one vec4 in `operands[DQ]`.
#include "common.glsl"
#include "attention.glsl"

void main() {
  Place place = place_of_group(args.heads, args.queries);
  if (place.first_column != 0) return;
  Rows dy = rows_of(DY, place.batch, place.head, args.queries),
       result = rows_of(OUT, place.batch, place.head, args.queries);
  for (int query = place.first_position + Y; query < place.first_position + SIDE; query += 16) {
    float sum = 0;
    for (int column = 4 * X; column < args.width; column += SIDE)
      sum += dot(load_four(dy, query, column), load_four(result, query, column));
    sum = team_sum(sum, 16);
    int row = (place.batch * args.heads + place.head) * args.queries + query;
    if (X == 0 && query < args.queries) {
      vec4_at(args.operands[DQ], 4 * row) =
          vec4(f32_at(args.operands[STATISTICS], 2 * row), f32_at(args.operands[STATISTICS], 2 * row + 1), sum, 0);
    }
  }
}
