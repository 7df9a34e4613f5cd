// Matrices made from nothing but numbers.
#include <math.h>

#include "core/ops/ops.h"
#include "core/stopping.h"

static oa_value weight_dtype(oa_context *ctx, const oa_value *args) {
  (void)ctx, (void)args;
  return oa_string("f32", strlen("f32"));
}

static oa_value constant(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_full(ctx, args[1].dtype, *args[0].shape, oa_integer(ctx->frame.variant)));
}

static oa_value constant_like(oa_context *ctx, const oa_value *args) {
  const oa_matrix *like = args[0].matrix;
  oa_dtype dtype = args[1].type == OA_NIL ? like->dtype : args[1].dtype;
  return oa_of(oa_full(ctx, dtype, like->shape, oa_integer(ctx->frame.variant)));
}

static oa_value full(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_full(ctx, args[2].dtype, *args[0].shape, args[1]));
}

static oa_value fill(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_full(ctx, OA_F32, *args[0].shape, args[1]));
}

static oa_value fill_in_place(oa_context *ctx, const oa_value *args) {
  oa_update(ctx, oa_formula_copy, args[0].matrix, oa_convert(args[1], args[0].matrix->dtype));
  return oa_nil();
}

static oa_value empty(oa_context *ctx, const oa_value *args) {
  const char *const *placements = OA_CHOICES("auto", "deviceLocal", "hostUpload", "hostReadback", "unified");
  if (oa_read_choice(ctx, "placement", args[2], placements) < 0) return oa_nil();
  // Stale contents could pass for an anomaly.
  return oa_of((ctx->detect_anomaly ? oa_zeros : oa_new)(ctx, args[1].dtype, *args[0].shape));
}

static oa_value deliver(oa_context *ctx, oa_matrix *filled) {
  return oa_of(oa_to_device(ctx, filled, ctx->frame.device));
}

enum { GROUP = 16 }; // elements in a loop of a constant length, which vectorizes

