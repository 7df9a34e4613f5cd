// A ready interpreter. oa/restricted/ holds the part of the restricted mode that is written in Lua.
#include <lualib.h>
#include <oa/oa_lua.h>

#include "api/engine.h"
#include "core/float_mode.h"
#include "lua/binding/binding.h"
#include "lua/host/heap.h"

enum { INSTRUCTIONS_PER_CHECK = 100 };

static int print_to_log(lua_State *L) {
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  luaL_pushresult(&line);
  const oa_options *options = &oa_lua_heap_of(L)->options;
  OA_IN_HOSTS_FLOAT_MODE(options->log(options->user, lua_tostring(L, -1), lua_rawlen(L, -1)));
  return 0;
}

// A C function with userdata first is the binding's or the host's own: closing a scope or a mode, or passing a value.
// Those must work after the deadline too, and their kernels watch it themselves.
static bool calls_binding(lua_State *L, lua_Debug *call) {
  if (call->event == LUA_HOOKCOUNT || !lua_getinfo(L, "S", call) || strcmp(call->what, "C") != 0) return false;
  return lua_getlocal(L, call, 1) && lua_isuserdata(L, -1);
}

// It is also called for every call, so whatever catches this error meets it again before it can retry.
static void watch_deadline(lua_State *L, lua_Debug *event) {
  oa_engine *engine = oa_lua_heap_of(L)->engine;
  if (engine && oa_engine_overdue(engine) && !calls_binding(L, event)) oa_lua_raise(L, oa_engine_stop(engine));
}

static int is_overdue(lua_State *L) {
  lua_pushboolean(L, oa_engine_overdue(oa_lua_heap_of(L)->engine));
  return 1;
}

// Where the guard offers no substitute, Lua's own function runs in this very frame, so that its errors read as ever.
static int call_guarded(lua_State *L) {
  int count = lua_gettop(L);
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  lua_pushvalue(L, lua_upvalueindex(2));
  for (int i = 1; i <= count; i++) lua_pushvalue(L, i);
  lua_call(L, count, 1);
  if (!lua_toboolean(L, -1)) {
    lua_pop(L, 1);
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
  }
  lua_insert(L, 1);
  lua_call(L, count, LUA_MULTRET);
  return lua_gettop(L);
}

// guarded(original, guard), where the original is a C function without upvalues.
static int make_guarded(lua_State *L) {
  lua_pushcclosure(L, call_guarded, 2);
  return 1;
}

static void open_computing_libraries(lua_State *L) {
  static const luaL_Reg libraries[] = {
      {LUA_GNAME, luaopen_base},        {LUA_COLIBNAME, luaopen_coroutine}, {LUA_MATHLIBNAME, luaopen_math},
      {LUA_STRLIBNAME, luaopen_string}, {LUA_TABLIBNAME, luaopen_table},    {LUA_UTF8LIBNAME, luaopen_utf8},
  };
  for (int i = 0; i < OA_COUNT(libraries); i++) luaL_requiref(L, libraries[i].name, libraries[i].func, true);
}

static void restrict_state(lua_State *L) {
  oa_context *ctx = oa_lua_heap_of(L)->engine->ctx;
  oa_lua_heap_of(L)->engine->strict = true;
  ctx->host.cpu_only = ctx->default_device == ctx->cpu; // starting a device loads its driver
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_getfield(L, -1, "oa.restricted");
  lua_call(L, 0, 1);
  lua_insert(L, -2);
  lua_pushcfunction(L, is_overdue);
  lua_pushcfunction(L, make_guarded);
  lua_pushinteger(L, (lua_Integer)oa_lua_heap_of(L)->options.memory_limit);
  lua_call(L, 4, 1);
  lua_rawseti(L, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
}

// Takes the options and the mode.
static int prepare_state(lua_State *L) {
  oa_lua_heap *heap = oa_lua_heap_of(L);
  lua_Integer mode = lua_tointeger(L, 2);
  if (mode != OA_LUA_TRUSTED && mode != OA_LUA_RESTRICTED) return luaL_error(L, "oa_lua_newstate: %I is no mode", mode);
  // First, since a coroutine inherits the hook when it is made, and the engine has one.
  if (mode == OA_LUA_RESTRICTED) lua_sethook(L, watch_deadline, LUA_MASKCALL | LUA_MASKCOUNT, INSTRUCTIONS_PER_CHECK);
  if (oa_lua_attach(L, lua_touserdata(L, 1)) != OA_SUCCESS) return lua_error(L);
  heap->engine = oa_lua_engine(L);
  oa_lua_push_upvalues(L);
  heap->collect_at = &((oa_lua_state *)lua_touserdata(L, -OA_LUA_UPVALUES))->collect_at;

  (mode == OA_LUA_RESTRICTED ? open_computing_libraries : luaL_openlibs)(L);
  if (heap->options.log) lua_register(L, "print", print_to_log);
  luaL_requiref(L, "oa", luaopen_oa, true);
  if (mode == OA_LUA_RESTRICTED) restrict_state(L); // before any more of the library loads
  lua_getfield(L, -1, "nn");
  lua_setglobal(L, "nn");
  lua_getfield(L, -1, "optim");
  lua_setglobal(L, "optim");
  return 0;
}

lua_State *oa_lua_newstate(const oa_options *options, oa_lua_mode mode) {
  oa_options known = oa_known_options(options);
  lua_State *L = oa_lua_heap_newstate(known);
  if (L) {
    lua_pushcfunction(L, prepare_state);
    lua_pushlightuserdata(L, (void *)options);
    lua_pushinteger(L, mode);
    oa_float_mode displaced = oa_enter_float_mode();
    int status = lua_pcall(L, 2, 0, 0);
    oa_leave_float_mode(displaced);
    if (status == LUA_OK) return L;
  }
  const char *problem = L ? lua_tostring(L, -1) : "not enough memory";
  if (known.log) known.log(known.user, problem, strlen(problem));
  if (L) lua_close(L);
  return NULL;
}
