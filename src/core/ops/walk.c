// Plans a backward pass. Nothing here recurses: the nodes carry the work lists.
#include "core/ops/walk.h"

#include "core/observer.h"

// A graph that is older than the observer will be another one next time.
static void note_age(oa_context *ctx, const oa_node *node) {
  if (ctx->observer && node->observed != ctx->observer->serial) oa_forbid_repeat(ctx);
}

bool oa_check_node(oa_context *ctx, const oa_node *node) {
  if (node->spent) {
    node->rule(ctx, NULL);
    return false;
  }
  note_age(ctx, node);
  if (!OA_CHECK(ctx, !node->final, "%s has no second derivative, so its gradient cannot be differentiated", node->op) ||
      !OA_CHECK(ctx, !node->used,
                "the graph behind %s was already used by a backward pass; run the forward pass again, detach what is "
                "carried over, or give the earlier pass retainGraph = true",
                node->op)) {
    return false;
  }
  for (int i = 0; i < node->saved_count; i++) {
    const oa_matrix *saved = node->saved[i];
    if (saved && oa_version_of(saved->storage) != node->saved_facts[i].version) {
      oa_fail(ctx, "a matrix of shape %s that %s saved for its gradient was overwritten", OA_TEXT(saved->shape),
              node->op);
      return false;
    }
  }
  return true;
}

// Claims the nodes at the end of these edges, and counts the edges. Leaves need neither.
static void follow(oa_context *ctx, oa_walk *walk, const oa_edge *edges, int count) {
  for (int i = 0; i < count; i++) {
    oa_node *node = edges[i].node;
    if (!node || !node->rule) continue;
    if (walk->requests && !walk->nested) {
      if (node->spent) node->rule(ctx, NULL); // there is no telling what it depends on
      note_age(ctx, node);
    }
    if (node->serial <= walk->floor || (node->spent && walk->floor > 0)) continue;
    if (node->walk != walk) {
      // A custom op's rule may start a pass of its own, which must leave the nodes of the enclosing one alone.
      if (!OA_CHECK(ctx, !node->walk, "the graph behind %s is in use by the backward pass that is already running",
                    node->op)) {
        return;
      }
      node->walk = walk;
      node->runs = true;
      node->next_visited = NULL;
      walk->last = *(walk->last ? &walk->last->next_visited : &walk->first) = node;
    }
    node->waiting++;
  }
}

// Takes back what `follow` counted. Returns `ready` with the nodes in front that have no edge left.
static oa_node *uncount(const oa_walk *walk, const oa_edge *edges, int count, oa_node *ready) {
  for (int i = 0; i < count; i++) {
    oa_node *node = edges[i].node;
    if (!node || node->walk != walk || --node->waiting > 0) continue;
    node->next = ready;
    ready = node;
  }
  return ready;
}

// Counts the edges that lead to a request, and says whether there is one.
static bool count_needed(const oa_walk *walk, const oa_edge *edges, int count) {
  bool some = false;
  for (int i = 0; i < count; i++) {
    if (!oa_needs_edge(walk, &edges[i])) continue;
    oa_request *request = oa_request_for(walk, &edges[i]);
    if (request) request->reached = true;
    if (oa_runs(walk, edges[i].node)) edges[i].node->waiting++;
    some = true;
  }
  return some;
}

// A node runs if one of its inputs is requested or runs. So the nodes are first sorted, each behind its inputs.
static void prune(const oa_walk *walk) {
  oa_node *sorted = NULL;
  for (oa_node *ready = uncount(walk, walk->results, walk->result_count, NULL); ready;) {
    oa_node *node = ready;
    ready = uncount(walk, node->inputs, node->input_count, node->next);
    node->next = sorted;
    sorted = node;
  }
  for (oa_node *node = sorted; node; node = node->next)
    node->runs = count_needed(walk, node->inputs, node->input_count) || node->hides_inputs;
  count_needed(walk, walk->results, walk->result_count);
}

