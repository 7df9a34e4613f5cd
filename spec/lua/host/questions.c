// questions SCRIPT: runs a script that can count how often work looks at the deadline, and can let it pass at any of
// those times. The linker's --wrap sends the library's readings of the clock through here.
#include <time.h>

#include "host.h"

enum { DAY_SECONDS = 86400 };

static lua_Integer readings, last_in_time;
static time_t days_skipped;

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names
int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
  int status = __real_clock_gettime(clock, now);
  if (readings++ == last_in_time) days_skipped++;
  now->tv_sec += days_skipped * DAY_SECONDS;
  return status;
}
// NOLINTEND(bugprone-reserved-identifier)

// questions(fn, answered): calls `fn` with a deadline that passes after so many questions, or never. Gives the number
// of questions, and whether the deadline ended the call.
static int questions(lua_State *L) {
  oa_engine_set_deadline(oa_lua_engine(L), 1000.0 * DAY_SECONDS / 2);
  readings = 0;
  last_in_time = luaL_optinteger(L, 2, -1);
  lua_settop(L, 1);
  oa_result result = oa_lua_pcall(L, 0, 0);
  lua_pushinteger(L, readings);
  last_in_time = -1;
  oa_engine_set_deadline(oa_lua_engine(L), INFINITY);
  if (result != OA_SUCCESS && result != OA_ERROR_DEADLINE) fail(__FILE__, __LINE__, lua_tostring(L, -2));
  lua_pushboolean(L, result == OA_ERROR_DEADLINE);
  return 2;
}

static int skip_a_day(lua_State *L) {
  (void)L;
  days_skipped++;
  return 0;
}

// Nothing that looks at the deadline follows the call in which it passes.
static void check_late_return(const oa_options *options) {
  lua_State *L = oa_lua_newstate(options, OA_LUA_RESTRICTED);
  lua_register(L, "skipADay", skip_a_day);
  oa_engine_set_deadline(oa_lua_engine(L), 1000.0 * DAY_SECONDS / 2);
  CHECK(run(L, "skipADay()") == OA_ERROR_DEADLINE);
  lua_close(L);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  oa_options options = OA_OPTIONS_INIT;
  options.threads = 1; // workers read the clock too
  last_in_time = -1;
  lua_State *L = oa_lua_newstate(&options, OA_LUA_TRUSTED);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_pushcfunction(L, questions);
  lua_setfield(L, -2, "questions");
  if (luaL_dofile(L, argv[1])) fail(__FILE__, __LINE__, lua_tostring(L, -1));
  lua_close(L);
  check_late_return(&options);
  return 0;
}
