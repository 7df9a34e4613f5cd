#include "formats/csv/layout.h"

#include <limits.h>
#include <stdio.h>

#include "formats/csv/numerals.h"

#define DELIMITER_PREFIX "sep="

enum { SAMPLE_RECORDS = 200, SAMPLE_BYTES = 1 << 18, MOST_COLUMNS = 1000000 };

// The right delimiter leaves the most text in cells that are numbers: "1,5;2,5" has six such bytes when cut at the
// semicolon, and two when cut at the commas. Each record that is cut at all counts too, for tables without numbers.
static int64_t score_delimiter(oa_context *ctx, const char *sample, char delimiter) {
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op);
  oa_csv_records records = oa_split_records(ctx, sample, 1, delimiter, SAMPLE_RECORDS, false);
  int64_t score = 0;
  for (int i = 0; i < records.count; i++) {
    if (records.items[i].count < 2) continue;
    score++;
    const char *cell = records.items[i].cells;
    for (int column = 0; column < records.items[i].extent; column++, cell = oa_next_cell(cell)) {
      if (oa_is_numeral(cell)) score += (int64_t)strlen(cell);
    }
  }
  oa_leave(ctx, enclosing);
  return score;
}

static char find_delimiter(oa_context *ctx, const char *text) {
  size_t length = oa_min(strlen(text), SAMPLE_BYTES);
  length += strcspn(text + length, "\n"); // a wide table's header must not be cut within quotes
  char best = ',', *sample = oa_scratch(ctx, length + 1, 1);
  if (!sample) return best;
  memcpy(sample, text, length);
  int64_t best_score = 0;
  for (const char *delimiter = "\t;|,"; *delimiter; delimiter++) {
    int64_t score = score_delimiter(ctx, sample, *delimiter);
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

static bool is_word(const char *cell) { return !oa_is_numeral(cell) && !oa_is_missing(cell); }

static int count_cells(const oa_csv_record *record, bool (*qualifies)(const char *cell)) {
  int count = 0;
  const char *cell = record->cells;
  for (int column = 0; column < record->extent; column++, cell = oa_next_cell(cell)) count += qualifies(cell);
  return count;
}

static bool is_all_names(const oa_csv_record *record) {
  return count_cells(record, oa_is_numeral) == 0 && count_cells(record, is_word) > 0;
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

// The words of the first record for which some cell further down their column `fits`.
static int count_words_above(const oa_csv_record *records, int count,
                             bool (*fits)(const char *word, const char *cell)) {
  const char *below[SAMPLE_RECORDS] = {records->cells};
  count = (int)oa_min(count, SAMPLE_RECORDS);
  for (int i = 1; i < count; i++) below[i] = records[i].cells;
  int words = 0;
  for (int column = 0; column < records->extent; column++) {
    const char *first = below[0];
    bool has_fit = false;
    for (int i = 0; i < count; i++) {
      if (column >= records[i].count) continue;
      has_fit = has_fit || (i > 0 && fits(first, below[i]));
      below[i] = oa_next_cell(below[i]);
    }
    words += has_fit && is_word(first);
  }
  return words;
}

static bool repeats(const char *word, const char *cell) { return strcmp(word, cell) == 0; }

static bool holds_number(const char *word, const char *cell) {
  (void)word;
  return oa_is_numeral(cell);
}

// Whether each word of the first record comes again further down its column, as a label does and a name does not.
static bool words_recur(const oa_csv_record *records, int count) {
  return count_words_above(records, count, repeats) == count_cells(records, is_word);
}

void oa_ask_about_header(oa_context *ctx, const char *file, const oa_csv_record *record) {
  oa_fail(ctx,
          "%s, line %d: cannot tell whether this line holds names or data; pass {header = true} or {header = false}, "
          "and {skip = N} for N lines of titles",
          file, record->line);
}

// The header's position among the records, or -1. Above it may be titles: records that are shorter than the table's.
static int find_header(oa_context *ctx, const char *file, const oa_csv_records *records, oa_csv_header_choice choice) {
  if (choice == OA_HAS_NO_HEADER) return -1;
  const oa_csv_record *first = records->items, *full = first;
  for (int extent = usual_extent(first, records->count); full->extent < extent;) full++;
  int position = (int)(full - first);
  bool could_be_labels = choice == OA_FIND_HEADER && is_all_names(full) && words_recur(full, records->count - position);
  if (is_all_names(full) && !could_be_labels) return position;
  if (choice == OA_HAS_HEADER || (is_all_names(first) && !could_be_labels)) return 0;
  if (could_be_labels || counts_columns(first) || !words_recur(first, records->count)) {
    oa_ask_about_header(ctx, file, first);
  }
  return -1;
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

// Whether the first line is one such as "sep=;", which Excel obeys.
static bool names_delimiter(const char *text) {
  size_t length = strlen(DELIMITER_PREFIX);
  return strncmp(text, DELIMITER_PREFIX, length) == 0 && strspn(text + length, OA_CSV_DELIMITERS) == 1 &&
         text[length + 1] == '\n';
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
  if (names_delimiter(text)) {
    if (!delimiter) delimiter = text[strlen(DELIMITER_PREFIX)];
    text = strchr(text, '\n') + 1;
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
  int header_at = find_header(ctx, file, &records, hints.header);
  layout->rows = records.items + header_at + 1;
  layout->row_count = records.count - header_at - 1;
  if (header_at >= 0) {
    layout->header = &records.items[header_at];
    layout->width = layout->header->extent;
    layout->could_lack_header =
        hints.header == OA_FIND_HEADER && count_words_above(layout->header, layout->row_count + 1, holds_number) == 0;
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
