#version 460
// theta [B, L, H, A], the wrapped running sum of angle * dt; in REVERSE, the running sum of its gradient, in place.
// A workgroup takes ANGLES angles of one head, and cuts the sequence into a slice per invocation.
#include "common.glsl"

struct Arguments {
  address theta, angle, dt, initial;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

const int ANGLES = OA_GPU_SSM_ANGLES;
shared float totals[gl_WorkGroupSize.x];

float add(float sum, float term) { return REVERSE ? sum + term : wrap_angle(sum + term); }

float walk_slice(int item, int angle, float sum, bool stores) {
  int steps = divide_up(L, THREADS / ANGLES), first = THREAD / ANGLES * steps;
  for (int step = first; step < min(first + steps, L); step++) {
    int token = item / H * L + (REVERSE ? L - 1 - step : step), place = token * H + item % H;
    int i = place * A + angle;
    sum = add(sum, REVERSE ? f32_at(args.theta, i) : f32_at(args.angle, token * A + angle) * f32_at(args.dt, place));
    if (stores) f32_at(args.theta, i) = sum;
  }
  return sum;
}

void main() {
  int item = GROUP / divide_up(A, ANGLES), angle = GROUP % divide_up(A, ANGLES) * ANGLES + THREAD % ANGLES;
  if (angle < A) totals[THREAD] = walk_slice(item, angle, 0, false);
  barrier();
  if (angle >= A) return;
  float sum = args.initial != 0 ? f32_at(args.initial, item * A + angle) : 0;
  for (int earlier = THREAD % ANGLES; earlier < THREAD; earlier += ANGLES) sum = add(sum, totals[earlier]);
  walk_slice(item, angle, sum, true);
}
