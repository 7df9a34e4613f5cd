// Runs a row of the op table: puts named arguments in place, checks them all, fills in defaults and applies its flags.
#include <stdio.h>

#include "core/ops/ops.h"

// What the arguments that have been read say about the call.
typedef struct {
  bool promotes;            // the operands may differ in dtype
  const oa_matrix *located; // the first matrix of any kind
  const char *operand_name; // the first operand; NULL while there is none
  oa_dtype dtype;           // the one that the operands have in common
  bool mixed;               // some operand has another dtype than that
  bool long_integers;       // some operand is i32 or i64
  const oa_matrix *tracked; // the first operand that needs a gradient
  const char *tracked_name;
} call_facts;

static const char *const expectations[] = {
    [OA_ARG_OPERAND] = "a matrix",
    [OA_ARG_FLOAT] = "a float matrix",
    [OA_ARG_WEIGHTS] = "a matrix or quantized weights",
    [OA_ARG_OPERAND_OR_NUMBER] = "a matrix or a number",
    [OA_ARG_OPERANDS] = "an array of one or more matrices",
    [OA_ARG_MATRIX] = "a matrix",
    [OA_ARG_SOURCE] = "a matrix or a number",
    [OA_ARG_QUANTIZED] = "the result of quantize",
    [OA_ARG_INDICES] = "an integer matrix",
    [OA_ARG_MATRICES] = "an array of matrices",
    [OA_ARG_INTEGER] = "an integer",
    [OA_ARG_NUMBER] = "a number",
    [OA_ARG_BOOLEAN] = "true or false",
    [OA_ARG_STRING] = "a string",
    [OA_ARG_DTYPE] = ("one of " OA_DTYPE_NAMES),
    [OA_ARG_SHAPE] = "an array of 1 to 8 integers",
    [OA_ARG_TABLE] = "a table",
    [OA_ARG_RECORD] = "given",
    [OA_ARG_ANY] = "given",
};

static bool admit(oa_context *ctx, const oa_argument *spec, const oa_matrix *m, call_facts *facts) {
  if (spec->kind == OA_ARG_MATRICES) return true;
  if (!facts->located) facts->located = m;
  if (!oa_check_device(ctx, m, oa_device_of(facts->located))) return false;
  if (spec->kind > OA_ARG_OPERANDS || m->quantization) return true;
  if (m->node && !facts->tracked) {
    facts->tracked = m;
    facts->tracked_name = spec->name;
  }
  facts->long_integers |= m->dtype == OA_I32 || m->dtype == OA_I64;
  if (!facts->operand_name) {
    facts->operand_name = spec->name;
    facts->dtype = m->dtype;
  }
  if (m->dtype == facts->dtype) return true;
  if (!OA_CHECK(ctx, facts->promotes, "the dtypes differ: %s is %s and %s is %s; cast one first", facts->operand_name,
                oa_dtype_name(facts->dtype), spec->name, oa_dtype_name(m->dtype))) {
    return false;
  }
  facts->dtype = oa_promoted(facts->dtype, m->dtype);
  facts->mixed = true;
  return true;
}

static bool read_matrices(oa_context *ctx, const oa_argument *spec, oa_value *value, call_facts *facts) {
  const oa_table *table = value->table;
  if (table->field_count > 0 || (table->item_count == 0 && spec->kind == OA_ARG_OPERANDS)) return false;
  oa_matrix **items = oa_scratch(ctx, (size_t)table->item_count, sizeof(oa_matrix *));
  if (!items) return false;
  for (int i = 0; i < table->item_count; i++) {
    items[i] = oa_matrix_in(table->items[i]);
    if (!OA_CHECK(ctx, items[i], "%s[%d] must be a matrix, got %s", spec->name, i + 1, OA_DESCRIBE(table->items[i])) ||
        !OA_CHECK(ctx, spec->kind == OA_ARG_MATRICES || facts->promotes || items[i]->dtype == items[0]->dtype,
                  "the dtypes differ: %s[1] is %s and %s[%d] is %s; cast one first", spec->name,
                  oa_dtype_name(items[0]->dtype), spec->name, i + 1, oa_dtype_name(items[i]->dtype)) ||
        !admit(ctx, spec, items[i], facts)) {
      return false;
    }
  }
  value->matrices = (oa_matrices){items, table->item_count};
  return true;
}

