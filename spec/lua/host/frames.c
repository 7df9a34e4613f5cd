// After a warm-up, 10,000 frames of a captured model ask the system for no memory and force no full collection.
// The linker's --wrap sends the library's calls through the counters here.
#include <stdarg.h>

#include "host.h"

enum { FRAMES = 10000 };

static long allocations, collections;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): --wrap chooses these names
#define COUNTED(name, parameters, arguments)                                                                           \
  void *__real_##name parameters;                                                                                      \
  void *__wrap_##name parameters { return allocations++, __real_##name arguments; }

COUNTED(malloc, (size_t bytes), (bytes))
COUNTED(calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(realloc, (void *memory, size_t bytes), (memory, bytes))
COUNTED(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))

// Of the options that the library uses, only a step takes an argument.
int __real_lua_gc(lua_State *L, int what, ...);
int __wrap_lua_gc(lua_State *L, int what, ...) {
  collections += what == LUA_GCCOLLECT;
  va_list arguments;
  va_start(arguments, what);
  int size = what == LUA_GCSTEP ? va_arg(arguments, int) : 0;
  va_end(arguments);
  return __real_lua_gc(L, what, size);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static const char script[] = "local model = nn.Sequential { nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 8) }\n"
                             "local policy = oa.capture(function(x) return oa.noGrad(model, x) end)\n"
                             "function frame()\n"
                             "  local scores <close> = policy(observation)\n"
                             "  return scores:at(0, 0)\n"
                             "end\n"
                             "function expected() return model(observation):at(0, 0) end";

static double call(lua_State *L, const char *function) {
  lua_getglobal(L, function);
  if (oa_lua_pcall(L, 0, 1) != OA_SUCCESS) fail(__FILE__, __LINE__, lua_tostring(L, -1));
  double result = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return result;
}

static void run_frames(lua_State *L, float *observation) {
  for (int frame = 0; frame < FRAMES; frame++) {
    observation[frame % 64] = (float)(frame % 7);
    call(L, "frame");
  }
}

int main(void) {
  float observation[64] = {0};
  for (oa_lua_mode mode = OA_LUA_TRUSTED; mode <= OA_LUA_RESTRICTED; mode++) {
    lua_State *L = oa_lua_newstate(NULL, mode);
    oa_engine *engine = oa_lua_engine(L);
    oa_lua_push(L, oa_any_matrix(oa_matrix_wrap(engine, "f32", (int64_t[]){1, 64}, 2, observation, NULL, NULL)));
    lua_setglobal(L, "observation");
    RUN(L, script);
    for (int i = 0; i < 3; i++) run_frames(L, observation);
    CHECK(allocations > 0);
    allocations = collections = 0;
    run_frames(L, observation);
    CHECK(allocations == 0);
    CHECK(collections == 0);
    CHECK(call(L, "frame") == call(L, "expected"));
    lua_close(L);
  }
  return 0;
}
