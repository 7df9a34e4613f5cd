#version 460
// Batch norm or its gradients, with a workgroup for each piece of each channel. A first dispatch leaves two sums per
// piece; in the second, every workgroup combines its channel's, in the same order, and writes its piece of the result.
#include "common.glsl"
#include "functions.glsl"
#include "team.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool TRAINING = false;
CONSTANT(2) bool SUMMING = false;

struct Arguments {
  address result, vectors[4]; // the kernel's outputs
  address x, gamma, inputs[3]; // then beta and the running statistics or, backward, the statistics and dy
  address partials;
  int channels, plane, count, pieces; // a channel has `count` elements, `plane` of them in each image
  float eps, momentum;
};
PUSH_ARGUMENTS;
#include "centered.glsl"

#define CHANNEL (GROUP / args.pieces)
#define PIECE (GROUP % args.pieces)
#define DY args.inputs[2]
#define of_channel(base) f32_at(base, CHANNEL)

int piece_start(int piece) { return min(piece * divide_up(args.count, args.pieces), args.count); }
int piece_size(int piece) { return piece_start(piece + 1) - piece_start(piece); }
int offset_of(int e) { return (e / args.plane * args.channels + CHANNEL) * args.plane + e % args.plane; }

// Runs over this invocation's share of the piece; `i` is the offset in x.
#define EACH_ELEMENT \
  for (int e = piece_start(PIECE) + THREAD, i = offset_of(e); e < piece_start(PIECE + 1); \
       e += THREADS, i = offset_of(e))

float total(float value) { return team_sum(value, THREADS); }

// Forward: the sum of x - pivot, and of the squares around the piece's own mean. Backward: of dy, and of dy (x - mean).
void sum_piece() {
  float first = 0, second = 0;
  EACH_ELEMENT {
    first += BACKWARD ? f32_at(DY, i) : centered(i);
    if (BACKWARD) second += f32_at(DY, i) * centered(i);
  }
  first = total(first);
  if (!BACKWARD) {
    rest = first / piece_size(PIECE);
    EACH_ELEMENT second += centered(i) * centered(i);
  }
  second = total(second);
  if (THREAD > 0) return;
  f32_at(args.partials, 2 * GROUP) = first;
  f32_at(args.partials, 2 * GROUP + 1) = second;
}

// Of the piece that has this invocation's number.
float partial(int which) {
  return THREAD < args.pieces ? f32_at(args.partials, 2 * (CHANNEL * args.pieces + THREAD) + which) : 0;
}

void record(float variance) {
  float mean = pivot + rest, kept = 1 - args.momentum, unbiased = variance * args.count / (args.count - 1);
  of_channel(args.vectors[0]) = mean;
  of_channel(args.vectors[1]) = variance;
  if (args.vectors[2] == 0) return;
  of_channel(args.vectors[2]) = kept * of_channel(args.inputs[1]) + args.momentum * mean;
  of_channel(args.vectors[3]) = kept * of_channel(args.inputs[2]) + args.momentum * unbiased;
}

void normalise() {
  float variance;
  if (TRAINING) {
    rest = total(partial(0)) / args.count;
    int size = THREAD < args.pieces ? piece_size(THREAD) : 0;
    float distance = size > 0 ? partial(0) / size - rest : 0;
    variance = total(partial(1) + size * distance * distance) / args.count;
    if (PIECE == 0 && THREAD == 0) record(variance);
  } else {
    variance = of_channel(args.inputs[2]);
  }
  float scale = of_channel(args.gamma) / real_sqrt(variance + args.eps), beta = of_channel(args.inputs[0]);
  EACH_ELEMENT f32_at(args.result, i) = centered(i) * scale + beta;
}

void differentiate() {
  float inverse_deviation = 1 / real_sqrt(of_channel(args.inputs[1]) + args.eps);
  float dbeta = total(partial(0)), dgamma = total(partial(1)) * inverse_deviation;
  if (PIECE == 0 && THREAD == 0) {
    of_channel(args.vectors[0]) = dgamma;
    of_channel(args.vectors[1]) = dbeta;
  }
  float scale = of_channel(args.gamma) * inverse_deviation;
  float shift = dbeta / args.count, slope = dgamma * inverse_deviation / args.count;
  EACH_ELEMENT f32_at(args.result, i) = scale * (f32_at(DY, i) - (TRAINING ? shift + centered(i) * slope : 0));
}

void main() {
  pivot = BACKWARD ? of_channel(args.inputs[0]) : TRAINING ? f32_at(args.x, offset_of(0)) : of_channel(args.inputs[1]);
  if (SUMMING) {
    sum_piece();
  } else if (BACKWARD) {
    differentiate();
  } else {
    normalise();
  }
}