static bool read_shape(oa_context *ctx, const oa_argument *spec, oa_value *value) {
  const oa_table *table = value->table;
  if (table->field_count > 0) return false;
  if (!OA_CHECK(ctx, table->item_count >= 1 && table->item_count <= OA_MAX_RANK, "%s must have 1 to %d sizes, got %d",
                spec->name, OA_MAX_RANK, table->item_count)) {
    return false;
  }
  oa_shape *shape = oa_scratch(ctx, 1, sizeof *shape);
  if (!shape) return false;
  shape->rank = table->item_count;
  for (int i = 0; i < shape->rank; i++) {
    if (!OA_CHECK(ctx, oa_whole_number(table->items[i], &shape->size[i]), "%s[%d] must be an integer, got %s",
                  spec->name, i + 1, OA_DESCRIBE(table->items[i]))) {
      return false;
    }
  }
  value->shape = shape;
  return true;
}

// Leaves the value as it was if it does not fit.
static bool convert(oa_context *ctx, const oa_argument *spec, oa_value *value, call_facts *facts) {
  const oa_matrix *m = oa_matrix_in(*value);
  int64_t integer;
  switch (spec->kind) {
  case OA_ARG_OPERAND:
  case OA_ARG_MATRIX: return m && admit(ctx, spec, m, facts);
  case OA_ARG_FLOAT: return m && (oa_is_float(m->dtype) || facts->promotes) && admit(ctx, spec, m, facts);
  case OA_ARG_WEIGHTS: return (m || value->type == OA_QUANTIZED) && admit(ctx, spec, value->matrix, facts);
  case OA_ARG_QUANTIZED: return value->type == OA_QUANTIZED && admit(ctx, spec, value->matrix, facts);
  case OA_ARG_INDICES:
    return m && !oa_is_float(m->dtype) && oa_expect_indices(ctx, spec->name, *value) && admit(ctx, spec, m, facts);
  case OA_ARG_SOURCE:
  case OA_ARG_OPERAND_OR_NUMBER:
    return m ? admit(ctx, spec, m, facts) : oa_is_number(*value) || value->type == OA_BOOLEAN;
  case OA_ARG_OPERANDS:
  case OA_ARG_MATRICES: return value->type == OA_TABLE && read_matrices(ctx, spec, value, facts);
  case OA_ARG_INTEGER:
    if (!oa_whole_number(*value, &integer)) return false;
    *value = oa_integer(integer);
    return true;
  case OA_ARG_NUMBER: return oa_is_number(*value);
  case OA_ARG_BOOLEAN: return value->type == OA_BOOLEAN;
  case OA_ARG_STRING: return value->type == OA_STRING;
  case OA_ARG_DTYPE: return value->type == OA_STRING && oa_dtype_named(value->text, &value->dtype);
  case OA_ARG_SHAPE: return value->type == OA_TABLE && read_shape(ctx, spec, value);
  case OA_ARG_TABLE: return value->type == OA_TABLE;
  default: return value->type != OA_NIL && (!m || admit(ctx, &(oa_argument){.kind = OA_ARG_MATRIX}, m, facts));
  }
}

static bool read_argument(oa_context *ctx, const oa_argument *spec, oa_value *value, call_facts *facts) {
  if (value->type == OA_NIL && spec->optional) {
    *value = spec->fallback;
    if (value->type == OA_NIL) return true;
  }
  return OA_CHECK(ctx, convert(ctx, spec, value, facts), "%s must be %s, got %s", spec->name,
                  expectations[spec->kind == OA_ARG_FLOAT && facts->promotes ? OA_ARG_OPERAND : spec->kind],
                  OA_DESCRIBE(*value));
}

static bool names_axis(const char *name) {
  return strcmp(name, "dim") == 0 || strcmp(name, "axis") == 0 || strcmp(name, "axes") == 0;
}

// The position of a name; -1, with an error that lists them all, for an unknown one. The rows spell an axis in three
// ways, and each spelling finds the others.
static int find_name(oa_context *ctx, const char *noun, const char *name, const oa_argument *declared) {
  for (int i = 0; declared[i].name; i++) {
    if (strcmp(name, declared[i].name) == 0) return i;
  }
  for (int i = 0; declared[i].name; i++) {
    if (names_axis(name) && names_axis(declared[i].name)) return i;
  }
  char known[512] = "none";
  for (size_t i = 0, used = 0; declared[i].name && used < sizeof known; i++)
    used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", declared[i].name);
  oa_fail(ctx, "unknown %s '%.40s'; it takes %s", noun, name, known);
  return -1;
}

