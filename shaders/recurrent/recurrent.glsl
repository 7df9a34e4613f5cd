// What the two directions of a recurrent scan share. A workgroup takes ROWS sequences and `args.units` units through
// passes [first_pass, end_pass); more than one only if it needs no other group's results. In a pass, each unit's team
// splits the depth of the product with the weight, and then the team's first ROWS members take one sequence each.
// The includer declares the arguments and GROUPS, the number of sums per unit.
#include "functions.glsl"
#define cell_value float
#define CELL_ZERO 0.0
#include "core/kernels/cells.h"

cell_activations activations_of(cell_unit x) {
  cell_activations s;
  for (int gate = 0; gate < first_gates(GATES); gate++) {
    float sum = x.a[gate] + x.b[gate];
    s.gate[gate] = gate == TANH_GATE ? real_tanh(sum) : sigmoid(sum);
  }
  s.squashed = real_tanh(unsquashed(GATES, x, s));
  return s;
}

const int STAGED = OA_GPU_STAGED / ROWS;

shared float staged[ROWS * STAGED], partials[ROWS * gl_WorkGroupSize.x];

int team, member, first_row, row, unit;
bool has_cell; // whether `row` and `unit` name a cell for this invocation

void find_place() {
  int unit_blocks = divide_up(args.width, args.units);
  team = THREADS / args.units;
  member = THREAD / args.units;
  first_row = GROUP / unit_blocks * ROWS;
  row = first_row + member;
  unit = GROUP % unit_blocks * args.units + THREAD % args.units;
  has_cell = member < ROWS && row < args.batch && unit < args.width;
}

// Gives the dispatch's next pass element `k` of its source. A group that runs several has one row, which fits `staged`.
// Without Vulkan's memory model, no barrier is sure to show one invocation what another wrote through an address.
void hand_over(int k, float value) {
  if (args.weight != 0 && args.end_pass - args.first_pass > 1) staged[k] = value;
}

void stage(address source, int step, int depth, int start, int count) {
  barrier();
  for (int k = THREAD; k < count; k += THREADS) {
    [[unroll]] for (int i = 0; i < ROWS; i++) {
      int position = min(first_row + i, args.batch - 1) * args.steps + step;
      staged[i * STAGED + k] = f32_at(source, position * depth + start + k);
    }
  }
}

// Step `step` of `source [B, S, depth]` times the weight `[depth, GROUPS H]`, at this invocation's row and unit.
// The whole workgroup must call it together.
vec4 project(int pass, address source, int step, int depth) {
  vec4 sums[ROWS];
  [[unroll]] for (int i = 0; i < ROWS; i++) sums[i] = vec4(0);
  for (int start = 0; start < depth; start += STAGED) {
    int count = min(STAGED, depth - start);
    if (pass == args.first_pass) stage(source, step, depth, start, count);
    barrier();
    for (int k = member; k < count; k += team) {
      int first = (start + k) * GROUPS * args.width + min(unit, args.width - 1);
      vec4 weights = vec4(0);
      [[unroll]] for (int g = 0; g < GROUPS; g++) weights[g] = f32_at(args.weight, first + g * args.width);
      [[unroll]] for (int i = 0; i < ROWS; i++) sums[i] += staged[i * STAGED + k] * weights;
    }
  }
  vec4 total = vec4(0);
  [[unroll]] for (int g = 0; g < GROUPS; g++) {
    if (g > 0) barrier();
    [[unroll]] for (int i = 0; i < ROWS; i++) partials[i * THREADS + THREAD] = sums[i][g];
    barrier();
    for (int other = 0; other < team && has_cell; other++) {
      total[g] += partials[member * THREADS + other * args.units + THREAD % args.units];
    }
  }
  return total;
}
