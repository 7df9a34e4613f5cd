// Opens the module: the private native tables and the built-in Lua library go into `package.preload`.
#include <oa/oa_lua.h>

#include "lua/binding.h"
#include "lua/require.h"
#include "lua/sources.h"

static int open_native(lua_State *L) {
  lua_newtable(L);
  oa_lua_add_ops(L);
  oa_lua_add_table_functions(L);
  oa_lua_add_scope_functions(L);
  oa_lua_add_runtime_functions(L);
  luaL_getsubtable(L, -1, "methods");
  oa_lua_add_methods(L);
  oa_lua_add_table_methods(L);
  lua_pop(L, 1);
  oa_lua_push_upvalues(L);
  lua_pop(L, 1);
  oa_lua_add_metamethods(L);
  lua_setfield(L, -3, "metatable");
  lua_pop(L, 1);
  return 1;
}

static int load_source(lua_State *L) {
  const oa_lua_source *source = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbufferx(L, source->text, source->size, source->chunk_name, "t") != LUA_OK) return lua_error(L);
  oa_lua_supply_require(L);
  lua_pushstring(L, source->module);
  lua_call(L, 1, 1);
  return 1;
}

int luaopen_oa(lua_State *L) {
  luaL_checkversion(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, open_native);
  lua_setfield(L, -2, "oa.native");
  lua_pushcfunction(L, oa_lua_open_files);
  lua_setfield(L, -2, "oa.native.files");
  lua_pushcfunction(L, oa_lua_open_images);
  lua_setfield(L, -2, "oa.native.images");
  lua_pushcfunction(L, oa_lua_open_patterns);
  lua_setfield(L, -2, "oa.native.patterns");
  lua_pushcfunction(L, oa_lua_open_drawing);
  lua_setfield(L, -2, "oa.native.drawing");
  lua_pushcfunction(L, oa_lua_open_dist);
  lua_setfield(L, -2, "oa.native.dist");
  for (const oa_lua_source *source = oa_lua_sources; source->module; source++) {
    lua_pushlightuserdata(L, (void *)source);
    lua_pushcclosure(L, load_source, 1);
    lua_setfield(L, -2, source->module);
  }
  lua_getfield(L, -1, "oa");
  lua_call(L, 0, 1);
  return 1;
}
