// The products of attention/products.glsl on tensor cores. Every row has a scale of its own. So a pair's score is the
// same in both passes, and a hidden key costs the others no precision, however large it is.
#include "square.glsl"

// Two squares of halves, whose rows have a cell of padding, and after them the power_below of each of their rows.
const int HALF_PITCH = SQUARE / 8 + 1, OWN = 0, OTHER = SQUARE * HALF_PITCH;
const int OWN_POWERS = 2 * OTHER, OTHER_POWERS = OWN_POWERS + SQUARE / 4;

float largest_of(vec4 values) { return max(max(abs(values.x), abs(values.y)), max(abs(values.z), abs(values.w))); }

uvec2 halves_of(vec4 values, float scale) {
  return uvec2(halves_of(values.xy * scale), halves_of(values.zw * scale));
}

// Four invocations take a row of a square, and each of them two cells.
mat4 fetch_rows(Rows rows, int first_row, int first_column) {
  mat4 values;
  [[unroll]] for (int i = 0; i < 4; i++) {
    values[i] = load_four(rows, first_row + member / 4, first_column + i / 2 * 32 + member % 4 * 8 + i % 2 * 4);
  }
  return values;
}

void share_rows(int square, int powers, mat4 values, float factor) {
  float largest = 0;
  [[unroll]] for (int i = 0; i < 4; i++) largest = max(largest, largest_of(values[i]));
  float power = power_below(team_max(largest, 4)), scale = scale_for_power(power);
  [[unroll]] for (int i = 0; i < 2; i++) {
    cells[square + member / 4 * HALF_PITCH + 4 * i + member % 4] =
        uvec4(halves_of(values[2 * i], scale), halves_of(values[2 * i + 1], scale));
  }
  if (member % 4 == 0) cells[powers + member / 16][member / 4 % 4] = floatBitsToUint(power * factor);
}

// This invocation's part of the product of the two squares, as if both had been scaled to 1 rather than HALF_TOP.
mat4 multiply_squares(bool other_along_depth) {
  barrier();
  clear_square();
  add_to_square(OWN, OTHER, HALF_PITCH, other_along_depth, SQUARE);
  share_square(PITCH);
  precise mat4 sums;
  [[unroll]] for (int i = 0; i < 4; i++) sums[i] = cell_at((4 * Y + i) * PITCH + X) * (1 / HALF_TOP / HALF_TOP);
  return sums;
}

mat4 dot_rows(Rows own, int first_own, Rows other, int first_other) {
  precise mat4 sums = mat4(0);
  for (int column = 0; column < own.width; column += SQUARE) {
    mat4 of_own = fetch_rows(own, first_own, column), of_other;
    if (SUBGROUP >= 32) of_other = fetch_rows(other, first_other, column); // if there are registers for both
    barrier();
    share_rows(OWN, OWN_POWERS, of_own, own.factor);
    forget(first_other + column);
    if (SUBGROUP < 32) of_other = fetch_rows(other, first_other, column);
    share_rows(OTHER, OTHER_POWERS, of_other, other.factor);
    mat4 products = multiply_squares(true);
    vec4 own_powers = cell_at(OWN_POWERS + Y), other_powers = cell_at(OTHER_POWERS + X);
    [[unroll]] for (int i = 0; i < 4; i++) sums[i] = fma(products[i], own_powers[i] * other_powers, sums[i]);
  }
  return sums;
}

// tile other. The other rows are the terms of these sums, so their powers go into the weights.
mat4 weigh_rounded(mat4 tile, Rows other, int first_other, int first_column) {
  mat4 of_other = fetch_rows(other, first_other, first_column);
  barrier();
  share_rows(OTHER, OTHER_POWERS, of_other, other.factor);
  barrier();
  vec4 other_powers = cell_at(OTHER_POWERS + X), powers;
  [[unroll]] for (int i = 0; i < 4; i++) {
    precise vec4 weights = tile[i] * other_powers;
    powers[i] = power_below(row_max(largest_of(weights)));
    uvec2 halves = halves_of(weights, scale_for_power(powers[i]));
    int cell = OWN + (4 * Y + i) * HALF_PITCH + X / 2;
    cells[cell][X % 2 * 2] = halves.x;
    cells[cell][X % 2 * 2 + 1] = halves.y;
  }
  precise mat4 sums = multiply_squares(false);
  [[unroll]] for (int i = 0; i < 4; i++) sums[i] *= powers[i];
  return sums;
}
