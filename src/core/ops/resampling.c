// Average pools and upsampling. Each is a sparse matrix along the rows and another along the columns, and its gradient
// is their transposes, so one kernel serves all.
#include <math.h>

#include "core/ops/windows.h"
#include "core/stopping.h"

typedef enum { AVERAGE, AVERAGE_WITH_PADDING, ADAPTIVE_AVERAGE, NEAREST, BILINEAR } resampling_method;

// From `length` sources to `count` results along one axis.
typedef struct {
  resampling_method method;
  int64_t length, count;
  oa_window_axis window; // of an average
  int64_t after;         // its padding behind the axis
} resampling_axis;

typedef struct {
  resampling_axis down, across;
  bool transposed;
} resampling;

// The sources [first, end) of one result. The first has its own weight. Neither bound falls as the result advances.
typedef struct {
  int64_t first, end;
  double first_weight, other_weight;
} source_span;

static source_span even_span(int64_t first, int64_t end, int64_t divisor) {
  return (source_span){first, end, 1 / (double)divisor, 1 / (double)divisor};
}

static source_span sources_of(const resampling_axis *axis, int64_t i) {
  int64_t first = i * axis->length / axis->count;
  if (axis->method == NEAREST) return even_span(first, first + 1, 1);
  if (axis->method == ADAPTIVE_AVERAGE) {
    int64_t end = oa_divide_up((i + 1) * axis->length, axis->count);
    return even_span(first, end, end - first);
  }
  if (axis->method == BILINEAR) {
    double centre = ((double)i + 0.5) * (double)axis->length / (double)axis->count - 0.5;
    double position = fmin(fmax(centre, 0), (double)(axis->length - 1)), fraction = position - floor(position);
    return (source_span){(int64_t)position, (int64_t)ceil(position) + 1, 1 - fraction, fraction};
  }
  int64_t start = i * axis->window.stride - axis->window.before;
  int64_t padded_end = oa_min(start + axis->window.taps, axis->length + axis->after);
  int64_t end = oa_min(padded_end, axis->length);
  first = oa_max(start, 0);
  return even_span(first, end, axis->method == AVERAGE ? end - first : padded_end - start);
}

typedef struct {
  int32_t first, taps, at;
} table_row; // of the kernel's `spans`

// Fills in the rows of the matrix or of its transpose, and gives the number of weights.
static int64_t lay_out(oa_context *ctx, const resampling_axis *axis, bool transposed, table_row *rows) {
  for (int64_t i = 0, done = 0; i < axis->count; i++) {
    if (!oa_reaches(ctx, done++)) return 0;
    source_span span = sources_of(axis, i);
    if (!transposed) rows[i] = (table_row){(int32_t)span.first, (int32_t)(span.end - span.first), 0};
    for (int64_t j = span.first; transposed && j < span.end; j++) {
      if (!oa_reaches(ctx, done++)) return 0;
      if (rows[j].taps++ == 0) rows[j].first = (int32_t)i;
    }
  }
  int64_t total = 0;
  for (int64_t i = 0; i < (transposed ? axis->length : axis->count) && oa_reaches(ctx, i); total += rows[i++].taps)
    rows[i].at = (int32_t)total;
  return total;
}

static void write_weights(oa_context *ctx, const resampling_axis *axis, bool transposed, const table_row *rows,
                          void *weights, oa_dtype dtype) {
  for (int64_t i = 0, done = 0; i < axis->count; i++) {
    source_span span = sources_of(axis, i);
    for (int64_t j = span.first; j < span.end; j++) {
      if (!oa_reaches(ctx, done++)) return;
      int64_t at = transposed ? rows[j].at + i - rows[j].first : rows[i].at + j - rows[i].first;
      oa_write_element(weights, at, dtype, oa_number(j == span.first ? span.first_weight : span.other_weight));
    }
  }
}

