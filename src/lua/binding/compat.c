// What compat.h declares.
#include "lua/binding/compat.h"

#include <math.h>
#include <string.h>

#include "lua/binding/sources.h"

#if LUA_VERSION_NUM >= 504

static int return_results(lua_State *L, int status, lua_KContext on_return) {
  (void)status;
  if (on_return) ((lua_CFunction)on_return)(L); // NOLINT(performance-no-int-to-ptr): Lua's way to pass a pointer
  return lua_gettop(L) - 1;
}

// Nothing catches an error, so a traceback still shows where it arose.
int oa_lua_call_and_close(lua_State *L, lua_CFunction on_return) {
  lua_toclose(L, 1);
  lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, (lua_KContext)on_return, return_results);
  return return_results(L, LUA_OK, (lua_KContext)on_return);
}

void oa_lua_allow_yields(lua_State *L) { (void)L; }

void oa_lua_set_globals(lua_State *L) { lua_setupvalue(L, -2, 1); }

#else

#undef lua_type
#undef lua_tointeger
#undef lua_tonumber
#undef luaL_newmetatable

enum { TYPE_CDATA = 10 };
static const lua_Integer LARGEST_UNBOXED = (lua_Integer)1 << 53;
static const char LUA_SIDE[] = "oa.compat";

// Pushes a field of oa/compat.lua. The module's first chunk loads it, so later calls cannot raise.
static void push_from_lua_side(lua_State *L, const char *name) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, LUA_SIDE) == LUA_TNIL) {
    lua_pop(L, 1);
    const oa_lua_source *source = oa_lua_sources;
    while (strcmp(source->module, LUA_SIDE) != 0) source++;
    oa_lua_load_source(L, source);
    lua_call(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, LUA_SIDE);
  }
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

// No yield may cross a C function, so this one returns its stack to the wrapper, which makes the call.
int oa_lua_call_and_close(lua_State *L, lua_CFunction on_return) {
  (void)on_return;
  return lua_gettop(L);
}

void oa_lua_allow_yields(lua_State *L) {
  push_from_lua_side(L, "allowYields");
  lua_insert(L, -2);
  lua_call(L, 1, 1);
}

void oa_lua_set_globals(lua_State *L) {
  lua_setfenv(L, -2);
  push_from_lua_side(L, "adaptGlobals");
  lua_pushvalue(L, -2);
  lua_call(L, 1, 0);
}

static bool is_boxed(lua_State *L, int index) {
  if (lua_type(L, index) != TYPE_CDATA || !lua_checkstack(L, 2)) return false;
  index = lua_absindex(L, index);
  push_from_lua_side(L, "isBoxed");
  lua_pushvalue(L, index);
  bool boxed = lua_pcall(L, 1, 1, 0) == LUA_OK && lua_toboolean(L, -1);
  lua_pop(L, 1);
  return boxed;
}

int oa_lua_type(lua_State *L, int index) {
  int type = lua_type(L, index);
  return type == TYPE_CDATA && is_boxed(L, index) ? LUA_TNUMBER : type;
}

// Negative zero is a float, or it would lose its sign.
bool lua_isinteger(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TNUMBER) return is_boxed(L, index);
  lua_Number number = lua_tonumber(L, index);
  return number == 0 ? !signbit(number) : fabs(number) <= (lua_Number)LARGEST_UNBOXED && number == floor(number);
}

lua_Integer oa_lua_to_integer(lua_State *L, int index) {
  return is_boxed(L, index) ? *(const int64_t *)lua_topointer(L, index) : lua_tointeger(L, index);
}

lua_Number oa_lua_to_number(lua_State *L, int index) {
  return is_boxed(L, index) ? (lua_Number)oa_lua_to_integer(L, index) : lua_tonumber(L, index);
}

void oa_lua_push_integer(lua_State *L, lua_Integer integer) {
  if (integer >= -LARGEST_UNBOXED && integer <= LARGEST_UNBOXED) {
    lua_pushnumber(L, (lua_Number)integer);
    return;
  }
  luaL_checkstack(L, 2, NULL);
  push_from_lua_side(L, "newBox");
  lua_call(L, 0, 1);
  *(int64_t *)lua_topointer(L, -1) = integer;
}

int oa_lua_new_metatable(lua_State *L, const char *name) {
  if (!luaL_newmetatable(L, name)) return 0;
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__name");
  return 1;
}

int lua_absindex(lua_State *L, int index) {
  return index > 0 || index <= LUA_REGISTRYINDEX ? index : lua_gettop(L) + index + 1;
}

// lua_objlen would turn a number into a string.
size_t lua_rawlen(lua_State *L, int index) { return lua_type(L, index) == LUA_TNUMBER ? 0 : lua_objlen(L, index); }

int lua_rawgetp(lua_State *L, int index, const void *key) {
  index = lua_absindex(L, index);
  lua_pushlightuserdata(L, (void *)key);
  return lua_rawget(L, index);
}

void lua_rawsetp(lua_State *L, int index, const void *key) {
  index = lua_absindex(L, index);
  lua_pushlightuserdata(L, (void *)key);
  lua_insert(L, -2);
  lua_rawset(L, index);
}

int luaL_getsubtable(lua_State *L, int index, const char *name) {
  index = lua_absindex(L, index);
  if (lua_getfield(L, index, name) == LUA_TTABLE) return 1;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_setfield(L, index, name);
  return 0;
}

// User values are kept in the userdata's environment.
void *lua_newuserdatauv(lua_State *L, size_t size, int value_count) {
  void *memory = lua_newuserdata(L, size);
  if (value_count > 0) {
    lua_createtable(L, value_count, 0);
    lua_setfenv(L, -2);
  }
  return memory;
}

int lua_getiuservalue(lua_State *L, int index, int position) {
  lua_getfenv(L, index);
  int type = lua_rawgeti(L, -1, position);
  lua_remove(L, -2);
  return type;
}

int lua_setiuservalue(lua_State *L, int index, int position) {
  lua_getfenv(L, index);
  lua_insert(L, -2);
  lua_rawseti(L, -2, position);
  lua_pop(L, 1);
  return 1;
}

#endif
