#version 460
// Prepares an operand `[batches, side, depth]`, with any strides, for the tensor cores: f16, padded with zeros, and cut
// into square tiles that each lie contiguous, the tiles of one row of them in order of depth.
// An operand that is not f16 is first measured, and then scaled by a power of two to the top of f16's range, so that
// small gradients keep their precision and large values do not overflow.
#include "common.glsl"
#include "dtypes.glsl"
#include "team.glsl"
#include "tensor_scale.glsl"

CONSTANT(0) bool MEASURES = false;
CONSTANT(1) int DTYPE = 0;
CONSTANT(2) int TILE = 16;
CONSTANT(3) bool ALONG_DEPTH = false; // which of the source's axes is the more contiguous
CONSTANT(4) bool ALIGNED = false;

struct Arguments {
  address packed_tiles, source, largest;
  int side, depth, padded_side, padded_depth, inner_batches;
  ivec4 strides;
};
PUSH_ARGUMENTS;

const int BLOCK = OA_GPU_PACK_BLOCK;
shared float block[BLOCK][BLOCK + 1]; // [side, depth]

vec4 four_halves(int offset) {
  uvec2 pairs = unpackUint2x32(U64Cell(element(args.source, offset, 2)).value);
  return vec4(from_f16(pairs.x & 0xffffu), from_f16(pairs.x >> 16), from_f16(pairs.y & 0xffffu),
              from_f16(pairs.y >> 16));
}

vec4 fetch(int offset, ivec2 at) {
  // Not a choice between two constant vectors, of which Mesa 26 folds only the first component rightly.
  ivec2 step = ivec2(int(!ALONG_DEPTH), int(ALONG_DEPTH)), limits = ivec2(args.side, args.depth);
  offset += at.x * args.strides.z + at.y * args.strides.w;
  if (ALIGNED) {
    if (any(greaterThanEqual(at, limits))) return vec4(0);
    return DTYPE == OA_F32 ? vec4_at(args.source, offset) : four_halves(offset);
  }
  vec4 values;
  [[unroll]] for (int i = 0; i < 4; i++) {
    bool inside = all(lessThan(at + i * step, limits));
    values[i] =
        inside ? load_float(args.source, offset + i * (ALONG_DEPTH ? args.strides.w : args.strides.z), DTYPE) : 0;
  }
  return values;
}

void main() {
  int across = args.padded_depth / BLOCK, down = args.padded_side / BLOCK, batch = GROUP / across / down;
  ivec2 corner = ivec2(GROUP / across % down, GROUP % across) * BLOCK;
  int offset = batch / args.inner_batches * args.strides.x + batch % args.inner_batches * args.strides.y;
  float scale = MEASURES ? 1 : scale_for(args.largest), largest = 0;
  [[unroll]] for (int row = 0; row < BLOCK; row += 16) {
    ivec2 at = ivec2(row + THREAD / 16, THREAD % 16 * 4);
    vec4 values = fetch(offset, corner + (ALONG_DEPTH ? at : at.yx));
    [[unroll]] for (int i = 0; i < 4; i++) {
      if (MEASURES && abs(values[i]) < INFINITY) largest = max(largest, abs(values[i]));
      if (!MEASURES) block[ALONG_DEPTH ? at.x : at.y + i][ALONG_DEPTH ? at.y + i : at.x] = values[i] * scale;
    }
  }
  if (MEASURES) {
    int bits = floatBitsToInt(team_max(largest, THREADS));
    if (THREAD == 0) atomicMax(I32Cell(args.largest).value, bits);
    return;
  }
  barrier();
  // Eight elements at a time, in the order in which they will lie.
  [[unroll]] for (int first = 8 * THREAD; first < BLOCK * BLOCK; first += 8 * OA_GPU_THREADS) {
    int tile = first / (TILE * TILE), within = first % (TILE * TILE);
    ivec2 at = ivec2(tile / (BLOCK / TILE), tile % (BLOCK / TILE)) * TILE,
          place = at + ivec2(within / TILE, within % TILE);
    uvec4 words;
    [[unroll]] for (int i = 0; i < 4; i++) {
      words[i] = to_f16(block[place.x][place.y + 2 * i]) | to_f16(block[place.x][place.y + 2 * i + 1]) << 16;
    }
    at += corner;
    int target = (batch * args.padded_side + at.x) * args.padded_depth + at.y * TILE + within;
    WordsCell(element(args.packed_tiles, target, 2)).value = words;
  }
}
