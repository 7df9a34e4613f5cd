// The graph node behind oa.recompute; see oa/recompute.lua. A function's first run builds a graph as any code does. One
// node then replaces that graph, with an edge to everything that it hung on. The node's rule runs the function again,
// checks that it did the same, and differentiates the new graph.
#include "core/ops/routing.h"
#include "lua/binding/passes.h"

// The node saves the matrices that the second run needs, and behind them a fingerprint of each result.
typedef struct {
  oa_lua_rule rule;
  uint64_t writes; // see `oa_sources`
} recompute_memo;

// One number per row, in which element j counts cos(j) times. The same ops give the same bits, and other values, or
// the same in another order, nearly always give another number.
static oa_matrix *fingerprint(oa_context *ctx, const oa_matrix *result) {
  if (oa_failed(ctx)) return NULL;
  ctx->frame.device = oa_device_of(result);
  oa_matrix *x = oa_as(ctx, oa_alias(ctx, result), oa_widened(result->dtype));
  oa_matrix *positions = oa_cast(ctx, oa_counting(ctx, oa_size(result, -1)), oa_widened(result->dtype));
  // An infinity or a NaN would hide the rest of its row.
  oa_matrix *terms = oa_evaluate(ctx, oa_formula_finiteOr, oa_of(x), oa_number(0.7), oa_number(0.3));
  oa_evaluate_into(ctx, terms, oa_formula_mul, oa_of(terms), oa_of(oa_unary(ctx, oa_formula_cos, positions)), oa_nil());
  oa_matrix *sums = oa_reduce(ctx, OA_SUM, terms, 1U << (result->shape.rank - 1));
  return oa_evaluate(ctx, oa_formula_finiteOr, oa_of(sums), oa_integer(0), oa_integer(0)); // a NaN would never be equal
}

static oa_matrices joined(oa_context *ctx, oa_matrices first, oa_matrices second) {
  oa_matrix **items = oa_scratch(ctx, (size_t)first.count + (size_t)second.count, sizeof(oa_matrix *));
  if (!items) return OA_NO_MATRICES;
  for (int i = 0; i < first.count; i++) items[i] = first.items[i];
  for (int i = 0; i < second.count; i++) items[first.count + i] = second.items[i];
  return (oa_matrices){items, first.count + second.count};
}

// The search starts at `likely`, since both runs meet their sources in the same order.
static bool has_input(const oa_node *node, const oa_edge *edge, int likely) {
  for (int i = 0; i < node->input_count; i++) {
    const oa_edge *input = &node->inputs[(likely + i) % node->input_count];
    if (input->node == edge->node && input->output == edge->output) return true;
  }
  return false;
}

static void expect_same_sources(oa_context *ctx, const oa_node *node, oa_sources sources) {
  for (int i = 0; i < sources.count; i++) {
    const oa_edge *edge = &sources.edges[i];
    bool is_new_leaf = !edge->node->rule && edge->node->serial > node->serial;
    if (is_new_leaf || has_input(node, edge, i)) continue;
    oa_fail(ctx, "the second run used a matrix of shape %s that the first did not; pass what changes as an argument",
            OA_TEXT(edge->shape));
  }
  // With other sources, as after a layer was frozen, the ops save other matrices.
  if (sources.count == node->input_count && sources.writes != ((const recompute_memo *)node->params)->writes)
    oa_fail(ctx, "a matrix that the function uses, such as a weight, was overwritten after its first run");
}

static void expect_same_result(oa_context *ctx, const oa_matrix *result, oa_matrix *expected, const oa_matrix *dy) {
  oa_matrix *found = fingerprint(ctx, result);
  if (!found || !OA_CHECK(ctx,
                          oa_same_shape(&result->shape, &dy->shape) && result->dtype == dy->dtype &&
                              oa_device_of(result) == oa_device_of(dy),
                          "the second run gave %s in place of %s", OA_DESCRIBE(oa_of((oa_matrix *)result)),
                          OA_DESCRIBE(oa_of((oa_matrix *)dy)))) {
    return;
  }
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_ne, oa_of(found), oa_of(expected), OA_BOOL), NULL,
                  "the second run gave other results, so something that the function reads has changed since the "
                  "first; pass it as an argument, or change it after backward");
}

typedef struct {
  const oa_backward *pass;
  oa_matrix **saved, **results; // views that belong to the rule's frame
} second_run;

