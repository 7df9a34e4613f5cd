#version 460
// One invocation decodes a quarter of a block.
#include "common.glsl"
#include "quantized.glsl"

struct Arguments {
  address result, blocks;
  int quarters;
};
PUSH_ARGUMENTS;

void main() {
  if (INVOCATION >= args.quarters) return;
  Quarter codes = load_quarter(args.blocks, INVOCATION);
  vec4_at(args.result, first_element_of(INVOCATION)) = codes.scale * codes.low;
  vec4_at(args.result, first_element_of(INVOCATION) + HALF) = codes.scale * codes.high;
}
