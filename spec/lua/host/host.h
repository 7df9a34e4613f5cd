// What the test hosts share. A host exits with 0, or names the first check that failed.
#ifndef OA_SPEC_HOST_H
#define OA_SPEC_HOST_H

#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <math.h>
#include <oa/oa_lua.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define RUN(L, source) (run(L, source) == OA_SUCCESS ? (void)0 : fail(__FILE__, __LINE__, lua_tostring(L, -1)))
// That the engine holds this error, with these words in its message.
#define CHECK_ERROR(engine, result, words) check_error(__FILE__, __LINE__, engine, result, words)

__attribute__((noreturn)) static inline void fail(const char *file, int line, const char *problem) {
  fprintf(stderr, "%s:%d: %s\n", file, line, problem);
  exit(EXIT_FAILURE);
}

static inline void check_error(const char *file, int line, oa_engine *engine, oa_result result, const char *words) {
  const char *message;
  if (oa_engine_check(engine, &message) != result || !strstr(message, words)) {
    fail(file, line, *message ? message : "no error");
  }
}

// Leaves the script's results on the stack.
static inline oa_result run(lua_State *L, const char *source) {
  return oa_lua_run(L, source, strlen(source), "script", LUA_MULTRET);
}

// A state of the host's own, from which scripts can require oa.
static inline lua_State *own_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_oa);
  lua_setfield(L, -2, "oa");
  lua_pop(L, 1);
  return L;
}

static inline int count_entries(const char *path) {
  DIR *folder = opendir(path);
  CHECK(folder);
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static inline int count_threads(void) { return count_entries("/proc/self/task"); }

// An allocator that checks its use. `user` is a ledger.
typedef struct {
  size_t bytes, peak;
  long calls, failing_call; // from that call on, unless it is 0, there is no memory
} ledger;

static inline void *counted_allocate(void *user, size_t bytes, size_t alignment) {
  ledger *counts = (ledger *)user;
  if (++counts->calls >= counts->failing_call && counts->failing_call > 0) return NULL;
  counts->bytes += bytes;
  if (counts->bytes > counts->peak) counts->peak = counts->bytes;
  return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static inline void counted_deallocate(void *user, void *memory, size_t bytes) {
  ledger *counts = (ledger *)user;
  CHECK(memory && bytes <= counts->bytes);
  counts->bytes -= bytes;
  free(memory);
}

static inline oa_options counted_options(ledger *counts) {
  oa_options options = OA_OPTIONS_INIT;
  options.user = counts;
  options.allocate = counted_allocate;
  options.deallocate = counted_deallocate;
  return options;
}

#endif
