#version 460
// A scatter without atomics, so that sums have a fixed order. With `order`, the indices' stable sorted order, the
// invocation at the head of each run of equal indices does that run; without, one invocation does a whole column.
#include "common.glsl"
#include "dtypes.glsl"
#include "indexing.glsl"

bool integer;

int source_at(ivec3 at) {
  return load_word(args.source, offset_of(args.source_strides, at), args.source_dtype, integer);
}

int combine(int old, int word) { return args.add != 0 ? add_words(old, word, integer) : word; }

void scatter_column() {
  ivec3 at = ivec3(INVOCATION / args.inner, 0, INVOCATION % args.inner);
  if (at.x >= args.outer) return;
  for (; at.y < args.count; at.y++) {
    int index = index_at(at), target = named_by(at, index);
    if (!is_usable(index)) continue;
    int word = combine(load_word(args.result, target, args.dtype, integer), source_at(at));
    store_word(args.result, target, args.dtype, integer, word);
  }
}

ivec3 sorted(ivec3 at, int rank) {
  int row = args.index_strides.z == 0 ? at.x : at.x * args.inner + at.z;
  return ivec3(at.x, i32_at(args.order, row * args.count + rank), at.z);
}

void scatter_run() {
  ivec3 at = place_of_invocation();
  if (at.x >= args.outer) return;
  int index = index_at(sorted(at, at.y));
  if ((at.y > 0 && index_at(sorted(at, at.y - 1)) == index) || !is_usable(index)) return;
  // Finding the end first leaves the loads below independent of each other.
  int end = at.y + 1;
  for (int high = end < args.count && index_at(sorted(at, end)) == index ? args.count : end; end < high;) {
    int middle = (end + high) / 2;
    bool same = index_at(sorted(at, middle)) == index;
    end = same ? middle + 1 : end;
    high = same ? high : middle;
  }
  int target = named_by(at, index), word = load_word(args.result, target, args.dtype, integer);
  const int AHEAD = 8;
  for (int rank = at.y; rank < end; rank += AHEAD) {
    int words[AHEAD];
    [[unroll]] for (int i = 0; i < AHEAD; i++) words[i] = sorted(at, min(rank + i, end - 1)).y;
    [[unroll]] for (int i = 0; i < AHEAD; i++) words[i] = source_at(ivec3(at.x, words[i], at.z));
    [[unroll]] for (int i = 0; i < AHEAD; i++) word = rank + i < end ? combine(word, words[i]) : word;
  }
  store_word(args.result, target, args.dtype, integer, word);
}

void main() {
  integer = args.source_dtype >= OA_I32;
  if (args.order == 0) {
    scatter_column();
  } else {
    scatter_run();
  }
}
