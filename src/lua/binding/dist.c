// The module `oa.native.dist`, behind oa/dist/: it loads the transport, and lends it the memory of matrices.
#include <stdio.h>

#include "core/kept.h"
#include "core/os/libraries.h"
#include "dist/transport.h"
#include "lua/binding/binding.h"

static const char TRANSPORT_KEY = 0; // in the registry, once this state has joined the job

// $ORIGIN is the folder of the binary or library that holds this code.
static const char *const PLACES[] = {
    "$ORIGIN/" OA_TRANSPORT_LIBRARY,        // from build/ and lib/
    "$ORIGIN/../lib/" OA_TRANSPORT_LIBRARY, // from bin/
    "$ORIGIN/../" OA_TRANSPORT_LIBRARY,     // from build/luajit/
    "$ORIGIN/../../" OA_TRANSPORT_LIBRARY,  // from lib/lua/5.4/
    OA_TRANSPORT_LIBRARY,
};

// It is never unloaded: MPI cannot be started twice.
static const oa_transport *load_transport(lua_State *L) {
  for (int i = 0; i < OA_COUNT(PLACES); i++) {
    void *library = oa_os_load_library(PLACES[i], true);
    const oa_transport *transport = library ? oa_os_find_symbol(library, OA_TRANSPORT_SYMBOL) : NULL;
    if (transport) return transport;
    const char *problem = oa_os_library_problem();
    if (library || !strstr(problem, OA_TRANSPORT_LIBRARY)) {
      oa_lua_raise(L, lua_pushfstring(L, "oa.dist: cannot load " OA_TRANSPORT_LIBRARY ": %s", problem));
    }
  }
  oa_lua_raise(L, "oa.dist: this process is one rank of a job, but " OA_TRANSPORT_LIBRARY
                  " is not installed; build it with `make mpi`");
  __builtin_unreachable();
}

static void check_outcome(lua_State *L, const char *problem) {
  if (problem) oa_lua_raise(L, lua_pushfstring(L, "oa.dist: MPI failed: %s", problem));
}

static const oa_transport *joined_transport(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &TRANSPORT_KEY);
  const oa_transport *transport = lua_touserdata(L, -1);
  lua_pop(L, 1);
  check_outcome(L, transport ? NULL : "the job has not been joined");
  return transport;
}

// join() gives this process's rank and the number of ranks.
static int join(lua_State *L) {
  const oa_transport *transport = load_transport(L);
  int rank = 0, size = 0;
  check_outcome(L, transport->join(&rank, &size));
  lua_pushlightuserdata(L, (void *)transport);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &TRANSPORT_KEY);
  lua_pushinteger(L, rank);
  lua_pushinteger(L, size);
  return 2;
}

// announce(intent) gives nothing if all ranks have that intent, and else the first that does not, and its intent.
static int announce(lua_State *L) {
  const oa_transport *transport = joined_transport(L);
  oa_intent own = {""};
  snprintf(own.text, sizeof own.text, "%s", luaL_checkstring(L, 1));
  const oa_intent *all = NULL;
  int rank = 0, size = 0;
  check_outcome(L, transport->join(&rank, &size));
  check_outcome(L, transport->announce(&own, &all));
  for (int other = 0; other < size; other++) {
    if (strcmp(all[other].text, own.text) == 0) continue;
    lua_pushinteger(L, other);
    lua_pushstring(L, all[other].text);
    return 2;
  }
  return 0;
}

// The first argument, a copy that nothing else refers to, which is overwritten.
static oa_matrix *check_buffer(lua_State *L) {
  oa_matrix *buffer = oa_lua_check_matrix(L, 1);
  luaL_argcheck(L, oa_device_of(buffer) == oa_lua_context(L)->cpu && oa_is_dense(buffer), 1, "not dense on the CPU");
  oa_note_change(buffer->storage);
  return buffer;
}

// broadcast(buffer, root)
static int broadcast(lua_State *L) {
  oa_matrix *buffer = check_buffer(L);
  check_outcome(L, joined_transport(L)->broadcast(oa_data(buffer), oa_bytes(buffer), (int)luaL_checkinteger(L, 2)));
  return 0;
}

// reduce(buffer, reduction)
static int reduce(lua_State *L) {
  static const char *const reductions[] = {
      [OA_TRANSPORT_SUM] = "sum", [OA_TRANSPORT_MAX] = "max", [OA_TRANSPORT_MIN] = "min", NULL};
  oa_matrix *buffer = check_buffer(L);
  oa_dtype dtype = buffer->dtype;
  luaL_argcheck(L, dtype == OA_F32 || dtype == OA_F64 || dtype == OA_I64, 1, "not f32, f64 or i64");
  oa_transport_type type = dtype == OA_F32 ? OA_TRANSPORT_F32 : dtype == OA_F64 ? OA_TRANSPORT_F64 : OA_TRANSPORT_I64;
  oa_transport_reduction reduction = (oa_transport_reduction)luaL_checkoption(L, 2, NULL, reductions);
  check_outcome(L, joined_transport(L)->reduce(oa_data(buffer), (size_t)oa_elements(buffer), type, reduction));
  return 0;
}

int oa_lua_open_dist(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"join", join}, {"announce", announce}, {"broadcast", broadcast}, {"reduce", reduce}, {NULL, NULL},
  };
  luaL_newlibtable(L, functions);
  oa_lua_set_functions(L, functions);
  return 1;
}
