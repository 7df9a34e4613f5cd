#version 460
// The gradient to the queries, or to the keys and values. From out = p v come dv = p^T dy and dp = dy v^T. The softmax
// turns dp into p (dp - the sum of p dp along the row), and that sum is dy . out. With ds the gradient of q k^T:
//   ds = p (dy v^T - dy . out) scale      dq = ds k      dk = ds^T q      dv = p^T dy
// dq sums over keys, and the other two over queries. So there are two dispatches, and each computes p and ds anew for
// the positions that it owns. No two workgroups then add to one element, and the sums have a fixed order.
//
// Every gradient is linear in dy. So for sums that overflow on the way, the last two passes take dy times SHRINK
// and divide the results by it. The second does not yet, as that would cost small gradients their digits.
#include "common.glsl"
#include "attention.glsl"

CONSTANT(1) bool OWNS_KEYS = false;

// One tile of p and of ds, or if the workgroup owns keys of their transposes.
void differentiate(out mat4 p, out mat4 ds, int batch, int head, int first_query, int first_key, float shrink) {
  Rows q = rows_of(Q, batch, head, args.queries), dy = times(rows_of(DY, batch, head, args.queries), shrink);
  Rows k = rows_of(K, batch, head / args.group, key_count), v = rows_of(V, batch, head / args.group, key_count);
  mat4 scores = score_tile(q, first_query, k, first_key, rows_of(MASK, batch, head, args.queries), OWNS_KEYS);
  mat4 dp = OWNS_KEYS ? dot_rows(v, first_key, dy, first_query) : dot_rows(dy, first_query, v, first_key);
  [[unroll]] for (int query = 0; query < 4; query++) {
    int position = min(first_query + 4 * (OWNS_KEYS ? X : Y) + query, args.queries - 1);
    vec4 statistics = vec4_at(args.operands[STATISTICS], 4 * ((batch * args.heads + head) * args.queries + position));
    float expected = shrink == 1 ? statistics.z : statistics.w;
    [[unroll]] for (int key = 0; key < 4; key++) {
      int i = OWNS_KEYS ? key : query, j = OWNS_KEYS ? query : key;
      p[i][j] = exp_of_difference(scores[i][j], statistics.x) * statistics.y;
      ds[i][j] = p[i][j] * (dp[i][j] - expected) * args.scale;
    }
  }
  mark_hidden(p, scores);
  mark_hidden(ds, scores);
}

void for_queries(float shrink) {
  Place place = place_of_group(args.heads, args.queries);
  Rows k = rows_of(K, place.batch, place.head / args.group, key_count);
  mat4 dq = mat4(0), p, ds;
  int end_key = end_of_sight(place.first_position + SIDE - 1);
  for (int key = start_of_sight(place.first_position); key < end_key; key += SIDE) {
    differentiate(p, ds, place.batch, place.head, place.first_position, key, shrink);
    add_weighted(dq, ds, k, key, place.first_column);
  }
  Rows result = rows_of(DQ, place.batch, place.head, args.queries);
  store_tile(result, place.first_position, place.first_column, dq * (1 / shrink));
}

// The keys meet the queries that can see one of them, in every head that shares them.
void for_keys(float shrink) {
  Place place = place_of_group(args.heads / args.group, table.keys);
  int level = place.first_position - place_of(0); // the query that stands at the first of the keys
  int first_query = max(level - args.ahead, 0), end_query = min(level + SIDE + args.behind, args.queries);
  mat4 dk = mat4(0), dv = mat4(0), p, ds;
  for (int head = place.head * args.group; head < (place.head + 1) * args.group; head++) {
    Rows q = rows_of(Q, place.batch, head, args.queries), dy = rows_of(DY, place.batch, head, args.queries);
    for (int query = first_query; query < end_query; query += SIDE) {
      differentiate(p, ds, place.batch, head, query, place.first_position, shrink);
      add_weighted(dv, p, times(dy, shrink), query, place.first_column);
      add_weighted(dk, ds, q, query, place.first_column);
    }
  }
  Rows to_k = rows_of(DK, place.batch, place.head, key_count), to_v = rows_of(DV, place.batch, place.head, key_count);
  store_tile(to_k, place.first_position, place.first_column, dk * (1 / shrink));
  store_tile(to_v, place.first_position, place.first_column, dv * (1 / shrink));
}

void main() {
  begin(4);
  do {
    if (OWNS_KEYS) {
      for_keys(pass < 2 ? 1 : SHRINK);
    } else {
      for_queries(pass < 2 ? 1 : SHRINK);
    }
  } while (wants_another_pass());
}
