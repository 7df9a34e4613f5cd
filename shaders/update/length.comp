#version 460
// One workgroup measures one piece, as src/core/cpu/float/length.c does.
#include "common.glsl"
#include "dtypes.glsl"
#include "functions.glsl"
#include "team.glsl"

CONSTANT(0) int DTYPE = OA_F32;

struct Arguments {
  address lengths, reduced, x;
  int elements, piece;
};
PUSH_ARGUMENTS;

#define TWO_TO(power) uintBitsToFloat(uint(127 + (power)) << 23)

float sum_squares(float scale) {
  int start = GROUP * args.piece, count = min(args.piece, args.elements - start);
  float sum = 0;
  for (int i = THREAD; i < count; i += THREADS) {
    precise float scaled = load_float(args.x, start + i, DTYPE) * scale;
    sum += scaled * scaled;
  }
  return team_sum(sum, THREADS);
}

void main() {
  float sum = sum_squares(1);
  int power = sum < TWO_TO(-80) ? 88 : sum == INFINITY ? -80 : 0; // the same for the whole workgroup
  if (power != 0) sum = sum_squares(TWO_TO(power));
  if (THREAD != 0) return;
  f32_at(args.lengths, GROUP) = real_sqrt(sum) * TWO_TO(-power);
  if (args.reduced != 0) f32_at(args.reduced, GROUP) = real_sqrt(sum) * TWO_TO(-power - 32);
}
