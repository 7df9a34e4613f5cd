// What keeps the rule of a custom op alive. A reference from C would be a root, and a rule that refers to its own
// result would never be collected. So the rule is in a Lua table, a keeper, which every matrix that depends on the op
// holds as a user value. A keeper also holds those of its node's inputs. Nodes know keepers by number.
#include "lua/binding/keepers.h"

// Their addresses are keys of the registry: for the keepers by number, as weak values, and for `hold_keeper`.
static const char KEEPERS = 1, KEEPER_FINDER = 2;

bool oa_lua_push_keeper(lua_State *L, int64_t number) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &KEEPERS);
  bool found = lua_rawgeti(L, -1, number) != LUA_TNIL;
  lua_remove(L, -2);
  return found;
}

void oa_lua_push_new_keeper(lua_State *L, oa_node *node) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_createtable(L, OA_KEPT_RULE + node->input_count, 0);
  for (int i = 0; i < node->input_count; i++) {
    if (!node->inputs[i].node) continue;
    oa_lua_push_keeper_of(L, node->inputs[i].node);
    lua_rawseti(L, -2, OA_KEPT_RULE + 1 + i);
  }
  int64_t number = ++oa_lua_state_of(L)->keeper_count;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &KEEPERS);
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, number);
  lua_pop(L, 1);
  node->keeper = number;
}

// The recursion ends at the nodes that Lua has seen, so it stays within one op or one gradient rule.
bool oa_lua_push_keeper_of(lua_State *L, oa_node *node) {
  if (node->keeper != OA_KEEPERS_DIFFER) return oa_lua_push_keeper(L, node->keeper);
  oa_lua_push_new_keeper(L, node);
  return true;
}

// Takes a handle.
static int hold_keeper(lua_State *L) {
  const oa_lua_handle *handle = lua_touserdata(L, 1);
  if (oa_lua_push_keeper_of(L, handle->matrix->node)) lua_setiuservalue(L, 1, 1);
  return 0;
}

void oa_lua_hold_keeper(lua_State *L, oa_lua_handle *handle) {
  if (handle->state->rule_count == 0) {
    handle->matrix->node->keeper = 0;
    return;
  }
  lua_rawgetp(L, LUA_REGISTRYINDEX, &KEEPER_FINDER);
  lua_pushvalue(L, -2);
  if (lua_pcall(L, 1, 0, 0) == LUA_OK) return;
  lua_pop(L, 1);
  oa_fail_memory(handle->state->ctx, sizeof(oa_node), "cpu");
}

void oa_lua_open_keepers(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &KEEPERS) == LUA_TNIL) {
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "v");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &KEEPERS);
  }
  lua_pop(L, 1);
  oa_lua_push_upvalues(L);
  lua_pushcclosure(L, hold_keeper, OA_LUA_UPVALUES);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &KEEPER_FINDER);
}
