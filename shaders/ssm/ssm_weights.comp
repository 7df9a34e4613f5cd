#version 460
// The decays and weights of one place within its chunk; ssm.glsl lists them.
#include "common.glsl"

struct Arguments {
  address weights, adt, current, previous;
};
PUSH_ARGUMENTS;
#include "ssm.glsl"

void main() {
  int place = INVOCATION, position = place / H % L, token = position % CHUNK_TOKENS;
  if (place >= B * L * H) return;
  float read = 1, carry = 1;
  for (int back = 0; back <= token; back++) {
    read = decayed(read, quick_exp(f32_at(args.adt, place - back * H)));
    if (back < token) weight_at(args.weights, place, DECAYS + token - back - 1) = read;
  }
  for (int ahead = 1; ahead < min(CHUNK_TOKENS - token, L - position); ahead++) {
    carry = decayed(carry, quick_exp(f32_at(args.adt, place + ahead * H)));
  }
  float current = f32_at(args.current, place), inflow = current;
  if (position + 1 < L) inflow += f32_at(args.previous, place + H);
  weight_at(args.weights, place, READ) = read;
  weight_at(args.weights, place, CARRY) = carry;
  weight_at(args.weights, place, INFLOW) = inflow;
  weight_at(args.weights, place, WRITE) = carry * inflow;
  weight_at(args.weights, place, CURRENT) = current;
}
