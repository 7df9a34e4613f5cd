// The look-up of nn.Embedding. A padding row is read like any other, but gets no gradient.
#include "core/ops/ops.h"
#include "core/ops/quantized.h"

static void embedding_gradient(oa_context *ctx, const oa_backward *pass) {
  const oa_index_params *skipping = pass->params;
  pass->dx[0] = oa_scatter_sum(ctx, pass->inputs[0].shape.size[0], pass->saved[0], pass->dy[0], 0, *skipping);
}

static oa_value embedding(oa_context *ctx, const oa_value *args) {
  if (args[0].type == OA_QUANTIZED) return oa_of(oa_gather_quantized(ctx, args[0].matrix, args[1].matrix));
  if (args[2].type == OA_NIL) return oa_of(oa_gather_rows(ctx, args[0].matrix, args[1].matrix));
  oa_matrix *table = args[0].matrix, *ids = oa_along_axis(ctx, args[1].matrix, table->shape.rank, 0);
  oa_matrix *rows = oa_gather(ctx, oa_alias(ctx, table), ids, 0, (oa_index_params){0});
  oa_index_params skipping = {.ignore = true, .ignored = args[2].integer};
  return oa_of(oa_track_differentiable(ctx, embedding_gradient, OA_LIST(rows), OA_LIST(table), OA_LIST(ids),
                                       OA_PARAMS(skipping)));
}

const oa_op oa_embedding_ops[] = {
    OA_OP("nn.Embedding", embedding, 0, OA_PRIVATE, "The same as gather, but row paddingIdx gets no gradient.",
          OA_ARG(WEIGHTS, weight), OA_ARG(INDICES, ids), OA_OPTIONAL(INTEGER, paddingIdx)),
    {0},
};
