#version 460
// One pass of a stable merge sort, in which every element finds its own place: in the first pass by counting the
// elements of its run that go before it, and later by a binary search of the neighbouring run.
#include "common.glsl"
#include "dtypes.glsl"

struct Arguments {
  address x, sorted_runs, result; // positions; no `sorted_runs` in the first pass
  int dtype, rows, extent, run, skipped, kept, descending;
  int columns, outer_stride, step, column_stride; // row r starts at x[r / columns, 0, r % columns]
};
PUSH_ARGUMENTS;

int row_start;

int key_at(int position) {
  bool integer = args.dtype >= OA_I32;
  int key = order_of(load_word(args.x, row_start + position * args.step, args.dtype, integer), integer);
  return args.descending != 0 ? ~key : key;
}

void main() {
  int row = INVOCATION / args.extent, at = INVOCATION % args.extent, start = at / args.run * args.run;
  if (row >= args.rows) return;
  row_start = row / args.columns * args.outer_stride + row % args.columns * args.column_stride;
  int position = args.sorted_runs == 0 ? at : i32_at(args.sorted_runs, INVOCATION);
  int key = key_at(position), place = start;
  if (args.sorted_runs == 0) {
    for (int other = start; other < min(start + args.run, args.extent); other++) {
      int other_key = key_at(other);
      place += int(other_key < key || (other_key == key && other < at));
    }
  } else {
    bool second = (at / args.run & 1) != 0;
    int first = second ? start - args.run : start + min(args.run, args.extent - start);
    int low = 0, high = min(args.run, args.extent - first);
    while (low < high) {
      int middle = (low + high) / 2, other_key = key_at(i32_at(args.sorted_runs, row * args.extent + first + middle));
      bool before = other_key < key || (other_key == key && second);
      low = before ? middle + 1 : low;
      high = before ? high : middle;
    }
    place = (second ? at - args.run : at) + low;
  }
  place -= args.skipped;
  if (place >= 0 && place < args.kept) i32_at(args.result, row * args.kept + place) = position;
}
