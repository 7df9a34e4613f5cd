// The rotation of one pair of a row, which has 2 `pairs` elements. Its roundings are fixed, so that all shaders agree.
#include "functions.glsl"

void rotate_pair(address target, int target_row, address source, int source_row, int pair, int pairs, bool interleaved,
                 vec2 turn) {
  int first = interleaved ? 2 * pair : pair, second = first + (interleaved ? 1 : pairs);
  float a = read_f32(source, 2 * pairs * source_row + first), b = read_f32(source, 2 * pairs * source_row + second);
  precise vec2 turned = fma(vec2(a), turn, b * vec2(-turn.y, turn.x));
  f32_at(target, 2 * pairs * target_row + first) = turned.x;
  f32_at(target, 2 * pairs * target_row + second) = turned.y;
}
