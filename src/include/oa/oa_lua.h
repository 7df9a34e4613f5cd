// oa-lua in a host's Lua. There are two ways in: `luaopen_oa` or `oa_lua_attach` for a state of the host's own, and
// `oa_lua_newstate` for a ready one. Either way the host uses Lua's own headers and API, and ends with `lua_close`.
// Each call needs up to five free slots on Lua's stack.
#ifndef OA_OA_LUA_H
#define OA_OA_LUA_H

#include <oa/oa.h>

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;

// Returns the module's table: give it to `luaL_requiref`, or put it in `package.preload`. It starts no thread and
// sets no global. Of the standard libraries it needs only base, string, table, math and utf8.
OA_API int luaopen_oa(struct lua_State *L);

// Sets the options of the host's own state, before `luaopen_oa`. On an error it pushes the message.
// The limits then hold for ops alone: Lua's heap, loops and `print` remain the host's business.
OA_API oa_result oa_lua_attach(struct lua_State *L, const oa_options *options);

typedef enum {
  OA_LUA_TRUSTED = 0,    // all standard libraries, and all of oa
  OA_LUA_RESTRICTED = 1, // for mods: no files, processes, native code or bytecode, and the deadline stops Lua loops too
} oa_lua_mode;

// A new state in which `oa`, `nn` and `optim` are defined. `options` may be NULL. If it cannot be made, the result is
// NULL and `options->log` is told why.
OA_API struct lua_State *oa_lua_newstate(const oa_options *options, oa_lua_mode mode);

// The engine that the state's scripts use, for matrices and the deadline; NULL only if memory ran out.
// `lua_close` frees it. Errors of scripts do not stick to it.
OA_API oa_engine *oa_lua_engine(struct lua_State *L);

// As `lua_pcall`. After an error the top of the stack is always a string, with a traceback where Lua can make one.
OA_API oa_result oa_lua_pcall(struct lua_State *L, int arguments, int results);
// Compiles Lua source, never bytecode, and calls it in the same way. Errors give `name` and a line.
OA_API oa_result oa_lua_run(struct lua_State *L, const char *source, size_t size, const char *name, int results);

// Pushes a value, a list as a table, and a matrix without a copy: host and script see each other's writes, and each
// frees its own hold. On an error it pushes nil, and the error sticks to the engine.
OA_API void oa_lua_push(struct lua_State *L, oa_any value);
// The script's matrix at `index`, without a copy, which the host then holds like any other. Anything else is an error
// that sticks to the engine.
OA_API oa_matrix *oa_lua_tomatrix(struct lua_State *L, int index);

#ifdef __cplusplus
}
#endif

#endif
