#version 460
// Adds whole rows into a result that has few, as for the gradient of a small embedding, without sorting the indices.
// A workgroup owns COLUMNS columns of one row of the result. It marks the positions that name its row, a bit for each,
// and its lanes then add the rows that their words mark.
#include "common.glsl"
#include "dtypes.glsl"
#include "indexing.glsl"

CONSTANT(0) int COLUMNS = 8;
const int LANES = OA_GPU_THREADS / COLUMNS, WORDS = OA_GPU_THREADS, WINDOW = 32 * WORDS;
shared uint marks[WORDS];
shared float lane_sums[OA_GPU_THREADS];

void main() {
  int blocks = divide_up(args.inner, COLUMNS), row = GROUP / blocks % args.extent, outer = GROUP / blocks / args.extent;
  int column = GROUP % blocks * COLUMNS + THREAD % COLUMNS;
  float sum = -0.0; // which changes nothing that it is added to
  for (int start = 0; start < args.count; start += WINDOW) {
    // A word has every WORDS-th position, so that neighbouring invocations load neighbouring indices.
    uint word = 0;
    for (int bit = 0; bit < 32 && start + bit * WORDS < args.count; bit += 4) {
      [[unroll]] for (int i = 0; i < 4; i++) {
        int position = start + (bit + i) * WORDS + THREAD;
        ivec3 at = ivec3(outer, min(position, args.count - 1), 0);
        int index = read_i32(args.indices, offset_of(args.index_strides, at));
        word |= uint(is_usable(index) && index == row && position < args.count) << bit + i;
      }
    }
    barrier();
    marks[THREAD] = word;
    barrier();
    for (int other = THREAD / COLUMNS; other < WORDS && column < args.inner; other += LANES) {
      for (word = marks[other]; word != 0; word &= word - 1) {
        ivec3 at = ivec3(outer, start + findLSB(word) * WORDS + other, column);
        sum += read_f32(args.source, offset_of(args.source_strides, at));
      }
    }
  }
  lane_sums[THREAD] = sum;
  barrier();
  if (THREAD >= COLUMNS || column >= args.inner) return;
  for (int lane = 1; lane < LANES; lane++) sum += lane_sums[lane * COLUMNS + THREAD];
  f32_at(args.result, named_by(ivec3(outer, 0, column), row)) += sum;
}
