// The logarithm of a row's sum of e^(x - top). The largest element gives 1, and adding that would round away the others
// where they are tiny, so the two are kept apart. Needs functions.glsl and team.glsl.

// An element's term: first if it is below the largest, and second if it equals it.
vec2 mass_of(float x, float top) {
  precise float shifted = x - top;
  return shifted == 0 ? vec2(0, 1) : vec2(quick_exp(shifted), 0);
}

// The row's sum less 1, from each invocation's sum of terms.
float others_mass(vec2 mass, int team) {
  precise float others = team_sum(mass.x, team) + (team_sum(mass.y, team) - 1);
  return others;
}

float log_of_total(float others) { return isnan(others) ? others : real_log1p(others); }
