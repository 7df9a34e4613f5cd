// The two products of attention's tiles, `dot_rows` and `add_weighted`. The whole workgroup must call them together.

// In f32 a product goes in steps of DEPTH terms, as DEPTH by SIDE floats are one vec4 for each invocation to load.
// Steps alternate between two buffers, and so need one barrier each. A row of shared memory has one vec4 of padding,
// which spreads transposing stores over the banks.
const int DEPTH = 16, PITCH = SIDE / 4 + 1, STEP = DEPTH * PITCH;
const int WEIGHTS = 2 * STEP; // where a tile [other position, own position] starts, after two steps [term, side]
shared uvec4 cells[WEIGHTS + SIDE * PITCH];
#define cell_at(i) uintBitsToFloat(cells[i])

void add_term(inout mat4 sums, int own_row, int other_row, bool skips_hidden) {
  vec4 a = cell_at(own_row + Y), b = cell_at(other_row + X);
  [[unroll]] for (int i = 0; i < 4; i++) {
    sums[i] = fma(vec4(a[i]), mix(b, vec4(0), bvec4(skips_hidden && is_marked(a[i]))), sums[i]);
  }
}

#ifdef TENSOR_CORES
#include "tensor_layers/attention_products.glsl"
const bool ROUNDS = true;
#else
const bool ROUNDS = false;

// A tile of own other^T: [i][j] is the dot product of own row first_own + 4 Y + i and other row first_other + 4 X + j.
// Each step puts DEPTH columns of both in shared memory, transposed, so that one vec4 holds a term of four rows. The
// next step's loads are on their way while this one is multiplied.
mat4 dot_rows(Rows own, int first_own, Rows other, int first_other) {
  mat4 sums = mat4(0);
  int row = member / 4, depth = member % 4 * 4;
  vec4 next_own = load_four(own, first_own + row, depth), next_other = load_four(other, first_other + row, depth);
  barrier();
  for (int column = 0, start = 0; column < own.width; column += DEPTH, start = 2 * STEP - start) {
    [[unroll]] for (int i = 0; i < 4; i++) {
      cells[start + (depth + i) * PITCH + row / 4][row % 4] = floatBitsToUint(next_own[i] * own.factor);
      cells[start + STEP + (depth + i) * PITCH + row / 4][row % 4] = floatBitsToUint(next_other[i] * other.factor);
    }
    barrier();
    next_own = load_four(own, first_own + row, column + DEPTH + depth);
    next_other = load_four(other, first_other + row, column + DEPTH + depth);
    [[unroll]] for (int d = 0; d < STEP; d += PITCH) add_term(sums, start + d, start + STEP + d, false);
  }
  return sums;
}
#endif

// sums += tile other, for the workgroup's whole tile of weights [own, other] and SIDE columns of the other rows. An
// invocation needs whole rows of the tile, so that goes through shared memory.
void add_exactly(inout mat4 sums, mat4 tile, Rows other, int first_other, int first_column) {
  int row = member / 16, column = first_column + member % 16 * 4;
  vec4 next = load_four(other, first_other + row, column);
  barrier();
  [[unroll]] for (int j = 0; j < 4; j++) {
    cells[WEIGHTS + (4 * X + j) * PITCH + Y] = floatBitsToUint(vec4(tile[0][j], tile[1][j], tile[2][j], tile[3][j]));
  }
  int stop = min(SIDE, other.count - first_other);
  for (int term = 0, start = 0; term < stop; term += DEPTH, start = STEP - start) {
    cells[start + row * PITCH + member % 16] = floatBitsToUint(next * other.factor);
    barrier();
    if (term + DEPTH < stop) next = load_four(other, first_other + term + DEPTH + row, column);
    int weights = WEIGHTS + term * PITCH;
    if (pass == 0 && !ROUNDS) {
      [[unroll]] for (int d = 0; d < STEP; d += PITCH) add_term(sums, weights + d, start + d, false);
    } else { // rolled, to compile quickly; by twos, to stay within the launcher's bound on iterations
      [[dont_unroll]] for (int d = 0; d < STEP; d += 2 * PITCH) {
        add_term(sums, weights + d, start + d, true);
        add_term(sums, weights + d + PITCH, start + d + PITCH, true);
      }
    }
  }
}

// The same, on tensor cores where the shader has them and hidden pairs need no care.
void add_weighted(inout mat4 sums, mat4 tile, Rows other, int first_other, int first_column) {
  if (pass > 0 || !ROUNDS) add_exactly(sums, tile, other, first_other, first_column);
#ifdef TENSOR_CORES
  forget(first_other + 3);
  if (pass == 0) sums += weigh_rounded(tile, other, first_other, first_column);
#endif
}
