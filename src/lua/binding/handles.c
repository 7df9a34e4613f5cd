// The userdata behind matrices, and their places in the list of a scope, or in that of all the others. Such a list is
// weak: a handle that the collector finalizes first simply leaves it.
#include "lua/binding/keepers.h"

oa_lua_handle *oa_lua_to_handle(lua_State *L, int index) { return oa_lua_handle_in(L, oa_lua_state_of(L), index); }

// Lua counts what it has just finalized as live, so in a loop of calls each of its pauses would be longer than the
// last. Charging it for the headers behind each handle keeps the garbage small enough to stay in cache.
static void pace_collector(lua_State *L, oa_lua_state *state) {
  enum { HANDLES = 32, KIB = 8 };
  if (++state->handles_made % HANDLES == 0 && oa_lua_can_collect(L)) lua_gc(L, LUA_GCSTEP, KIB);
}

oa_lua_handle *oa_lua_new_handle(lua_State *L) {
  oa_lua_state *state = oa_lua_state_of(L);
  pace_collector(L, state);
  oa_lua_handle *handle = lua_newuserdatauv(L, sizeof *handle, state->rule_count > 0); // room for a keeper
  *handle = (oa_lua_handle){.state = state};
  return handle;
}

static void join(oa_lua_handle *handle, oa_lua_handle **list) {
  handle->next = *list;
  handle->link = list;
  if (handle->next) handle->next->link = &handle->next;
  *list = handle;
}

static void leave(oa_lua_handle *handle) {
  if (!handle->link) return;
  *handle->link = handle->next;
  if (handle->next) handle->next->link = handle->link;
  handle->link = NULL;
  handle->owner = NULL;
}

static void enter_scope(oa_lua_handle *handle, oa_lua_thread *thread) {
  bool is_open = thread && thread->depth > 0 && !thread->finalized;
  handle->owner = is_open ? thread : NULL;
  handle->depth = is_open ? thread->depth : 0;
  join(handle, is_open ? &thread->scoped : &handle->state->unscoped);
}

void oa_lua_fill_handle(lua_State *L, oa_lua_handle *handle, oa_matrix *m) {
  handle->matrix = oa_retain(m);
  lua_pushvalue(L, OA_LUA_METATABLE);
  lua_setmetatable(L, -2);
  enter_scope(handle, oa_lua_thread_in(L, handle->state));
  if (m && m->node && m->node->keeper) oa_lua_hold_keeper(L, handle);
}

void oa_lua_keep_handle(oa_lua_handle *handle) {
  if (!handle->owner) return;
  leave(handle);
  join(handle, &handle->state->unscoped);
}

void oa_lua_release_handle(oa_lua_handle *handle) {
  leave(handle);
  if (handle->state->ctx) oa_release(handle->state->ctx, handle->matrix);
  handle->matrix = NULL;
}
