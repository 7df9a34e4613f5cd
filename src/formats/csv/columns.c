#include "formats/csv/columns.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/stopping.h"
#include "formats/csv/numerals.h"
#include "formats/csv/words.h"

enum { MOST_CLASSES = 1 << 24 }; // whose ids f32 holds exactly
enum { MOST_NUMBERED_LABELS = 16 };

// "$5", "USD 12.50" and "Jan 5" stand for numbers, which class ids would misrepresent. "A4" and "Room 12" do not.
static const char QUANTITY[] =
    "^[^A-Za-z\\d]*+\\d"    // a digit before any Latin letter
    "|^[A-Z]{3}\\s-?\\d++$" // the shape of a currency's code
    "|\\d\\W{1,3}\\d"       // decimals, or the parts of a date or a time
    "|\\s(19|20)\\d\\d$"    // a year
    "|\\p{Sc}\\W?\\d"       // a currency's sign
    "|\\b(?=[A-Za-z]{2,9}+\\W{0,2}\\d)(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?("
    "ember)?"
    "|oct(ober)?|(nov|dec)(ember)?|usd|eur|gbp|jpy|chf|cad|aud|cny|rmb|inr|rs|rp|kr|about|approx)\\W{0,2}\\d";

static int compare_entries(const void *first, const void *second) {
  return strcmp(((const oa_csv_entry *)first)->text, ((const oa_csv_entry *)second)->text);
}

static const oa_csv_entry *find_entry(const oa_csv_entry *sorted, int count, const char *text) {
  return bsearch(&(oa_csv_entry){.text = text}, sorted, count, sizeof *sorted, compare_entries);
}

static bool name_columns(oa_csv_table *t) {
  enum { POSITION_SIZE = 12 };
  int width = t->layout.width;
  t->columns = oa_scratch(t->ctx, width, sizeof *t->columns);
  t->names = oa_scratch(t->ctx, width, sizeof *t->names);
  char *positions = oa_scratch(t->ctx, width, POSITION_SIZE);
  if (!positions) return false;
  const char *name = t->layout.header ? t->layout.header->cells : NULL;
  for (int i = 0; i < width; i++, positions += POSITION_SIZE) {
    snprintf(positions, POSITION_SIZE, "%d", i);
    t->columns[i] = (oa_csv_column){.name = name && *name ? oa_compose(t->ctx, name) : positions, .place = -1};
    t->names[i] = (oa_csv_entry){t->columns[i].name, i};
    if (name) name = oa_next_cell(name);
  }
  qsort(t->names, width, sizeof *t->names, compare_entries);
  return !oa_failed(t->ctx);
}

static void *refuse_name(const oa_csv_table *t, const char *name) {
  char names[sizeof t->ctx->message / 2] = "";
  size_t length = 0;
  for (int i = 0; i < t->layout.width && length < sizeof names; i++) {
    length += snprintf(names + length, sizeof names - length, "%s\"%.80s\"", i ? ", " : "", t->columns[i].name);
  }
  return oa_fail(t->ctx, "%s has no column \"%.80s\"; it has %s%s", t->file, name, names,
                 length < sizeof names ? "" : "...");
}

static void *refuse_repeated_name(const oa_csv_table *t, const char *name) {
  return oa_fail(t->ctx, "%s has two columns named \"%.80s\"", t->file, name);
}

static oa_csv_column *column_named(const oa_csv_table *t, const char *name) {
  const oa_csv_entry *found = find_entry(t->names, t->layout.width, oa_compose(t->ctx, name));
  if (!found) return refuse_name(t, name);
  bool is_repeated = (found > t->names && compare_entries(found - 1, found) == 0) ||
                     (found + 1 < t->names + t->layout.width && compare_entries(found, found + 1) == 0);
  return is_repeated ? refuse_repeated_name(t, name) : &t->columns[found->id];
}

static oa_csv_column *find_column(const oa_csv_table *t, oa_value key) {
  if (key.type == OA_STRING) return column_named(t, key.text);
  int64_t position;
  if (oa_whole_number(key, &position) && position >= 0 && position < t->layout.width) return &t->columns[position];
  return oa_fail(t->ctx, "a column of %s is a name or a position in [0, %d), got %s", t->file, t->layout.width,
                 OA_DESCRIBE(key));
}

