// One C function serves every row of the op table, and the arithmetic operators.
#include "core/ops/ops.h"
#include "lua/binding/binding.h"

#define OP_ROW lua_upvalueindex(OA_LUA_UPVALUES + 1)

typedef oa_value op_runner(lua_State *L, const oa_lua_state *state, const oa_op *op, int count);

static oa_value run_op(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  oa_context *ctx = state->ctx;
  oa_value args[OA_MAX_ARGUMENTS];
  if (count > OA_MAX_ARGUMENTS) return OA_REFUSE(ctx, "%d arguments are too many", count);
  for (int i = 0; i < count; i++) args[i] = oa_lua_value_in(L, state, i + 1);
  return oa_failed(ctx) ? oa_nil() : oa_call(ctx, op, args, count);
}

// Some methods have a namesake in PyTorch that reads the same call differently. They refuse where the answers differ.

// Whether the second argument is -1, or a table that names it so.
static bool gives_minus_one(lua_State *L) {
  if (!lua_istable(L, 2)) return lua_tonumber(L, 2) == -1;
  oa_value named = oa_lua_to_value(L, 2);
  for (int i = 0; named.type == OA_TABLE && i < named.table->field_count; i++) {
    if (oa_is_number(named.table->fields[i].value) && named.table->fields[i].value.number == -1) return true;
  }
  return false;
}

// The op reads the dim -1 as all elements, and PyTorch as the last axis.
static oa_value run_reducing_method(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  oa_context *ctx = state->ctx;
  const oa_matrix *x = count >= 2 && gives_minus_one(L) ? oa_matrix_in(oa_lua_to_value(L, 1)) : NULL;
  if (!x || oa_shape_product(&x->shape, 0, x->shape.rank - 1) == 1) return run_op(L, state, op, count);
  static const char *const alternatives[][2] = {{"sum", "reduceSum"},
                                                {"mean", "reduceMean"},
                                                {"max", "reduceMax"},
                                                {"min", "reduceMin"},
                                                {"argmax", "argMaxAlong"}};
  int row = 0;
  while (strcmp(alternatives[row][0], op->name) != 0) row++;
  return OA_REFUSE(ctx, "-1 may mean the last axis of shape %s, or all; write x:%s(-1) or x:%s()", OA_TEXT(x->shape),
                   alternatives[row][1], op->name);
}

// The op's condition comes first, and PyTorch's after the receiver.
static oa_value run_where_method(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  oa_context *ctx = state->ctx;
  const oa_matrix *receiver = count >= 2 ? oa_matrix_in(oa_lua_to_value(L, 1)) : NULL;
  const oa_matrix *next = receiver ? oa_matrix_in(oa_lua_to_value(L, 2)) : NULL;
  if (!next || ((receiver->dtype == OA_BOOL || receiver->dtype == OA_U8) && next->dtype != OA_BOOL))
    return run_op(L, state, op, count);
  return OA_REFUSE(ctx,
                   "in x:where(y, z), either x (%s) or y (%s) may be the condition; write oa.where(condition, a, b)",
                   oa_dtype_name(receiver->dtype), oa_dtype_name(next->dtype));
}

static oa_matrix *f32_operand(lua_State *L, const oa_lua_state *state, int index) {
  const oa_lua_handle *handle = oa_lua_handle_in(L, state, index);
  oa_matrix *m = handle ? handle->matrix : NULL;
  return m && m->dtype == OA_F32 && !m->quantization && !m->storage->unfinished ? m : NULL;
}

// Two f32 matrices on one device pass all of the row's checks, which take a fifth of a small sum's time.
static oa_value run_arithmetic(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  oa_context *ctx = state->ctx;
  oa_matrix *a = f32_operand(L, state, 1), *b = f32_operand(L, state, 2);
  if (count != 2 || !a || !b || oa_device_of(a) != oa_device_of(b) || ctx->detect_anomaly) {
    return run_op(L, state, op, count);
  }
  ctx->frame.device = oa_device_of(a);
  return oa_of(oa_binary(ctx, (oa_formula)op->variant, a, b));
}

static int push_result(lua_State *L) {
  oa_lua_push_value(L, *(const oa_value *)lua_touserdata(L, 1));
  return 1;
}

#define PUSH_RESULT lua_upvalueindex(OA_LUA_UPVALUES + 2)

