#version 460
// The extreme of one window or, backward, the gradient of one element from all the windows that cover it.
#include "common.glsl"
#include "windows.glsl"

CONSTANT(0) bool BACKWARD = false;

struct Arguments {
  address result, source, indices;
  Windows windows;
  int results;
  float sign; // a minimum is the maximum of the negated elements
};
PUSH_ARGUMENTS;

ivec2 span() { return (args.windows.taps - 1) * args.windows.dilation + 1; }

void forward() {
  ivec3 at = locate(INVOCATION, args.windows.count);
  ivec2 corner = at.xy * args.windows.stride - args.windows.before;
  ivec2 dilation = args.windows.dilation, skipped = (max(-corner, 0) + dilation - 1) / dilation;
  ivec2 first = corner + skipped * dilation, end = min(corner + span(), args.windows.image);
  int winner = offset_of(at.z, first, args.windows.image);
  float best = -INFINITY;
  for (int i = first.x; i < end.x; i += dilation.x) {
    for (int j = first.y; j < end.y; j += dilation.y) {
      int offset = offset_of(at.z, ivec2(i, j), args.windows.image);
      float value = f32_at(args.source, offset) * args.sign;
      if (isnan(best) || !(value > best || isnan(value))) continue;
      best = value;
      winner = offset;
    }
  }
  f32_at(args.result, INVOCATION) = f32_at(args.source, winner);
  if (args.indices != 0) i32_at(args.indices, INVOCATION) = winner;
}

void backward() {
  ivec3 at = locate(INVOCATION, args.windows.image);
  ivec2 padded = at.xy + args.windows.before, stride = args.windows.stride;
  ivec2 first = max(padded - span() + stride, 0) / stride;
  ivec2 end = min(padded / stride + 1, args.windows.count);
  float sum = 0;
  for (int i = first.x; i < end.x; i++) {
    for (int j = first.y; j < end.y; j++) {
      int window = offset_of(at.z, ivec2(i, j), args.windows.count);
      if (i32_at(args.indices, window) == INVOCATION) sum += f32_at(args.source, window);
    }
  }
  f32_at(args.result, INVOCATION) = sum;
}

void main() {
  if (INVOCATION >= args.results) return;
  if (BACKWARD) {
    backward();
  } else {
    forward();
  }
}