static void enter_request(const oa_walk *walk, oa_request *request) {
  request->walk = walk;
  request->next = request->edge.node->request;
  request->edge.node->request = request;
  request->edge.node->references++;
}

// A custom op's rule may release any matrix, so the walk holds the nodes at both of its ends.
void oa_begin_walk(oa_context *ctx, oa_walk *walk) {
  for (int i = 0; i < walk->result_count; i++) {
    if (walk->results[i].node) walk->results[i].node->references++;
  }
  for (int i = 0; i < walk->request_count; i++) {
    if (walk->requests[i].edge.node) enter_request(walk, &walk->requests[i]);
  }
  follow(ctx, walk, walk->results, walk->result_count);
  for (oa_node *node = walk->first; node && !oa_failed(ctx); node = node->next_visited) {
    if (!walk->requests) {
      oa_check_node(ctx, node);
    } else if (node->hides_inputs && !walk->nested) {
      oa_fail(ctx,
              "%s used a matrix that needs a gradient and is no argument of it, which only m:backward allows; see "
              "oa.recompute",
              node->op);
    }
    follow(ctx, walk, node->inputs, node->input_count);
  }
  if (!walk->requests || oa_failed(ctx)) return;
  prune(walk);
  for (oa_node *node = walk->first; node && !oa_failed(ctx); node = node->next_visited) {
    if (node->runs) oa_check_node(ctx, node);
  }
}

void oa_end_walk(oa_context *ctx, oa_walk *walk) {
  for (oa_node *node = walk->first; node; node = node->next_visited) {
    node->walk = NULL;
    node->waiting = 0;
    oa_node_drop_gradients(ctx, node);
  }
  for (int i = walk->request_count - 1; i >= 0; i--) {
    oa_node *node = walk->requests[i].edge.node;
    if (!node) continue;
    node->request = walk->requests[i].next;
    oa_node_release(ctx, node);
  }
  for (int i = 0; i < walk->result_count; i++) {
    if (walk->results[i].node) oa_node_release(ctx, walk->results[i].node);
  }
}

// Makes a request of each edge that leaves the claimed nodes and has none yet.
static void request_exits(oa_walk *walk, const oa_edge *edges, int count) {
  for (int i = 0; i < count; i++) {
    oa_node *node = edges[i].node;
    if (!node || node->walk == walk || oa_request_for(walk, &edges[i])) continue;
    oa_request *request = &walk->requests[walk->request_count++];
    request->edge = edges[i];
    enter_request(walk, request);
  }
}

oa_sources oa_find_sources(oa_context *ctx, oa_matrices ends, uint64_t floor) {
  oa_sources sources = {0};
  oa_edge *edges = oa_scratch(ctx, (size_t)ends.count, sizeof *edges);
  if (!edges) return sources;
  for (int i = 0; i < ends.count; i++) edges[i] = oa_edge_of(ends.items[i]);
  oa_walk walk = {.floor = floor};
  size_t most = (size_t)ends.count;
  follow(ctx, &walk, edges, ends.count);
  for (const oa_node *node = walk.first; node; node = node->next_visited) {
    follow(ctx, &walk, node->inputs, node->input_count);
    most += (size_t)node->input_count;
    sources.hides_inputs |= node->hides_inputs;
    for (int i = 0; i < node->saved_count; i++) sources.writes += (uint32_t)node->saved_facts[i].version;
  }
  walk.requests = oa_scratch(ctx, most, sizeof *walk.requests);
  if (walk.requests) {
    request_exits(&walk, edges, ends.count);
    for (const oa_node *node = walk.first; node; node = node->next_visited)
      request_exits(&walk, node->inputs, node->input_count);
  }
  sources.edges = oa_scratch(ctx, (size_t)walk.request_count, sizeof *sources.edges);
  for (; sources.edges && sources.count < walk.request_count; sources.count++)
    sources.edges[sources.count] = walk.requests[sources.count].edge;
  oa_end_walk(ctx, &walk);
  return sources;
}
