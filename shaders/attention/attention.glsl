// What the attention shaders share. For one head, with q [Sq, D], k [Sk, D] and v [Sk, Dv]:
//   s = q k^T scale + mask  [Sq, Sk]     p = softmax(s), along each row     out = p v  [Sq, Dv]
// s and p never reach memory. A workgroup of 16 by 16 invocations owns SIDE positions, queries or keys, and SIDE
// columns of their result. It meets the other kind of position SIDE at a time, in a tile of scores of which each
// invocation holds 4 by 4 in registers. A head wider than SIDE has several workgroups, which each compute the scores.
//
// The first pass hides a key by a weight of 0, although 0 times NaN is NaN, and lets sums overflow. If it stores
// anything that is not finite, the workgroup goes through the same code again, more carefully each time. Those passes
// replace only the elements that are still not finite. They leave out hidden pairs, and shrink what is summed. The last
// also shrinks the queries, for a q . k that overflows although its score fits.
#include "functions.glsl"
#include "shrink.glsl"
#include "team.glsl"

CONSTANT(0) bool ALIGNED = false; // every row starts on a multiple of 16 bytes, and holds whole vec4s
// A constant, as Mesa 26 loads from an address that all invocations share even in a branch that none takes.
CONSTANT(2) bool HAS_LENGTH = false;

const int Q = OA_GPU_Q, K = OA_GPU_K, V = OA_GPU_V, MASK = OA_GPU_MASK, OUT = OA_GPU_OUT, DY = OA_GPU_DY;
const int DQ = OA_GPU_DQ, DK = OA_GPU_DK, DV = OA_GPU_DV, STATISTICS = OA_GPU_STATISTICS;

struct Arguments {
  address operands[OA_GPU_ATTENTION_OPERANDS];
  int heads, group, queries, width, value_width; // H, H / Hkv, Sq, D and Dv
  int behind, ahead;                             // how many keys a query sees on either side of its own
  float scale;
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_attention_table);

// A product goes in steps of DEPTH terms, as DEPTH by SIDE floats are one vec4 for each invocation to load. A row of
// shared memory has one vec4 of padding, which spreads transposing stores over the banks.
const int SIDE = OA_GPU_ATTENTION_SIDE, DEPTH = 16, PITCH = SIDE / 4 + 1;
shared vec4 steps[2 * DEPTH * PITCH]; // [operand or buffer, term, side]
shared vec4 weights[SIDE * PITCH];    // [other position, own position]

// This invocation has rows [4 Y, 4 Y + 4) and columns [4 X, 4 X + 4) of a tile. A row's 16 invocations are a team.
#define X (THREAD % 16)
#define Y (THREAD / 16)

int key_count;            // the keys that exist
int pass = 0, last_pass;  // 0 is the only one that ordinary operands take
shared int passes_wanted; // one more than the last pass that stored something not finite

void begin(int passes) {
  last_pass = passes - 1;
  key_count = table.keys;
  if (HAS_LENGTH) key_count = i32_at(table.key_length, 0);
  if (THREAD == 0) passes_wanted = 0;
  barrier();
}

// Ends a pass, and says whether another is to follow.
bool wants_another_pass() {
  barrier();
  return ++pass <= min(passes_wanted, last_pass);
}

// The rows of one head of an operand. They enter products times `factor`, a power of two.
struct Rows {
  address base;
  int stride, count, width;
  float factor;
};

Rows rows_of(int operand, int batch, int head, int count) {
  int offset = batch * table.strides[operand][0] + head * table.strides[operand][1];
  int width = operand == Q || operand == K || operand == DQ || operand == DK ? args.width : args.value_width;
  return Rows(element(args.operands[operand], offset, 4), table.strides[operand][2], count, width, 1.0);
}

Rows times(Rows rows, float factor) { return Rows(rows.base, rows.stride, rows.count, rows.width, factor); }

// Four elements of a row, without the factor. What lies outside is 0.
vec4 load_four(Rows rows, int row, int column) {
  vec4 values = vec4(0);
  if (row >= rows.count || column >= rows.width) return values;
  if (ALIGNED) return vec4_at(rows.base, row * rows.stride + column);
  [[unroll]] for (int i = 0; i < 4; i++) {
    if (column + i < rows.width) values[i] = f32_at(rows.base, row * rows.stride + column + i);
  }
  return values;
}

bvec4 are_finite(vec4 values) { return lessThan(floatBitsToInt(values) & 0x7fffffff, ivec4(0x7f800000)); }

// A later pass keeps the finite elements that this invocation stored before.
void store_tile(Rows rows, int first_row, int first_column, mat4 tile) {
  int column = first_column + 4 * X;
  [[unroll]] for (int i = 0; i < 4; i++) {
    int row = first_row + 4 * Y + i;
    if (row >= rows.count || column >= rows.width) break;
    if (pass > 0) {
      vec4 before = load_four(rows, row, column);
      tile[i] = mix(tile[i], before, are_finite(before));
    }
    if (!all(are_finite(tile[i]))) passes_wanted = pass + 1;
    if (ALIGNED) vec4_at(rows.base, row * rows.stride + column) = tile[i];
    [[unroll]] for (int j = 0; j < 4; j++) {
      if (!ALIGNED && column + j < rows.width) f32_at(rows.base, row * rows.stride + column + j) = tile[i][j];
    }
  }
}

