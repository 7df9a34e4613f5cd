// What the shaders of grouped products share. With several splits of the depth, `result` holds one result for each.
// Bad offsets are reported elsewhere. They stay within the rows, and must only do no harm here.
struct Arguments {
  address result, a, b, bias, offsets;
  int groups, m, n, k, splits, split_depth;
  ivec3 b_strides; // between groups, along the depth and between columns
  int team;        // of gemm_dots.glsl
};
PUSH_ARGUMENTS;

int first_row(int group) { return read_i32(args.offsets, group); }
float bias_of(int group, int column) { return args.bias != 0 ? read_f32(args.bias, group * args.n + column) : 0; }

// The group of an item, where a group's items start at first_row / rows_per_item + spare * group.
int group_of(int item, int rows_per_item, int spare) {
  int low = 0, high = args.groups;
  while (high - low > 1) {
    int middle = low + (high - low) / 2;
    bool reached = first_row(middle) / rows_per_item + spare * middle <= item;
    low = reached ? middle : low;
    high = reached ? high : middle;
  }
  return low;
}
