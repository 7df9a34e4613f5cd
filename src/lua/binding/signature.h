// What a recording depends on in a call: the modes, the layout of each matrix, and every other value. Tables without a
// metatable count by their contents, and other objects by their identity.
#ifndef OA_LUA_SIGNATURE_H
#define OA_LUA_SIGNATURE_H

#include "lua/binding/binding.h"

typedef struct {
  size_t size;
  int matrix_count;
  char *bytes;
  oa_matrix **matrices; // of the call that was last written or matched, in the order of `next`
} oa_lua_signature;

// Each takes the values from `first` to `last` on the stack.

// Fills in only the size and the count.
oa_lua_signature oa_lua_measure_signature(lua_State *L, int first, int last);
// Objects become keys of the table at `anchors`, so that no other takes their address.
void oa_lua_write_signature(lua_State *L, int first, int last, oa_lua_signature *signature, int anchors);
bool oa_lua_match_signature(lua_State *L, int first, int last, oa_lua_signature *signature);
// Whether the call matches with the very matrices that the signature has.
bool oa_lua_verify_signature(lua_State *L, int first, int last, oa_lua_signature *signature);

#endif
