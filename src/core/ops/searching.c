// Finding and counting. Where a result's shape depends on the elements, the host has to read them.
#include <math.h>

#include "core/observer.h"
#include "core/ops/routing.h"
#include "core/stopping.h"

static const oa_index_params plainly = {0};

static bool expect_uncaptured(oa_context *ctx) {
  return !oa_failed(ctx) && OA_CHECK(ctx, !ctx->observer,
                                     "the result's shape depends on the elements, which oa.capture cannot replay; call "
                                     "it outside, or keep every position with maskedFill or where");
}

static oa_matrix *flattened(oa_context *ctx, oa_matrix *x) {
  return x ? oa_reshape(ctx, x, OA_SHAPE(oa_elements(x))) : NULL;
}

// The flat positions of the true elements, in the host's memory.
static const int32_t *find_true(oa_context *ctx, oa_matrix *mask, int64_t *count) {
  if (!expect_uncaptured(ctx)) return NULL;
  int64_t size = oa_elements(mask), found = 0;
  if (size > INT32_MAX) return oa_fail(ctx, "shape %s has positions beyond i32", OA_TEXT(mask->shape));
  oa_matrix *bytes = oa_new_on_host(ctx, OA_U8, OA_SHAPE(size)), *list = oa_new_on_host(ctx, OA_I32, OA_SHAPE(size));
  if (oa_failed(ctx) || !oa_download(ctx, mask, oa_data(bytes))) return NULL;
  const uint8_t *flags = oa_data(bytes);
  int32_t *positions = oa_data(list);
  // Every position is stored, and a false one is then overwritten: a branch would be mispredicted on a random mask.
  for (int64_t start = 0; start < size; start += OA_STRETCH) {
    if (!oa_reaches(ctx, start)) return NULL;
    for (int64_t i = start, end = oa_min(start + OA_STRETCH, size); i < end; i++) {
      positions[found] = (int32_t)i;
      found += flags[i] != 0;
    }
  }
  *count = found;
  return positions;
}

oa_matrix *oa_true_positions(oa_context *ctx, oa_matrix *mask) {
  int64_t count = 0;
  const int32_t *positions = find_true(ctx, mask, &count);
  return oa_upload(ctx, OA_I32, OA_SHAPE(count), positions);
}

static oa_value nonzero(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix;
  int rank = x->shape.rank;
  int64_t count = 0;
  oa_matrix *mask = x->dtype == OA_BOOL ? x : oa_compare(ctx, oa_formula_ne, args[0], oa_integer(0), OA_BOOL);
  const int32_t *positions = find_true(ctx, mask, &count);
  oa_matrix *result = oa_new_on_host(ctx, OA_I32, OA_SHAPE(count, rank));
  if (!result) return oa_nil();
  int32_t *coordinates = oa_data(result);
  for (int64_t i = 0; i < count && oa_reaches(ctx, i); i++) {
    uint32_t rest = (uint32_t)positions[i];
    for (int axis = rank - 1; axis > 0; axis--) {
      uint32_t size = (uint32_t)x->shape.size[axis];
      coordinates[i * rank + axis] = (int32_t)(rest % size);
      rest /= size;
    }
    coordinates[i * rank] = (int32_t)rest;
  }
  return oa_of(oa_upload(ctx, OA_I32, result->shape, coordinates));
}

// For each element of a vector, whether it differs from the one before.
static oa_matrix *run_starts(oa_context *ctx, oa_matrix *sorted) {
  if (!sorted) return NULL;
  int64_t pairs = oa_elements(sorted) - 1;
  oa_matrix *starts = oa_full(ctx, OA_BOOL, sorted->shape, oa_integer(1));
  if (pairs <= 0) return starts;
  oa_evaluate_into(ctx, oa_alias_range(ctx, starts, 0, 1, pairs), oa_formula_ne,
                   oa_of(oa_alias_range(ctx, sorted, 0, 1, pairs)), oa_of(oa_alias_range(ctx, sorted, 0, 0, pairs)),
                   oa_nil());
  return starts;
}

