#version 460
// Softmax over rows, or its gradient.
#include "common.glsl"
#include "functions.glsl"
#include "rows.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool LOGARITHM = false;

struct Arguments {
  address result, x, dy; // backward, `x` is the forward result
  int rows, extent, team, zero_if_masked;
};
PUSH_ARGUMENTS;

void forward() {
  float top = -INFINITY, total = 0;
  EACH_ELEMENT top = larger(f32_at(args.x, i), top);
  top = team_max(top, args.team);
  if (top == -INFINITY && args.zero_if_masked != 0) top = 0;
  EACH_ELEMENT total += exp_of_difference(f32_at(args.x, i), top);
  total = team_sum(total, args.team);
  float log_total = real_log(total), scale = total == 0 ? 0 : 1 / total;
  EACH_ELEMENT {
    precise float shifted = f32_at(args.x, i) - top;
    f32_at(args.result, i) = LOGARITHM ? shifted - log_total : quick_exp(shifted) * scale;
  }
}

void backward() {
  float total = 0;
  EACH_ELEMENT total += f32_at(args.dy, i) * (LOGARITHM ? 1 : f32_at(args.x, i));
  total = team_sum(total, args.team);
  EACH_ELEMENT {
    float y = f32_at(args.x, i), dy = f32_at(args.dy, i);
    f32_at(args.result, i) = LOGARITHM ? dy - quick_exp(y) * total : y * (dy - total);
  }
}

void main() {
  if (BACKWARD) {
    backward();
  } else {
    forward();
  }
}
