#version 460
// Softmax over rows, or its gradient.
#include "common.glsl"
#include "functions.glsl"
#include "rows.glsl"
#include "log_sum_exp.glsl"
#include "shrink.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool LOGARITHM = false;

struct Arguments {
  address result, x, dy; // backward, `x` is the forward result
  int rows, extent, team, zero_if_masked;
};
PUSH_ARGUMENTS;

void forward() {
  float top = -INFINITY;
  EACH_ELEMENT top = larger(read_run(args.x, i), top);
  top = team_max(top, args.team);
  if (top == -INFINITY && args.zero_if_masked != 0) top = 0;
  vec2 mass = vec2(0);
  EACH_ELEMENT mass += mass_of(read_run(args.x, i), top);
  float log_total = 0, scale = 0;
  if (LOGARITHM) {
    log_total = log_of_total(others_mass(mass, args.team));
  } else {
    float total = team_sum(mass.x + mass.y, args.team);
    scale = total == 0 ? 0 : 1 / total;
  }
  EACH_ELEMENT {
    precise float shifted = read_run(args.x, i) - top;
    store_run(args.result, i, LOGARITHM ? shifted - log_total : quick_exp(shifted) * scale);
  }
}

void backward() {
  float total = 0, shrunk_total = 0, shrink = 1;
  EACH_ELEMENT {
    total += read_run(args.dy, i) * (LOGARITHM ? 1 : read_run(args.x, i));
    shrunk_total += shrunk(read_run(args.dy, i));
  }
  total = team_sum(total, args.team);
  if (LOGARITHM) {
    shrunk_total = team_sum(shrunk_total, args.team);
    if (overflowed(total)) total = shrunk_total, shrink = SHRINK;
  }
  EACH_ELEMENT {
    float y = read_run(args.x, i), dy = read_run(args.dy, i);
    precise float of_logarithm = (dy * shrink - quick_exp(y) * total) / shrink;
    store_run(args.result, i, LOGARITHM ? of_logarithm : y * (dy - total));
  }
}

void main() {
  if (BACKWARD) {
    backward();
  } else {
    forward();
  }
}
