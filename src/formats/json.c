#include "formats/json.h"

#include <jansson.h>
#include <math.h>

static json_t *to_json(oa_context *ctx, oa_value value);

static json_t *table_to_json(oa_context *ctx, const oa_table *table) {
  if (table->item_count > 0 && table->field_count > 0) {
    return oa_fail(ctx, "JSON cannot hold a table with both array entries and the key \"%s\"", table->fields[0].name);
  }
  json_t *json = table->item_count > 0 ? json_array() : json_object();
  for (int i = 0; i < table->item_count && !oa_failed(ctx); i++) {
    if (json_array_append_new(json, to_json(ctx, table->items[i])) != 0) oa_fail_memory(ctx, sizeof *json, "cpu");
  }
  for (int i = 0; i < table->field_count && !oa_failed(ctx); i++) {
    const oa_field *field = &table->fields[i];
    if (json_object_get(json, field->name)) {
      oa_fail(ctx, "the name \"%.80s\" is given twice", field->name);
    } else if (json_object_set_new(json, field->name, to_json(ctx, field->value)) != 0) {
      oa_fail(ctx, "the name \"%.80s\" is not valid UTF-8", field->name);
    }
  }
  return json;
}

static json_t *to_json(oa_context *ctx, oa_value value) {
  switch (value.type) {
  case OA_NIL: return json_null();
  case OA_BOOLEAN: return json_boolean(value.boolean);
  case OA_INTEGER: return json_integer(value.integer);
  case OA_TABLE: return table_to_json(ctx, value.table);
  case OA_STRING: {
    json_t *string = json_stringn(value.text, value.length);
    return string ? string : oa_fail(ctx, "the string \"%.80s\" is not valid UTF-8", value.text);
  }
  default:
    if (value.type == OA_NUMBER && isfinite(value.number)) return json_real(value.number);
    return oa_fail(ctx, "JSON cannot hold %s", OA_DESCRIBE(value));
  }
}

oa_value oa_json_encode(oa_context *ctx, oa_value value) {
  if (oa_failed(ctx)) return oa_nil();
  const size_t flags = JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY;
  json_t *json = to_json(ctx, value);
  size_t length = oa_failed(ctx) ? 0 : json_dumpb(json, NULL, 0, flags);
  char *text = oa_scratch(ctx, length + 1, 1);
  if (text && (length == 0 || json_dumpb(json, text, length, flags) != length)) oa_fail_memory(ctx, length, "cpu");
  json_decref(json);
  return oa_failed(ctx) ? oa_nil() : oa_string(text, length);
}

static const char *copy_text(oa_context *ctx, const char *text, size_t length) {
  char *copy = oa_scratch(ctx, length + 1, 1);
  return copy ? memcpy(copy, text, length) : NULL;
}

typedef struct {
  const char *subject;
  bool doubles; // whether Jansson reads integers as reals
} reading;

static oa_value from_json(oa_context *ctx, json_t *json, reading how, int depth);

static oa_value table_from_json(oa_context *ctx, json_t *json, reading how, int depth) {
  if (depth > OA_JSON_DEPTH) return OA_REFUSE(ctx, "%s is nested more than %d deep", how.subject, OA_JSON_DEPTH);
  oa_value value = oa_new_table(ctx, (int)json_array_size(json), (int)json_object_size(json));
  for (int i = 0; !oa_failed(ctx) && i < value.table->item_count; i++) {
    value.table->items[i] = from_json(ctx, json_array_get(json, i), how, depth + 1);
  }
  void *member = json_object_iter(json);
  for (int i = 0; !oa_failed(ctx) && member; i++, member = json_object_iter_next(json, member)) {
    const char *name = json_object_iter_key(member);
    value.table->fields[i].name = copy_text(ctx, name, strlen(name));
    value.table->fields[i].value = from_json(ctx, json_object_iter_value(member), how, depth + 1);
  }
  return value;
}

static oa_value from_json(oa_context *ctx, json_t *json, reading how, int depth) {
  switch (json_typeof(json)) {
  case JSON_NULL: return oa_nil();
  case JSON_TRUE:
  case JSON_FALSE: return (oa_value){.type = OA_BOOLEAN, .boolean = json_is_true(json)};
  case JSON_INTEGER: return oa_integer(json_integer_value(json));
  case JSON_REAL: {
    double number = json_real_value(json);
    bool whole = how.doubles && number == trunc(number) && fabs(number) <= 0x1p53;
    return whole ? oa_integer((int64_t)number) : oa_number(number);
  }
  case JSON_STRING: {
    size_t length = json_string_length(json);
    return oa_string(copy_text(ctx, json_string_value(json), length), length);
  }
  default: return table_from_json(ctx, json, how, depth);
  }
}

static oa_value decode(oa_context *ctx, const char *text, size_t length, reading how) {
  if (oa_failed(ctx)) return oa_nil();
  const size_t flags = JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
  json_error_t error;
  json_t *json = json_loadb(text, length, flags | (how.doubles ? JSON_DECODE_INT_AS_REAL : 0), &error);
  if (!json) return OA_REFUSE(ctx, "%s is not valid JSON at byte %d: %s", how.subject, error.position, error.text);
  oa_value value = from_json(ctx, json, how, 1);
  json_decref(json);
  return oa_failed(ctx) ? oa_nil() : value;
}

oa_value oa_json_decode(oa_context *ctx, const char *text, size_t length, const char *subject) {
  return decode(ctx, text, length, (reading){.subject = subject});
}

oa_value oa_json_decode_doubles(oa_context *ctx, const char *text, size_t length, const char *subject) {
  return decode(ctx, text, length, (reading){.subject = subject, .doubles = true});
}
