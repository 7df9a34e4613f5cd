// The graph in which autograd tracks ops. Walking it takes ops, so that is in core/ops/backward.c.
//
// Higher derivatives come from a backward pass that is itself tracked (createGraph). An op takes part by calling
// `oa_track_differentiable` instead of `oa_track`. That promises that, whenever `pass->builds_graph` is set, its rule
// gets `dx` from `dy` and `saved` by tracked ops alone: no oa_alias*, oa_evaluate*, oa_reduce or oa_run on anything
// that depends on them, and no write in place. There are three ways to keep the promise:
// - The rule is made of tracked ops anyway, as that of permute is.
// - The op is linear, and its rule calls the transposed op, whose rule calls the first. See `oa_spread` in slices.c.
// - The rule of a fused op keeps its kernel, and begins with
//     if (pass->builds_graph) {
//       oa_differentiate(ctx, pass, OA_LIST(plain_forward(ctx, pass->saved[0], ...)));
//       return;
//     }
// Under `builds_graph`, a saved matrix that is one of the op's inputs or outputs (the very header) is back in the
// graph. Any other is a constant: right for indices, masks and seeds, wrong for a mean or a log-sum-exp, which the rule
// must compute again. The gradient from a plain `oa_track` is right too, and refuses by the op's name to be
// differentiated.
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

static inline oa_edge oa_edge_of(const oa_matrix *m) { return (oa_edge){m->node, m->node_output, m->dtype, m->shape}; }

typedef struct oa_walk oa_walk;
typedef struct oa_request oa_request;

// What a gradient rule works on.
typedef struct {
  oa_matrix *const *dy; // per output; of several, those that the loss does not depend on are NULL
  oa_matrix **dx;       // per input, for the rule to fill in; it is then summed over broadcast axes and cast
  oa_matrix *const *saved;
  const oa_edge *inputs;
  int input_count, output_count;
  const void *params;
  bool builds_graph; // whether ops are tracked while the rule runs; only ever for `oa_track_differentiable`
  // For the functions below.
  const oa_walk *walk;
  const oa_node *node;
  uint64_t newest_node; // when the rule began
} oa_backward;

typedef void oa_gradient_rule(oa_context *ctx, const oa_backward *pass);

// The sum of the gradients that an input has received so far, if the rule may add into it, and else NULL. A rule that
// touches a small part of a large input does that as its last act and leaves `dx` NULL, so that it costs only that
// part. It is always NULL under `builds_graph`.
oa_matrix *oa_gradient_so_far(oa_context *ctx, const oa_backward *pass, int input);

// An input that needs a gradient may still be unwanted, since oa.grad computes only those that lead to its inputs.
static inline bool oa_wanted(const oa_backward *pass, int input) { return pass->inputs[input].node != NULL; }

// Fills in `dx` by differentiating `results`, which the rule has just computed again from the saved inputs with tracked
// ops. There is one, or NULL, for each output, with the same number of elements.
void oa_differentiate(oa_context *ctx, const oa_backward *pass, oa_matrices results);
// For those ops: stretched zeros in the place of an input that was not saved because no gradient depends on its
// values, as with a bias. NULL if the op did not have that input.
oa_matrix *oa_stand_in(oa_context *ctx, const oa_backward *pass, int input);

typedef struct {
  uint64_t version; // of the storage, when the matrix was saved
  oa_node *node;    // where it was in the graph: one of the inputs, the saving node itself, or NULL
  int output;
} oa_saved_facts;

struct oa_node {
  oa_gradient_rule *rule; // NULL for a leaf
  const char *op;
  size_t bytes; // of the block that holds the node and its arrays
  int references;
  int input_count, output_count, saved_count;
  oa_edge *inputs;
  oa_matrix **gradients; // per output: what has arrived so far; a leaf keeps its own here
  oa_matrix **saved;     // aliases, as a node that held its own result would never be freed
  oa_saved_facts *saved_facts;
  void *params;
  void (*finalize)(void *params); // optional: releases what `params` refers to, along with what was saved
  bool used;                      // a backward pass has run the rule and dropped what it saved
  bool differentiable;            // see `oa_track_differentiable`
  bool final;                     // made a gradient that cannot be differentiated, so no pass may run it
  bool hides_inputs;              // its rule adds to the gradients of leaves that it has no edge to
  bool runs;                      // during a backward pass: whether that needs its rule
  bool spent;                     // stands for a graph that is not there; its rule only reports that
  uint64_t observed;   // the serial number of the last observer that saw it made or, if a leaf, met its gradient
  int64_t keeper;      // the host's name for what this graph needs of it: 0 for nothing, or OA_KEEPERS_DIFFER
  uint64_t serial;     // higher than those of its inputs
  const oa_walk *walk; // the backward pass that has claimed it
  oa_request *request; // during a backward pass: who wants the gradient of one of its results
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
// The same for a rule that can itself be differentiated; see the top of this file.
oa_matrix *oa_track_differentiable(oa_context *ctx, oa_gradient_rule *rule, oa_matrices outputs, oa_matrices inputs,
                                   oa_matrices saved, oa_params params);

// Marks `y`, unless it is a view of `x`, as a copy that could be mistaken for one, and returns it. nn.init refuses to
// fill such a matrix. Tracking marks every result, and an op that gives a view in PyTorch marks its own in any mode.
static inline oa_matrix *oa_note_copy(oa_matrix *y, const oa_matrix *x) {
  if (y && (!x || y->storage != x->storage)) y->storage->derived = true;
  return y;
}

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
void oa_node_drop_gradients(oa_context *ctx, oa_node *node);
void oa_node_release(oa_context *ctx, oa_node *node);

// That no two elements of `m` share storage.
bool oa_expect_unstretched(oa_context *ctx, const oa_matrix *m);
// Must precede every write into an existing matrix: refuses what would make a gradient wrong, or a stretched target.
bool oa_begin_write(oa_context *ctx, oa_matrix *target, oa_matrices sources);

#endif
