// The plan of one backward pass: which nodes run, how many gradients each waits for, and where the answers go.
#ifndef OA_WALK_H
#define OA_WALK_H

#include "core/ops/backward.h"

// An edge whose gradient the caller wants.
struct oa_request {
  oa_edge edge;
  oa_matrix *sum; // of what has arrived
  bool reached;   // whether the results depend on it
  const oa_walk *walk;
  oa_request *next; // on the same node: first this pass's, then those of the passes around it
};

struct oa_walk {
  const oa_edge *results; // where the pass begins
  int result_count;
  oa_request *requests; // NULL to add to the gradient of every leaf instead
  int request_count;
  uint64_t floor; // nodes up to this serial number do not run
  bool nested;    // part of a rule, whose own pass answers for what lies below the floor
  oa_pass_options options;
  oa_node *first, *last; // the claimed nodes, linked by `next_visited`
};

// Claims the nodes behind the results and checks those that will run. `oa_end_walk` must follow, also after an error.
void oa_begin_walk(oa_context *ctx, oa_walk *walk);
// Leaves the sums of the requests to the caller.
void oa_end_walk(oa_context *ctx, oa_walk *walk);

// That the node's rule can still run.
bool oa_check_node(oa_context *ctx, const oa_node *node);

static inline bool oa_runs(const oa_walk *walk, const oa_node *node) { return node->walk == walk && node->runs; }

// Of several requests for one edge, this is the one that gathers the sum.
static inline oa_request *oa_request_for(const oa_walk *walk, const oa_edge *edge) {
  for (oa_request *request = edge->node->request; request && request->walk == walk; request = request->next) {
    if (request->edge.output == edge->output) return request;
  }
  return NULL;
}

static inline bool oa_needs_edge(const oa_walk *walk, const oa_edge *edge) {
  return edge->node && (!walk->requests || oa_runs(walk, edge->node) || oa_request_for(walk, edge));
}

#endif
