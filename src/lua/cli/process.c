// Ctrl-C and terminals. A signal handler may do nothing to Lua but set a hook, so the hook raises the error.
#include "lua/cli/process.h"

#include <lauxlib.h>
#include <signal.h>
#include <unistd.h>

static lua_State *volatile running;   // the coroutine that Ctrl-C stops
static volatile sig_atomic_t pending; // Ctrl-C came and is not raised yet
static volatile sig_atomic_t trapped; // a signal came after trapInterrupt()

static void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  sigemptyset(&action.sa_mask);
  sigaction(number, &action, NULL);
}

static void raise_interrupt(lua_State *L, lua_Debug *where) {
  (void)where;
  lua_sethook(L, NULL, 0, 0);
  if (!pending) return;
  pending = 0;
  lua_pushliteral(L, "interrupted");
  lua_error(L);
}

static void set_running(lua_State *L) {
  running = L;
  if (pending) lua_sethook(L, raise_interrupt, LUA_MASKCOUNT, 1);
}

static void on_interrupt(int number) {
  if (pending) { // Lua has not run since the last Ctrl-C: the user wants out
    handle(number, SIG_DFL, 0);
    raise(number);
  }
  pending = 1;
  set_running(running);
}

// Without SA_RESTART, so that Ctrl-C also ends a wait for input.
static void handle_as_usual(void) {
  handle(SIGINT, on_interrupt, 0);
  handle(SIGTERM, SIG_DFL, 0);
}

static void on_trapped_signal(int number) {
  (void)number;
  trapped = 1;
  handle_as_usual();
}

// Hooks belong to one coroutine and Lua does not say which is running, so the linker sends every resume through here.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
int __real_lua_resume(lua_State *L, lua_State *from, int arguments, int *results);
int __wrap_lua_resume(lua_State *L, lua_State *from, int arguments, int *results) {
  lua_State *resumer = running;
  if (!resumer) return __real_lua_resume(L, from, arguments, results);
  set_running(L);
  int status = __real_lua_resume(L, from, arguments, results);
  set_running(resumer);
  return status;
}
// NOLINTEND(bugprone-reserved-identifier)

static int add_traceback(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

// run(fn, ...): as pcall, but Ctrl-C raises "interrupted" in `fn`, and an error comes back as text with a traceback.
static int run(lua_State *L) {
  luaL_checkany(L, 1);
  int arguments = lua_gettop(L) - 1;
  lua_pushcfunction(L, add_traceback);
  lua_insert(L, 1);

  trapped = 0;
  set_running(L);
  handle_as_usual();
  int status = lua_pcall(L, arguments, LUA_MULTRET, 1);
  handle(SIGINT, SIG_DFL, 0);
  handle(SIGTERM, SIG_DFL, 0);
  pending = 0;

  luaL_checkstack(L, 1, "too many results");
  lua_pushboolean(L, status == LUA_OK);
  lua_replace(L, 1);
  return lua_gettop(L);
}

// trapInterrupt(): the next Ctrl-C or SIGTERM only makes interrupted() true; a further one acts as usual.
static int trap_interrupt(lua_State *L) {
  (void)L;
  trapped = 0;
  handle(SIGINT, on_trapped_signal, SA_RESTART);
  handle(SIGTERM, on_trapped_signal, SA_RESTART);
  return 0;
}

static int interrupted(lua_State *L) {
  lua_pushboolean(L, trapped);
  return 1;
}

static int is_terminal(lua_State *L) {
  static const char *const by_descriptor[] = {"stdin", "stdout", "stderr", NULL};
  lua_pushboolean(L, isatty(luaL_checkoption(L, 1, NULL, by_descriptor)));
  return 1;
}

int oa_lua_open_process(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"run", run}, {"trapInterrupt", trap_interrupt}, {"interrupted", interrupted}, {"isTerminal", is_terminal}, {0},
  };
  luaL_newlib(L, functions);
  // For `-E`: where modules are sought when the environment is ignored.
  lua_pushliteral(L, LUA_PATH_DEFAULT);
  lua_setfield(L, -2, "defaultPath");
  lua_pushliteral(L, LUA_CPATH_DEFAULT);
  lua_setfield(L, -2, "defaultCPath");
  return 1;
}
