// Lua's C API as the binding uses it. That is 5.4's; for LuaJIT this header and compat.c supply what is missing, and
// oa/compat.lua does the same for the standard library.
#ifndef OA_LUA_COMPAT_H
#define OA_LUA_COMPAT_H

#include <lauxlib.h>
#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

// The stack holds a value with a `__close` metamethod, a function and its arguments. Returning this from a C function
// makes the call, which may yield, and then closes the value, after an error too. `on_return`, unless NULL, first sees
// the results. LuaJIT passes them to `__close` instead, and needs the C function wrapped by `oa_lua_allow_yields`.
int oa_lua_call_and_close(lua_State *L, lua_CFunction on_return);
// Replaces such a function, on top of the stack.
void oa_lua_allow_yields(lua_State *L);

// Pops a table, and makes it the globals of the chunk below. Under LuaJIT the chunk also sees 5.4's standard library.
void oa_lua_set_globals(lua_State *L);

#if LUA_VERSION_NUM < 504

// Integers. A whole number up to 2^53 is one; a larger one is boxed as an int64_t of the FFI, and so stays exact.

_Static_assert(sizeof(lua_Integer) == sizeof(int64_t), "the module for LuaJIT needs a 64-bit system");
#define LUA_INTEGER_FMT "%td"

int oa_lua_type(lua_State *L, int index);
bool lua_isinteger(lua_State *L, int index);
lua_Integer oa_lua_to_integer(lua_State *L, int index);
lua_Number oa_lua_to_number(lua_State *L, int index);
void oa_lua_push_integer(lua_State *L, lua_Integer integer);

#define lua_type oa_lua_type
#define lua_tointeger oa_lua_to_integer
#define lua_tonumber oa_lua_to_number
#define lua_pushinteger oa_lua_push_integer

// Functions that return more, or take less.

static inline int oa_lua_type_on_top(lua_State *L) { return lua_type(L, -1); }

#define lua_getfield(L, index, name) (lua_getfield(L, index, name), oa_lua_type_on_top(L))
#define lua_gettable(L, index) (lua_gettable(L, index), oa_lua_type_on_top(L))
#define lua_rawget(L, index) (lua_rawget(L, index), oa_lua_type_on_top(L))
#define lua_rawgeti(L, index, position) (lua_rawgeti(L, index, (int)(position)), oa_lua_type_on_top(L))
#define luaL_getmetafield(L, index, name) (luaL_getmetafield(L, index, name) ? oa_lua_type_on_top(L) : LUA_TNIL)
#define OA_LUA_FIRST_TWO(first, second, ...) first, second
#define lua_gc(L, ...) lua_gc(L, OA_LUA_FIRST_TWO(__VA_ARGS__, 0, 0))

int oa_lua_new_metatable(lua_State *L, const char *name);
#define luaL_newmetatable oa_lua_new_metatable

// Functions that LuaJIT lacks.

#define LUA_PRELOAD_TABLE "_PRELOAD"
#define LUA_LOADED_TABLE "_LOADED"
#define luaL_checkversion(L) ((void)(L))
#define lua_pushglobaltable(L) lua_pushvalue(L, LUA_GLOBALSINDEX)

int lua_absindex(lua_State *L, int index);
size_t lua_rawlen(lua_State *L, int index);
int lua_rawgetp(lua_State *L, int index, const void *key);
void lua_rawsetp(lua_State *L, int index, const void *key);
int luaL_getsubtable(lua_State *L, int index, const char *name);
void *lua_newuserdatauv(lua_State *L, size_t size, int value_count);
int lua_getiuservalue(lua_State *L, int index, int position);
int lua_setiuservalue(lua_State *L, int index, int position);

#endif
#endif
