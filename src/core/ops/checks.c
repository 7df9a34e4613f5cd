// Checks that many ops share.
#include <stdio.h>

#include "core/ops/ops.h"

bool oa_expect_shape(oa_context *ctx, const char *name, const oa_matrix *x, oa_shape shape) {
  return !oa_failed(ctx) && OA_CHECK(ctx, !x || oa_same_shape(&x->shape, &shape), "%s must have shape %s, got %s", name,
                                     OA_TEXT(shape), OA_TEXT(x->shape));
}

bool oa_expect_rank(oa_context *ctx, const char *name, const oa_matrix *x, int lowest, int highest) {
  if (oa_failed(ctx)) return false;
  if (!x || (x->shape.rank >= lowest && x->shape.rank <= highest)) return true;
  bool too_few = x->shape.rank < lowest;
  const char *bound = lowest == highest ? "" : too_few ? "at least " : "at most ";
  oa_fail(ctx, "%s must have rank %s%d, got shape %s", name, bound, too_few ? lowest : highest, OA_TEXT(x->shape));
  return false;
}

bool oa_expect_elements(oa_context *ctx, const char *name, const oa_matrix *x, int64_t count) {
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, !x || oa_elements(x) == count, "%s must have %" PRId64 " element%s, got shape %s", name, count,
                  count == 1 ? "" : "s", OA_TEXT(x->shape));
}

bool oa_expect_broadcast(oa_context *ctx, const char *name, const oa_matrix *x, oa_shape shape) {
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, !x || oa_broadcasts_to(&x->shape, &shape), "%s of shape %s does not broadcast to %s", name,
                  OA_TEXT(x->shape), OA_TEXT(shape));
}

bool oa_expect_at_least(oa_context *ctx, const char *name, int64_t value, int64_t lowest) {
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, value >= lowest, "%s must be at least %" PRId64 ", got %" PRId64, name, lowest, value);
}

bool oa_expect_no_nan(oa_context *ctx, const char *name, oa_matrix *x) {
  if (!x || !oa_is_float(x->dtype) || oa_elements(x) == 0) return !oa_failed(ctx);
  double largest = oa_read_scalar(ctx, oa_reduce(ctx, OA_MAXIMUM, x, OA_ALL_AXES(x))).number;
  return !oa_failed(ctx) &&
         OA_CHECK(ctx, largest == largest, "the %s, of shape %s, holds a NaN", name, OA_TEXT(x->shape));
}

bool oa_expect_array(oa_context *ctx, const char *name, const oa_table *table) {
  return !oa_failed(ctx) && OA_CHECK(ctx, table->field_count == 0, "%s must be an array, got the field '%.40s'", name,
                                     table->fields[0].name);
}

bool oa_expect_indices(oa_context *ctx, const char *name, oa_value value) {
  const oa_matrix *m = oa_matrix_in(value);
  const char *advice = m && m->dtype == OA_BOOL ? "; a mask holds no positions: choose by it with oa.where or "
                                                  "oa.compactRows, or use it as 0 and 1 with mask:cast \"i32\""
                                                : "";
  return OA_CHECK(ctx, m && oa_is_integer(m->dtype), "%s must be an integer matrix, got %s%s", name, OA_DESCRIBE(value),
                  advice);
}

static oa_shape squeezed(oa_shape shape) {
  oa_shape kept = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.size[axis] != 1) kept.size[kept.rank++] = shape.size[axis];
  }
  return kept;
}

bool oa_expect_aligned(oa_context *ctx, const char *name, const oa_matrix *x, const char *whose, oa_shape shape) {
  if (oa_failed(ctx)) return false;
  oa_shape given = squeezed(x->shape), wanted = squeezed(shape);
  bool aligned = oa_elements(x) == oa_shape_product(&shape, 0, shape.rank) &&
                 (given.rank <= 1 || wanted.rank <= 1 || oa_same_shape(&given, &wanted));
  return OA_CHECK(ctx, aligned, "%s must have one element per row of %s, in shape %s or flat, got shape %s", name,
                  whose, OA_TEXT(shape), OA_TEXT(x->shape));
}

void oa_refuse_where(oa_context *ctx, oa_matrix *suspects, oa_matrix *x, const char *complaint) {
  oa_refuse_params params = {complaint};
  oa_run(ctx, oa_kernel_refuse, OA_LIST(suspects), OA_LIST(x ? oa_dense(ctx, oa_alias(ctx, x)) : suspects),
         OA_PARAMS(params));
}

void *oa_refuse_detaching(oa_context *ctx, const char *name) {
  return oa_fail(
      ctx, "%s needs a gradient, which this op would not pass on; detach it, or call the op inside oa.noGrad", name);
}

bool oa_read_axes(oa_context *ctx, oa_value axes, int rank, unsigned *mask) {
  *mask = axes.type == OA_NIL ? (1U << rank) - 1 : 0;
  if (axes.type == OA_NIL) return true;
  oa_table list = oa_as_list(&axes);
  if (!oa_expect_array(ctx, "the axes", &list)) return false;
  for (int i = 0; i < list.item_count; i++) {
    int64_t given;
    int axis = oa_expect_integer(ctx, list.items[i], "an axis", &given) ? oa_resolve_axis(ctx, given, rank) : -1;
    if (axis < 0 || !OA_CHECK(ctx, !(*mask >> axis & 1), "axis %d is named twice", axis)) return false;
    *mask |= 1U << axis;
  }
  return true;
}

int oa_read_choice(oa_context *ctx, const char *name, oa_value given, const char *const *choices) {
  for (int i = 0; choices[i]; i++) {
    if (given.length == strlen(choices[i]) && strcmp(given.text, choices[i]) == 0) return i;
  }
  char known[256] = "";
  for (size_t i = 0, used = 0; choices[i] && used < sizeof known; i++) {
    const char *joint = choices[i + 1] ? ", " : " or ";
    used += (size_t)snprintf(known + used, sizeof known - used, "%s'%s'", i > 0 ? joint : "", choices[i]);
  }
  oa_fail(ctx, "%s must be %s, got %s", name, known, OA_DESCRIBE(given));
  return -1;
}
