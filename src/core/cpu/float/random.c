// Philox draws, dropout, permutations, and sampling a class from logits.
#include "core/kernels/random.h"

#include <inttypes.h>

#include "core/cpu/rows.h"

// Philox turns a counter into a block of four words, and element i takes word i % 4 of block i / 4. So a draw depends
// on its position alone, whichever thread makes it. BLOCKS of them are drawn at once, in loops that vectorize.
enum { BLOCKS = 96, WORDS = 4 * BLOCKS };

#if defined(__AVX2__)
// Each lane holds a word in its lower half, and anything in the upper one. GCC does not find the one instruction that
// multiplies those.
typedef uint64_t lanes_of_words __attribute__((vector_size(VECTOR_BYTES)));
enum { BLOCKS_AT_ONCE = 3 * VECTOR_BYTES / 8 }; // three vectors, whose rounds overlap
_Static_assert(BLOCKS % BLOCKS_AT_ONCE == 0, "the words have room for what is drawn beyond the count");

// The source for SHUFFLE that takes two words from each operand in turn, from word n of the result on.
#define BY_BLOCKS(lane, n) (((lane) + (n)) / 4 * 2 + (lane) % 2 + (lane) / 2 % 2 * LANES)

FUNCTION lanes_of_words times(lanes_of_words words, uint64_t factor) {
  lanes_of_words product;
  __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(words), "v"(factor + (lanes_of_words){0}));
  return product;
}

// `oa_philox` on the counters from (high, low) on. It writes the words of BLOCKS_AT_ONCE blocks.
static void draw_blocks(uint32_t *words, uint64_t high, uint64_t low, uint32_t key_low, uint32_t key_high) {
  enum { WIDTH = VECTOR_BYTES / 8, VECTORS = BLOCKS_AT_ONCE / WIDTH };
  lanes_of_words state[VECTORS][4], counting;
  for (int lane = 0; lane < WIDTH; lane++) counting[lane] = (uint64_t)lane;
#pragma GCC unroll 4
  for (int v = 0; v < VECTORS; v++) {
    state[v][0] = low + (uint64_t)v * WIDTH + counting;
    state[v][2] = high - (lanes_of_words)(state[v][0] < low); // -1 where the lower half has wrapped
    state[v][1] = state[v][0] >> 32, state[v][3] = state[v][2] >> 32;
  }
#pragma GCC unroll 2
  for (int round = 0; round < OA_PHILOX_ROUNDS; round++) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) {
      const lanes_of_words a = times(state[v][0], OA_PHILOX_FIRST_FACTOR),
                           b = times(state[v][2], OA_PHILOX_SECOND_FACTOR);
      state[v][0] = b >> 32 ^ (state[v][1] ^ key_low), state[v][1] = b;
      state[v][2] = a >> 32 ^ (state[v][3] ^ key_high), state[v][3] = a;
    }
    key_low += OA_PHILOX_LOW_STEP, key_high += OA_PHILOX_HIGH_STEP;
  }
#pragma GCC unroll 4
  for (int v = 0; v < VECTORS; v++, words += 4 * WIDTH) {
    const vector front = (vector)((state[v][0] & UINT32_MAX) | state[v][1] << 32);
    const vector back = (vector)((state[v][2] & UINT32_MAX) | state[v][3] << 32);
    store((real *)words, SHUFFLE(front, back, BY_BLOCKS, 0));
    store((real *)words + LANES, SHUFFLE(front, back, BY_BLOCKS, LANES));
  }
}
#endif

// The words of elements [first, first + count), rounded up to whole blocks; `first` starts a block.
static void draw_words(uint32_t *restrict words, const oa_launch *launch, int64_t first, int64_t count) {
  const oa_random_params *params = launch->params.data;
  const uint32_t *seed = oa_cpu_input(launch, 0);
  const uint32_t key_low = seed[0], key_high = seed[1];
  const int64_t blocks = oa_divide_up(count, 4);
#if defined(__AVX2__)
  for (int64_t i = 0; i < blocks; i += BLOCKS_AT_ONCE) {
    const uint64_t low = params->offset + (uint64_t)(first / 4 + i);
    draw_blocks(words + 4 * i, params->subsequence + (low < params->offset), low, key_low, key_high);
  }
#else
  uint32_t counters[4][BLOCKS];
  for (int64_t i = 0; i < blocks; i++) {
    uint64_t low = params->offset + (uint64_t)(first / 4 + i), high = params->subsequence + (low < params->offset);
    counters[0][i] = (uint32_t)low;
    counters[1][i] = (uint32_t)(low >> 32);
    counters[2][i] = (uint32_t)high;
    counters[3][i] = (uint32_t)(high >> 32);
  }
  for (int64_t i = 0; i < blocks; i++) {
    uint32_t block[4] = {counters[0][i], counters[1][i], counters[2][i], counters[3][i]};
    oa_philox(block, key_low, key_high);
    for (int word = 0; word < 4; word++) words[4 * i + word] = block[word];
  }
#endif
}

