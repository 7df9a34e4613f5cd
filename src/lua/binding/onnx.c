// The module `oa.native.onnx`: the file's tables, and what importing and exporting need of the core.
#include "formats/onnx/onnx.h"

#include "core/ops/ops.h"
#include "formats/onnx/protobuf.h"
#include "lua/binding/files.h"

static int read_model(lua_State *L, oa_source source) {
  oa_value model = oa_read_onnx(oa_lua_context(L), &source);
  oa_source_close(&source);
  oa_lua_push_value(L, model);
  return 1;
}

// Errors name the public function.
static void begin(lua_State *L, const char *name) {
  oa_context *ctx = oa_lua_context(L);
  ctx->frame.op = name;
  if (ctx->observer) oa_fail(ctx, "it cannot be called inside oa.capture, as a replay would not do it again");
  oa_lua_check(L);
}

// load(path) and deserialize(bytes) are two, as restricted mode has only the second.
static int load(lua_State *L) {
  begin(L, "onnx.load");
  return read_model(L, oa_source_open_stream(oa_lua_context(L), oa_lua_check_path(L, 1)));
}

static int deserialize(lua_State *L) {
  begin(L, "onnx.load");
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  return read_model(L, oa_source_of_bytes(bytes, size));
}

static int write_model(lua_State *L, oa_sink *sink) {
  oa_write_onnx(oa_lua_context(L), sink, oa_lua_to_document(L, 1, 2 * OA_PROTOBUF_DEPTH));
  oa_lua_check(L);
  if (!sink->path) lua_pushlstring(L, sink->bytes, sink->size);
  return !sink->path;
}

// save(model, path)
static int save(lua_State *L) {
  begin(L, "onnx.export");
  return write_model(L, &(oa_sink){.path = oa_lua_check_path(L, 2)});
}

static int serialize(lua_State *L) {
  begin(L, "onnx.export");
  return write_model(L, &(oa_sink){.path = NULL});
}

// atOnce(fn, ...) calls a function whose ops run now and on the CPU, even inside oa.capture. It must not touch what the
// recording has made. A finalizer might, so the collector waits.
static int at_once(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  oa_observer *observer = ctx->observer;
  oa_device *device = ctx->default_device;
  const bool stops_collector = observer && oa_lua_can_collect(L);
  if (stops_collector) lua_gc(L, LUA_GCSTOP);
  ctx->observer = NULL, ctx->default_device = ctx->cpu;
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  ctx->observer = observer, ctx->default_device = device;
  if (stops_collector) lua_gc(L, LUA_GCRESTART);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

// setTracer(fn) has `fn(name, result, ...)` called after every op, with the op's arguments. Nil ends that.
static int set_tracer(lua_State *L) {
  lua_settop(L, 1);
  const bool traces = !lua_isnil(L, 1);
  lua_setfield(L, LUA_REGISTRYINDEX, OA_LUA_TRACER);
  oa_lua_state_of(L)->traces = traces;
  return 0;
}

// argumentsOf(name, ...) gives the arguments of such a call of an op by their names, with the defaults.
static int arguments_of(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  const oa_op *op = oa_find_op(luaL_checkstring(L, 1));
  int count = lua_gettop(L) - 1;
  luaL_argcheck(L, op && count <= OA_MAX_ARGUMENTS, 1, "no such call");
  oa_value args[OA_MAX_ARGUMENTS];
  for (int i = 0; i < count; i++) args[i] = oa_lua_to_value(L, i + 2);
  count = oa_arrange_arguments(ctx, op, args, count);
  lua_newtable(L);
  for (int i = 0; op->arguments[i].name; i++) {
    oa_lua_push_value(L, i < count && args[i].type != OA_NIL ? args[i] : op->arguments[i].fallback);
    lua_setfield(L, -2, op->arguments[i].name);
  }
  return 1;
}

// identityOf(m) gives what all handles of that matrix have in common, and a new one, which keeps it from being reused.
static int identity_of(lua_State *L) {
  oa_matrix *m = oa_lua_check_self(L, "identityOf");
  lua_pushlightuserdata(L, m);
  oa_lua_push_matrix(L, m);
  oa_lua_keep_handle(oa_lua_to_handle(L, -1));
  return 2;
}

int oa_lua_open_onnx(lua_State *L) {
  static const luaL_Reg guarded[] = {
      {"load", load},           {"deserialize", deserialize},  {"save", save},
      {"serialize", serialize}, {"argumentsOf", arguments_of}, {NULL, NULL},
  };
  static const luaL_Reg plain[] = {
      {"atOnce", at_once}, {"setTracer", set_tracer}, {"identityOf", identity_of}, {NULL, NULL}};
  lua_newtable(L);
  oa_lua_set_functions(L, guarded);
  oa_lua_set_plain_functions(L, plain);
  return 1;
}
