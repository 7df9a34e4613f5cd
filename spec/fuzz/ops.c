// The target for op arguments: any row of the op table, with arguments mostly of the kinds that it asks for, and then
// the backward pass. Zero bytes give small plausible values, so that most inputs get past the checks.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/ops/backward.h"
#include "core/ops/ops.h"
#include "fuzz.h"

enum { MOST_ELEMENTS = 1 << 12, DEEPEST_TABLE = 3, RARELY = 16 };

#define ONE_OF(input, choices) ((choices)[choose(input, OA_COUNT(choices))])

static const int64_t sizes[] = {2, 1, 3, 4, 0, 5, 6, 8, 9, 17, 32, 33};
static const int64_t integers[] = {
    1,         0,        2, -1, 3, 4, -2, 8, -9, 33, 1 << 20, INT32_MAX, INT32_MIN, INT64_C(1) << 32, INT64_C(1) << 62,
    INT64_MAX, INT64_MIN};
static const double numbers[] = {0.5, 0, 1, -1, 2, 1e-5, 3.5, 1e30, -1e30, 1e300, 1e-320, INFINITY, -INFINITY, NAN};
static const char *const words[] = {"",   "f32", "f64", "f16",     "bf16",     "i32", "i64", "u8",   "bool",
                                    "q8", "q4",  "cpu", "nearest", "bilinear", "add", "set", "auto", "abcdefgh"};
static const char *const keys[] = {"causal", "mask",   "scale",   "keyLength", "batch",
                                   "seqLen", "nHeads", "headDim", "stateSize", "hasZ"};

typedef struct {
  oa_context *ctx;
  fuzz_input input;
  oa_dtype dtype; // of most operands
  oa_shape shape; // of the last matrix, which the next is likely to share
} maker;

static bool rarely(maker *m) { return choose(&m->input, RARELY) == RARELY - 1; }

static oa_value make_number(maker *m) {
  return choose(&m->input, 2) ? oa_number(ONE_OF(&m->input, numbers)) : oa_integer(ONE_OF(&m->input, integers));
}

static oa_value make_word(maker *m) {
  const char *word = ONE_OF(&m->input, words);
  return oa_string(word, strlen(word));
}

static void choose_shape(maker *m) {
  if (choose(&m->input, 2) == 0) return;
  m->shape.rank = 1 + choose(&m->input, rarely(m) ? OA_MAX_RANK : 4);
  for (int axis = 0; axis < m->shape.rank; axis++) {
    m->shape.size[axis] = ONE_OF(&m->input, sizes);
    if (oa_shape_product(&m->shape, 0, axis + 1) > MOST_ELEMENTS) m->shape.size[axis] = 1;
  }
}

// Leaves the matrix dense, or lays it out as a transposed, flipped or stretched view.
static void choose_layout(maker *m, oa_matrix *x) {
  int axis = choose(&m->input, x->shape.rank);
  switch (oa_elements(x) > 0 ? choose(&m->input, 6) : 0) {
  case 1:
    for (int i = 0; i < x->shape.rank; i++) x->stride[i] = oa_shape_product(&x->shape, 0, i);
    break;
  case 2:
    x->offset = (x->shape.size[axis] - 1) * x->stride[axis];
    x->stride[axis] = -x->stride[axis];
    break;
  case 3: x->stride[axis] = 0; break;
  default: break;
  }
}

// In memory of its exact size, unlike the pool's, so that a step past its end is seen.
static oa_matrix *make_matrix(maker *m, oa_dtype dtype) {
  if (rarely(m)) dtype = choose(&m->input, OA_DTYPE_COUNT);
  choose_shape(m);
  int64_t count = oa_shape_product(&m->shape, 0, m->shape.rank);
  void *elements = malloc(oa_max(count * (int64_t)oa_dtype_size(dtype), 1));
  if (!elements) abort();
  int period = 1 + choose(&m->input, 4);
  oa_value special = make_number(m);
  for (int64_t i = 0; i < count; i++) oa_write_element(elements, i, dtype, i == 1 ? special : oa_integer(i % period));
  oa_matrix *x = oa_borrow(m->ctx, dtype, m->shape, elements, free, elements);
  if (!x) return NULL;
  choose_layout(m, x);
  if (oa_is_float(dtype) && choose(&m->input, 2) == 0) oa_require_gradient(m->ctx, x, true);
  return x;
}

static oa_value make_quantized(maker *m) {
  oa_value args[OA_MAX_ARGUMENTS] = {oa_of(make_matrix(m, OA_F32)), oa_string(choose(&m->input, 2) ? "q4" : "q8", 2)};
  bool recording = m->ctx->frame.tracking;
  oa_value weights = oa_failed(m->ctx) ? oa_nil() : oa_call(m->ctx, oa_find_op("quantize"), args, 2);
  m->ctx->frame.tracking = recording;
  return weights;
}

static oa_value make_value(maker *m, oa_argument_kind kind, int depth);