// Integers in the host's memory. Those beyond i32 have saturated.
typedef struct {
  const int32_t *values;
  int64_t count;
  int32_t lowest, highest; // both 0 if there are none
} host_integers;

static host_integers read_integers(oa_context *ctx, oa_matrix *x) {
  oa_matrix *copy = oa_new_on_host(ctx, OA_I32, x->shape);
  if (!copy || oa_elements(x) == 0 || !oa_download(ctx, oa_as(ctx, x, OA_I32), oa_data(copy)))
    return (host_integers){0};
  oa_device *device = ctx->frame.device;
  ctx->frame.device = ctx->cpu;
  oa_matrix *lowest = oa_reduce(ctx, OA_MINIMUM, copy, OA_ALL_AXES(copy));
  oa_matrix *highest = oa_reduce(ctx, OA_MAXIMUM, copy, OA_ALL_AXES(copy));
  ctx->frame.device = device;
  if (oa_failed(ctx)) return (host_integers){0};
  return (host_integers){oa_data(copy), oa_elements(x), *(int32_t *)oa_data(lowest), *(int32_t *)oa_data(highest)};
}

// How often each of `length` values from `first` on occurs. There must be no others.
static oa_matrix *tally(oa_context *ctx, host_integers given, int32_t first, int64_t length) {
  if (given.count > INT32_MAX) return oa_fail(ctx, "%" PRId64 " elements are too many to count in i32", given.count);
  int32_t *counts = oa_scratch(ctx, (size_t)length, sizeof *counts);
  for (int64_t start = 0; counts && start < given.count && oa_reaches(ctx, start); start += OA_STRETCH) {
    for (int64_t i = start, end = oa_min(start + OA_STRETCH, given.count); i < end; i++)
      counts[given.values[i] - first]++;
  }
  return oa_upload(ctx, OA_I32, OA_SHAPE(length), counts);
}

static oa_value bincount(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *weights = args[1].matrix;
  if (!oa_expect_rank(ctx, "x", x, 1, 1) || !oa_expect_shape(ctx, "weights", weights, x->shape) ||
      !oa_expect_at_least(ctx, "minLength", args[2].integer, 0) || !expect_uncaptured(ctx)) {
    return oa_nil();
  }
  host_integers given = read_integers(ctx, x);
  if (given.lowest < 0) return OA_REFUSE(ctx, "x must not be negative, got %d", given.lowest);
  if (given.highest == INT32_MAX) return OA_REFUSE(ctx, "x must be below %d", INT32_MAX);
  int64_t length = oa_max(args[2].integer, given.count > 0 ? given.highest + 1 : 0);
  if (oa_failed(ctx)) return oa_nil();
  if (!weights) return oa_of(tally(ctx, given, 0, length));
  oa_dtype dtype = oa_promoted(weights->dtype, OA_I32);
  oa_matrix *sums = oa_scatter_sum(ctx, length, x, oa_as(ctx, weights, dtype), 0, plainly);
  if (dtype == OA_I32)
    oa_refuse_wrapped(ctx, sums, oa_scatter_sum(ctx, length, x, oa_cast(ctx, weights, OA_F32), 0, plainly));
  return oa_of(sums);
}

// The results of `unique`. The flat inverse and the counts may be NULL if they are not wanted.
typedef struct {
  oa_matrix *values, *inverse, *counts;
} distinct;

// For each true position of a bool vector, its number among the true ones. A false one has that of the last before it.
static oa_matrix *numbers_of_trues(oa_context *ctx, oa_matrix *flags) {
  return oa_with_integer(ctx, oa_formula_sub, oa_scan(ctx, oa_cast(ctx, flags, OA_I32), 0, (oa_scan_params){0}, OA_I32),
                         1);
}

