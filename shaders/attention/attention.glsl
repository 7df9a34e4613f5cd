// What the attention shaders share. A workgroup of 16 by 16 invocations owns 64 positions, queries or keys, and 64
// columns of its result. It meets the other kind of position 64 at a time, each invocation holding 4 by 4 scores.
#include "functions.glsl"
#include "team.glsl"

CONSTANT(0) bool ALIGNED = false; // every row starts on a multiple of 16 bytes, and holds whole vec4s
// A constant, as Mesa 26 loads from an address that all invocations share even in a branch that none takes.
CONSTANT(2) bool HAS_LENGTH = false;

const int Q = OA_GPU_Q, K = OA_GPU_K, V = OA_GPU_V, MASK = OA_GPU_MASK, OUT = OA_GPU_OUT, DY = OA_GPU_DY;
const int DQ = OA_GPU_DQ, DK = OA_GPU_DK, DV = OA_GPU_DV, STATISTICS = OA_GPU_STATISTICS;

struct Arguments {
  address operands[OA_GPU_ATTENTION_OPERANDS];
  int heads, group, queries, keys, width, causal;
  float scale;
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_attention_table);

int key_count; // each shader first calls `count_keys`

void count_keys() {
  key_count = args.keys;
  if (HAS_LENGTH) key_count = i32_at(table.key_length, 0);
}

const int SIDE = OA_GPU_ATTENTION_SIDE, DEPTH = 16, PITCH = SIDE / 4 + 1;
shared vec4 steps[2 * DEPTH * PITCH];
shared vec4 weights[SIDE * PITCH]; // [other position, own position]

#define X (THREAD % 16)
#define Y (THREAD / 16)

// The rows of one head of an operand.
struct Rows {
  address base;
  int stride, count;
};

Rows rows_of(int operand, int batch, int head, int count) {
  int offset = batch * table.strides[operand][0] + head * table.strides[operand][1];
  return Rows(element(args.operands[operand], offset, 4), table.strides[operand][2], count);
}

// What lies outside is 0.
vec4 load_four(Rows rows, int row, int column) {
  vec4 values = vec4(0);
  if (row >= rows.count || column >= args.width) return values;
  if (ALIGNED) return vec4_at(rows.base, row * rows.stride + column);
  [[unroll]] for (int i = 0; i < 4; i++) {
    if (column + i < args.width) values[i] = f32_at(rows.base, row * rows.stride + column + i);
  }
  return values;
}

void store_tile(Rows rows, int first_row, int first_column, mat4 tile) {
  int column = first_column + 4 * X;
  [[unroll]] for (int i = 0; i < 4; i++) {
    int row = first_row + 4 * Y + i;
    if (row >= rows.count || column >= args.width) break;
    if (ALIGNED) vec4_at(rows.base, row * rows.stride + column) = tile[i];
    [[unroll]] for (int j = 0; j < 4; j++) {
      if (!ALIGNED && column + j < args.width) f32_at(rows.base, row * rows.stride + column + j) = tile[i][j];
    }
  }
}

// [i][j] is the dot product of own row first_own + 4 Y + i and other row first_other + 4 X + j.
mat4 dot_rows(Rows own, int first_own, Rows other, int first_other) {
  mat4 sums = mat4(0);
  int row = THREAD / 4, depth = THREAD % 4 * 4;
  vec4 next_own = load_four(own, first_own + row, depth), next_other = load_four(other, first_other + row, depth);
  for (int column = 0; column < args.width; column += DEPTH) {
    barrier();
    [[unroll]] for (int i = 0; i < 4; i++) {
      steps[(depth + i) * PITCH + row / 4][row % 4] = next_own[i];
      steps[(DEPTH + depth + i) * PITCH + row / 4][row % 4] = next_other[i];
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

// sums[i] += the other rows, weighted by row 4 Y + i of the workgroup's whole tile.
void add_weighted(inout mat4 sums, mat4 tile, Rows other, int first_other, int first_column) {
  vec4 next = load_four(other, first_other + Y, first_column + 4 * X);
  barrier();
  [[unroll]] for (int j = 0; j < 4; j++) {
    weights[(4 * X + j) * PITCH + Y] = vec4(tile[0][j], tile[1][j], tile[2][j], tile[3][j]);
  }
  int stop = min(SIDE, other.count - first_other);
  for (int start = 0, buffer_start = 0; start < stop; start += DEPTH, buffer_start ^= DEPTH) {
    steps[(buffer_start + Y) * PITCH + X] = next;
    barrier();
    if (start + DEPTH < stop) next = load_four(other, first_other + start + DEPTH + Y, first_column + 4 * X);
    [[unroll]] for (int d = 0; d < DEPTH; d++) {
      vec4 a = weights[(start + d) * PITCH + Y], b = steps[(buffer_start + d) * PITCH + X];
      [[unroll]] for (int i = 0; i < 4; i++) sums[i] += a[i] * b;
    }
  }
}

// One past the last key that a query sees.
int visible_keys(int query) {
  return args.causal != 0 ? min(query + 1 + key_count - args.queries, key_count) : key_count;
}

float masked_score(float product, Rows mask, int query, int key) {
  if (query >= args.queries || key >= visible_keys(query)) return -INFINITY;
  precise float score = product * args.scale; // rounded alike in both passes, even beside a huge mask
  if (args.operands[MASK] != 0) score += f32_at(mask.base, query * mask.stride + key * table.strides[MASK][3]);
  return score;
}

struct Place {
  int batch, head, first_position, first_column;
};

Place place_of_group(int heads, int positions) {
  int slabs = divide_up(args.width, SIDE), tiles = divide_up(positions, SIDE), head = GROUP / slabs / tiles;
  return Place(head / heads, head % heads, GROUP / slabs % tiles * SIDE, GROUP % slabs * SIDE);
}
