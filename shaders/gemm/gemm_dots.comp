#version 460
// A product of very few rows, whose time is that of reading b. A tile would be nearly empty, so a team takes one split
// of one dot product instead. Its members take every TEAM-th term, which makes their loads neighbours, and then add up.
// Teams count through [splits, batches, n, m], so that those which read one column of b run together.
#include "common.glsl"
#include "gemm.glsl"
#include "team.glsl"

const int TEAM = OA_GPU_DOT_TEAM;

void main() {
  int item = GROUP * (THREADS / TEAM) + THREAD / TEAM;
  int i = item % args.m, j = item / args.m % args.n, plane = item / args.m / args.n;
  int batch = plane % args.batches, split = plane / args.batches;
  bool present = split < args.splits;
  float sum = 0;
  if (present) {
    int a = batch_offset(a_strides, batch) + i * args.a_strides.x;
    int b = batch_offset(b_strides, batch) + j * args.b_strides.y;
    int start = split * args.split_depth, stop = start + min(args.split_depth, args.k - start);
    for (int k = start + THREAD % TEAM; k < stop; k += TEAM) {
      sum += load_float(args.a, a + k * args.a_strides.y, DTYPE) * load_float(args.b, b + k * args.b_strides.x, DTYPE);
    }
  }
  sum = team_sum(sum, TEAM);
  if (!present || THREAD % TEAM != 0) return;
  if (args.splits > 1) {
    f32_at(args.partials, (plane * args.m + i) * args.n + j) = sum;
  } else {
    finish(batch, i, j, sum);
  }
}
