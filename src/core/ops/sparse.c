// Turns a sparse matrix into the tables of the resample kernel. Its gradient is its transpose, so one kernel serves.
#include "core/ops/sparse.h"

#include "core/stopping.h"

typedef struct {
  int32_t first, taps, at;
} table_row; // of the kernel's `spans`

static int64_t row_count(const oa_sparse *matrix) { return matrix->transposed ? matrix->length : matrix->count; }

// Fills in the rows, and gives the number of weights. If that is beyond i32, the rows are of no use.
static int64_t lay_out(oa_context *ctx, const oa_sparse *matrix, table_row *rows) {
  for (int64_t i = 0, done = 0; i < matrix->count; i++) {
    if (!oa_reaches(ctx, done++)) return 0;
    oa_source_span span = matrix->sources(matrix, i);
    if (!matrix->transposed) rows[i] = (table_row){(int32_t)span.first, (int32_t)(span.end - span.first), 0};
    for (int64_t j = span.first; matrix->transposed && j < span.end; j++) {
      if (!oa_reaches(ctx, done++)) return 0;
      if (rows[j].taps++ == 0) rows[j].first = (int32_t)i;
    }
  }
  int64_t total = 0;
  for (int64_t i = 0; i < row_count(matrix) && oa_reaches(ctx, i); total += rows[i++].taps) rows[i].at = (int32_t)total;
  return total;
}

static void write_weights(oa_context *ctx, const oa_sparse *matrix, const table_row *rows, void *weights,
                          oa_dtype dtype) {
  for (int64_t i = 0, done = 0; i < matrix->count; i++) {
    oa_source_span span = matrix->sources(matrix, i);
    for (int64_t j = span.first; j < span.end; j++) {
      if (!oa_reaches(ctx, done++)) return;
      int64_t at = matrix->transposed ? rows[j].at + i - rows[j].first : rows[i].at + j - rows[i].first;
      oa_write_float(weights, at, dtype, (matrix->weight ? matrix->weight(matrix, span.centre, j) : 1) / span.divisor);
    }
  }
}

static void run_kernel(oa_context *ctx, oa_matrix *y, oa_matrix *x, int axis, const oa_sparse *matrix) {
  int64_t count = row_count(matrix), total = oa_max(matrix->length, matrix->count);
  table_row *rows = total <= INT32_MAX ? oa_scratch(ctx, (size_t)count, sizeof *rows) : NULL;
  if (rows) total = lay_out(ctx, matrix, rows);
  if (!OA_CHECK(ctx, total <= INT32_MAX, "an axis of shape %s is too long", OA_TEXT(y->shape))) return;
  void *weights = oa_scratch(ctx, (size_t)total, oa_dtype_size(x->dtype));
  if (!rows || !weights) return;
  write_weights(ctx, matrix, rows, weights, x->dtype);
  oa_resample_params params = {0};
  for (int64_t i = 0; i < count && oa_reaches(ctx, i); i++) params.most_taps = oa_max(params.most_taps, rows[i].taps);
  oa_run(ctx, oa_kernel_resample, OA_LIST(oa_alias_reshaped(ctx, y, oa_shape_around(&y->shape, axis))),
         OA_LIST(oa_reshape(ctx, oa_alias(ctx, x), oa_shape_around(&x->shape, axis)),
                 oa_upload(ctx, OA_I32, OA_SHAPE(count, 3), rows), oa_upload(ctx, x->dtype, OA_SHAPE(total), weights)),
         OA_PARAMS(params));
}

typedef struct {
  int axis;
  oa_sparse matrix;
} resampling_pass;

static oa_gradient_rule resampling_gradient;

static oa_matrix *resample_axis(oa_context *ctx, oa_matrix *x, resampling_pass along) {
  oa_matrix *y = x ? oa_new(ctx, x->dtype, oa_shape_with(x->shape, along.axis, row_count(&along.matrix))) : NULL;
  if (y && oa_elements(y) > 0) run_kernel(ctx, y, x, along.axis, &along.matrix);
  return oa_track_differentiable(ctx, resampling_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(along));
}

static void resampling_gradient(oa_context *ctx, const oa_backward *pass) {
  resampling_pass along = *(const resampling_pass *)pass->params;
  along.matrix.transposed = !along.matrix.transposed;
  pass->dx[0] = resample_axis(ctx, pass->dy[0], along);
}

// The pass along the last axis is the slowest, so it runs where there are fewest rows: after the axes that shrink, and
// before those that grow.
oa_matrix *oa_resample(oa_context *ctx, oa_matrix *x, const oa_sparse *matrices) {
  enum { SHRINKING, LAST, GROWING, TURNS };
  for (int turn = 0; turn < TURNS; turn++) {
    for (int axis = 2; x && axis < x->shape.rank; axis++) {
      const oa_sparse *matrix = &matrices[axis - 2];
      bool shrinks = (matrix->count < matrix->length) != matrix->transposed;
      int own_turn = axis == x->shape.rank - 1 ? LAST : shrinks ? SHRINKING : GROWING;
      if (turn == own_turn && matrix->sources) x = resample_axis(ctx, x, (resampling_pass){axis, *matrix});
    }
  }
  return x;
}