// Scopes that are open around the pass would hold these matrices until they end.
static void release_all(lua_State *L, int index) {
  for (int i = 1; lua_rawgeti(L, index, i) != LUA_TNIL; i++) {
    oa_lua_release_handle(oa_lua_to_handle(L, -1));
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

// Leaves the handles of the results, which hold the keepers of the new graph.
static void run_again(lua_State *L, const void *data) {
  oa_context *ctx = oa_lua_context(L);
  const second_run *run = data;
  const oa_lua_rule *rule = run->pass->params;
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){run->saved, rule->saved_count}));
  int saved = lua_gettop(L);
  oa_lua_push_rule(L, rule);
  lua_pushvalue(L, saved);
  lua_call(L, 1, 1);
  oa_matrices results = oa_lua_check_matrices(L, lua_gettop(L));
  for (int i = 0; i < run->pass->output_count; i++)
    run->results[i] = oa_attached(ctx, results.items[i], results.items[i]->node, results.items[i]->node_output);
  release_all(L, saved);
  release_all(L, lua_gettop(L));
}

static void recompute_gradient(oa_context *ctx, const oa_backward *pass) {
  const oa_lua_rule *rule = pass->params;
  const oa_node *node = pass->node;
  second_run run = {pass, oa_scratch(ctx, (size_t)rule->saved_count, sizeof(oa_matrix *)),
                    oa_scratch(ctx, (size_t)pass->output_count, sizeof(oa_matrix *))};
  for (int i = 0; run.saved && i < rule->saved_count; i++)
    run.saved[i] = oa_attached(ctx, node->saved[i], node->saved_facts[i].node, node->saved_facts[i].output);
  oa_lua_run_errand(rule->state, run_again, &run);
  if (oa_failed(ctx)) return;
  oa_matrices results = {run.results, pass->output_count};
  oa_frame enclosing = ctx->frame;
  oa_matrices ends = joined(ctx, (oa_matrices){run.saved, rule->saved_count}, results);
  expect_same_sources(ctx, node, oa_find_sources(ctx, ends, pass->newest_node));
  for (int i = 0; i < results.count; i++) {
    if (pass->dy[i]) expect_same_result(ctx, results.items[i], node->saved[rule->saved_count + i], pass->dy[i]);
  }
  oa_leave(ctx, enclosing);
  oa_differentiate(ctx, pass, results);
}

// Headers without elements, which are all that `oa_track` needs of its inputs.
static oa_matrices as_inputs(oa_context *ctx, oa_sources sources) {
  oa_matrix *headers = oa_scratch(ctx, (size_t)sources.count, sizeof *headers);
  oa_matrix **items = oa_scratch(ctx, (size_t)sources.count, sizeof(oa_matrix *));
  if (!items) return OA_NO_MATRICES;
  for (int i = 0; i < sources.count; i++) {
    const oa_edge *edge = &sources.edges[i];
    headers[i] =
        (oa_matrix){.node = edge->node, .node_output = edge->output, .dtype = edge->dtype, .shape = edge->shape};
    items[i] = &headers[i];
  }
  return (oa_matrices){items, sources.count};
}

// recompute(results, saved, newestNode, rule) returns views of the results, which all need a gradient, behind one
// node in place of those that came after `newestNode`. `rule(saved)` returns an array of as many new matrices.
static int replace_graph(lua_State *L) {
  oa_lua_state *state = oa_lua_state_of(L);
  oa_context *ctx = state->ctx;
  oa_matrices results = oa_lua_check_matrices(L, 1), needed = oa_lua_check_matrices(L, 2);
  oa_sources sources = oa_find_sources(ctx, joined(ctx, needed, results), (uint64_t)lua_tointeger(L, 3));
  oa_matrix **outputs = oa_scratch(ctx, 2 * (size_t)results.count, sizeof(oa_matrix *));
  if (!outputs) return 0;
  oa_matrix **fingerprints = outputs + results.count;
  for (int i = 0; i < results.count; i++) {
    outputs[i] = oa_alias(ctx, results.items[i]);
    fingerprints[i] = fingerprint(ctx, results.items[i]);
  }
  recompute_memo memo = {{state, 0, needed.count}, sources.writes};
  oa_matrices saved = joined(ctx, needed, (oa_matrices){fingerprints, results.count});
  if (!oa_track_differentiable(ctx, recompute_gradient, (oa_matrices){outputs, results.count}, as_inputs(ctx, sources),
                               saved, OA_PARAMS(memo))) {
    return 0;
  }
  outputs[0]->node->hides_inputs = sources.hides_inputs;
  oa_lua_set_rule(L, outputs[0]->node, 4);
  oa_lua_push_value(L, oa_array_of(ctx, (oa_matrices){outputs, results.count}));
  return 1;
}

// newestNode() gives the serial number of the newest node in any graph.
static int newest_node(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)oa_lua_context(L)->node_count);
  return 1;
}

void oa_lua_add_recompute_functions(lua_State *L) {
  oa_lua_set_functions(L, (luaL_Reg[]){{"recompute", replace_graph}, {"newestNode", newest_node}, {NULL, NULL}});
}
