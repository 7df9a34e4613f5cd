// What the parts of the module `oa.native.process` share.
#ifndef OA_LUA_CLI_PROCESS_H
#define OA_LUA_CLI_PROCESS_H

#include <lua.h>

// A signal that comes again within this time is the same request. One that has had no effect for so long never will.
#define OA_PATIENCE_SECONDS 2.0

// process.c
void oa_handle_signal(int number, void (*handler)(int), int flags);
// The usual handler of Ctrl-C, which raises an error.
void oa_on_interrupt(int number);

// trap.c
int oa_lua_trap_interrupt(lua_State *L);
int oa_lua_interrupted(lua_State *L);
// Gives every signal its usual effect again, and forgets those that came.
void oa_release_trap(void);

// streams.c. The first is for the start of `main`.
void oa_watch_streams(void);
// Whether standard output or standard error can no longer be written.
int oa_has_lost_stream(void);
// For the next minute, a stream that takes nothing for a second counts as closed. A signal handler may call this.
void oa_hurry_streams(void);

// claim.c
int oa_lua_claim(lua_State *L);

#endif
