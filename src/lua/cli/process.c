// Ctrl-C and terminals. A signal handler may do nothing to Lua but set a hook, so the hook raises the error.
#include "lua/binding.h"
#include "lua/cli/modules.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const char INTERRUPTED[] = "interrupted";

// Two presses of Ctrl-C within this time insist. One that has had no effect for so long never will.
static const double PATIENCE_SECONDS = 2;

static lua_State *volatile running;     // the coroutine that Ctrl-C stops
static atomic_bool pending;             // Ctrl-C came and is not raised yet
static volatile sig_atomic_t insisting; // it is raised again and again, so that no pcall can hold it
static volatile sig_atomic_t trapped;   // a signal came after trapInterrupt()
static volatile double pressed_at;      // when `pending` was last set during this run, or 0

static void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  sigemptyset(&action.sa_mask);
  sigaction(number, &action, NULL);
}

static void raise_interrupt(lua_State *L, lua_Debug *where) {
  (void)where;
  if (!pending || !insisting) lua_sethook(L, NULL, 0, 0);
  if (!atomic_exchange(&pending, pending && insisting)) return;
  lua_pushstring(L, INTERRUPTED);
  lua_error(L);
}

static void set_running(lua_State *L) {
  running = L;
  if (pending && L) lua_sethook(L, raise_interrupt, LUA_MASKCOUNT, 1);
}

static void on_interrupt(int number) {
  double now = oa_clock();
  bool recent = pressed_at > 0 && now - pressed_at < PATIENCE_SECONDS;
  if (pending && !recent) { // stuck in C, and the user wants out
    handle(number, SIG_DFL, 0);
    raise(number);
  }
  if (!pending) pressed_at = now;
  insisting = recent;
  pending = true;
  set_running(running);
}

static const char *reason_to_stop(void *unused) {
  (void)unused;
  return pending ? INTERRUPTED : NULL;
}

static void forget_interrupt(void) {
  pending = false;
  insisting = false;
  pressed_at = 0;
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
  double earlier_press = pressed_at;
  set_running(L);
  int status = __real_lua_resume(L, from, arguments, results);
  // A scheduler would carry on after the coroutine that Ctrl-C has killed, so the resumer is stopped too.
  if (status == LUA_ERRRUN && pressed_at != earlier_press) pending = true;
  set_running(resumer);
  return status;
}
// NOLINTEND(bugprone-reserved-identifier)

// An op that Ctrl-C stopped raises before the hook can, and in its own words.
static int describe_error(lua_State *L) {
  if (atomic_exchange(&pending, false)) lua_pushstring(L, INTERRUPTED);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, -2);
  lua_call(L, 1, 1);
  return 1;
}

// run(describe, fn, ...): as xpcall with its first two arguments exchanged, but Ctrl-C raises "interrupted" in `fn`.
// The handler stays in place afterwards, so that a late press does not end a REPL.
static int run(lua_State *L) {
  luaL_checkany(L, 2);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, describe_error, 1);
  lua_replace(L, 1);

  trapped = 0;
  forget_interrupt();
  set_running(L);
  handle_as_usual();
  int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 1);
  set_running(NULL);
  handle_as_usual();
  forget_interrupt();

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

// columns(): the width of the terminal on standard output, or the customary one.
static int columns(lua_State *L) {
  struct winsize size;
  lua_pushinteger(L, ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80);
  return 1;
}

int oa_lua_open_process(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"run", run},
      {"trapInterrupt", trap_interrupt},
      {"interrupted", interrupted},
      {"isTerminal", is_terminal},
      {"columns", columns},
      {0},
  };
  oa_lua_push_upvalues(L);
  const oa_lua_state *state = lua_touserdata(L, -OA_LUA_UPVALUES);
  state->ctx->host.should_stop = reason_to_stop;

  luaL_newlib(L, functions);
  // For `-E`: where modules are sought when the environment is ignored.
  lua_pushliteral(L, LUA_PATH_DEFAULT);
  lua_setfield(L, -2, "defaultPath");
  lua_pushliteral(L, LUA_CPATH_DEFAULT);
  lua_setfield(L, -2, "defaultCPath");
  return 1;
}