// After sorting, each distinct value is one run.
static distinct unique_by_sorting(oa_context *ctx, oa_matrix *x, bool wants_more) {
  oa_matrix *order = oa_sort_order(ctx, x, 0, oa_elements(x), false);
  oa_matrix *sorted = oa_gather(ctx, x, order, 0, plainly), *starts = run_starts(ctx, sorted);
  distinct found = {.values = oa_gather(ctx, sorted, oa_true_positions(ctx, starts), 0, plainly)};
  if (!found.values || !wants_more) return found;
  oa_matrix *runs = numbers_of_trues(ctx, starts);
  oa_matrix *one = oa_full(ctx, OA_I32, OA_SHAPE(1), oa_integer(1));
  found.inverse = oa_scatter_into(ctx, oa_zeros(ctx, OA_I32, x->shape), order, runs, 0, plainly);
  found.counts = oa_scatter_sum(ctx, oa_elements(found.values), runs, one, 0, plainly);
  return found;
}

static distinct unique_by_counting(oa_context *ctx, oa_matrix *x, host_integers given, bool wants_inverse) {
  oa_matrix *counts = tally(ctx, given, given.lowest, (int64_t)given.highest - given.lowest + 1);
  oa_matrix *occurs = oa_compare(ctx, oa_formula_ne, oa_of(counts), oa_integer(0), OA_BOOL);
  oa_matrix *offsets = oa_true_positions(ctx, occurs);
  distinct found = {.values = oa_as(ctx, oa_with_integer(ctx, oa_formula_add, offsets, given.lowest), x->dtype),
                    .counts = oa_gather(ctx, counts, offsets, 0, plainly)};
  if (!wants_inverse) return found;
  oa_matrix *own_offsets = oa_with_integer(ctx, oa_formula_sub, oa_as(ctx, x, OA_I32), given.lowest);
  found.inverse = oa_gather(ctx, numbers_of_trues(ctx, occurs), own_offsets, 0, plainly);
  return found;
}

// Integers that span no more values than there are elements, as labels and tokens do, are counted in linear time.
static oa_value unique(oa_context *ctx, const oa_value *args) {
  bool wants_inverse = args[1].boolean, wants_counts = args[2].boolean;
  oa_matrix *x = expect_uncaptured(ctx) ? flattened(ctx, args[0].matrix) : NULL;
  if (!x) return oa_nil();
  host_integers given = oa_is_float(x->dtype) ? (host_integers){0} : read_integers(ctx, x);
  bool saturated = given.lowest == INT32_MIN || given.highest == INT32_MAX;
  distinct found = !saturated && (int64_t)given.highest - given.lowest < given.count
                       ? unique_by_counting(ctx, x, given, wants_inverse)
                       : unique_by_sorting(ctx, x, wants_inverse || wants_counts);
  if (!wants_inverse && !wants_counts) return oa_of(found.values);
  oa_field fields[3] = {{"values", oa_of(found.values)}};
  int count = 1;
  if (wants_inverse)
    fields[count++] = (oa_field){"inverse", oa_of(oa_reshape(ctx, found.inverse, args[0].matrix->shape))};
  if (wants_counts) fields[count++] = (oa_field){"counts", oa_of(found.counts)};
  return oa_fields_of(ctx, fields, count);
}

