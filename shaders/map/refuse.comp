#version 460
// One invocation per element of a mask of bad elements.
#include "common.glsl"

struct Arguments {
  address suspects, fault;
  int count;
};
PUSH_ARGUMENTS;

void main() {
  if (INVOCATION < args.count && load_u8(args.suspects, INVOCATION) != 0u) report_fault(args.fault, 0, 0);
}
