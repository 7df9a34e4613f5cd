// The part of `oa.native.files` behind oa/data/: text, CSV and token files.
#include "formats/csv/csv.h"
#include "formats/text.h"
#include "formats/tokens.h"
#include "lua/binding/files.h"

static int read_text(lua_State *L) {
  static const oa_argument options[] = {OA_STRING_OR(encoding, "UTF-8"), {0}};
  oa_value encoding;
  oa_lua_check_options(L, 2, options, &encoding);
  oa_source source = oa_lua_open_source(L, 1);
  oa_value text = oa_read_text(oa_lua_context(L), &source, encoding.text);
  oa_source_close(&source);
  oa_lua_push_value(L, text);
  return 1;
}

static int read_csv(lua_State *L) {
  oa_value options = oa_lua_check_option_table(L, 2);
  oa_source source = oa_lua_open_source(L, 1);
  oa_csv csv = oa_read_csv(oa_lua_context(L), &source, options);
  oa_source_close(&source);
  oa_lua_push_value(L, csv.matrix);
  oa_lua_push_value(L, csv.names);
  oa_lua_push_value(L, csv.classes);
  return 3;
}

static int open_tokens(lua_State *L) {
  static const oa_argument options[] = {OA_OPTIONAL(STRING, dtype), OA_INTEGER_OR(offset, 0), {0}};
  oa_value values[2];
  oa_lua_check_options(L, 2, options, values);
  oa_source source = oa_lua_open_source(L, 1);
  source.maps = true;
  const char *raw_type = values[0].type == OA_STRING ? values[0].text : NULL;
  oa_matrix *bytes = oa_open_tokens(oa_lua_context(L), &source, raw_type, values[1].integer);
  oa_source_close(&source);
  oa_lua_push_matrix(L, bytes);
  return 1;
}

// (bytes, starts, length)
static int read_tokens(lua_State *L) {
  oa_matrix *bytes = oa_lua_check_matrix(L, 1);
  luaL_checktype(L, 2, LUA_TTABLE);
  oa_value starts = oa_lua_to_value(L, 2);
  oa_lua_check(L);
  oa_lua_push_matrix(L, oa_read_tokens(oa_lua_context(L), bytes, starts.table, luaL_checkinteger(L, 3)));
  return 1;
}

// Appends the ids on top of the stack, and pops them.
static void append_part(lua_State *L, oa_token_writer *writer) {
  oa_context *ctx = oa_lua_context(L);
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op); // so that one part at most is in memory
  oa_append_tokens(ctx, writer, oa_lua_to_value(L, -1));
  oa_leave(ctx, enclosing);
  lua_pop(L, 1);
}

// False if the function raised; its error is then on top of the stack.
static bool append_results(lua_State *L, int function, oa_token_writer *writer) {
  oa_context *ctx = oa_lua_context(L);
  ctx->write_count++; // a second attempt would miss the parts that the first one took
  while (!oa_failed(ctx)) {
    lua_pushvalue(L, function);
    if (lua_pcall(L, 0, 1, 0) != LUA_OK) return false;
    if (lua_isnil(L, -1)) break;
    append_part(L, writer);
  }
  return true;
}

// (path, ids or a function that gives them in parts, options)
static int save_tokens(lua_State *L) {
  static const oa_argument options[] = {OA_STRING_OR(dtype, "u16"), {0}};
  oa_context *ctx = oa_lua_context(L);
  oa_token_writer writer = {.sink.path = oa_lua_check_path(L, 1)};
  oa_value dtype;
  oa_lua_check_options(L, 3, options, &dtype);
  lua_settop(L, 3);
  oa_begin_tokens(ctx, &writer, dtype.text);
  if (!lua_isfunction(L, 2)) {
    lua_pushvalue(L, 2);
    append_part(L, &writer);
  } else if (!append_results(L, 2, &writer)) {
    oa_fail(ctx, "the function raised"); // which has the writer discard its file
    oa_finish_tokens(ctx, &writer);
    oa_clear_error(ctx);
    return lua_error(L);
  }
  oa_finish_tokens(ctx, &writer);
  lua_pushinteger(L, writer.count);
  return 1;
}

void oa_lua_add_data_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"data.text", read_text},     {"data.csv", read_csv},           {"data.tokens", open_tokens},
      {"tokens:read", read_tokens}, {"data.saveTokens", save_tokens}, {NULL, NULL},
  };
  oa_lua_set_functions(L, functions);
}
