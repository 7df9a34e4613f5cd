#version 460
// The gradients of adt, the two weights and the skip. A workgroup takes a chunk, and an invocation one of its tokens.
// A decay lies on every path from before its token to that token or a later one, so its gradient sums those paths.
#include "common.glsl"
#include "team.glsl"

struct Arguments {
  address dadt, dcurrent, dprevious, dskip, weights, scores, dmixing, states, dstates, dreads, dwrites;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

const int MOST_TOKENS = OA_SSM_CHUNK_ROWS, SIDE = OA_GPU_SSM_SIDE;
shared float from_state[MOST_TOKENS]; // the path from the state before the chunk to a token
shared float from_token[MOST_TOKENS][MOST_TOKENS + 1]; // [t, s]: the paths from s to t and beyond

// The path from the state before the chunk to the one after it.
float across(Chunk chunk) {
  float sum = 0;
  for (int i = THREAD; args.states != 0 && i < P * N; i += THREADS) {
    sum += f32_at(args.states, chunk.number * P * N + i) * f32_at(args.dstates, chunk.number * P * N + i);
  }
  return team_sum(sum, THREADS) * weight_at(args.weights, place_of(chunk, chunk.tokens - 1), READ);
}

// Adds up what ssm_mix.comp left for a place.
float dfactor(address parts, int place) {
  int count = RANK * divide_up(N, SIDE);
  float sum = 0;
  for (int i = 0; args.states != 0 && i < count; i++) sum += f32_at(parts, place * count + i);
  return sum;
}

int square_at(Chunk chunk, int row, int column) { return (chunk.number * CHUNK_ROWS + row) * CHUNK_ROWS + column; }

// The gradient of the weight with which `token` takes from `source`.
float dweight(Chunk chunk, int token, int source) {
  float sum = 0;
  for (int pair = 0; pair < RANK * RANK; pair++) {
    int i = square_at(chunk, token * RANK + pair / RANK, source * RANK + pair % RANK);
    sum += f32_at(args.dmixing, i) * f32_at(args.scores, i);
  }
  return sum;
}

void differentiate_source(Chunk chunk, int source) {
  int place = place_of(chunk, source);
  float inflow = weight_at(args.weights, place, INFLOW);
  float dinflow = dfactor(args.dwrites, place) * weight_at(args.weights, place, CARRY);
  for (int token = chunk.tokens - 1; token > source; token--) {
    dinflow += dweight(chunk, token, source) * weight_at(args.weights, place_of(chunk, token), DECAYS + source);
    from_token[token][source] = dinflow * inflow;
  }
  from_state[source] = dfactor(args.dreads, place) * weight_at(args.weights, place, READ);
  f32_at(args.dcurrent, place) = dweight(chunk, source, source) + dinflow;
  if (chunk.start + source == 0) f32_at(args.dprevious, place) = 0;
  if (chunk.start + source + 1 < L) f32_at(args.dprevious, place + H) = dinflow;
  float trace = 0;
  for (int row = source * RANK; row < (source + 1) * RANK; row++) {
    trace += f32_at(args.dmixing, square_at(chunk, row, row));
  }
  if (args.dskip != 0) f32_at(args.dskip, place) = trace;
}

void main() {
  Chunk chunk = chunk_numbered(GROUP);
  float dadt = across(chunk);
  if (THREAD < chunk.tokens) differentiate_source(chunk, THREAD);
  barrier();
  if (THREAD >= chunk.tokens) return;
  for (int other = 0; other < chunk.tokens; other++) {
    dadt += other < THREAD ? from_token[THREAD][other] : from_state[other];
  }
  f32_at(args.dadt, place_of(chunk, THREAD)) = dadt;
}
