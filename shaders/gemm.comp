#version 460
// The register-tiled product. A workgroup of 16 by 16 invocations computes a square of SIDE; each invocation keeps
// QUADS by QUADS blocks of 4 by 4 sums. A step brings one vec4 of each operand per invocation into shared memory, and
// the next step's are on their way while this one is multiplied.
#include "common.glsl"
#include "gemm.glsl"

// How an operand's vec4 lies: along the depth or across it, and whether it can be loaded at once.
const int ALONG_DEPTH = 1, ALIGNED = 2;
CONSTANT(2) int A_LAYOUT = 0;
CONSTANT(3) int B_LAYOUT = 0;
CONSTANT(4) int QUADS = 1;

const int SIDE = 64 * QUADS, DEPTH = 16 / QUADS;
const int PITCH = SIDE / 4 + 1; // the padding spreads transposing stores over the banks
shared vec4 tiles[2 * 2 * DEPTH * PITCH]; // [buffer, operand, depth, side]

// This invocation's vec4 in a step's tile: (place along the side, depth).
ivec2 place_in_tile(int how) {
  return (how & ALONG_DEPTH) != 0 ? ivec2(THREAD / (DEPTH / 4), THREAD % (DEPTH / 4) * 4) : ivec2(THREAD % (SIDE / 4) * 4, THREAD / (SIDE / 4));
}

// `at`, `strides` and `limits` are (side, depth). What lies outside is 0.
vec4 fetch(int how, address base, int offset, ivec2 at, ivec2 strides, ivec2 limits) {
  offset += at.x * strides.x + at.y * strides.y;
  if ((how & ALIGNED) != 0) return at.x < limits.x && at.y < limits.y ? vec4_at(base, offset) : vec4(0);
  ivec2 step = (how & ALONG_DEPTH) != 0 ? ivec2(0, 1) : ivec2(1, 0);
  vec4 values;
  [[unroll]] for (int i = 0; i < 4; i++) {
    bool inside = all(lessThan(at + i * step, limits));
    values[i] = inside ? load_float(base, offset + i * (step.x * strides.x + step.y * strides.y), DTYPE) : 0;
  }
  return values;
}

void share(int how, int tile, vec4 values) {
  ivec2 place = place_in_tile(how);
  int first = (tile * DEPTH + place.y) * PITCH + place.x / 4;
  if ((how & ALONG_DEPTH) == 0) {
    tiles[first] = values;
  } else {
    [[unroll]] for (int i = 0; i < 4; i++) tiles[first + i * PITCH][place.x % 4] = values[i];
  }
}

void main() {
  int across = divide_up(args.n, SIDE), down = divide_up(args.m, SIDE);
  int left = GROUP % across * SIDE, top = GROUP / across % down * SIDE;
  int batch = GROUP / across / down % args.batches, split = GROUP / across / down / args.batches;
  int start = split * args.split_depth, stop = min(start + args.split_depth, args.k);
  int a_offset = batch_offset(A, batch), b_offset = batch_offset(B, batch);
  ivec2 a_at = place_in_tile(A_LAYOUT) + ivec2(top, start), b_at = place_in_tile(B_LAYOUT) + ivec2(left, start);
  // 32 neighbouring invocations cover 4 by 8 blocks, which makes their shared loads few and free of conflicts.
  int x = THREAD % 8 + THREAD / 32 % 2 * 8, y = THREAD / 8 % 4 + THREAD / 64 * 4;

  vec4 sums[4 * QUADS * QUADS];
  [[unroll]] for (int i = 0; i < 4 * QUADS * QUADS; i++) sums[i] = vec4(0);
  vec4 next_a = fetch(A_LAYOUT, args.a, a_offset, a_at, args.a_strides, ivec2(args.m, stop));
  vec4 next_b = fetch(B_LAYOUT, args.b, b_offset, b_at, args.b_strides.yx, ivec2(args.n, stop));
  for (int k = start, tile = 0; k < stop; k += DEPTH, tile ^= 2) {
    share(A_LAYOUT, tile, next_a);
    share(B_LAYOUT, tile + 1, next_b);
    barrier();
    a_at.y += DEPTH;
    b_at.y += DEPTH;
    next_a = fetch(A_LAYOUT, args.a, a_offset, a_at, args.a_strides, ivec2(args.m, stop));
    next_b = fetch(B_LAYOUT, args.b, b_offset, b_at, args.b_strides.yx, ivec2(args.n, stop));
    [[unroll]] for (int d = 0; d < DEPTH; d++) {
      vec4 b[QUADS];
      [[unroll]] for (int q = 0; q < QUADS; q++) b[q] = tiles[((tile + 1) * DEPTH + d) * PITCH + 16 * q + x];
      [[unroll]] for (int p = 0; p < QUADS; p++) {
        vec4 a = tiles[(tile * DEPTH + d) * PITCH + 16 * p + y];
        [[unroll]] for (int i = 0; i < 4; i++) {
          [[unroll]] for (int q = 0; q < QUADS; q++) sums[(4 * p + i) * QUADS + q] += a[i] * b[q];
        }
      }
    }
  }
  [[unroll]] for (int i = 0; i < 4 * QUADS; i++) {
    [[unroll]] for (int q = 0; q < QUADS; q++) deliver(split, batch, top + i / 4 * 64 + 4 * y + i % 4, left + 64 * q + 4 * x, sums[i * QUADS + q]);
  }
}
