// What belongs to the whole process and so to the binary, never to the library: signals and terminals.
#ifndef OA_LUA_CLI_PROCESS_H
#define OA_LUA_CLI_PROCESS_H

#include <lua.h>

// Opens the module `oa.native.process`.
int oa_lua_open_process(lua_State *L);

#endif
