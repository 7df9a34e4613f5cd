// Elements of `args.x` less their mean. That is kept as a pivot, such as one of the elements, plus the rest, which
// loses nothing for data far from zero.
float pivot = 0, rest = 0;

float centered(int i) {
  precise float value = f32_at(args.x, i) - pivot - rest;
  return value;
}
