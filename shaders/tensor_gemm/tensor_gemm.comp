#version 460
// The product on tensor cores, of operands that tensor_pack.comp has prepared. The subgroups of a workgroup form a
// grid, and each keeps 4 by 4 tiles of f32 sums. A step's tiles pass through shared memory, in two alternating buffers.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "common.glsl"
#include "gemm.glsl"
#include "tensor_scale.glsl"

CONSTANT(2) int TILE = 16;
CONSTANT(3) int GRID_ROWS = 2;
CONSTANT(4) int GRID_COLUMNS = 2;
CONSTANT(5) int STEP_TILES = 2; // along the depth

#define Sums coopmat<float, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseAccumulator>

// Sizes in cells of eight halves.
const int ROW_CELLS = TILE / 8, TILE_CELLS = TILE * ROW_CELLS, STRIP_CELLS = STEP_TILES * TILE_CELLS;
const int A_STRIPS = 4 * GRID_ROWS, B_STRIPS = 4 * GRID_COLUMNS, STEP_CELLS = (A_STRIPS + B_STRIPS) * STRIP_CELLS;
const int INVOCATIONS = GRID_ROWS * GRID_COLUMNS * SUBGROUP, SHARE = STEP_CELLS / INVOCATIONS;
// In shared memory a row holds the whole step, and one more cell that spreads the rows over the banks.
const int PITCH = STEP_TILES * ROW_CELLS + 1, BUFFER_CELLS = (A_STRIPS + B_STRIPS) * TILE * PITCH;
shared uvec4 cells[2 * BUFFER_CELLS];

// Where a step's cell goes, of those that lie in the order of the packed operands.
int shared_place(int cell) {
  int row = cell / STRIP_CELLS * TILE + cell % TILE_CELLS / ROW_CELLS;
  return row * PITCH + cell % STRIP_CELLS / TILE_CELLS * ROW_CELLS + cell % ROW_CELLS;
}

void main() {
  int padded_m = table.padded_m, padded_n = table.padded_n, padded_k = table.padded_k;
  int down = padded_m / (A_STRIPS * TILE), across = padded_n / (B_STRIPS * TILE);
  int batch = GROUP / across / down % args.batches, split = GROUP / across / down / args.batches;
  // Workgroups that run together cover a band of 8 rows of blocks, and so share their operands in the cache.
  int place = GROUP % (across * down), band = place / (8 * across) * 8, band_rows = min(8, down - band);
  int top = (band + (place - band * across) % band_rows) * A_STRIPS * TILE,
      left = (place - band * across) / band_rows * B_STRIPS * TILE;
  int start = split * args.split_depth, stop = min(start + args.split_depth, padded_k);
  int subgroup = THREAD / SUBGROUP, a_strip = subgroup / GRID_COLUMNS * 4, b_strip = subgroup % GRID_COLUMNS * 4;

  address sources[SHARE];
  uvec4 next[SHARE];
  [[unroll]] for (int i = 0; i < SHARE; i++) {
    int cell = i * INVOCATIONS + THREAD, strip = cell / STRIP_CELLS;
    bool of_a = strip < A_STRIPS;
    int row = of_a ? batch * padded_m + top + strip * TILE : batch * padded_n + left + (strip - A_STRIPS) * TILE;
    sources[i] = element(of_a ? args.a : args.b, row * padded_k + start * TILE + cell % STRIP_CELLS * 8, 2);
    next[i] = WordsCell(sources[i]).value;
  }

  Sums sums[4][4];
  [[unroll]] for (int i = 0; i < 16; i++) sums[i / 4][i % 4] = Sums(0.0);
  for (int k = start, base = 0; k < stop; k += STEP_TILES * TILE, base = BUFFER_CELLS - base) {
    [[unroll]] for (int i = 0; i < SHARE; i++) {
      cells[base + shared_place(THREAD) + shared_place(i * INVOCATIONS)] = next[i];
    }
    barrier();
    if (k + STEP_TILES * TILE < stop) {
      [[unroll]] for (int i = 0; i < SHARE; i++) {
        next[i] = WordsCell(element(sources[i], (k - start + STEP_TILES * TILE) * TILE, 2)).value;
      }
    }
    [[unroll]] for (int d = 0; d < STEP_TILES; d++) {
      coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseA> a;
      coopmat<float16_t, gl_ScopeSubgroup, TILE, TILE, gl_MatrixUseB> b[4];
      [[unroll]] for (int j = 0; j < 4; j++) {
        coopMatLoad(b[j], cells, base + (A_STRIPS + b_strip + j) * TILE * PITCH + d * ROW_CELLS, PITCH,
                    gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (int i = 0; i < 4; i++) {
        coopMatLoad(a, cells, base + (a_strip + i) * TILE * PITCH + d * ROW_CELLS, PITCH,
                    gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (int j = 0; j < 4; j++) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
      }
    }
  }

  // Which invocation holds which sum is hidden, so each row of tiles goes through the subgroup's part of shared memory.
  const int OUT_ROW = TILE, OUT_CELLS = TILE * OUT_ROW;
  float a_unscale = 1 / scale_for(table.a_largest), b_unscale = 1 / scale_for(table.b_largest);
  [[dont_unroll]] for (int i = 0; i < 4; i++) {
    barrier();
    // Only constant indices keep the sums in registers.
    [[unroll]] for (int tile = 0; tile < 16; tile++) {
      if (tile / 4 != i) continue;
      coopMatStore(sums[tile / 4][tile % 4], cells, subgroup * OUT_CELLS + tile % 4 * TILE / 4, OUT_ROW,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    barrier();
    [[dont_unroll]] for (int cell = THREAD % SUBGROUP; cell < OUT_CELLS; cell += SUBGROUP) {
      precise vec4 values = uintBitsToFloat(cells[subgroup * OUT_CELLS + cell]) * a_unscale * b_unscale;
      deliver(split, batch, top + (a_strip + i) * TILE + cell / OUT_ROW, left + b_strip * TILE + cell % OUT_ROW * 4,
              values);
    }
  }
}
