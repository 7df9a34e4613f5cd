// Prints the most f32 GFLOP/s that some threads reach with nothing but multiply-adds on registers.
// Usage: fma-peak THREADS
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

enum { STEPS = 1 << 24, TRIALS = 10, MOST_THREADS = 1024 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

// Enough independent chains to hide the latency. They start from, and end in, memory that the compiler cannot know.
static void *multiply_and_add(void *seed) {
  vector chains[CHAINS], factor = *(float *)seed + (vector){0};
  for (int i = 0; i < CHAINS; i++) chains[i] = factor * (float)i;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + factor;
  }
  for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
  for (int lane = 0; lane < LANES; lane++) *(float *)seed += chains[0][lane];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (count < 1 || count > MOST_THREADS) {
    fprintf(stderr, "usage: fma-peak THREADS\n");
    return 2;
  }
  pthread_t threads[MOST_THREADS];
  float seeds[MOST_THREADS];
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    double start = now();
    for (long i = 0; i < count; i++) {
      seeds[i] = 0.5F;
      if (pthread_create(&threads[i], NULL, multiply_and_add, &seeds[i]) != 0) return 1;
    }
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    double rate = 2e-9 * LANES * CHAINS * STEPS * (double)count / (now() - start);
    if (rate > best) best = rate;
  }
  printf("%.1f\n", best);
  return 0;
}
