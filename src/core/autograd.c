#include "core/autograd.h"

#include <stdalign.h>

#include "core/device.h"
#include "core/observer.h"

static void *take(char **cursor, size_t bytes) {
  *cursor += bytes;
  return *cursor - bytes;
}

// One block holds the node and its arrays, all of whose items are multiples of 8 bytes.
static oa_node *new_node(oa_context *ctx, int inputs, int outputs, int saved, size_t params_size) {
  size_t bytes = sizeof(oa_node) + (size_t)inputs * sizeof(oa_edge) + (size_t)saved * sizeof(oa_saved_facts) +
                 (size_t)(outputs + saved) * sizeof(oa_matrix *) + params_size;
  oa_node *node = oa_take_memory(ctx, bytes, alignof(oa_node));
  if (!node) return NULL;
  memset(node, 0, bytes);
  char *cursor = (char *)(node + 1);
  node->inputs = take(&cursor, (size_t)inputs * sizeof(oa_edge));
  node->saved_facts = take(&cursor, (size_t)saved * sizeof(oa_saved_facts));
  node->gradients = take(&cursor, (size_t)outputs * sizeof(oa_matrix *));
  node->saved = take(&cursor, (size_t)saved * sizeof(oa_matrix *));
  node->params = cursor;
  node->bytes = bytes;
  node->op = ctx->frame.op;
  node->serial = ++ctx->node_count;
  node->observed = ctx->observer ? ctx->observer->serial : 0;
  node->input_count = inputs;
  node->output_count = outputs;
  node->saved_count = saved;
  ctx->live_objects++;
  return node;
}

void oa_attach(oa_matrix *m, oa_node *node, int output) {
  m->node = node;
  m->node_output = output;
  node->references++;
}

static void watch_input(oa_watch *watch, const oa_matrix *m) {
  if (!m || !m->node) return;
  for (int i = 0; i < watch->argument_count; i++) {
    if (watch->arguments[i].node == m->node && watch->arguments[i].output == m->node_output) return;
  }
  watch->met = true;
  watch->shape = m->shape;
}

bool oa_needs_tracking(const oa_context *ctx, oa_matrices inputs) {
  if (!ctx->frame.tracking) {
    for (int i = 0; ctx->frame.watch && i < inputs.count; i++) watch_input(ctx->frame.watch, inputs.items[i]);
    return false;
  }
  for (int i = 0; i < inputs.count; i++) {
    if (inputs.items[i] && inputs.items[i]->node) return true;
  }
  return false;
}

oa_matrix *oa_track(oa_context *ctx, oa_gradient_rule *rule, oa_matrices outputs, oa_matrices inputs, oa_matrices saved,
                    oa_params params) {
  if (oa_failed(ctx)) return NULL;
  if (!oa_needs_tracking(ctx, inputs) || !oa_is_float(outputs.items[0]->dtype)) return outputs.items[0];
  oa_node *node = new_node(ctx, inputs.count, outputs.count, saved.count, params.size);
  if (!node) return NULL;
  node->rule = rule;
  if (params.size > 0) memcpy(node->params, params.data, params.size);
  for (int i = 0; i < inputs.count; i++) {
    const oa_matrix *input = inputs.items[i];
    if (!input) continue;
    node->inputs[i] = oa_edge_of(input);
    if (!input->node) continue;
    input->node->references++;
    int64_t keeper = input->node->keeper;
    if (keeper && keeper != node->keeper) node->keeper = node->keeper ? OA_KEEPERS_DIFFER : keeper;
  }
  for (int i = 0; i < saved.count; i++) {
    node->saved[i] = oa_retain(oa_alias(ctx, saved.items[i]));
    if (!node->saved[i]) continue;
    node->saved_facts[i].version = oa_version_of(node->saved[i]->storage);
    OA_OBSERVE(ctx, saved, ctx, node->saved[i]);
  }
  oa_attach(oa_note_copy(outputs.items[0], inputs.items[0]), node, 0);
  for (int i = 1; i < outputs.count; i++) {
    if (outputs.items[i]) oa_attach(oa_note_copy(outputs.items[i], inputs.items[0]), node, i);
  }
  return oa_failed(ctx) ? NULL : outputs.items[0];
}

static bool is_input(const oa_node *node, const oa_matrix *m) {
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i].node == m->node) return true;
  }
  return false;
}

