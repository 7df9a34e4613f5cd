// The oa-lua binary: makes a Lua state with the library preloaded and hands the command line to main.lua.
#include "cli/modules.h"
#include "cli/process.h"
#include "lua/binding/sources.h"
#include "lua/host/heap.h"

#include <lauxlib.h>
#include <lualib.h>
#include <oa/oa_lua.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int load_source(lua_State *L) {
  const oa_lua_source *source = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbufferx(L, source->text, source->size, source->chunk_name, "t") != LUA_OK) return lua_error(L);
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_setupvalue(L, -2, 1);
  lua_call(L, 0, 1);
  return 1;
}

// The binary's own Lua sees the globals as they are at the start, so that `type = "cat"` does not end a REPL.
static void push_copy_of_globals(lua_State *L) {
  lua_newtable(L);
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -5);
  }
  lua_pop(L, 1);
}

static void preload_modules(lua_State *L) {
  static const luaL_Reg modules[] = {
      {"oa", luaopen_oa},
      {"oa.native.process", oa_lua_open_process},
      {"oa.native.http", oa_lua_open_http},
      {"oa.native.editor", oa_lua_open_editor},
      {"oa.native.reference", oa_lua_open_reference},
      {NULL, NULL},
  };
  push_copy_of_globals(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, modules, 0);
  for (const oa_lua_source *source = oa_binary_sources; source->module; source++) {
    lua_pushlightuserdata(L, (void *)source);
    lua_pushvalue(L, -3);
    lua_pushcclosure(L, load_source, 2);
    lua_setfield(L, -2, source->module);
  }
  lua_pop(L, 2);
}

// Takes argv and returns whether all went well.
static int protected_main(lua_State *L) {
  char **words = lua_touserdata(L, 1);
  luaL_openlibs(L);
  preload_modules(L);

  lua_getglobal(L, "require");
  lua_pushliteral(L, "oa.binary.main");
  lua_call(L, 1, 1);
  lua_newtable(L);
  for (int i = 0; words[i]; i++) {
    lua_pushstring(L, words[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  return 1;
}

// Lua's `warn`, whose message comes in pieces. One that is a single piece and starts with @ is a command.
static void show_warning(void *data, const char *piece, int continues) {
  static bool is_on, is_begun;
  (void)data;
  if (!is_begun && !continues && piece[0] == '@') {
    is_on = strcmp(piece, "@on") == 0 || (is_on && strcmp(piece, "@off") != 0);
  } else if (is_on) {
    fprintf(stderr, "%s%s%s", is_begun ? "" : "Lua warning: ", piece, continues ? "" : "\n");
  }
  is_begun = continues;
}

// Every op makes a small Lua object, and the heap that recycles them is quicker than malloc. It would also hide their
// misuse from a sanitizer.
static lua_State *new_state(void) {
#if defined(__SANITIZE_ADDRESS__)
  lua_State *L = luaL_newstate();
#else
  lua_State *L = oa_lua_heap_newstate((oa_options){0});
#endif
  if (L) lua_setwarnf(L, show_warning, NULL);
  return L;
}

int main(int argc, char **argv) {
  (void)argc;
  oa_watch_streams();
  lua_State *L = new_state();
  if (!L) {
    fputs("oa-lua: not enough memory\n", stderr);
    return EXIT_FAILURE;
  }
  lua_pushcfunction(L, protected_main);
  lua_pushlightuserdata(L, argv);
  int status = lua_pcall(L, 1, 1, 0);
  if (status != LUA_OK) fprintf(stderr, "oa-lua: %s\n", lua_tostring(L, -1));
  int succeeded = status == LUA_OK && lua_toboolean(L, -1);
  lua_close(L);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
