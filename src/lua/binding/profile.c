// The private function behind oa/profile.lua.
#include "core/profile.h"

#include "lua/binding/binding.h"

static void set_number(lua_State *L, const char *name, double number) {
  lua_pushnumber(L, number);
  lua_setfield(L, -2, name);
}

static void push_rows(lua_State *L, const oa_profile *profile) {
  lua_createtable(L, profile->count, 0);
  for (int i = 0; i < profile->count; i++) {
    const oa_profile_row *row = &profile->rows[i];
    lua_newtable(L);
    lua_pushstring(L, row->op);
    lua_setfield(L, -2, "op");
    lua_pushstring(L, oa_kernel_name(row->kernel));
    lua_setfield(L, -2, "kernel");
    lua_pushinteger(L, row->calls);
    lua_setfield(L, -2, "calls");
    lua_pushinteger(L, row->dispatches);
    lua_setfield(L, -2, "dispatches");
    set_number(L, "seconds", row->seconds);
    set_number(L, "flops", row->flops);
    set_number(L, "bytes", row->bytes);
    lua_rawseti(L, -2, i + 1);
  }
}

static void wait_for_devices(lua_State *L) {
  oa_frame enclosing = oa_lua_enter(L, "profile");
  oa_devices_sync(oa_lua_context(L));
  oa_leave(oa_lua_context(L), enclosing);
}

// profile(fn, ...) gives the rows, the seconds that the call took, and its results.
static int profile(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  if (!ctx) return oa_lua_raise(L, "oa is closed");
  if (ctx->profile) return oa_lua_raise(L, "profile: another profile is being taken");
  if (ctx->observer) return oa_lua_raise(L, "profile: nothing runs inside oa.capture; profile the captured step");
  wait_for_devices(L);
  oa_lua_check(L);
  oa_profile *rows = lua_newuserdatauv(L, sizeof *rows, 0);
  rows->count = 0;
  rows->launching = NULL;
  lua_insert(L, 1);
  ctx->profile = rows;
  double start = oa_clock();
  int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
  if (status == LUA_OK && lua_checkstack(L, LUA_MINSTACK)) wait_for_devices(L);
  double seconds = oa_clock() - start;
  ctx->profile = NULL;
  if (status != LUA_OK) return lua_error(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  oa_lua_check(L);
  push_rows(L, rows);
  lua_replace(L, 1);
  lua_pushnumber(L, seconds);
  lua_insert(L, 2);
  return lua_gettop(L);
}

void oa_lua_add_profile(lua_State *L) {
  oa_lua_set_plain_functions(L, (luaL_Reg[]){{"profile", profile}, {NULL, NULL}});
}
