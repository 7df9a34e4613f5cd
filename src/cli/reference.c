// The op table and the text of the built-in library, from which `help` and the editor annotations are made.
#include "cli/modules.h"
#include "core/op.h"
#include "lua/binding/sources.h"

#include <lauxlib.h>

// In the notation of LuaCATS.
static const char *type_of(oa_argument_kind kind) {
  switch (kind) {
  case OA_ARG_OPERAND:
  case OA_ARG_FLOAT:
  case OA_ARG_MATRIX:
  case OA_ARG_INDICES: return "oa.Matrix";
  case OA_ARG_WEIGHTS: return "oa.Matrix|oa.Quantized";
  case OA_ARG_SOURCE:
  case OA_ARG_OPERAND_OR_NUMBER: return "oa.Matrix|number";
  case OA_ARG_OPERANDS:
  case OA_ARG_MATRICES: return "oa.Matrix[]";
  case OA_ARG_QUANTIZED: return "oa.Quantized";
  case OA_ARG_INTEGER: return "integer";
  case OA_ARG_NUMBER: return "number";
  case OA_ARG_BOOLEAN: return "boolean";
  case OA_ARG_STRING: return "string";
  case OA_ARG_DTYPE: return "oa.Dtype";
  case OA_ARG_SHAPE: return "integer[]";
  case OA_ARG_TABLE: return "table";
  case OA_ARG_RECORD:
  case OA_ARG_ANY: break;
  }
  return "any";
}

static void push_default(lua_State *L, oa_value fallback) {
  switch (fallback.type) {
  case OA_INTEGER: lua_pushinteger(L, fallback.integer); break;
  case OA_NUMBER: lua_pushnumber(L, fallback.number); break;
  case OA_BOOLEAN: lua_pushboolean(L, fallback.boolean); break;
  case OA_STRING: lua_pushlstring(L, fallback.text, fallback.length); break;
  default: lua_pushnil(L);
  }
}

static void set_text(lua_State *L, const char *field, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, field);
}

static void push_arguments(lua_State *L, const oa_argument *arguments) {
  lua_newtable(L);
  for (int i = 0; arguments[i].name; i++) {
    lua_newtable(L);
    set_text(L, "name", arguments[i].name);
    set_text(L, "type", type_of(arguments[i].kind));
    lua_pushboolean(L, arguments[i].optional);
    lua_setfield(L, -2, "optional");
    push_default(L, arguments[i].fallback);
    lua_setfield(L, -2, "default");
    lua_rawseti(L, -2, i + 1);
  }
}

// op(name) returns `{help =, arguments = {{name =, type =, optional =, default =}, ...}}`.
static int describe_op(lua_State *L) {
  const oa_op *op = oa_find_op(luaL_checkstring(L, 1));
  luaL_argcheck(L, op, 1, "no such op");
  lua_newtable(L);
  set_text(L, "help", op->help);
  push_arguments(L, op->arguments);
  lua_setfield(L, -2, "arguments");
  return 1;
}

static void add_sources(lua_State *L, const oa_lua_source *source) {
  for (; source->module; source++) {
    oa_lua_push_source(L, source);
    lua_setfield(L, -2, source->chunk_name);
  }
}

// sources() returns the text of every built-in Lua file, by its chunk name.
static int sources(lua_State *L) {
  lua_newtable(L);
  add_sources(L, oa_lua_sources);
  add_sources(L, oa_binary_sources);
  return 1;
}

int oa_lua_open_reference(lua_State *L) {
  static const luaL_Reg functions[] = {{"op", describe_op}, {"sources", sources}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
