// Kernels that draw random numbers. docs/reference/ops/random.md defines the stream.
#ifndef OA_KERNELS_RANDOM_H
#define OA_KERNELS_RANDOM_H

#include "core/kernels/kernels.h"

// random: out, u8 mask? <- i32 seed [2] (low word first), x?. `x` and `mask` are for dropout.
// The seed is a matrix so that a recorded launch can be replayed with a fresh one.
// `out` is i32 or i64 for OA_INTEGERS, and i32 for OA_PERMUTATION, which is serial work and runs on the CPU alone.
typedef struct {
  enum { OA_UNIFORM, OA_NORMAL, OA_DROPOUT, OA_GUMBEL, OA_INTEGERS, OA_PERMUTATION } kind;
  double shift, scale; // out = shift + scale * draw; dropout keeps x / scale
  uint32_t threshold;  // dropout keeps an element whose word is at least this
  uint64_t subsequence, offset;
  int64_t lowest; // of the integers
  uint64_t span;  // how many different ones there are
} oa_random_params;

// sample: i32 choice [rows] <- logits [rows, candidates], uniform [rows]. With `top_p` below 1 the logits descend.
// A NaN is a fault, and so are two candidates of +inf.
typedef struct {
  double temperature, top_p;
} oa_sample_params;

#define OA_PHILOX_ROUNDS 10
#define OA_PHILOX_FIRST_FACTOR 0xD2511F53U
#define OA_PHILOX_SECOND_FACTOR 0xCD9E8D57U
#define OA_PHILOX_LOW_STEP 0x9E3779B9U
#define OA_PHILOX_HIGH_STEP 0xBB67AE85U

// Philox4x32-10: turns a counter, lowest word first, into four random words.
static inline void oa_philox(uint32_t words[4], uint32_t key_low, uint32_t key_high) {
#pragma GCC unroll 10
  for (int round = 0; round < OA_PHILOX_ROUNDS; round++) {
    uint64_t a = (uint64_t)OA_PHILOX_FIRST_FACTOR * words[0], b = (uint64_t)OA_PHILOX_SECOND_FACTOR * words[2];
    words[0] = (uint32_t)(b >> 32) ^ words[1] ^ key_low;
    words[1] = (uint32_t)b;
    words[2] = (uint32_t)(a >> 32) ^ words[3] ^ key_high;
    words[3] = (uint32_t)a;
    key_low += OA_PHILOX_LOW_STEP;
    key_high += OA_PHILOX_HIGH_STEP;
  }
}

// The seed of the generator's next draw is the first two words.
static inline void oa_draw_seed(oa_generator generator, uint32_t words[4]) {
  words[0] = (uint32_t)generator.count;
  words[1] = (uint32_t)(generator.count >> 32);
  words[2] = words[3] = 0;
  oa_philox(words, (uint32_t)generator.key, (uint32_t)(generator.key >> 32));
}

#endif