oa_matrix *oa_track_differentiable(oa_context *ctx, oa_gradient_rule *rule, oa_matrices outputs, oa_matrices inputs,
                                   oa_matrices saved, oa_params params) {
  uint64_t newest = ctx->node_count;
  oa_matrix *first = oa_track(ctx, rule, outputs, inputs, saved, params);
  if (!first || ctx->node_count == newest) return first;
  oa_node *node = first->node;
  node->differentiable = true;
  for (int i = 0; i < saved.count; i++) {
    const oa_matrix *m = saved.items[i];
    if (!m || !m->node) continue;
    // Only an edge keeps another node alive. Without one, refusing is better than taking the matrix for a constant.
    if (m->node != node && !is_input(node, m)) node->differentiable = false;
    node->saved_facts[i].node = m->node;
    node->saved_facts[i].output = m->node_output;
  }
  return first;
}

oa_node *oa_new_spent_graph(oa_context *ctx, oa_gradient_rule *refusal) {
  oa_node *node = new_node(ctx, 0, 1, 0, 0);
  if (!node) return NULL;
  node->rule = refusal;
  node->op = "backward";
  node->references = 1;
  node->spent = true;
  return node;
}

void oa_require_gradient(oa_context *ctx, oa_matrix *m, bool required) {
  if (required == (m->node != NULL)) return;
  OA_OBSERVE(ctx, changes_need, ctx, m);
  if (oa_failed(ctx)) return;
  if (!oa_is_newer_than_observer(ctx, m)) oa_outdate_pins_of(ctx, m);
  if (!required) {
    oa_node_release(ctx, m->node);
    m->node = NULL;
    return;
  }
  if (!OA_CHECK(ctx, oa_is_float(m->dtype), "a matrix of dtype %s cannot have a gradient", oa_dtype_name(m->dtype))) {
    return;
  }
  oa_node *leaf = new_node(ctx, 0, 1, 0, 0);
  if (leaf) oa_attach(m, leaf, 0);
  m->storage->derived = false;
}

static bool is_leaf(const oa_matrix *m) { return m->node && !m->node->rule; }

oa_matrix *oa_gradient_of(const oa_matrix *m) {
  oa_context *ctx = oa_device_of(m)->ctx;
  oa_note_dependence(ctx, m);
  if (!is_leaf(m)) return NULL;
  oa_note_gradient(ctx, m->node, false);
  return m->node->gradients[0];
}

void oa_drop_gradient(oa_context *ctx, oa_matrix *m) {
  oa_note_dependence(ctx, m);
  if (!is_leaf(m)) return;
  oa_note_gradient(ctx, m->node, true);
  if (oa_failed(ctx)) return;
  oa_release(ctx, m->node->gradients[0]);
  m->node->gradients[0] = NULL;
}

void oa_node_drop_saved(oa_context *ctx, oa_node *node) {
  for (int i = 0; i < node->saved_count; i++) oa_release(ctx, node->saved[i]);
  node->saved_count = 0;
  if (node->finalize) node->finalize(node->params);
  node->finalize = NULL;
}

void oa_node_drop_gradients(oa_context *ctx, oa_node *node) {
  for (int i = 0; i < node->output_count; i++) {
    oa_release(ctx, node->gradients[i]);
    node->gradients[i] = NULL;
  }
}

void oa_node_release(oa_context *ctx, oa_node *node) {
  if (--node->references > 0) return;
  node->next = NULL;
  while (node) {
    oa_node *next = node->next;
    for (int i = 0; i < node->input_count; i++) {
      oa_node *input = node->inputs[i].node;
      if (!input || --input->references > 0) continue;
      input->next = next;
      next = input;
    }
    oa_node_drop_saved(ctx, node);
    oa_node_drop_gradients(ctx, node);
    oa_return_memory(ctx, node, node->bytes);
    ctx->live_objects--;
    node = next;
  }
}

bool oa_expect_unstretched(oa_context *ctx, const oa_matrix *m) {
  for (int axis = 0; axis < m->shape.rank; axis++) {
    if (m->stride[axis] != 0 || m->shape.size[axis] <= 1 || oa_elements(m) == 0) continue;
    oa_fail(ctx, "axis %d of the target %s is stretched, so its elements share storage; write into a copy", axis,
            OA_TEXT(m->shape));
    return false;
  }
  return true;
}

bool oa_begin_write(oa_context *ctx, oa_matrix *target, oa_matrices sources) {
  if (oa_failed(ctx)) return false;
  if (oa_needs_tracking(ctx, OA_LIST(target)) || oa_needs_tracking(ctx, sources)) {
    oa_fail(ctx, "an operand needs a gradient, which a write in place would not carry; call it inside oa.noGrad, or "
                 "use an op that returns a new matrix");
    return false;
  }
  if (!oa_expect_unstretched(ctx, target)) return false;
  if (ctx->detect_anomaly) {
    oa_matrix *mark = oa_alias(ctx, target);
    if (!mark) return false;
    mark->written = true;
  }
  if (oa_elements(target) > 0) oa_count_write(target->storage);
  ctx->write_count++;
  ctx->frame.writing = true;
  return true;
}
