#version 460
// The forward pass for very few queries, as in decoding, whose time goes into reading the keys and values.
// A workgroup takes ROWS queries of the heads that share those, and one split of the keys in sight. For KEYS keys at a
// time, an invocation first scores one key for one row. Then it weighs four columns of its lane's values for that row.
// A key, a lane's keys and a split's keys are all a `Part`, and parts combine in one way.
#include "common.glsl"
#include "operands.glsl"
#include "tickets.glsl"

const int ROWS = OA_GPU_DECODE_ROWS, KEYS = OA_GPU_THREADS / ROWS;
const int AT_ONCE = 4; // parts that are combined in one step

// Of some keys: the largest score, the sum of e^(s - top), and the weighted mean of the values, which cannot overflow.
// Keys whose scores lie below the range of floats have a top of -inf, but unlike hidden ones they have a total.
struct Part {
  float top, total;
  vec4 mean;
};
#define NOTHING Part(-INFINITY, 0.0, vec4(0))

Part whole, parts[AT_ONCE];
shared vec2 shared_sums[OA_GPU_THREADS]; // a part's top and total
shared vec4 shared_means[OA_GPU_THREADS];

float weight_of(Part part, float top) { return part.total * (top == -INFINITY ? 1 : exp_of_difference(part.top, top)); }

void absorb_parts() {
  float top = whole.top;
  [[unroll]] for (int i = 0; i < AT_ONCE; i++) top = larger(parts[i].top, top);
  float kept = weight_of(whole, top), total = kept, weights[AT_ONCE];
  [[unroll]] for (int i = 0; i < AT_ONCE; i++) total += weights[i] = weight_of(parts[i], top);
  float scale = total == 0 ? 0 : 1 / total;
  precise float share = kept * scale;
  whole = Part(top, total, whole.mean * share);
  [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
    share = weights[i] * scale;
    whole.mean += parts[i].mean * share;
  }
}

// Keys and values pass through shared memory in blocks of four vec4s for each invocation, so that many loads are on
// their way together. A block has rows of `quads` vec4s, and one more that spreads the rows over the banks.
const int BLOCK = 4 * OA_GPU_THREADS, KEY_QUADS = BLOCK / KEYS;
shared vec4 block[BLOCK + KEYS], query_block[KEY_QUADS * ROWS];

mat4 fetch_block(Rows rows, int first_row, int first_column, int quads) {
  mat4 values;
  [[unroll]] for (int i = 0; i < 4; i++) {
    int slot = THREAD + i * THREADS;
    values[i] = load_four(rows, first_row + (slot >> findLSB(quads)), first_column + 4 * (slot & quads - 1));
  }
  return values;
}

void share_block(mat4 values, int quads) {
  barrier();
  [[unroll]] for (int i = 0; i < 4; i++) {
    int slot = THREAD + i * THREADS;
    block[slot + (slot >> findLSB(quads))] = values[i];
  }
}

float add_four(vec4 a, vec4 b, float sum) { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }

// q . k for this invocation's one of the keys from `first_key` on. The whole workgroup must call it together.
float dot_of(Rows q, int query, Rows k, int first_key) {
  float sum = 0;
  for (int column = 0; column < q.width; column += 4 * KEY_QUADS) {
    vec4 of_query = load_four(q, query, column + THREAD / ROWS % KEY_QUADS * 4);
    share_block(fetch_block(k, first_key, column, KEY_QUADS), KEY_QUADS);
    if (THREAD < KEY_QUADS * ROWS) query_block[THREAD] = of_query;
    barrier();
    for (int first = 0; first < KEY_QUADS; first += 4) {
      [[unroll]] for (int i = 0; i < 4; i++) {
        int quad = first + i;
        sum = add_four(query_block[quad * ROWS + THREAD % ROWS], block[THREAD / ROWS * (KEY_QUADS + 1) + quad], sum);
      }
    }
  }
  return sum;
}

// A key's top and total. A score that is not finite gets a second try, for a q . k that overflows on the way.
vec2 score_key(int batch, int head, int query, Rows k, int first_key) {
  Rows q = rows_of(Q, batch, head);
  float product = dot_of(q, query, k, first_key);
  int key = first_key + THREAD / ROWS;
  if (key < start_of_sight(query) || key >= end_of_sight(query)) return vec2(-INFINITY, 0);
  float added = args.has_mask != 0 ? mask_at(rows_of(MASK, batch, head), query, key) : 0;
  if (added == -INFINITY) return vec2(-INFINITY, 0);
  float score = score_of(product, args.scale, added);
  if (!overflowed(score)) return vec2(score, 1);
  product = 0;
  [[dont_unroll]] for (int column = 0; column < q.width; column += 4) {
    precise vec4 of_query = load_four(q, query, column) * SHRINK;
    product = add_four(of_query, load_four(k, key, column), product);
  }
  return vec2(score_of(product, args.scale * (1 / SHRINK), added), 1);
}

