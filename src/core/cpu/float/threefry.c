// The Threefry block function, on many keys and counters at once.
#include "core/kernels/threefry.h"
#include "core/cpu/real.h"

static void mix_pairs(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  static const int rotations[] = {OA_THREEFRY_ROTATIONS};
  const oa_launch *launch = context;
  const uint32_t *keys = oa_cpu_input(launch, 0), *counters = oa_cpu_input(launch, 1);
  uint32_t *out = oa_cpu_output(launch, 0);
  INDEPENDENT_ITERATIONS
  for (int64_t i = first; i < end; i++) {
    const uint32_t key[] = {keys[2 * i], keys[2 * i + 1], keys[2 * i] ^ keys[2 * i + 1] ^ OA_THREEFRY_PARITY};
    uint32_t x0 = counters[2 * i] + key[0], x1 = counters[2 * i + 1] + key[1];
#pragma GCC unroll 20
    for (uint32_t round = 0; round < OA_THREEFRY_ROUNDS; round++) {
      int rotation = rotations[round % OA_COUNT(rotations)];
      x0 += x1;
      x1 = (x1 << rotation | x1 >> (32 - rotation)) ^ x0;
      if (round % 4 != 3) continue;
      uint32_t injection = (round + 1) / 4;
      x0 += key[injection % 3];
      x1 += key[(injection + 1) % 3] + injection;
    }
    out[2 * i] = x0;
    out[2 * i + 1] = x1;
  }
}

void VARIANT(oa_cpu_threefry)(oa_cpu *cpu, const oa_launch *launch) {
  oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]) / 2, oa_cpu_grain(16), 0, mix_pairs, launch);
}
