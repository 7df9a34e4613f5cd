// The C modules of the binary. They touch what belongs to the whole process, which the library never does.
#ifndef OA_LUA_CLI_MODULES_H
#define OA_LUA_CLI_MODULES_H

#include <lua.h>

int oa_lua_open_process(lua_State *L);   // `oa.native.process`: signals and terminals
int oa_lua_open_http(lua_State *L);      // `oa.native.http`: downloads; the library never reaches the network
int oa_lua_open_editor(lua_State *L);    // `oa.native.editor`: the REPL's line editor
int oa_lua_open_reference(lua_State *L); // `oa.native.reference`: the op table and the built-in sources, as data

// `digest(algorithm, prefix, pieces)` of `oa.native.http`: the "sha1" or "sha256", in hexadecimal, of the prefix and of
// each string that the iterator `pieces` gives.
int oa_lua_digest(lua_State *L);

#endif
