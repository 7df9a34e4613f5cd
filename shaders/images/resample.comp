#version 460
// One element of a sparse matrix's product with the middle axis of [outer, sources, inner].
#include "common.glsl"
#include "windows.glsl"

struct Arguments {
  address result, x, spans, weights;
  int results, sources, count, inner;
};
PUSH_ARGUMENTS;

void main() {
  if (INVOCATION >= args.results) return;
  ivec3 at = locate(INVOCATION, ivec2(args.count, args.inner));
  int first = offset_of(at.z, ivec2(i32_at(args.spans, 3 * at.x), at.y), ivec2(args.sources, args.inner));
  int taps = i32_at(args.spans, 3 * at.x + 1), first_weight = i32_at(args.spans, 3 * at.x + 2);
  float sum = 0;
  for (int t = 0; t < taps; t++) sum += f32_at(args.weights, first_weight + t) * f32_at(args.x, first + t * args.inner);
  f32_at(args.result, INVOCATION) = sum;
}
