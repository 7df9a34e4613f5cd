// The walk of the map kernel. Axes count from the innermost; the outer ones are in the table.
struct Arguments {
  address operands[4]; // the output, then a, b and g; 0 for a constant
  int constants[3];
  int count;
  int dtypes; // four bits each, then the rank
  int sizes[OA_GPU_PUSHED_AXES];
  ivec4 strides[OA_GPU_PUSHED_AXES];
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_map_axis);

int dtype_of(int operand) { return args.dtypes >> 4 * operand & 15; }

ivec4 offsets_of(int position) {
  int rank = args.dtypes >> 16;
  uint rest = uint(position);
  ivec4 offsets = ivec4(0);
  [[unroll]] for (int axis = 0; axis < OA_GPU_PUSHED_AXES; axis++) {
    if (axis == rank - 1) return offsets + int(rest) * args.strides[axis];
    uint next = rest / uint(args.sizes[axis]);
    offsets += int(rest - next * uint(args.sizes[axis])) * args.strides[axis];
    rest = next;
  }
  for (int entry = 0; entry < rank - OA_GPU_PUSHED_AXES; entry++) {
    uint size = uint(table_entry(entry).size);
    [[unroll]] for (int i = 0; i < 4; i++) offsets[i] += int(rest % size) * table_entry(entry).strides[i];
    rest /= size;
  }
  return offsets;
}

int read_word(int operand, ivec4 offsets, bool integer) {
  if (args.operands[operand] == 0) return args.constants[operand - 1];
  return load_word(args.operands[operand], offsets[operand], dtype_of(operand), integer);
}