// A binary search for all the values at once. The answer lies in [low, low + span], and each step halves the span,
// which is the same for all. A NaN in `sorted` is never before a value, which suits its place at the end.
// The positions are floats as long as that is exact, since maps are several times faster on those.
static oa_matrix *count_before(oa_context *ctx, oa_matrix *sorted, oa_matrix *values, oa_formula is_before) {
  int axis = sorted->shape.rank - 1;
  int64_t span = oa_size(sorted, axis);
  if (span == 0) return oa_zeros(ctx, OA_I32, values->shape);
  oa_dtype dtype = span <= 1 << 24 ? OA_F32 : OA_I32;
  oa_matrix *low = oa_zeros(ctx, dtype, values->shape);
  for (; span > 1; span -= span / 2) {
    oa_frame enclosing = oa_enter(ctx, ctx->frame.op); // so that every step uses the same memory
    ctx->frame.device = enclosing.device;
    oa_matrix *middle = oa_with_integer(ctx, oa_formula_add, low, span / 2);
    oa_matrix *found = oa_gather(ctx, sorted, oa_as(ctx, middle, OA_I32), axis, plainly);
    oa_matrix *before = oa_compare(ctx, is_before, oa_of(found), oa_of(values), dtype);
    oa_evaluate_into(ctx, low, oa_formula_where, oa_of(middle), oa_of(low), oa_of(before));
    oa_leave(ctx, enclosing);
  }
  low = oa_as(ctx, low, OA_I32);
  oa_matrix *last =
      oa_compare(ctx, is_before, oa_of(oa_gather(ctx, sorted, low, axis, plainly)), oa_of(values), OA_I32);
  return oa_evaluate_into(ctx, low, oa_formula_add, oa_of(low), oa_of(last), oa_nil());
}

static oa_value search_sorted(oa_context *ctx, const oa_value *args) {
  oa_matrix *sorted = args[0].matrix, *values = oa_matrix_in(args[1]);
  int64_t length = oa_size(sorted, -1);
  if (length > INT32_MAX) return OA_REFUSE(ctx, "shape %s has positions beyond i32", OA_TEXT(sorted->shape));
  oa_value given = args[1];
  bool right = args[2].boolean;
  if (given.type == OA_NUMBER && !oa_is_float(sorted->dtype)) { // it is sought on its side of the integer next to it
    double number = isnan(given.number) ? INFINITY : given.number;
    if (!(sorted = oa_as(ctx, sorted, oa_promoted(sorted->dtype, OA_U8)))) return oa_nil();
    given = oa_convert(oa_number(number), sorted->dtype);
    if (given.number != number) right = given.number < number;
  }
  if (!values) values = oa_full(ctx, sorted->dtype, OA_SHAPE(1), oa_adopt(ctx, given, sorted->dtype));
  if (!values) return oa_nil();
  oa_shape shape = values->shape, rows = oa_shape_with(sorted->shape, sorted->shape.rank - 1, oa_size(values, -1));
  if (sorted->shape.rank == 1) values = flattened(ctx, values);
  if (sorted->shape.rank > 1) oa_expect_shape(ctx, "values", values, rows);
  sorted = oa_dense(ctx, sorted);
  if (oa_failed(ctx)) return oa_nil();
  oa_matrix *counts = count_before(ctx, sorted, values, right ? oa_formula_le : oa_formula_lt);
  if (oa_is_float(values->dtype)) {
    oa_matrix *is_nan = oa_compare(ctx, oa_formula_ne, oa_of(values), oa_of(values), OA_BOOL);
    counts = oa_where(ctx, is_nan, oa_integer(length), oa_of(counts), OA_I32);
  }
  return oa_of(oa_reshape(ctx, counts, shape));
}

static oa_matrix *holds(oa_context *ctx, oa_formula formula, oa_matrix *a, oa_value b) {
  return oa_compare(ctx, formula, oa_of(a), b, OA_BOOL);
}

// |a - b| in floats. Integers are subtracted before they are rounded, unless their difference wraps.
static oa_matrix *distance(oa_context *ctx, oa_matrix *a, oa_matrix *b, oa_dtype dtype) {
  oa_matrix *rough =
      oa_unary(ctx, oa_formula_abs, oa_binary(ctx, oa_formula_sub, oa_as(ctx, a, dtype), oa_as(ctx, b, dtype)));
  if (!rough || (a->dtype != OA_I32 && a->dtype != OA_I64)) return rough;
  oa_matrix *exact = oa_binary(ctx, oa_formula_sub, oa_binary(ctx, oa_formula_maximum, a, b),
                               oa_binary(ctx, oa_formula_minimum, a, b));
  return oa_where(ctx, holds(ctx, oa_formula_lt, exact, oa_integer(0)), oa_of(rough), oa_of(oa_cast(ctx, exact, dtype)),
                  dtype);
}

