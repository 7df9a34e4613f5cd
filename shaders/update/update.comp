#version 460
// One invocation updates one element of a value and its state, as src/core/cpu/float/update.c does.
#include "common.glsl"
#include "dtypes.glsl"
#include "functions.glsl"

// No constant selects the method or the dtype: with a single pipeline, only a step's first launch can fail to make it.
struct Arguments {
  address value, momentum, square, mean, gradient, rate, count, faulted;
  int elements, kind; // a byte each for the method, the dtype, `nesterov` and `decoupled`
  float momentum_kept, entering, square_kept, square_new; // each new share is rounded from f64, not taken from 1 here
  float log_beta1, log_beta2, eps, decay, limit;
};
PUSH_ARGUMENTS;
#define KIND(byte) (args.kind >> 8 * (byte) & 255)

#define LEAST uintBitsToFloat(0x00800000u)     // 2^-126
#define SQUARABLE uintBitsToFloat(0x5f000000u) // 2^63
const float REDUCTION = TWO_TO_MINUS_24 / 256;

float flushed(float x) { return abs(x) < LEAST ? 0 : x; }

float next_square(float square, float g) {
  precise float next = args.square_kept * square + args.square_new * g * g;
  return next;
}

float root_of(float square) { return real_sqrt(square < LEAST ? LEAST : square); }

void clip(int i) {
  float length = f32_at(args.rate, 0);
  if (length <= args.limit) return;
  float value = load_float(args.value, i, KIND(1));
  precise float clipped = length < SQUARABLE / 8 ? value * (args.limit / (length + min(1e-6, length / 1024)))
                                                 : value * REDUCTION * (args.limit / f32_at(args.rate, 1));
  store_float(args.value, i, KIND(1), clipped);
}

// Muon has no mean, and its direction comes in that place.
void take_step(int i, int method, int dtype) {
  float rate = f32_at(args.rate, 0), step = args.count == 0 ? 1 : float(i32_at(args.count, 0)) + 1;
  float value = load_float(args.value, i, dtype), g = load_float(args.gradient, i, dtype), square = 0;
  bool decoupled = KIND(3) != 0;
  if (!decoupled && args.decay != 0) g += args.decay * value; // 0 * inf is NaN
  if (args.square != 0) {
    square = f32_at(args.square, i);
    if (next_square(square, g) == INFINITY && abs(g) != INFINITY) g = g < 0 ? -SQUARABLE : SQUARABLE;
    f32_at(args.square, i) = square = flushed(next_square(square, g));
  }
  if (method == OA_RMSPROP) {
    float mean = args.mean == 0 ? 0 : flushed(f32_at(args.mean, i) * args.square_kept + g * args.square_new);
    if (args.mean != 0) f32_at(args.mean, i) = mean;
    g /= root_of(square - mean * mean) + args.eps;
  }
  float direction = g;
  if (args.momentum != 0) {
    float entering = method == OA_SGD && step == 1 ? 1 : args.entering;
    f32_at(args.momentum, i) = direction = flushed(f32_at(args.momentum, i) * args.momentum_kept + g * entering);
    if (KIND(2) != 0) direction = g + direction * args.momentum_kept;
  }
  if (method == OA_MUON) direction = f32_at(args.mean, i);
  if (method == OA_ADAM) {
    precise float root = root_of(square) / real_sqrt(-real_expm1(step * args.log_beta2));
    direction = direction / -real_expm1(step * args.log_beta1) / (root + args.eps);
  }
  store_float(args.value, i, dtype, value * (decoupled ? 1 - rate * args.decay : 1) - rate * direction);
}

void main() {
  int i = INVOCATION, method = KIND(0);
  if (i >= args.elements || i32_at(args.faulted, 0) != 0) return;
  if (method == OA_COUNT_STEP) {
    if (float(i32_at(args.value, 0)) < args.limit) i32_at(args.value, 0) += 1;
  } else if (method == OA_CLIP) {
    clip(i);
  } else {
    take_step(i, method, KIND(1));
  }
}
