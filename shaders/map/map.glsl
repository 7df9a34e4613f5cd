// The walk of the map and chain kernels over OPERANDS operands, the outputs first. A list of words describes them:
//   two for each operand's address, or the value of a constant
//   for each axis from the innermost on: its size, and each operand's stride
// The first words are among the arguments. A launch that has more also has them all in its table.

int word_at(int i) { return i < OA_GPU_PUSHED_WORDS ? args.words[min(i, OA_GPU_PUSHED_WORDS - 1)] : table_entry(i); }
address address_of(int operand) { return packUint2x32(uvec2(word_at(2 * operand), word_at(2 * operand + 1))); }
int axis_word(int axis) { return 2 * OPERANDS + axis * (1 + OPERANDS); }

int offsets[OA_GPU_PROGRAM_OPERANDS];

void find_offsets(int position) {
  uint rest = uint(position);
  [[unroll]] for (int i = 0; i < OPERANDS; i++) offsets[i] = 0;
  [[unroll]] for (int axis = 0; axis < OA_GPU_PUSHED_AXES; axis++) {
    if (axis >= args.rank) continue;
    uint index = rest;
    if (axis < args.rank - 1) {
      rest /= uint(word_at(axis_word(axis)));
      index -= rest * uint(word_at(axis_word(axis)));
    }
    [[unroll]] for (int i = 0; i < OPERANDS; i++) offsets[i] += int(index) * word_at(axis_word(axis) + 1 + i);
  }
  [[dont_unroll]] for (int axis = OA_GPU_PUSHED_AXES; axis < args.rank; axis++) {
    uint size = uint(table_entry(axis_word(axis)));
    [[unroll]] for (int i = 0; i < OPERANDS; i++) offsets[i] += int(rest % size) * table_entry(axis_word(axis) + 1 + i);
    rest /= size;
  }
}
