// Resizing. Every mode treats the axes one after the other, each with a sparse matrix. The coordinates are PyTorch's.
#include <math.h>

#include "core/ops/sparse.h"
#include "core/ops/windows.h"
#include "core/stopping.h"

enum { MOST_AXES = 3 };

static int64_t inside(const oa_sparse *m, double source) {
  return (int64_t)fmin(fmax(source, 0), (double)m->length - 1);
}

// Which source is nearest hangs on the last bit of a product, which PyTorch takes in f32. That is coarser than a
// source on a very long axis.
static oa_source_span nearest_to(const oa_sparse *m, double result) {
  bool coarse = oa_max(m->length, m->count) > 1 << 22;
  int64_t source = inside(m, coarse ? result * m->step : (float)(result * (float)m->step));
  return (oa_source_span){source, source + 1, .divisor = 1};
}

static oa_source_span nearest_sources(const oa_sparse *m, int64_t result) { return nearest_to(m, (double)result); }

static oa_source_span exact_nearest_sources(const oa_sparse *m, int64_t result) {
  return nearest_to(m, (double)result + 0.5);
}

static oa_source_span area_sources(const oa_sparse *m, int64_t result) {
  int64_t first = result * m->length / m->count, end = oa_divide_up((result + 1) * m->length, m->count);
  return (oa_source_span){first, end, .divisor = (double)(end - first)};
}

// A filter that is centred on the result's position, where the sources are at whole numbers. Beyond the axis, the
// outermost sources repeat.
static oa_source_span filter_sources(const oa_sparse *m, int64_t result) {
  double centre = m->aligns_corners ? (double)result * m->step : ((double)result + 0.5) * m->step - 0.5;
  return (oa_source_span){inside(m, floor(centre) + 1 - m->reach), inside(m, ceil(centre) - 1 + m->reach) + 1, 1,
                          centre};
}

static double triangle(double offset) { return fmax(1 - fabs(offset), 0); }

// Keys's cubic, whose slope at 1 is `a`.
static double cubic(double offset, double a) {
  double t = fabs(offset);
  return t < 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : t < 2 ? (((t - 5) * t + 8) * t - 4) * a : 0;
}

static double filter_weight(const oa_sparse *m, double centre, int64_t source) {
  double weight = 0;
  for (int tap = 1 - (int)m->reach; tap <= (int)m->reach; tap++) {
    double at = floor(centre) + tap;
    if (inside(m, at) == source) weight += m->reach == 1 ? triangle(at - centre) : cubic(at - centre, -0.75);
  }
  return weight;
}

// Against aliasing, a filter widens as the axis shrinks. What it has beyond the axis is dropped, and the rest scaled to
// a sum of 1.
static double wide_filter_weight(const oa_sparse *m, double centre, int64_t source) {
  double offset = ((double)source - centre) / fmax(m->step, 1);
  return m->reach == 1 ? triangle(offset) : cubic(offset, -0.5);
}

static oa_source_span wide_filter_sources(const oa_sparse *m, int64_t result) {
  double centre = ((double)result + 0.5) * m->step - 0.5, reach = m->reach * fmax(m->step, 1);
  oa_source_span span = {inside(m, centre + 1 - reach), inside(m, centre + reach) + 1, 0, centre};
  for (int64_t j = span.first; j < span.end; j++) span.divisor += wide_filter_weight(m, centre, j);
  if (span.divisor == 0) span.divisor = 1;
  return span;
}

typedef struct {
  const char *name;
  int axes; // 0 for any number
  oa_source_span (*sources)(const oa_sparse *m, int64_t result);
  int reach; // of a filter
} interpolation_mode;

static const interpolation_mode *read_mode(oa_context *ctx, oa_value name, const oa_matrix *x) {
  static const interpolation_mode modes[] = {
      {"nearest", 0, nearest_sources, 0}, {"nearest-exact", 0, exact_nearest_sources, 0},
      {"area", 0, area_sources, 0},       {"linear", 1, filter_sources, 1},
      {"bilinear", 2, filter_sources, 1}, {"trilinear", 3, filter_sources, 1},
      {"bicubic", 2, filter_sources, 2},
  };
  static const char *const layouts[] = {"", "[N, C, L]", "[N, C, H, W]", "[N, C, D, H, W]"};
  for (const interpolation_mode *mode = modes; mode < modes + OA_COUNT(modes); mode++) {
    if (strcmp(name.text, mode->name) != 0) continue;
    if (mode->axes == 0 || mode->axes == x->shape.rank - 2) return mode;
    return oa_fail(ctx, "mode '%s' takes %s, got shape %s", mode->name, layouts[mode->axes], OA_TEXT(x->shape));
  }
  return oa_fail(ctx,
                 "mode must be 'nearest', 'nearest-exact', 'area', 'linear', 'bilinear', 'trilinear' or 'bicubic', "
                 "got %s",
                 OA_DESCRIBE(name));
}

