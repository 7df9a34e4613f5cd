// float_modes DEVICE: a host that traps floating-point exceptions, rounds otherwise or flushes subnormals gets the
// results of one that does not, and finds its own mode in its callbacks and after every call.
#include <fenv.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "host.h"

// Its results pass through 0 / 0, overflow and subnormals, on all threads and in slices.
static const char WORK[] =
    "local oa = require 'oa'\n"
    "oa.setRngSeed(1)\n"
    "local model = oa.nn.Sequential { oa.nn.Linear(16, 16), oa.nn.LayerNorm(16), oa.nn.Linear(16, 2) }\n"
    "local optimizer, x = oa.optim.Adam(model:parameters()), oa.randN { 8, 16 }\n"
    "local step = oa.capture(function(labels)\n"
    "  optimizer:zeroGrad()\n"
    "  oa.crossEntropy(model(x), labels):backward()\n"
    "  optimizer:step()\n"
    "end)\n"
    "step(oa.zeros({ 8 }, 'i32'))\n"
    "step:start(oa.full({ 8 }, -100, 'i32'))\n"
    "repeat until step:resume(0)\n"
    "local many = oa.rand { 1 << 16 }\n"
    "local odd = oa.concat({ many / 0, many / 3, many * oa.matrix { 1e-20 } * 1e-20, (many * 200):exp() }, 0)\n"
    "return model(x):copyToHost() .. odd:copyToHost()";

enum { TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW, FLUSHING = 0x8040 };
typedef enum { DEFAULT, TRAPPING, ROUNDING_UP, FLUSHING_TO_ZERO, MODES } mode;

static mode wanted;

static void set_mode(mode m) {
  fesetenv(FE_DFL_ENV);
  if (m == TRAPPING) feenableexcept(TRAPS);
  if (m == ROUNDING_UP) fesetround(FE_UPWARD);
#if defined(__x86_64__)
  if (m == FLUSHING_TO_ZERO) _mm_setcsr(_mm_getcsr() | FLUSHING);
#endif
}

static void check_mode(void) {
  CHECK(fegetround() == (wanted == ROUNDING_UP ? FE_UPWARD : FE_TONEAREST));
#if defined(__x86_64__) // most other processors cannot trap
  CHECK(fegetexcept() == (wanted == TRAPPING ? TRAPS : 0));
  CHECK((~_mm_getcsr() >> 7 & TRAPS) == (wanted == TRAPPING ? TRAPS : 0));
  CHECK((_mm_getcsr() & FLUSHING) == (wanted == FLUSHING_TO_ZERO ? FLUSHING : 0));
#endif
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
  check_mode();
  return counted_allocate(user, bytes, alignment);
}

static void deallocate(void *user, void *memory, size_t bytes) {
  check_mode();
  counted_deallocate(user, memory, bytes);
}

static void parallel_for(void *user, int count, void (*task)(void *job, int index), void *job) {
  (void)user;
  for (int index = 0; index < count; index++) {
    check_mode();
    task(job, index);
  }
  check_mode();
}

static void log_line(void *user, const char *text, size_t length) {
  (void)user, (void)text, (void)length;
  check_mode();
}

// The first result is the one that the others must equal.
static void check_result(lua_State *L) {
  static char expected[2 << 20];
  static size_t expected_size;
  size_t size;
  const char *result = lua_tolstring(L, -1, &size);
  CHECK(result && size <= sizeof expected);
  if (expected_size == 0) memcpy(expected, result, expected_size = size);
  CHECK(size == expected_size && memcmp(result, expected, size) == 0);
  check_mode();
}

static void run_in_our_state(oa_options options) {
  static ledger counts;
  options.user = &counts;
  options.allocate = allocate;
  options.deallocate = deallocate;
  options.parallel_for = parallel_for;
  options.log = log_line;
  lua_State *L = oa_lua_newstate(&options, OA_LUA_RESTRICTED);
  CHECK(L);
  RUN(L, WORK);
  check_result(L);
  RUN(L, "local zero = 0; print(zero / zero < 1, 1e308 * 10)");
  CHECK(run(L, "oa.add(oa.ones { 2 }, oa.ones { 3 })") == OA_ERROR);
  lua_close(L);
}

// The host compiles and calls the script itself, and the engine has its own threads.
static void run_in_own_state(oa_options options) {
  lua_State *L = own_state();
  set_mode(DEFAULT);
  CHECK(luaL_loadstring(L, WORK) == LUA_OK);
  set_mode(wanted);
  CHECK(oa_lua_attach(L, &options) == OA_SUCCESS);
  if (lua_pcall(L, 0, 1, 0) != LUA_OK) fail(__FILE__, __LINE__, lua_tostring(L, -1));
  check_result(L);
  lua_close(L);
}

static void run_without_lua(oa_options options) {
  oa_engine *engine = oa_engine_new(&options);
  const int64_t shape[] = {1};
  oa_any zero = oa_any_matrix(oa_matrix_new(engine, "f32", shape, 1, NULL));
  float quotient;
  oa_engine_set_deadline(engine, 1e9);
  oa_matrix_read(engine, OA_APPLY(engine, "div", zero, zero).matrix, &quotient, sizeof quotient);
  CHECK(oa_engine_check(engine, NULL) == OA_SUCCESS && isnan(quotient));
  oa_engine_free(engine);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  oa_options options = OA_OPTIONS_INIT;
  options.threads = 2;
  options.device = argv[1];
  bool on_cpu = strcmp(argv[1], "cpu") == 0;
  for (wanted = DEFAULT; wanted < (on_cpu ? MODES : ROUNDING_UP); wanted++) { // starting a driver takes long
    set_mode(wanted);
    if (on_cpu) run_in_our_state(options);
    run_in_own_state(options);
    if (on_cpu) run_without_lua(options);
    check_mode();
  }
  return 0;
}
