// The register-tiled product: sums[i, j] = the sum over d of a[i, d] b[d, j], for one square of the result.
// Each element of a serves a whole row of sums, and each of b a column, so both are loaded once and then shared:
//
//   who            keeps                              loads, for each d             for
//   a workgroup    SIDE by SIDE sums                  2 SIDE floats from memory     SIDE^2 multiply-adds
//   an invocation  QUADS by QUADS blocks of 4 by 4    2 QUADS vec4s, shared         16 QUADS^2 multiply-adds
//
// The workgroup is 16 by 16 invocations, which makes SIDE 64 QUADS. A QUADS of 2 doubles the arithmetic for each load,
// but takes 64 registers for sums and makes a quarter as many workgroups; the launcher chooses.
// The includer supplies DTYPE, and may define TERM to sum something other than products.
#ifndef TERM
#define TERM(a, b) ((a) * (b))
#endif

// How an operand's vec4 lies: along the depth or across it, and whether it can be loaded at once.
const int ALONG_DEPTH = OA_GPU_ALONG_DEPTH, ALIGNED = OA_GPU_ALIGNED;
CONSTANT(2) int A_LAYOUT = 0;
CONSTANT(3) int B_LAYOUT = 0;
CONSTANT(4) int QUADS = 1;

// A step has DEPTH terms, as DEPTH by SIDE floats are one vec4 of each operand for each invocation to fetch.
const int SIDE = OA_GPU_TILE_SIDE * QUADS, DEPTH = 16 / QUADS;
const int PITCH = SIDE / 4 + 1;           // the padding spreads transposing stores over the banks
shared vec4 tiles[2 * 2 * DEPTH * PITCH]; // [buffer, operand, depth, side]

// This invocation's vec4 in a step's tile: (place along the side, depth). Neighbouring invocations take vec4s that are
// neighbours in memory, whichever way the operand lies.
ivec2 place_in_tile(int how) {
  return (how & ALONG_DEPTH) != 0 ? ivec2(THREAD / (DEPTH / 4), THREAD % (DEPTH / 4) * 4)
                                  : ivec2(THREAD % (SIDE / 4) * 4, THREAD / (SIDE / 4));
}

// The tile covers [first, first + SIDE) of the operand's side, which ends at `end`. `strides` are (side, depth).
struct Operand {
  address base;
  int offset;
  ivec2 strides;
  int first, end;
};

// This invocation's vec4 of the step that starts at depth `k`. What lies outside is 0.
vec4 fetch(int how, Operand operand, int k, int stop) {
  ivec2 at = place_in_tile(how) + ivec2(operand.first, k), strides = operand.strides, limits = ivec2(operand.end, stop);
  int offset = operand.offset + at.x * strides.x + at.y * strides.y;
  if ((how & ALIGNED) != 0) return at.x < limits.x && at.y < limits.y ? vec4_at(operand.base, offset) : vec4(0);
  ivec2 step = ivec2(int((how & ALONG_DEPTH) == 0), int((how & ALONG_DEPTH) != 0));
  vec4 values;
  [[unroll]] for (int i = 0; i < 4; i++) {
    bool inside = all(lessThan(at + i * step, limits));
    values[i] = inside ? load_float(operand.base, offset + i * (step.x * strides.x + step.y * strides.y), DTYPE) : 0;
  }
  return values;
}

// In shared memory a vec4 always lies along the side, so one that was fetched along the depth is transposed here.
void share(int how, int tile, vec4 values) {
  ivec2 place = place_in_tile(how);
  int first = (tile * DEPTH + place.y) * PITCH + place.x / 4;
  if ((how & ALONG_DEPTH) == 0) {
    tiles[first] = values;
  } else {
    [[unroll]] for (int i = 0; i < 4; i++) tiles[first + i * PITCH][place.x % 4] = values[i];
  }
}

// 32 neighbouring invocations cover 4 by 8 blocks, which makes their shared loads few and free of conflicts.
#define BLOCK_X (THREAD % 8 + THREAD / 32 % 2 * 8)
#define BLOCK_Y (THREAD / 8 % 4 + THREAD / 64 * 4)

// sums[i * QUADS + q] is four columns of the square, from column_of(q) on, in row row_of(i). An invocation's
// blocks lie 64 apart, so that neighbouring invocations read neighbouring vec4s.
vec4 sums[4 * QUADS * QUADS];
int row_of(int i) { return i / 4 * 64 + 4 * BLOCK_Y + i % 4; }
int column_of(int q) { return 64 * q + 4 * BLOCK_X; }

// Sums over depths [start, stop). The whole workgroup calls this, once.
// Each step shares what was fetched, starts the next step's fetches so that they arrive during the arithmetic, and adds
// DEPTH outer products of a column of a and a row of b. Steps alternate between two buffers, and so need one barrier:
// nobody writes a buffer again before all have passed the next step's barrier, and so have finished reading it.
void multiply_tile(Operand left, Operand right, int start, int stop) {
  [[unroll]] for (int i = 0; i < 4 * QUADS * QUADS; i++) sums[i] = vec4(0);
  vec4 next_a = fetch(A_LAYOUT, left, start, stop), next_b = fetch(B_LAYOUT, right, start, stop);
  for (int k = start, tile = 0; k < stop; k += DEPTH, tile ^= 2) {
    share(A_LAYOUT, tile, next_a);
    share(B_LAYOUT, tile + 1, next_b);
    barrier();
    next_a = fetch(A_LAYOUT, left, k + DEPTH, stop);
    next_b = fetch(B_LAYOUT, right, k + DEPTH, stop);
    [[unroll]] for (int d = 0; d < DEPTH; d++) {
      vec4 b[QUADS];
      [[unroll]] for (int q = 0; q < QUADS; q++) b[q] = tiles[((tile + 1) * DEPTH + d) * PITCH + 16 * q + BLOCK_X];
      [[unroll]] for (int p = 0; p < QUADS; p++) {
        vec4 a = tiles[(tile * DEPTH + d) * PITCH + 16 * p + BLOCK_Y];
        [[unroll]] for (int i = 0; i < 4; i++) {
          [[unroll]] for (int q = 0; q < QUADS; q++) sums[(4 * p + i) * QUADS + q] += TERM(a[i], b[q]);
        }
      }
    }
  }
}
