#version 460
// A workgroup finds the best of a tile of codes for a tile of points. The distances never leave its registers.
#include "common.glsl"
#include "dtypes.glsl"

const int DTYPE = OA_F32;
#define TERM(a, b) (((a) - (b)) * ((a) - (b)))

#include "gemm_tiles.glsl"
#include "nearest.glsl"
#include "team.glsl"

// The bits of THREAD that make up BLOCK_X.
const int COLUMN_BITS[] = {1, 2, 4, 32};

void main() {
  int tile = GROUP % args.tiles, left = tile * SIDE, top = GROUP / args.tiles * SIDE;
  ivec2 strides = ivec2(args.width, 1);
  multiply_tile(Operand(args.points, 0, strides, top, args.count),
                Operand(args.codes, 0, strides, left, args.code_count), 0, args.width);
  [[unroll]] for (int i = 0; i < 4 * QUADS; i++) {
    Match best = NO_MATCH;
    [[unroll]] for (int c = 0; c < 4 * QUADS; c++) {
      int code = left + column_of(c / 4) + c % 4;
      float squared = sums[4 * (i / 4 * QUADS + c / 4) + i % 4][c % 4];
      if (code < args.code_count) best = nearer(best, Match(squared, code));
    }
    [[unroll]] for (int bit = 0; bit < (LANES > 8 ? 4 : 3); bit++) {
      best = nearer(best, Match(exchange(best.squared, COLUMN_BITS[bit]), exchange(best.code, COLUMN_BITS[bit])));
    }
    int point = top + row_of(i / 4 * QUADS) + i % 4;
    if (BLOCK_X == 0 && point < args.count) {
      f32_at(args.distances, tile * args.count + point) = best.squared;
      i32_at(args.candidates, tile * args.count + point) = best.code;
    }
  }
}