// Sets the count and the step from `given`, which is a size or a scale for all axes, or an array of them.
static bool read_target(oa_context *ctx, oa_value given, bool is_scale, int axis, int axes, oa_sparse *m) {
  const char *name = is_scale ? "scale" : "size";
  if (given.type == OA_TABLE) {
    if (!oa_expect_array(ctx, name, given.table) ||
        !OA_CHECK(ctx, given.table->item_count == axes,
                  "%s must have %d number%s, one for each axis after N and C, got %d", name, axes, axes == 1 ? "" : "s",
                  given.table->item_count)) {
      return false;
    }
    given = given.table->items[axis];
  }
  if (is_scale) {
    double count = oa_is_number(given) ? floor((double)m->length * given.number) : 0;
    if (!OA_CHECK(ctx, count >= 1, "scale must be a number that leaves at least 1 of %" PRId64 " positions, got %s",
                  m->length, OA_DESCRIBE(given))) {
      return false;
    }
    m->count = oa_truncate(count);
  } else if (!oa_expect_integer(ctx, given, name, &m->count) || !oa_expect_at_least(ctx, name, m->count, 1)) {
    return false;
  }
  m->step = is_scale ? 1 / given.number : (double)m->length / (double)m->count;
  if (m->aligns_corners) m->step = m->count > 1 ? (double)(m->length - 1) / (double)(m->count - 1) : 0;
  return OA_CHECK(ctx, m->count <= INT32_MAX, "a %s of %s is too large", name, OA_DESCRIBE(given));
}

// The nearest modes for integers and masks, which the resample kernel does not take.
static oa_matrix *picked(oa_context *ctx, oa_matrix *x, int axis, const oa_sparse *m) {
  int32_t *sources = oa_scratch(ctx, (size_t)m->count, sizeof *sources);
  if (!sources) return NULL;
  for (int64_t i = 0; i < m->count && oa_reaches(ctx, i); i++) sources[i] = (int32_t)m->sources(m, i).first;
  oa_matrix *positions = oa_along_axis(ctx, oa_upload(ctx, OA_I32, OA_SHAPE(m->count), sources), x->shape.rank, axis);
  return oa_gather(ctx, x, positions, axis, (oa_index_params){0});
}

static oa_value interpolate(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *y = x;
  bool is_scale = args[1].type == OA_NIL, aligns_corners = args[4].boolean, antialias = args[5].boolean;
  int axes = x->shape.rank - 2;
  const interpolation_mode *mode = oa_expect_rank(ctx, "x", x, 3, 2 + MOST_AXES) ? read_mode(ctx, args[3], x) : NULL;
  if (!mode) return oa_nil();
  if (is_scale == (args[2].type == OA_NIL)) return OA_REFUSE(ctx, "give either size or scale");
  if (mode->reach == 0 && (aligns_corners || antialias))
    return OA_REFUSE(ctx, "mode '%s' has no %s", mode->name, antialias ? "antialias" : "alignCorners");
  if (!oa_is_float(x->dtype) && (mode->reach > 0 || mode->sources == area_sources))
    return OA_REFUSE(ctx, "mode '%s' takes a float matrix, got %s; cast it first", mode->name, OA_DESCRIBE(args[0]));
  oa_sparse matrices[MOST_AXES];
  for (int i = 0; i < axes && !oa_failed(ctx); i++) {
    oa_sparse *m = &matrices[i];
    *m = (oa_sparse){.length = oa_size(x, 2 + i), .reach = mode->reach, .aligns_corners = aligns_corners};
    if (m->length < 1 || m->length > INT32_MAX)
      return OA_REFUSE(ctx, "axis %d of shape %s is %s", 2 + i, OA_TEXT(x->shape),
                       m->length < 1 ? "empty" : "too long");
    if (!read_target(ctx, args[1 + is_scale], is_scale, i, axes, m)) return oa_nil();
    // As in PyTorch, the linear modes and antialiasing ignore a scale so little over 1 that the axis keeps its size.
    if (m->count == m->length && (m->step == 1 || mode->reach == 1 || antialias)) continue;
    m->sources = antialias ? wide_filter_sources : mode->sources;
    m->weight = antialias ? wide_filter_weight : mode->reach > 0 ? filter_weight : NULL;
    if (!oa_is_float(x->dtype)) y = picked(ctx, y, 2 + i, m);
  }
  if (oa_is_float(x->dtype)) y = oa_resample(ctx, x, matrices);
  return oa_of(y == x ? oa_copy(ctx, x) : y);
}