// A tile of own other^T: [i][j] is the dot product of own row first_own + 4 Y + i and other row first_other + 4 X + j.
// Each step puts DEPTH columns of both in shared memory, transposed, so that one vec4 holds a term of four rows. The
// next step's loads are on their way while this one is multiplied.
mat4 dot_rows(Rows own, int first_own, Rows other, int first_other) {
  mat4 sums = mat4(0);
  int row = THREAD / 4, depth = THREAD % 4 * 4;
  vec4 next_own = load_four(own, first_own + row, depth), next_other = load_four(other, first_other + row, depth);
  for (int column = 0; column < own.width; column += DEPTH) {
    barrier();
    [[unroll]] for (int i = 0; i < 4; i++) {
      steps[(depth + i) * PITCH + row / 4][row % 4] = next_own[i] * own.factor;
      steps[(DEPTH + depth + i) * PITCH + row / 4][row % 4] = next_other[i] * other.factor;
    }
    barrier();
    next_own = load_four(own, first_own + row, column + DEPTH + depth);
    next_other = load_four(other, first_other + row, column + DEPTH + depth);
    [[unroll]] for (int d = 0; d < DEPTH; d++) {
      vec4 a = steps[d * PITCH + Y], b = steps[(DEPTH + d) * PITCH + X];
      [[unroll]] for (int i = 0; i < 4; i++) sums[i] += a[i] * b;
    }
  }
  return sums;
}

// After the first pass, the weight -0 marks a hidden pair, whose row is left out rather than multiplied.
const int HIDDEN_BITS = 1 << 31;

void mark_hidden(inout mat4 tile, mat4 scores) {
  if (pass == 0) return;
  [[unroll]] for (int i = 0; i < 4; i++) {
    tile[i] = mix(tile[i], vec4(intBitsToFloat(HIDDEN_BITS)), equal(scores[i], vec4(-INFINITY)));
  }
}

void add_term(inout mat4 sums, int weight_row, int step_row, bool skips_hidden) {
  vec4 a = weights[weight_row * PITCH + Y], b = steps[step_row * PITCH + X];
  [[unroll]] for (int i = 0; i < 4; i++) {
    sums[i] += a[i] * mix(b, vec4(0), bvec4(skips_hidden && floatBitsToInt(a[i]) == HIDDEN_BITS));
  }
}

// sums += tile other, for the workgroup's whole tile of weights [own, other] and SIDE columns of the other rows. An
// invocation needs whole rows of the tile, so that goes through shared memory. The other rows follow DEPTH at a time,
// in two alternating buffers, which need one barrier a step.
void add_weighted(inout mat4 sums, mat4 tile, Rows other, int first_other, int first_column) {
  vec4 next = load_four(other, first_other + Y, first_column + 4 * X);
  barrier();
  [[unroll]] for (int j = 0; j < 4; j++) {
    weights[(4 * X + j) * PITCH + Y] = vec4(tile[0][j], tile[1][j], tile[2][j], tile[3][j]);
  }
  int stop = min(SIDE, other.count - first_other);
  for (int start = 0, buffer_start = 0; start < stop; start += DEPTH, buffer_start ^= DEPTH) {
    steps[(buffer_start + Y) * PITCH + X] = next * other.factor;
    barrier();
    if (start + DEPTH < stop) next = load_four(other, first_other + start + DEPTH + Y, first_column + 4 * X);
    if (pass == 0) {
      [[unroll]] for (int d = 0; d < DEPTH; d++) add_term(sums, start + d, buffer_start + d, false);
    } else { // rolled, to compile quickly; by twos, to stay within the launcher's bound on iterations
      [[dont_unroll]] for (int d = 0; d < DEPTH; d += 2) {
        add_term(sums, start + d, buffer_start + d, true);
        add_term(sums, start + d + 1, buffer_start + d + 1, true);
      }
    }
  }
}

// The last query stands at the last key. A query sees the keys [start_of_sight, end_of_sight).
int place_of(int query) { return query + key_count - args.queries; }
int start_of_sight(int query) { return max(place_of(query) - args.behind, 0); }
int end_of_sight(int query) { return min(place_of(query) + args.ahead + 1, key_count); }

// A pair's score from its q . k. A hidden key scores -inf, whatever it holds. Until the last pass any other -inf
// becomes NaN: it may be a sum that overflowed, and would drop its key without a trace.
float masked_score(float product, float scale, Rows mask, int query, int key) {
  if (query >= args.queries || key < start_of_sight(query) || key >= end_of_sight(query)) return -INFINITY;
  float added = args.operands[MASK] != 0 ? f32_at(mask.base, query * mask.stride + key * table.strides[MASK][3]) : 0;
  precise float score = product * scale + added; // rounded alike in both directions, even beside a huge mask
  return added == -INFINITY ? added : score == -INFINITY && pass < last_pass ? NAN : score;
}

// A tile of s, or if the workgroup owns keys of s^T.
mat4 score_tile(Rows q, int first_query, Rows k, int first_key, Rows mask, bool owns_keys) {
  q.factor = pass == last_pass ? SHRINK : 1;
  float scale = args.scale * (pass == last_pass ? 1 / SHRINK : 1);
  mat4 scores = owns_keys ? dot_rows(k, first_key, q, first_query) : dot_rows(q, first_query, k, first_key);
  [[unroll]] for (int i = 0; i < 4; i++) {
    [[unroll]] for (int j = 0; j < 4; j++) {
      ivec2 at = owns_keys ? ivec2(4 * X + j, 4 * Y + i) : ivec2(4 * Y + i, 4 * X + j);
      scores[i][j] = masked_score(scores[i][j], scale, mask, first_query + at.x, first_key + at.y);
    }
  }
  return scores;
}

// What a workgroup owns, in [B, heads, positions, the larger of D and Dv].
struct Place {
  int batch, head, first_position, first_column;
};

Place place_of_group(int heads, int positions) {
  int slabs = divide_up(max(args.width, args.value_width), SIDE), tiles = divide_up(positions, SIDE);
  int head = GROUP / slabs / tiles;
  return Place(head / heads, head % heads, GROUP / slabs % tiles * SIDE, GROUP % slabs * SIDE);
}
