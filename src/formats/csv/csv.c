#include "formats/csv/csv.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/op.h"
#include "core/stopping.h"
#include "formats/csv/columns.h"
#include "formats/csv/numerals.h"
#include "formats/csv/totals.h"
#include "formats/text.h"

enum { COLUMNS, DROP, LABELS, MISSING, DTYPE, HEADER, SKIP, FOOTER, DELIMITER, DECIMAL, ENCODING, OPTION_COUNT };

static const oa_argument option_rules[] = {
    [COLUMNS] = OA_OPTIONAL(TABLE, columns),
    [DROP] = OA_OPTIONAL(TABLE, drop),
    [LABELS] = OA_OPTIONAL(ANY, labels),
    [MISSING] = OA_OPTIONAL(NUMBER, missing),
    [DTYPE] = OA_DTYPE_OR(dtype, "f32"),
    [HEADER] = OA_OPTIONAL(BOOLEAN, header),
    [SKIP] = OA_INTEGER_OR(skip, 0),
    [FOOTER] = OA_OPTIONAL(INTEGER, footer),
    [DELIMITER] = OA_OPTIONAL(STRING, delimiter),
    [DECIMAL] = OA_OPTIONAL(STRING, decimal),
    [ENCODING] = OA_STRING_OR(encoding, "UTF-8"),
    [OPTION_COUNT] = {0},
};

typedef struct {
  const oa_csv_record *row;
  const oa_csv_column *column;
  const char *text;
} cell;

typedef struct {
  oa_context *ctx;
  oa_value options[OPTION_COUNT];
  oa_csv_table table;
  char decimal_mark;
  cell witness, doubtful; // the first that fits one decimal mark only, and the first whose value depends on it
  oa_matrix *result;
} reader;

