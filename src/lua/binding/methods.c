// The methods of a matrix that are not ops.
#include "core/capture/capture.h"
#include "core/ops/ops.h"
#include "lua/binding/binding.h"

// Only a call that is about to fail opens a frame, for its name.
oa_matrix *oa_lua_check_self(lua_State *L, const char *method) {
  const oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  if (handle && handle->matrix && handle->state->ctx) return handle->matrix;
  oa_frame enclosing = oa_lua_enter(L, method);
  oa_context *ctx = oa_lua_context(L);
  oa_value value = oa_lua_to_value(L, 1);
  oa_fail(ctx, "expected a matrix, got %s; methods are called with a colon, as in m:%s()", OA_DESCRIBE(value), method);
  oa_leave(ctx, enclosing);
  oa_lua_check(L);
  __builtin_unreachable();
}

static int shape(lua_State *L) {
  oa_shape sizes = oa_lua_check_self(L, "shape")->shape;
  oa_lua_check_count(L, "shape", 1);
  lua_createtable(L, sizes.rank, 0);
  for (int axis = 0; axis < sizes.rank; axis++) {
    lua_pushinteger(L, sizes.size[axis]);
    lua_rawseti(L, -2, axis + 1);
  }
  return 1;
}

static int size(lua_State *L) {
  const oa_matrix *m = oa_lua_check_self(L, "size");
  oa_lua_check_count(L, "size", 2);
  if (lua_isnoneornil(L, 2)) {
    lua_pushinteger(L, oa_elements(m));
    return 1;
  }
  oa_context *ctx = oa_lua_context(L);
  oa_frame enclosing = oa_enter(ctx, "size");
  int64_t dim;
  int axis = oa_expect_integer(ctx, oa_lua_to_value(L, 2), "dim", &dim) ? oa_resolve_axis(ctx, dim, m->shape.rank) : 0;
  oa_leave(ctx, enclosing);
  oa_lua_check(L);
  lua_pushinteger(L, m->shape.size[axis]);
  return 1;
}

static int length(lua_State *L) {
  lua_pushinteger(L, oa_lua_check_self(L, "size")->shape.size[0]);
  return 1;
}

static int dtype(lua_State *L) {
  const oa_matrix *m = oa_lua_check_self(L, "dtype");
  oa_lua_check_count(L, "dtype", 1);
  lua_pushstring(L, m->quantization ? oa_quantization_name(m->quantization) : oa_dtype_name(m->dtype));
  return 1;
}

static int device(lua_State *L) {
  oa_lua_check_count(L, "device", 1);
  lua_pushstring(L, oa_device_of(oa_lua_check_self(L, "device"))->name);
  return 1;
}

static int keep(lua_State *L) {
  oa_lua_check_self(L, "keep");
  oa_lua_check_count(L, "keep", 1);
  oa_lua_keep_handle(oa_lua_to_handle(L, 1));
  lua_settop(L, 1);
  return 1;
}

static int release(lua_State *L) {
  oa_lua_handle *handle = oa_lua_to_handle(L, 1);
  if (!handle) oa_lua_check_self(L, "free");
  oa_lua_release_handle(handle);
  return 0;
}

static int release_now(lua_State *L) {
  oa_lua_check_count(L, "free", 1);
  return release(L);
}

static int zero_grad(lua_State *L) {
  oa_lua_check_count(L, "zeroGrad", 1);
  oa_matrix *m = oa_lua_check_self(L, "zeroGrad");
  oa_lua_note_caller(L);
  oa_drop_gradient(oa_lua_context(L), m);
  oa_lua_check(L);
  return 0;
}

static int to(lua_State *L) {
  oa_lua_check_count(L, "to", 2);
  oa_context *ctx = oa_lua_context(L);
  oa_matrix *m = oa_lua_check_self(L, "to");
  oa_expect_computed(ctx, m);
  oa_device *target = oa_lua_check_device(L, 2);
  oa_lua_push_value(L, m->quantization ? oa_quantized_to_device(ctx, m, target) : oa_of(oa_to_device(ctx, m, target)));
  return 1;
}

static int requires_grad(lua_State *L) {
  oa_lua_check_count(L, "requiresGrad", 2);
  oa_context *ctx = oa_lua_context(L);
  oa_matrix *m = oa_lua_check_matrix(L, 1);
  oa_value flag = oa_lua_to_value(L, 2);
  if (flag.type == OA_NIL) {
    oa_note_dependence(ctx, m);
    lua_pushboolean(L, m->node != NULL);
    return 1;
  }
  if (OA_CHECK(ctx, flag.type == OA_BOOLEAN, "the flag must be true or false, got %s", OA_DESCRIBE(flag))) {
    oa_require_gradient(ctx, m, flag.boolean);
  }
  lua_settop(L, 1);
  return 1;
}

static int grad(lua_State *L) {
  oa_lua_check_count(L, "grad", 1);
  oa_matrix *gradient = oa_gradient_of(oa_lua_check_matrix(L, 1));
  if (!gradient) {
    lua_pushnil(L);
    return 1;
  }
  oa_lua_push_matrix(L, oa_alias(oa_lua_context(L), gradient));
  oa_lua_keep_handle(oa_lua_to_handle(L, -1));
  return 1;
}

void oa_lua_add_methods(lua_State *L) {
  static const luaL_Reg plain[] = {
      {"shape", shape}, {"size", size},        {"dtype", dtype},        {"device", device},
      {"keep", keep},   {"free", release_now}, {"zeroGrad", zero_grad}, {NULL, NULL},
  };
  static const luaL_Reg guarded[] = {
      {"to", to}, {"requiresGrad", requires_grad}, {"grad", grad}, {"backward", oa_lua_backward}, {NULL, NULL},
  };
  oa_lua_set_plain_functions(L, plain);
  oa_lua_set_functions(L, guarded);
}

void oa_lua_add_metamethods(lua_State *L) {
  static const luaL_Reg metamethods[] = {{"__gc", release}, {"__close", release}, {"__len", length}, {NULL, NULL}};
  oa_lua_set_plain_functions(L, metamethods);
  oa_lua_add_operators(L);
}
