// Reads Q8_0 and Q4_0 blocks: an f16 scale and then the codes, at an even address.
#include "dtypes.glsl"

CONSTANT(0) int FORMAT = OA_Q8;

const int HALF = OA_BLOCK_LENGTH / 2;
const int BLOCK_BYTES = OA_BLOCK_SCALE_BYTES + (FORMAT == OA_Q8 ? OA_BLOCK_LENGTH : HALF);

// Neighbouring invocations share a block. Quarter q is its elements 4 q to 4 q + 3, and those HALF further on.
const int QUARTERS = OA_GPU_QUARTERS;

struct Quarter {
  vec4 low, high;
  float scale;
};

int first_element_of(int quarter) { return quarter / QUARTERS * OA_BLOCK_LENGTH + quarter % QUARTERS * 4; }

// Four signed bytes of the codes, from an even position on.
ivec4 code_bytes(address block, int first) {
  int front = int(read_u16(block + OA_BLOCK_SCALE_BYTES, first / 2));
  int back = int(read_u16(block + OA_BLOCK_SCALE_BYTES, first / 2 + 1));
  return ivec4(front << 24, front << 16, back << 24, back << 16) >> 24;
}

// `quarter` counts on through consecutive blocks.
Quarter load_quarter(address blocks, int quarter) {
  address block = element(blocks, quarter / QUARTERS, BLOCK_BYTES);
  int first = quarter % QUARTERS * 4;
  ivec4 bytes = code_bytes(block, first);
  float scale = from_f16(uint(read_u16(block, 0)));
  if (FORMAT == OA_Q8) return Quarter(vec4(bytes), vec4(code_bytes(block, HALF + first)), scale);
  return Quarter(vec4((bytes & 15) - 8), vec4((bytes >> 4 & 15) - 8), scale);
}
