#version 460
// The state before each chunk, from v and k; in REVERSE, the gradient of the one after each, from dout and q.
// A workgroup takes one square of one head's state across a range of chunks.
#include "common.glsl"

struct Arguments {
  address states, final, values, keys, weights, initial, last_value, last_key, previous;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"
#include "ssm_tiles.glsl"

int chunk_at(int item, int step) { return item * CHUNKS + (REVERSE ? CHUNKS - 1 - step : step); }

// The initial state, with the second share of the last token before it.
void resume(int item, ivec2 corner) {
  Block values = dense_block(args.last_value, item * RANK * P, RANK, P, P);
  values.factors = element(args.previous, chunk_numbered(item * CHUNKS).first_place, 4);
  load_sums(state_block(item, args.initial), corner);
  multiply(values, true, dense_block(args.last_key, item * RANK * N, RANK, N, N), false, corner, false);
}

void main() {
  ivec2 corner;
  int item = find_square(P, N, corner);
  Block first = state_block(chunk_at(item, FIRST_STEP), args.states);
  if (FIRST_STEP > 0) {
    load_sums(first, corner);
  } else {
    if (args.initial != 0) resume(item, corner);
    store_sums(first, corner);
  }
  for (int step = FIRST_STEP; step < END_STEP; step++) {
    Chunk chunk = chunk_numbered(chunk_at(item, step));
    float decay = weight_at(args.weights, place_of(chunk, chunk.tokens - 1), READ);
    [[unroll]] for (int i = 0; i < 4; i++) sums[i] *= decay;
    Block values = chunk_block(chunk, args.values, P);
    values.factors = element(args.weights, chunk.first_place * (DECAYS + CHUNK_TOKENS) + (REVERSE ? READ : WRITE), 4);
    values.factor_stride = H * (DECAYS + CHUNK_TOKENS);
    multiply(values, true, chunk_block(chunk, args.keys, N), false, corner, false);
    bool last = step + 1 == CHUNKS;
    store_sums(state_block(last ? item : chunk_at(item, step + 1), last ? args.final : args.states), corner);
  }
}
