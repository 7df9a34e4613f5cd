// What the binding's gradient rules need in order to run Lua during a backward pass.
#ifndef OA_LUA_PASSES_H
#define OA_LUA_PASSES_H

#include "core/ops/backward.h"
#include "lua/binding/keepers.h"

// Lua code that a pass runs. It may raise. The value that it leaves on top of the stack lasts as long as the pass.
typedef void oa_lua_errand(lua_State *L, const void *data);
// If the errand raises, the pass fails, and raises the same value once it has ended.
void oa_lua_run_errand(oa_lua_state *state, oa_lua_errand *errand, const void *data);

// The parameters of a node whose rule calls a Lua function begin with this.
typedef struct {
  oa_lua_state *state;
  int64_t keeper;
  int saved_count; // of the saved matrices that the function gets
} oa_lua_rule;

// Gives the node the function at `index`, which it holds until a pass has used it up.
void oa_lua_set_rule(lua_State *L, oa_node *node, int index);
void oa_lua_push_rule(lua_State *L, const oa_lua_rule *rule);

// An array of matrices that the Lua library has made.
oa_matrices oa_lua_check_matrices(lua_State *L, int index);

// Each adds its functions to the table on top of the stack.
void oa_lua_add_pass_functions(lua_State *L);
void oa_lua_add_recompute_functions(lua_State *L);

#endif
