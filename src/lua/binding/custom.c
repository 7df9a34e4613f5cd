// Graph nodes whose gradient rule is a Lua function, and the backward pass that may meet them. oa/custom.lua builds
// oa.customOp on these.
#include "core/ops/backward.h"
#include "lua/binding/keepers.h"

typedef struct {
  oa_lua_state *state;
  int64_t keeper;
  int saved_count;
} custom_memo;

static void forget_rule(void *params) {
  const custom_memo *memo = params;
  lua_State *L = memo->state->idle;
  memo->state->rule_count--;
  if (oa_lua_push_keeper(L, memo->keeper)) {
    lua_pushnil(L);
    lua_rawseti(L, -2, OA_KEPT_RULE);
  }
  lua_pop(L, 1);
}

static void push_matrices(lua_State *L, oa_matrices matrices, oa_matrix *duplicate(oa_context *, oa_matrix *)) {
  lua_createtable(L, matrices.count, 0);
  for (int i = 0; i < matrices.count; i++) {
    oa_lua_push_value(L, oa_of(duplicate(oa_lua_context(L), matrices.items[i])));
    lua_rawseti(L, -2, i + 1);
  }
}

static oa_matrix *alias(oa_context *ctx, oa_matrix *m) { return oa_alias(ctx, m); }

static oa_matrix *copy(oa_context *ctx, oa_matrix *m) {
  if (m) ctx->frame.device = oa_device_of(m);
  return oa_copy(ctx, m);
}

// Gradients are copied both ways: the pass shares and reuses its own, and so may the script.
static int call_rule(lua_State *L) {
  oa_context *ctx = oa_lua_context(L);
  const oa_backward *pass = lua_touserdata(L, 1);
  const custom_memo *memo = pass->params;
  if (!oa_lua_push_keeper(L, memo->keeper))
    oa_lua_raise(L, "customOp: Lua had let go of its results, and of its backward function");
  lua_rawgeti(L, -1, OA_KEPT_RULE);
  push_matrices(L, (oa_matrices){pass->dy, pass->output_count}, copy);
  push_matrices(L, (oa_matrices){pass->saved, memo->saved_count}, alias);
  lua_call(L, 2, 1);
  for (int i = 0; i < pass->input_count; i++) {
    if (lua_rawgeti(L, -1, i + 1) != LUA_TNIL) pass->dx[i] = copy(ctx, oa_lua_check_matrix(L, -1));
    lua_pop(L, 1);
  }
  return 0;
}

// The stack of `backward` and `grad`, which rules run on.
enum { LAST_ARGUMENT = 3, RULE_CALLER, RULE_ERROR };

static void custom_gradient(oa_context *ctx, const oa_backward *pass) {
  lua_State *L = ((const custom_memo *)pass->params)->state->differentiating;
  bool detecting = ctx->detect_anomaly; // another coroutine's call would change it
  ctx->write_count++;                   // the rule must not be called twice
  lua_pushvalue(L, RULE_CALLER);
  lua_pushlightuserdata(L, (void *)pass);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK) oa_fail(ctx, "its backward function failed"); // the error stays in RULE_ERROR
  ctx->detect_anomaly = detecting;
}

static bool collect(void *L) { return oa_lua_collect(L); }

// With inputs, this stores their gradients; without, it adds to those of the leaves.
static void run_pass(lua_State *L, oa_matrix *output, oa_matrices inputs, oa_pass_options options,
                     oa_matrix **gradients) {
  oa_lua_state *state = oa_lua_state_of(L);
  oa_lua_check(L);
  lua_settop(L, LAST_ARGUMENT);
  lua_rawgetp(L, LUA_REGISTRYINDEX, state);
  lua_State *enclosing = state->differentiating;
  state->differentiating = L;
  state->ctx->write_count++; // gradients add up and the graph is used up, so the pass must not run twice
  options.reclaimer = (oa_reclaimer){collect, L};
  if (gradients) {
    oa_find_gradients(state->ctx, output, inputs, options, gradients);
  } else {
    state->pass_count++;
    oa_add_gradients(state->ctx, output, options);
  }
  state->differentiating = enclosing;
  if (lua_gettop(L) == RULE_ERROR) lua_error(L);
}

enum { GRADIENT, RETAIN_GRAPH, CREATE_GRAPH, OPTION_COUNT };
#define PASS_OPTIONS OA_OPTIONAL(FLOAT, gradient), OA_OPTIONAL(BOOLEAN, retainGraph)

static oa_pass_options check_options(lua_State *L, int index, const oa_argument *known) {
  oa_context *ctx = oa_lua_context(L);
  oa_value given = oa_lua_to_value(L, index), values[OPTION_COUNT] = {0};
  if (OA_CHECK(ctx, given.type == OA_NIL || given.type == OA_TABLE,
               "the options must be a table such as { gradient = g }, got %s", OA_DESCRIBE(given))) {
    oa_read_options(ctx, given, known, values);
  }
  oa_lua_check(L);
  bool builds = values[CREATE_GRAPH].type == OA_BOOLEAN && values[CREATE_GRAPH].boolean;
  bool retains = values[RETAIN_GRAPH].type == OA_BOOLEAN ? values[RETAIN_GRAPH].boolean : builds;
  return (oa_pass_options){
      .gradient = oa_matrix_in(values[GRADIENT]), .builds_graph = builds, .retains_graph = retains};
}

int oa_lua_backward(lua_State *L) {
  static const oa_argument known[] = {PASS_OPTIONS, {0}};
  oa_lua_check_count(L, "backward", 2);
  oa_matrix *loss = oa_lua_check_matrix(L, 1);
  run_pass(L, loss, OA_NO_MATRICES, check_options(L, 2, known), NULL);
  return 0;
}