// Nothing raises while the frame is open: the handle of the usual result is made first, and other results are pushed
// in a protected call.
static int call_with(lua_State *L, op_runner *run) {
  const oa_op *op = lua_touserdata(L, OP_ROW);
  int count = lua_gettop(L);
  oa_lua_handle *handle = oa_lua_new_handle(L);
  oa_frame enclosing = oa_lua_enter(L, op->name);
  oa_context *ctx = handle->state->ctx;
  uint64_t writes = ctx->write_count;
  oa_value result = run(L, handle->state, op, count);
  if (ctx->status == OA_OUT_OF_MEMORY && ctx->write_count == writes && oa_lua_can_collect(L)) {
    oa_leave(ctx, enclosing);
    oa_clear_error(ctx);
    oa_lua_collect(L);
    enclosing = oa_lua_enter(L, op->name);
    result = run(L, handle->state, op, count);
  }
  int status = LUA_OK;
  if (result.type == OA_MATRIX || result.type == OA_QUANTIZED) {
    oa_lua_fill_handle(L, handle, result.matrix);
  } else if (result.type != OA_NIL) {
    lua_pushvalue(L, PUSH_RESULT);
    lua_pushlightuserdata(L, &result);
    status = lua_pcall(L, 1, 1, 0);
  }
  oa_leave(ctx, enclosing);
  if (status != LUA_OK) return lua_error(L);
  if (oa_failed(ctx)) oa_lua_check(L);
  return result.type != OA_NIL;
}

static int call_op(lua_State *L) { return call_with(L, run_op); }
static int call_arithmetic(lua_State *L) { return call_with(L, run_arithmetic); }
static int call_reducing_method(lua_State *L) { return call_with(L, run_reducing_method); }
static int call_where_method(lua_State *L) { return call_with(L, run_where_method); }

// Lua passes the operand of a unary operator twice.
static int call_unary_op(lua_State *L) {
  lua_settop(L, 1);
  return call_op(L);
}

// Sets a field of the table that lies below the closure of `push_result`.
static void set_op(lua_State *L, const char *name, const oa_op *op, lua_CFunction function) {
  oa_lua_push_upvalues(L);
  lua_pushlightuserdata(L, (void *)op);
  lua_pushvalue(L, -(OA_LUA_UPVALUES + 2));
  lua_pushcclosure(L, function, OA_LUA_UPVALUES + 2);
  lua_setfield(L, -3, name);
}

static void push_result_pusher(lua_State *L) {
  oa_lua_push_upvalues(L);
  lua_pushcclosure(L, push_result, OA_LUA_UPVALUES);
}

// Enters the op under its name in `table[list]`.
static void list_op(lua_State *L, int table, const char *list, const char *name) {
  luaL_getsubtable(L, table, list);
  lua_getfield(L, table, name);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

void oa_lua_add_ops(lua_State *L) {
  int table = lua_gettop(L);
  push_result_pusher(L);
  for (const oa_op *const *family = oa_op_families; *family; family++) {
    for (const oa_op *op = *family; op->name; op++) {
      set_op(L, op->name, op, call_op);
      if (op->flags & OA_PRIVATE) continue;
      list_op(L, table, "ops", op->name);
      oa_argument_kind first = op->arguments[0].kind;
      bool takes_matrix = first == OA_ARG_ANY || (first <= OA_ARG_INDICES && first != OA_ARG_OPERANDS);
      bool grouped = strchr(op->name, '.'); // as oa.linalg.solve is
      if (op->arguments[0].name && takes_matrix && !grouped) list_op(L, table, "methods", op->name);
    }
  }
  static const luaL_Reg stricter[] = {{"sum", call_reducing_method},    {"mean", call_reducing_method},
                                      {"max", call_reducing_method},    {"min", call_reducing_method},
                                      {"argmax", call_reducing_method}, {"where", call_where_method}};
  lua_getfield(L, table, "methods");
  lua_insert(L, -2);
  for (int i = 0; i < OA_COUNT(stricter); i++)
    set_op(L, stricter[i].name, oa_find_op(stricter[i].name), stricter[i].func);
  lua_pop(L, 2);
}

void oa_lua_add_operators(lua_State *L) {
  static const struct {
    const char *event, *op;
    lua_CFunction call;
  } operators[] = {
      {"__add", "add", call_arithmetic}, {"__sub", "sub", call_arithmetic}, {"__mul", "mul", call_arithmetic},
      {"__div", "div", call_arithmetic}, {"__idiv", "idiv", call_op},       {"__mod", "mod", call_op},
      {"__pow", "power", call_op},       {"__unm", "neg", call_unary_op},   {"__band", "bitwiseAnd", call_op},
      {"__bor", "bitwiseOr", call_op},   {"__bxor", "bitwiseXor", call_op}, {"__bnot", "bitwiseNot", call_unary_op},
  };
  push_result_pusher(L);
  for (int i = 0; i < OA_COUNT(operators); i++) {
    set_op(L, operators[i].event, oa_find_op(operators[i].op), operators[i].call);
  }
  lua_pop(L, 1);
}
