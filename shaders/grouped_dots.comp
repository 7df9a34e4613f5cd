#version 460
// A grouped product with very few rows per group, as in decoding: a team takes the dot product for one element.
#include "common.glsl"
#include "grouped.glsl"
#include "team.glsl"

const int TEAM = 32;

void main() {
  int item = GROUP * (THREADS / TEAM) + THREAD / TEAM, row = item / args.n, column = item % args.n;
  bool present = row < args.m;
  int group = group_of(row, 1, 0), b = group * args.b_strides.x + column * args.b_strides.z;
  float sum = 0;
  for (int k = present ? THREAD % TEAM : args.k; k < args.k; k += TEAM) {
    sum += f32_at(args.a, row * args.k + k) * f32_at(args.b, b + k * args.b_strides.y);
  }
  sum = team_sum(sum, TEAM);
  if (present && THREAD % TEAM == 0) f32_at(args.result, item) = sum + bias_of(group, column);
}
