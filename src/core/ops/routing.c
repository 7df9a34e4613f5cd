#include "core/ops/routing.h"

#include "core/kernels/routing.h"

static bool expect_i32(oa_context *ctx, int64_t count) {
  return !oa_failed(ctx) && OA_CHECK(ctx, count <= INT32_MAX, "%" PRId64 " positions are beyond i32", count);
}

static oa_matrix *checked(oa_context *ctx, oa_matrix *indices, oa_check_indices_params params) {
  if (!expect_i32(ctx, params.limit)) return NULL;
  oa_matrix *out = oa_new(ctx, OA_I32, indices->shape), *source = oa_dense(ctx, indices);
  oa_run(ctx, oa_kernel_check_indices, OA_LIST(out), OA_LIST(source), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : out;
}

oa_matrix *oa_checked_indices(oa_context *ctx, const char *noun, oa_matrix *indices, int64_t limit) {
  return checked(ctx, indices, (oa_check_indices_params){.noun = noun, .limit = limit});
}

oa_matrix *oa_checked_subscripts(oa_context *ctx, const char *noun, oa_matrix *indices, int64_t limit,
                                 int32_t fallback) {
  return checked(ctx, indices, (oa_check_indices_params){noun, limit, .from_end = true, .fallback = fallback});
}

oa_matrix *oa_checked_offsets(oa_context *ctx, oa_matrix *offsets, int64_t groups, int64_t rows) {
  if (!expect_i32(ctx, groups) || !oa_expect_shape(ctx, "offsets", offsets, OA_SHAPE(groups + 1))) return NULL;
  return checked(ctx, offsets, (oa_check_indices_params){"offset", rows + 1, .offsets = true});
}

oa_partition oa_partition_keys(oa_context *ctx, oa_matrix *keys, int64_t groups) {
  if (!keys || !expect_i32(ctx, oa_elements(keys))) return (oa_partition){0};
  oa_partition parts = {.offsets = oa_new(ctx, OA_I32, OA_SHAPE(groups + 1))};
  parts.order = oa_new(ctx, OA_I32, OA_SHAPE(oa_elements(keys)));
  parts.inverse = oa_new_like(ctx, parts.order);
  parts.sorted = oa_new_like(ctx, parts.order);
  oa_run(ctx, oa_kernel_partition, OA_LIST(parts.offsets, parts.order, parts.inverse, parts.sorted), OA_LIST(keys),
         OA_NO_PARAMS);
  return parts;
}

oa_matrix *oa_counting(oa_context *ctx, int64_t count) {
  oa_matrix *ones = oa_full(ctx, OA_I32, OA_SHAPE(count), oa_integer(1));
  return oa_scan(ctx, ones, 0, (oa_scan_params){.exclusive = true}, OA_I32);
}
