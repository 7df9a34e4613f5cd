// oa.map, the one op that calls Lua for each element.
#include "core/ops/ops.h"
#include "core/stopping.h"
#include "lua/binding/binding.h"

// The shape to which arguments 2 and up broadcast.
static oa_shape check_operands(lua_State *L, const oa_matrix *first) {
  oa_context *ctx = oa_lua_context(L);
  oa_shape shape = first->shape;
  for (int index = 2; index <= lua_gettop(L); index++) {
    oa_matrix *m = oa_lua_check_matrix(L, index);
    if (oa_needs_tracking(ctx, OA_LIST(m))) oa_refuse_detaching(ctx, "a matrix");
    if (m->dtype != first->dtype) {
      oa_fail(ctx, "the dtypes differ: %s and %s; cast one first", oa_dtype_name(first->dtype),
              oa_dtype_name(m->dtype));
    }
    oa_check_device(ctx, m, oa_device_of(first));
    oa_broadcast(ctx, &shape, &m->shape);
  }
  oa_lua_check(L);
  return shape;
}

static int map(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  if (!oa_lua_is_callable(L, 1)) oa_fail(ctx, "f must be a function, got %s", OA_DESCRIBE(oa_lua_to_value(L, 1)));
  const oa_matrix *first = oa_lua_check_matrix(L, 2);
  oa_shape shape = check_operands(L, first);
  oa_device *device = oa_device_of(first);
  int count = lua_gettop(L) - 1;
  oa_matrix *out = oa_new_on_host(ctx, first->dtype, shape);

  // Copies, as `f` may write to the operands or release them.
  oa_matrix **operands = oa_scratch(ctx, (size_t)count, sizeof(oa_matrix *));
  for (int i = 0; i < count; i++) {
    oa_matrix *stretched = oa_alias_broadcast(ctx, oa_lua_check_matrix(L, i + 2), shape);
    operands[i] = oa_new_on_host(ctx, out->dtype, shape);
    if (!operands[i]) return 0;
    oa_download(ctx, stretched, oa_data(operands[i]));
  }
  oa_lua_check(L);

  luaL_checkstack(L, count + LUA_MINSTACK, "map: too many matrices");
  bool detecting = ctx->detect_anomaly; // another coroutine's call would change it
  ctx->write_count++;                   // `f` must not be called twice
  for (int64_t element = 0; element < oa_elements(out); element++) {
    if (!oa_reaches(ctx, element)) oa_lua_check(L);
    lua_pushvalue(L, 1);
    for (int i = 0; i < count; i++) oa_lua_push_value(L, oa_read_element(oa_data(operands[i]), element, out->dtype));
    lua_call(L, count, 1);
    oa_value result = oa_lua_to_value(L, -1);
    if (!oa_is_number(result) && !(result.type == OA_BOOLEAN && out->dtype == OA_BOOL))
      oa_fail(ctx, "f must return a number, got %s", OA_DESCRIBE(result));
    oa_write_element(oa_data(out), element, out->dtype, oa_adopt(ctx, result, out->dtype));
    oa_lua_check(L);
    lua_pop(L, 1);
  }
  if (detecting) oa_expect_no_nan(ctx, "result", out);
  oa_lua_push_matrix(L, oa_to_device(ctx, out, device));
  return 1;
}

void oa_lua_add_map(lua_State *L) {
  static const luaL_Reg functions[] = {{"map", map}, {NULL, NULL}};
  oa_lua_set_functions(L, functions);
}
