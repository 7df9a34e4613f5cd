// A C++ host whose Lua is compiled as C++, so that errors are exceptions, and which opens no io, os or package.
// Usage: bare SCRIPT
#include <lua.hpp>

#include "host.h"

int main(int argc, char **argv) {
  CHECK(argc == 2);
  lua_State *L = luaL_newstate();
  const luaL_Reg libraries[] = {
      {LUA_GNAME, luaopen_base},       {LUA_STRLIBNAME, luaopen_string}, {LUA_TABLIBNAME, luaopen_table},
      {LUA_MATHLIBNAME, luaopen_math}, {LUA_UTF8LIBNAME, luaopen_utf8},  {"oa", luaopen_oa},
  };
  oa_options options = OA_OPTIONS_INIT;
  options.threads = 1;
  CHECK(oa_lua_attach(L, &options) == OA_SUCCESS);
  for (const luaL_Reg &library : libraries) luaL_requiref(L, library.name, library.func, true);

  RUN(L, "assert(not (io or os or package or require or debug))");
  RUN(L, "assert(not pcall(oa.scope, oa.map, error, oa.ones { 2 }) and not pcall(oa.nn.Linear, 'x'))");
  RUN(L, "for _, name in ipairs { 'data', 'models', 'tokenizer', 'saveCheckpoint' } do assert(oa[name]) end");
  RUN(L, argv[1]);

  oa_engine *engine = oa_lua_engine(L);
  const int64_t shape[] = {3};
  oa_any ones = OA_APPLY(engine, "exp", oa_any_matrix(oa_matrix_new(engine, "f32", shape, 1, nullptr)));
  CHECK(OA_APPLY(engine, "scalar", OA_APPLY(engine, "sum", ones)).number == 3);
  lua_close(L);
  return 0;
}
