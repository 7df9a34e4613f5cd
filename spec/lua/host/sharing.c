// <oa/oa_lua.h>: matrices, errors and printed lines between a host and its scripts.
#include "host.h"

static char logged[256];

static void log_line(void *user, const char *text, size_t length) {
  (void)user;
  snprintf(logged, sizeof logged, "%.*s", (int)length, text);
}

static void shares_without_copying(lua_State *L) {
  oa_engine *engine = oa_lua_engine(L);
  static float elements[2];
  elements[0] = 1, elements[1] = 2;
  oa_matrix *mine = oa_matrix_wrap(engine, "f32", (int64_t[]){2}, 1, elements, NULL, NULL);
  oa_lua_push(L, oa_any_list((oa_any[]){oa_any_integer(7), oa_any_named("m", oa_any_matrix(mine))}, 2));
  lua_setglobal(L, "given");
  oa_matrix_free(engine, mine);
  elements[1] = 3;
  RUN(L, "given.m:scaleInPlace(given[1]); theirs = oa.zeros { 3 }; return theirs");
  CHECK(elements[0] == 7 && elements[1] == 21);

  oa_matrix *theirs = oa_lua_tomatrix(L, -1);
  lua_pop(L, 1);
  ((float *)oa_matrix_data(theirs))[2] = 5;
  RUN(L, "assert(theirs:at(2) == 5); theirs:free(); collectgarbage(); return theirs, {}");
  CHECK(OA_APPLY(engine, "scalar", OA_APPLY(engine, "sum", oa_any_matrix(theirs))).number == 5);
  CHECK(!oa_lua_tomatrix(L, -1));
  CHECK_ERROR(engine, OA_ERROR, "oa_lua_tomatrix: expected a matrix, got a table");
  CHECK(!oa_lua_tomatrix(L, -2));
  CHECK_ERROR(engine, OA_ERROR, "released");
  lua_pop(L, 2);
}

static void loads_a_model_from_memory(lua_State *L) {
  RUN(L, "trained = oa.nn.Linear(3, 2); return oa.serialize(trained:stateDict())");
  oa_lua_push(L, oa_deserialize(oa_lua_engine(L), lua_tostring(L, -1), lua_rawlen(L, -1)));
  lua_setglobal(L, "weights");
  lua_pop(L, 1);
  RUN(L, "local model, x = oa.nn.Linear(3, 2), oa.ones { 1, 3 }; model:loadStateDict(weights)\n"
         "assert(model(x):at(0, 1) == trained(x):at(0, 1))");
}

static void differentiates_through_lua(lua_State *L) {
  RUN(L, "local twice = oa.customOp { forward = function(_, x) return x * 2 end,\n"
         "                            backward = function(_, dy) return dy * factor end }\n"
         "x, factor = oa.ones { 1 }:requiresGrad(true), 2; return twice(x), twice(x)");
  oa_engine *engine = oa_lua_engine(L);
  oa_matrix_backward(engine, oa_lua_tomatrix(L, -1));
  RUN(L, "assert(x:grad():at(0) == 2); factor = nil");
  oa_matrix_backward(engine, oa_lua_tomatrix(L, -2));
  CHECK_ERROR(engine, OA_ERROR, "script:2: mul: ");
  lua_pop(L, 2);
}

static void check_failure(lua_State *L, const char *source, oa_result result, const char *words) {
  CHECK(run(L, source) == result);
  if (!strstr(lua_tostring(L, -1), words)) fail(__FILE__, __LINE__, lua_tostring(L, -1));
  lua_pop(L, 1);
}

static void reports_errors(lua_State *L) {
  check_failure(L, "\nlocal = 1", OA_ERROR, "script:2:");
  check_failure(L, "\033Lua", OA_ERROR, "binary chunk");
  check_failure(L, "error {}", OA_ERROR, "stack traceback");
  check_failure(L, "oa.zeros { 1 << 28 }", OA_ERROR_MEMORY, "script:1: zeros: out of memory");
  check_failure(L, "pcall(oa.zeros, { 1 << 28 }); error 'another'", OA_ERROR, "another");
  oa_engine_set_deadline(oa_lua_engine(L), 0);
  check_failure(L, "pcall(oa.ones, { 4 })", OA_ERROR_DEADLINE, "deadline");
  oa_engine_set_deadline(oa_lua_engine(L), INFINITY);
  RUN(L, "\xEF\xBB\xBF#!/usr/bin/env oa-lua\r\noa.ones { 4 }\r\n");
  CHECK_ERROR(oa_lua_engine(L), OA_SUCCESS, "");
}

// The product would take hours.
static void stops_inside_a_kernel(lua_State *L) {
  RUN(L, "a, b = oa.ones { 1 }:expand { 1024, 1 << 30 }, oa.ones { 1 }:expand { 1 << 30, 1024 }");
  oa_engine_set_deadline(oa_lua_engine(L), 20);
  check_failure(L, "oa.setThreads(2); a:matmul(b)", OA_ERROR_DEADLINE, "script:1: matmul: the host's deadline");
}

// The sort works in half of the limit, and the matrix after it needs more than the other half.
static void gives_up_working_memory(lua_State *L) {
  RUN(L, "oa.scope(function() oa.zeros { 1 << 20 }:topK(1) end); oa.zeros { 4 << 20 }:free()");
}

static void exercise(lua_State *L) {
  CHECK(L);
  shares_without_copying(L);
  loads_a_model_from_memory(L);
  differentiates_through_lua(L);
  reports_errors(L);
  gives_up_working_memory(L);
  CHECK(lua_gettop(L) == 0);
}

// Lua's heap runs out at ever later points of the start.
static void survives_running_out(void) {
  for (ledger counts = {.failing_call = 1};; counts = (ledger){.failing_call = counts.failing_call * 9 / 8 + 1}) {
    oa_options options = counted_options(&counts);
    lua_State *L = oa_lua_newstate(&options, OA_LUA_RESTRICTED);
    if (L) lua_close(L);
    CHECK(counts.bytes == 0);
    if (L) return;
  }
}

int main(void) {
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  options.memory_limit = 32 << 20;
  options.log = log_line;
  for (oa_lua_mode mode = OA_LUA_TRUSTED; mode <= OA_LUA_RESTRICTED; mode++) {
    lua_State *L = oa_lua_newstate(&options, mode);
    exercise(L);
    RUN(L, "print(nn == oa.nn, optim == oa.optim, io ~= nil)");
    CHECK(strcmp(logged, mode == OA_LUA_TRUSTED ? "true\ttrue\ttrue" : "true\ttrue\tfalse") == 0);
    lua_close(L);
  }

  lua_State *L = own_state();
  CHECK(oa_lua_attach(L, &options) == OA_SUCCESS);
  RUN(L, "oa = require 'oa'; require, package = nil, nil");
  exercise(L);
  stops_inside_a_kernel(L);
  CHECK(oa_lua_attach(L, &options) == OA_ERROR && strstr(lua_tostring(L, -1), "before the first matrix"));
  lua_close(L);
  CHECK(counts.bytes == 0);

  options.device = "tpu";
  CHECK(!oa_lua_newstate(&options, OA_LUA_TRUSTED) && strstr(logged, "unknown device 'tpu'"));
  survives_running_out();
  return 0;
}
