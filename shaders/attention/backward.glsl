// The gradients. From out = p v come dv = p^T dy and dp = dy v^T. The softmax turns dp into p (dp - the sum of p dp
// along the row), and that sum is dy . out. With ds the gradient of q k^T:
//   ds = p (dy v^T - dy . out) scale      dq = ds k      dk = ds^T q      dv = p^T dy
// dq sums over keys, and the other two over queries. So the first workgroups own keys and the rest own queries, and
// each computes p and ds anew. No two workgroups then add to one element, and the sums have a fixed order.
//
// Every gradient is linear in dy. So for sums that overflow on the way, the last two passes take dy times SHRINK
// and divide the results by it. The second does not yet, as that would cost small gradients their digits.
#include "tiles.glsl"

bool owns_keys;
shared vec4 of_queries[SIDE]; // a query's two statistics, and its dy . out

// Four invocations take a query. The barriers of the products separate this from the readers.
void describe_queries(int batch, int head, int first_query, Rows dy) {
  Rows result = rows_of(OUT, batch, head);
  int query = min(first_query + THREAD / 4, args.queries - 1);
  address statistics = statistics_of(batch, head, query);
  vec2 forward = vec2(read_f32(statistics, 0), read_f32(statistics, 1));
  float sum = 0;
  for (int column = THREAD % 4 * 4; column < dy.width; column += 32) {
    precise vec4 near = load_four(dy, query, column) * dy.factor, far = load_four(dy, query, column + 16) * dy.factor;
    sum += dot(near, load_four(result, query, column)) + dot(far, load_four(result, query, column + 16));
  }
  sum = team_sum(sum, 4);
  if (THREAD % 4 == 0) of_queries[THREAD / 4] = vec4(forward, sum, 0);
}

#define of_query(i, j) of_queries[owns_keys ? 4 * X + (j) : 4 * Y + (i)]

// Keys meet the queries that can see one of them, in every head that shares them. The tiles are [own, other].
void differentiate(float shrink) {
  Place place = place_of_group(owns_keys ? GROUP : GROUP - table.key_groups, args.heads / (owns_keys ? args.group : 1),
                               owns_keys ? table.keys : args.queries, !owns_keys);
  int batch = place.batch, own = place.first_position, key_head = owns_keys ? place.head : place.head / args.group;
  int level = own - place_of(0); // the query that stands at the first of the keys
  int start = owns_keys ? max(level - args.ahead, 0) : start_of_sight(own);
  int end = owns_keys ? min(level + SIDE + args.behind, args.queries) : end_of_sight(own + SIDE - 1);
  int first_head = owns_keys ? key_head * args.group : place.head, end_head = first_head + (owns_keys ? args.group : 1);
  mat4 own_gradient = mat4(0), dv = mat4(0);
  for (int head = first_head; head < end_head; head++) {
    for (int other = start; other < end; other += SIDE) {
      Rows q = rows_of(Q, batch, head), dy = times(rows_of(DY, batch, head), shrink);
      Rows k = rows_of(K, batch, key_head), v = rows_of(V, batch, key_head);
      int first_query = owns_keys ? other : own;
      if (owns_keys || other == start) describe_queries(batch, head, first_query, dy);
      mat4 tile = score_tile(q, first_query, k, owns_keys ? own : other, rows_of(MASK, batch, head), owns_keys);
      [[unroll]] for (int n = 0; n < 16; n++) {
        float score = tile[n / 4][n % 4];
        vec2 statistics = of_query(n / 4, n % 4).xy;
        tile[n / 4][n % 4] = marked(exp_of_difference(score, statistics.x) * statistics.y, score == -INFINITY);
      }
      if (owns_keys) add_weighted(dv, tile, dy, other, place.first_column);
      mat4 dp = dot_rows(owns_keys ? v : dy, own, owns_keys ? dy : v, other);
      [[unroll]] for (int n = 0; n < 16; n++) {
        float p = tile[n / 4][n % 4];
        tile[n / 4][n % 4] = marked(p * (dp[n / 4][n % 4] - of_query(n / 4, n % 4).z) * args.scale, is_marked(p));
      }
      add_weighted(own_gradient, tile, owns_keys ? q : k, other, place.first_column);
    }
  }
  Rows result = owns_keys ? rows_of(DK, batch, key_head) : rows_of(DQ, batch, place.head);
  store_tile(result, own, place.first_column, own_gradient * (1 / shrink));
  if (owns_keys) store_tile(rows_of(DV, batch, key_head), own, place.first_column, dv * (1 / shrink));
}

void main() {
  owns_keys = GROUP < table.key_groups;
  begin(4);
  do {
    differentiate(pass < 2 ? 1 : SHRINK);
  } while (wants_another_pass());
}
