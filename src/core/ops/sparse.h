// A sparse matrix that is applied along one axis, for resizing and for average pools. Each of its `count` results is a
// weighted sum of a span of neighbours among `length` sources.
#ifndef OA_OPS_SPARSE_H
#define OA_OPS_SPARSE_H

#include "core/kernels/images.h"
#include "core/ops/ops.h"

// The sources [first, end) of one result. Neither bound falls as the result advances.
typedef struct {
  int64_t first, end;
  double divisor; // of the weights
  double centre;  // for `weight`
} oa_source_span;

typedef struct oa_sparse oa_sparse;

struct oa_sparse {
  int64_t length, count;
  oa_source_span (*sources)(const oa_sparse *matrix, int64_t result);
  double (*weight)(const oa_sparse *matrix, double centre, int64_t source); // NULL if all are 1
  bool transposed;
  // For the two functions.
  union {
    struct {
      double step;  // sources per result
      double reach; // of the filter, in sources to either side
      bool aligns_corners;
    };
    struct {
      oa_window_axis window;
      int64_t after; // the padding behind the axis
      bool counts_padding;
    };
  };
};

// Applies matrices[i] along axis 2 + i of `x [N, C, ...]`. One without `sources` is left out.
oa_matrix *oa_resample(oa_context *ctx, oa_matrix *x, const oa_sparse *matrices);

#endif
