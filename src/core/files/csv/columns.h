// The columns of a CSV table: their names, which of them are wanted, and the classes of those that hold labels.
#ifndef OA_CSV_COLUMNS_H
#define OA_CSV_COLUMNS_H

#include "core/files/csv/layout.h"
#include "core/value.h"

typedef struct {
  const char *text;
  int id;
} oa_csv_class;

typedef struct {
  const char *name; // its position in the file, if the header gives none
  int place;        // in the result, or -1
  bool has_labels;
  const char *non_label; // the first cell that kept {labels = true} from taking the column, or NULL
  int non_label_line;
  oa_csv_class *classes; // sorted by their text
  int class_count;
} oa_csv_column;

// `layout->width` columns, by the options `columns` and `drop`, and how many have a place.
oa_csv_column *oa_choose_columns(oa_context *ctx, const char *file, const oa_csv_layout *layout, oa_value wanted,
                                 oa_value dropped, int *count);
// Gives the columns their classes, by the option `labels`.
bool oa_find_classes(oa_context *ctx, const char *file, const oa_csv_layout *layout, oa_value labels,
                     oa_csv_column *columns);
// -1 if the column has no such class.
int oa_class_id(const oa_csv_column *column, const char *label);

#endif
