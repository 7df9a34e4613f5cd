#version 460
// Adds up the splits of one element, in order.
#include "common.glsl"
#include "gemm.glsl"

void main() {
  int count = args.batches * args.m * args.n;
  if (INVOCATION >= count) return;
  float sum = 0;
  for (int split = 0; split < args.splits; split++) sum += f32_at(args.partials, split * count + INVOCATION);
  finish(INVOCATION / args.n / args.m, INVOCATION / args.n % args.m, INVOCATION % args.n, sum);
}
