#version 460
// One invocation updates one element of a parameter and its moments.
#include "common.glsl"
#include "functions.glsl"

struct Arguments {
  address parameter, mean, square, gradient, rate, step;
  int count;
  float mean_rate, square_rate, log_beta1, log_beta2; // 1 - beta, and its logarithm, as the host rounded them
  float eps, coupled_decay, decoupled_decay;
};
PUSH_ARGUMENTS;

void main() {
  int i = INVOCATION;
  if (i >= args.count) return;
  float rate = f32_at(args.rate, 0), step = float(i32_at(args.step, 0));
  float parameter = f32_at(args.parameter, i), mean = f32_at(args.mean, i), square = f32_at(args.square, i);
  float g = f32_at(args.gradient, i);
  if (args.coupled_decay != 0) g += args.coupled_decay * parameter; // 0 * inf is NaN
  mean += args.mean_rate * (g - mean);
  square += args.square_rate * (g * g - square);
  f32_at(args.mean, i) = mean;
  f32_at(args.square, i) = square;
  float step_size = rate / -real_expm1(step * args.log_beta1), correction = -real_expm1(step * args.log_beta2);
  float change = step_size * mean / (real_sqrt(square / correction) + args.eps);
  f32_at(args.parameter, i) = parameter * (1 - rate * args.decoupled_decay) - change;
}