// Puts each field where `declared` has its name.
static bool place_fields(oa_context *ctx, const char *noun, const oa_table *table, const oa_argument *declared,
                         oa_value *values) {
  for (int i = 0; i < table->field_count; i++) {
    int position = find_name(ctx, noun, table->fields[i].name, declared);
    if (position < 0 || !OA_CHECK(ctx, values[position].type == OA_NIL, "%s is given twice", declared[position].name))
      return false;
    values[position] = table->fields[i].value;
  }
  return true;
}

// Whether a table that ends a call names arguments, or else is the argument `spec` itself. An empty table is the
// argument wherever it could be one.
static bool names_arguments(const oa_table *table, const oa_argument *spec) {
  if (table->item_count > 0 || spec->kind == OA_ARG_RECORD) return false;
  if (table->field_count == 0) return !spec->name || (spec->optional && spec->kind < OA_ARG_SHAPE);
  return spec->kind != OA_ARG_TABLE || (strcmp(spec->name, "options") != 0 && strcmp(spec->name, "config") != 0);
}

// For a call whose last argument is a table. Returns the new count of arguments.
static int place_named_arguments(oa_context *ctx, const oa_op *op, oa_value *args, int count) {
  int declared = 0, last = count - 1;
  while (op->arguments[declared].name) declared++;
  const oa_table *table = args[last].table;
  if (last > declared || !names_arguments(table, &op->arguments[last])) return count;
  for (int i = last; i < declared; i++) args[i] = oa_nil();
  place_fields(ctx, "argument", table, op->arguments, args);
  return declared;
}

// An array of operands may also be given as one matrix after the other, or as a single one if it ends the row. Returns
// the new count of arguments.
static int collect_operands(oa_context *ctx, const oa_op *op, oa_value *args, int count, int position) {
  if (args[position].type != OA_MATRIX) return count;
  bool ends_row = !op->arguments[position + 1].name;
  int end = position;
  while (end < count && (ends_row ? args[end].type != OA_TABLE : args[end].type == OA_MATRIX)) end++;
  if (!ends_row && end - position < 2) return count;
  oa_value array = oa_new_table(ctx, end - position, 0);
  if (oa_failed(ctx)) return count;
  memcpy(array.table->items, args + position, (size_t)(end - position) * sizeof *args);
  args[position] = array;
  memmove(args + position + 1, args + end, (size_t)(count - end) * sizeof *args);
  return position + 1 + count - end;
}

bool oa_read_options(oa_context *ctx, oa_value table, const oa_argument *options, oa_value *values) {
  for (int i = 0; options[i].name; i++) values[i] = oa_nil();
  const oa_table *given = table.type == OA_TABLE ? table.table : &(oa_table){0};
  if (!OA_CHECK(ctx, given->item_count == 0, "options go by name, as in {%s = ...}", options[0].name)) return false;
  if (!place_fields(ctx, "option", given, options, values)) return false;
  call_facts facts = {0};
  for (int i = 0; options[i].name; i++) {
    if (!read_argument(ctx, &options[i], &values[i], &facts)) return false;
  }
  return true;
}

typedef void matrix_visitor(oa_context *ctx, oa_matrix **m, oa_dtype dtype);

static void visit_matrices(oa_context *ctx, oa_value *value, matrix_visitor *visit, oa_dtype dtype) {
  if (value->type == OA_MATRIX) visit(ctx, &value->matrix, dtype);
  if (value->type != OA_TABLE) return;
  for (int i = 0; i < value->table->item_count; i++) visit_matrices(ctx, &value->table->items[i], visit, dtype);
  for (int i = 0; i < value->table->field_count; i++) visit_matrices(ctx, &value->table->fields[i].value, visit, dtype);
}

static void narrow(oa_context *ctx, oa_matrix **m, oa_dtype dtype) {
  if (oa_is_float((*m)->dtype)) *m = oa_as(ctx, *m, dtype);
}

static void check_anomaly(oa_context *ctx, oa_matrix **m, oa_dtype dtype) {
  (void)dtype;
  oa_expect_no_nan(ctx, "result", *m);
}

// The results, and the targets that `oa_begin_write` has marked among the temporaries newer than `oldest`.
static void detect_anomalies(oa_context *ctx, oa_value *result, const oa_matrix *oldest) {
  for (oa_matrix *m = ctx->frame.temporaries; m != oldest; m = m->next) {
    if (m->written) oa_expect_no_nan(ctx, "target", m);
  }
  visit_matrices(ctx, result, check_anomaly, OA_F32);
}

