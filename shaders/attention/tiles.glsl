// Attention by tiles. A workgroup of 16 by 16 invocations owns SIDE positions, queries or keys, and SIDE columns of
// their result. It meets the other kind of position SIDE at a time, in a tile of scores of which each invocation holds
// 4 by 4 in registers. A head wider than SIDE has several workgroups, which each compute the scores.
//
// The first pass hides a key by a weight of 0, although 0 times NaN is NaN, and lets sums overflow. If it stores
// anything that is not finite, the workgroup goes through the same code again, more carefully each time. Those passes
// replace only the elements that are still not finite. They leave out hidden pairs, and shrink what is summed. The last
// also shrinks the queries, for a q . k that overflows although its score fits.
#include "operands.glsl"

const int SIDE = OA_GPU_ATTENTION_SIDE;

int pass = 0, last_pass;  // 0 is the only one that ordinary operands take
shared int passes_wanted; // one more than the last pass that stored something not finite

// Before a loop, a compiler works out all that stays the same in it, such as every address that follows from THREAD and
// the strides. Small register files cannot keep those. After `forget` of any number but a negative one, it starts anew.
int member; // THREAD
void forget(int number) {
  unknown_zero = number >> 31;
  pass += unknown_zero;
  member = (THREAD + unknown_zero) & (OA_GPU_THREADS - 1);
}

// This invocation has rows [4 Y, 4 Y + 4) and columns [4 X, 4 X + 4) of a tile. NVIDIA's shared memory serves vec4s
// twice as fast if each is wanted by two of four neighbours. So large subgroups have squares of 2 by 2 neighbours.
const bool IN_SQUARES = SUBGROUP >= 32;
#define X (IN_SQUARES ? member & 1 | member >> 1 & 14 : member % 16)
#define Y (IN_SQUARES ? member >> 1 & 1 | member >> 4 & 14 : member / 16)

// The value of the invocation whose X differs in the bit `distance`.
float from_row(float value, int distance) {
  return exchange(value, IN_SQUARES && distance > 1 ? 2 * distance : distance);
}

float row_max(float value) {
  [[unroll]] for (int distance = 1; distance < 16; distance *= 2) value = larger(from_row(value, distance), value);
  return value;
}

float row_sum(float value) {
  [[unroll]] for (int distance = 1; distance < 16; distance *= 2) value += from_row(value, distance);
  return value;
}

// What the workgroup owns, in [B, heads, positions, the larger of D and Dv], and the other positions [start, end) that
// see one of its own or are seen by one. It is kept in shared memory, which spares registers.
struct Place {
  int batch, head, key_head, first_position, first_column, start, end;
};
shared Place place;

// `group` counts among the owners of the same kind. Under a causal mask, late queries and early keys have the most to
// do. They go first, so that the device ends evenly.
void begin(int passes, int group, bool owns_keys) {
  last_pass = passes - 1;
  count_keys();
  int heads = owns_keys ? args.heads / args.group : args.heads;
  int slabs = divide_up(max(args.width, args.value_width), SIDE);
  int tiles = divide_up(owns_keys ? table.keys : args.queries, SIDE), head = group / slabs / tiles;
  int own = (owns_keys ? group / slabs % tiles : tiles - 1 - group / slabs % tiles) * SIDE;
  int level = own - place_of(0); // the query that stands at the first of the keys
  int start = owns_keys ? max(level - args.ahead, 0) : start_of_sight(own);
  int end = owns_keys ? min(level + SIDE + args.behind, args.queries) : end_of_sight(own + SIDE - 1);
  if (THREAD == 0) {
    int key_head = head % heads / (owns_keys ? 1 : args.group);
    place = Place(head / heads, head % heads, key_head, own, group % slabs * SIDE, start, end);
    passes_wanted = 0;
  }
  barrier();
}

// Ends a pass, and says whether another is to follow.
bool wants_another_pass() {
  barrier();
  return ++pass <= min(passes_wanted, last_pass);
}

// A rolled loop over the rows of a tile would put it in memory, if it had a subscript. So each turn takes the first
// row, moves the others up, and adds its result at the end.
void rotate(inout mat4 tile, vec4 last) { tile = mat4(tile[1], tile[2], tile[3], last); }

bvec4 are_finite(vec4 values) { return lessThan(floatBitsToInt(values) & 0x7fffffff, ivec4(0x7f800000)); }

// A later pass keeps the finite elements that this invocation stored before.
void store_tile(Rows rows, int first_row, int first_column, mat4 tile) {
  int column = first_column + 4 * X, end = column < rows.width ? min(first_row + 4 * Y + 4, rows.count) : 0;
  [[dont_unroll]] for (int row = first_row + 4 * Y; row < end; row++) {
    vec4 values = tile[0];
    rotate(tile, values);
    [[dont_unroll]] for (int j = 0; pass > 0 && j < 4; j++) {
      float before = f32_at(rows.base, row * rows.stride + min(column + j, rows.width - 1));
      values = vec4(values.yzw, overflowed(before) ? values.x : before);
    }
    if (!all(are_finite(values))) passes_wanted = pass + 1;
    store_four(rows, row, column, values);
  }
}

// After the first pass, the weight -0 marks a hidden pair, whose row is left out rather than multiplied.
const int HIDDEN_BITS = 1 << 31;

float marked(float weight, bool hidden) { return pass > 0 && hidden ? intBitsToFloat(HIDDEN_BITS) : weight; }
bool is_marked(float weight) { return floatBitsToInt(weight) == HIDDEN_BITS; }

#include "products.glsl"

// A tile of s, or if the workgroup owns keys of s^T. A hidden key scores -inf, whatever it holds. Until the last pass
// any other -inf becomes NaN: it may be a sum that overflowed, and would drop its key without a trace.
mat4 score_tile(int head, int other, bool owns_keys) {
  Rows q = times(rows_of(Q, place.batch, head), pass == last_pass ? SHRINK : 1);
  Rows k = rows_of(K, place.batch, place.key_head);
  float scale = args.scale * (pass == last_pass ? 1 / SHRINK : 1), lost = pass == last_pass ? -INFINITY : NAN;
  mat4 scores = dot_rows(owns_keys ? k : q, place.first_position, owns_keys ? q : k, other);
  ivec4 others = other + 4 * X + ivec4(0, 1, 2, 3);
  int own_count = owns_keys ? key_count : args.queries, other_count = owns_keys ? args.queries : key_count;
  [[dont_unroll]] for (int i = 0; i < 4; i++) {
    int position = place.first_position + 4 * Y + i;
    vec4 added = vec4(0);
    if (args.has_mask != 0) {
      [[unroll]] for (int j = 0; j < 4; j++) {
        ivec2 at = owns_keys ? ivec2(others[j], position) : ivec2(position, others[j]);
        added[j] = mask_at(rows_of(MASK, place.batch, head), min(at.x, args.queries - 1), min(at.y, table.keys - 1));
      }
    }
    // The other positions that this one meets are [start, end).
    int level = owns_keys ? position - place_of(0) : place_of(position);
    int start = level - (owns_keys ? args.ahead : args.behind);
    int end = position < own_count ? min(level + (owns_keys ? args.behind : args.ahead) + 1, other_count) : 0;
    vec4 row;
    [[unroll]] for (int j = 0; j < 4; j++) {
      float score = score_of(scores[0][j], scale, added[j]);
      bool hidden = others[j] < start || others[j] >= end || added[j] == -INFINITY;
      row[j] = hidden ? -INFINITY : score == -INFINITY ? lost : score;
    }
    rotate(scores, row);
  }
  return scores;
}
