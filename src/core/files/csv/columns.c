#include "core/files/csv/columns.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/files/csv/numerals.h"

enum { MOST_CLASSES = 1 << 24 }; // whose ids f32 holds exactly

typedef struct {
  oa_context *ctx;
  const char *file;
  const oa_csv_layout *layout;
  oa_csv_column *columns;
} table;

static oa_csv_column *name_columns(oa_context *ctx, const oa_csv_layout *layout) {
  enum { POSITION_SIZE = 12 };
  oa_csv_column *columns = oa_scratch(ctx, layout->width, sizeof *columns);
  char *positions = oa_scratch(ctx, layout->width, POSITION_SIZE);
  if (!positions) return NULL;
  const char *name = layout->header ? layout->header->cells : NULL;
  for (int i = 0; i < layout->width; i++, positions += POSITION_SIZE) {
    snprintf(positions, POSITION_SIZE, "%d", i);
    columns[i] = (oa_csv_column){.name = name && *name ? name : positions, .place = -1};
    if (name) name = oa_next_cell(name);
  }
  return columns;
}

static void *refuse_name(const table *t, const char *name) {
  char names[sizeof t->ctx->message / 2] = "";
  size_t length = 0;
  for (int i = 0; i < t->layout->width && length < sizeof names; i++) {
    length += snprintf(names + length, sizeof names - length, "%s\"%.80s\"", i ? ", " : "", t->columns[i].name);
  }
  return oa_fail(t->ctx, "%s has no column \"%.80s\"; it has %s%s", t->file, name, names,
                 length < sizeof names ? "" : "...");
}

static void *refuse_repeated_name(const table *t, const char *name) {
  return oa_fail(t->ctx, "%s has two columns named \"%.80s\"", t->file, name);
}

static oa_csv_column *column_named(const table *t, const char *name) {
  oa_csv_column *found = NULL;
  for (oa_csv_column *column = t->columns; column < t->columns + t->layout->width; column++) {
    if (strcmp(column->name, name) != 0) continue;
    if (found) return refuse_repeated_name(t, name);
    found = column;
  }
  return found ? found : refuse_name(t, name);
}

static oa_csv_column *find_column(const table *t, oa_value key) {
  if (key.type == OA_STRING) return column_named(t, key.text);
  int64_t position;
  if (oa_whole_number(key, &position) && position >= 0 && position < t->layout->width) return &t->columns[position];
  return oa_fail(t->ctx, "a column of %s is a name or a position in [0, %d), got %s", t->file, t->layout->width,
                 OA_DESCRIBE(key));
}

static bool check_list(oa_context *ctx, const char *option, oa_value list) {
  return OA_CHECK(ctx, list.type == OA_NIL || list.table->field_count == 0,
                  "%s must be an array of names or positions, got the key \"%s\"", option, list.table->fields->name);
}

oa_csv_column *oa_choose_columns(oa_context *ctx, const char *file, const oa_csv_layout *layout, oa_value wanted,
                                 oa_value dropped, int *count) {
  const table t = {ctx, file, layout, name_columns(ctx, layout)};
  if (!t.columns || !check_list(ctx, "columns", wanted) || !check_list(ctx, "drop", dropped)) return NULL;
  *count = 0;
  if (wanted.type == OA_TABLE) {
    if (dropped.type == OA_TABLE) return oa_fail(ctx, "give either columns or drop, not both");
    for (int i = 0; i < wanted.table->item_count; i++) {
      oa_csv_column *column = find_column(&t, wanted.table->items[i]);
      if (!column || !OA_CHECK(ctx, column->place < 0, "columns has \"%.80s\" twice", column->name)) return NULL;
      column->place = (*count)++;
    }
    return t.columns;
  }
  for (int i = 0; i < layout->width; i++) t.columns[i].place = 0;
  for (int i = 0; dropped.type == OA_TABLE && i < dropped.table->item_count; i++) {
    oa_csv_column *column = find_column(&t, dropped.table->items[i]);
    if (!column) return NULL;
    column->place = -1;
  }
  for (int i = 0; i < layout->width; i++) {
    if (t.columns[i].place == 0) t.columns[i].place = (*count)++;
  }
  return t.columns;
}