// Refuses integers that have more digits than the float dtype.
static oa_matrix *cast_exactly(oa_context *ctx, oa_matrix *x, oa_dtype dtype) {
  oa_matrix *y = oa_as(ctx, x, dtype);
  if (x->dtype != OA_I64 && (x->dtype != OA_I32 || dtype == OA_F64)) return y;
  oa_value magnitudes = oa_of(oa_unary(ctx, oa_formula_abs, y)), limit = oa_number(dtype == OA_F64 ? 0x1p53 : 0x1p24);
  oa_refuse_where(ctx, oa_compare(ctx, oa_formula_ge, magnitudes, limit, OA_BOOL), y,
                  dtype == OA_F64
                      ? "integers from 2^53 on would be rounded; subtract an offset, or cast them first"
                      : "this device would round integers from 2^24 on; subtract an offset, or cast them first");
  return y;
}

static void cast_operands(oa_context *ctx, const oa_op *op, oa_value *args, oa_dtype dtype, bool exactly) {
  for (int i = 0; op->arguments[i].name; i++) {
    if (op->arguments[i].kind == OA_ARG_OPERANDS) {
      oa_matrix **items = (oa_matrix **)args[i].matrices.items; // `read_matrices` made them
      for (int j = 0; j < args[i].matrices.count; j++) items[j] = oa_as(ctx, items[j], dtype);
    } else if (op->arguments[i].kind < OA_ARG_OPERANDS && args[i].type == OA_MATRIX) {
      args[i].matrix = (exactly ? cast_exactly : oa_as)(ctx, args[i].matrix, dtype);
    }
  }
}

int oa_arrange_arguments(oa_context *ctx, const oa_op *op, oa_value *args, int count) {
  while (count > 0 && args[count - 1].type == OA_NIL) count--;
  for (int i = 0; i < count && op->arguments[i].name; i++) {
    if (op->arguments[i].kind == OA_ARG_OPERANDS) count = collect_operands(ctx, op, args, count, i);
  }
  return count > 0 && args[count - 1].type == OA_TABLE ? place_named_arguments(ctx, op, args, count) : count;
}

oa_value oa_call(oa_context *ctx, const oa_op *op, oa_value *args, int count) {
  count = oa_arrange_arguments(ctx, op, args, count);
  if (oa_failed(ctx)) return oa_nil();
  call_facts facts = {.promotes = op->flags & OA_PROMOTE};
  int taken = 0;
  for (; op->arguments[taken].name; taken++) {
    if (taken >= count) args[taken] = oa_nil();
    if (!read_argument(ctx, &op->arguments[taken], &args[taken], &facts)) return oa_nil();
  }
  if (count > taken) return OA_REFUSE(ctx, "takes at most %d argument%s, got %d", taken, taken == 1 ? "" : "s", count);

  if (facts.located) ctx->frame.device = oa_device_of(facts.located);
  if ((op->flags & OA_NO_GRADIENT) && facts.tracked && oa_needs_tracking(ctx, OA_LIST((oa_matrix *)facts.tracked))) {
    return oa_of(oa_refuse_detaching(ctx, facts.tracked_name));
  }
  if (op->flags & (OA_NO_GRADIENT | OA_CONSTANT)) {
    ctx->frame.tracking = false;
    ctx->frame.watch = NULL;
  }
  ctx->frame.variant = op->variant;
  bool floats = !oa_is_float(facts.dtype) && op->arguments[0].kind == OA_ARG_FLOAT;
  bool widens = (op->flags & OA_WIDEN) && oa_is_half(facts.dtype);
  ctx->frame.widened_f16 = widens && facts.dtype == OA_F16;
  oa_dtype outer = floats ? OA_F32 : facts.dtype, inner = widens ? OA_F32 : outer;
  bool exactly = (op->flags & OA_EXACT) && facts.long_integers && oa_is_float(outer);
  if (exactly) inner = ctx->frame.device == ctx->cpu ? OA_F64 : OA_F32;
  if (inner != facts.dtype || facts.mixed) cast_operands(ctx, op, args, inner, exactly);
  oa_generator generator = ctx->generator;
  const oa_matrix *oldest = ctx->frame.temporaries;
  oa_value result = oa_failed(ctx) ? oa_nil() : op->function(ctx, args);
  if (inner != outer && !oa_failed(ctx)) visit_matrices(ctx, &result, narrow, outer);
  if (ctx->detect_anomaly && !oa_failed(ctx)) detect_anomalies(ctx, &result, oldest);
  if (!oa_failed(ctx)) return result;
  ctx->generator = generator; // a refused call takes no seed
  return oa_nil();
}
