// What the state-space shaders share. They follow src/core/cpu/float/ssm.h, with every chunk at once.
// Include it after PUSH_ARGUMENTS: the sizes, in the letters of src/core/kernels/ssm.h, arrive in the table.
#include "functions.glsl"
#include "core/kernels/ssm_functions.h"

TABLE_OF(oa_gpu_ssm_table);
int B = table.batch, L = table.tokens, H = table.heads, G = table.groups, RANK = table.rank;
int P = table.head_size, N = table.state_size, A = table.angles;
int CHUNK_TOKENS = table.chunk_tokens, CHUNKS = table.chunks, CHUNK_ROWS = CHUNK_TOKENS * RANK;

// What one dispatch does. As constants, these would multiply the pipelines and save next to nothing.
bool REVERSE = table.reverse != 0, KEYS = table.keys != 0;
int FIRST_STEP = table.first_step, END_STEP = table.end_step;

// A "place" is an index into [B, L, H]; the next token of the same head is H places on.
struct Chunk {
  int number; // in [B, H, CHUNKS]
  int start, tokens, rows, first_place;
};

Chunk chunk_numbered(int number) {
  int start = number % CHUNKS * CHUNK_TOKENS, tokens = min(CHUNK_TOKENS, L - start), item = number / CHUNKS;
  return Chunk(number, start, tokens, tokens * RANK, (item / H * L + start) * H + item % H);
}

int place_of(Chunk chunk, int token) { return chunk.first_place + token * H; }

// The row of [B, L, H, RANK] that holds a row of the chunk.
int row_of(Chunk chunk, int row) { return place_of(chunk, row / RANK) * RANK + row % RANK; }

// ssm_weights.comp leaves these for each place; DECAYS + s is the decay from an earlier token `s` of its chunk.
const int READ = 0, CARRY = 1, INFLOW = 2, WRITE = 3, CURRENT = 4, DECAYS = OA_GPU_SSM_WEIGHTS;
#define weight_at(weights, place, field) f32_at(weights, (place) * (DECAYS + CHUNK_TOKENS) + (field))

mat2 rotation_by(float theta) {
  float cosine = wrapped_cos(theta), sine = wrapped_sin(theta);
  return mat2(cosine, sine, -sine, cosine);
}
