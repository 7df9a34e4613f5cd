// The engine of a Lua state, the host's calls into scripts, and values on their way between the two.
#include "api/engine.h"

#include <oa/oa_lua.h>

#include "core/float_mode.h"
#include "lua/binding/binding.h"

typedef struct {
  oa_engine engine;
  oa_lua_state *state;
  lua_State *thread; // for what the host starts without naming a stack
} lua_engine;

static const char ENGINE_KEY = 0;

static oa_result call_protected(lua_State *L, int arguments, int results, bool is_script);

// Calls the third argument, a function of the binding, which needs the upvalues, with the first two.
static int call_with_upvalues(lua_State *L) {
  oa_lua_push_upvalues(L);
  lua_pushcclosure(L, lua_tocfunction(L, 3), OA_LUA_UPVALUES);
  lua_insert(L, 1);
  lua_call(L, 3, 1);
  return 1;
}

// Calls `function(data, value on top of the stack)`, and replaces that value with the result: nil, with an error in the
// context, if it raises.
static void protect(lua_State *L, oa_context *ctx, lua_CFunction function, void *data) {
  lua_pushcfunction(L, call_with_upvalues);
  lua_pushlightuserdata(L, data);
  lua_rotate(L, -3, -1);
  lua_pushcfunction(L, function);
  oa_result result = call_protected(L, 3, 1, false);
  if (result == OA_SUCCESS) return;
  oa_fail(ctx, "%s", lua_tostring(L, -1));
  ctx->status = result == OA_ERROR_MEMORY ? OA_OUT_OF_MEMORY : result == OA_ERROR_DEADLINE ? OA_STOPPED : OA_REFUSED;
  lua_pushnil(L);
  lua_replace(L, -2);
}

static int call_backward(lua_State *L) {
  oa_lua_push_matrix(L, lua_touserdata(L, 1));
  lua_getfield(L, -1, "backward");
  lua_pushvalue(L, -2);
  lua_call(L, 1, 0);
  oa_lua_release_handle(oa_lua_to_handle(L, -1));
  return 0;
}

// As a script would, since the graph may hold rules written in Lua.
static void run_backward(oa_engine *engine, oa_matrix *loss) {
  lua_State *L = ((lua_engine *)engine)->thread;
  lua_pushnil(L);
  protect(L, engine->ctx, call_backward, loss);
  lua_pop(L, 1);
}

// Made after the binding's state, and so finalized before it.
static int end_engine(lua_State *L) {
  oa_engine_end(lua_touserdata(L, 1));
  return 0;
}

static int create_engine(lua_State *L) {
  oa_lua_push_upvalues(L);
  oa_lua_state *state = lua_touserdata(L, -OA_LUA_UPVALUES);
  lua_engine *self = lua_newuserdatauv(L, sizeof *self, 1);
  *self = (lua_engine){.state = state, .thread = lua_newthread(L)};
  lua_setiuservalue(L, -2, 1);
  oa_engine_begin(&self->engine, state->ctx);
  self->engine.run_backward = run_backward;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, end_engine);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &ENGINE_KEY);
  return 1;
}

// Pushes the engine, or else the message of an error.
static lua_engine *push_engine(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &ENGINE_KEY) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushcfunction(L, create_engine);
    lua_pcall(L, 0, 1, 0);
  }
  return lua_touserdata(L, -1);
}

oa_engine *oa_lua_engine(lua_State *L) {
  lua_engine *self = push_engine(L);
  lua_pop(L, 1);
  return self ? &self->engine : NULL;
}

static int configure(lua_State *L) {
  oa_engine *engine = oa_lua_engine(L);
  const char *message;
  oa_engine_configure(engine, lua_touserdata(L, 1));
  return oa_engine_check(engine, &message) == OA_SUCCESS ? 0 : luaL_error(L, "%s", message);
}

oa_result oa_lua_attach(lua_State *L, const oa_options *options) {
  if (!push_engine(L)) return OA_ERROR_MEMORY;
  lua_pop(L, 1);
  lua_pushcfunction(L, configure);
  lua_pushlightuserdata(L, (void *)options);
  return lua_pcall(L, 1, 0, 0) == LUA_OK ? OA_SUCCESS : OA_ERROR;
}

