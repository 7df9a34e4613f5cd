// What the shaders of the map and chain kernels are given. map.glsl explains the words.
#include "gpu/program.h"

struct Arguments {
  int count, rank;
  ivec2 dtypes; // four bits for each operand
  int words[OA_GPU_PUSHED_WORDS];
};
PUSH_ARGUMENTS;
TABLE_OF(int);
