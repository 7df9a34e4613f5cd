#version 460
// The gradient to the queries, or to the keys and values. Each recomputes the probabilities p for the positions that
// it owns, so that no two workgroups add to one element: ds = p (dy v^T - dy . out) scale, dq = ds k, dk = ds^T q and
// dv = p^T dy.
#include "common.glsl"
#include "attention.glsl"

CONSTANT(1) bool OWNS_KEYS = false;

// Turns the products q . k into p, and the products dy . v into ds.
void differentiate(inout mat4 p, inout mat4 ds, Place place, int head, int first_other) {
  Rows mask = rows_of(MASK, place.batch, head, args.queries);
  int first_query = OWNS_KEYS ? first_other + 4 * X : place.first_position + 4 * Y;
  int first_key = OWNS_KEYS ? place.first_position + 4 * Y : first_other + 4 * X;
  [[unroll]] for (int query = 0; query < 4; query++) {
    int row = (place.batch * args.heads + head) * args.queries + min(first_query + query, args.queries - 1);
    vec4 statistics = vec4_at(args.operands[STATISTICS], 4 * row);
    [[unroll]] for (int key = 0; key < 4; key++) {
      int i = OWNS_KEYS ? key : query, j = OWNS_KEYS ? query : key;
      p[i][j] = exp_of_difference(masked_score(p[i][j], mask, first_query + query, first_key + key), statistics.x) *
                statistics.y;
      ds[i][j] = p[i][j] * (ds[i][j] - statistics.z) * args.scale;
    }
  }
}

void for_queries() {
  Place place = place_of_group(args.heads, args.queries);
  Rows q = rows_of(Q, place.batch, place.head, args.queries), dy = rows_of(DY, place.batch, place.head, args.queries);
  Rows k = rows_of(K, place.batch, place.head / args.group, key_count),
       v = rows_of(V, place.batch, place.head / args.group, key_count);
  mat4 dq = mat4(0);
  for (int key = 0; key < visible_keys(place.first_position + SIDE - 1); key += SIDE) {
    mat4 p = dot_rows(q, place.first_position, k, key), ds = dot_rows(dy, place.first_position, v, key);
    differentiate(p, ds, place, place.head, key);
    add_weighted(dq, ds, k, key, place.first_column);
  }
  store_tile(rows_of(DQ, place.batch, place.head, args.queries), place.first_position, place.first_column, dq);
}

void for_keys() {
  Place place = place_of_group(args.heads / args.group, args.keys);
  Rows k = rows_of(K, place.batch, place.head, key_count), v = rows_of(V, place.batch, place.head, key_count);
  int first_query = args.causal != 0 ? max(place.first_position + args.queries - key_count, 0) : 0;
  mat4 dk = mat4(0), dv = mat4(0);
  for (int head = place.head * args.group; head < (place.head + 1) * args.group; head++) {
    Rows q = rows_of(Q, place.batch, head, args.queries), dy = rows_of(DY, place.batch, head, args.queries);
    for (int query = first_query; query < args.queries; query += SIDE) {
      mat4 p = dot_rows(k, place.first_position, q, query), ds = dot_rows(v, place.first_position, dy, query);
      differentiate(p, ds, place, head, query);
      add_weighted(dv, p, dy, query, place.first_column);
      add_weighted(dk, ds, q, query, place.first_column);
    }
  }
  store_tile(rows_of(DK, place.batch, place.head, key_count), place.first_position, place.first_column, dk);
  store_tile(rows_of(DV, place.batch, place.head, key_count), place.first_position, place.first_column, dv);
}

void main() {
  count_keys();
  if (OWNS_KEYS) {
    for_keys();
  } else {
    for_queries();
  }
}
