// The backward pass: runs each node's rule once all gradients of its results have arrived.
#include "core/observer.h"
#include "core/ops/walk.h"

// Whether nobody else can see the elements, so that adding into them is safe.
static bool is_exclusive(const oa_matrix *m) {
  bool exclusive = m->references == 1 && m->storage->references == 1 && !m->storage->give_back;
  for (int axis = 0; axis < m->shape.rank; axis++)
    exclusive = exclusive && (m->stride[axis] != 0 || m->shape.size[axis] == 1);
  return exclusive;
}

static bool adds_to_leaf(const oa_walk *walk, const oa_edge *edge) { return !walk->requests && !edge->node->rule; }

// Where the gradients that come along a needed edge are summed.
static inline oa_matrix **sum_for(oa_context *ctx, const oa_walk *walk, const oa_edge *edge) {
  if (adds_to_leaf(walk, edge)) oa_note_gradient(ctx, edge->node, false);
  if (walk->requests && !oa_runs(walk, edge->node)) return &oa_request_for(walk, edge)->sum;
  return &edge->node->gradients[edge->output];
}

// Takes over the caller's reference to `gradient`. A leaf's sum is dense, its own, and stays where it is.
static void accumulate(oa_context *ctx, const oa_walk *walk, const oa_edge *edge, oa_matrix *gradient) {
  oa_matrix **slot = sum_for(ctx, walk, edge), *sum = gradient;
  bool leaf = adds_to_leaf(walk, edge);
  if (!*slot && !leaf && !gradient->node) { // the usual case, which needs no frame
    *slot = gradient;
    return;
  }
  oa_frame enclosing = ctx->frame;
  ctx->frame.device = oa_device_of(gradient);
  if (*slot && walk->options.builds_graph) {
    sum = oa_binary(ctx, oa_formula_add, *slot, gradient);
  } else if (*slot) {
    sum = leaf || is_exclusive(*slot) ? *slot : is_exclusive(gradient) ? gradient : oa_new_like(ctx, gradient);
    sum = oa_evaluate_into(ctx, sum, oa_formula_add, oa_of(*slot), oa_of(gradient), oa_nil());
    if (sum) oa_count_write(sum->storage);
  } else if (leaf && !(is_exclusive(gradient) && oa_is_dense(gradient))) {
    sum = oa_copy(ctx, gradient);
  }
  if (oa_retain(sum)) {
    oa_release(ctx, *slot);
    *slot = sum;
    if (sum->node && sum->node->keeper && walk->options.host.keep)
      walk->options.host.keep(walk->options.host.data, sum->node);
  }
  oa_release(ctx, gradient);
  oa_leave(ctx, enclosing);
}

oa_matrix *oa_gradient_so_far(oa_context *ctx, const oa_backward *pass, int input) {
  const oa_edge *edge = &pass->inputs[input];
  if (pass->walk->options.builds_graph) return NULL;
  oa_matrix *sum = *sum_for(ctx, pass->walk, edge);
  if (!sum || ctx->detect_anomaly || !(adds_to_leaf(pass->walk, edge) || is_exclusive(sum)) ||
      oa_device_of(sum) != ctx->frame.device) {
    return NULL;
  }
  oa_count_write(sum->storage);
  return sum;
}

// In the input's own shape and dtype.
static inline oa_matrix *fitted(oa_context *ctx, oa_matrix *gradient, const oa_edge *edge) {
  if (!gradient) return NULL;
  ctx->frame.device = oa_device_of(gradient);
  if (!oa_same_shape(&gradient->shape, &edge->shape)) {
    bool stretched = oa_elements(gradient) != oa_shape_product(&edge->shape, 0, edge->shape.rank);
    gradient = (stretched ? oa_sum_to : oa_regroup)(ctx, gradient, edge->shape);
  }
  return oa_as(ctx, gradient, edge->dtype);
}

oa_matrix *oa_attached(oa_context *ctx, const oa_matrix *m, oa_node *node, int output) {
  oa_matrix *view = oa_alias(ctx, m);
  if (view && node) oa_attach(view, node, output);
  return view;
}

// What the node saved, with its inputs and results back in their places in the graph.
static oa_matrix **reattach_saved(oa_context *ctx, oa_node *node) {
  oa_matrix **saved = oa_scratch(ctx, (size_t)node->saved_count, sizeof(oa_matrix *));
  for (int i = 0; saved && i < node->saved_count; i++) {
    const oa_saved_facts *facts = &node->saved_facts[i];
    saved[i] = oa_attached(ctx, node->saved[i], facts->node, facts->output);
  }
  return saved;
}

