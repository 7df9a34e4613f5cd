// The module `oa.native.images`, behind oa/data/images.lua, which checks the paths.
#include "core/files/idx.h"
#include "core/files/png.h"
#include "lua/binding.h"

static int read_idx(lua_State *L) {
  oa_lua_push_matrix(L, oa_read_idx(oa_lua_context(L), luaL_checkstring(L, 1)));
  return 1;
}

static int save_png(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  oa_write_png(oa_lua_context(L), path, oa_lua_check_matrix(L, 2));
  oa_lua_check(L);
  return 0;
}

int oa_lua_open_images(lua_State *L) {
  static const luaL_Reg functions[] = {{"data.idx", read_idx}, {"data.savePng", save_png}, {NULL, NULL}};
  luaL_newlibtable(L, functions);
  oa_lua_set_functions(L, functions);
  return 1;
}
