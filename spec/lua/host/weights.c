// Weights that kernels keep packed: a host that writes to their memory is still obeyed, and the copies give way.
#include "host.h"

enum { ROWS = 9, WIDTH = 96, USES = 8 };

static const int64_t SQUARE[] = {WIDTH, WIDTH};

static oa_matrix *filled(oa_engine *engine, int64_t rows, int64_t columns) {
  const oa_any shape[] = {oa_any_integer(rows), oa_any_integer(columns)};
  return OA_APPLY(engine, "full", oa_any_list(shape, 2), oa_any_number(1)).matrix;
}

// The sum of all that a layer gives for inputs of 1 is ROWS times the sum of its weights.
static void check_uses(oa_engine *engine, oa_matrix *weight, double total, int uses) {
  for (int use = 0; use < uses; use++) {
    oa_scope_begin(engine);
    oa_any y = OA_APPLY(engine, "matMulNt", oa_any_matrix(filled(engine, ROWS, WIDTH)), oa_any_matrix(weight));
    CHECK(OA_APPLY(engine, "scalar", OA_APPLY(engine, "sum", y)).number == ROWS * total);
    oa_scope_end(engine);
  }
}

static void follows_the_hosts_writes(oa_engine *engine) {
  static float own[WIDTH * WIDTH];
  oa_matrix *wrapped = oa_matrix_wrap(engine, "f32", SQUARE, 2, own, NULL, NULL);
  oa_matrix *weight = filled(engine, WIDTH, WIDTH);
  check_uses(engine, weight, WIDTH * WIDTH, USES);
  float *elements = oa_matrix_data(weight);
  for (int round = 1; round <= 2; round++) {
    own[round]++, elements[round]++;
    check_uses(engine, wrapped, round, USES);
    check_uses(engine, weight, WIDTH * WIDTH + round, USES);
  }
}

static void takes_memory_and_gives_it_up(oa_engine *engine, const ledger *counts) {
  oa_matrix *weight = filled(engine, WIDTH, WIDTH);
  check_uses(engine, weight, WIDTH * WIDTH, 2);
  const size_t without_copy = counts->bytes;
  check_uses(engine, weight, WIDTH * WIDTH, USES);
  CHECK(counts->bytes >= without_copy + sizeof(float[WIDTH][WIDTH]));

  filled(engine, 1 << 12, 1 << 12);
  CHECK_ERROR(engine, OA_ERROR_MEMORY, "limit");
  CHECK(counts->bytes < 2 * sizeof(float[WIDTH][WIDTH]));
  check_uses(engine, weight, WIDTH * WIDTH, USES);
}

int main(void) {
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  options.memory_limit = 32 << 20;
  options.threads = 1;
  oa_engine *engine = oa_engine_new(&options);
  takes_memory_and_gives_it_up(engine, &counts);
  follows_the_hosts_writes(engine);
  CHECK_ERROR(engine, OA_SUCCESS, "");
  oa_engine_free(engine);
  CHECK(counts.bytes == 0);
  return 0;
}
