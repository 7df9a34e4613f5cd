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

// Some ops have a namesake in PyTorch that reads the same call differently. They refuse where the answers differ.

static const struct {
  const char *name, *along_axes;
} reductions[] = {{"sum", "reduceSum"},
                  {"mean", "reduceMean"},
                  {"max", "reduceMax"},
                  {"min", "reduceMin"},
                  {"argmax", "argMaxAlong"}};

// These read the dim -1 as all elements, and PyTorch as the last axis. Only FnMatrix's spelling, a function with -1 by
// position, is let through.
static oa_value run_reduction(lua_State *L, const oa_lua_state *state, const oa_op *op, int count, bool is_method) {
  oa_context *ctx = state->ctx;
  if (count == 0 || (count == 1 && !lua_istable(L, 1))) return run_op(L, state, op, count);
  int row = 0;
  while (strcmp(reductions[row].name, op->name) != 0) row++;
  oa_value first = oa_lua_value_in(L, state, 1), dim = count > 1 ? oa_lua_value_in(L, state, 2) : first;
  if (count > 1 && dim.type == OA_MATRIX && (strcmp(op->name, "max") == 0 || strcmp(op->name, "min") == 0))
    return OA_REFUSE(ctx, "takes one matrix; to compare two element by element, write oa.%simum(a, b)", op->name);
  bool wants_more = count > 2 && lua_isboolean(L, 3), doubtful = is_method || strcmp(op->name, "min") == 0;
  if (count > 2 && lua_istable(L, 3) && dim.type != OA_TABLE) {
    oa_value named = oa_lua_value_in(L, state, 3);
    if (dim.type == OA_NIL) dim = named;
    wants_more = oa_field_named(named, "keepDims").type != OA_NIL;
  }
  if (dim.type == OA_TABLE) {
    const oa_table *table = dim.table;
    wants_more |= (count > 1 && table->item_count > 0) || oa_field_named(dim, "keepDims").type != OA_NIL;
    for (int i = 0; i < table->field_count; i++) {
      if (table->fields[i].value.type != OA_MATRIX) dim = table->fields[i].value;
    }
    wants_more |= table->field_count > 0 && dim.type == OA_TABLE && dim.table->item_count > 0;
    doubtful = true;
  }
  if (wants_more)
    return OA_REFUSE(ctx, "takes at most one dim, and no keepDims; give those to x:%s", reductions[row].along_axes);
  const oa_matrix *x = oa_matrix_in(first.type == OA_TABLE ? oa_field_named(first, "x") : first);
  if (!x || !doubtful || !oa_is_number(dim) || dim.number != -1 ||
      oa_shape_product(&x->shape, 0, x->shape.rank - 1) == 1)
    return oa_failed(ctx) ? oa_nil() : run_op(L, state, op, count);
  return OA_REFUSE(ctx, "-1 may mean the last axis of shape %s, or all; write x:%s(-1) or x:%s()", OA_TEXT(x->shape),
                   reductions[row].along_axes, op->name);
}

static oa_value run_reducing_function(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  return run_reduction(L, state, op, count, false);
}

static oa_value run_reducing_method(lua_State *L, const oa_lua_state *state, const oa_op *op, int count) {
  return run_reduction(L, state, op, count, true);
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

// The op's arguments are at the bottom of the stack, and its result, if any, on top.
static void trace(lua_State *L, const oa_op *op, int count, bool has_result) {
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  lua_getfield(L, LUA_REGISTRYINDEX, OA_LUA_TRACER);
  lua_pushstring(L, op->name);
  has_result ? lua_pushvalue(L, -3) : lua_pushnil(L);
  for (int i = 1; i <= count; i++) lua_pushvalue(L, i);
  lua_call(L, count + 2, 0);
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
  if (handle->state->traces) trace(L, op, count, result.type != OA_NIL);
  return result.type != OA_NIL;
}

static int call_op(lua_State *L) { return call_with(L, run_op); }
static int call_arithmetic(lua_State *L) { return call_with(L, run_arithmetic); }
static int call_reducing_function(lua_State *L) { return call_with(L, run_reducing_function); }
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
      bool reduces = false;
      for (int i = 0; i < OA_COUNT(reductions); i++) reduces |= strcmp(op->name, reductions[i].name) == 0;
      set_op(L, op->name, op, reduces ? call_reducing_function : call_op);
      if (op->flags & OA_PRIVATE) continue;
      list_op(L, table, "ops", op->name);
      oa_argument_kind first = op->arguments[0].kind;
      bool takes_matrix = first == OA_ARG_ANY || (first <= OA_ARG_INDICES && first != OA_ARG_OPERANDS);
      bool grouped = strchr(op->name, '.'); // as oa.linalg.solve is
      if (op->arguments[0].name && takes_matrix && !grouped) list_op(L, table, "methods", op->name);
    }
  }
  lua_getfield(L, table, "methods");
  lua_insert(L, -2);
  for (int i = 0; i < OA_COUNT(reductions); i++)
    set_op(L, reductions[i].name, oa_find_op(reductions[i].name), call_reducing_method);
  set_op(L, "where", oa_find_op("where"), call_where_method);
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
