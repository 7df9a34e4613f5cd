// Eight threads, with a state and a pool each, train to the same bytes. `make test-threads` adds ThreadSanitizer.
#include <pthread.h>

#include "host.h"

enum { THREADS = 8 };

// The products are large enough for the pool, and in f64 for OpenBLAS.
static const char script[] = "oa.setRngSeed(7)\n"
                             "local model = nn.Sequential { nn.Linear(128, 128), nn.Dropout(0.1), nn.Linear(128, 4) }\n"
                             "local optimizer = optim.AdamW(model:parameters(), { lr = 1e-2 })\n"
                             "local x, y, losses = oa.randN { 192, 128 }, oa.randN { 192, 4 }, {}\n"
                             "for step = 1, 8 do\n"
                             "  optimizer:zeroGrad()\n"
                             "  local loss = oa.mseLoss(model(x), y)\n"
                             "  loss:backward()\n"
                             "  optimizer:step()\n"
                             "  losses[step] = loss:scalar()\n"
                             "end\n"
                             "assert(losses[8] < losses[1])\n"
                             "local result = model:stateDict()\n"
                             "result.product = oa.matMulNt(x:cast 'f64', result['0.weight']:cast 'f64')\n"
                             "return oa.serialize(result)";

// Returns the state, with the result on its stack.
static void *train(void *mode) {
  oa_options options = {.size = sizeof options, .threads = 2};
  lua_State *L = oa_lua_newstate(&options, *(oa_lua_mode *)mode);
  CHECK(L);
  oa_engine_set_deadline(oa_lua_engine(L), 1e9);
  RUN(L, script);
  return L;
}

int main(void) {
  oa_lua_mode modes[] = {OA_LUA_TRUSTED, OA_LUA_RESTRICTED};
  pthread_t threads[THREADS];
  void *states[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, train, &modes[i % 2]) == 0);
  for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], &states[i]) == 0);
  size_t size = lua_rawlen(states[0], -1);
  for (int i = THREADS - 1; i >= 0; i--) {
    CHECK(lua_rawlen(states[i], -1) == size);
    CHECK(memcmp(lua_tostring(states[i], -1), lua_tostring(states[0], -1), size) == 0);
    lua_close(states[i]);
  }
  return 0;
}