static oa_value integer_range(oa_context *ctx, const oa_value *bounds, oa_dtype dtype) {
  int64_t start, stop, step;
  if (!oa_expect_integer(ctx, bounds[0], "start", &start) || !oa_expect_integer(ctx, bounds[1], "stop", &stop) ||
      !oa_expect_integer(ctx, bounds[2], "step", &step)) {
    return oa_nil();
  }
  // Unsigned, as the span may not fit a signed integer.
  uint64_t span = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
  uint64_t count =
      (step > 0 ? start < stop : start > stop) ? (span - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1 : 0;
  if (count > 0) {
    oa_adopt(ctx, oa_integer(start), dtype);
    oa_adopt(ctx, oa_integer((int64_t)((uint64_t)start + (count - 1) * (uint64_t)step)), dtype);
  }
  oa_matrix *m = oa_new_on_host(ctx, dtype, OA_SHAPE(count > INT64_MAX ? INT64_MAX : (int64_t)count));
  void *elements = m ? oa_data(m) : NULL;
  uint32_t offsets[GROUP];
  for (uint32_t i = 0; i < GROUP; i++) offsets[i] = i * (uint32_t)step;
  for (uint64_t first = 0; m && first < count && oa_reaches(ctx, (int64_t)first); first += GROUP) {
    const uint64_t base = (uint64_t)start + first * (uint64_t)step;
    if (dtype == OA_I32 && first + GROUP <= count) {
      uint32_t *group = (uint32_t *)elements + first;
#pragma GCC unroll 4
      for (int i = 0; i < GROUP; i++) group[i] = (uint32_t)base + offsets[i];
    } else {
      for (uint64_t i = 0; i < GROUP && first + i < count; i++)
        oa_write_integer(elements, (int64_t)(first + i), dtype, (int64_t)(base + i * (uint64_t)step));
    }
  }
  return deliver(ctx, m);
}

// Element i is start + i * span / steps. For f32, which hides one more rounding of a double, a group shares one
// division. A group near 0 does not, as its sums cancel, and one of them may have to be exactly 0.
static oa_matrix *evenly_spaced(oa_context *ctx, oa_dtype dtype, int64_t count, double start, double span,
                                double steps) {
  oa_matrix *m = oa_new_on_host(ctx, dtype, OA_SHAPE(count));
  void *elements = m ? oa_data(m) : NULL;
  double offsets[GROUP];
  for (int i = 0; i < GROUP; i++) offsets[i] = i * span / steps;
  const double near_zero = 2 * fabs(offsets[GROUP - 1]);
  for (int64_t first = 0; m && first < count && oa_reaches(ctx, first); first += GROUP) {
    const double base = start + (double)first * span / steps;
    if (dtype == OA_F32 && first + GROUP <= count && fabs(base) > near_zero) {
#pragma GCC unroll 4
      for (int i = 0; i < GROUP; i++) ((float *)elements)[first + i] = (float)(base + offsets[i]);
    } else {
      for (int64_t i = first; i < first + GROUP && i < count; i++)
        oa_write_float(elements, i, dtype, start + (double)i * span / steps);
    }
  }
  return m;
}

static oa_value arange(oa_context *ctx, const oa_value *args) {
  bool short_form = args[1].type == OA_NIL;
  const oa_value bounds[] = {short_form ? oa_integer(0) : args[0], short_form ? args[0] : args[1],
                             args[2].type == OA_NIL ? oa_integer(1) : args[2]};
  bool integers = true;
  for (int i = 0; i < OA_COUNT(bounds); i++) {
    if (!isfinite(bounds[i].number))
      return OA_REFUSE(ctx, "the arguments must be finite, got %s", OA_DESCRIBE(bounds[i]));
    integers = integers && bounds[i].type == OA_INTEGER;
  }
  double start = bounds[0].number, step = bounds[2].number;
  if (step == 0) return OA_REFUSE(ctx, "step must not be 0");
  oa_dtype dtype = args[3].type != OA_NIL ? args[3].dtype : integers ? OA_I32 : OA_F32;
  if (!oa_is_float(dtype)) return integer_range(ctx, bounds, dtype);
  int64_t count = oa_max(0, oa_truncate(ceil((bounds[1].number - start) / step)));
  return deliver(ctx, evenly_spaced(ctx, dtype, count, start, step, 1));
}

static oa_value linspace(oa_context *ctx, const oa_value *args) {
  int64_t count = args[2].integer;
  oa_dtype dtype = args[4].dtype;
  if (!oa_is_float(dtype)) return OA_REFUSE(ctx, "dtype must be a float dtype, got %s", oa_dtype_name(dtype));
  if (!oa_expect_at_least(ctx, "count", count, 0)) return oa_nil();
  double start = args[0].number, stop = args[1].number, span = stop - start, steps = (double)(count - args[3].boolean);
  oa_matrix *m = evenly_spaced(ctx, dtype, count, start, span, steps);
  if (!m || count == 0) return deliver(ctx, m);
  // The span, or a multiple of it, may have overflowed.
  const bool fits = isfinite(fabs(start) + fabs((double)count * span));
  for (int64_t i = 1; !fits && i < count && oa_reaches(ctx, i); i++) {
    double share = (double)i / steps;
    if (!isfinite(start + (double)i * span / steps))
      oa_write_float(oa_data(m), i, dtype, start * (1 - share) + stop * share);
  }
  if (args[3].boolean) oa_write_float(oa_data(m), count - 1, dtype, stop);
  oa_write_float(oa_data(m), 0, dtype, start);
  return deliver(ctx, m);
}

static oa_value eye(oa_context *ctx, const oa_value *args) {
  int64_t rows = args[0].integer, columns = args[1].type == OA_NIL ? rows : args[1].integer;
  oa_matrix *m = oa_zeros(ctx, args[2].dtype, OA_SHAPE(rows, columns));
  oa_fill(ctx, oa_alias_diagonal(ctx, m, 0), oa_integer(1));
  return oa_of(m);
}

static oa_value one_hot(oa_context *ctx, const oa_value *args) {
  oa_matrix *indices = args[0].matrix;
  if (!oa_expect_rank(ctx, "indices", indices, 1, OA_MAX_RANK - 1) ||
      !oa_expect_at_least(ctx, "classes", args[1].integer, 0)) {
    return oa_nil();
  }
  int axis = indices->shape.rank;
  indices = oa_unsqueeze(ctx, indices, axis);
  oa_matrix *one = oa_full(ctx, args[2].dtype, OA_SHAPE(1), oa_integer(1));
  if (!one) return oa_nil();
  oa_matrix *out = oa_zeros(ctx, one->dtype, oa_shape_with(indices->shape, axis, args[1].integer));
  return oa_of(oa_scatter_into(ctx, out, indices, one, axis, (oa_index_params){0}));
}

#define SHAPE OA_ARG(SHAPE, shape)
#define LIKE OA_ARG(OPERAND, like), OA_OPTIONAL(DTYPE, dtype)
#define DTYPE OA_DTYPE_OR(dtype, "f32")

const oa_op oa_creation_ops[] = {
    {"weightDtype", weight_dtype, 0, 0, "The default dtype, 'f32'.", (const oa_argument[]){{0}}},
    OA_OP("zeros", constant, 0, 0, "A matrix of zeros.", SHAPE, DTYPE),
    OA_OP("ones", constant, 1, 0, "A matrix of ones.", SHAPE, DTYPE),
    OA_OP("zerosLike", constant_like, 0, 0, "Zeros with the shape, device and dtype of like.", LIKE),
    OA_OP("onesLike", constant_like, 1, 0, "Ones with the shape, device and dtype of like.", LIKE),
    OA_OP("full", full, 0, 0, "A matrix with one value throughout.", SHAPE, OA_ARG(NUMBER, value), DTYPE),
    OA_OP("fill", fill, 0, 0, "An f32 matrix with one value throughout.", SHAPE, OA_ARG(NUMBER, value)),
    OA_OP("fillInPlace", fill_in_place, 0, 0, "Sets every element.", OA_ARG(OPERAND, x), OA_ARG(NUMBER, value)),
    OA_OP("empty", empty, 0, 0, "A matrix with unspecified contents. placement is a hint without visible effect.",
          SHAPE, DTYPE, OA_STRING_OR(placement, "auto")),
    OA_OP(
        "arange", arange, 0, 0,
        "Numbers from start up to stop; with one argument, from 0. The dtype is i32 if all are Lua integers, else f32.",
        OA_ARG(NUMBER, start), OA_OPTIONAL(NUMBER, stop), OA_OPTIONAL(NUMBER, step), OA_OPTIONAL(DTYPE, dtype)),
    OA_OP("linspace", linspace, 0, 0, "Evenly spaced numbers. With endpoint, the last is exactly stop.",
          OA_ARG(NUMBER, start), OA_ARG(NUMBER, stop), OA_ARG(INTEGER, count), OA_BOOLEAN_OR(endpoint, true), DTYPE),
    OA_OP("eye", eye, 0, 0, "Ones on the diagonal, zeros elsewhere.", OA_ARG(INTEGER, rows),
          OA_OPTIONAL(INTEGER, columns), DTYPE),
    OA_OP("oneHot", one_hot, 0, 0, "A new last axis with a 1 at each index. [...] gives [..., classes].",
          OA_ARG(INDICES, indices), OA_ARG(INTEGER, classes), DTYPE),
    {0},
};
