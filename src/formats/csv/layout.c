#include "formats/csv/layout.h"

#include <limits.h>
#include <stdio.h>

#include "formats/csv/numerals.h"

enum { SAMPLE_RECORDS = 200, SAMPLE_BYTES = 1 << 18, MOST_COLUMNS = 1000000 };

// The right delimiter leaves the most text in cells that are numbers: "1,5;2,5" has six such bytes when cut at the
// semicolon, and two when cut at the commas. Each record that is cut at all counts too, for tables without numbers.
static char find_delimiter(oa_context *ctx, const char *text) {
  size_t length = oa_min(strlen(text), SAMPLE_BYTES);
  length += strcspn(text + length, "\n"); // a wide table's header must not be cut within quotes
  char best = ',', *sample = oa_scratch(ctx, length + 1, 1);
  if (!sample) return best;
  strncpy(sample, text, length);
  size_t best_score = 0;
  for (const char *delimiter = "\t;|,"; *delimiter; delimiter++) {
    oa_csv_records records = oa_split_records(ctx, sample, 1, *delimiter, SAMPLE_RECORDS, false);
    size_t score = 0;
    for (int row = 0; row < records.count; row++) {
      const char *cell = records.items[row].cells;
      if (records.items[row].count < 2) continue;
      score++;
      for (int i = 0; i < records.items[row].extent; i++, cell = oa_next_cell(cell)) {
        if (oa_is_numeral(cell)) score += strlen(cell);
      }
    }
    if (score <= best_score) continue;
    best = *delimiter;
    best_score = score;
  }
  return best;
}

// The commonest extent among the first records; the larger one if two are as common.
static int usual_extent(const oa_csv_record *records, int count) {
  int best = 0, best_votes = 0;
  count = (int)oa_min(count, SAMPLE_RECORDS);
  for (int i = 0; i < count; i++) {
    int votes = 0;
    for (int j = 0; j < count; j++) votes += records[j].extent == records[i].extent;
    if (votes < best_votes || (votes == best_votes && records[i].extent < best)) continue;
    best = records[i].extent;
    best_votes = votes;
  }
  return best;
}

// Whether the cells are 0, 1, 2 and so on, as pandas names columns that have no names, perhaps after an index's blank.
static bool counts_columns(const oa_csv_record *record) {
  int first = *record->cells == '\0';
  const char *cell = first ? oa_next_cell(record->cells) : record->cells;
  for (int column = first; column < record->extent; column++, cell = oa_next_cell(cell)) {
    char position[16];
    snprintf(position, sizeof position, "%d", column - first);
    if (strcmp(cell, position) != 0) return false;
  }
  return record->extent >= 2;
}

// What the cells of a record are. A word that recurs further down its column is likelier a label than a name, and one
// with a number below it is surely a name.
typedef struct {
  int numbers, words, recurring_words, words_above_numbers;
} census;

static census take_census(const oa_csv_record *record, const oa_csv_record *end) {
  const char *cells[SAMPLE_RECORDS] = {record->cells}; // one column's
  int count = (int)oa_min(end - record, SAMPLE_RECORDS);
  for (int i = 1; i < count; i++) cells[i] = record[i].cells;
  census found = {0};
  for (int column = 0; column < record->extent; column++, cells[0] = oa_next_cell(cells[0])) {
    bool is_number = oa_is_numeral(*cells), is_word = !is_number && !oa_is_missing(*cells);
    bool recurs = false, is_above_number = false;
    for (int i = 1; i < count; i++) {
      if (column >= record[i].count) continue;
      recurs = recurs || (is_word && strcmp(*cells, cells[i]) == 0);
      is_above_number = is_above_number || (is_word && oa_is_numeral(cells[i]));
      cells[i] = oa_next_cell(cells[i]);
    }
    found = (census){found.numbers + is_number, found.words + is_word, found.recurring_words + recurs,
                     found.words_above_numbers + is_above_number};
  }
  return found;
}

void oa_ask_about_header(oa_context *ctx, const char *file, const oa_csv_record *record) {
  oa_fail(ctx,
          "%s, line %d: cannot tell whether this line holds names or data; pass {header = true} or {header = false}, "
          "and {skip = N} for N lines of titles",
          file, record->line);
}

// The header, or NULL. Above it may be titles: records that are shorter than the table's.
static const oa_csv_record *find_header(oa_context *ctx, const char *file, oa_csv_records records, bool is_promised) {
  const oa_csv_record *first = records.items, *full = first, *end = first + records.count;
  for (int extent = usual_extent(first, records.count); full->extent < extent;) full++;
  census top = take_census(first, end), wide = take_census(full, end);
  bool is_all_words = wide.words > 0 && wide.numbers == 0;
  bool could_be_labels = !is_promised && is_all_words && wide.recurring_words == wide.words;
  if (is_all_words && !could_be_labels) return full;
  if (is_promised || (top.words > 0 && top.numbers == 0 && !could_be_labels)) return first;
  if (could_be_labels || counts_columns(first) || top.recurring_words < top.words)
    oa_ask_about_header(ctx, file, first);
  return NULL;
}

