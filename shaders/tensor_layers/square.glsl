// A workgroup's product of SQUARE by SQUARE sums, from halves in shared memory. Each subgroup keeps a few tiles that
// lie side by side. The includer declares `shared uvec4 cells[]`, in which starts and pitches are counted.
CONSTANT(7) int TILE_M = 16;
CONSTANT(8) int TILE_N = 16;
CONSTANT(9) int TILE_K = 16;

const int SQUARE = OA_GPU_TENSOR_SQUARE, TILES_ACROSS = SQUARE / TILE_N;
const int OWN_TILES = SQUARE / TILE_M * TILES_ACROSS * SUBGROUP / OA_GPU_THREADS;

#define Tile coopmat<float, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define OWN_ROW int(gl_SubgroupID * OWN_TILES / TILES_ACROSS * TILE_M)
#define OWN_COLUMN int(gl_SubgroupID * OWN_TILES % TILES_ACROSS * TILE_N)

Tile own_tiles[OWN_TILES];

void clear_square() {
  [[unroll]] for (int i = 0; i < OWN_TILES; i++) own_tiles[i] = Tile(0.0);
}

void add_terms(int a, int b, int pitch, bool b_along_depth, int term) {
  coopmat<float16_t, gl_ScopeSubgroup, TILE_M, TILE_K, gl_MatrixUseA> left;
  coopmat<float16_t, gl_ScopeSubgroup, TILE_K, TILE_N, gl_MatrixUseB> right;
  coopMatLoad(left, cells, a + OWN_ROW * pitch + term / 8, pitch, gl_CooperativeMatrixLayoutRowMajor);
  [[unroll]] for (int i = 0; i < OWN_TILES; i++) {
    int column = OWN_COLUMN + i * TILE_N;
    if (b_along_depth) {
      coopMatLoad(right, cells, b + column * pitch + term / 8, pitch, gl_CooperativeMatrixLayoutColumnMajor);
    } else {
      coopMatLoad(right, cells, b + term * pitch + (column >> 3), pitch, gl_CooperativeMatrixLayoutRowMajor);
    }
    own_tiles[i] = coopMatMulAdd(left, right, own_tiles[i]);
  }
}

// Adds a b over `depth` terms. `a` is [row, term], and `b` is [column, term] if it lies along the depth, and else
// [term, column]. Shallow tiles are those of software drivers, which would take a minute to compile the loop unrolled.
void add_to_square(int a, int b, int pitch, bool b_along_depth, int depth) {
  if (TILE_K < 16) {
    [[dont_unroll]] for (int term = 0; term < depth; term += TILE_K) add_terms(a, b, pitch, b_along_depth, term);
  } else {
    [[unroll]] for (int term = 0; term < depth; term += TILE_K) add_terms(a, b, pitch, b_along_depth, term);
  }
}

// Which invocation holds which sum is hidden, so the sums go through `cells`, as [row, column].
void share_square(int pitch) {
  barrier();
  [[unroll]] for (int i = 0; i < OWN_TILES; i++) {
    coopMatStore(own_tiles[i], cells, OWN_ROW * pitch + (OWN_COLUMN + i * TILE_N >> 2), pitch,
                 gl_CooperativeMatrixLayoutRowMajor);
  }
  barrier();
}
