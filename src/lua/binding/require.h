// The built-in library's own `require`, so that it works in a host that has no `package`, or that took it away.
#ifndef OA_LUA_REQUIRE_H
#define OA_LUA_REQUIRE_H

#include <lua.h>

// Gives it to the chunk on top of the stack. All chunks keep the globals that the state had at the first call.
void oa_lua_supply_require(lua_State *L);

#endif
