#version 460
// Adds up the splits of one element, in order.
#include "common.glsl"
#include "gemm.glsl"

const int AT_ONCE = 8; // loads that are under way together

void main() {
  int count = args.batches * args.m * args.n;
  if (INVOCATION >= count) return;
  float sum = 0;
  for (int first = 0; first < args.splits; first += AT_ONCE) {
    [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
      float partial = read_f32(args.partials, min(first + i, args.splits - 1) * count + INVOCATION);
      sum += first + i < args.splits ? partial : 0;
    }
  }
  aim_at(0, INVOCATION / args.n / args.m);
  finish(INVOCATION / args.n % args.m, INVOCATION % args.n, sum);
}
