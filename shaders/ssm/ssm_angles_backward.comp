#version 460
// From the gradient of angle * dt, in `dangle`, to each head's gradients of the two. A team takes one place.
#include "common.glsl"
#include "team.glsl"

struct Arguments {
  address dangle, ddt, angle, dt;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

const int TEAM = OA_GPU_SSM_TEAM;

void main() {
  int place = GROUP * (THREADS / TEAM) + THREAD / TEAM;
  bool inside = place < B * L * H;
  float ddt = 0;
  for (int angle = THREAD % TEAM; inside && angle < A; angle += TEAM) {
    float gradient = f32_at(args.dangle, place * A + angle);
    ddt += gradient * f32_at(args.angle, place / H * A + angle);
    f32_at(args.dangle, place * A + angle) = gradient * f32_at(args.dt, place);
  }
  ddt = team_sum(ddt, TEAM);
  if (inside && THREAD % TEAM == 0) f32_at(args.ddt, place) = ddt;
}
