// Elements less their mean. That is kept as a pivot, such as one of the elements, plus the rest, which
// loses nothing for data far from zero.
#include "shrink.glsl"

// The first component of each is for the elements as they are, and the second for them times SHRINK.
const vec2 BOTH_SCALES = vec2(1, SHRINK);
vec2 pivot = vec2(0), rest = vec2(0);

void set_pivot(float x) { pivot = vec2(x, shrunk(x)); }

vec2 centered_twice(float x) {
  precise vec2 value = x * BOTH_SCALES - pivot - rest;
  return value;
}

vec2 team_sums(vec2 sums, int team) { return vec2(team_sum(sums.x, team), team_sum(sums.y, team)); }

// Which of the two the rest of the shader works with.
bool is_shrunk = false;
float chosen(vec2 both) { return is_shrunk ? both.y : both.x; }
float centered(float x) { return chosen(centered_twice(x)); }

// Of the chosen elements. eps is lost beside a variance that has overflowed.
float inverse_deviation_of(vec2 variance, float eps) { return 1 / real_sqrt(chosen(variance + vec2(eps, 0))); }

float normalised(float x, float inverse_deviation) {
  precise float value = centered(x) * inverse_deviation;
  return value;
}
