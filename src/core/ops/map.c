// Element-wise formulas on matrices, and their one gradient rule.
#include "core/ops/map.h"

static oa_matrix *first_matrix(oa_value a, oa_value b, oa_value g) {
  return oa_matrix_in(a.type == OA_MATRIX ? a : b.type == OA_MATRIX ? b : g);
}

static oa_value constant_in(oa_value operand) { return oa_is_number(operand) ? operand : oa_nil(); }

static oa_matrix *launch(oa_context *ctx, oa_matrix *out, oa_formula formula, oa_dtype compute,
                         const oa_value *operands) {
  if (!out) return NULL;
  oa_map_params params = {
      formula, compute, {constant_in(operands[0]), constant_in(operands[1]), constant_in(operands[2])}};
  oa_run(ctx, oa_kernel_map, OA_LIST(out),
         OA_LIST(oa_matrix_in(operands[0]), oa_matrix_in(operands[1]), oa_matrix_in(operands[2])), OA_PARAMS(params));
  return oa_failed(ctx) ? NULL : out;
}

// A new matrix of the shape to which the operands broadcast.
static oa_matrix *new_result(oa_context *ctx, oa_dtype dtype, const oa_value *operands) {
  oa_shape shape = first_matrix(operands[0], operands[1], operands[2])->shape;
  for (int i = 1; i < OA_MAP_INPUTS; i++) {
    if (operands[i].type == OA_MATRIX && !oa_broadcast(ctx, &shape, &operands[i].matrix->shape)) return NULL;
  }
  return oa_new(ctx, dtype, shape);
}

oa_matrix *oa_evaluate_into(oa_context *ctx, oa_matrix *out, oa_formula formula, oa_value a, oa_value b, oa_value g) {
  if (oa_failed(ctx)) return NULL;
  const oa_matrix *first = first_matrix(a, b, g);
  return launch(ctx, out, formula, first ? first->dtype : out->dtype, (oa_value[]){a, b, g});
}

oa_matrix *oa_evaluate(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_value g) {
  if (oa_failed(ctx)) return NULL;
  const oa_value operands[] = {a, b, g};
  oa_dtype dtype = first_matrix(a, b, g)->dtype;
  return launch(ctx, new_result(ctx, dtype, operands), formula, dtype, operands);
}

oa_matrix *oa_compare(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_dtype dtype) {
  if (oa_failed(ctx)) return NULL;
  const oa_value operands[] = {a, b, oa_nil()};
  return launch(ctx, new_result(ctx, dtype, operands), formula, first_matrix(a, b, b)->dtype, operands);
}

oa_matrix *oa_copy_into(oa_context *ctx, oa_matrix *out, oa_matrix *source) {
  return oa_evaluate_into(ctx, out, oa_formula_copy, oa_of(source), oa_nil(), oa_nil());
}

oa_matrix *oa_fill(oa_context *ctx, oa_matrix *out, oa_value number) {
  if (!out) return NULL;
  return oa_evaluate_into(ctx, out, oa_formula_copy, oa_convert(number, out->dtype), oa_nil(), oa_nil());
}

oa_matrix *oa_full(oa_context *ctx, oa_dtype dtype, oa_shape shape, oa_value number) {
  return oa_fill(ctx, oa_new(ctx, dtype, shape), number);
}

oa_matrix *oa_zeros(oa_context *ctx, oa_dtype dtype, oa_shape shape) {
  return oa_full(ctx, dtype, shape, oa_integer(0));
}

typedef enum { UNDEFINED, READS_NOTHING, READS_A, READS_B, READS_BOTH, READS_RESULT } gradient_reads;

// For each formula and each of its operands `a` and `b`: the formula of that operand's gradient, and what it reads.
static const struct {
  gradient_reads reads;
  oa_formula formula;
} derivatives[OA_FORMULA_COUNT][2] = {
#define FORMULA(name, value)
#define UNARY(name, value, da_reads, da) [oa_formula_##name] = {{READS_##da_reads, oa_formula_##name##Bwd}},
#define BINARY(name, value, da_reads, da, db_reads, db)                                                                \
  [oa_formula_##name] = {{READS_##da_reads, oa_formula_##name##Bwd}, {READS_##db_reads, oa_formula_##name##BwdB}},
#include "core/kernels/formulas.def"
};

oa_formula oa_derivative(oa_formula formula, int operand) { return derivatives[formula][operand].formula; }

typedef struct {
  oa_formula formula;
  oa_value constants[2];
} map_memo;

// Operand 0 or 1 as the gradient formula that `needs` this sees it.
static oa_value tracked_operand(const oa_backward *pass, int operand, gradient_reads needs) {
  bool read = needs == READS_BOTH || (operand == 0 ? needs == READS_A || needs == READS_RESULT : needs == READS_B);
  return read && pass->saved[operand] ? oa_of(pass->saved[operand])
                                      : ((const map_memo *)pass->params)->constants[operand];
}

static void map_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_formula formula = ((const map_memo *)pass->params)->formula;
  for (int i = 0; i < 2; i++) {
    if (!oa_wanted(pass, i)) continue;
    bool unchanged = formula == oa_formula_add || formula == oa_formula_copy || (formula == oa_formula_sub && i == 0);
    oa_value a = tracked_operand(pass, 0, derivatives[formula][i].reads),
             b = tracked_operand(pass, 1, derivatives[formula][i].reads);
    pass->dx[i] = unchanged ? pass->dy[0] : oa_chain(ctx, formula, i, a, b, pass->dy[0]);
  }
}

