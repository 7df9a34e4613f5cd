#version 460
// A product of very few rows, whose time is that of reading b: a team takes the dot product for one element.
#include "common.glsl"
#include "gemm.glsl"
#include "team.glsl"

const int TEAM = 32;

void main() {
  int item = GROUP * (THREADS / TEAM) + THREAD / TEAM;
  int i = item % args.m, j = item / args.m % args.n, batch = item / args.m / args.n;
  bool present = batch < args.batches;
  float sum = 0;
  if (present) {
    int a = batch_offset(A, batch) + i * args.a_strides.x, b = batch_offset(B, batch) + j * args.b_strides.y;
    for (int k = THREAD % TEAM; k < args.k; k += TEAM) {
      sum += load_float(args.a, a + k * args.a_strides.y, DTYPE) * load_float(args.b, b + k * args.b_strides.x, DTYPE);
    }
  }
  sum = team_sum(sum, TEAM);
  if (present && THREAD % TEAM == 0) finish(batch, i, j, sum);
}
