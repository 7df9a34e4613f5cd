#version 460
// What follows from the keys' sorted order. Invocation i serves place i of that order, and offset i.
#include "common.glsl"

struct Arguments {
  address offsets, inverse, sorted, order, keys;
  int count, groups;
};
PUSH_ARGUMENTS;

int key_at(int place) { return i32_at(args.keys, i32_at(args.order, place)); }

void main() {
  int i = INVOCATION;
  if (i < args.count) {
    i32_at(args.inverse, i32_at(args.order, i)) = i;
    i32_at(args.sorted, i) = key_at(i);
  }
  if (i > args.groups) return;
  int low = 0, high = args.count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    bool before = key_at(middle) < i;
    low = before ? middle + 1 : low;
    high = before ? high : middle;
  }
  i32_at(args.offsets, i) = low;
}
