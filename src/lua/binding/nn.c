// What oa.nn has to know about functions and matrices, and Lua code cannot find out.
#include "core/autograd.h"
#include "lua/binding/binding.h"

// arity(fn) gives the number of a Lua function's parameters, or nil if it takes any number. A host need not have opened
// the debug library, but LuaJIT tells the number in no other way.
static int arity(lua_State *L) {
  lua_Debug info;
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, 1);
  lua_getinfo(L, ">u", &info);
#if LUA_VERSION_NUM >= 504
  info.isvararg ? lua_pushnil(L) : lua_pushinteger(L, info.nparams);
#else
  lua_pushnil(L);
#endif
  return 1;
}

// isLeaf(value) says whether it is a matrix that gathers a gradient.
static int is_leaf(lua_State *L) {
  const oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  lua_pushboolean(L, handle && handle->matrix && handle->matrix->node && !handle->matrix->node->rule);
  return 1;
}

// isDerived(m) says whether `oa_note_copy` has marked its storage.
static int is_derived(lua_State *L) {
  lua_pushboolean(L, oa_lua_check_self(L, "isDerived")->storage->derived);
  return 1;
}

// isRecomputing() says whether the caller runs inside a custom op's backward function.
static int is_recomputing(lua_State *L) {
  lua_pushboolean(L, oa_lua_state_of(L)->differentiating != NULL);
  return 1;
}

void oa_lua_add_nn_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"arity", arity},
                                       {"isLeaf", is_leaf},
                                       {"isDerived", is_derived},
                                       {"isRecomputing", is_recomputing},
                                       {NULL, NULL}};
  oa_lua_set_plain_functions(L, functions);
}