// In [0, 1), from the upper 24 bits, which a float holds exactly.
FUNCTION real uniform(uint32_t word) { return R((int32_t)(word >> 8)) * R(0x1p-24); }

// `real_sin` and `real_cos` for an angle in [0, 2 pi]. Its turns need only two pieces of 1 / (2 pi) to give the same
// f32.
#if defined(OA_CPU_WIDE_FUNCTIONS_H)
FUNCTION double few_turns_of(float x) { return fraction_of(x * 0x1.45f306dp-3) + x * 0x1.9391054a7f09dp-32; }

FUNCTION real sin_within_turn(real angle) {
  double turns = few_turns_of(angle);
  return R(sine_of_turns(fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns));
}

FUNCTION real cos_within_turn(real angle) { return R(sine_of_turns(0.25 - fabs(few_turns_of(angle)))); }
#else
#define sin_within_turn real_sin
#define cos_within_turn real_cos
#endif

// Box-Muller: from uniform u in (0, 1] and v, two normal draws are sqrt(-2 ln u) times cos(2 pi v) and sin(2 pi v).
// Whole pairs are drawn, as only that loop vectorizes; `words` has them, since it ends with a whole block.
static void draw_normal(real *out, const uint32_t *words, int64_t count, real mean, real deviation) {
  real draws[WORDS];
  for (int64_t pair = 0; pair < (count + 1) / 2; pair++) {
    real radius = real_sqrt(-2 * real_log(uniform(words[2 * pair]) + R(0x1p-24))),
         angle = R(2 * OA_PI) * uniform(words[2 * pair + 1]);
    draws[2 * pair] = mean + deviation * (radius * cos_within_turn(angle));
    draws[2 * pair + 1] = mean + deviation * (radius * sin_within_turn(angle));
  }
  memcpy(out, draws, (size_t)count * sizeof(real));
}

// -log(-log(1 - u)). The largest of many draws come from the smallest u, so those keep all 32 bits of their words.
FUNCTION real gumbel(uint32_t word) {
  real u = (R(word) + R(0.5)) * R(0x1p-32), highest = 1 - R(0x1p-24);
  return -real_log(-real_log1p(-(u < highest ? u : highest)));
}

static void draw_range(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const oa_random_params *params = launch->params.data;
  const real shift = R(params->shift), scale = R(params->scale), *x = oa_cpu_input(launch, 1);
  const uint32_t threshold = params->threshold;
  uint8_t *mask = oa_cpu_output(launch, 1);
  uint32_t *words = scratch;
  for (; first < end; first += WORDS) {
    int64_t count = oa_min(WORDS, end - first);
    real *restrict out = (real *)oa_cpu_output(launch, 0) + first;
    draw_words(words, launch, first, count);
    if (params->kind == OA_UNIFORM) {
      for (int64_t i = 0; i < count; i++) out[i] = shift + scale * uniform(words[i]);
    } else if (params->kind == OA_NORMAL) {
      draw_normal(out, words, count, shift, scale);
    } else if (params->kind == OA_GUMBEL) {
      for (int64_t i = 0; i < count; i++) out[i] = gumbel(words[i]);
    } else {
      for (int64_t i = 0; i < count; i++) {
        real kept = x[first + i] / scale;
        out[i] = words[i] >= threshold ? kept : 0;
      }
      for (int64_t i = 0; mask && i < count; i++) mask[first + i] = words[i] >= threshold;
    }
  }
}

// floor(span * f), for the fraction f in [0, 1) whose digits are `count` words, lowest first. With 32 more bits in f
// than in the span, the chances of two results differ by a share of 2^-32 at most.
FUNCTION uint64_t integer_below(uint64_t span, const uint32_t *words, int count) {
  uint64_t high = span >> 32, low = (uint32_t)span, carry = 0;
  for (int i = 0; i < count; i++) carry = (((uint32_t)carry + words[i] * low) >> 32) + (carry >> 32) + words[i] * high;
  return carry;
}