// The node's edges, without those that lead to no request.
static const oa_edge *needed_inputs(oa_context *ctx, const oa_walk *walk, const oa_node *node) {
  oa_edge *edges = oa_scratch(ctx, (size_t)node->input_count, sizeof *edges);
  for (int i = 0; edges && i < node->input_count; i++) {
    edges[i] = node->inputs[i];
    if (!oa_needs_edge(walk, &edges[i])) edges[i].node = NULL;
  }
  return edges;
}

static void never_run(oa_context *ctx, const oa_backward *pass) { (void)ctx, (void)pass; }

// A rule that is not differentiable has given `dx`. It depends on all that the rule had, and a pass that needs to know
// how is refused.
static oa_matrix *as_final(oa_context *ctx, oa_node *node, const oa_matrix *dx) {
  oa_matrix **sources = oa_scratch(ctx, (size_t)node->output_count + 1, sizeof(oa_matrix *));
  if (!sources) return NULL;
  sources[0] = oa_attached(ctx, dx, node, 0);
  memcpy(sources + 1, node->gradients, (size_t)node->output_count * sizeof(oa_matrix *));
  oa_matrix *result = oa_track(ctx, never_run, OA_LIST(oa_alias(ctx, dx)),
                               (oa_matrices){sources, node->output_count + 1}, OA_NO_MATRICES, OA_NO_PARAMS);
  if (result && result->node) result->node->final = true;
  return result;
}

// Leaves a retained gradient, or NULL, in `dx` for each input.
static void run_rule(oa_context *ctx, const oa_walk *walk, oa_node *node, oa_matrix **dx) {
  const oa_matrix *arrived = NULL;
  for (int i = 0; i < node->output_count && !arrived; i++) arrived = node->gradients[i];
  if (!arrived || !oa_check_node(ctx, node)) return; // again: a custom op's rule may have written since the survey
  oa_frame enclosing = oa_enter(ctx, node->op);
  bool builds_graph = walk->options.builds_graph && node->differentiable;
  const oa_backward pass = {
      .dy = node->gradients,
      .dx = dx,
      .saved = builds_graph ? reattach_saved(ctx, node) : node->saved,
      .inputs = walk->requests ? needed_inputs(ctx, walk, node) : node->inputs,
      .input_count = node->input_count,
      .output_count = node->output_count,
      .params = node->params,
      .builds_graph = builds_graph,
      .walk = walk,
      .node = node,
      .newest_node = ctx->node_count,
  };
  ctx->frame.device = oa_device_of(arrived);
  ctx->frame.tracking = builds_graph;
  if (!oa_failed(ctx)) node->rule(ctx, &pass);
  ctx->frame.tracking = walk->options.builds_graph;
  for (int i = 0; i < node->input_count; i++) {
    if (oa_failed(ctx) || !pass.inputs[i].node) dx[i] = NULL;
    if (!dx[i]) continue;
    if (walk->options.builds_graph && !builds_graph) dx[i] = as_final(ctx, node, dx[i]);
    dx[i] = oa_retain(fitted(ctx, dx[i], &node->inputs[i]));
    if (ctx->detect_anomaly) oa_expect_no_nan(ctx, "gradient", dx[i]);
  }
  oa_leave(ctx, enclosing);
}

// Once more if memory ran out, some could be reclaimed, and the rule wrote to nothing but its own results.
static void run_rule_with_retry(oa_context *ctx, const oa_walk *walk, oa_node *node, oa_matrix **dx) {
  uint64_t writes = ctx->write_count;
  run_rule(ctx, walk, node, dx);
  if (ctx->status != OA_OUT_OF_MEMORY || ctx->write_count != writes) return;
  for (int i = 0; i < node->input_count; i++) {
    oa_release(ctx, dx[i]);
    dx[i] = NULL;
  }
  oa_clear_error(ctx);
  const oa_pass_host *host = &walk->options.host;
  if (host->reclaim && host->reclaim(host->data)) {
    run_rule(ctx, walk, node, dx);
  } else {
    ctx->status = OA_OUT_OF_MEMORY;
  }
}