static oa_matrix *resample_axis(oa_context *ctx, oa_matrix *x, int along, const resampling_axis *axis,
                                bool transposed) {
  int64_t count = transposed ? axis->length : axis->count;
  oa_matrix *y = x ? oa_new(ctx, x->dtype, oa_shape_with(x->shape, along, count)) : NULL;
  if (!y || oa_elements(y) == 0) return y;
  double most_weights = (double)(axis->count + axis->length) * 2 + (double)axis->count * (double)axis->window.taps;
  if (most_weights > INT32_MAX) return oa_fail(ctx, "an axis of shape %s is too long", OA_TEXT(y->shape));
  table_row *rows = oa_scratch(ctx, (size_t)count, sizeof *rows);
  int64_t total = rows ? lay_out(ctx, axis, transposed, rows) : 0;
  void *weights = oa_scratch(ctx, (size_t)total, oa_dtype_size(x->dtype));
  if (!rows || !weights) return NULL;
  write_weights(ctx, axis, transposed, rows, weights, x->dtype);
  oa_resample_params params = {0};
  for (int64_t i = 0; i < count && oa_reaches(ctx, i); i++) params.most_taps = oa_max(params.most_taps, rows[i].taps);
  oa_run(ctx, oa_kernel_resample, OA_LIST(oa_alias_reshaped(ctx, y, oa_shape_around(&y->shape, along))),
         OA_LIST(oa_reshape(ctx, oa_alias(ctx, x), oa_shape_around(&x->shape, along)),
                 oa_upload(ctx, OA_I32, OA_SHAPE(count, 3), rows), oa_upload(ctx, x->dtype, OA_SHAPE(total), weights)),
         OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : y;
}

static oa_gradient_rule resampling_gradient;

// The pass across is the slower, so it runs where there are fewer rows. An axis of one position that stays one, such as
// the height of a sequence, needs no pass unless padding counts.
static oa_matrix *apply(oa_context *ctx, oa_matrix *x, resampling plan) {
  const resampling_axis *down = &plan.down;
  bool flat = down->length == 1 && down->count == 1 && down->window.taps <= 1;
  bool down_first = (down->count < down->length) != plan.transposed;
  oa_matrix *y = x;
  if (down_first && !flat) y = resample_axis(ctx, y, 2, down, plan.transposed);
  y = resample_axis(ctx, y, 3, &plan.across, plan.transposed);
  if (!down_first && !flat) y = resample_axis(ctx, y, 2, down, plan.transposed);
  return oa_track_differentiable(ctx, resampling_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_PARAMS(plan));
}

static void resampling_gradient(oa_context *ctx, const oa_backward *pass) {
  resampling plan = *(const resampling *)pass->params;
  plan.transposed = !plan.transposed;
  pass->dx[0] = apply(ctx, pass->dy[0], plan);
}

// Resamples `x` to `shape` or, given `dy`, returns the gradient of doing so.
static oa_value resample(oa_context *ctx, oa_matrix *x, oa_matrix *dy, oa_shape shape, resampling_method method,
                         oa_padded_window padded) {
  if (!oa_expect_shape(ctx, "dy", dy, shape) || !oa_expect_images(ctx, "the result", &shape, 4)) return oa_nil();
  resampling plan = {{method, oa_size(x, 2), shape.size[2], padded.window.down, padded.below},
                     {method, oa_size(x, 3), shape.size[3], padded.window.across, padded.right},
                     dy != NULL};
  return oa_of(apply(ctx, dy ? dy : x, plan));
}

enum { FORWARD, BACKWARD, LINEAR };

static oa_value average_pool(oa_context *ctx, const oa_value *args) {
  bool linear = ctx->frame.variant == LINEAR;
  oa_matrix *x = args[0].matrix;
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, x, linear ? 3 : 4, args + 1, oa_nil(), args[4].boolean, &padded);
  resampling_method method = args[5].boolean ? AVERAGE_WITH_PADDING : AVERAGE;
  oa_value y = resample(ctx, linear ? oa_unsqueeze(ctx, x, 2) : x, NULL, shape, method, padded);
  return linear ? oa_of(oa_regroup(ctx, y.matrix, oa_shape_without(shape, 2))) : y;
}

