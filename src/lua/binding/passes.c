// m:backward and oa.grad, and how the rules that they meet run Lua code.
#include "lua/binding/passes.h"

// The stack of a pass. It has a table of anchors only if the graph may hold rules that are Lua functions.
enum { LAST_ARGUMENT = 3, ANCHORS, ERRAND_RUNNER, ERRAND_ERROR };

typedef struct {
  oa_lua_errand *errand;
  const void *data;
} errand_call;

// Takes the anchors and an `errand_call`.
static int run_errand(lua_State *L) {
  const errand_call *call = lua_touserdata(L, 2);
  call->errand(L, call->data);
  if (lua_isnil(L, -1)) return 0;
  lua_pushboolean(L, true);
  lua_rawset(L, 1);
  return 0;
}

void oa_lua_run_errand(oa_lua_state *state, oa_lua_errand *errand, const void *data) {
  oa_context *ctx = state->ctx;
  if (oa_failed(ctx)) return;
  lua_State *L = state->differentiating;
  bool detecting = ctx->detect_anomaly; // another coroutine's call would change it
  ctx->write_count++;                   // the errand must not be run twice
  lua_pushvalue(L, ERRAND_RUNNER);
  lua_pushvalue(L, ANCHORS);
  lua_pushlightuserdata(L, &(errand_call){errand, data});
  if (lua_pcall(L, 2, 0, 0) != LUA_OK) oa_fail(ctx, "its backward function failed"); // the error stays in ERRAND_ERROR
  ctx->detect_anomaly = detecting;
}

static void forget_rule(void *params) {
  const oa_lua_rule *rule = params;
  lua_State *L = rule->state->idle;
  rule->state->rule_count--;
  if (oa_lua_push_keeper(L, rule->keeper)) {
    lua_pushnil(L);
    lua_rawseti(L, -2, OA_KEPT_RULE);
  }
  lua_pop(L, 1);
}

void oa_lua_set_rule(lua_State *L, oa_node *node, int index) {
  oa_lua_rule *rule = node->params;
  oa_lua_push_new_keeper(L, node);
  lua_pushvalue(L, index);
  lua_rawseti(L, -2, OA_KEPT_RULE);
  rule->keeper = node->keeper;
  node->finalize = forget_rule;
  rule->state->rule_count++;
}

void oa_lua_push_rule(lua_State *L, const oa_lua_rule *rule) {
  if (!oa_lua_push_keeper(L, rule->keeper))
    oa_lua_raise(L, "customOp: Lua had let go of its results, and of its backward function");
  lua_rawgeti(L, -1, OA_KEPT_RULE);
}

