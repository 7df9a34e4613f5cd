// The module `oa.native.drawing`, behind oa/plot/png.lua and svg.lua.
#include <b64/cencode.h>
#include <limits.h>

#include "formats/drawing/coverage.h"
#include "lua/binding/binding.h"

// coverSegments(segments, radius, height, width)
static int cover_segments(lua_State *L) {
  oa_matrix *segments = oa_lua_check_matrix(L, 1);
  float radius = (float)luaL_checknumber(L, 2);
  int64_t height = luaL_checkinteger(L, 3), width = luaL_checkinteger(L, 4);
  oa_lua_push_matrix(L, oa_cover_segments(oa_lua_context(L), segments, radius, height, width));
  return 1;
}

// coverText(characters, size)
static int cover_text(lua_State *L) {
  oa_matrix *characters = oa_lua_check_matrix(L, 1);
  oa_lua_push_matrix(L, oa_cover_text(oa_lua_context(L), characters, (float)luaL_checknumber(L, 2)));
  return 1;
}

// base64(bytes), in lines.
static int base64(lua_State *L) {
  size_t length;
  const char *bytes = luaL_checklstring(L, 1, &length);
  luaL_argcheck(L, length <= INT_MAX / 2, 1, "too many bytes");
  char *text = oa_scratch(oa_lua_context(L), 2 * length + sizeof "AA==\n", 1);
  oa_lua_check(L);
  base64_encodestate state;
  base64_init_encodestate(&state);
  int count = base64_encode_block(bytes, (int)length, text, &state);
  lua_pushlstring(L, text, count + base64_encode_blockend(text + count, &state));
  return 1;
}

int oa_lua_open_drawing(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"coverSegments", cover_segments}, {"coverText", cover_text}, {"base64", base64}, {NULL, NULL}};
  luaL_newlibtable(L, functions);
  oa_lua_set_functions(L, functions);
  return 1;
}
