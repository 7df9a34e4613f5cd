// <oa/oa.h> by itself: no Lua state is made.
#include "host.h"

#define SHAPE(...) (const int64_t[]){__VA_ARGS__}, (int)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

static oa_any filled(oa_engine *engine, int64_t rows, int64_t columns, double value) {
  const oa_any shape[] = {oa_any_integer(rows), oa_any_integer(columns)};
  return OA_APPLY(engine, "full", oa_any_list(shape, 2), oa_any_number(value));
}

static double total(oa_engine *engine, oa_any x) {
  return OA_APPLY(engine, "scalar", OA_APPLY(engine, "sum", x)).number;
}

// y = 2 a - 3 b
static void fits_a_line(oa_engine *engine, ledger *counts) {
  oa_any x = oa_any_matrix(oa_matrix_new(engine, "f32", SHAPE(3, 2), (float[]){1, 0, 0, 1, 1, 1}));
  oa_any y = oa_any_matrix(oa_matrix_new(engine, "f32", SHAPE(3, 1), (float[]){2, -3, -1}));
  float weights[2] = {0};
  oa_matrix *w = oa_matrix_require_grad(engine, oa_matrix_wrap(engine, "f32", SHAPE(2, 1), weights, NULL, NULL), true);
  CHECK(oa_matrix_data(w) == weights && !oa_matrix_grad(engine, w));
  size_t warm_bytes = 0;
  for (int step = 0; step < 200; step++) {
    oa_scope_begin(engine);
    oa_any loss = OA_APPLY(engine, "mseLoss", OA_APPLY(engine, "matmul", x, oa_any_matrix(w)), y);
    oa_matrix_backward(engine, loss.matrix);
    oa_engine_set_recording(engine, false);
    oa_any change = OA_APPLY(engine, "mul", oa_any_matrix(oa_matrix_grad(engine, w)), oa_any_number(0.3));
    OA_APPLY(engine, "subInPlace", oa_any_matrix(w), change);
    oa_engine_set_recording(engine, true);
    oa_matrix_zero_grad(engine, w);
    oa_scope_end(engine);
    if (step == 5) warm_bytes = counts->bytes;
  }
  CHECK_ERROR(engine, OA_SUCCESS, "");
  CHECK(fabsf(weights[0] - 2) < 1e-4F && fabsf(weights[1] + 3) < 1e-4F && counts->bytes == warm_bytes);
}

static void copies_elements(oa_engine *engine) {
  oa_matrix *m = oa_matrix_new(engine, "i32", SHAPE(2, 3), NULL);
  int32_t elements[] = {1, 2, 3, 4, 5, 6};
  oa_matrix_write(engine, m, elements, sizeof elements);
  oa_matrix *flipped = OA_APPLY(engine, "transpose", oa_any_matrix(m), oa_any_integer(0), oa_any_integer(1)).matrix;
  CHECK(oa_matrix_rank(flipped) == 2 && oa_matrix_shape(flipped)[0] == 3 && strcmp(oa_matrix_dtype(m), "i32") == 0);
  oa_matrix_read(engine, oa_matrix_to(engine, flipped, "cpu"), elements, sizeof elements);
  CHECK(memcmp(elements, (int32_t[]){1, 4, 2, 5, 3, 6}, sizeof elements) == 0);
  oa_matrix_read(engine, m, elements, sizeof elements - 1);
  CHECK_ERROR(engine, OA_ERROR, "oa_matrix_read: an i32 matrix [2, 3] takes 24 bytes, got 23");
}

static void loads_weights_from_memory(oa_engine *engine) {
  oa_scope_begin(engine);
  const oa_any weights[] = {oa_any_named("a", filled(engine, 2, 2, 1.5)), oa_any_named("b", filled(engine, 1, 3, -1))};
  oa_any file = oa_serialize(engine, oa_any_list(weights, 2));
  oa_any loaded = oa_deserialize(engine, file.text, file.count);
  CHECK(loaded.count == 2 && oa_any_field(loaded, "c").kind == OA_ANY_NIL);
  oa_matrix *kept = oa_matrix_keep(engine, oa_any_field(loaded, "a").matrix);
  oa_deserialize(engine, file.text, file.count - 1);
  oa_scope_end(engine);
  CHECK_ERROR(engine, OA_ERROR, "oa_deserialize: ");
  CHECK(total(engine, oa_any_matrix(kept)) == 6);

  const oa_any namesake = oa_any_named("a", oa_any_matrix(kept));
  oa_serialize(engine, oa_any_list((const oa_any[]){namesake, namesake}, 2));
  CHECK_ERROR(engine, OA_ERROR, "oa_serialize: the name \"a\" is given twice");
}

static void count_release(void *owner) { ++*(int *)owner; }

static void gives_memory_back(oa_engine *engine) {
  float elements[4] = {0};
  int releases = 0;
  oa_matrix *m = oa_matrix_wrap(engine, "f32", SHAPE(4), elements, count_release, &releases);
  oa_matrix *view = OA_APPLY(engine, "detach", oa_any_matrix(m)).matrix;
  oa_matrix_free(engine, m);
  CHECK(releases == 0);
  oa_matrix_free(engine, view);
  CHECK(releases == 1 && !oa_matrix_wrap(engine, "f33", SHAPE(4), elements, count_release, &releases) && releases == 2);
  CHECK_ERROR(engine, OA_ERROR, "got 'f33'");
  oa_matrix_free(engine, view);
  CHECK_ERROR(engine, OA_ERROR, "already freed");
}