static oa_value average_pool_backward(oa_context *ctx, const oa_value *args) {
  oa_padded_window padded;
  oa_shape shape = oa_read_pool(ctx, args[0].matrix, 4, args + 2, oa_nil(), false, &padded);
  return resample(ctx, args[0].matrix, args[1].matrix, shape, AVERAGE, padded);
}

static oa_value adaptive_average_pool(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  if (!oa_expect_images(ctx, "x", &x->shape, 4)) return oa_nil();
  if (args[1].integer == 1 && args[2].integer == 1) return oa_of(oa_mean(ctx, x, 1U << 2 | 1U << 3));
  oa_shape shape = OA_SHAPE(oa_size(x, 0), oa_size(x, 1), args[1].integer, args[2].integer);
  return resample(ctx, x, NULL, shape, ADAPTIVE_AVERAGE, (oa_padded_window){0});
}

static oa_value upsample(oa_context *ctx, const oa_value *args) {
  bool backward = ctx->frame.variant == BACKWARD;
  oa_shape shape = args[0].matrix->shape;
  int64_t factor = args[1 + backward].integer;
  if (!oa_expect_images(ctx, "x", &shape, 4) || !oa_expect_at_least(ctx, "the factor", factor, 1)) return oa_nil();
  for (int axis = 2; axis < 4; axis++) {
    if (__builtin_mul_overflow(shape.size[axis], factor, &shape.size[axis]))
      return OA_REFUSE(ctx, "a factor of %" PRId64 " is too large", factor);
  }
  return resample(ctx, args[0].matrix, backward ? args[1].matrix : NULL, shape,
                  args[2 + backward].boolean ? BILINEAR : NEAREST, (oa_padded_window){0});
}

#define IMAGES OA_ARG(FLOAT, x)
#define AVERAGE_POOL IMAGES, OA_POOL_WINDOW, OA_BOOLEAN_OR(ceilMode, false), OA_BOOLEAN_OR(countIncludePad, false)

const oa_op oa_resampling_ops[] = {
    OA_OP("avgPool2d", average_pool, FORWARD, OA_WIDEN,
          "The mean of each window. x is [N, C, H, W]. The stride is the kernel by default. Unlike in PyTorch, padding "
          "counts only with countIncludePad.",
          AVERAGE_POOL),
    OA_OP("avgPool2dBwd", average_pool_backward, 0, OA_WIDEN | OA_NO_GRADIENT, "The gradient of avgPool2d.", IMAGES,
          OA_ARG(FLOAT, dy), OA_BACKWARD_POOL_WINDOW),
    OA_OP("upsample", upsample, FORWARD, OA_WIDEN, "Enlarges images by a whole factor. x is [N, C, H, W].", IMAGES,
          OA_ARG(INTEGER, f), OA_BOOLEAN_OR(bilinear, false)),
    OA_OP("upsampleBwd", upsample, BACKWARD, OA_WIDEN | OA_NO_GRADIENT, "The gradient of upsample.", IMAGES,
          OA_ARG(FLOAT, dy), OA_ARG(INTEGER, f), OA_ARG(BOOLEAN, bilinear)),
    OA_OP("nn.AvgPool1d", average_pool, LINEAR, OA_WIDEN | OA_PRIVATE, "avgPool2d for sequences.", AVERAGE_POOL),
    OA_OP("nn.AdaptiveAvgPool2d", adaptive_average_pool, 0, OA_WIDEN | OA_PRIVATE,
          "The means of a grid of regions that cover each image.", IMAGES, OA_ARG(INTEGER, height),
          OA_ARG(INTEGER, width)),
    {0},
};