void main() {
  count_keys();
  int rows = args.group * args.queries, blocks = divide_up(rows, ROWS), key_heads = args.heads / args.group;
  int item = GROUP / table.splits, split = GROUP % table.splits; // an item is in [B, Hkv, blocks of rows]
  int batch = item / blocks / key_heads, key_head = item / blocks % key_heads;
  int row = item % blocks * ROWS + THREAD % ROWS;
  int head = key_head * args.group + min(row, rows - 1) / args.queries, query = row % args.queries;
  int lane_size = ROWS * table.quads, lanes = THREADS / lane_size, lane = THREAD / lane_size;
  int member = THREAD % lane_size, column = member / ROWS * 4;

  // The launcher may know only the capacity of a cache, so the keys are divided here, and some splits may get none.
  int first_key = start_of_sight(0), tiles = max(divide_up(key_count - first_key, KEYS), 1);
  int split_tiles = divide_up(tiles, table.splits), splits = divide_up(tiles, split_tiles);
  if (split >= splits) return;

  whole = NOTHING;
  Rows k = rows_of(K, batch, key_head), v = rows_of(V, batch, key_head);
  int block_keys = BLOCK / table.quads;
  for (int tile = split * split_tiles; tile < min((split + 1) * split_tiles, tiles); tile++) {
    int start = first_key + tile * KEYS;
    mat4 next = fetch_block(v, start, 0, table.quads);
    shared_sums[THREAD] = score_key(batch, head, query, k, start);
    for (int first = 0; first < KEYS; first += block_keys) {
      share_block(next, table.quads);
      barrier();
      if (first + block_keys < KEYS) next = fetch_block(v, start + first + block_keys, 0, table.quads);
      for (int key = lane * AT_ONCE; key < block_keys; key += lanes * AT_ONCE) {
        [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
          vec2 sums = shared_sums[(first + key + i) * ROWS + THREAD % ROWS];
          vec4 values = block[(key + i) * (table.quads + 1) + column / 4];
          parts[i] = Part(sums.x, sums.y, mix(values, vec4(0), bvec4(sums.y == 0)));
        }
        absorb_parts();
      }
    }
  }

  // The first lane collects the others. If there are splits, the last to end does the same again with theirs.
  address pieces = element(table.pieces, item * table.splits * lane_size + member, 32);
  [[dont_unroll]] for (int stage = 0; stage < min(splits, 2); stage++) {
    if (stage > 0) {
      if (lane == 0) store_piece(pieces, 2 * split * lane_size, vec4(whole.top, whole.total, 0, 0));
      if (lane == 0) store_piece(pieces, 2 * split * lane_size + 1, whole.mean);
      if (!comes_last(element(table.tickets, item, 4), splits)) return;
      whole = NOTHING;
      for (int first = lane * AT_ONCE; first < splits; first += lanes * AT_ONCE) {
        [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
          int at = 2 * min(first + i, splits - 1) * lane_size;
          vec4 sums = load_piece(pieces, at), mean = load_piece(pieces, at + 1);
          parts[i] = first + i < splits ? Part(sums.x, sums.y, mean) : NOTHING;
        }
        absorb_parts();
      }
    }
    barrier();
    shared_sums[THREAD] = vec2(whole.top, whole.total);
    shared_means[THREAD] = whole.mean;
    barrier();
    [[unroll]] for (int i = 0; i < AT_ONCE; i++) { // the launcher allows no more lanes than that
      int at = min(i, lanes - 1) * lane_size + member;
      parts[i] = i < lanes ? Part(shared_sums[at].x, shared_sums[at].y, shared_means[at]) : NOTHING;
    }
    whole = NOTHING;
    absorb_parts();
  }

  if (lane > 0 || row >= rows || column >= args.value_width) return;
  bool has_result = whole.top > -INFINITY || whole.total == 0;
  store_four(rows_of(OUT, batch, head), query, column, has_result ? whole.mean : vec4(NAN));
  if (column > 0) return;
  f32_at(statistics_of(batch, head, query), 0) = whole.top > -INFINITY ? whole.top : 0;
  f32_at(statistics_of(batch, head, query), 1) = !has_result ? NAN : whole.total == 0 ? 0 : 1 / whole.total;
}
