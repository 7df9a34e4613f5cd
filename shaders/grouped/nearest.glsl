// What the two passes of the search for the nearest code share.
// `distances` and `candidates` are [tiles, count]: for each tile of codes and each point, the best in that tile.
struct Arguments {
  address result, distances, candidates, points, codes;
  int count, code_count, width, tiles;
};
PUSH_ARGUMENTS;

struct Match {
  float squared;
  int code;
};

// Code 0 is the answer where no distance is finite.
#define NO_MATCH Match(INFINITY, 0)

// `best` is never NaN.
Match nearer(Match best, Match other) {
  bool wins = other.squared < best.squared || (other.squared == best.squared && other.code < best.code);
  return Match(wins ? other.squared : best.squared, wins ? other.code : best.code);
}
