#include "core/value.h"

#include <inttypes.h>
#include <stdio.h>

oa_value oa_new_table(oa_context *ctx, int item_count, int field_count) {
  size_t bytes = sizeof(oa_table) + (size_t)item_count * sizeof(oa_value) + (size_t)field_count * sizeof(oa_field);
  oa_table *table = oa_scratch(ctx, 1, bytes);
  if (!table) return oa_nil();
  oa_value *items = (oa_value *)(table + 1);
  *table = (oa_table){items, (oa_field *)(items + item_count), item_count, field_count};
  return (oa_value){.type = OA_TABLE, .table = table};
}

oa_value oa_array_of(oa_context *ctx, oa_matrices matrices) {
  oa_value array = oa_new_table(ctx, matrices.count, 0);
  for (int i = 0; array.table && i < matrices.count; i++) array.table->items[i] = oa_of(matrices.items[i]);
  return array;
}

oa_value oa_fields_of(oa_context *ctx, const oa_field *fields, int count) {
  oa_value result = oa_new_table(ctx, 0, count);
  if (result.table) memcpy(result.table->fields, fields, (size_t)count * sizeof *fields);
  return result;
}

oa_value oa_field_named(oa_value table, const char *name) {
  for (int i = 0; table.type == OA_TABLE && i < table.table->field_count; i++) {
    if (strcmp(table.table->fields[i].name, name) == 0) return table.table->fields[i].value;
  }
  return oa_nil();
}

oa_description oa_describe(oa_value value) {
  oa_description description;
  char *text = description.text;
  size_t size = sizeof description.text;
  switch (value.type) {
  case OA_NIL: snprintf(text, size, "nil"); break;
  case OA_BOOLEAN: snprintf(text, size, "%s", value.boolean ? "true" : "false"); break;
  case OA_INTEGER: snprintf(text, size, "%" PRId64, value.integer); break;
  case OA_NUMBER: snprintf(text, size, "%.14g", value.number); break;
  case OA_STRING: snprintf(text, size, "'%.40s'", value.text); break;
  case OA_TABLE: snprintf(text, size, "a table"); break;
  case OA_FOREIGN: snprintf(text, size, "a %s", value.text); break;
  case OA_QUANTIZED:
    snprintf(text, size, "%s weights %s", oa_quantization_name(value.matrix->quantization),
             OA_TEXT(value.matrix->shape));
    break;
  case OA_MATRIX: {
    const char *dtype = oa_dtype_name(value.matrix->dtype);
    snprintf(text, size, "%s %s matrix %s", strchr("fi", dtype[0]) ? "an" : "a", dtype, OA_TEXT(value.matrix->shape));
  }
  }
  return description;
}

bool oa_whole_number(oa_value value, int64_t *integer) {
  if (!oa_is_number(value)) return false;
  *integer = value.type == OA_INTEGER ? value.integer : oa_truncate(value.number);
  return value.type == OA_INTEGER || ((double)*integer == value.number && value.number < 0x1p63);
}

bool oa_expect_integer(oa_context *ctx, oa_value value, const char *what, int64_t *integer) {
  return OA_CHECK(ctx, oa_whole_number(value, integer), "%s must be an integer, got %s", what, OA_DESCRIBE(value));
}

oa_value oa_convert(oa_value number, oa_dtype dtype) {
  oa_element element = {0};
  oa_write_element(&element, 0, dtype, number);
  return oa_read_element(&element, 0, dtype);
}

oa_value oa_adopt(oa_context *ctx, oa_value number, oa_dtype dtype) {
  if (number.type == OA_BOOLEAN) {
    if (dtype == OA_BOOL) return oa_integer(number.boolean);
    return OA_REFUSE(ctx, "%s fits only bool, not %s; write 1 or 0", OA_DESCRIBE(number), oa_dtype_name(dtype));
  }
  if (oa_is_float(dtype)) return oa_convert(number, dtype);
  const oa_dtype_info *info = &oa_dtypes[dtype];
  int64_t integer;
  if (oa_whole_number(number, &integer) && integer >= info->lowest && integer <= info->highest) {
    return oa_integer(integer);
  }
  return OA_REFUSE(ctx, "%s does not fit %s, which holds whole numbers from %" PRId64 " to %" PRId64,
                   OA_DESCRIBE(number), info->name, info->lowest, info->highest);
}

oa_value oa_read_element(const void *elements, int64_t index, oa_dtype dtype) {
  return oa_is_float(dtype) ? oa_number(oa_read_float(elements, index, dtype))
                            : oa_integer(oa_read_integer(elements, index, dtype));
}

void oa_write_element(void *elements, int64_t index, oa_dtype dtype, oa_value number) {
  if (number.type == OA_INTEGER) {
    oa_write_integer(elements, index, dtype, number.integer);
  } else {
    oa_write_float(elements, index, dtype, number.number);
  }
}
