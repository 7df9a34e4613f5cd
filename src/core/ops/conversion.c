// Copies between dtypes, devices and the host.
#include "core/observer.h"
#include "core/ops/ops.h"

static void pass_through(oa_context *ctx, const oa_backward *pass) {
  (void)ctx;
  pass->dx[0] = pass->dy[0];
}

oa_matrix *oa_track_unchanged(oa_context *ctx, oa_matrix *y, oa_matrix *x) {
  return oa_track_differentiable(ctx, pass_through, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES, OA_NO_PARAMS);
}

oa_matrix *oa_cast(oa_context *ctx, oa_matrix *x, oa_dtype dtype) {
  return x ? oa_track_unchanged(ctx, oa_copy_into(ctx, oa_new(ctx, dtype, x->shape), x), x) : NULL;
}

oa_matrix *oa_copy(oa_context *ctx, oa_matrix *x) { return x ? oa_cast(ctx, x, x->dtype) : NULL; }
oa_matrix *oa_as(oa_context *ctx, oa_matrix *x, oa_dtype dtype) {
  return x && x->dtype != dtype ? oa_cast(ctx, x, dtype) : x;
}
oa_matrix *oa_dense(oa_context *ctx, oa_matrix *x) { return x && !oa_is_dense(x) ? oa_copy(ctx, x) : x; }

bool oa_download(oa_context *ctx, oa_matrix *x, void *elements) {
  if (oa_failed(ctx) || !oa_expect_readable(ctx)) return false;
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op);
  ctx->frame.device = oa_device_of(x);
  x = oa_dense(ctx, oa_alias(ctx, x));
  if (x && oa_bytes(x) > 0) {
    oa_device_of(x)->backend->download(ctx, x->storage, (size_t)x->offset * oa_dtype_size(x->dtype), elements,
                                       oa_bytes(x));
  }
  oa_leave(ctx, enclosing);
  return !oa_failed(ctx);
}

oa_value oa_read_scalar(oa_context *ctx, oa_matrix *x) {
  if (oa_failed(ctx) || !oa_expect_readable(ctx)) return oa_nil();
  oa_element element = {0};
  size_t size = oa_dtype_size(x->dtype);
  oa_device_of(x)->backend->download(ctx, x->storage, (size_t)x->offset * size, &element, size);
  return oa_read_element(&element, 0, x->dtype);
}

static void transfer_gradient(oa_context *ctx, const oa_backward *pass) {
  pass->dx[0] = oa_to_device(ctx, pass->dy[0], *(oa_device *const *)pass->params);
}

// To or from the CPU. It leaves the frame on `device`.
static oa_matrix *transferred(oa_context *ctx, oa_matrix *x, oa_device *device) {
  ctx->frame.device = oa_device_of(x);
  x = oa_dense(ctx, oa_alias(ctx, x));
  ctx->frame.device = device;
  oa_matrix *y = oa_new_like(ctx, x);
  if (y && oa_bytes(y) > 0) oa_transfer(ctx, y, x);
  return oa_failed(ctx) ? NULL : y;
}

oa_matrix *oa_to_device(oa_context *ctx, oa_matrix *x, oa_device *device) {
  if (oa_failed(ctx)) return NULL;
  oa_device *source = oa_device_of(x), *current = ctx->frame.device;
  if (source == device) return oa_track_unchanged(ctx, oa_alias(ctx, x), x);
  oa_matrix *y = source == ctx->cpu ? x : transferred(ctx, x, ctx->cpu);
  if (y && device != ctx->cpu) y = transferred(ctx, y, device);
  ctx->frame.device = current;
  return oa_track_differentiable(ctx, transfer_gradient, OA_LIST(y), OA_LIST(x), OA_NO_MATRICES,
                                 (oa_params){&source, sizeof(oa_device *)});
}

