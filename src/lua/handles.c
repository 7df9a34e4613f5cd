// The userdata behind matrices, and the scopes that release them. A scope's list is weak: a handle that the collector
// finalizes first simply leaves it.
#include "lua/binding.h"

oa_lua_handle *oa_lua_to_handle(lua_State *L, int index) {
  oa_lua_handle *handle = lua_touserdata(L, index);
  return handle && lua_rawlen(L, index) == sizeof *handle && handle->state == oa_lua_state_of(L) ? handle : NULL;
}

oa_lua_handle *oa_lua_new_handle(lua_State *L) {
  oa_lua_handle *handle = lua_newuserdatauv(L, sizeof *handle, 0);
  *handle = (oa_lua_handle){.state = oa_lua_state_of(L)};
  return handle;
}

oa_lua_thread *oa_lua_find_thread(lua_State *L) {
  lua_pushthread(L);
  lua_rawget(L, OA_LUA_THREADS);
  oa_lua_thread *thread = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return thread;
}

static void enter_scope(oa_lua_handle *handle, oa_lua_thread *thread) {
  if (!thread || thread->depth == 0) return;
  handle->owner = thread;
  handle->depth = thread->depth;
  handle->next = thread->scoped;
  handle->link = &thread->scoped;
  if (handle->next) handle->next->link = &handle->next;
  thread->scoped = handle;
}

void oa_lua_fill_handle(lua_State *L, oa_lua_handle *handle, oa_matrix *m) {
  handle->matrix = oa_retain(m);
  lua_pushvalue(L, OA_LUA_METATABLE);
  lua_setmetatable(L, -2);
  enter_scope(handle, oa_lua_find_thread(L));
}

void oa_lua_keep_handle(oa_lua_handle *handle) {
  if (!handle->owner) return;
  *handle->link = handle->next;
  if (handle->next) handle->next->link = handle->link;
  handle->owner = NULL;
}

void oa_lua_release_handle(oa_lua_handle *handle) {
  oa_lua_keep_handle(handle);
  if (handle->state->ctx) oa_release(handle->state->ctx, handle->matrix);
  handle->matrix = NULL;
}

// A coroutine that died inside a scope leaves its matrices to the collector.
static int abandon_scopes(lua_State *L) {
  oa_lua_thread *thread = lua_touserdata(L, 1);
  while (thread->scoped) oa_lua_keep_handle(thread->scoped);
  return 0;
}

static oa_lua_thread *running_thread(lua_State *L) {
  oa_lua_thread *thread = oa_lua_find_thread(L);
  if (thread) return thread;
  lua_pushthread(L);
  thread = lua_newuserdatauv(L, sizeof *thread, 0);
  *thread = (oa_lua_thread){.recording = true};
  if (luaL_newmetatable(L, "oa.Thread")) {
    lua_pushcfunction(L, abandon_scopes);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);
  lua_rawset(L, OA_LUA_THREADS);
  return thread;
}

// Sets a mode to the first argument, and returns what it was.
static int exchange(lua_State *L, bool *mode) {
  bool earlier = *mode;
  *mode = lua_toboolean(L, 1);
  lua_pushboolean(L, earlier);
  return 1;
}

static int set_recording(lua_State *L) { return exchange(L, &running_thread(L)->recording); }
static int set_anomaly_detection(lua_State *L) { return exchange(L, &running_thread(L)->detecting); }

static int is_recording(lua_State *L) {
  const oa_lua_thread *thread = oa_lua_find_thread(L);
  lua_pushboolean(L, !thread || thread->recording);
  return 1;
}

static int open_scope(lua_State *L) {
  running_thread(L)->depth++;
  return 0;
}

// spare(m) passes a matrix of the innermost scope on to the one around it.
static int spare(lua_State *L) {
  oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  const oa_lua_thread *thread = running_thread(L);
  if (handle && handle->owner == thread && handle->depth == thread->depth) handle->spared = true;
  return 0;
}

static int close_scope(lua_State *L) {
  oa_lua_thread *thread = running_thread(L);
  int depth = thread->depth--;
  for (oa_lua_handle *handle = thread->scoped, *next; handle && handle->depth == depth; handle = next) {
    next = handle->next;
    handle->depth--;
    if (!handle->spared) oa_lua_release_handle(handle);
    if (depth == 1) oa_lua_keep_handle(handle);
    handle->spared = false;
  }
  return 0;
}

void oa_lua_add_scope_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"setRecording", set_recording},
      {"isRecording", is_recording},
      {"setAnomalyDetection", set_anomaly_detection},
      {"openScope", open_scope},
      {"spare", spare},
      {"closeScope", close_scope},
      {NULL, NULL},
  };
  oa_lua_set_plain_functions(L, functions);
}