static int compare_classes(const void *first, const void *second) {
  return strcmp(((const oa_csv_class *)first)->text, ((const oa_csv_class *)second)->text);
}

int oa_class_id(const oa_csv_column *column, const char *label) {
  const oa_csv_class *found =
      bsearch(&(oa_csv_class){.text = label}, column->classes, column->class_count, sizeof *found, compare_classes);
  return found ? found->id : -1;
}

// Sorts the classes and removes repeats.
static void sort_classes(oa_csv_column *column) {
  qsort(column->classes, column->class_count, sizeof(oa_csv_class), compare_classes);
  int kept = 0;
  for (int i = 0; i < column->class_count; i++) {
    bool is_new = kept == 0 || compare_classes(&column->classes[kept - 1], &column->classes[i]) != 0;
    if (is_new) column->classes[kept++] = column->classes[i];
  }
  column->class_count = kept;
}

static void adopt_classes(const table *t, const oa_field *given) {
  oa_csv_column *column = column_named(t, given->name);
  const oa_table *texts = given->value.type == OA_TABLE ? given->value.table : NULL;
  bool is_valid = texts && texts->field_count == 0;
  if (!column) return;
  column->has_labels = true;
  column->classes = oa_scratch(t->ctx, is_valid ? texts->item_count : 0, sizeof(oa_csv_class));
  if (!column->classes) return;
  for (int i = 0; is_valid && i < texts->item_count; i++) {
    is_valid = texts->items[i].type == OA_STRING;
    if (is_valid) column->classes[column->class_count++] = (oa_csv_class){texts->items[i].text, i};
  }
  sort_classes(column);
  if (!is_valid || column->class_count < texts->item_count) {
    oa_fail(t->ctx, "the classes of \"%.80s\" must be an array of different strings", given->name);
  }
}

// Not "$5", "12%" or "2024-01-31": those stand for numbers, which class ids would misrepresent.
static bool looks_like_label(const char *cell) {
  size_t digit_at = strcspn(cell, "0123456789");
  bool has_letter_first = false;
  for (size_t i = 0; i < digit_at; i++) has_letter_first |= (cell[i] | ' ') >= 'a' && (cell[i] | ' ') <= 'z';
  return (has_letter_first || cell[digit_at] == '\0') && !oa_is_numeral(cell);
}

// Marks the columns that hold a label and nothing that could stand for a number.
static void recognise_labels(const table *t) {
  for (int row = 0; row < t->layout->row_count; row++) {
    const char *cell = t->layout->rows[row].cells;
    for (int i = 0; i < t->layout->width; i++, cell = oa_next_cell(cell)) {
      oa_csv_column *column = &t->columns[i];
      if (column->non_label || oa_is_missing(cell)) continue;
      column->has_labels = looks_like_label(cell);
      if (column->has_labels) continue;
      column->non_label = cell;
      column->non_label_line = t->layout->rows[row].line;
    }
  }
}

// For the label columns that were given no classes: their distinct cells, numbered in sorted order.
static void collect_classes(const table *t) {
  const char **cells = oa_scratch(t->ctx, t->layout->row_count, sizeof *cells); // one column's
  if (!cells) return;
  for (int row = 0; row < t->layout->row_count; row++) cells[row] = t->layout->rows[row].cells;
  for (oa_csv_column *column = t->columns; column < t->columns + t->layout->width; column++) {
    bool collects = column->has_labels && column->place >= 0 && !column->classes;
    if (collects && !(column->classes = oa_scratch(t->ctx, t->layout->row_count, sizeof(oa_csv_class)))) return;
    for (int row = 0; row < t->layout->row_count; row++) {
      if (collects && *cells[row]) column->classes[column->class_count++].text = cells[row];
      cells[row] = oa_next_cell(cells[row]);
    }
    if (!collects) continue;
    sort_classes(column);
    for (int id = 0; id < column->class_count; id++) column->classes[id].id = id;
  }
}