// Resizes the images `x` to `shape` or, given `dy`, returns the gradient of doing so. With a whole factor, the area of
// a result lies within its nearest source.
static oa_value resize_images(oa_context *ctx, oa_matrix *x, oa_matrix *dy, oa_shape shape, bool bilinear) {
  if (!oa_expect_shape(ctx, "dy", dy, shape) || !oa_expect_images(ctx, "the result", &shape, 4)) return oa_nil();
  oa_sparse matrices[2];
  for (int i = 0; i < 2; i++) {
    matrices[i] = (oa_sparse){.length = oa_size(x, 2 + i),
                              .count = shape.size[2 + i],
                              .sources = bilinear ? filter_sources : area_sources,
                              .weight = bilinear ? filter_weight : NULL,
                              .transposed = dy != NULL,
                              .step = (double)oa_size(x, 2 + i) / (double)shape.size[2 + i],
                              .reach = 1};
  }
  return oa_of(oa_resample(ctx, dy ? dy : x, matrices));
}

static oa_value adaptive_average_pool(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  if (!oa_expect_images(ctx, "x", &x->shape, 4)) return oa_nil();
  if (args[1].integer == 1 && args[2].integer == 1) return oa_of(oa_mean(ctx, x, 1U << 2 | 1U << 3));
  return resize_images(ctx, x, NULL, OA_SHAPE(oa_size(x, 0), oa_size(x, 1), args[1].integer, args[2].integer), false);
}

enum { FORWARD, BACKWARD };

static oa_value upsample(oa_context *ctx, const oa_value *args) {
  bool backward = ctx->frame.variant == BACKWARD;
  oa_shape shape = args[0].matrix->shape;
  int64_t factor = args[1 + backward].integer;
  if (!oa_expect_images(ctx, "x", &shape, 4) || !oa_expect_at_least(ctx, "the factor", factor, 1)) return oa_nil();
  for (int axis = 2; axis < 4; axis++) {
    if (__builtin_mul_overflow(shape.size[axis], factor, &shape.size[axis]))
      return OA_REFUSE(ctx, "a factor of %" PRId64 " is too large", factor);
  }
  return resize_images(ctx, args[0].matrix, backward ? args[1].matrix : NULL, shape, args[2 + backward].boolean);
}

#define IMAGES OA_ARG(FLOAT, x)

const oa_op oa_interpolation_ops[] = {
    OA_OP("interpolate", interpolate, 0, OA_WIDEN,
          "Resizes the axes after N and C, to a size or by a scale. mode is 'nearest', 'nearest-exact', 'area', "
          "'linear', 'bilinear', 'trilinear' or 'bicubic'.",
          OA_ARG(OPERAND, x), OA_OPTIONAL(ANY, size), OA_OPTIONAL(ANY, scale), OA_STRING_OR(mode, "nearest"),
          OA_BOOLEAN_OR(alignCorners, false), OA_BOOLEAN_OR(antialias, false)),
    OA_OP("upsample", upsample, FORWARD, OA_WIDEN, "Enlarges images by a whole factor. x is [N, C, H, W].", IMAGES,
          OA_ARG(INTEGER, f), OA_BOOLEAN_OR(bilinear, false)),
    OA_OP("upsampleBwd", upsample, BACKWARD, OA_WIDEN | OA_NO_GRADIENT, "The gradient of upsample.", IMAGES,
          OA_ARG(FLOAT, dy), OA_ARG(INTEGER, f), OA_ARG(BOOLEAN, bilinear)),
    OA_OP("nn.AdaptiveAvgPool2d", adaptive_average_pool, 0, OA_WIDEN | OA_PRIVATE,
          "The means of a grid of regions that cover each image.", IMAGES, OA_ARG(INTEGER, height),
          OA_ARG(INTEGER, width)),
    {0},
};
