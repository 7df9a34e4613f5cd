// The backward pass, which walks the graph of core/autograd.h.
#ifndef OA_BACKWARD_H
#define OA_BACKWARD_H

#include "core/ops/ops.h"

// `reclaim` releases the matrices that the host no longer needs, and says whether it could.
typedef struct {
  bool (*reclaim)(void *host);
  void *host;
} oa_reclaimer;

typedef struct {
  oa_matrix *gradient; // of the output, in its shape; NULL stands for 1, if that has one element
  bool builds_graph;   // the pass is itself tracked; never when it adds to leaves
  bool retains_graph;  // nodes keep what they saved, for another pass
  oa_reclaimer reclaimer;
} oa_pass_options;

// Adds to the gradient of every leaf that `output` depends on.
void oa_add_gradients(oa_context *ctx, oa_matrix *output, oa_pass_options options);
// Stores a new dense gradient for each input, and leaves those of leaves alone. Only the rules between the output and
// the inputs run.
void oa_find_gradients(oa_context *ctx, oa_matrix *output, oa_matrices inputs, oa_pass_options options,
                       oa_matrix **gradients);

static inline void oa_run_backward(oa_context *ctx, oa_matrix *loss) {
  oa_add_gradients(ctx, loss, (oa_pass_options){0});
}

#endif
