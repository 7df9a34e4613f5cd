// What a file of matrices holds, whatever its format.
#ifndef OA_ARCHIVE_H
#define OA_ARCHIVE_H

#include "core/value.h"

typedef struct {
  oa_value matrices; // a table of matrices by name; of an .npy file, the matrix itself
  oa_value metadata; // a table by name, or nil
} oa_archive;

static inline oa_archive oa_no_archive(void) { return (oa_archive){oa_nil(), oa_nil()}; }

static inline bool oa_is_record(oa_value value) { return value.type == OA_TABLE && value.table->item_count == 0; }
// The first field that is not of this type, or NULL.
const oa_field *oa_field_other_than(const oa_table *table, oa_type type);
// Orders two fields, for `qsort` and `bsearch`.
int oa_compare_names(const void *first, const void *second);
// Checks that the value is a table of matrices by name, and returns a sorted copy.
oa_table *oa_order_matrices(oa_context *ctx, oa_value matrices, int (*compare_fields)(const void *, const void *));

#endif
