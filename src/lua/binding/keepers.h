// The Lua tables that hold the rules of custom ops; keepers.c says why.
#ifndef OA_LUA_KEEPERS_H
#define OA_LUA_KEEPERS_H

#include "core/autograd.h"
#include "lua/binding/binding.h"

enum { OA_KEPT_RULE = 1 }; // where a keeper has its rule, if any

void oa_lua_open_keepers(lua_State *L);
// Gives the node a keeper of its own, and pushes that.
void oa_lua_push_new_keeper(lua_State *L, oa_node *node);
// Pushes nil if it has been collected.
bool oa_lua_push_keeper(lua_State *L, int64_t number);
// The same for a node, which first gets a keeper of its own if its inputs have several.
bool oa_lua_push_keeper_of(lua_State *L, oa_node *node);
// For the handle on top of the stack, whose node has a keeper. Never raises: a failure is left in the context.
void oa_lua_hold_keeper(lua_State *L, oa_lua_handle *handle);

#endif
