#version 460
// The product on tensor cores. A workgroup computes ROWS by COLUMNS sums over one split of the depth. Its subgroups
// form a grid, and each keeps its part as tiles of f32 sums. The operands pass through shared memory as f16, a step at
// a time and lying as they do in memory. The lines of both are aligned, but their sizes may be any.
//
// An operand that is not f16 is scaled by a power of two as it passes, so that small gradients keep their precision and
// large values do not overflow. The scale takes the largest finite element that the workgroup has met so far into
// [2^14, 2^15). When a step brings a larger one, the scale falls, the sums so far shrink with it, and the step is
// converted again. That is rare after the first steps, and it saves measuring the operands beforehand.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "common.glsl"
#include "gemm.glsl"
#include "operands.glsl"

// RoundingModeRTE, or a conversion may cut the digits off. Some devices have one mode for all widths.
spirv_execution_mode(capabilities = [4467], 4462, 16);
spirv_execution_mode(capabilities = [4467], 4462, 32);

CONSTANT(4) int ROWS = 128;
CONSTANT(5) int COLUMNS = 128;
CONSTANT(6) int TILE_M = 16;
CONSTANT(7) int TILE_N = 16;
CONSTANT(8) int TILE_K = 16;
CONSTANT(9) int INVOCATIONS = 256; // THREADS, in a form that may size arrays

const int DEPTH = 32; // of a step
const bool SCALES = DTYPE != OA_F16;
const int SUBGROUPS = INVOCATIONS / SUBGROUP;
const int GRID_COLUMNS = SUBGROUPS > 4 ? 4 : 2, GRID_ROWS = SUBGROUPS / GRID_COLUMNS;
// Rounded up for the sake of the constants' defaults alone.
const int TILES_DOWN = (ROWS / GRID_ROWS + TILE_M - 1) / TILE_M, TILES_ACROSS = COLUMNS / GRID_COLUMNS / TILE_N;

#define Sums coopmat<float, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
Sums sums[TILES_DOWN][TILES_ACROSS];

// Shared memory is in cells of eight halves. A line of an operand has one more, which spreads the lines over the banks.
const bool A_ALONG = (A_LAYOUT & ALONG_DEPTH) != 0, B_ALONG = (B_LAYOUT & ALONG_DEPTH) != 0;
const int A_PITCH = (A_ALONG ? DEPTH : ROWS) / 8 + 1, A_CELLS = (A_ALONG ? ROWS : DEPTH) * A_PITCH;
const int B_PITCH = (B_ALONG ? DEPTH : COLUMNS) / 8 + 1, B_CELLS = (B_ALONG ? COLUMNS : DEPTH) * B_PITCH;
// At the end, each subgroup's sums leave through it, a few tiles side by side at a time, in cells of four floats.
const int OUT_TILES = TILES_ACROSS > 1 && SUBGROUP > TILE_N ? 2 : 1;
const int OUT_WIDTH = OUT_TILES * TILE_N / 4, OUT_PITCH = OUT_WIDTH + 2, OUT_CELLS = SUBGROUPS * TILE_M * OUT_PITCH;
shared uvec4 cells[A_CELLS + B_CELLS > OUT_CELLS ? A_CELLS + B_CELLS : OUT_CELLS];

// The exponents of a's and b's largest elements, as floats store them. Steps take turns at two shared copies, so that
// none changes between a barrier and the next, while it is being read.
const int LEAST_EXPONENT = 16, SCALED_EXPONENT = 127 + 14; // the least is the one whose scale still fits a float
ivec2 exponents = ivec2(LEAST_EXPONENT);
shared int met_exponents[2][2];

float two_to(int power) { return intBitsToFloat(127 + power << 23); }

// An invocation fetches a few cells of a and then of b. One of f32 takes two loads.
const int A_FETCHES = ROWS * DEPTH / 8 / INVOCATIONS, FETCHES = A_FETCHES + COLUMNS * DEPTH / 8 / INVOCATIONS;
const int LOADS = ELEMENT_BYTES / 2, RUN = 8 / LOADS;
uvec4 fetched[FETCHES][LOADS];

int operand_of(int fetch) { return int(fetch >= A_FETCHES); }
int layout_of(int fetch) { return fetch < A_FETCHES ? A_LAYOUT : B_LAYOUT; }
int pitch_of(int fetch) { return fetch < A_FETCHES ? A_PITCH : B_PITCH; }

// (line, cell in it). Where lines are short, neighbours take lines 4 apart, which lie in different banks.
ivec2 cell_of(int fetch) {
  uint per_line = uint(pitch_of(fetch) - 1), line = uint(THREAD) / per_line;
  if (per_line == 4) line = line & ~7u | (line & 1u) << 2 | (line & 6u) >> 1;
  line += uint((fetch - operand_of(fetch) * A_FETCHES) * INVOCATIONS) / per_line;
  return ivec2(line, uint(THREAD) % per_line);
}

