// The part of `oa.native` that prepares text for a terminal or a page.
#include <utf8proc.h>

#include "formats/printable.h"
#include "lua/binding/binding.h"

// printable(text, keepsLines = false)
static int printable(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  bool keeps_lines = lua_toboolean(L, 2);
  size_t room = length * OA_PRINTABLE_GROWTH + 1;
  char *shown = lua_newuserdatauv(L, room, 0);
  lua_pushlstring(L, shown, oa_make_printable(shown, room, text, length, keeps_lines));
  return 1;
}

// The cells that printable text takes on a terminal: two for most East Asian letters and emoji, none for an accent.
static int count_cells(lua_State *L) {
  size_t length;
  const uint8_t *text = (const uint8_t *)luaL_checklstring(L, 1, &length), *end = text + length;
  lua_Integer cells = 0;
  int32_t code;
  for (ptrdiff_t taken; (taken = utf8proc_iterate(text, end - text, &code)) > 0; text += taken) {
    cells += utf8proc_charwidth(code);
  }
  lua_pushinteger(L, cells);
  return 1;
}

void oa_lua_add_printing_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"printable", printable}, {"cells", count_cells}, {NULL, NULL}};
  oa_lua_set_plain_functions(L, functions);
}
