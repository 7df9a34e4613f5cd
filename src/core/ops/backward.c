// The backward pass: runs each node's rule once all gradients of its results have arrived.
#include "core/observer.h"
#include "core/ops/ops.h"

static bool check_node(oa_context *ctx, const oa_node *node) {
  if (node->spent) {
    node->rule(ctx, NULL);
    return false;
  }
  // A graph that is older than the observer will be another one next time.
  if (ctx->observer && node->observed != ctx->observer->serial) oa_forbid_repeat(ctx);
  if (!OA_CHECK(ctx, !node->used,
                "the graph behind %s was already used by a backward pass; run the forward pass again, or "
                "detach what is carried over",
                node->op)) {
    return false;
  }
  for (int i = 0; i < node->saved_count; i++) {
    const oa_matrix *saved = node->saved[i];
    if (saved && oa_version_of(saved->storage) != node->saved_versions[i]) {
      oa_fail(ctx, "a matrix of shape %s that %s saved for its gradient was overwritten", OA_TEXT(saved->shape),
              node->op);
      return false;
    }
  }
  return true;
}

// A custom op's rule may start a pass of its own, which must leave the nodes of the enclosing one alone.
static bool claim(oa_context *ctx, oa_node *node, const oa_node *root) {
  if (!OA_CHECK(ctx, !node->root, "the graph behind %s is in use by the backward pass that is already running",
                node->op)) {
    return false;
  }
  node->root = root;
  node->next_visited = NULL;
  return true;
}

// Lists the nodes behind the claimed `root` in `next_visited` and counts their incoming edges. Leaves need neither.
static void survey(oa_context *ctx, oa_node *root) {
  oa_node *last = root;
  for (oa_node *node = root; node && check_node(ctx, node); node = node->next_visited) {
    for (int i = 0; i < node->input_count; i++) {
      oa_node *input = node->inputs[i].node;
      if (!input || !input->rule) continue;
      if (input->root != root) {
        if (!claim(ctx, input, root)) return;
        last = last->next_visited = input;
      }
      input->waiting++;
    }
  }
}

// Whether nobody else can see the elements, so that adding into them is safe.
static bool is_exclusive(const oa_matrix *m) {
  bool exclusive = m->references == 1 && m->storage->references == 1 && !m->storage->give_back;
  for (int axis = 0; axis < m->shape.rank; axis++)
    exclusive = exclusive && (m->stride[axis] != 0 || m->shape.size[axis] == 1);
  return exclusive;
}

// Takes over the caller's reference to `gradient`. A leaf's sum is dense, its own, and stays where it is.
static void accumulate(oa_context *ctx, const oa_edge *edge, oa_matrix *gradient) {
  oa_frame enclosing = ctx->frame;
  ctx->frame.device = oa_device_of(gradient);
  if (!edge->node->rule) oa_note_gradient(ctx, edge->node, false);
  oa_matrix **slot = &edge->node->gradients[edge->output], *sum = gradient;
  bool leaf = !edge->node->rule;
  if (*slot) {
    sum = leaf || is_exclusive(*slot) ? *slot : is_exclusive(gradient) ? gradient : oa_new_like(ctx, gradient);
    sum = oa_evaluate_into(ctx, sum, oa_formula_add, oa_of(*slot), oa_of(gradient), oa_nil());
    if (sum) oa_count_write(sum->storage);
  } else if (leaf && !(is_exclusive(gradient) && oa_is_dense(gradient))) {
    sum = oa_copy(ctx, gradient);
  }
  if (oa_retain(sum)) {
    oa_release(ctx, *slot);
    *slot = sum;
  }
  oa_release(ctx, gradient);
  oa_leave(ctx, enclosing);
}

oa_matrix *oa_gradient_so_far(oa_context *ctx, const oa_backward *pass, int input) {
  const oa_edge *edge = &pass->inputs[input];
  bool leaf = !edge->node->rule;
  if (leaf) oa_note_gradient(ctx, edge->node, false);
  oa_matrix *sum = edge->node->gradients[edge->output];
  if (!sum || ctx->detect_anomaly || !(leaf || is_exclusive(sum)) || oa_device_of(sum) != ctx->frame.device)
    return NULL;
  oa_count_write(sum->storage);
  return sum;
}

// In the input's own shape and dtype.
static oa_matrix *fitted(oa_context *ctx, oa_matrix *gradient, const oa_edge *edge) {
  if (!oa_same_shape(&gradient->shape, &edge->shape)) {
    bool stretched = oa_elements(gradient) != oa_shape_product(&edge->shape, 0, edge->shape.rank);
    gradient = (stretched ? oa_sum_to : oa_regroup)(ctx, gradient, edge->shape);
  }
  return oa_as(ctx, gradient, edge->dtype);
}

