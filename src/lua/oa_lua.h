// The entry point of the `oa` module.
#ifndef OA_LUA_H
#define OA_LUA_H

#include <lua.h>

// Returns the module's table, as `require "oa"` does. It starts no thread and sets no global.
__attribute__((visibility("default"))) int luaopen_oa(lua_State *L);

#endif