static oa_value make_table(maker *m, oa_argument_kind item_kind, int field_count, int depth) {
  static const int lengths[] = {2, 1, 3, 4, 0, 5, OA_MAX_RANK, OA_MAX_RANK + 1};
  int item_count = field_count > 0 ? 0 : ONE_OF(&m->input, lengths);
  oa_value table = oa_new_table(m->ctx, item_count, field_count);
  for (int i = 0; i < item_count && !oa_failed(m->ctx); i++)
    table.table->items[i] = make_value(m, item_kind, depth + 1);
  for (int i = 0; i < field_count && !oa_failed(m->ctx); i++) {
    table.table->fields[i].name = ONE_OF(&m->input, keys);
    table.table->fields[i].value = make_value(m, OA_ARG_ANY, depth + 1);
  }
  return table;
}

static oa_value make_value(maker *m, oa_argument_kind kind, int depth) {
  if (depth == DEEPEST_TABLE || oa_failed(m->ctx)) return oa_nil();
  switch (kind) {
  case OA_ARG_OPERAND:
  case OA_ARG_FLOAT:
  case OA_ARG_MATRIX: return oa_of(make_matrix(m, m->dtype));
  case OA_ARG_INDICES: return oa_of(make_matrix(m, OA_I32));
  case OA_ARG_QUANTIZED: return make_quantized(m);
  case OA_ARG_WEIGHTS: return make_value(m, choose(&m->input, 2) ? OA_ARG_QUANTIZED : OA_ARG_OPERAND, depth);
  case OA_ARG_SOURCE:
  case OA_ARG_OPERAND_OR_NUMBER: return make_value(m, choose(&m->input, 2) ? OA_ARG_NUMBER : OA_ARG_OPERAND, depth);
  case OA_ARG_OPERANDS:
  case OA_ARG_MATRICES: return make_table(m, OA_ARG_OPERAND, 0, depth);
  case OA_ARG_INTEGER: return oa_integer(ONE_OF(&m->input, integers));
  case OA_ARG_NUMBER: return make_number(m);
  case OA_ARG_BOOLEAN: return (oa_value){.type = OA_BOOLEAN, .boolean = choose(&m->input, 2)};
  case OA_ARG_STRING:
  case OA_ARG_DTYPE: return make_word(m);
  case OA_ARG_SHAPE: return make_table(m, OA_ARG_INTEGER, 0, depth);
  case OA_ARG_TABLE: return make_table(m, OA_ARG_ANY, choose(&m->input, 4), depth);
  default: {
    const oa_argument_kind kinds[] = {OA_ARG_INTEGER, OA_ARG_SHAPE,   OA_ARG_TABLE,  OA_ARG_OPERAND,  OA_ARG_INDICES,
                                      OA_ARG_NUMBER,  OA_ARG_BOOLEAN, OA_ARG_STRING, OA_ARG_QUANTIZED};
    return rarely(m) ? oa_nil() : make_value(m, ONE_OF(&m->input, kinds), depth);
  }
  }
}

// By two bytes, which count through the table and wrap around.
static const oa_op *choose_op(fuzz_input *input) {
  int position = choose(input, 4) << 8;
  position += choose(input, 256);
  for (int family = 0;; family = oa_op_families[family + 1] ? family + 1 : 0) {
    for (const oa_op *op = oa_op_families[family]; op->name; op++) {
      if (position-- == 0) return op;
    }
  }
}

static oa_matrix *first_matrix(oa_value result) {
  if (result.type != OA_TABLE) return oa_matrix_in(result);
  if (result.table->item_count > 0) return first_matrix(result.table->items[0]);
  return result.table->field_count > 0 ? first_matrix(result.table->fields[0].value) : NULL;
}

static void describe(oa_value value) {
  fprintf(stderr, " %s", value.type == OA_TABLE ? "{" : OA_DESCRIBE(value));
  if (value.type != OA_TABLE) return;
  for (int i = 0; i < value.table->item_count; i++) describe(value.table->items[i]);
  for (int i = 0; i < value.table->field_count; i++) {
    fprintf(stderr, " %s =", value.table->fields[i].name);
    describe(value.table->fields[i].value);
  }
  fputs(" }", stderr);
}

void fuzz_ops(oa_context *ctx, fuzz_input input) {
  maker m = {.ctx = ctx, .input = input, .shape = OA_SHAPE(2, 2, 2, 2)};
  const oa_op *op = choose_op(&m.input);
  m.shape.rank -= choose(&m.input, m.shape.rank);
  m.dtype = choose(&m.input, OA_DTYPE_COUNT);
  oa_value args[OA_MAX_ARGUMENTS];
  int count = 0;
  for (; op->arguments[count].name; count++) {
    const oa_argument *argument = &op->arguments[count];
    bool is_left_out = argument->optional && choose(&m.input, 2) == 0;
    args[count] = is_left_out ? oa_nil() : make_value(&m, rarely(&m) ? OA_ARG_ANY : argument->kind, 0);
  }
  if (oa_failed(ctx)) return;
  for (int i = 0; getenv("OA_FUZZ_SHOW") && i < count; i++) {
    fprintf(stderr, "%s: %s =", op->name, op->arguments[i].name);
    describe(args[i]);
    fputs("\n", stderr);
  }

  oa_value result = oa_call(ctx, op, args, count);
  inspect(ctx, result);
  oa_matrix *output = oa_failed(ctx) ? NULL : first_matrix(result);
  oa_matrix *loss = output && output->node ? oa_sum(ctx, output, OA_ALL_AXES(output)) : NULL;
  if (loss) oa_run_backward(ctx, loss);
}
