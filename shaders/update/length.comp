#version 460
// One workgroup measures one piece, as src/core/cpu/float/length.c does.
#include "common.glsl"
#include "dtypes.glsl"
#include "functions.glsl"
#include "team.glsl"

struct Arguments {
  address lengths, reduced;
  int entries, piece, done; // earlier dispatches have measured `done` pieces
};
PUSH_ARGUMENTS;
#include "update/entries.glsl"

#define TWO_TO(power) uintBitsToFloat(uint(127 + (power)) << 23)

float sum_squares(oa_gpu_update_entry x, float scale) {
  int start = (GROUP - x.first_piece) * args.piece, count = min(args.piece, x.elements - start);
  float sum = 0;
  for (int i = THREAD; i < count; i += THREADS) {
    precise float scaled = load_float(x.value, start + i, x.dtype) * scale;
    sum += scaled * scaled;
  }
  return team_sum(sum, THREADS);
}

void main() {
  oa_gpu_update_entry x = owner_of_piece(GROUP, args.entries);
  float sum = sum_squares(x, 1);
  int power = sum < TWO_TO(-80) ? 88 : sum == INFINITY ? -80 : 0; // the same for the whole workgroup
  if (power != 0) sum = sum_squares(x, TWO_TO(power));
  if (THREAD != 0) return;
  f32_at(args.lengths, args.done + GROUP) = real_sqrt(sum) * TWO_TO(-power);
  if (args.reduced != 0) f32_at(args.reduced, args.done + GROUP) = real_sqrt(sum) * TWO_TO(-power - 32);
}