static bool check_list(oa_context *ctx, const char *option, oa_value list) {
  return OA_CHECK(ctx, list.type == OA_NIL || list.table->field_count == 0,
                  "%s must be an array of names or positions, got the key \"%s\"", option, list.table->fields->name);
}

bool oa_choose_columns(oa_csv_table *t, oa_value wanted, oa_value dropped) {
  if (!name_columns(t) || !check_list(t->ctx, "columns", wanted) || !check_list(t->ctx, "drop", dropped)) return false;
  if (wanted.type == OA_TABLE) {
    for (int i = 0; i < wanted.table->item_count; i++) {
      oa_csv_column *column = find_column(t, wanted.table->items[i]);
      if (!column || !OA_CHECK(t->ctx, column->place < 0, "columns has \"%.80s\" twice", column->name)) return false;
      column->place = t->chosen_count++;
    }
    return OA_CHECK(t->ctx, dropped.type == OA_NIL, "give either columns or drop, not both");
  }
  for (int i = 0; dropped.type == OA_TABLE && i < dropped.table->item_count; i++) {
    oa_csv_column *column = find_column(t, dropped.table->items[i]);
    if (!column) return false;
    column->is_dropped = true;
  }
  for (int i = 0; i < t->layout.width; i++) {
    if (!t->columns[i].is_dropped) t->columns[i].place = t->chosen_count++;
  }
  return true;
}

int oa_class_id(oa_context *ctx, const oa_csv_column *column, const char *label) {
  const oa_csv_entry *found = find_entry(column->classes, column->class_count, label);
  if (!found) {
    oa_frame enclosing = oa_enter(ctx, ctx->frame.op);
    found = find_entry(column->classes, column->class_count, oa_compose(ctx, label));
    oa_leave(ctx, enclosing);
  }
  return found ? found->id : -1;
}

// Sorts the classes and removes repeats.
static void sort_classes(oa_csv_column *column) {
  qsort(column->classes, column->class_count, sizeof(oa_csv_entry), compare_entries);
  int kept = 0;
  for (int i = 0; i < column->class_count; i++) {
    bool is_new = kept == 0 || compare_entries(&column->classes[kept - 1], &column->classes[i]) != 0;
    if (is_new) column->classes[kept++] = column->classes[i];
  }
  column->class_count = kept;
}

// The same for their composed spellings.
static void compose_classes(oa_context *ctx, oa_csv_column *column) {
  for (int i = 0; i < column->class_count; i++) column->classes[i].text = oa_compose(ctx, column->classes[i].text);
  sort_classes(column);
}

static void adopt_classes(const oa_csv_table *t, const oa_field *given) {
  oa_csv_column *column = column_named(t, given->name);
  const oa_table *texts = given->value.type == OA_TABLE ? given->value.table : NULL;
  bool is_valid = texts && texts->field_count == 0;
  if (!column) return;
  column->has_labels = column->has_given_classes = true;
  column->classes = oa_scratch(t->ctx, is_valid ? texts->item_count : 0, sizeof(oa_csv_entry));
  if (!column->classes) return;
  for (int i = 0; is_valid && i < texts->item_count; i++) {
    is_valid = texts->items[i].type == OA_STRING;
    if (is_valid) column->classes[column->class_count++] = (oa_csv_entry){texts->items[i].text, i};
  }
  compose_classes(t->ctx, column);
  if (!is_valid || column->class_count < texts->item_count) {
    oa_fail(t->ctx, "the classes of \"%.80s\" must be an array of different strings", given->name);
  }
}

// Marks the columns that hold a label and nothing that could stand for a number.
static void recognise_labels(const oa_csv_table *t) {
  const oa_csv_pattern *quantity = oa_compile_pattern(t->ctx, QUANTITY);
  for (int row = 0; quantity && row < t->layout.row_count && oa_may_go_on(t->ctx); row++) {
    const char *cell = t->layout.rows[row].cells;
    for (int i = 0; i < t->layout.width; i++, cell = oa_next_cell(cell)) {
      oa_csv_column *column = &t->columns[i];
      if (column->place < 0 || column->non_label || oa_is_missing(cell)) continue;
      column->has_labels = !oa_is_numeral(cell) && !(oa_has_digit(cell) && oa_matches(quantity, cell));
      if (column->has_labels) continue;
      column->non_label = cell;
      column->non_label_line = t->layout.rows[row].line;
    }
  }
}

