// Notices changes in the Lua values that a recording depends on. oa/capture/reach.lua finds which those are.
#ifndef OA_LUA_GUARDS_H
#define OA_LUA_GUARDS_H

#include "lua/binding/binding.h"

// For the guards on top of the stack, which it pops: 0 if all hold, and otherwise the number of the first place that
// has changed or, if only something has been collected, one past the last. Sets `ran_lua` if it may have called a
// metamethod. `assignments` is the state's.
int oa_lua_find_change(lua_State *L, uint64_t assignments, bool *ran_lua);

// Adds to the table on top of the stack.
void oa_lua_add_guard_functions(lua_State *L);

#endif
