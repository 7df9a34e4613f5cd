// The host's values, and the calls that take them: ops by name, and weights as bytes.
#include "api/engine.h"
#include "core/op.h"
#include "formats/load.h"
#include "formats/safetensors.h"

enum { MOST_DEPTH = 8 };

oa_any oa_any_nil(void) { return (oa_any){.kind = OA_ANY_NIL}; }
oa_any oa_any_boolean(bool boolean) { return (oa_any){.kind = OA_ANY_BOOLEAN, .integer = boolean}; }
oa_any oa_any_number(double number) { return (oa_any){.kind = OA_ANY_NUMBER, .number = number}; }

oa_any oa_any_integer(int64_t integer) {
  return (oa_any){.kind = OA_ANY_INTEGER, .integer = integer, .number = (double)integer};
}

oa_any oa_any_string(const char *text) {
  return text ? (oa_any){.kind = OA_ANY_STRING, .text = text, .count = strlen(text)} : oa_any_nil();
}

oa_any oa_any_matrix(oa_matrix *m) { return m ? (oa_any){.kind = OA_ANY_MATRIX, .matrix = m} : oa_any_nil(); }

oa_any oa_any_list(const oa_any *items, size_t count) {
  return (oa_any){.kind = OA_ANY_LIST, .items = items, .count = count};
}

oa_any oa_any_named(const char *name, oa_any value) {
  value.name = name;
  return value;
}

oa_any oa_any_field(oa_any list, const char *name) {
  for (size_t i = 0; list.kind == OA_ANY_LIST && i < list.count; i++) {
    if (list.items[i].name && strcmp(list.items[i].name, name) == 0) return oa_any_named(NULL, list.items[i]);
  }
  return oa_any_nil();
}

static oa_value from_any(oa_context *ctx, oa_any any, int depth);

static oa_value from_list(oa_context *ctx, oa_any list, int depth) {
  if (depth == MOST_DEPTH) return OA_REFUSE(ctx, "a list is nested more than %d deep, or holds itself", depth);
  if (list.count > INT32_MAX || (list.count > 0 && !list.items)) {
    return OA_REFUSE(ctx, "a list does not hold the %zu items that it claims", list.count);
  }
  int named = 0;
  for (size_t i = 0; i < list.count; i++) named += list.items[i].name != NULL;
  oa_value result = oa_new_table(ctx, (int)list.count - named, named);
  for (int item = 0, field = 0; !oa_failed(ctx) && item + field < (int)list.count;) {
    const oa_any *next = &list.items[item + field];
    oa_value value = from_any(ctx, *next, depth + 1);
    if (next->name) {
      result.table->fields[field++] = (oa_field){next->name, value};
    } else {
      result.table->items[item++] = value;
    }
  }
  return result;
}

// The core's strings end with a zero byte, and the host's need not.
static oa_value from_string(oa_context *ctx, oa_any string) {
  if (!string.text || string.count == SIZE_MAX) return OA_REFUSE(ctx, "a string has no text");
  char *text = oa_scratch(ctx, string.count + 1, 1);
  return text ? oa_string(memcpy(text, string.text, string.count), string.count) : oa_nil();
}

static oa_value from_any(oa_context *ctx, oa_any any, int depth) {
  switch (any.kind) {
  case OA_ANY_NIL: return oa_nil();
  case OA_ANY_BOOLEAN: return (oa_value){.type = OA_BOOLEAN, .boolean = any.integer != 0};
  case OA_ANY_INTEGER: return oa_integer(any.integer);
  case OA_ANY_NUMBER: return oa_number(any.number);
  case OA_ANY_STRING: return from_string(ctx, any);
  case OA_ANY_LIST: return from_list(ctx, any, depth);
  case OA_ANY_MATRIX:
    if (!oa_expect_own(ctx, any.matrix)) return oa_nil();
    return (oa_value){.type = any.matrix->quantization ? OA_QUANTIZED : OA_MATRIX, .matrix = any.matrix};
  default: return OA_REFUSE(ctx, "%d is no kind of value", (int)any.kind);
  }
}

oa_value oa_from_any(oa_context *ctx, oa_any any) { return from_any(ctx, any, 0); }