// (side, depth) of the first element of a load.
ivec2 place_of(int fetch, int load, int k) {
  ivec2 place = cell_of(fetch) * ivec2(1, 8) + ivec2(0, load * RUN);
  return (lies_along_depth(layout_of(fetch)) ? place : place.yx) + ivec2(0, k);
}

void fetch_step(Operand a, Operand b, int k, int stop) {
  [[unroll]] for (int i = 0; i < FETCHES * LOADS; i++) {
    int fetch = i / LOADS;
    ivec2 at = place_of(fetch, i % LOADS, k);
    fetched[fetch][i % LOADS] = read_word4(address_in(layout_of(fetch), fetch < A_FETCHES ? a : b, at, stop, RUN));
  }
}

// Clears what lies outside the operands. Beyond a side's end, a run may hold anything, which must not set the scale.
void trim_step(Operand a, Operand b, int k, int stop) {
  [[unroll]] for (int i = 0; i < FETCHES * LOADS; i++) {
    int fetch = i / LOADS;
    ivec2 room = ivec2(fetch < A_FETCHES ? a.end - a.first : b.end - b.first, stop) - place_of(fetch, i % LOADS, k);
    int kept = lies_along_depth(layout_of(fetch)) ? room.y : room.y > 0 ? room.x : 0, halves = min(kept, RUN) * LOADS;
    [[unroll]] for (int word = 0; word < 4; word++) {
      fetched[fetch][i % LOADS][word] &= halves > 2 * word + 1 ? ~0u : halves > 2 * word ? 0xffffu : 0u;
    }
  }
}

// Elements 2 i and 2 i + 1 of a fetched cell that is not f16.
vec2 pair_of(int fetch, int i) {
  if (DTYPE == OA_BF16) return uintBitsToFloat(uvec2(fetched[fetch][0][i] << 16, fetched[fetch][0][i] & 0xffff0000u));
  uvec4 bits = fetched[fetch][i / 2 % LOADS];
  return uintBitsToFloat(i % 2 == 0 ? bits.xy : bits.zw);
}

void share_step() {
  [[unroll]] for (int fetch = 0; fetch < FETCHES; fetch++) {
    uvec4 words = fetched[fetch][0];
    float scale = two_to(SCALED_EXPONENT - exponents[operand_of(fetch)]);
    [[unroll]] for (int i = 0; i < 4; i++) {
      if (SCALES) words[i] = packFloat2x16(f16vec2(pair_of(fetch, i) * scale));
    }
    cells[operand_of(fetch) * A_CELLS + cell_of(fetch).x * pitch_of(fetch) + cell_of(fetch).y] = words;
  }
}

// Tells the workgroup of any finite element that is too large for its scale.
void report_exponents(int turn) {
  bool exceeds = false;
  [[unroll]] for (int i = 0; i < 4 * FETCHES; i++) {
    float limit = intBitsToFloat(exponents[operand_of(i / 4)] + 1 << 23);
    // An infinity or a NaN may count either way.
    exceeds = any(bvec3(exceeds, greaterThanEqual(abs(pair_of(i / 4, i % 4)), vec2(limit))));
  }
  [[dont_flatten]] if (exceeds) {
    ivec2 largest = exponents;
    [[unroll]] for (int i = 0; i < 8 * FETCHES; i++) {
      int exponent = floatBitsToInt(pair_of(i / 8, i / 2 % 4)[i % 2]) >> 23 & 255;
      largest[operand_of(i / 8)] = max(largest[operand_of(i / 8)], exponent < 255 ? exponent : 0);
    }
    [[unroll]] for (int i = 0; i < 2; i++) atomicMax(met_exponents[turn][i], largest[i]);
  }
}

void heed_exponents(int turn, bool has_sums) {
  ivec2 met = max(exponents, ivec2(met_exponents[turn][0], met_exponents[turn][1]));
  if (met == exponents) return;
  // The fall may be beyond the range of one float.
  [[dont_unroll]] for (int fall = met.x + met.y - exponents.x - exponents.y; has_sums && fall > 0; fall -= 126) {
    [[unroll]] for (int i = 0; i < TILES_DOWN * TILES_ACROSS; i++) {
      sums[i / TILES_ACROSS][i % TILES_ACROSS] *= two_to(-min(fall, 126));
    }
  }
  exponents = met;
  share_step();
  barrier();
}

