// Lets the Lua library notice that matrices have changed or share their elements, without reading them.
#include "lua/binding/binding.h"

#include "core/storage.h"

// fingerprint(matrices): a number that changes when one in the array is written to, moved or released. It has 52 bits,
// which LuaJIT's numbers hold too.
static int fingerprint(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  const uint64_t odd = 0x9E3779B97F4A7C15U;
  uint64_t hash = 0;
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, 1); i > 0; i--) {
    lua_rawgeti(L, 1, i);
    const oa_lua_handle *handle = oa_lua_to_handle(L, -1);
    const oa_storage *storage = handle && handle->matrix ? handle->matrix->storage : NULL;
    if (storage) hash = ((hash ^ (uintptr_t)storage->original) * odd + oa_version_of(storage)) * odd;
    hash ^= hash >> 32;
    lua_pop(L, 1);
  }
  lua_pushinteger(L, (lua_Integer)(hash >> 12));
  return 1;
}

// placeOf(m): the identity of its storage, and the position of its first element there.
static int place_of(lua_State *L) {
  const oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  if (!handle || !handle->matrix) return 0;
  lua_pushlightuserdata(L, handle->matrix->storage->original);
  lua_pushinteger(L, handle->matrix->offset);
  return 2;
}

void oa_lua_add_version_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"fingerprint", fingerprint}, {"placeOf", place_of}, {NULL, NULL}};
  oa_lua_set_plain_functions(L, functions);
}
