// The graph in which autograd tracks ops. Walking it takes ops, so that is in core/ops/backward.c.
#ifndef OA_AUTOGRAD_H
#define OA_AUTOGRAD_H

#include "core/kernels/kernels.h"

// Where the gradient of one input goes.
typedef struct {
  oa_node *node; // NULL if the input needs no gradient
  int output;
  oa_dtype dtype;
  oa_shape shape;
} oa_edge;

// What a gradient rule works on. Nothing is tracked while it runs.
typedef struct {
  oa_matrix *const *dy; // per output; of several, those that the loss does not depend on are NULL
  oa_matrix **dx;       // per input, for the rule to fill in; it is then summed over broadcast axes and cast
  oa_matrix *const *saved;
  const oa_edge *inputs;
  int input_count, output_count;
  const void *params;
} oa_backward;

typedef void oa_gradient_rule(oa_context *ctx, const oa_backward *pass);

// The sum of the gradients that an input has received so far, if the rule may add into it, and else NULL. A rule that
// touches a small part of a large input does that as its last act and leaves `dx` NULL, so that it costs only that
// part.
oa_matrix *oa_gradient_so_far(oa_context *ctx, const oa_backward *pass, int input);

static inline bool oa_wanted(const oa_backward *pass, int input) { return pass->inputs[input].node != NULL; }

struct oa_node {
  oa_gradient_rule *rule; // NULL for a leaf
  const char *op;
  size_t bytes; // of the block that holds the node and its arrays
  int references;
  int input_count, output_count, saved_count;
  oa_edge *inputs;
  oa_matrix **gradients; // per output: what has arrived so far; a leaf keeps its own here
  oa_matrix **saved;     // aliases, as a node that held its own result would never be freed
  uint64_t *saved_versions;
  void *params;
  void (*finalize)(void *params); // optional: releases what `params` refers to, along with what was saved
  bool used;                      // a backward pass has run the rule and dropped what it saved
  bool spent;                     // stands for a graph that is not there; its rule only reports that
  uint64_t observed;   // the serial number of the last observer that saw it made or, if a leaf, met its gradient
  int64_t keeper;      // the host's name for what this graph needs of it: 0 for nothing, or OA_KEEPERS_DIFFER
  const oa_node *root; // during a backward pass: where that pass began
  int64_t waiting;     // during a backward pass: edges whose gradient has yet to arrive
  oa_node *next, *next_visited; // work lists, so that no traversal recurses or allocates
};

// A node takes the keeper of its inputs. If they have several, the host has to name one for all.
enum { OA_KEEPERS_DIFFER = -1 };

// A custom op's forward pass tracks nothing. This notes whether it uses a matrix that needs a gradient and is not one
// of its arguments, which only the op's own rule could give that gradient.
struct oa_watch {
  bool met;
  oa_shape shape; // of such a matrix
  int argument_count;
  oa_edge arguments[];
};

// Whether an op on these inputs has to be tracked.
bool oa_needs_tracking(const oa_context *ctx, oa_matrices inputs);
// Makes the outputs, which must be new matrices, depend on the inputs, if `oa_needs_tracking`. Copies `params`.
// Returns the first output, or NULL after an error.
oa_matrix *oa_track(oa_context *ctx, oa_gradient_rule *rule, oa_matrices outputs, oa_matrices inputs, oa_matrices saved,
                    oa_params params);

void oa_attach(oa_matrix *m, oa_node *node, int output);
// Stands for a graph that was not kept. A backward pass that meets it calls `refusal`, without a pass, which must fail.
// The caller holds its only reference.
oa_node *oa_new_spent_graph(oa_context *ctx, oa_gradient_rule *refusal);

// Makes `m` a leaf, or cuts it off the graph.
void oa_require_gradient(oa_context *ctx, oa_matrix *m, bool required);
// The gradient that a leaf has gathered, or NULL.
oa_matrix *oa_gradient_of(const oa_matrix *m);
void oa_drop_gradient(oa_context *ctx, oa_matrix *m);

void oa_node_drop_saved(oa_context *ctx, oa_node *node);
void oa_node_release(oa_context *ctx, oa_node *node);

// That no two elements of `m` share storage.
bool oa_expect_unstretched(oa_context *ctx, const oa_matrix *m);
// Must precede every write into an existing matrix: refuses what would make a gradient wrong, or a stretched target.
bool oa_begin_write(oa_context *ctx, oa_matrix *target, oa_matrices sources);

#endif
