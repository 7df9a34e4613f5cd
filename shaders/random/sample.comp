#version 460
// One workgroup draws one row's candidate. Its invocations sum consecutive chunks of the weights; the first of them
// then walks over those sums, and through the chunk where it ends.
#include "common.glsl"
#include "functions.glsl"
#include "team.glsl"

struct Arguments {
  address choices, logits, draws, nan_fault, infinity_fault;
  int count;
  float temperature, top_p;
};
PUSH_ARGUMENTS;

shared float sums[gl_WorkGroupSize.x];
float top;
int chunk;

float weight_of(int candidate) {
  float logit = f32_at(args.logits, GROUP * args.count + candidate);
  float weight = logit == top ? 1 : real_exp((logit - top) / args.temperature);
  return weight > 0 && logit > -INFINITY ? weight : 0;
}

// The first candidate below `end` whose running weight passes the target, else the last that has any weight.
int find(float target, bool reaching_suffices, int end, out float running) {
  int start = 0;
  float passed = 0;
  running = 0;
  for (int i = 0; i < divide_up(end, chunk) && (reaching_suffices ? passed < target : passed <= target); i++) {
    if (sums[i] == 0) continue;
    start = i * chunk;
    running = passed;
    passed += sums[i];
  }
  int found = start;
  for (int candidate = start; candidate < min(start + chunk, end); candidate++) {
    float weight = weight_of(candidate);
    running += weight;
    if (weight > 0) found = candidate;
    if (reaching_suffices ? running >= target : running > target) break;
  }
  return found;
}

void main() {
  top = -INFINITY;
  float infinities = 0; // one defines a distribution, as all the mass is then its own
  for (int i = THREAD; i < args.count; i += THREADS) {
    float logit = f32_at(args.logits, GROUP * args.count + i);
    if (isnan(logit)) report_fault(args.nan_fault, GROUP, 0);
    if (logit == INFINITY) infinities++;
    top = larger(logit, top);
  }
  if (team_sum(infinities, THREADS) > 1 && THREAD == 0) report_fault(args.infinity_fault, GROUP, 0);
  top = team_max(top, THREADS);
  chunk = divide_up(args.count, THREADS);
  float total = 0;
  for (int i = THREAD * chunk; i < min((THREAD + 1) * chunk, args.count); i++) total += weight_of(i);
  sums[THREAD] = total;
  total = team_sum(total, THREADS);
  barrier();
  if (THREAD != 0) return;
  int end = args.top_p < 1 ? find(args.top_p * total, true, args.count, total) + 1 : args.count;
  i32_at(args.choices, GROUP) = find(f32_at(args.draws, GROUP) * total, false, end, total);
}