static bool check_row(oa_context *ctx, const char *file, const oa_csv_layout *layout, const oa_csv_record *row) {
  bool fits_header = row->count >= layout->width && row->extent <= layout->width;
  const oa_csv_record *model = layout->header && !fits_header ? layout->header : layout->rows;
  if (fits_header && row->count == model->count) return true;
  const char *advice = "";
  if (row->count > model->count && layout->delimiter == ',') {
    advice = "; a comma inside a cell needs quotes around the cell, or another {delimiter = ...}";
  }
  oa_fail(ctx, "%s, line %d: it has %d cell%s, but line %d has %d%s%s%s", file, row->line, row->count,
          row->count == 1 ? "" : "s", model->line, model == layout->header ? layout->width : model->count, advice,
          row - layout->rows < 2 ? "; {skip = N} leaves out N lines of titles" : "",
          layout->rows + layout->row_count - row <= 3 ? "; {footer = N} leaves out the last N rows" : "");
  return false;
}

// In a table of one column, a missing value is all there is on its line. Programs write "" for it. Spreadsheets leave
// the line blank, which counts if gaps are expected and it lies between rows, unless the file is double-spaced.
static void restore_gaps(oa_csv_records all, oa_csv_hints hints, oa_csv_layout *layout) {
  const oa_csv_record *top = layout->header ? layout->header : layout->rows;
  const oa_csv_record *last = layout->rows + layout->row_count - 1;
  bool is_double_spaced = last - top >= 2;
  for (const oa_csv_record *row = top; row < last; row++) is_double_spaced &= row[1].line == row->line + 2;
  int kept = 0, after = layout->header ? top->line : 0, before = hints.footer ? last[1].line : INT_MAX;
  for (const oa_csv_record *record = all.items; record < all.items + all.count; record++) {
    bool is_gap = hints.expects_gaps && !is_double_spaced && record->line > top->line && record->line < last->line;
    bool is_row = record->extent > 0 || record->count == 1 || is_gap;
    if (is_row && record->line > after && record->line < before) all.items[kept++] = *record;
  }
  layout->rows = all.items;
  layout->row_count = kept;
}

bool oa_find_layout(oa_context *ctx, const char *file, const char *text, int first_line, oa_csv_hints hints,
                    oa_csv_layout *layout) {
  char delimiter = hints.delimiter;
  if (strncmp(text, "sep=", 4) == 0 && strspn(text + 4, OA_CSV_DELIMITERS) == 1 && text[5] == '\n') {
    if (!delimiter) delimiter = text[4]; // Excel obeys a first line such as "sep=;".
    text += oa_line_length(text);
    first_line++;
  }
  *layout = (oa_csv_layout){.delimiter = delimiter ? delimiter : find_delimiter(ctx, text)};
  oa_csv_records records = oa_split_records(ctx, text, first_line, layout->delimiter, INT_MAX, false);
  records.count = (int)oa_max(0, records.count - hints.footer);
  if (oa_failed(ctx) ||
      !OA_CHECK(ctx, !records.faulty_line,
                "%s, line %d: a quote is out of place or never closed; a cell that holds one must be in quotes, with "
                "that one doubled",
                file, records.faulty_line) ||
      !OA_CHECK(ctx, records.count > 0, "%s has no rows%s", file, hints.footer ? " above its footer" : "")) {
    return false;
  }
  const oa_csv_record *end = records.items + records.count;
  if (hints.header != OA_HAS_NO_HEADER) layout->header = find_header(ctx, file, records, hints.header == OA_HAS_HEADER);
  layout->rows = layout->header ? layout->header + 1 : records.items;
  layout->row_count = (int)(end - layout->rows);
  if (layout->header) {
    layout->width = layout->header->extent;
    layout->could_lack_header = hints.header == OA_FIND_HEADER && !take_census(layout->header, end).words_above_numbers;
  }
  for (int i = 0; !layout->header && i < layout->row_count; i++) {
    if (layout->rows[i].count == layout->rows->count)
      layout->width = (int)oa_max(layout->width, layout->rows[i].extent);
  }
  if (oa_failed(ctx) || !OA_CHECK(ctx, layout->row_count > 0, "%s has no rows below its header", file) ||
      !OA_CHECK(ctx, layout->width <= MOST_COLUMNS, "%s has %d columns; the limit is %d", file, layout->width,
                MOST_COLUMNS)) {
    return false;
  }
  for (int i = 0; i < layout->row_count; i++) {
    if (!check_row(ctx, file, layout, &layout->rows[i])) return false;
  }
  if (layout->width == 1) {
    restore_gaps(oa_split_records(ctx, text, first_line, layout->delimiter, INT_MAX, true), hints, layout);
  }
  return !oa_failed(ctx);
}
