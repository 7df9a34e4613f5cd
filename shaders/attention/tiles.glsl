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

// This invocation has rows [4 Y, 4 Y + 4) and columns [4 X, 4 X + 4) of a tile. NVIDIA's shared memory serves vec4s
// twice as fast if each is wanted by two of four neighbours. So large subgroups have squares of 2 by 2 neighbours.
const bool IN_SQUARES = SUBGROUP >= 32;
#define X (IN_SQUARES ? THREAD & 1 | THREAD >> 1 & 14 : THREAD % 16)
#define Y (IN_SQUARES ? THREAD >> 1 & 1 | THREAD >> 4 & 14 : THREAD / 16)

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

int pass = 0, last_pass;  // 0 is the only one that ordinary operands take
shared int passes_wanted; // one more than the last pass that stored something not finite

void begin(int passes) {
  last_pass = passes - 1;
  count_keys();
  if (THREAD == 0) passes_wanted = 0;
  barrier();
}

// Ends a pass, and says whether another is to follow.
bool wants_another_pass() {
  barrier();
  return ++pass <= min(passes_wanted, last_pass);
}

bvec4 are_finite(vec4 values) { return lessThan(floatBitsToInt(values) & 0x7fffffff, ivec4(0x7f800000)); }

// Stores the first row and moves the others up, which keeps the tile in registers although the loop stays rolled.
// A later pass keeps the finite elements that this invocation stored before.
void store_tile(Rows rows, int first_row, int first_column, mat4 tile) {
  int column = first_column + 4 * X, end = column < rows.width ? min(first_row + 4 * Y + 4, rows.count) : 0;
  [[dont_unroll]] for (int row = first_row + 4 * Y; row < end; row++) {
    vec4 values = tile[0];
    tile = mat4(tile[1], tile[2], tile[3], tile[3]);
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
mat4 score_tile(Rows q, int first_query, Rows k, int first_key, Rows mask, bool owns_keys) {
  q.factor = pass == last_pass ? SHRINK : 1;
  float scale = args.scale * (pass == last_pass ? 1 / SHRINK : 1), lost = pass == last_pass ? -INFINITY : NAN;
  int own = owns_keys ? first_key : first_query, other = owns_keys ? first_query : first_key;
  mat4 scores = dot_rows(owns_keys ? k : q, own, owns_keys ? q : k, other), added = mat4(0);
  own += 4 * Y, other += 4 * X;
  [[dont_unroll]] for (int i = 0; args.operands[MASK] != 0 && i < 4; i++) {
    added = mat4(added[1], added[2], added[3], vec4(0));
    [[unroll]] for (int j = 0; j < 4; j++) {
      ivec2 at = owns_keys ? ivec2(other + j, own + i) : ivec2(own + i, other + j);
      added[3][j] = mask_at(mask, min(at.x, args.queries - 1), min(at.y, table.keys - 1));
    }
  }
  [[unroll]] for (int i = 0; i < 4; i++) {
    // The other positions that this one meets are [start, end).
    int level = owns_keys ? own + i - place_of(0) : place_of(own + i);
    int start = level - (owns_keys ? args.ahead : args.behind), end = level + (owns_keys ? args.behind : args.ahead) + 1;
    end = own + i < (owns_keys ? key_count : args.queries) ? min(end, owns_keys ? args.queries : key_count) : 0;
    [[unroll]] for (int j = 0; j < 4; j++) {
      float score = score_of(scores[i][j], scale, added[i][j]);
      bool hidden = other + j < start || other + j >= end || added[i][j] == -INFINITY;
      scores[i][j] = hidden ? -INFINITY : score == -INFINITY ? lost : score;
    }
  }
  return scores;
}

// What a workgroup owns, in [B, heads, positions, the larger of D and Dv].
struct Place {
  int batch, head, first_position, first_column;
};

// Under a causal mask, late queries and early keys have the most to do. They go first, so that the device ends evenly.
Place place_of_group(int group, int heads, int positions, bool late_first) {
  int slabs = divide_up(max(args.width, args.value_width), SIDE), tiles = divide_up(positions, SIDE);
  int head = group / slabs / tiles, tile = group / slabs % tiles;
  return Place(head / heads, head % heads, (late_first ? tiles - 1 - tile : tile) * SIDE, group % slabs * SIDE);
}
