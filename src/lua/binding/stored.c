// A safetensors file that stays open and is read a piece at a time, so that a checkpoint needs no room beside the
// matrices that it goes into. Its tensors are named by the records that `openStored` lists.
#include <zlib.h>

#include "core/kept.h"
#include "core/observer.h"
#include "core/ops/ops.h"
#include "core/stopping.h"
#include "formats/load.h"
#include "lua/binding/files.h"

enum { PIECE = 1 << 18 };

static const char STORED[] = "oa.Stored";

// Its user value keeps the strings alive that the source and `caller` point into.
typedef struct {
  oa_source source;
  const char *caller;
  oa_os_status opened;
} stored_file;

typedef struct {
  int64_t offset, size;
} extent;

static stored_file *check_stored(lua_State *L) {
  stored_file *file = luaL_checkudata(L, 1, STORED);
  oa_lua_context(L)->frame.op = file->caller;
  return file;
}

static extent extent_of(oa_value record) {
  return (extent){oa_field_named(record, "offset").integer, oa_field_named(record, "size").integer};
}

static int close_stored(lua_State *L) {
  oa_source_close(&((stored_file *)luaL_checkudata(L, 1, STORED))->source);
  return 0;
}

// openStored({caller, path}) or ({caller, bytes = }) returns the file, its tensors' records by name, and its metadata.
static int open_stored(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  lua_rawgeti(L, 1, 1);
  lua_rawgeti(L, 1, 2);
  lua_getfield(L, 1, "bytes");
  stored_file *file = lua_newuserdatauv(L, sizeof *file, 1);
  *file = (stored_file){.source.file = OA_OS_NO_FILE, .caller = luaL_checkstring(L, 2)};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  if (luaL_newmetatable(L, STORED)) {
    lua_pushcfunction(L, close_stored);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);

  ctx->frame.op = file->caller;
  size_t size;
  const char *bytes = lua_tolstring(L, 4, &size);
  file->source = bytes ? oa_source_of_bytes(bytes, size) : oa_source_open(ctx, oa_lua_check_path(L, 3));
  file->source.lists = file->source.maps = true; // a file of another format is not read only to be refused
  oa_os_status_of(file->source.file, &file->opened);
  oa_archive archive = oa_read_any(ctx, &file->source);
  if (oa_failed(ctx)) oa_source_close(&file->source);
  oa_lua_push_value(L, archive.matrices);
  oa_lua_push_value(L, archive.metadata);
  return 3;
}

// storedCrc32(file, record, previous)
static int checksum_stored(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  const stored_file *file = check_stored(L);
  oa_value record = oa_lua_to_value(L, 2);
  oa_lua_check(L);
  extent tensor = extent_of(record);
  uLong crc = (uLong)luaL_checkinteger(L, 3);
  Bytef *piece = oa_scratch(ctx, oa_min(tensor.size, PIECE) + 1, 1);
  for (int64_t done = 0, size; done < tensor.size && oa_may_go_on(ctx); done += size) {
    size = oa_min(tensor.size - done, PIECE);
    if (oa_source_read(ctx, &file->source, tensor.offset + done, piece, size)) crc = crc32_z(crc, piece, size);
  }
  lua_pushinteger(L, (lua_Integer)crc);
  return 1;
}

static bool can_fill(const oa_matrix *m) { return m && !m->quantization && oa_is_dense(m); }

static int is_fillable(lua_State *L) {
  lua_pushboolean(L, can_fill(oa_lua_check_matrix(L, 1)));
  return 1;
}

static bool is_unchanged(const stored_file *file) {
  oa_os_status now;
  return !oa_os_status_of(file->source.file, &now) || oa_is_same_contents(&file->opened, &now);
}

static void fill(oa_context *ctx, const oa_source *source, extent tensor, const oa_matrix *m, char *piece) {
  size_t start = (size_t)m->offset * oa_dtype_size(m->dtype);
  oa_note_change(m->storage);
  for (int64_t done = 0, size; done < tensor.size; done += size) {
    size = oa_min(tensor.size - done, PIECE);
    if (!oa_source_read(ctx, source, tensor.offset + done, piece, size)) return;
    oa_device_of(m)->backend->upload(ctx, m->storage, start + done, piece, size);
  }
}

// fillFromStored(file, matrices, records, outcome) reads each tensor into its dense matrix. All that can be refused is
// refused before the first write, and then `outcome.written` is set; from there on nothing allocates, and nothing
// stops.
static int fill_from_stored(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  const stored_file *file = check_stored(L);
  oa_value matrices = oa_lua_to_value(L, 2), records = oa_lua_to_value(L, 3);
  luaL_checktype(L, 4, LUA_TTABLE);
  oa_lua_check(L);
  int count = matrices.type == OA_TABLE && records.type == OA_TABLE ? matrices.table->item_count : 0;
  char *piece = oa_scratch(ctx, PIECE, 1);
  oa_expect_readable(ctx);
  OA_CHECK(ctx, is_unchanged(file), "%s was changed in place while it was read", file->source.name);
  for (int i = 0; i < count && !oa_failed(ctx); i++) {
    oa_matrix *m = oa_matrix_in(matrices.table->items[i]);
    bool fits =
        i < records.table->item_count && can_fill(m) && (int64_t)oa_bytes(m) == extent_of(records.table->items[i]).size;
    if (OA_CHECK(ctx, fits, "%s has a tensor that does not fit its shape", file->source.name) &&
        oa_check_mapping(ctx, m->storage)) {
      oa_begin_write(ctx, m, OA_NO_MATRICES);
    }
  }
  oa_lua_check(L);
  lua_pushboolean(L, true);
  lua_setfield(L, 4, "written");
  for (int i = 0; i < count; i++) {
    fill(ctx, &file->source, extent_of(records.table->items[i]), matrices.table->items[i].matrix, piece);
  }
  return 0;
}

void oa_lua_add_stored_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"openStored", open_stored}, {"closeStored", close_stored},        {"storedCrc32", checksum_stored},
      {"isFillable", is_fillable}, {"fillFromStored", fill_from_stored}, {NULL, NULL},
  };
  oa_lua_set_functions(L, functions);
}
