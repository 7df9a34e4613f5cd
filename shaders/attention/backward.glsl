// The gradients. From out = p v come dv = p^T dy and dp = dy v^T. The softmax turns dp into p (dp - the sum of p dp
// along the row), and that sum is dy . out. With ds the gradient of q k^T:
//   ds = p (dy v^T - dy . out) scale      dq = ds k      dk = ds^T q      dv = p^T dy
// dq sums over keys, and the other two over queries. So the first workgroups own keys and the rest own queries, and
// each computes p and ds anew. No two workgroups then add to one element, and the sums have a fixed order.
//
// Every gradient is linear in dy. So for sums that overflow on the way, the last two passes take dy times SHRINK
// and divide the results by it. The second does not yet, as that would cost small gradients their digits.
#include "tiles.glsl"

// Where registers are few, dv has workgroups of its own, which come after those for dk.
CONSTANT(2) bool DV_APART = false;
#define KEY_GROUPS ((DV_APART ? 2 : 1) * table.key_groups)
int role; // the gradient that this workgroup sums: DQ, DV, or DK and unless that is apart DV too
#define OWNS_KEYS (role + unknown_zero != DQ)
#define ONLY_DV (DV_APART && role + unknown_zero == DV)
#define DY_FACTOR (pass < 2 ? 1 : SHRINK)
shared vec4 of_queries[SIDE]; // a query's two statistics, and its dy . out

Rows dy_of(int head) { return times(rows_of(DY, place.batch, head), DY_FACTOR); }

// Four invocations take a query. The barriers of the products separate this from the readers.
void describe_queries(int head, int first_query) {
  Rows result = rows_of(OUT, place.batch, head), dy = dy_of(head);
  int query = min(first_query + member / 4, args.queries - 1);
  address statistics = statistics_of(place.batch, head, query);
  vec2 forward = vec2(read_f32(statistics, 0), read_f32(statistics, 1));
  float sum = 0;
  for (int column = member % 4 * 4; column < dy.width; column += 32) {
    precise vec4 near = load_four(dy, query, column) * dy.factor, far = load_four(dy, query, column + 16) * dy.factor;
    sum += dot(near, load_four(result, query, column)) + dot(far, load_four(result, query, column + 16));
  }
  sum = team_sum(sum, 4);
  if (member % 4 == 0) of_queries[member / 4] = vec4(forward, sum, 0);
}

#define of_query(i, j) of_queries[OWNS_KEYS ? 4 * X + (j) : 4 * Y + (i)]

// From s to p.
void weigh(inout mat4 tile) {
  [[dont_unroll]] for (int i = 0; i < 4; i++) {
    vec4 p;
    [[unroll]] for (int j = 0; j < 4; j++) {
      vec2 statistics = of_query(i, j).xy;
      p[j] = marked(exp_of_difference(tile[0][j], statistics.x) * statistics.y, tile[0][j] == -INFINITY);
    }
    rotate(tile, p);
  }
}

// From p to ds.
void differentiate_scores(inout mat4 tile, mat4 dp) {
  vec4 expected;
  [[unroll]] for (int i = 0; i < 4; i++) expected[i] = of_query(i, i).z;
  [[unroll]] for (int i = 0; i < 4; i++) {
    vec4 ds = tile[i] * (dp[i] - (OWNS_KEYS ? expected : expected[i].xxxx)) * args.scale;
    [[unroll]] for (int j = 0; j < 4; j++) tile[i][j] = marked(ds[j], is_marked(tile[i][j]));
  }
}

// Few registers cannot hold p while tensor cores make dp.
const bool PARKS = DV_APART && ROUNDS;
shared vec4 parked[PARKS ? 4 * OA_GPU_THREADS : 1];

// The head of the queries. Keys meet those of every head that shares them.
#define HEAD (OWNS_KEYS ? place.head * args.group + sharer : place.head)

// The tiles are [own, other].
void differentiate() {
  mat4 gradient = mat4(0), dv = mat4(0);
  for (int sharer = 0; sharer < (OWNS_KEYS ? args.group : 1); sharer++) {
    for (int other = place.start; other < place.end; other += SIDE) {
      forget(other);
      if (OWNS_KEYS || other == place.start) describe_queries(HEAD, OWNS_KEYS ? other : place.first_position);
      mat4 tile = score_tile(HEAD, other, OWNS_KEYS);
      weigh(tile);
      if (OWNS_KEYS && !DV_APART) add_weighted(dv, tile, dy_of(HEAD), other, place.first_column);
      forget(other + 1);
      [[unroll]] for (int i = 0; PARKS && i < 4; i++) parked[i * THREADS + member] = tile[i];
      Rows v = rows_of(V, place.batch, place.key_head), dy = dy_of(HEAD);
      if (ONLY_DV) v.width = dy.width = 0; // which skips the product
      mat4 dp = dot_rows(OWNS_KEYS ? v : dy, place.first_position, OWNS_KEYS ? dy : v, other);
      [[unroll]] for (int i = 0; PARKS && i < 4; i++) tile[i] = parked[i * THREADS + member];
      if (!ONLY_DV) differentiate_scores(tile, dp);
      forget(other + 2);
      Rows terms = OWNS_KEYS ? rows_of(Q, place.batch, HEAD) : rows_of(K, place.batch, place.key_head);
      add_weighted(gradient, tile, ONLY_DV ? dy_of(HEAD) : terms, other, place.first_column);
    }
  }
  forget(pass);
  ivec2 corner = ivec2(place.first_position, place.first_column);
  store_tile(rows_of(role, place.batch, place.head), corner.x, corner.y, gradient * (1 / DY_FACTOR));
  if (!OWNS_KEYS || DV_APART) return;
  store_tile(rows_of(DV, place.batch, place.head), corner.x, corner.y, dv * (1 / DY_FACTOR));
}

void main() {
  role = GROUP < table.key_groups ? DK : GROUP < KEY_GROUPS ? DV : DQ;
  begin(4, OWNS_KEYS ? GROUP % table.key_groups : GROUP - KEY_GROUPS, OWNS_KEYS);
  do {
    differentiate();
  } while (wants_another_pass());
}