// |a - b| <= atol + rtol |b|, where an infinity is close only to itself.
static oa_value all_close(oa_context *ctx, const oa_value *args) {
  for (int i = 2; i <= 3; i++) {
    if (!(args[i].number >= 0))
      return OA_REFUSE(ctx, "%s must be at least 0, got %g", i == 2 ? "rtol" : "atol", args[i].number);
  }
  oa_matrix *a = args[0].matrix, *b = oa_matrix_in(args[1]);
  if (!b) b = oa_full(ctx, a->dtype, OA_SHAPE(1), oa_adopt(ctx, args[1], a->dtype));
  oa_dtype dtype = oa_promoted(a->dtype, OA_F32);
  oa_matrix *close = holds(ctx, oa_formula_eq, a, oa_of(b)), *off = distance(ctx, a, b, dtype);
  oa_matrix *relative = oa_scale(ctx, oa_unary(ctx, oa_formula_abs, oa_as(ctx, b, dtype)), args[2].number);
  oa_matrix *allowed = oa_with_number(ctx, oa_formula_add, relative, args[3].number);
  oa_matrix *near = oa_binary(ctx, oa_formula_bitwiseAnd, holds(ctx, oa_formula_le, off, oa_of(allowed)),
                              holds(ctx, oa_formula_lt, off, oa_number(INFINITY)));
  close = oa_binary(ctx, oa_formula_bitwiseOr, close, near);
  if (args[4].boolean) {
    oa_matrix *both_nan = oa_binary(ctx, oa_formula_bitwiseAnd, holds(ctx, oa_formula_ne, a, oa_of(a)),
                                    holds(ctx, oa_formula_ne, b, oa_of(b)));
    close = oa_binary(ctx, oa_formula_bitwiseOr, close, both_nan);
  }
  if (!close || !oa_expect_readable(ctx)) return oa_nil();
  bool all = oa_elements(close) == 0 ||
             oa_read_scalar(ctx, oa_reduce(ctx, OA_MINIMUM, close, OA_ALL_AXES(close))).integer != 0;
  return (oa_value){.type = OA_BOOLEAN, .boolean = all};
}

const oa_op oa_searching_ops[] = {
    OA_OP("nonzero", nonzero, 0, OA_CONSTANT,
          "The coordinates of the elements that are not 0, one to a row. The result is i32 [count, rank].",
          OA_ARG(OPERAND, x)),
    OA_OP("unique", unique, 0, OA_NO_GRADIENT,
          "The distinct elements, in ascending order. With either option the result is a table of values, and of "
          "inverse or counts.",
          OA_ARG(OPERAND, x), OA_BOOLEAN_OR(returnInverse, false), OA_BOOLEAN_OR(returnCounts, false)),
    OA_OP("bincount", bincount, 0, 0,
          "How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights there.",
          OA_ARG(INDICES, x), OA_OPTIONAL(OPERAND, weights), OA_INTEGER_OR(minLength, 0)),
    OA_OP("searchSorted", search_sorted, 0, OA_CONSTANT | OA_PROMOTE | OA_EXACT,
          "For each value, how many elements of an ascending sequence are below it. With right, equal ones count too.",
          OA_ARG(OPERAND, sorted), OA_ARG(OPERAND_OR_NUMBER, values), OA_BOOLEAN_OR(right, false)),
    OA_OP("allClose", all_close, 0, OA_CONSTANT | OA_PROMOTE | OA_WIDEN | OA_EXACT,
          "Whether |a - b| <= atol + rtol |b| everywhere, as true or false. The two broadcast, and b may be a number.",
          OA_ARG(OPERAND, a), OA_ARG(OPERAND_OR_NUMBER, b), OA_NUMBER_OR(rtol, 1e-5), OA_NUMBER_OR(atol, 1e-8),
          OA_BOOLEAN_OR(equalNan, false)),
    {0},
};
