// Reductions over a team: a power of two of neighbouring invocations. The whole workgroup must call these together,
// and every member of a team gets the same result.
shared int exchanged[gl_WorkGroupSize.x];

// The value of the invocation whose number differs in the bit `distance`.
int exchange(int value, int distance) {
  if (distance < SUBGROUP) return subgroupShuffleXor(value, uint(distance));
  barrier();
  exchanged[THREAD] = value;
  barrier();
  return exchanged[THREAD ^ distance];
}

float exchange(float value, int distance) { return intBitsToFloat(exchange(floatBitsToInt(value), distance)); }

float team_sum(float value, int team) {
  for (int distance = 1; distance < team; distance *= 2) value += exchange(value, distance);
  return value;
}

// Gives `best` where `candidate` is NaN.
float larger(float candidate, float best) { return candidate > best ? candidate : best; }

float team_max(float value, int team) {
  for (int distance = 1; distance < team; distance *= 2) value = larger(exchange(value, distance), value);
  return value;
}