static int fold_case(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : (unsigned char)c; }

// Blind to the case of ASCII letters and to a final full stop.
static int compare_loosely(const void *first, const void *second) {
  const char *a = ((const oa_csv_class *)first)->text, *b = ((const oa_csv_class *)second)->text;
  for (;; a++, b++) {
    int from_a = strcmp(a, ".") == 0 ? 0 : fold_case(*a), from_b = strcmp(b, ".") == 0 ? 0 : fold_case(*b);
    if (from_a != from_b || from_a == 0) return from_a - from_b;
  }
}

// "Yes", "yes" and "yes." are likelier one class typed three ways than three classes.
static void refuse_lookalikes(const table *t, const oa_csv_column *column) {
  oa_csv_class *classes = oa_scratch(t->ctx, column->class_count, sizeof *classes);
  if (!classes) return;
  memcpy(classes, column->classes, column->class_count * sizeof *classes);
  qsort(classes, column->class_count, sizeof *classes, compare_loosely);
  for (int i = 1; i < column->class_count && !oa_failed(t->ctx); i++) {
    if (compare_loosely(&classes[i - 1], &classes[i]) != 0) continue;
    oa_fail(t->ctx,
            "%s, column \"%.80s\": \"%.80s\" and \"%.80s\" look like one label; spell them alike, or name the column "
            "in {labels = {...}} to keep both",
            t->file, column->name, classes[i - 1].text, classes[i].text);
  }
}

// Classes are returned by their columns' names, so those must differ.
static void refuse_namesakes(const table *t) {
  oa_csv_class *names = oa_scratch(t->ctx, t->layout->width, sizeof *names);
  if (!names) return;
  int count = 0;
  for (int i = 0; i < t->layout->width; i++) {
    if (t->columns[i].has_labels && t->columns[i].place >= 0) names[count++].text = t->columns[i].name;
  }
  qsort(names, count, sizeof *names, compare_classes);
  for (int i = 1; i < count; i++) {
    if (compare_classes(&names[i - 1], &names[i]) == 0) refuse_repeated_name(t, names[i].text);
  }
}

bool oa_find_classes(oa_context *ctx, const char *file, const oa_csv_layout *layout, oa_value labels,
                     oa_csv_column *columns) {
  const table t = {ctx, file, layout, columns};
  if (labels.type == OA_NIL || (labels.type == OA_BOOLEAN && !labels.boolean)) return true;
  if (labels.type == OA_BOOLEAN) {
    recognise_labels(&t);
  } else if (OA_CHECK(ctx, labels.type == OA_TABLE, "labels must be true or a table, got %s", OA_DESCRIBE(labels))) {
    for (int i = 0; i < labels.table->field_count; i++) adopt_classes(&t, &labels.table->fields[i]);
    for (int i = 0; i < labels.table->item_count; i++) {
      oa_csv_column *column = find_column(&t, labels.table->items[i]);
      if (!column) return false;
      column->has_labels = true;
    }
  }
  refuse_namesakes(&t);
  collect_classes(&t);
  for (int i = 0; i < layout->width && !oa_failed(ctx); i++) {
    if (!columns[i].has_labels || columns[i].place < 0) continue;
    if (labels.type == OA_BOOLEAN) refuse_lookalikes(&t, &columns[i]);
    if (columns[i].class_count > MOST_CLASSES) {
      oa_fail(ctx, "%s has %d classes in \"%.80s\"; the limit is %d", file, columns[i].class_count, columns[i].name,
              MOST_CLASSES);
    }
  }
  return !oa_failed(ctx);
}
