#version 460
// Layer or RMS norm over rows, or its gradient to x, which also leaves each row's statistics for norm_weights.comp.
#include "common.glsl"
#include "functions.glsl"
#include "rows.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool CENTERED = false;

struct Arguments {
  address result, x, weight, bias, dy, statistics;
  int rows, extent, team;
  float eps;
};
PUSH_ARGUMENTS;
#include "centered.glsl"

float row_mean(float sum) { return team_sum(sum, args.team) / args.extent; }
float weighted_dy(int i, int column) { return f32_at(args.dy, i) * f32_at(args.weight, column); }

void main() {
  if (CENTERED) {
    vec2 sum = vec2(0);
    set_pivot(ROW < args.rows ? f32_at(args.x, ROW * args.extent) : 0);
    EACH_ELEMENT sum += centered_twice(i);
    rest = team_sums(sum, args.team) / args.extent;
  }
  vec2 squares = vec2(0);
  EACH_ELEMENT squares += centered_twice(i) * centered_twice(i);
  vec2 variance = team_sums(squares, args.team) / args.extent;
  is_shrunk = overflowed(variance.x);
  float scale = inverse_deviation_of(variance, args.eps);
  if (!BACKWARD) {
    EACH_ELEMENT {
      float bias = args.bias != 0 ? f32_at(args.bias, column) : 0;
      f32_at(args.result, i) = normalised(i, scale) * f32_at(args.weight, column) + bias;
    }
    return;
  }
  float shift = 0, slope = 0;
  EACH_ELEMENT {
    float g = weighted_dy(i, column);
    shift += g;
    slope += g * normalised(i, scale);
  }
  shift = CENTERED ? row_mean(shift) : 0;
  slope = row_mean(slope);
  precise float factor = scale * chosen(BOTH_SCALES);
  EACH_ELEMENT f32_at(args.result, i) = factor * (weighted_dy(i, column) - shift - normalised(i, scale) * slope);
  if (LEADS_ROW) vec4_at(args.statistics, 4 * ROW) = vec4(chosen(pivot), chosen(rest), scale, is_shrunk);
}
