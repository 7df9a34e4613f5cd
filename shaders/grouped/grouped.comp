#version 460
// Both grouped products in register tiles: one tile and one split of the depth per workgroup.
#include "common.glsl"
#include "dtypes.glsl"

CONSTANT(0) bool OUTER = false;
const int DTYPE = OA_F32;

#include "gemm_tiles.glsl"
#include "grouped.glsl"

// Matrix `matrix` of the result gets the rows above `bottom`. `biased` is the group whose bias is added, or -1.
void store_tile(int matrix, int top, int bottom, int left, int biased) {
  [[dont_unroll]] for (int i = 0; i < 4 * BLOCKS; i++) {
    int row = top + row_of(i / 4) + i % 4, column = left + column_of(i / 4);
    int at = (matrix * args.m + row) * args.n + column;
    vec4 values = take_sums(i);
    if (row >= bottom || column >= args.n) continue;
    [[unroll]] for (int c = 0; c < 4; c++) values[c] += biased >= 0 ? bias_of(biased, min(column + c, args.n - 1)) : 0;
    if (args.n % 4 == 0) {
      vec4_at(args.result, at) = values;
    } else {
      [[unroll]] for (int c = 0; c < 4; c++) {
        if (column + c < args.n) f32_at(args.result, at + c) = values[c];
      }
    }
  }
}

// A group's tiles start at its first row. One spare tile per group covers its ragged end, whatever the offsets.
void multiply_rows(int item, int left, int split) {
  int group = group_of(item, SIDE, 1), bottom = first_row(group + 1);
  int top = first_row(group) + (item - first_row(group) / SIDE - group) * SIDE;
  if (top >= bottom) return;
  int start = split * args.split_depth;
  multiply_tile(Operand(args.a, 0, ivec2(args.k, 1), top, bottom),
                Operand(args.b, group * args.b_strides.x, args.b_strides.zy, left, args.n), start,
                min(start + args.split_depth, args.k));
  store_tile(split, top, bottom, left, split == 0 ? group : -1);
}

// The depth is the group's rows, which the splits share evenly.
void sum_outer_products(int item, int left, int split) {
  int down = divide_up(args.m, SIDE), group = item / down, top = item % down * SIDE, end = first_row(group + 1);
  int depth = divide_up(max(end - first_row(group), 0), args.splits), start = first_row(group) + split * depth;
  multiply_tile(Operand(args.a, 0, ivec2(1, args.m), top, args.m), Operand(args.b, 0, ivec2(1, args.n), left, args.n),
                start, min(start + depth, end));
  store_tile(split * args.groups + group, top, args.m, left, -1);
}

void main() {
  int across = divide_up(args.n, SIDE), left = GROUP % across * SIDE;
  int split = GROUP / across % args.splits, item = GROUP / across / args.splits;
  if (OUTER) {
    sum_outer_products(item, left, split);
  } else {
    multiply_rows(item, left, split);
  }
}
