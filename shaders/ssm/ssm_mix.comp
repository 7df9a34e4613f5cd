#version 460
// Each chunk's result = mixing mixed + factors * (probe state), which is the output or one of three gradients:
//
//   result  REVERSE  KEYS  mixing     mixed  factors  probe  state
//   out     no       no    mixing     v      READ     q      state^T
//   dv      yes      no    mixing^T   dout   WRITE    k      dstate^T
//   dq      no       yes   dscores    k      READ     dout   state
//   dk      yes      yes   dscores^T  q      WRITE    v      dstate
//
// With KEYS, `dfactors` [B, L, H, RANK, squares across N] gets the factors' gradients, in parts; `own` is q or k.
#include "common.glsl"
#include "team.glsl"

struct Arguments {
  address result, dfactors, mixing, mixed, probe, states, weights, own;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"
#include "ssm_tiles.glsl"

void read_state(Chunk chunk, ivec2 corner) {
  Block probe = chunk_block(chunk, args.probe, KEYS ? P : N);
  multiply(probe, false, state_block(chunk.number, args.states), !KEYS, corner, false);
  [[unroll]] for (int i = 0; i < 4; i++) {
    int row = corner.x + TILE_ROW + i;
    if (KEYS) {
      float part = team_sum(dot(sums[i], load_four(chunk_block(chunk, args.own, N), row, corner.y + TILE_COLUMN)), 8);
      int slot = row_of(chunk, row) * divide_up(N, SIDE) + corner.y / SIDE;
      if (row < chunk.rows && TILE_COLUMN == 0) f32_at(args.dfactors, slot) = part;
    }
    if (row < chunk.rows) sums[i] *= weight_at(args.weights, place_of(chunk, row / RANK), REVERSE ? WRITE : READ);
  }
}

void main() {
  ivec2 corner;
  int width = KEYS ? N : P;
  Chunk chunk = chunk_numbered(find_square(CHUNK_ROWS, width, corner));
  if (args.states != 0) read_state(chunk, corner);
  multiply(square_block(chunk, args.mixing), REVERSE, chunk_block(chunk, args.mixed, width), false, corner, !REVERSE);
  store_sums(chunk_block(chunk, args.result, width), corner);
}