oa_matrix *oa_map_with(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_value constant) {
  oa_matrix *y = oa_evaluate(ctx, formula, a, b, constant), *inputs[] = {oa_matrix_in(a), oa_matrix_in(b)};
  if (!y || derivatives[formula][0].reads == UNDEFINED || !oa_needs_tracking(ctx, (oa_matrices){inputs, 2})) return y;
  oa_matrix *saved[2] = {NULL, NULL};
  for (int i = 0; i < 2; i++) {
    gradient_reads needs = inputs[i] && inputs[i]->node ? derivatives[formula][i].reads : READS_NOTHING;
    if (needs == READS_A || needs == READS_BOTH) saved[0] = inputs[0];
    if (needs == READS_B || needs == READS_BOTH) saved[1] = inputs[1];
    if (needs == READS_RESULT) saved[0] = y;
  }
  map_memo memo = {formula, {constant_in(a), constant_in(b)}};
  return oa_track_differentiable(ctx, map_gradient, OA_LIST(y), (oa_matrices){inputs, 2}, (oa_matrices){saved, 2},
                                 OA_PARAMS(memo));
}

oa_matrix *oa_map(oa_context *ctx, oa_formula formula, oa_value a, oa_value b) {
  return oa_map_with(ctx, formula, a, b, oa_nil());
}

static void where_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_value dy = oa_of(pass->dy[0]), zero = oa_integer(0);
  if (oa_wanted(pass, 0)) pass->dx[0] = oa_where(ctx, pass->saved[0], dy, zero, dy.matrix->dtype);
  if (oa_wanted(pass, 1)) pass->dx[1] = oa_where(ctx, pass->saved[0], zero, dy, dy.matrix->dtype);
}

oa_matrix *oa_where(oa_context *ctx, oa_matrix *mask, oa_value a, oa_value b, oa_dtype dtype) {
  if (oa_failed(ctx)) return NULL;
  const oa_value operands[] = {a, b, oa_of(mask)};
  oa_matrix *y = launch(ctx, new_result(ctx, dtype, operands), oa_formula_where, dtype, operands);
  return oa_track_differentiable(ctx, where_gradient, OA_LIST(y), OA_LIST(oa_matrix_in(a), oa_matrix_in(b)),
                                 OA_LIST(mask), OA_NO_PARAMS);
}

// Whether writing `target` element by element could change `source` before it is read.
static bool interferes(const oa_matrix *target, const oa_matrix *source) {
  if (target->storage != source->storage) return oa_may_share_memory(target->storage, source->storage);
  bool same_view = target->offset == source->offset && oa_same_shape(&target->shape, &source->shape) &&
                   memcmp(target->stride, source->stride, (size_t)target->shape.rank * sizeof(int64_t)) == 0;
  int64_t target_first, target_end, source_first, source_end;
  oa_extent(target, &target_first, &target_end);
  oa_extent(source, &source_first, &source_end);
  return !same_view && target_first < source_end && source_first < target_end;
}

oa_value oa_storable(oa_context *ctx, oa_value source, oa_dtype dtype) {
  const oa_matrix *m = oa_matrix_in(source);
  if (!m) return oa_adopt(ctx, source, dtype);
  if (oa_is_float(dtype) || oa_promoted(m->dtype, dtype) == dtype) return source;
  return OA_REFUSE(ctx, "the dtypes differ, and %s does not fit %s; cast it first", OA_DESCRIBE(source),
                   oa_dtype_name(dtype));
}

void oa_update(oa_context *ctx, oa_formula formula, oa_matrix *target, oa_value source) {
  oa_matrix *given = oa_matrix_in(source);
  if (!target || !oa_expect_broadcast(ctx, "the source", given, target->shape)) return;
  if (given && interferes(target, given)) source = oa_of(oa_copy_into(ctx, oa_new_like(ctx, given), given));
  if (!oa_begin_write(ctx, target, OA_LIST(given))) return;
  if (formula == oa_formula_copy) {
    oa_evaluate_into(ctx, target, formula, source, oa_nil(), oa_nil());
  } else {
    oa_evaluate_into(ctx, target, formula, oa_of(target), source, oa_nil());
  }
}
