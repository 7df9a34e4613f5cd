#version 460
// One invocation per element of the result.
#include "common.glsl"

struct Arguments {
  address result, rows, map, gate;
  int count, width, choices;
};
PUSH_ARGUMENTS;

void main() {
  if (INVOCATION >= args.count) return;
  int first = INVOCATION / args.width * args.choices, column = INVOCATION % args.width;
  float sum = 0;
  for (int slot = first; slot < first + args.choices; slot++) {
    float weight = args.gate != 0 ? f32_at(args.gate, slot) : 1;
    sum += weight * f32_at(args.rows, i32_at(args.map, slot) * args.width + column);
  }
  f32_at(args.result, INVOCATION) = sum;
}
