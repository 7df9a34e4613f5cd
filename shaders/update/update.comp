#version 460
// One workgroup updates one piece of a value and its state, as src/core/cpu/float/update.c does.
#include "common.glsl"
#include "dtypes.glsl"
#include "functions.glsl"

// No constant selects the method or the dtype: with a single pipeline, only a step's first launch can fail to make it.
struct Arguments {
  address rate, faulted;
  int entries, method, counting, nesterov, decoupled;
  float momentum_kept, entering, square_kept, square_new; // each new share is rounded from f64, not taken from 1 here
  float log_beta1, log_beta2, eps, decay, limit;
};
PUSH_ARGUMENTS;
#include "update/entries.glsl"

#define LEAST uintBitsToFloat(0x00800000u)     // 2^-126
#define SQUARABLE uintBitsToFloat(0x5f000000u) // 2^63
const float REDUCTION = TWO_TO_MINUS_24 / 256;

float flushed(float x) { return abs(x) < LEAST ? 0 : x; }

float next_square(float square, float g) {
  precise float next = args.square_kept * square + args.square_new * g * g;
  return next;
}

float root_of(float square) { return real_sqrt(square < LEAST ? LEAST : square); }

void clip(oa_gpu_update_entry own, int i) {
  float length = f32_at(args.rate, 0);
  if (length <= args.limit) return;
  float value = load_float(own.value, i, own.dtype);
  precise float clipped = length < SQUARABLE / 8 ? value * (args.limit / (length + min(1e-6, length / 1024)))
                                                 : value * REDUCTION * (args.limit / f32_at(args.rate, 1));
  store_float(own.value, i, own.dtype, clipped);
}

void take_step(oa_gpu_update_entry own, int i, int method) {
  float rate = f32_at(args.rate, 0), step = own.count == 0 ? 1 : float(i32_at(own.count, 0)) + 1;
  float value = load_float(own.value, i, own.dtype), g = load_float(own.gradient, i, own.dtype), square = 0;
  bool decoupled = args.decoupled != 0;
  if (!decoupled && args.decay != 0) g += args.decay * value; // 0 * inf is NaN
  if (own.square != 0) {
    square = f32_at(own.square, i);
    if (next_square(square, g) == INFINITY && abs(g) != INFINITY) g = g < 0 ? -SQUARABLE : SQUARABLE;
    f32_at(own.square, i) = square = flushed(next_square(square, g));
  }
  if (method == OA_RMSPROP) {
    float mean = own.mean == 0 ? 0 : flushed(f32_at(own.mean, i) * args.square_kept + g * args.square_new);
    if (own.mean != 0) f32_at(own.mean, i) = mean;
    g /= root_of(square - mean * mean) + args.eps;
  }
  float direction = g;
  if (own.momentum != 0) {
    float entering = method == OA_SGD && step == 1 ? 1 : args.entering;
    f32_at(own.momentum, i) = direction = flushed(f32_at(own.momentum, i) * args.momentum_kept + g * entering);
    if (args.nesterov != 0) direction = g + direction * args.momentum_kept;
  }
  if (method == OA_MUON) direction = f32_at(own.direction, i);
  if (method == OA_ADAM) {
    precise float root = root_of(square) / real_sqrt(-real_expm1(step * args.log_beta2));
    direction = direction / -real_expm1(step * args.log_beta1) / (root + args.eps);
  }
  store_float(own.value, i, own.dtype, value * (decoupled ? 1 - rate * args.decay : 1) - rate * direction);
}

void main() {
  if (i32_at(args.faulted, 0) != 0) return;
  if (args.counting != 0) {
    if (INVOCATION >= args.entries) return;
    address count = table_entry(INVOCATION).count;
    if (float(i32_at(count, 0)) < args.limit) i32_at(count, 0) += 1;
    return;
  }
  oa_gpu_update_entry own = owner_of_piece(GROUP, args.entries);
  int start = (GROUP - own.first_piece) * OA_UPDATE_PIECE, end = min(start + OA_UPDATE_PIECE, own.elements);
  [[dont_unroll]] for (int i = start + THREAD; i < end; i += THREADS) {
    if (args.method == OA_CLIP) clip(own, i);
    else take_step(own, i, args.method);
  }
}
