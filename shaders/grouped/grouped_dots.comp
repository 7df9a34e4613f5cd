#version 460
// A grouped product with very few rows per group, as in decoding: a team takes one split of four sums of one row.
#include "common.glsl"
#include "dtypes.glsl"

const int DTYPE = OA_F32;

#include "gemm_dots.glsl"
#include "grouped.glsl"

void main() {
  int item = GROUP * (THREADS / args.team) + THREAD / args.team, across = divide_up(args.n, 4);
  int left = item % across * 4, row = item / across % args.m, split = item / across / args.m;
  int group = group_of(row, 1, 0), start = split < args.splits ? split * args.split_depth : args.k;
  multiply_block(Operand(args.a, 0, ivec2(args.k, 1), row, args.m),
                 Operand(args.b, group * args.b_strides.x, args.b_strides.zy, left, args.n), start,
                 start + min(args.split_depth, args.k - start), args.team);
  int member = THREAD % args.team, column = left + member;
  if (split >= args.splits || member >= 4 || column >= args.n) return;
  float sum = team_total(member, args.team);
  f32_at(args.result, (split * args.m + row) * args.n + column) = split == 0 ? sum + bias_of(group, column) : sum;
}