// Sends a retained gradient, or NULL, along an edge. Returns `ready`, with its node in front if that waited only for
// this.
static oa_node *deliver(oa_context *ctx, const oa_walk *walk, const oa_edge *edge, oa_matrix *gradient,
                        oa_node *ready) {
  if (gradient) accumulate(ctx, walk, edge, gradient);
  if (!edge->node || !oa_runs(walk, edge->node) || --edge->node->waiting > 0) return ready;
  edge->node->next = ready;
  return edge->node;
}

// Runs the first of the nodes that are ready, and returns those that are ready then.
static oa_node *step(oa_context *ctx, const oa_walk *walk, oa_node *node) {
  oa_frame enclosing = ctx->frame;
  oa_node *ready = node->next;
  oa_matrix *few[4] = {NULL}; // spares nearly every node an allocation
  oa_matrix **dx =
      node->input_count <= OA_COUNT(few) ? few : oa_scratch(ctx, (size_t)node->input_count, sizeof(oa_matrix *));
  if (!dx) return NULL;
  for (oa_request *request = node->request; request && request->walk == walk; request = request->next)
    request->sum = oa_retain(node->gradients[request->edge.output]);
  run_rule_with_retry(ctx, walk, node, dx);
  if (!walk->options.retains_graph) {
    node->used = true;
    oa_node_drop_saved(ctx, node);
  }
  oa_node_drop_gradients(ctx, node);
  for (int i = 0; i < node->input_count; i++) ready = deliver(ctx, walk, &node->inputs[i], dx[i], ready);
  oa_leave(ctx, enclosing);
  return ready;
}

// Runs the planned pass, given a gradient or NULL for each result.
static void run(oa_context *ctx, const oa_walk *walk, oa_matrix *const *gradients) {
  oa_frame enclosing = ctx->frame;
  ctx->frame.tracking = walk->options.builds_graph;
  oa_node *ready = NULL;
  for (int i = 0; i < walk->result_count && !oa_failed(ctx); i++) {
    const oa_edge *edge = &walk->results[i];
    if (!oa_needs_edge(walk, edge)) continue;
    oa_matrix *gradient = walk->options.builds_graph ? gradients[i] : oa_alias(ctx, gradients[i]);
    ready = deliver(ctx, walk, edge, oa_retain(fitted(ctx, gradient, edge)), ready);
  }
  while (ready && !oa_failed(ctx)) ready = step(ctx, walk, ready);
  oa_leave(ctx, enclosing);
}

// The gradient that a pass starts with, or NULL after an error. `name` is what the caller knows the output as.
static oa_matrix *first_gradient(oa_context *ctx, const char *name, oa_matrix *output, oa_matrix *given) {
  bool fits = given ? oa_expect_shape(ctx, "gradient", given, output->shape) &&
                          oa_check_device(ctx, given, oa_device_of(output))
                    : OA_CHECK(ctx, oa_elements(output) == 1,
                               "%s must have 1 element, got shape %s; sum it, or give the option gradient", name,
                               OA_TEXT(output->shape));
  if (!fits || !OA_CHECK(ctx, output->node,
                         "%s needs no gradient: nothing it depends on has requiresGrad(true), or it was computed "
                         "inside oa.noGrad",
                         name)) {
    return NULL;
  }
  ctx->frame.device = oa_device_of(output);
  return given ? given : oa_fill(ctx, oa_new_like(ctx, output), oa_integer(1));
}

void oa_add_gradients(oa_context *ctx, oa_matrix *output, oa_pass_options options) {
  oa_matrix *gradient =
      first_gradient(ctx, "the loss", output, options.gradients.count ? options.gradients.items[0] : NULL);
  if (!gradient) return;
  oa_edge result = oa_edge_of(output);
  oa_walk walk = {.results = &result, .result_count = 1, .options = options};
  oa_begin_walk(ctx, &walk);
  run(ctx, &walk, &gradient);
  oa_end_walk(ctx, &walk);
}

// What a script gets is dense and shares its elements with nothing, as a leaf's gradient does.
static oa_matrix *answer(oa_context *ctx, const oa_request *request, bool repeated) {
  oa_matrix *sum = request->sum;
  if (!sum) return oa_zeros(ctx, request->edge.dtype, request->edge.shape);
  return repeated || !is_exclusive(sum) || !oa_is_dense(sum) ? oa_copy(ctx, sum)
                                                             : oa_attached(ctx, sum, sum->node, sum->node_output);
}

