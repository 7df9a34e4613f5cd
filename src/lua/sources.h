// Lua modules built into the program. The build writes the arrays with src/tools/embed_lua.sh.
#ifndef OA_LUA_SOURCES_H
#define OA_LUA_SOURCES_H

#include <stddef.h>

typedef struct {
  const char *module;     // "oa.nn.module"; NULL ends an array
  const char *chunk_name; // "@[oa]/nn/module.lua"
  const char *text;
  size_t size;
} oa_lua_source;

extern const oa_lua_source oa_lua_sources[];    // the library: src/lua/oa/ and models/
extern const oa_lua_source oa_binary_sources[]; // in the binary alone: src/lua/cli/

#endif