static const char *hold_text(oa_engine *engine, const char *text, size_t length) {
  char *copy = oa_engine_block(engine, length + 1);
  if (!copy) return NULL;
  copy[length] = '\0';
  return memcpy(copy, text, length);
}

static oa_any to_any(oa_engine *engine, oa_value value);

static oa_any to_list(oa_engine *engine, const oa_table *table) {
  size_t count = (size_t)table->item_count + (size_t)table->field_count;
  oa_any *items = oa_engine_block(engine, (count + 1) * sizeof *items); // never empty
  if (!items) return oa_any_nil();
  for (int i = 0; i < table->item_count; i++) items[i] = to_any(engine, table->items[i]);
  for (int i = 0; i < table->field_count; i++) {
    const char *name = table->fields[i].name;
    items[table->item_count + i] =
        oa_any_named(hold_text(engine, name, strlen(name)), to_any(engine, table->fields[i].value));
  }
  return oa_any_list(items, count);
}

static oa_any to_any(oa_engine *engine, oa_value value) {
  if (oa_failed(engine->ctx)) return oa_any_nil();
  switch (value.type) {
  case OA_BOOLEAN: return oa_any_boolean(value.boolean);
  case OA_INTEGER: return oa_any_integer(value.integer);
  case OA_NUMBER: return oa_any_number(value.number);
  case OA_STRING:
    return (oa_any){.kind = OA_ANY_STRING, .text = hold_text(engine, value.text, value.length), .count = value.length};
  case OA_MATRIX:
  case OA_QUANTIZED: return oa_any_matrix(oa_engine_hold(engine, value.matrix));
  case OA_TABLE: return to_list(engine, value.table);
  default: return oa_any_nil();
  }
}

static oa_any return_value(oa_engine *engine, oa_frame enclosing, oa_value value) {
  oa_any any = to_any(engine, value);
  return oa_engine_leave(engine, enclosing) ? any : oa_any_nil();
}

static oa_value apply(oa_context *ctx, const char *name, const oa_any *arguments, size_t count) {
  const oa_op *op = oa_find_op(name);
  if (!op || op->flags & OA_PRIVATE) return OA_REFUSE(ctx, "there is no op '%.40s'", name);
  ctx->frame.op = op->name;
  if (count > OA_MAX_ARGUMENTS) return OA_REFUSE(ctx, "%zu arguments are too many", count);
  if (count > 0 && !arguments) return OA_REFUSE(ctx, "the arguments are NULL");
  oa_value values[OA_MAX_ARGUMENTS];
  int placed = 0;
  for (; placed < (int)count && !arguments[placed].name; placed++) values[placed] = oa_from_any(ctx, arguments[placed]);
  if (placed < (int)count) { // the named ones become the table that ends a call in Lua
    oa_value named = from_list(ctx, oa_any_list(arguments + placed, count - (size_t)placed), 0);
    if (oa_failed(ctx) || !OA_CHECK(ctx, named.table->item_count == 0, "an argument without a name follows '%.40s'",
                                    arguments[placed].name)) {
      return oa_nil();
    }
    values[placed++] = named;
  }
  return oa_failed(ctx) ? oa_nil() : oa_call(ctx, op, values, placed);
}

oa_any oa_apply(oa_engine *engine, const char *op, const oa_any *arguments, size_t count) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  return return_value(engine, enclosing, apply(engine->ctx, op ? op : "", arguments, count));
}

oa_any oa_deserialize(oa_engine *engine, const void *bytes, size_t size) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  if (!bytes) oa_fail(engine->ctx, "the bytes are NULL");
  oa_source source = oa_source_of_bytes(bytes, size);
  return return_value(engine, enclosing,
                      oa_failed(engine->ctx) ? oa_nil() : oa_read_any(engine->ctx, &source).matrices);
}

oa_any oa_serialize(oa_engine *engine, oa_any matrices) {
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_archive archive = {oa_from_any(engine->ctx, matrices), oa_nil()};
  oa_sink sink = {.path = NULL};
  if (!oa_failed(engine->ctx)) oa_write_safetensors(engine->ctx, &sink, archive);
  return return_value(engine, enclosing, oa_string(sink.bytes, sink.size));
}
