// Devices, threads, memory and the random state, and the private functions that the Lua library builds on.
#include "core/cpu/cpu.h"
#include "core/observer.h"
#include "core/ops/ops.h"
#include "lua/binding/binding.h"

oa_device *oa_lua_check_device(lua_State *L, int index) {
  oa_context *ctx = oa_lua_context(L);
  oa_value name = oa_lua_to_value(L, index);
  bool named =
      OA_CHECK(ctx, name.type == OA_STRING, "expected the name of a device, such as 'cpu', got %s", OA_DESCRIBE(name));
  oa_device *device = named ? oa_device_open(ctx, name.text) : NULL;
  oa_lua_check(L);
  return device;
}

static int64_t check_integer(lua_State *L, int index, const char *what) {
  int64_t integer = 0;
  oa_expect_integer(oa_lua_context(L), oa_lua_to_value(L, index), what, &integer);
  oa_lua_check(L);
  return integer;
}

static oa_value text(const char *string) { return oa_string(string, strlen(string)); }

static int devices(lua_State *L) {
  oa_lua_check_count(L, "devices", 0);
  oa_context *ctx = oa_lua_context(L);
  oa_device_info infos[17];
  int count = oa_devices_list(ctx, infos, OA_COUNT(infos));
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    oa_lua_push_value(L, OA_FIELDS(ctx, {"name", text(infos[i].name)}, {"description", text(infos[i].description)}));
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int set_device(lua_State *L) {
  oa_lua_check_count(L, "setDevice", 1);
  oa_lua_context(L)->default_device = oa_lua_check_device(L, 1);
  return 0;
}

static int default_device(lua_State *L) {
  oa_lua_check_count(L, "device", 0);
  lua_pushstring(L, oa_lua_context(L)->default_device->name);
  return 1;
}

static int sync_devices(lua_State *L) {
  oa_devices_sync(oa_lua_context(L));
  return 0;
}

static int set_threads(lua_State *L) {
  oa_lua_check_count(L, "setThreads", 1);
  oa_cpu_set_thread_count(oa_lua_context(L), check_integer(L, 1, "the number of threads"));
  return 0;
}

static int threads(lua_State *L) {
  oa_lua_check_count(L, "threads", 0);
  lua_pushinteger(L, oa_cpu_thread_count(oa_lua_context(L)));
  return 1;
}

static int set_matmul_precision(lua_State *L) {
  oa_lua_check_count(L, "setMatmulPrecision", 1);
  oa_context *ctx = oa_lua_context(L);
  oa_value name = oa_lua_to_value(L, 1);
  bool rounds = name.type == OA_STRING && strcmp(name.text, "f16") == 0;
  bool known = rounds || (name.type == OA_STRING && strcmp(name.text, "f32") == 0);
  if (OA_CHECK(ctx, known, "the precision must be 'f32' or 'f16', got %s", OA_DESCRIBE(name)))
    ctx->rounds_products = rounds;
  return 0;
}

static int memory(lua_State *L) {
  oa_lua_check_count(L, "memory", 0);
  oa_context *ctx = oa_lua_context(L);
  const oa_storage_pool *pool = &ctx->default_device->pool;
  oa_lua_push_value(L, OA_FIELDS(ctx, {"live", oa_integer((int64_t)pool->live)},
                                 {"cached", oa_integer((int64_t)pool->cached)},
                                 {"peak", oa_integer((int64_t)pool->peak)}));
  return 1;
}

// emptyCache() returns the CPU's unused buffers to the system, after work whose sizes will not recur.
static int empty_cache(lua_State *L) {
  oa_storage_empty_cache(oa_lua_context(L)->cpu);
  return 0;
}

static int rng_state(lua_State *L) {
  oa_generator generator = oa_lua_context(L)->generator;
  lua_pushinteger(L, (lua_Integer)generator.key);
  lua_pushinteger(L, (lua_Integer)generator.count);
  return 2;
}

static int set_rng_state(lua_State *L) {
  int64_t key = check_integer(L, 1, "the key"), count = check_integer(L, 2, "the count");
  oa_forbid_repeat(oa_lua_context(L));
  oa_lua_context(L)->generator = (oa_generator){(uint64_t)key, (uint64_t)count};
  return 0;
}

// Exchanges elements, leaving each matrix its identity and its place in the graph.
static void swap_views(oa_matrix *a, oa_matrix *b) {
  oa_matrix old = *a;
  a->storage = b->storage;
  a->offset = b->offset;
  memcpy(a->stride, b->stride, sizeof a->stride);
  b->storage = old.storage;
}

// moveTo(m, device) moves that very matrix and its gradient, so whoever holds it follows.
static int move_to(lua_State *L) {
  const oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  if (handle && !handle->matrix) return 0; // a dropped optimizer's state stays in weak tables for one more collection
  oa_context *ctx = oa_lua_context(L);
  ctx->frame.op = "to"; // the name that the script called
  oa_matrix *m = oa_lua_check_matrix(L, 1), *gradient = oa_gradient_of(m);
  oa_device *device = oa_lua_check_device(L, 2);
  if (device == oa_device_of(m)) return 0;
  if (!OA_CHECK(ctx, !ctx->observer, "a model cannot move to another device inside oa.capture")) return 0;
  oa_outdate_pins_of(ctx, m);
  ctx->frame.tracking = false;
  oa_matrix *moved = oa_to_device(ctx, m, device),
            *moved_gradient = gradient ? oa_to_device(ctx, gradient, device) : NULL;
  oa_lua_check(L);
  if (m->storage->pins > 0) oa_count_write(m->storage); // a step in slices must not go on with what is left behind
  swap_views(m, moved);
  if (gradient) swap_views(gradient, moved_gradient);
  return 0;
}

// For tests. failAllocation(n) makes the nth allocation from now fail, and returns what was left of the last countdown.
static int fail_allocation(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  int64_t countdown = check_integer(L, 1, "the count");
  lua_pushinteger(L, ctx->failure_countdown);
  ctx->failure_countdown = countdown;
  return 1;
}

static int live_objects(lua_State *L) {
  lua_pushinteger(L, oa_lua_context(L)->live_objects);
  return 1;
}

static int clock_seconds(lua_State *L) {
  oa_lua_check_count(L, "clock", 0);
  lua_pushnumber(L, oa_clock());
  return 1;
}

static int is_matrix(lua_State *L) {
  const oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  lua_pushboolean(L, handle && !(handle->matrix && handle->matrix->quantization));
  return 1;
}

// Unlike m:grad(), this makes no handle.
static int has_gradient(lua_State *L) {
  lua_pushboolean(L, oa_gradient_of(oa_lua_check_self(L, "hasGradient")) != NULL);
  oa_lua_check(L);
  return 1;
}

static int is_computed(lua_State *L) {
  const oa_node *node = oa_lua_check_self(L, "isComputed")->node;
  lua_pushboolean(L, node && node->rule);
  return 1;
}

static int raise_message(lua_State *L) { return oa_lua_raise(L, luaL_checkstring(L, 1)); }

void oa_lua_add_runtime_functions(lua_State *L) {
  static const luaL_Reg guarded[] = {
      {"devices", devices},
      {"setDevice", set_device},
      {"device", default_device},
      {"sync", sync_devices},
      {"setThreads", set_threads},
      {"threads", threads},
      {"memory", memory},
      {"setMatmulPrecision", set_matmul_precision},
      {"emptyCache", empty_cache},
      {"rngState", rng_state},
      {"setRngState", set_rng_state},
      {"moveTo", move_to},
      {"failAllocation", fail_allocation},
      {"liveObjects", live_objects},
      {NULL, NULL},
  };
  static const luaL_Reg plain[] = {
      {"clock", clock_seconds},    {"isMatrix", is_matrix},  {"hasGradient", has_gradient},
      {"isComputed", is_computed}, {"raise", raise_message}, {NULL, NULL},
  };
  oa_lua_set_functions(L, guarded);
  oa_lua_set_plain_functions(L, plain);
  oa_lua_add_custom_functions(L);
  oa_lua_add_map(L);
}
