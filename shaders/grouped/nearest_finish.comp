#version 460
// One invocation picks the best of a point's candidates.
#include "common.glsl"
#include "nearest.glsl"
#include "shrink.glsl"

// For a point whose every distance has overflowed.
Match nearest_from_afar() {
  Match best = NO_MATCH;
  for (int code = 0; code < args.code_count; code++) {
    float squared = 0;
    for (int i = 0; i < args.width; i++) {
      precise float difference =
          shrunk(read_f32(args.points, INVOCATION * args.width + i)) -
          shrunk(read_f32(args.codes, code * args.width + i));
      squared += difference * difference;
    }
    best = nearer(best, Match(squared, code));
  }
  return best;
}

void main() {
  if (INVOCATION >= args.count) return;
  Match best = NO_MATCH;
  for (int tile = 0; tile < args.tiles; tile++) {
    int at = tile * args.count + INVOCATION;
    best = nearer(best, Match(read_f32(args.distances, at), read_i32(args.candidates, at)));
  }
  i32_at(args.result, INVOCATION) = (best.squared < INFINITY ? best : nearest_from_afar()).code;
}
