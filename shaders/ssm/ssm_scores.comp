#version 460
// Each chunk's left right^T, `raw` and `weighted`: with KEYS the scores and the mixing, from q and k; otherwise their
// gradients, the other way round, from dout and v.
#include "common.glsl"

struct Arguments {
  address weighted, raw, left, right, weights, skip;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"
#include "ssm_tiles.glsl"

float weigh(Chunk chunk, int row, int column, float score) {
  int token = row / RANK, source = column / RANK, place = place_of(chunk, token);
  if (row >= chunk.rows || source > token) return 0;
  if (source < token) {
    float inflow = weight_at(args.weights, place_of(chunk, source), INFLOW);
    return score * weight_at(args.weights, place, DECAYS + source) * inflow;
  }
  float skip = row == column && args.skip != 0 ? f32_at(args.skip, place % H) : 0;
  return score * weight_at(args.weights, place, CURRENT) + skip;
}

void main() {
  ivec2 corner;
  Chunk chunk = chunk_numbered(find_square(CHUNK_ROWS, CHUNK_ROWS, corner));
  int width = KEYS ? N : P;
  multiply(chunk_block(chunk, args.left, width), false, chunk_block(chunk, args.right, width), true, corner, false);
  if (args.raw != 0) store_sums(square_block(chunk, args.raw), corner);
  ivec2 own = corner + ivec2(TILE_ROW, TILE_COLUMN);
  [[unroll]] for (int i = 0; i < 4; i++) {
    [[unroll]] for (int j = 0; j < 4; j++) sums[i][j] = weigh(chunk, own.x + i, own.y + j, sums[i][j]);
  }
  store_sums(square_block(chunk, args.weighted), corner);
}
