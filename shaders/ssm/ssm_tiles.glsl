// Products of a chunk's small matrices. A workgroup of 8 by 8 invocations computes a square of SIDE.
const int SIDE = OA_GPU_SSM_SIDE, PITCH = SIDE / 4 + 1; // the padding spreads transposing stores over the banks
shared vec4 tiles[2 * SIDE * PITCH]; // [operand, depth, side]

// This invocation's sums: sums[i][j] is at row TILE_ROW + i and column TILE_COLUMN + j of the square.
vec4 sums[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};
#define TILE_ROW (THREAD / 8 * 4)
#define TILE_COLUMN (THREAD % 8 * 4)

// A matrix with contiguous rows, which come in runs of `run` that lie `run_stride` apart.
// Unless `factors` is 0, each run is multiplied by one of them.
struct Block {
  address base;
  int rows, columns, run, run_stride;
  address factors;
  int factor_stride;
};

Block dense_block(address base, int offset, int rows, int columns, int pitch) {
  return Block(element(base, offset, 4), rows, columns, 1, pitch, address(0), 0);
}

// The chunk's rows of a matrix [B, L, H, RANK, width].
Block chunk_block(Chunk chunk, address base, int width) {
  address first = element(base, chunk.first_place * RANK * width, 4);
  return Block(first, chunk.rows, width, RANK, H * RANK * width, address(0), 0);
}

// Its square of a matrix [B, H, CHUNKS, CHUNK_ROWS, CHUNK_ROWS], and its state in [B, H, CHUNKS, P, N].
Block square_block(Chunk chunk, address base) {
  return dense_block(base, chunk.number * CHUNK_ROWS * CHUNK_ROWS, chunk.rows, chunk.rows, CHUNK_ROWS);
}

Block state_block(int number, address base) { return dense_block(base, number * P * N, P, N, N); }

int row_offset(Block block, int row) { return row / block.run * block.run_stride + row % block.run * block.columns; }

// Four elements of a row; what lies outside is 0. The loads are clamped, so that none waits for a branch.
vec4 load_four(Block block, int row, int column) {
  int inside = min(row, block.rows - 1), offset = row_offset(block, inside);
  vec4 values;
  [[unroll]] for (int j = 0; j < 4; j++) values[j] = f32_at(block.base, offset + min(column + j, block.columns - 1));
  if (block.factors != 0) values *= f32_at(block.factors, inside / block.run * block.factor_stride);
  return mix(vec4(0), values, lessThan(column + ivec4(0, 1, 2, 3), ivec4(row < block.rows ? block.columns : 0)));
}

void store_four(Block block, int row, int column, vec4 values) {
  if (row >= block.rows) return;
  int offset = row_offset(block, row) + column;
  [[unroll]] for (int j = 0; j < 4; j++) {
    if (column + j < block.columns) f32_at(block.base, offset + j) = values[j];
  }
}

// `corner` is the square's (top, left).
void load_sums(Block block, ivec2 corner) {
  [[unroll]] for (int i = 0; i < 4; i++) sums[i] = load_four(block, corner.x + TILE_ROW + i, corner.y + TILE_COLUMN);
}

void store_sums(Block block, ivec2 corner) {
  [[unroll]] for (int i = 0; i < 4; i++) store_four(block, corner.x + TILE_ROW + i, corner.y + TILE_COLUMN, sums[i]);
}

// The square that this workgroup computes in a stack of matrices [rows, columns], and that matrix's number.
int find_square(int rows, int columns, out ivec2 corner) {
  int down = divide_up(rows, SIDE), across = divide_up(columns, SIDE);
  corner = ivec2(GROUP / across % down, GROUP % across) * SIDE;
  return GROUP / across / down;
}

void share(int operand, Block block, bool rows_are_depth, int side, int depth) {
  ivec2 corner = rows_are_depth ? ivec2(depth, side) : ivec2(side, depth);
  for (int i = 0; i < 4; i++) {
    int row = THREAD / 8 + 8 * i;
    vec4 values = load_four(block, corner.x + row, corner.y + TILE_COLUMN);
    if (rows_are_depth) {
      tiles[(operand * SIDE + row) * PITCH + THREAD % 8] = values;
    } else {
      int first = (operand * SIDE + TILE_COLUMN) * PITCH + row / 4;
      [[unroll]] for (int j = 0; j < 4; j++) tiles[first + j * PITCH][row % 4] = values[j];
    }
  }
}

void add_term(int d, bvec4 to_rows) {
  vec4 from_a = tiles[d * PITCH + THREAD / 8], from_b = tiles[(SIDE + d) * PITCH + THREAD % 8];
  [[unroll]] for (int i = 0; i < 4; i++) {
    if (to_rows[i]) sums[i] += from_a[i] * from_b;
  }
}

// Adds a square of a b to the sums. The whole workgroup must call it.
// If it is `causal`, a row's sum stops after the rows of its own token. A weight of 0 would not hide a later NaN.
void multiply(Block a, bool transpose_a, Block b, bool transpose_b, ivec2 corner, bool causal) {
  ivec4 ends = ((corner.x + TILE_ROW + ivec4(0, 1, 2, 3)) / RANK + 1) * RANK;
  for (int depth = 0; depth < (transpose_a ? a.rows : a.columns); depth += SIDE) {
    barrier();
    share(0, a, transpose_a, corner.x, depth);
    share(1, b, !transpose_b, corner.y, depth);
    barrier();
    // First come the terms that all four rows take, and then the few that only the later ones do.
    ivec4 terms = causal ? clamp(ends - depth, 0, SIDE) : ivec4(SIDE);
    for (int d = 0; d < terms[0]; d++) add_term(d, bvec4(true));
    for (int d = terms[0]; d < terms[3]; d++) add_term(d, lessThan(ivec4(d), terms));
  }
}
