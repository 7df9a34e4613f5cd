// The host's calls on matrices, autograd among them.
#include "api/engine.h"
#include "core/ops/ops.h"

bool oa_expect_own(oa_context *ctx, const oa_matrix *m) {
  return !oa_failed(ctx) && OA_CHECK(ctx, m, "expected a matrix, got NULL") &&
         OA_CHECK(ctx, oa_device_of(m)->ctx == ctx, "the matrix belongs to another engine");
}

// Also moves the frame to the matrix's device.
static bool expect_matrix(oa_context *ctx, oa_matrix *m) {
  if (!oa_expect_own(ctx, m)) return false;
  ctx->frame.device = oa_device_of(m);
  return OA_CHECK(ctx, !m->quantization, "expected a matrix, got %s weights", oa_matrix_dtype(m));
}

static bool expect_elements(oa_context *ctx, oa_matrix *m, const void *elements, size_t bytes) {
  return expect_matrix(ctx, m) && OA_CHECK(ctx, elements || bytes == 0, "the elements are NULL") &&
         OA_CHECK(ctx, bytes == oa_bytes(m), "%s takes %zu bytes, got %zu", OA_DESCRIBE(oa_of(m)), oa_bytes(m), bytes);
}

typedef struct {
  oa_dtype dtype;
  oa_shape shape;
} layout;

static layout read_layout(oa_context *ctx, const char *dtype, const int64_t *shape, int rank) {
  layout result = {OA_F32, OA_SHAPE(0)};
  if (OA_CHECK(ctx, dtype && oa_dtype_named(dtype, &result.dtype),
               "dtype must be one of " OA_DTYPE_NAMES ", got '%.40s'", dtype ? dtype : "") &&
      OA_CHECK(ctx, shape && rank >= 1 && rank <= OA_MAX_RANK, "shape must have 1 to %d sizes, got %d", OA_MAX_RANK,
               shape ? rank : 0)) {
    result.shape.rank = rank;
    memcpy(result.shape.size, shape, (size_t)rank * sizeof *shape);
  }
  return result;
}

oa_matrix *oa_matrix_new(oa_engine *engine, const char *dtype, const int64_t *shape, int rank, const void *elements) {
  oa_context *ctx = engine->ctx;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  layout wanted = read_layout(ctx, dtype, shape, rank);
  oa_matrix *m =
      elements ? oa_upload(ctx, wanted.dtype, wanted.shape, elements) : oa_zeros(ctx, wanted.dtype, wanted.shape);
  return oa_engine_return(engine, enclosing, m);
}

oa_matrix *oa_matrix_wrap(oa_engine *engine, const char *dtype, const int64_t *shape, int rank, void *elements,
                          void (*release)(void *owner), void *owner) {
  oa_context *ctx = engine->ctx;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  layout wanted = read_layout(ctx, dtype, shape, rank);
  if (!elements) oa_fail(ctx, "the elements are NULL");
  return oa_engine_return(engine, enclosing, oa_borrow(ctx, wanted.dtype, wanted.shape, elements, release, owner));
}

oa_matrix *oa_matrix_to(oa_engine *engine, oa_matrix *m, const char *device) {
  oa_context *ctx = engine->ctx;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_device *target = oa_expect_own(ctx, m) ? oa_device_open(ctx, device ? device : "") : NULL;
  if (target) m = m->quantization ? oa_quantized_to_device(ctx, m, target).matrix : oa_to_device(ctx, m, target);
  return oa_engine_return(engine, enclosing, m);
}

const char *oa_matrix_dtype(const oa_matrix *m) {
  if (!m) return NULL;
  return m->quantization ? oa_quantization_name(m->quantization) : oa_dtype_name(m->dtype);
}

int oa_matrix_rank(const oa_matrix *m) { return m ? m->shape.rank : 0; }
const int64_t *oa_matrix_shape(const oa_matrix *m) { return m ? m->shape.size : NULL; }

void *oa_matrix_data(const oa_matrix *m) {
  if (!m || m->quantization || !oa_is_dense(m)) return NULL;
  const oa_context *ctx = oa_device_of(m)->ctx;
  if (oa_device_of(m) != ctx->cpu || ctx->observer) return NULL;
  m->storage->original->exposed = true;
  return oa_data(m);
}

void oa_matrix_read(oa_engine *engine, oa_matrix *m, void *elements, size_t bytes) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  if (expect_elements(engine->ctx, m, elements, bytes)) oa_download(engine->ctx, m, elements);
  oa_engine_leave(engine, enclosing);
}

void oa_matrix_write(oa_engine *engine, oa_matrix *m, const void *elements, size_t bytes) {
  oa_context *ctx = engine->ctx;
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_matrix *values = expect_elements(ctx, m, elements, bytes) ? oa_upload(ctx, m->dtype, m->shape, elements) : NULL;
  if (values) oa_update(ctx, oa_formula_copy, m, oa_of(values));
  oa_engine_leave(engine, enclosing);
}

oa_matrix *oa_matrix_require_grad(oa_engine *engine, oa_matrix *m, bool required) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  if (expect_matrix(engine->ctx, m)) oa_require_gradient(engine->ctx, m, required);
  return oa_engine_leave(engine, enclosing) ? m : NULL;
}

void oa_matrix_backward(oa_engine *engine, oa_matrix *loss) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  if (expect_matrix(engine->ctx, loss)) engine->run_backward(engine, loss);
  oa_engine_leave(engine, enclosing);
}

oa_matrix *oa_matrix_grad(oa_engine *engine, oa_matrix *m) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_matrix *gradient = expect_matrix(engine->ctx, m) ? oa_alias(engine->ctx, oa_gradient_of(m)) : NULL;
  return oa_engine_return(engine, enclosing, gradient);
}

void oa_matrix_zero_grad(oa_engine *engine, oa_matrix *m) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  if (expect_matrix(engine->ctx, m)) oa_drop_gradient(engine->ctx, m);
  oa_engine_leave(engine, enclosing);
}
