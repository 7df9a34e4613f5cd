// Calls a function in a mode or a scope that ends with it. The function may yield; a to-be-closed value does the
// restoring.
#include "lua/binding/binding.h"

oa_lua_thread *oa_lua_find_thread(lua_State *L) {
  oa_lua_state *state = oa_lua_state_of(L);
  if (L == state->main) return state->main_thread;
  bool is_main = lua_pushthread(L);
  lua_rawget(L, OA_LUA_THREADS);
  oa_lua_thread *thread = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (is_main) state->main = L, state->main_thread = thread;
  return thread;
}

static void set_metamethod(lua_State *L, const char *type, const char *event, lua_CFunction function) {
  if (luaL_getmetatable(L, type) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_createtable(L, 0, 1);
    oa_lua_set_plain_functions(L, (luaL_Reg[]){{event, function}, {NULL, NULL}});
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, type);
  }
  lua_setmetatable(L, -2);
}

// A coroutine that is dropped inside a scope leaves its matrices to the collector.
static int abandon_scopes(lua_State *L) {
  oa_lua_thread *thread = lua_touserdata(L, 1);
  thread->finalized = true;
  while (thread->scoped) oa_lua_keep_handle(thread->scoped);
  return 0;
}

static oa_lua_thread *running_thread(lua_State *L) {
  oa_lua_thread *thread = oa_lua_find_thread(L);
  if (thread) return thread;
  lua_pushthread(L);
  thread = lua_newuserdatauv(L, sizeof *thread, 0);
  *thread = (oa_lua_thread){.tracking = true};
  set_metamethod(L, "oa.Thread", "__gc", abandon_scopes);
  lua_rawset(L, OA_LUA_THREADS);
  oa_lua_state_of(L)->main = NULL;
  return thread;
}

// Lists the value on top of the stack in `tables` if it is a new table, spares it if it is a matrix, and pops it.
static void visit(lua_State *L, const oa_lua_thread *thread, int tables, lua_Integer *count) {
  oa_lua_handle *handle = oa_lua_to_handle(L, -1);
  if (handle && handle->owner == thread && handle->depth == thread->depth) handle->spared = true;
  if (lua_istable(L, -1)) {
    if (*count == 0) {
      lua_newtable(L);
      lua_replace(L, tables);
    }
    lua_pushvalue(L, -1);
    bool seen = lua_rawget(L, tables) != LUA_TNIL;
    lua_pop(L, 1);
    if (!seen) {
      lua_pushvalue(L, -1);
      lua_rawseti(L, tables, ++*count);
      lua_pushboolean(L, true);
      lua_rawset(L, tables);
      return;
    }
  }
  lua_pop(L, 1);
}

