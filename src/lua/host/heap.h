// The heap of the binary's state, and of one from `oa_lua_newstate`: the host's allocator under a limit, with small
// blocks recycled, so that a steady loop asks the host for nothing.
#ifndef OA_LUA_HEAP_H
#define OA_LUA_HEAP_H

#include <lua.h>
#include <oa/oa.h>

enum { OA_HEAP_CLASSES = 32 };

typedef struct {
  oa_options options;
  oa_engine *engine;  // for hooks, which cannot afford to look it up
  size_t live, spare; // bytes
  size_t *collect_at; // the binding's
  size_t taken;       // bytes, since the binding was last asked to collect
  void *spare_blocks[OA_HEAP_CLASSES];
  size_t made[OA_HEAP_CLASSES]; // blocks of each class that the host has given and not got back
  bool owned;                   // by the state, and so freed with its last block
} oa_lua_heap;

// A state without libraries, or NULL.
lua_State *oa_lua_heap_newstate(oa_options options);

static inline oa_lua_heap *oa_lua_heap_of(lua_State *L) {
  void *heap;
  lua_getallocf(L, &heap);
  return heap;
}

#endif