// For the label columns that were given no classes: their distinct cells, numbered in sorted order.
static void collect_classes(const oa_csv_table *t) {
  const char **cells = oa_scratch(t->ctx, t->layout.row_count, sizeof *cells); // one column's
  if (!cells) return;
  for (int row = 0; row < t->layout.row_count; row++) cells[row] = t->layout.rows[row].cells;
  for (oa_csv_column *column = t->columns; column < t->columns + t->layout.width; column++) {
    bool collects = column->has_labels && column->place >= 0 && !column->classes;
    if (collects && !(column->classes = oa_scratch(t->ctx, t->layout.row_count, sizeof(oa_csv_entry)))) return;
    for (int row = 0; row < t->layout.row_count; row++) {
      if (collects && *cells[row]) column->classes[column->class_count++].text = cells[row];
      cells[row] = oa_next_cell(cells[row]);
    }
    if (!collects || !oa_may_go_on(t->ctx)) continue;
    sort_classes(column); // so that each spelling is composed once
    compose_classes(t->ctx, column);
    for (int id = 0; id < column->class_count; id++) column->classes[id].id = id;
  }
}

// Where nobody named the column: "Yes", "yes" and "yes." are likelier one class typed three ways than three classes,
// and many labels with digits, such as "RM120" or "Mon 5 Jan", are likelier amounts or dates.
static void refuse_doubtful_classes(const oa_csv_table *t, const oa_csv_column *column) {
  const oa_csv_entry *classes = column->classes;
  oa_csv_entry *folded = oa_scratch(t->ctx, column->class_count, sizeof *folded);
  if (!folded) return;
  int numbered = 0;
  const char *example = NULL;
  for (int i = 0; i < column->class_count && oa_may_go_on(t->ctx); i++) {
    folded[i] = (oa_csv_entry){oa_fold(t->ctx, classes[i].text), i};
    if (oa_has_digit(classes[i].text) && numbered++ == 0) example = classes[i].text;
  }
  if (oa_failed(t->ctx) ||
      !OA_CHECK(t->ctx, numbered <= MOST_NUMBERED_LABELS || 2 * numbered <= column->class_count,
                "%s, column \"%.80s\": \"%.80s\" is not a number, but %d labels hold digits; write plain numbers, "
                "or name the column in {labels = {...}} for class ids, or in {drop = {...}}",
                t->file, column->name, example, numbered)) {
    return;
  }
  qsort(folded, column->class_count, sizeof *folded, compare_entries);
  for (int i = 1; i < column->class_count; i++) {
    if (compare_entries(&folded[i - 1], &folded[i]) != 0) continue;
    oa_fail(t->ctx,
            "%s, column \"%.80s\": \"%.80s\" and \"%.80s\" look like one label; spell them alike, or name the column "
            "in {labels = {...}} to keep both",
            t->file, column->name, classes[folded[i - 1].id].text, classes[folded[i].id].text);
  }
}

bool oa_find_classes(const oa_csv_table *t, oa_value labels) {
  oa_context *ctx = t->ctx;
  if (labels.type == OA_NIL || (labels.type == OA_BOOLEAN && !labels.boolean)) return true;
  if (labels.type == OA_BOOLEAN) {
    recognise_labels(t);
  } else if (OA_CHECK(ctx, labels.type == OA_TABLE, "labels must be true or a table, got %s", OA_DESCRIBE(labels))) {
    for (int i = 0; i < labels.table->field_count && !oa_failed(ctx); i++) adopt_classes(t, &labels.table->fields[i]);
    for (int i = 0; i < labels.table->item_count; i++) {
      oa_csv_column *column = find_column(t, labels.table->items[i]);
      if (!column) return false;
      column->has_labels = true;
    }
  }
  collect_classes(t);
  const char *previous = ""; // Classes are returned by their columns' names, so those must differ.
  for (int i = 0; i < t->layout.width && !oa_failed(ctx); i++) {
    const oa_csv_column *column = &t->columns[t->names[i].id];
    if (!column->has_labels || column->place < 0) continue;
    if (strcmp(previous, column->name) == 0) refuse_repeated_name(t, previous);
    previous = column->name;
    if (column->class_count > MOST_CLASSES) {
      oa_fail(ctx, "%s has %d classes in \"%.80s\"; the limit is %d", t->file, column->class_count, column->name,
              MOST_CLASSES);
    }
    if (labels.type == OA_BOOLEAN) refuse_doubtful_classes(t, column);
  }
  return !oa_failed(ctx);
}
