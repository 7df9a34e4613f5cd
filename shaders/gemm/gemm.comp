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
  int start = split * args.split_depth;
  multiply_tile(A_OPERAND(batch, top), B_OPERAND(batch, left), start, start + min(args.split_depth, args.k - start));
  aim_at(split, batch);
  [[dont_unroll]] for (int i = 0; i < 4 * BLOCKS; i++) {
    deliver(top + row_of(i / 4) + i % 4, left + column_of(i / 4), take_sums(i));
  }
}
