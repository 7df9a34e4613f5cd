#version 460
// A team computes one block of one product, over one split of the depth. Teams count through
// [splits, batches, blocks across, blocks down], so that those which read the same columns of b run together.
#include "common.glsl"
#include "gemm.glsl"
#include "gemm_dots.glsl"

void main() {
  uint item = uint(GROUP * (THREADS >> findLSB(args.team)) + (THREAD >> findLSB(args.team)));
  uint down = uint(divide_up(args.m, ROWS)), across = uint(divide_up(args.n, 4)), plane = item / down / across;
  int top = int(item % down) * ROWS, left = int(item / down % across) * 4;
  int batch = int(plane % uint(args.batches)), split = int(plane / uint(args.batches));
  int start = split < args.splits ? split * args.split_depth : args.k;
  multiply_block(A_OPERAND(batch, top), B_OPERAND(batch, left), start, start + min(args.split_depth, args.k - start),
                 args.team);
  if (split >= args.splits) return;
  aim_at(split, batch);
  [[dont_unroll]] for (int sum = THREAD & args.team - 1; sum < 4 * ROWS; sum += args.team) {
    deliver(top + sum / 4, left + sum % 4, team_total(sum, args.team));
  }
}