void oa_find_gradients(oa_context *ctx, oa_matrices outputs, oa_matrices inputs, oa_pass_options options,
                       oa_matrix **gradients) {
  oa_matrix **firsts = oa_scratch(ctx, (size_t)outputs.count, sizeof(oa_matrix *));
  oa_edge *results = oa_scratch(ctx, (size_t)outputs.count, sizeof *results);
  oa_request *requests = oa_scratch(ctx, (size_t)inputs.count, sizeof *requests);
  oa_device **devices = oa_scratch(ctx, (size_t)inputs.count, sizeof(oa_device *));
  for (int i = 0; i < outputs.count && !oa_failed(ctx); i++) {
    firsts[i] = first_gradient(ctx, outputs.count == 1 ? "the output" : "an output", outputs.items[i],
                               options.gradients.count ? options.gradients.items[i] : NULL);
    results[i] = oa_edge_of(outputs.items[i]);
  }
  if (oa_failed(ctx)) return;
  oa_walk walk = {results, outputs.count, requests, inputs.count, .floor = UINT64_MAX, .options = options};
  for (int i = 0; i < inputs.count; i++) {
    const oa_matrix *input = inputs.items[i];
    oa_note_dependence(ctx, input);
    if (!OA_CHECK(ctx, input->node, "inputs[%d] needs no gradient; call requiresGrad(true) on it before it is used",
                  i + 1)) {
      return;
    }
    requests[i].edge = oa_edge_of(input);
    devices[i] = oa_device_of(input);
    if (input->node->serial < walk.floor) walk.floor = input->node->serial; // nothing older depends on an input
  }
  oa_begin_walk(ctx, &walk);
  for (int i = 0; i < inputs.count; i++) {
    if (options.allows_unused || oa_request_for(&walk, &requests[i].edge)->reached) continue;
    oa_fail(ctx, "the output does not depend on inputs[%d], of shape %s; the option allowUnused gives it zeros", i + 1,
            OA_TEXT(requests[i].edge.shape));
  }
  run(ctx, &walk, firsts);
  ctx->frame.tracking = options.builds_graph;
  for (int i = 0; i < inputs.count; i++) {
    const oa_request *request = oa_request_for(&walk, &requests[i].edge);
    ctx->frame.device = devices[i];
    gradients[i] = answer(ctx, request, request != &requests[i]);
  }
  oa_end_walk(ctx, &walk);
  for (int i = 0; i < inputs.count; i++) oa_release(ctx, requests[i].sum);
}

oa_matrix *oa_stand_in(oa_context *ctx, const oa_backward *pass, int input) {
  const oa_edge *edge = &pass->node->inputs[input];
  if (edge->shape.rank == 0) return NULL;
  oa_matrix *zeros = oa_alias_broadcast(ctx, oa_zeros(ctx, edge->dtype, OA_SHAPE(1)), edge->shape);
  return oa_attached(ctx, zeros, edge->node, edge->output);
}

void oa_differentiate(oa_context *ctx, const oa_backward *pass, oa_matrices results) {
  oa_edge *edges = oa_scratch(ctx, (size_t)results.count, sizeof *edges);
  oa_request *requests = oa_scratch(ctx, (size_t)pass->input_count, sizeof *requests);
  if (oa_failed(ctx)) return;
  for (int i = 0; i < results.count; i++) {
    if (results.items[i] && pass->dy[i]) edges[i] = oa_edge_of(results.items[i]);
  }
  for (int i = 0; i < pass->input_count; i++) requests[i].edge = pass->inputs[i];
  oa_pass_options options = {
      .builds_graph = pass->builds_graph, .retains_graph = pass->builds_graph, .host = pass->walk->options.host};
  oa_walk walk = {edges, results.count, requests, pass->input_count, pass->newest_node, true, .options = options};
  oa_begin_walk(ctx, &walk);
  run(ctx, &walk, pass->dy);
  oa_end_walk(ctx, &walk);
  for (int i = 0; i < pass->input_count; i++) { // a matrix that is several inputs gets its whole gradient at one
    oa_matrix *sum = requests[i].sum;
    pass->dx[i] = sum ? oa_attached(ctx, sum, sum->node, sum->node_output) : NULL;
    oa_release(ctx, sum);
  }
}
