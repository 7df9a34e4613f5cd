// Downloads, which belong to the binary: the library never reaches the network.
#ifndef OA_LUA_CLI_HTTP_H
#define OA_LUA_CLI_HTTP_H

#include <lua.h>

// Opens the module `oa.native.http`.
int oa_lua_open_http(lua_State *L);

#endif
