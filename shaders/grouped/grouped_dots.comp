#version 460
// A grouped product with very few rows per group, as in decoding: a team takes one split of one dot product.
#include "common.glsl"
#include "grouped.glsl"
#include "team.glsl"

const int TEAM = OA_GPU_DOT_TEAM;

void main() {
  int item = GROUP * (THREADS / TEAM) + THREAD / TEAM, column = item % args.n;
  int row = item / args.n % args.m, split = item / args.n / args.m;
  bool present = split < args.splits;
  int group = group_of(row, 1, 0), b = group * args.b_strides.x + column * args.b_strides.z;
  float sum = 0;
  int start = present ? split * args.split_depth : args.k, stop = start + min(args.split_depth, args.k - start);
  for (int k = start + THREAD % TEAM; k < stop; k += TEAM) {
    sum += f32_at(args.a, row * args.k + k) * f32_at(args.b, b + k * args.b_strides.y);
  }
  sum = team_sum(sum, TEAM);
  if (present && THREAD % TEAM == 0) f32_at(args.result, item) = split == 0 ? sum + bias_of(group, column) : sum;
}