// One matrix, or an array of them.
static oa_matrices check_inputs(lua_State *L, int index) {
  oa_context *ctx = oa_lua_context(L);
  oa_value given = oa_lua_to_value(L, index);
  oa_table single = {.items = &given, .item_count = 1}, *list = given.type == OA_TABLE ? given.table : &single;
  if (list == &single ? given.type != OA_MATRIX : list->item_count == 0 || list->field_count > 0)
    oa_fail(ctx, "inputs must be an array of one or more matrices, got %s", OA_DESCRIBE(given));
  oa_matrix **items = oa_scratch(ctx, (size_t)list->item_count, sizeof(oa_matrix *));
  for (int i = 0; items && i < list->item_count; i++) {
    items[i] = oa_matrix_in(list->items[i]);
    if (!items[i]) oa_fail(ctx, "inputs[%d] must be a matrix, got %s", i + 1, OA_DESCRIBE(list->items[i]));
  }
  oa_lua_check(L);
  return (oa_matrices){items, list->item_count};
}

static int grad(lua_State *L) {
  static const oa_argument known[] = {PASS_OPTIONS, OA_OPTIONAL(BOOLEAN, createGraph), {0}};
  oa_context *ctx = oa_lua_context(L);
  oa_lua_check_count(L, "grad", 3);
  oa_matrix *output = oa_lua_check_matrix(L, 1);
  oa_matrices inputs = check_inputs(L, 2);
  oa_matrix **gradients = oa_scratch(ctx, (size_t)inputs.count, sizeof(oa_matrix *));
  run_pass(L, output, inputs, check_options(L, 3, known), gradients);
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){gradients, inputs.count}));
  return 1;
}

static oa_matrices check_matrices(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  int count = (int)lua_rawlen(L, index);
  oa_matrix **items = oa_scratch(oa_lua_context(L), (size_t)count, sizeof(oa_matrix *));
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    oa_matrix *m = oa_lua_check_matrix(L, -1);
    items[i] = m;
    lua_pop(L, 1);
  }
  return (oa_matrices){items, count};
}

// customOp(outputs, inputs, saved, rule) returns views of the outputs, which are float, that depend on the inputs.
// `rule(gradients of the outputs, saved)` returns an array with a gradient or nil per input.
static int track_custom(lua_State *L) {
  oa_lua_state *state = oa_lua_state_of(L);
  oa_context *ctx = state->ctx;
  oa_matrices given = check_matrices(L, 1), inputs = check_matrices(L, 2), saved = check_matrices(L, 3);
  oa_matrix **outputs = oa_scratch(ctx, (size_t)given.count, sizeof(oa_matrix *));
  if (!outputs) return 0;
  for (int i = 0; i < given.count; i++) outputs[i] = oa_alias(ctx, given.items[i]);
  if (oa_failed(ctx) || given.count == 0) return 0;
  custom_memo blank = {state, 0, saved.count};
  oa_track(ctx, custom_gradient, (oa_matrices){outputs, given.count}, inputs, saved, OA_PARAMS(blank));
  oa_node *node = oa_failed(ctx) ? NULL : outputs[0]->node;
  if (node) {
    oa_lua_push_new_keeper(L, node);
    lua_pushvalue(L, 4);
    lua_rawseti(L, -2, OA_KEPT_RULE);
    ((custom_memo *)node->params)->keeper = node->keeper;
    node->finalize = forget_rule;
    state->rule_count++;
  }
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){outputs, given.count}));
  return 1;
}

// newWatch(arguments) is for `watched`, and takes the arguments that need a gradient.
static int new_watch(lua_State *L) {
  oa_matrices arguments = check_matrices(L, 1);
  oa_watch *watch = lua_newuserdatauv(L, sizeof *watch + (size_t)arguments.count * sizeof(oa_edge), 0);
  *watch = (oa_watch){.argument_count = arguments.count};
  for (int i = 0; i < arguments.count; i++)
    watch->arguments[i] = (oa_edge){.node = arguments.items[i]->node, .output = arguments.items[i]->node_output};
  return 1;
}

// watchedShape(watch) gives, as text, the shape of a matrix that the watch has met, or nothing.
static int watched_shape(lua_State *L) {
  const oa_watch *watch = lua_touserdata(L, 1);
  if (watch->met) lua_pushstring(L, OA_TEXT(watch->shape));
  return watch->met;
}

// progress() gives the random generator's key and count, and the number of backward passes so far.
static int progress(lua_State *L) {
  const oa_lua_state *state = oa_lua_state_of(L);
  lua_pushinteger(L, (lua_Integer)state->ctx->generator.key);
  lua_pushinteger(L, (lua_Integer)state->ctx->generator.count);
  lua_pushinteger(L, (lua_Integer)state->pass_count);
  return 3;
}

// moveGenerator(key, count). Unlike setRngSeed it suits a recording, which places its draws by their counts.
static int move_generator(lua_State *L) {
  oa_lua_context(L)->generator = (oa_generator){(uint64_t)lua_tointeger(L, 1), (uint64_t)lua_tointeger(L, 2)};
  return 0;
}

void oa_lua_add_custom_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"grad", grad},
      {"customOp", track_custom},
      {"newWatch", new_watch},
      {"watchedShape", watched_shape},
      {"progress", progress},
      {"moveGenerator", move_generator},
      {NULL, NULL},
  };
  oa_lua_set_functions(L, functions);
  oa_lua_open_keepers(L);
  oa_lua_push_upvalues(L);
  const oa_lua_state *state = lua_touserdata(L, -OA_LUA_UPVALUES);
  lua_pushcclosure(L, call_rule, OA_LUA_UPVALUES);
  lua_rawsetp(L, LUA_REGISTRYINDEX, state);
}