static void draw_integers(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const oa_random_params params = *(const oa_random_params *)launch->params.data;
  const oa_dtype dtype = launch->outputs.items[0]->dtype;
  const int digits = params.span > 1ULL << 32 ? 4 : 2;
  void *out = oa_cpu_output(launch, 0);
  uint32_t *words = scratch;
  for (; first < end; first += WORDS / digits) {
    int64_t count = oa_min(WORDS / digits, end - first);
    draw_words(words, launch, first * digits, count * digits);
    if (dtype == OA_I32) { // the one span beyond 32 bits is that of all i32, whose draw is the upper word
      const uint32_t span = (uint32_t)params.span, lowest = (uint32_t)params.lowest;
      for (int64_t i = 0; i < count; i++)
        ((uint32_t *)out)[first + i] =
            lowest + (span ? (uint32_t)integer_below(span, words + 2 * i, 2) : words[2 * i + 1]);
    } else {
      for (int64_t i = 0; i < count; i++)
        ((uint64_t *)out)[first + i] = (uint64_t)params.lowest + integer_below(params.span, words + digits * i, digits);
    }
  }
}

// Fisher and Yates's shuffle: each number in turn takes one of the places so far, whose holder moves to the end.
static void draw_permutation(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)first, (void)end;
  const oa_launch *launch = context;
  int32_t *out = oa_cpu_output(launch, 0);
  uint32_t *words = scratch;
  for (int64_t i = 0, length = oa_elements(launch->outputs.items[0]); i < length && oa_cpu_reaches(i); i++) {
    if (2 * i % WORDS == 0) draw_words(words, launch, 2 * i, oa_min(WORDS, 2 * (length - i)));
    uint64_t place = integer_below((uint64_t)i + 1, words + 2 * i % WORDS, 2);
    out[i] = (int64_t)place < i ? out[place] : 0;
    out[place] = (int32_t)i;
  }
}

void VARIANT(oa_cpu_random)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_random_params *params = launch->params.data;
  if (params->kind == OA_PERMUTATION) {
    oa_cpu_for(cpu, 1, 1, sizeof(uint32_t[WORDS]), draw_permutation, launch);
  } else {
    oa_cpu_for(cpu, oa_elements(launch->outputs.items[0]), 12 * (int64_t)WORDS, sizeof(uint32_t[WORDS]),
               params->kind == OA_INTEGERS ? draw_integers : draw_range, launch);
  }
}

typedef struct {
  oa_cpu *cpu;
  const oa_launch *launch;
} sample_job;

// Whether the logits define a distribution. One infinity does, as all the mass is then its own.
static bool check_logits(oa_cpu *cpu, const real *logits, int64_t count, int64_t row) {
  int64_t nans = 0, infinities = 0;
  OA_FOR_LONG(i, count) {
    nans += is_nan(logits[i]);
    infinities += logits[i] == INFINITY;
  }
  if (nans == 0 && infinities <= 1) return true;
  oa_cpu_fault(cpu, "row %" PRId64 " of the logits holds %s", row, nans > 0 ? "NaN" : "+inf more than once");
  return false;
}

// Weighs each candidate by e^((logit - top) / temperature), and takes the one at which the running sum passes `draw`
// times the total. Top-p first keeps only as many leading candidates as make up that share of the total.
static int32_t choose_candidate(const oa_sample_params *params, const real *logits, int64_t count, real draw,
                                real *weights) {
  real top = long_row_max(logits, count), temperature = R(params->temperature);
  OA_FOR_LONG(i, count) {
    real weight = logits[i] == top ? 1 : real_exp((logits[i] - top) / temperature);
    weights[i] = weight > 0 && logits[i] > -INFINITY ? weight : 0;
  }
  wide total = row_sum(weights, count, 0);
  if (params->top_p < 1) {
    wide needed = params->top_p * total;
    int64_t kept = 1;
    for (total = weights[0]; kept < count && total < needed && oa_cpu_reaches(kept); kept++) total += weights[kept];
    count = kept;
  }
  wide running = 0, target = draw * total;
  int32_t choice = 0;
  for (int64_t i = 0; i < count && running <= target && oa_cpu_reaches(i); i++) {
    running += weights[i];
    if (weights[i] > 0) choice = (int32_t)i;
  }
  return choice;
}

static void sample_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  const sample_job *job = context;
  const oa_launch *launch = job->launch;
  const real *logits = oa_cpu_input(launch, 0), *draws = oa_cpu_input(launch, 1);
  int32_t *choices = oa_cpu_output(launch, 0);
  int64_t count = oa_size(launch->inputs.items[0], 1);
  for (int64_t row = first; row < end && check_logits(job->cpu, logits + row * count, count, row); row++) {
    choices[row] = choose_candidate(launch->params.data, logits + row * count, count, draws[row], scratch);
  }
}

void VARIANT(oa_cpu_sample)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *logits = launch->inputs.items[0];
  int64_t count = oa_size(logits, 1);
  oa_cpu_for(cpu, oa_size(logits, 0), oa_cpu_grain(8 * count), (size_t)count * sizeof(real), sample_rows,
             &(sample_job){cpu, launch});
}