static int add_traceback(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

static int raise_overdue(lua_State *L) { return luaL_error(L, "%s", oa_engine_stop(oa_lua_engine(L))); }

// What is no script passes values for the host, which must work after the deadline too.
static oa_result call_protected(lua_State *L, int arguments, int results, bool is_script) {
  int base = lua_gettop(L) - arguments;
  lua_engine *self = push_engine(L);
  if (!self) {
    lua_replace(L, base);
    lua_settop(L, base);
    return OA_ERROR_MEMORY;
  }
  lua_pop(L, 1);
  lua_pushcfunction(L, add_traceback);
  lua_insert(L, base);
  bool stopped_earlier = self->engine.stopped; // for a call around this one
  self->engine.stopped = self->state->ran_out = false;
  oa_float_mode displaced = oa_enter_float_mode();
  int status = lua_pcall(L, arguments, results, base);
  if (status == LUA_OK && is_script && self->engine.strict && oa_engine_overdue(&self->engine)) {
    oa_engine_stop(&self->engine);
  }
  oa_leave_float_mode(displaced);
  lua_remove(L, base);
  bool stopped = self->engine.stopped;
  self->engine.stopped |= stopped_earlier;
  if (status == LUA_OK && stopped) { // the script caught the error, or got to its end before it met one
    lua_settop(L, base - 1);
    lua_pushcfunction(L, raise_overdue);
    status = lua_pcall(L, 0, 0, 0);
  }
  if (status == LUA_OK) return OA_SUCCESS;
  if (stopped) return OA_ERROR_DEADLINE;
  // The script may have caught that error, and raised another.
  bool matrix_ran_out = self->state->ran_out && strstr(lua_tostring(L, -1), OA_NO_MEMORY);
  return status == LUA_ERRMEM || matrix_ran_out ? OA_ERROR_MEMORY : OA_ERROR;
}

oa_result oa_lua_pcall(lua_State *L, int arguments, int results) { return call_protected(L, arguments, results, true); }

// What Lua skips at the start of a file: a byte order mark, and a first line that starts with #.
static size_t preamble_length(const char *source, size_t size) {
  size_t length = size >= 3 && memcmp(source, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  if (length == size || source[length] != '#') return length;
  while (length < size && source[length] != '\n') length++;
  return length;
}

oa_result oa_lua_run(lua_State *L, const char *source, size_t size, const char *name, int results) {
  char chunk_name[256];
  snprintf(chunk_name, sizeof chunk_name, "@%s", name ? name : "script");
  size_t skipped = preamble_length(source, size);
  oa_float_mode displaced = oa_enter_float_mode(); // numerals are rounded as they are read
  int status = luaL_loadbufferx(L, source + skipped, size - skipped, chunk_name, "t");
  oa_leave_float_mode(displaced);
  if (status == LUA_OK) return oa_lua_pcall(L, 0, results);
  return status == LUA_ERRMEM ? OA_ERROR_MEMORY : OA_ERROR;
}

static int push_value(lua_State *L) {
  if (lua_getfield(L, OA_LUA_METATABLE, "__gc") == LUA_TNIL) return luaL_error(L, "call luaopen_oa first");
  oa_lua_push_value(L, *(const oa_value *)lua_touserdata(L, 1));
  return 1;
}

void oa_lua_push(lua_State *L, oa_any value) {
  oa_engine *engine = oa_lua_engine(L);
  lua_pushnil(L);
  if (!engine) return;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_value converted = oa_from_any(engine->ctx, value);
  if (!oa_failed(engine->ctx)) protect(L, engine->ctx, push_value, &converted);
  oa_engine_leave(engine, enclosing);
}

static int read_value(lua_State *L) {
  *(oa_value *)lua_touserdata(L, 1) = lua_istable(L, 2) ? (oa_value){.type = OA_TABLE} : oa_lua_to_value(L, 2);
  return 0;
}

oa_matrix *oa_lua_tomatrix(lua_State *L, int index) {
  oa_engine *engine = oa_lua_engine(L);
  if (!engine || engine->result != OA_SUCCESS) return NULL;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_value value = oa_nil();
  lua_pushvalue(L, index);
  protect(L, engine->ctx, read_value, &value);
  lua_pop(L, 1);
  if (value.type != OA_MATRIX && value.type != OA_QUANTIZED) {
    oa_fail(engine->ctx, "expected a matrix, got %s", OA_DESCRIBE(value));
  }
  return oa_engine_return(engine, enclosing, value.matrix);
}
