#version 460
// One invocation picks the best of a point's candidates.
#include "common.glsl"
#include "nearest.glsl"

void main() {
  if (INVOCATION >= args.count) return;
  Match best = NO_MATCH;
  for (int tile = 0; tile < args.tiles; tile++) {
    int at = tile * args.count + INVOCATION;
    best = nearer(best, Match(f32_at(args.distances, at), i32_at(args.candidates, at)));
  }
  i32_at(args.result, INVOCATION) = best.code;
}
