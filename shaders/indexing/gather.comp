#version 460
// One invocation per element of the result.
#include "common.glsl"
#include "dtypes.glsl"
#include "indexing.glsl"

void main() {
  ivec3 at = place_of_invocation();
  if (at.x >= args.outer) return;
  bool integer = args.dtype >= OA_I32;
  int index = index_at(at);
  int word = is_usable(index) ? load_word(args.source, named_by(at, index), args.dtype, integer) : 0;
  store_word(args.result, INVOCATION, args.dtype, integer, word);
}