static void drop_gradients(oa_context *ctx, oa_node *node) {
  for (int i = 0; i < node->output_count; i++) {
    oa_release(ctx, node->gradients[i]);
    node->gradients[i] = NULL;
  }
}

// Leaves a retained gradient, or NULL, in `dx` for each input.
static void run_rule(oa_context *ctx, oa_node *node, oa_matrix **dx) {
  const oa_matrix *arrived = NULL;
  for (int i = 0; i < node->output_count && !arrived; i++) arrived = node->gradients[i];
  if (!arrived || !check_node(ctx, node)) return; // again: a custom op's rule may have written since the survey
  oa_frame enclosing = oa_enter(ctx, node->op);
  ctx->frame.device = oa_device_of(arrived);
  node->rule(ctx, &(oa_backward){node->gradients, dx, node->saved, node->inputs, node->input_count, node->output_count,
                                 node->params});
  for (int i = 0; i < node->input_count; i++) {
    if (oa_failed(ctx) || !node->inputs[i].node) dx[i] = NULL;
    if (!dx[i]) continue;
    ctx->frame.device = oa_device_of(dx[i]);
    dx[i] = oa_retain(fitted(ctx, dx[i], &node->inputs[i]));
    if (ctx->detect_anomaly) oa_expect_no_nan(ctx, "gradient", dx[i]);
  }
  oa_leave(ctx, enclosing);
}

// Once more if memory ran out, some could be reclaimed, and the rule wrote to nothing but its own results.
static void run_rule_with_retry(oa_context *ctx, oa_node *node, oa_matrix **dx, oa_reclaimer reclaimer) {
  uint64_t writes = ctx->write_count;
  run_rule(ctx, node, dx);
  if (ctx->status != OA_OUT_OF_MEMORY || ctx->write_count != writes) return;
  for (int i = 0; i < node->input_count; i++) {
    oa_release(ctx, dx[i]);
    dx[i] = NULL;
  }
  oa_clear_error(ctx);
  if (reclaimer.reclaim && reclaimer.reclaim(reclaimer.host)) {
    run_rule(ctx, node, dx);
  } else {
    ctx->status = OA_OUT_OF_MEMORY;
  }
}

// Returns the list of nodes that are ready, with those added that waited only for this one.
static oa_node *step(oa_context *ctx, oa_node *node, oa_node *ready, oa_reclaimer reclaimer) {
  oa_frame enclosing = ctx->frame;
  oa_matrix **dx = oa_scratch(ctx, (size_t)node->input_count, sizeof(oa_matrix *));
  if (!dx) return NULL;
  run_rule_with_retry(ctx, node, dx, reclaimer);
  node->used = true;
  oa_node_drop_saved(ctx, node);
  drop_gradients(ctx, node);
  for (int i = 0; i < node->input_count; i++) {
    oa_node *input = node->inputs[i].node;
    if (dx[i]) accumulate(ctx, &node->inputs[i], dx[i]);
    if (!input || !input->rule || --input->waiting > 0) continue;
    input->next = ready;
    ready = input;
  }
  oa_leave(ctx, enclosing);
  return ready;
}

void oa_run_backward_reclaiming(oa_context *ctx, oa_matrix *loss, oa_reclaimer reclaimer) {
  oa_node *root = loss->node;
  if (!oa_expect_elements(ctx, "the loss", loss, 1) ||
      !OA_CHECK(ctx, root,
                "the loss needs no gradient: nothing it depends on has requiresGrad(true), or it was computed inside "
                "oa.noGrad")) {
    return;
  }
  if (root->rule && !claim(ctx, root, root)) return;
  ctx->frame.tracking = false;
  ctx->frame.device = oa_device_of(loss);
  root->references++; // a custom op's rule may release the loss
  if (root->rule) survey(ctx, root);
  oa_matrix *one = oa_retain(oa_fill(ctx, oa_new_like(ctx, loss), oa_integer(1)));
  if (one) accumulate(ctx, &(oa_edge){.node = root, .output = loss->node_output}, one);
  if (root->rule) {
    root->next = NULL;
    for (oa_node *ready = root; ready && !oa_failed(ctx);) ready = step(ctx, ready, ready->next, reclaimer);
    for (oa_node *node = root; node; node = node->next_visited) {
      node->root = NULL;
      node->waiting = 0;
      drop_gradients(ctx, node);
    }
  }
  oa_node_release(ctx, root);
}
