#version 460
// Batch norm or its gradients, with a workgroup for each piece of each channel. A first dispatch leaves four sums per
// piece; in the second, every workgroup combines its channel's, in the same order, and writes its piece of the result.
#include "common.glsl"
#include "fours.glsl"
#include "functions.glsl"
#include "team.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool TRAINING = false; // always, going forward
CONSTANT(2) bool SUMMING = false;
CONSTANT(3) bool BY_ROWS = false; // gamma and beta are [C, H]

struct Arguments {
  address result, vectors[4]; // the kernel's outputs
  address x, gamma, inputs[3]; // then beta and the running statistics or, backward, the statistics and dy
  address partials;
  int channels, run, count, pieces; // a channel has `count` elements: `run` in each image or, BY_ROWS, in each row
  float eps, momentum;
};
PUSH_ARGUMENTS;
#include "centered.glsl"

#define CHANNEL (GROUP / args.pieces)
#define PIECE (GROUP % args.pieces)
#define DY args.inputs[2]
#define X read_run(args.x, i)
#define of_channel(base) f32_at(base, CHANNEL)

int piece_start(int piece) {
  return min(piece * divide_up(args.count / RUN_LENGTH, args.pieces) * RUN_LENGTH, args.count);
}
int piece_size(int piece) { return piece_start(piece + 1) - piece_start(piece); }
int offset_of(int e) {
  return BY_ROWS ? CHANNEL * args.count + e : (e / args.run * args.channels + CHANNEL) * args.run + e % args.run;
}

// Gamma or beta for the element at offset `i`.
float weight_at(address weights, int i) { return read_f32(weights, BY_ROWS ? i / args.run : CHANNEL); }

// A gamma that varies within the channel goes with dy, and any other with the channel's scale.
#define dy_at(i) (BY_ROWS ? read_run(DY, i) * weight_at(args.gamma, i) : read_run(DY, i))

// Runs over this invocation's share of the piece; `i` is the offset of a run in x.
#define EACH_ELEMENT \
  for (int e = piece_start(PIECE) + THREAD * RUN_LENGTH, i = offset_of(e); e < piece_start(PIECE + 1); \
       e += THREADS * RUN_LENGTH, i = offset_of(e)) \
  EACH_OF_RUN

vec2 totals(vec2 values) { return team_sums(values, THREADS); }

// Forward: the sums of x - pivot, and of the squares around the piece's own mean, each at both scales. Backward: of dy,
// of the shrunk (x - mean)^2, and of dy (x - mean) at both scales.
void sum_piece() {
  vec2 first = vec2(0), second = vec2(0);
  EACH_ELEMENT {
    vec2 x = centered_twice(X);
    first += BACKWARD ? vec2(dy_at(i), x.y * x.y) : x;
    if (BACKWARD) second += dy_at(i) * x;
  }
  first = totals(first);
  if (!BACKWARD) {
    rest = first / piece_size(PIECE);
    EACH_ELEMENT second += centered_twice(X) * centered_twice(X);
  }
  second = totals(second);
  if (THREAD == 0) vec4_at(args.partials, 4 * GROUP) = vec4(first, second);
}

// Of the piece that has this invocation's number.
vec4 partial() { return THREAD < args.pieces ? vec4_at(args.partials, 4 * (CHANNEL * args.pieces + THREAD)) : vec4(0); }

void record(float variance) {
  float growth = 1 / chosen(BOTH_SCALES), kept = 1 - args.momentum;
  precise float mean = chosen(pivot + rest) * growth, whole = variance * growth * growth;
  precise float added = args.momentum * (variance * (args.count / (args.count - 1.0))) * growth * growth;
  of_channel(args.vectors[0]) = mean;
  of_channel(args.vectors[1]) = whole;
  if (args.vectors[2] == 0) return;
  of_channel(args.vectors[2]) = kept * of_channel(args.inputs[1]) + args.momentum * mean;
  of_channel(args.vectors[3]) = kept * of_channel(args.inputs[2]) + added;
}

void normalise() {
  rest = totals(partial().xy) / args.count;
  int size = THREAD < args.pieces ? piece_size(THREAD) : 0;
  vec2 distance = size > 0 ? partial().xy / size - rest : vec2(0);
  vec2 variance = totals(partial().zw + size * distance * distance) / args.count;
  is_shrunk = overflowed(variance.x);
  if (PIECE == 0 && THREAD == 0) record(chosen(variance));
  float inverse_deviation = inverse_deviation_of(variance, args.eps);
  EACH_ELEMENT {
    precise float scale = weight_at(args.gamma, i) * inverse_deviation;
    store_run(args.result, i, centered(X) * scale + weight_at(args.inputs[0], i));
  }
}

// The gradients of gamma and beta, BY_ROWS. The channel's workgroups take its rows in turn.
void sum_rows(float inverse_deviation) {
  int rows = args.count / args.run;
  for (int row = CHANNEL * rows + PIECE; row < (CHANNEL + 1) * rows; row += args.pieces) {
    vec2 sums = vec2(0);
    for (int i = row * args.run + THREAD; i < (row + 1) * args.run; i += THREADS)
      sums += read_f32(DY, i) * vec2(normalised(read_f32(args.x, i), inverse_deviation), 1);
    sums = totals(sums);
    if (THREAD == 0) {
      f32_at(args.vectors[0], row) = sums.x;
      f32_at(args.vectors[1], row) = sums.y;
    }
  }
}

// A variance that did not fit where it was saved is taken from the shrunk squares.
void differentiate() {
  vec2 sums = totals(partial().xy), products = totals(partial().zw);
  vec2 variance = vec2(of_channel(args.inputs[1]), sums.y / args.count);
  is_shrunk = TRAINING && overflowed(variance.x);
  float inverse_deviation = inverse_deviation_of(variance, args.eps), dbeta = sums.x;
  precise float dgamma = !is_shrunk && overflowed(products.x) ? products.y * inverse_deviation / SHRINK
                                                              : chosen(products) * inverse_deviation;
  if (BY_ROWS) {
    sum_rows(inverse_deviation);
  } else if (PIECE == 0 && THREAD == 0) {
    of_channel(args.vectors[0]) = dgamma;
    of_channel(args.vectors[1]) = dbeta;
  }
  precise float scale = (BY_ROWS ? 1 : of_channel(args.gamma)) * inverse_deviation * chosen(BOTH_SCALES);
  float shift = dbeta / args.count, slope = dgamma * inverse_deviation / args.count;
  EACH_ELEMENT store_run(args.result, i, scale * (dy_at(i) - (TRAINING ? shift + centered(X) * slope : 0)));
}

void main() {
  set_pivot(BACKWARD ? of_channel(args.inputs[0]) : read_f32(args.x, offset_of(0)));
  if (SUMMING) {
    sum_piece();
  } else if (BACKWARD) {
    differentiate();
  } else {
    normalise();
  }
}