// Passes the matrices in all values on the stack from the innermost scope to the one around it. A work list, as tables
// may nest deeply or hold themselves.
static int spare_all(lua_State *L) {
  luaL_checkstack(L, LUA_MINSTACK, "scope: too many results");
  const oa_lua_thread *thread = oa_lua_find_thread(L);
  int tables = lua_gettop(L) + 1;
  lua_Integer count = 0;
  lua_pushnil(L);
  for (int index = 1; index < tables; index++) {
    lua_pushvalue(L, index);
    visit(L, thread, tables, &count);
  }
  for (lua_Integer next = 1; next <= count; next++) {
    lua_rawgeti(L, tables, next);
    for (lua_pushnil(L); lua_next(L, -2);) {
      visit(L, thread, tables, &count);
      lua_pushvalue(L, -1);
      visit(L, thread, tables, &count);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return 0;
}

static void close_scope(oa_lua_thread *thread) {
  int depth = thread->depth--;
  for (oa_lua_handle *handle = thread->scoped, *next; handle && handle->depth == depth; handle = next) {
    next = handle->next;
    handle->depth--;
    if (!handle->spared) oa_lua_release_handle(handle);
    if (depth == 1) oa_lua_keep_handle(handle);
    handle->spared = false;
  }
}

// What to put back: a mode or, if there is none, the depth of a thread's scopes.
typedef struct {
  oa_lua_thread *thread;
  int depth;
  bool *mode;
  bool earlier;
} restorer;

// The matrices in any further arguments, which are an error or the results, outlive a scope.
static int restore(lua_State *L) {
  const restorer *ending = lua_touserdata(L, 1);
  if (ending->mode) {
    *ending->mode = ending->earlier;
    return 0;
  }
  if (lua_gettop(L) > 2 || !lua_isnoneornil(L, 2)) {
    oa_lua_push_upvalues(L);
    lua_pushcclosure(L, spare_all, OA_LUA_UPVALUES);
    lua_insert(L, 2);
    lua_pcall(L, lua_gettop(L) - 2, 0, 0); // the scope closes even if memory runs out here
  }
  while (ending->thread->depth > ending->depth) close_scope(ending->thread);
  return 0;
}

bool oa_lua_is_callable(lua_State *L, int index) {
  if (lua_isfunction(L, index)) return true;
  if (luaL_getmetafield(L, index, "__call") == LUA_TNIL) return false;
  lua_pop(L, 1);
  return true;
}

// Puts the restorer below the function and its arguments.
static void prepare_call(lua_State *L, const char *name, restorer ending) {
  if (!oa_lua_is_callable(L, 1)) {
    oa_lua_raise(L, lua_pushfstring(L, "%s: expected a function, got %s", name, luaL_typename(L, 1)));
  }
  *(restorer *)lua_newuserdatauv(L, sizeof ending, 0) = ending;
  set_metamethod(L, "oa.Restorer", "__close", restore);
  lua_insert(L, 1);
}

static int scope(lua_State *L) {
  oa_lua_thread *thread = running_thread(L);
  prepare_call(L, "scope", (restorer){.thread = thread, .depth = thread->depth});
  thread->depth++;
  return oa_lua_call_and_close(L, spare_all);
}

static int call_in_mode(lua_State *L, const char *name, bool *mode, bool setting) {
  prepare_call(L, name, (restorer){.mode = mode, .earlier = *mode});
  *mode = setting;
  return oa_lua_call_and_close(L, NULL);
}

static int no_grad(lua_State *L) { return call_in_mode(L, "noGrad", &running_thread(L)->tracking, false); }
static int with_grad(lua_State *L) { return call_in_mode(L, "withGrad", &running_thread(L)->tracking, true); }

// watched(watch, fn, ...) tracks nothing either, but tells the watch what it would have tracked.
static int watched(lua_State *L) {
  oa_lua_thread *thread = running_thread(L);
  thread->watch = lua_touserdata(L, 1);
  lua_remove(L, 1);
  return call_in_mode(L, "customOp", &thread->watching, true);
}

static int detect_anomaly(lua_State *L) {
  return call_in_mode(L, "detectAnomaly", &running_thread(L)->detecting, true);
}

static int allow_anomaly(lua_State *L) { return call_in_mode(L, "allowAnomaly", &running_thread(L)->detecting, false); }

static int is_tracking(lua_State *L) {
  const oa_lua_thread *thread = oa_lua_find_thread(L);
  lua_pushboolean(L, !thread || (thread->tracking && !thread->watching));
  return 1;
}

static int is_callable(lua_State *L) {
  lua_pushboolean(L, oa_lua_is_callable(L, 1));
  return 1;
}

void oa_lua_add_scope_functions(lua_State *L) {
  static const luaL_Reg callers[] = {
      {"scope", scope},
      {"noGrad", no_grad},
      {"withGrad", with_grad},
      {"watched", watched},
      {"detectAnomaly", detect_anomaly},
      {"allowAnomaly", allow_anomaly},
      {NULL, NULL},
  };
  static const luaL_Reg queries[] = {{"isTracking", is_tracking}, {"isCallable", is_callable}, {NULL, NULL}};
  oa_lua_set_plain_functions(L, queries);
  oa_lua_set_plain_functions(L, callers);
  for (const luaL_Reg *caller = callers; caller->name; caller++) {
    lua_getfield(L, -1, caller->name);
    oa_lua_allow_yields(L);
    lua_setfield(L, -2, caller->name);
  }
}