oa_matrices oa_lua_check_matrices(lua_State *L, int index) {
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

static bool collect(void *L) { return oa_lua_collect(L); }

static void push_keeper_of(lua_State *L, const void *node) { oa_lua_push_keeper_of(L, (oa_node *)node); }

// No matrix in Lua holds the keepers of a gradient's graph until the pass has ended.
static void anchor_keeper(void *L, oa_node *node) { oa_lua_run_errand(oa_lua_state_of(L), push_keeper_of, node); }

// With inputs, this stores their gradients; without, it adds to those of the leaves.
static void run_pass(lua_State *L, oa_matrices outputs, oa_matrices inputs, oa_pass_options options,
                     oa_matrix **gradients) {
  oa_lua_state *state = oa_lua_state_of(L);
  oa_lua_check(L);
  lua_settop(L, LAST_ARGUMENT);
  state->rule_count > 0 ? lua_newtable(L) : lua_pushnil(L);
  lua_rawgetp(L, LUA_REGISTRYINDEX, state);
  lua_State *enclosing = state->differentiating;
  state->differentiating = L;
  state->ctx->write_count++; // gradients add up and the graph is used up, so the pass must not run twice
  options.host = (oa_pass_host){collect, lua_isnil(L, ANCHORS) ? NULL : anchor_keeper, L};
  if (inputs.count > 0) {
    oa_find_gradients(state->ctx, outputs, inputs, options, gradients);
  } else if (outputs.items) {
    state->pass_count++;
    oa_add_gradients(state->ctx, outputs.items[0], options);
  }
  state->differentiating = enclosing;
  if (lua_gettop(L) == ERRAND_ERROR) lua_error(L);
}

// One matrix, or an array of them.
static oa_matrices check_matrices(lua_State *L, const char *name, oa_value given) {
  oa_context *ctx = oa_lua_context(L);
  oa_table single = {.items = &given, .item_count = 1}, *list = given.type == OA_TABLE ? given.table : &single;
  if (list == &single ? given.type != OA_MATRIX : list->item_count == 0 || list->field_count > 0)
    oa_fail(ctx, "%s must be a matrix or an array of one or more, got %s", name, OA_DESCRIBE(given));
  oa_matrix **items = oa_scratch(ctx, (size_t)list->item_count, sizeof(oa_matrix *));
  for (int i = 0; items && i < list->item_count; i++) {
    items[i] = oa_matrix_in(list->items[i]);
    if (!items[i]) oa_fail(ctx, "%s[%d] must be a matrix, got %s", name, i + 1, OA_DESCRIBE(list->items[i]));
  }
  oa_lua_check(L);
  return (oa_matrices){items, list->item_count};
}

enum { GRADIENT, RETAIN_GRAPH, CREATE_GRAPH, ALLOW_UNUSED, OPTION_COUNT };
#define PASS_OPTIONS OA_OPTIONAL(ANY, gradient), OA_OPTIONAL(BOOLEAN, retainGraph)

static bool is_true(oa_value value) { return value.type == OA_BOOLEAN && value.boolean; }

// The gradient may stand in the place of the table.
static oa_pass_options check_options(lua_State *L, int index, const oa_argument *known, int output_count) {
  oa_context *ctx = oa_lua_context(L);
  oa_value given = oa_lua_to_value(L, index), values[OPTION_COUNT] = {0};
  if (given.type == OA_MATRIX) {
    values[GRADIENT] = given;
  } else if (OA_CHECK(ctx, given.type == OA_NIL || given.type == OA_TABLE,
                      "the options must be a table such as { gradient = g }, got %s", OA_DESCRIBE(given))) {
    oa_read_options(ctx, given, known, values);
  }
  oa_lua_check(L);
  oa_pass_options options = {.builds_graph = is_true(values[CREATE_GRAPH]),
                             .allows_unused = is_true(values[ALLOW_UNUSED])};
  options.retains_graph = values[RETAIN_GRAPH].type == OA_NIL ? options.builds_graph : values[RETAIN_GRAPH].boolean;
  if (values[GRADIENT].type == OA_NIL) return options;
  options.gradients = check_matrices(L, "gradient", values[GRADIENT]);
  if (options.gradients.count != output_count)
    oa_fail(ctx, "gradient must have one matrix for each output, got %d for %d", options.gradients.count, output_count);
  for (int i = 0; options.gradients.items && i < options.gradients.count; i++) {
    oa_matrix *m = options.gradients.items[i];
    if (!oa_is_float(m->dtype)) oa_fail(ctx, "gradient must be a float matrix, got %s", OA_DESCRIBE(oa_of(m)));
  }
  return options;
}

int oa_lua_backward(lua_State *L) {
  static const oa_argument known[] = {PASS_OPTIONS, {0}};
  oa_lua_check_count(L, "backward", 2);
  oa_matrix *loss = oa_lua_check_matrix(L, 1);
  run_pass(L, OA_LIST(loss), OA_NO_MATRICES, check_options(L, 2, known, 1), NULL);
  return 0;
}

static int grad(lua_State *L) {
  static const oa_argument known[] = {
      PASS_OPTIONS, OA_OPTIONAL(BOOLEAN, createGraph), OA_OPTIONAL(BOOLEAN, allowUnused), {0}};
  oa_context *ctx = oa_lua_context(L);
  oa_lua_check_count(L, "grad", 3);
  oa_matrices outputs = check_matrices(L, "output", oa_lua_to_value(L, 1));
  oa_matrices inputs = check_matrices(L, "inputs", oa_lua_to_value(L, 2));
  oa_matrix **gradients = oa_scratch(ctx, (size_t)inputs.count, sizeof(oa_matrix *));
  run_pass(L, outputs, inputs, check_options(L, 3, known, outputs.count), gradients);
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){gradients, inputs.count}));
  return 1;
}

void oa_lua_add_pass_functions(lua_State *L) {
  oa_lua_set_functions(L, (luaL_Reg[]){{"grad", grad}, {NULL, NULL}});
  oa_lua_open_keepers(L);
  oa_lua_push_upvalues(L);
  const oa_lua_state *state = lua_touserdata(L, -OA_LUA_UPVALUES);
  lua_pushcclosure(L, run_errand, OA_LUA_UPVALUES);
  lua_rawsetp(L, LUA_REGISTRYINDEX, state);
}
