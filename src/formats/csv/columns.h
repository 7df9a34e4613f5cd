// The columns of a CSV table: their names, which of them are wanted, and the classes of those that hold labels.
#ifndef OA_CSV_COLUMNS_H
#define OA_CSV_COLUMNS_H

#include "core/value.h"
#include "formats/csv/layout.h"

// A class and its id, or a column's name and its position.
typedef struct {
  const char *text;
  int id;
} oa_csv_entry;

typedef struct {
  const char *name; // its position in the file, if the header gives none
  int place;        // in the result, or -1
  bool is_dropped, has_labels, has_given_classes;
  const char *non_label; // the first cell that kept {labels = true} from taking the column, or NULL
  int non_label_line;
  oa_csv_entry *classes; // sorted by their text
  int class_count;
} oa_csv_column;

typedef struct {
  oa_context *ctx;
  const char *file;
  oa_csv_layout layout;
  oa_csv_column *columns; // `layout.width` of them
  oa_csv_entry *names;    // theirs, sorted
  int chosen_count;       // of those that have a place
} oa_csv_table;

// Names the columns of the layout, and places them by the options `columns` and `drop`.
bool oa_choose_columns(oa_csv_table *t, oa_value wanted, oa_value dropped);
// Gives the columns their classes, by the option `labels`.
bool oa_find_classes(const oa_csv_table *t, oa_value labels);
// -1 if the column has no such class.
int oa_class_id(oa_context *ctx, const oa_csv_column *column, const char *label);

#endif
