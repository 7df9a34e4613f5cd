#include "formats/archive.h"

#include <stdlib.h>

int oa_compare_names(const void *first, const void *second) {
  return strcmp(((const oa_field *)first)->name, ((const oa_field *)second)->name);
}

const oa_field *oa_field_other_than(const oa_table *table, oa_type type) {
  for (int i = 0; i < table->field_count; i++) {
    if (table->fields[i].value.type != type) return &table->fields[i];
  }
  return NULL;
}

oa_table *oa_order_matrices(oa_context *ctx, oa_value matrices, int (*compare_fields)(const void *, const void *)) {
  if (oa_failed(ctx)) return NULL;
  if (!oa_is_record(matrices)) {
    return oa_fail(ctx, "expected matrices by name, such as { weight = m }, got %s%s", OA_DESCRIBE(matrices),
                   matrices.type == OA_MATRIX ? "; one matrix goes into an .npy file" : "");
  }
  const oa_field *stray = oa_field_other_than(matrices.table, OA_MATRIX);
  if (stray) return oa_fail(ctx, "\"%s\" must be a matrix, got %s", stray->name, OA_DESCRIBE(stray->value));
  oa_value ordered = oa_fields_of(ctx, matrices.table->fields, matrices.table->field_count);
  if (oa_failed(ctx)) return NULL;
  oa_table *table = ordered.table;
  if (table->field_count > 1) qsort(table->fields, table->field_count, sizeof(oa_field), compare_fields);
  return table;
}
