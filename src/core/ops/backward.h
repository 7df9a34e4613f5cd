// The backward pass, which walks the graph of core/autograd.h.
#ifndef OA_BACKWARD_H
#define OA_BACKWARD_H

#include "core/ops/ops.h"

// What a host may do for a pass. Either function may be NULL.
typedef struct {
  bool (*reclaim)(void *data); // releases the matrices that the host no longer needs, and says whether it could
  void (*keep)(void *data, oa_node *node); // told of each tracked gradient that has a keeper
  void *data;
} oa_pass_host;

typedef struct {
  oa_matrices gradients; // one for each output, in its shape; or none, which stands for 1 in outputs of one element
  bool allows_unused;    // an input that no output depends on gets zeros
  bool builds_graph;     // the pass is itself tracked; never when it adds to leaves
  bool retains_graph;    // nodes keep what they saved, for another pass
  oa_pass_host host;
} oa_pass_options;

// Adds to the gradient of every leaf that `output` depends on.
void oa_add_gradients(oa_context *ctx, oa_matrix *output, oa_pass_options options);
// Stores a new dense gradient for each input, and leaves those of leaves alone. Only the rules between the outputs and
// the inputs run.
void oa_find_gradients(oa_context *ctx, oa_matrices outputs, oa_matrices inputs, oa_pass_options options,
                       oa_matrix **gradients);

// What the part of a graph that is newer than a serial number hangs on.
typedef struct {
  oa_edge *edges; // each once: those that lead out of it, and those to its own leaves
  int count;
  uint64_t writes;   // to the matrices that its nodes saved, from when those were made
  bool hides_inputs; // as one of its nodes does
} oa_sources;

// For the part behind `ends` and above `floor`.
oa_sources oa_find_sources(oa_context *ctx, oa_matrices ends, uint64_t floor);

// A view of `m` whose gradient goes to that output of the node, if there is one.
oa_matrix *oa_attached(oa_context *ctx, const oa_matrix *m, oa_node *node, int output);

static inline void oa_run_backward(oa_context *ctx, oa_matrix *loss) {
  oa_add_gradients(ctx, loss, (oa_pass_options){0});
}

#endif