// The subgroup's part starts at `corner` (row, column) of the workgroup's.
void multiply_step(ivec2 corner) {
  [[unroll]] for (int d = 0; d < DEPTH; d += TILE_K) {
    coopmat<float16_t, gl_ScopeSubgroup, TILE_M, TILE_K, gl_MatrixUseA> left;
    coopmat<float16_t, gl_ScopeSubgroup, TILE_K, TILE_N, gl_MatrixUseB> right[TILES_ACROSS];
    [[unroll]] for (int j = 0; j < TILES_ACROSS; j++) {
      int column = corner.y + j * TILE_N;
      if (B_ALONG) {
        coopMatLoad(right[j], cells, A_CELLS + column * B_PITCH + d / 8, B_PITCH,
                    gl_CooperativeMatrixLayoutColumnMajor);
      } else {
        coopMatLoad(right[j], cells, A_CELLS + d * B_PITCH + (column >> 3), B_PITCH,
                    gl_CooperativeMatrixLayoutRowMajor);
      }
    }
    [[unroll]] for (int i = 0; i < TILES_DOWN; i++) {
      int row = corner.x + i * TILE_M;
      if (A_ALONG) {
        coopMatLoad(left, cells, row * A_PITCH + d / 8, A_PITCH, gl_CooperativeMatrixLayoutRowMajor);
      } else {
        coopMatLoad(left, cells, d * A_PITCH + (row >> 3), A_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (int j = 0; j < TILES_ACROSS; j++) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
    }
  }
}

// Which invocation holds which sum is hidden, so they go through the subgroup's own part of shared memory.
void deliver_sums(ivec2 corner) {
  int origin = int(gl_SubgroupID) * TILE_M * OUT_PITCH;
  // In two factors, each of which fits a float, and neither of which overflows unless the result does.
  int power = SCALES ? exponents.x + exponents.y - 2 * SCALED_EXPONENT : 0;
  vec2 factors = vec2(two_to(power >> 1), two_to(power - (power >> 1)));
  [[dont_unroll]] for (int first = 0; first < TILES_DOWN * TILES_ACROSS; first += OUT_TILES) {
    // Only constant indices keep the sums in registers.
    [[unroll]] for (int i = 0; i < TILES_DOWN * TILES_ACROSS; i++) {
      if (i - i % OUT_TILES != first) continue;
      coopMatStore(sums[i / TILES_ACROSS][i % TILES_ACROSS], cells, origin + i % OUT_TILES * TILE_N / 4, OUT_PITCH,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    subgroupBarrier();
    ivec2 at = corner + ivec2(first / TILES_ACROSS * TILE_M, first % TILES_ACROSS * TILE_N);
    [[dont_unroll]] for (uint cell = gl_SubgroupInvocationID; cell < TILE_M * OUT_WIDTH; cell += SUBGROUP) {
      int row = int(cell / OUT_WIDTH), quad = int(cell % OUT_WIDTH);
      precise vec4 values = uintBitsToFloat(cells[origin + row * OUT_PITCH + quad]) * factors.x * factors.y;
      deliver(at.x + row, at.y + 4 * quad, values);
    }
    subgroupBarrier();
  }
}

void main() {
  int down = divide_up(args.m, ROWS), across = divide_up(args.n, COLUMNS);
  int batch = GROUP / across / down % args.batches, split = GROUP / across / down / args.batches;
  // Workgroups that run together cover a band of 8 rows of blocks, and so share their operands in the cache.
  int place = GROUP % (across * down), band = place / (8 * across) * 8, band_rows = min(8, down - band);
  int top = (band + (place - band * across) % band_rows) * ROWS, left = (place - band * across) / band_rows * COLUMNS;
  int start = split * args.split_depth, stop = start + min(args.split_depth, args.k - start);
  ivec2 corner = ivec2(gl_SubgroupID / GRID_COLUMNS * TILES_DOWN * TILE_M,
                       gl_SubgroupID % GRID_COLUMNS * TILES_ACROSS * TILE_N);
  Operand a = A_OPERAND(batch, top), b = B_OPERAND(batch, left);
  bool ragged = SCALES && ((!A_ALONG && top + ROWS > args.m && args.m % RUN != 0) ||
                           (!B_ALONG && left + COLUMNS > args.n && args.n % RUN != 0));

  fetch_step(a, b, start, stop);
  [[unroll]] for (int i = 0; i < TILES_DOWN * TILES_ACROSS; i++) sums[i / TILES_ACROSS][i % TILES_ACROSS] = Sums(0.0);
  if (SCALES) {
    if (THREAD < 4) met_exponents[THREAD / 2][THREAD % 2] = 0;
    barrier();
  }
  for (int k = start, turn = 0; k < stop; k += DEPTH, turn ^= 1) {
    [[dont_flatten]] if (ragged || k + DEPTH > stop) trim_step(a, b, k, stop);
    if (SCALES) report_exponents(turn);
    barrier();
    share_step();
    if (!SCALES) fetch_step(a, b, k + DEPTH, stop);
    barrier();
    if (SCALES) {
      heed_exponents(turn, k > start);
      fetch_step(a, b, k + DEPTH, stop);
    }
    multiply_step(corner);
  }
  barrier();
  aim_at(split, batch);
  deliver_sums(ivec2(top, left) + corner);
}
