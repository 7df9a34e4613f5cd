#version 460
// A workgroup computes one tile of one product, over one split of the depth. Workgroups count through
// [splits, batches, tiles down, tiles across], so that neighbours read the same rows of a.
#include "common.glsl"
#include "gemm.glsl"
#include "gemm_tiles.glsl"

void main() {
  int across = divide_up(args.n, SIDE), down = divide_up(args.m, SIDE);
  int left = GROUP % across * SIDE, top = GROUP / across % down * SIDE;
  int batch = GROUP / across / down % args.batches, split = GROUP / across / down / args.batches;
  int start = split * args.split_depth, stop = min(start + args.split_depth, args.k);
  multiply_tile(Operand(args.a, batch_offset(a_strides, batch), args.a_strides, top, args.m),
                Operand(args.b, batch_offset(b_strides, batch), args.b_strides.yx, left, args.n), start, stop);
  [[unroll]] for (int i = 0; i < 4 * QUADS; i++) {
    [[unroll]] for (int q = 0; q < QUADS; q++) {
      deliver(split, batch, top + row_of(i), left + column_of(q), sums[i * QUADS + q]);
    }
  }
}