// Fails with the cell's place and text, followed by the format.
OA_PRINTF(3) static bool refuse_cell(const reader *r, cell c, const char *format, ...) {
  char reason[sizeof r->ctx->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  oa_fail(r->ctx, "%s, line %d, column \"%.80s\": \"%.80s\" %s", r->table.file, c.row->line, c.column->name, c.text,
          reason);
  return false;
}

// Visits the wanted cells, row by row, while `visit` returns true.
static void visit_cells(reader *r, bool (*visit)(reader *r, cell c)) {
  for (const oa_csv_record *row = r->table.layout.rows; row < r->table.layout.rows + r->table.layout.row_count; row++) {
    if (!oa_may_go_on(r->ctx)) return;
    const char *text = row->cells;
    for (int i = 0; i < r->table.layout.width; i++, text = oa_next_cell(text)) {
      if (r->table.columns[i].place >= 0 && !visit(r, (cell){row, &r->table.columns[i], text})) return;
    }
  }
}

static char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

static bool look_for_mark(reader *r, cell c) {
  if (c.column->has_labels || !strpbrk(c.text, ".,")) return true;
  oa_csv_numeral numeral;
  bool fits_point = oa_read_numeral(c.text, '.', &numeral), fits_comma = oa_read_numeral(c.text, ',', &numeral);
  if (fits_point != fits_comma) {
    r->decimal_mark = fits_point ? '.' : ',';
    r->witness = c;
    return false;
  }
  bool is_standard = r->table.layout.delimiter == ',' && !strchr(c.text, ',');
  if (fits_point && !is_standard && !r->doubtful.text) r->doubtful = c;
  return true;
}

// One mark serves the whole file. "1,234" fits both, so it takes another cell, such as "2.5", to settle its value.
static bool choose_decimal_mark(reader *r) {
  bool is_given = r->options[DECIMAL].type == OA_STRING;
  r->decimal_mark = is_given ? *r->options[DECIMAL].text : '.';
  if (!is_given) visit_cells(r, look_for_mark);
  return r->witness.text || !r->doubtful.text ||
         refuse_cell(r, r->doubtful, "could have decimals or thousands; pass {decimal = \".\"} or {decimal = \",\"}");
}

static bool read_missing(reader *r, cell c, double *value) {
  *value = r->options[MISSING].number;
  return r->options[MISSING].type != OA_NIL ||
         refuse_cell(r, c, "is a missing value; {missing = NUMBER} stands in for those, 0/0 for example");
}

static bool read_label(reader *r, cell c, double *value) {
  *value = oa_class_id(r->ctx, c.column, c.text);
  if (*value >= 0) return true;
  if (*c.text) return refuse_cell(r, c, "is not one of the classes given");
  if (!read_missing(r, c, value)) return false;
  bool is_taken = *value >= 0 && *value < c.column->class_count && *value == floor(*value);
  return !is_taken || c.column->has_given_classes ||
         refuse_cell(r, c, "is a missing label, but %g is the id of \"%.80s\"; pass {missing = -1} or 0/0", *value,
                     c.column->classes[(int)*value].text);
}

// Where a column starts with words, the odd cell may be the one further down that kept them from being labels.
static bool refuse_word(reader *r, cell c) {
  char reason[160] = "";
  if (c.column->non_label_line > c.row->line) {
    snprintf(reason, sizeof reason, ", and \"%.80s\" on line %d is no label", c.column->non_label,
             c.column->non_label_line);
  }
  return refuse_cell(
      r, c,
      "is not a number%s; %swrite plain numbers, or name the column in {labels = {...}} for class ids, or in {drop = "
      "{...}}",
      reason,
      c.row == r->table.layout.rows ? "if this line is no data, see the options skip and delimiter; else " : "");
}

static bool refuse_numeral(reader *r, cell c) {
  oa_csv_numeral numeral;
  if (!oa_read_numeral(c.text, other_mark(r->decimal_mark), &numeral)) return refuse_word(r, c);
  if (!r->witness.text) return refuse_cell(r, c, "does not have the decimal mark \"%c\"", r->decimal_mark);
  return refuse_cell(r, c, "has another decimal mark than \"%.80s\" on line %d", r->witness.text, r->witness.row->line);
}

// A number that is written out in full keeps its whole part, or identifiers and times would silently merge.
static bool read_number(reader *r, cell c, double *value) {
  if (r->table.layout.width == 1 && r->options[DELIMITER].type == OA_NIL && strchr(c.text, ' ')) {
    return refuse_cell(r, c, "could be several cells; pass {delimiter = \" \"} if so, or {delimiter = \",\"} if not");
  }
  oa_csv_numeral numeral;
  if (!oa_read_numeral(c.text, r->decimal_mark, &numeral)) {
    return oa_is_missing(c.text) ? read_missing(r, c, value) : refuse_numeral(r, c);
  }
  *value = oa_numeral_value(&numeral);
  if (numeral.is_infinity) return true;
  bool is_single = r->result->dtype == OA_F32;
  double stored = is_single ? (float)*value : *value;
  bool loses_units = is_single ? fabs(*value) > 0x1p24 && stored != *value : fabs(*value) >= 0x1p53;
  if (isfinite(stored) && (numeral.has_exponent || !loses_units)) return true;
  return refuse_cell(r, c, "is too large for %s to hold%s; %sname the column in {drop = {...}}",
                     oa_dtype_name(r->result->dtype), isfinite(stored) ? " exactly" : "",
                     is_single ? "pass {dtype = \"f64\"}, or " : "");
}

static bool store_cell(reader *r, cell c) {
  double value = 0;
  if (!(c.column->has_labels ? read_label : read_number)(r, c, &value)) return false;
  int64_t index = (c.row - r->table.layout.rows) * oa_size(r->result, 1) + c.column->place;
  oa_write_float(oa_data(r->result), index, r->result->dtype, value);
  return true;
}

static oa_value text_value(const char *text) { return oa_string(text, strlen(text)); }

static oa_csv describe_result(const reader *r) {
  oa_context *ctx = r->ctx;
  int label_count = 0;
  for (int i = 0; i < r->table.layout.width; i++)
    label_count += r->table.columns[i].place >= 0 && r->table.columns[i].has_labels;
  oa_csv csv = {oa_of(r->result), oa_new_table(ctx, (int)oa_size(r->result, 1), 0), oa_new_table(ctx, 0, label_count)};
  for (const oa_csv_column *column = r->table.columns;
       !oa_failed(ctx) && column < r->table.columns + r->table.layout.width; column++) {
    if (column->place < 0) continue;
    csv.names.table->items[column->place] = text_value(column->name);
    if (!column->has_labels) continue;
    oa_value classes = oa_new_table(ctx, column->class_count, 0);
    for (int i = 0; !oa_failed(ctx) && i < column->class_count; i++) {
      classes.table->items[column->classes[i].id] = text_value(column->classes[i].text);
    }
    csv.classes.table->fields[--label_count] = (oa_field){column->name, classes};
  }
  return csv;
}

static bool is_absent_or_one_of(oa_value option, const char *characters) {
  return option.type == OA_NIL || (option.length == 1 && *option.text && strchr(characters, *option.text));
}

static bool read_options(oa_context *ctx, oa_value given, oa_value *options) {
  return oa_read_options(ctx, given, option_rules, options) &&
         OA_CHECK(ctx, options[DTYPE].dtype == OA_F32 || options[DTYPE].dtype == OA_F64,
                  "dtype must be \"f32\" or \"f64\", got \"%s\"", oa_dtype_name(options[DTYPE].dtype)) &&
         OA_CHECK(ctx, options[SKIP].integer >= 0, "skip must be at least 0, got %s", OA_DESCRIBE(options[SKIP])) &&
         OA_CHECK(ctx, options[FOOTER].integer >= 0, "footer must be at least 0, got %s",
                  OA_DESCRIBE(options[FOOTER])) &&
         OA_CHECK(ctx, is_absent_or_one_of(options[DECIMAL], ".,"), "decimal must be \".\" or \",\"") &&
         OA_CHECK(ctx, is_absent_or_one_of(options[DELIMITER], OA_CSV_DELIMITERS),
                  "delimiter must be \",\", \";\", \"\\t\", \"|\", \":\" or \" \"");
}

static bool read_layout(reader *r, const oa_source *source) {
  const oa_value *options = r->options;
  oa_value contents = oa_read_text(r->ctx, source, options[ENCODING].text);
  if (contents.type != OA_STRING) return false;
  const char *text = contents.text;
  int line = 1;
  for (; line <= options[SKIP].integer && *text; line++) text += oa_line_length(text);
  oa_csv_hints hints = {.delimiter = options[DELIMITER].type == OA_STRING ? *options[DELIMITER].text : '\0',
                        .footer = options[FOOTER].integer,
                        .expects_gaps = options[MISSING].type != OA_NIL};
  if (options[HEADER].type == OA_BOOLEAN) hints.header = options[HEADER].boolean ? OA_HAS_HEADER : OA_HAS_NO_HEADER;
  return oa_find_layout(r->ctx, r->table.file, text, line, hints, &r->table.layout);
}

static bool names_a_column(oa_value option) {
  if (option.type != OA_TABLE) return false;
  bool has_name = option.table->field_count > 0;
  for (int i = 0; i < option.table->item_count; i++) has_name |= option.table->items[i].type == OA_STRING;
  return has_name;
}

// Above labels alone, names look like one more row, unless the caller has used one. This is asked last, since a cell
// that cannot be read says more about a file.
static void confirm_header(const reader *r) {
  const oa_value *options = r->options;
  bool is_used = names_a_column(options[COLUMNS]) || names_a_column(options[DROP]) || names_a_column(options[LABELS]);
  if (r->table.layout.could_lack_header && !is_used) oa_ask_about_header(r->ctx, r->table.file, r->table.layout.header);
}

oa_csv oa_read_csv(oa_context *ctx, const oa_source *source, oa_value options) {
  const oa_csv nothing = {oa_nil(), oa_nil(), oa_nil()};
  reader r = {.ctx = ctx, .table = {.ctx = ctx, .file = source->name}};
  if (oa_failed(ctx) || !read_options(ctx, options, r.options) || !read_layout(&r, source) ||
      !oa_choose_columns(&r.table, r.options[COLUMNS], r.options[DROP])) {
    return nothing;
  }
  bool reads_every_row = r.options[FOOTER].type != OA_NIL && r.options[FOOTER].integer == 0;
  if (!reads_every_row) oa_refuse_plain_totals(&r.table);
  if (!oa_find_classes(&r.table, r.options[LABELS]) || !choose_decimal_mark(&r)) return nothing;
  r.result = oa_new_on_host(ctx, r.options[DTYPE].dtype, OA_SHAPE(r.table.layout.row_count, r.table.chosen_count));
  if (!r.result) return nothing;
  visit_cells(&r, store_cell);
  confirm_header(&r);
  double missing = r.options[MISSING].type == OA_NIL ? NAN : r.options[MISSING].number;
  if (!reads_every_row && !oa_failed(ctx)) oa_refuse_sums(&r.table, r.result, missing);
  return oa_failed(ctx) ? nothing : describe_result(&r);
}
