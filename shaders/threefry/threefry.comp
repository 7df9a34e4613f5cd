#version 460
// One invocation mixes one pair of words.
#include "common.glsl"
#include "core/kernels/threefry.h"

struct Arguments {
  address result, keys, counters;
  int count;
};
PUSH_ARGUMENTS;

void main() {
  if (INVOCATION >= args.count) return;
  const int rotations[] = {OA_THREEFRY_ROTATIONS};
  uvec2 given = pair_at(args.keys, 2 * INVOCATION), x = pair_at(args.counters, 2 * INVOCATION) + given;
  uvec3 key = uvec3(given, given.x ^ given.y ^ OA_THREEFRY_PARITY);
  [[unroll]] for (int done = 0; done < OA_THREEFRY_ROUNDS; done++) {
    int rotation = rotations[done % rotations.length()], injection = (done + 1) / 4;
    x.x += x.y;
    x.y = (x.y << rotation | x.y >> (32 - rotation)) ^ x.x;
    if (done % 4 == 3) x += uvec2(key[injection % 3], key[(injection + 1) % 3] + injection);
  }
  i32_at(args.result, 2 * INVOCATION) = int(x.x);
  i32_at(args.result, 2 * INVOCATION + 1) = int(x.y);
}