static oa_value from_bytes(oa_context *ctx, const oa_value *args) {
  const oa_shape *shape = args[1].shape;
  if (!oa_check_shape(ctx, shape)) return oa_nil();
  size_t bytes = (size_t)oa_shape_product(shape, 0, shape->rank) * oa_dtype_size(args[2].dtype);
  if (bytes != args[0].length) {
    return OA_REFUSE(ctx, "shape %s of %s takes %zu bytes, got %zu", OA_TEXT(*shape), oa_dtype_name(args[2].dtype),
                     bytes, args[0].length);
  }
  return oa_of(oa_upload(ctx, args[2].dtype, *shape, args[0].text));
}

static oa_value from_int32(oa_context *ctx, const oa_value *args) {
  const oa_table *values = args[0].table;
  const oa_shape *shape = args[1].shape;
  if (!oa_check_shape(ctx, shape) || !oa_expect_array(ctx, "values", values)) return oa_nil();
  if (oa_shape_product(shape, 0, shape->rank) != values->item_count) {
    return OA_REFUSE(ctx, "%d values do not fill shape %s", values->item_count, OA_TEXT(*shape));
  }
  void *elements = oa_scratch(ctx, (size_t)values->item_count, oa_dtype_size(args[2].dtype));
  for (int i = 0; i < values->item_count && !oa_failed(ctx); i++) {
    oa_write_element(elements, i, args[2].dtype, oa_adopt(ctx, values->items[i], OA_I32));
  }
  return oa_of(oa_upload(ctx, args[2].dtype, *shape, elements));
}

static oa_value copy_to_host(oa_context *ctx, const oa_value *args) {
  char *bytes = oa_scratch(ctx, oa_bytes(args[0].matrix), 1);
  oa_download(ctx, args[0].matrix, bytes);
  return oa_string(bytes, oa_bytes(args[0].matrix));
}

static oa_value scalar(oa_context *ctx, const oa_value *args) {
  oa_expect_elements(ctx, "x", args[0].matrix, 1);
  return oa_read_scalar(ctx, args[0].matrix);
}

static oa_value cast(oa_context *ctx, const oa_value *args) {
  return oa_of(oa_cast(ctx, args[0].matrix, args[1].dtype));
}

static oa_value cast_into(oa_context *ctx, const oa_value *args) {
  oa_expect_shape(ctx, "dst", args[1].matrix, args[0].matrix->shape);
  oa_update(ctx, oa_formula_copy, args[1].matrix, args[0]);
  return oa_nil();
}

static oa_value copy(oa_context *ctx, const oa_value *args) { return oa_of(oa_copy(ctx, args[0].matrix)); }
static oa_value detach(oa_context *ctx, const oa_value *args) { return oa_of(oa_alias(ctx, args[0].matrix)); }

const oa_op oa_conversion_ops[] = {
    OA_OP("fromBytes", from_bytes, 0, 0, "A matrix from packed little-endian elements.", OA_ARG(STRING, bytes),
          OA_ARG(SHAPE, shape), OA_DTYPE_OR(dtype, "f32")),
    OA_OP("fromInt32", from_int32, 0, 0, "A matrix from a flat array of integers.", OA_ARG(TABLE, values),
          OA_ARG(SHAPE, shape), OA_DTYPE_OR(dtype, "i32")),
    OA_OP("copyToHost", copy_to_host, 0, 0, "The packed elements, as a string. fromBytes takes it back.",
          OA_ARG(OPERAND, x)),
    OA_OP("scalar", scalar, 0, 0, "The only element, as a number.", OA_ARG(OPERAND, x)),
    OA_OP("cast", cast, 0, 0, "A copy in another dtype. To an integer it truncates and saturates.", OA_ARG(OPERAND, x),
          OA_ARG(DTYPE, dtype)),
    OA_OP("castInto", cast_into, 0, 0, "Writes src into dst, converting its dtype.", OA_ARG(MATRIX, src),
          OA_ARG(MATRIX, dst)),
    OA_OP("copy", copy, 0, 0, "An independent copy.", OA_ARG(OPERAND, x)),
    OA_OP("detach", detach, 0, 0, "A view that needs no gradient.", OA_ARG(OPERAND, x)),
    {0},
};
