// mod SCRIPT: runs a script in restricted mode, and prints how it ended. The script calls `startClock()` for a deadline
// that is close. Whatever it did, the host's memory stays within the limits and the state then trains as before.
#include "host.h"

enum { LIMIT = 32 << 20, MILLISECONDS = 10 };

static int start_clock(lua_State *L) {
  oa_engine_set_deadline(oa_lua_engine(L), MILLISECONDS);
  return 0;
}

int main(int argc, char **argv) {
  static const char *const endings[] = {"success", "error", "memory", "deadline"};
  CHECK(argc == 2);
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  options.memory_limit = LIMIT;
  options.threads = 2;
  lua_State *L = oa_lua_newstate(&options, OA_LUA_RESTRICTED);
  CHECK(L);
  lua_register(L, "startClock", start_clock);
  RUN(L, "local ones, scope, collect = oa.ones, oa.scope, collectgarbage\n"
         "return function()\n"
         "  collect()\n"
         "  local x = ones { 1 }:requiresGrad(true)\n"
         "  scope(function() (x * 3):backward() end)\n"
         "  return x:grad():at(0)\n"
         "end");

  oa_result result = run(L, argv[1]);
  printf("%s: %s\n", endings[result], result == OA_SUCCESS ? "" : lua_tostring(L, -1));
  lua_settop(L, 1);
  oa_engine_set_deadline(oa_lua_engine(L), INFINITY);
  CHECK(oa_lua_pcall(L, 0, 1) == OA_SUCCESS && lua_tonumber(L, -1) == 3);
  lua_close(L);
  CHECK(counts.peak <= (size_t)2 * LIMIT && counts.bytes == 0);
  return 0;
}