static void refuses_bad_calls(oa_engine *engine) {
  oa_any x = filled(engine, 2, 3, 1);
  CHECK(OA_APPLY(engine, "relu", OA_APPLY(engine, "matmul", x, x)).kind == OA_ANY_NIL &&
        !filled(engine, 1, 1, 0).matrix);
  CHECK_ERROR(engine, OA_ERROR, "matmul: ");
  OA_APPLY(engine, "update", x);
  CHECK_ERROR(engine, OA_ERROR, "there is no op 'update'");
  oa_matrix_new(engine, "f32", SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1), NULL);
  CHECK_ERROR(engine, OA_ERROR, "1 to 8 sizes, got 9");
  oa_matrix_new(engine, "f32", SHAPE(-1), NULL);
  CHECK_ERROR(engine, OA_ERROR, "[-1]");
  oa_matrix_backward(engine, NULL);
  CHECK_ERROR(engine, OA_ERROR, "got NULL");
  oa_scope_end(engine);
  CHECK_ERROR(engine, OA_ERROR, "no scope is open");
  oa_any cycle = oa_any_list(&cycle, 1);
  OA_APPLY(engine, "zeros", cycle);
  CHECK_ERROR(engine, OA_ERROR, "holds itself");
  oa_engine *other = oa_engine_new(NULL);
  OA_APPLY(other, "relu", x);
  CHECK_ERROR(other, OA_ERROR, "another engine");
  oa_engine_free(other);
}

static void keeps_limits(oa_engine *engine) {
  oa_matrix_new(engine, "u8", SHAPE(1 << 30), NULL);
  CHECK_ERROR(engine, OA_ERROR_MEMORY, "the host's limit");
  oa_any x = filled(engine, 300, 300, 1);
  oa_engine_set_deadline(engine, 0);
  OA_APPLY(engine, "matmul", x, x);
  CHECK_ERROR(engine, OA_ERROR_DEADLINE, "matmul: the host's deadline has passed");
  oa_engine_set_deadline(engine, INFINITY);
  CHECK(total(engine, OA_APPLY(engine, "matmul", x, x)) == 300. * 300 * 300);
}

static void run_in_turn(void *user, int count, void (*task)(void *job, int index), void *job) {
  *(int *)user = count;
  for (int index = 0; index < count; index++) task(job, index);
}

static void uses_the_hosts_threads(void) {
  int tasks = 0, threads = count_threads();
  oa_options options = {.size = sizeof options, .user = &tasks, .threads = 3, .parallel_for = run_in_turn};
  oa_engine *engine = oa_engine_new(&options);
  oa_any x = filled(engine, 256, 256, 1);
  CHECK(total(engine, OA_APPLY(engine, "matmul", x, x)) == 1 << 24);
  CHECK(tasks > 1 && tasks <= 3 && count_threads() == threads);
  oa_engine_free(engine);
}

static void check_options(const oa_options *options, oa_result result, const char *words) {
  oa_engine *engine = oa_engine_new(options);
  CHECK_ERROR(engine, result, words);
  oa_engine_free(engine);
}

static void checks_options(void) {
  size_t size = sizeof(oa_options);
  check_options(&(oa_options){.threads = 1}, OA_ERROR, "OA_OPTIONS_INIT");
  check_options(&(oa_options){.size = size, .threads = -1}, OA_ERROR, "oa_options.threads: -1");
  check_options(&(oa_options){.size = size, .device = "tpu"}, OA_ERROR, "unknown device 'tpu'");
  check_options(&(oa_options){.size = size, .allocate = counted_allocate}, OA_ERROR, "both");
  struct {
    oa_options options;
    int64_t added;
  } later = {.options.size = sizeof later};
  check_options(&later.options, OA_SUCCESS, "");
  later.added = 1;
  check_options(&later.options, OA_ERROR, "a later version");
}

static void survives_running_out(void) {
  for (ledger counts = {.failing_call = 1};; counts = (ledger){.failing_call = counts.failing_call + 1}) {
    oa_options options = counted_options(&counts);
    oa_engine *engine = oa_engine_new(&options);
    oa_any w = oa_any_matrix(oa_matrix_require_grad(engine, filled(engine, 2, 2, 1).matrix, true));
    oa_matrix_backward(engine, OA_APPLY(engine, "sum", OA_APPLY(engine, "matmul", w, w)).matrix);
    double sum = total(engine, oa_any_matrix(oa_matrix_grad(engine, w.matrix)));
    oa_result result = oa_engine_check(engine, NULL);
    oa_engine_free(engine);
    CHECK(counts.bytes == 0 && (result == OA_ERROR_MEMORY || (result == OA_SUCCESS && sum == 16)));
    if (result == OA_SUCCESS) return;
  }
}

int main(void) {
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  options.memory_limit = 32 << 20;
  oa_engine *engine = oa_engine_new(&options);
  fits_a_line(engine, &counts);
  copies_elements(engine);
  loads_weights_from_memory(engine);
  gives_memory_back(engine);
  refuses_bad_calls(engine);
  keeps_limits(engine);
  oa_engine_free(engine);
  CHECK(counts.peak > 0 && counts.bytes == 0);
  uses_the_hosts_threads();
  checks_options();
  survives_running_out();
  return 0;
}
