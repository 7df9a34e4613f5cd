#include "lua/binding/require.h"

#include "lua/binding/binding.h"

static const char ENVIRONMENT_KEY[] = "oa.environment";

// What is neither loaded nor preloaded is left to the host's `require`.
static int require_module(lua_State *L) {
  enum { NAME = 1, LOADED, PRELOAD };
  const char *name = luaL_checkstring(L, NAME);
  lua_settop(L, NAME);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  if (lua_getfield(L, LOADED, name) != LUA_TNIL) return 1;
  if (lua_getfield(L, PRELOAD, name) == LUA_TNIL && lua_getfield(L, lua_upvalueindex(1), "require") == LUA_TNIL) {
    return luaL_error(L, "module '%s' is not built in", name);
  }
  lua_pushvalue(L, NAME);
  lua_call(L, 1, 1);
  if (lua_isnil(L, -1)) lua_pushboolean(L, true);
  lua_pushvalue(L, -1);
  lua_setfield(L, LOADED, name);
  return 1;
}

// {require = ...}, which leaves every other name to the globals as they are now.
static void push_new_environment(lua_State *L) {
  lua_createtable(L, 0, 1);
  lua_pushglobaltable(L);
  lua_pushcclosure(L, require_module, 1);
  lua_setfield(L, -2, "require");
  lua_createtable(L, 0, 1);
  lua_pushglobaltable(L);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
}

void oa_lua_supply_require(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, ENVIRONMENT_KEY) == LUA_TNIL) {
    lua_pop(L, 1);
    push_new_environment(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, ENVIRONMENT_KEY);
  }
  oa_lua_set_globals(L);
}
