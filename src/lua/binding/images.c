// The module `oa.native.images`, behind oa/data/images.lua.
#include "formats/idx.h"
#include "formats/images/image.h"
#include "formats/images/png.h"
#include "lua/binding/files.h"

static int return_matrix(lua_State *L, oa_matrix *(*read)(oa_context *ctx, const oa_source *source)) {
  oa_source source = oa_lua_open_source(L, 1);
  oa_matrix *m = read(oa_lua_context(L), &source);
  oa_source_close(&source);
  oa_lua_push_matrix(L, m);
  return 1;
}

static int read_idx(lua_State *L) { return return_matrix(L, oa_read_idx); }
static int read_image(lua_State *L) { return return_matrix(L, oa_read_image); }

static int save_png(lua_State *L) {
  oa_sink sink = {.path = oa_lua_check_path(L, 1)};
  oa_write_png(oa_lua_context(L), &sink, oa_lua_check_matrix(L, 2));
  return 0;
}

static int encode_png(lua_State *L) {
  oa_sink sink = {.path = NULL};
  oa_write_png(oa_lua_context(L), &sink, oa_lua_check_matrix(L, 1));
  oa_lua_check(L);
  lua_pushlstring(L, sink.bytes, sink.size);
  return 1;
}

int oa_lua_open_images(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"data.idx", read_idx}, {"data.image", read_image}, {"data.savePng", save_png}, {"data.encodePng", encode_png},
      {NULL, NULL},
  };
  luaL_newlibtable(L, functions);
  oa_lua_set_functions(L, functions);
  return 1;
}
