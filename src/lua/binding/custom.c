// Graph nodes whose gradient rule is a Lua function. oa/custom.lua builds oa.customOp on these.
#include "lua/binding/passes.h"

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
static void call_rule(lua_State *L, const void *data) {
  oa_context *ctx = oa_lua_context(L);
  const oa_backward *pass = data;
  const oa_lua_rule *rule = pass->params;
  oa_lua_push_rule(L, rule);
  push_matrices(L, (oa_matrices){pass->dy, pass->output_count}, copy);
  push_matrices(L, (oa_matrices){pass->saved, rule->saved_count}, alias);
  lua_call(L, 2, 1);
  for (int i = 0; i < pass->input_count; i++) {
    if (lua_rawgeti(L, -1, i + 1) != LUA_TNIL) pass->dx[i] = copy(ctx, oa_lua_check_matrix(L, -1));
    lua_pop(L, 1);
  }
  lua_pushnil(L);
}

static void custom_gradient(oa_context *ctx, const oa_backward *pass) {
  (void)ctx;
  oa_lua_run_errand(((const oa_lua_rule *)pass->params)->state, call_rule, pass);
}

// customOp(outputs, inputs, saved, rule, hidesInputs) returns views of the outputs, which are float, that depend on the
// inputs. `rule(gradients of the outputs, saved)` returns an array with a gradient or nil per input.
static int track_custom(lua_State *L) {
  oa_lua_state *state = oa_lua_state_of(L);
  oa_context *ctx = state->ctx;
  oa_matrices given = oa_lua_check_matrices(L, 1), inputs = oa_lua_check_matrices(L, 2),
              saved = oa_lua_check_matrices(L, 3);
  oa_matrix **outputs = oa_scratch(ctx, (size_t)given.count, sizeof(oa_matrix *));
  if (!outputs) return 0;
  for (int i = 0; i < given.count; i++) outputs[i] = oa_alias(ctx, given.items[i]);
  if (oa_failed(ctx) || given.count == 0) return 0;
  oa_lua_rule blank = {state, 0, saved.count};
  oa_track(ctx, custom_gradient, (oa_matrices){outputs, given.count}, inputs, saved, OA_PARAMS(blank));
  oa_node *node = oa_failed(ctx) ? NULL : outputs[0]->node;
  if (node) {
    oa_lua_set_rule(L, node, 4);
    node->hides_inputs = lua_toboolean(L, 5);
  }
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){outputs, given.count}));
  return 1;
}

// newWatch(arguments) is for `watched`, and takes the arguments that need a gradient.
static int new_watch(lua_State *L) {
  oa_matrices arguments = oa_lua_check_matrices(L, 1);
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
      {"customOp", track_custom}, {"newWatch", new_watch},           {"watchedShape", watched_shape},
      {"progress", progress},     {"moveGenerator", move_generator}, {NULL, NULL},
  };
  oa_lua_set_functions(L, functions);
  oa_lua_add_pass_functions(L);
  oa_lua_add_recompute_functions(L);
}
