// What the bindings of the file formats share. The checks raise.
#ifndef OA_LUA_FILES_H
#define OA_LUA_FILES_H

#include "core/op.h"
#include "formats/source.h"
#include "lua/binding/binding.h"

const char *oa_lua_check_path(lua_State *L, int index);
// A path, which is opened, or {bytes = string}. The caller closes the source before anything else can raise.
oa_source oa_lua_open_source(lua_State *L, int index);
// A table or nil.
oa_value oa_lua_check_option_table(lua_State *L, int index);
void oa_lua_check_options(lua_State *L, int index, const oa_argument *options, oa_value *values);

// Adds the readers of text, CSV and token files to the table on top of the stack.
void oa_lua_add_data_functions(lua_State *L);
// And the functions that read a checkpoint in pieces.
void oa_lua_add_stored_functions(lua_State *L);

#endif
