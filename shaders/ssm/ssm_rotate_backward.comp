#version 460
// Turns the gradients of q and k back, in place, and gives that of theta. An invocation takes one angle of one place.
#include "common.glsl"

struct Arguments {
  address dq, dk, dtheta, q, k, theta;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

// Returns the pair's share of the gradient of theta.
float turn_back(address gradients, address values, int i, mat2 turn) {
  vec2 gradient = vec2(f32_at(gradients, i), f32_at(gradients, i + 1)), turned = gradient * turn;
  f32_at(gradients, i) = turned.x;
  f32_at(gradients, i + 1) = turned.y;
  return f32_at(values, i) * gradient.y - f32_at(values, i + 1) * gradient.x;
}

void main() {
  int place = INVOCATION / A, pair = INVOCATION % A;
  if (place >= B * L * H) return;
  mat2 turn = rotation_by(f32_at(args.theta, INVOCATION));
  float dtheta = 0;
  for (int row = place * RANK; row < (place + 1) * RANK; row++) {
    int i = row * N + 2 * pair;
    dtheta += turn_back(args.dq, args.q, i, turn) + turn_back(args.dk, args.k, i, turn);
  }
  f32_at(args.dtheta, INVOCATION) = dtheta;
}
