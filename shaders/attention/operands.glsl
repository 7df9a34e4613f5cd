// The operands of attention, and which keys a query sees. For one head, with q [Sq, D], k [Sk, D] and v [Sk, Dv]:
//   s = q k^T scale + mask  [Sq, Sk]     p = softmax(s), along each row     out = p v  [Sq, Dv]
// s and p never reach memory. The backward pass computes them anew, and must get the very scores of the forward pass.
// So in f32 every shader sums q . k by fused multiply-adds, in the order of the columns.
#include "functions.glsl"
#include "shrink.glsl"
#include "team.glsl"

CONSTANT(0) bool ALIGNED = false; // every row starts on a multiple of 16 bytes, and holds whole vec4s
// A constant, as Mesa 26 loads from an address that all invocations share even in a branch that none takes.
CONSTANT(1) bool HAS_LENGTH = false;

const int Q = OA_GPU_Q, K = OA_GPU_K, V = OA_GPU_V, MASK = OA_GPU_MASK, OUT = OA_GPU_OUT, DY = OA_GPU_DY;
const int DQ = OA_GPU_DQ, DK = OA_GPU_DK, DV = OA_GPU_DV, STATISTICS = OA_GPU_STATISTICS;

struct Arguments {
  int heads, group, queries, width, value_width; // H, H / Hkv, Sq, D and Dv
  int behind, ahead;                             // how many keys a query sees on either side of its own
  float scale;
  int has_mask;
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_attention_table);

int key_count; // the keys that exist

void count_keys() {
  key_count = table.keys;
  if (HAS_LENGTH) key_count = read_i32(table.key_length, 0);
}

// The rows of one head of an operand. They enter products times `factor`, a power of two.
struct Rows {
  address base;
  int stride, count, width;
  float factor;
};

int unknown_zero = 0; // see `forget` in tiles.glsl
#define address_of(operand) table_entry(unknown_zero).operands[operand]
#define strides_of(operand) table_entry(unknown_zero).strides[operand]

// `head` counts the operand's own heads.
Rows rows_of(int operand, int batch, int head) {
  int offset = batch * strides_of(operand)[0] + head * strides_of(operand)[1];
  int count = operand == K || operand == V || operand == DK || operand == DV ? key_count : args.queries;
  int width = operand == Q || operand == K || operand == DQ || operand == DK ? args.width : args.value_width;
  return Rows(element(address_of(operand), offset, 4), strides_of(operand)[2], count, width, 1.0);
}

Rows times(Rows rows, float factor) { return Rows(rows.base, rows.stride, rows.count, rows.width, factor); }

// Four elements of an input's row, without the factor. What lies outside is 0.
vec4 load_four(Rows rows, int row, int column) {
  vec4 values = vec4(0);
  if (row >= rows.count || column >= rows.width) return values;
  if (ALIGNED) return read_vec4(rows.base, row * rows.stride + column);
  [[unroll]] for (int i = 0; i < 4; i++) {
    values[i] = read_f32(rows.base, row * rows.stride + min(column + i, rows.width - 1));
  }
  return mix(vec4(0), values, lessThan(column + ivec4(0, 1, 2, 3), ivec4(rows.width)));
}

// The row exists, and so does its `column`.
void store_four(Rows rows, int row, int column, vec4 values) {
  if (ALIGNED) vec4_at(rows.base, row * rows.stride + column) = values;
  [[unroll]] for (int j = 0; j < 4; j++) {
    if (!ALIGNED && column + j < rows.width) f32_at(rows.base, row * rows.stride + column + j) = values[j];
  }
}

// The first of a query's two statistics.
address statistics_of(int batch, int head, int query) {
  return element(address_of(STATISTICS), (batch * args.heads + head) * args.queries + query, 8);
}

// The last query stands at the last key. A query sees the keys [start_of_sight, end_of_sight).
int place_of(int query) { return query + key_count - args.queries; }
int start_of_sight(int query) { return max(place_of(query) - args.behind, 0); }
int end_of_sight(int query) { return min(place_of(query) + args.ahead + 1, key_count); }

// What is added to a pair's score, if the key is in sight. Both exist.
float mask_at(Rows mask, int query, int key) {
  return read_f32(mask.base, query * mask.stride + key * strides_of(MASK)[3]);
}

float score_of(float product, float scale, float added) {
  precise float score = product * scale + added; // rounded alike in both directions, even beside a huge mask
  return score;
}
