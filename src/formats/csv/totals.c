#include "formats/csv/totals.h"

#include <math.h>

#include "formats/csv/words.h"

enum { LEAST_TERMS = 10, COLUMNS_PER_SUM = 8 };
enum { FOOTER_ROWS = 12 };            // the totals, and the statistics and notes that may follow them
static const double TOLERANCE = 1e-3; // a spreadsheet adds the values before it rounds them

// The rows that may hold totals are the last few, going up, and then the first. After that comes -1.
static int next_candidate(const oa_csv_layout *layout, int row) {
  return row == 0 || layout->row_count - row < FOOTER_ROWS ? row - 1 : 0;
}

static void refuse_row(const oa_csv_table *t, int row, const char *evidence, const char *text) {
  oa_fail(t->ctx,
          "%s, line %d: this looks like a row of totals, going by %s \"%.80s\"; %s{footer = N} leaves out the last N "
          "rows, and {footer = 0} reads them all",
          t->file, t->layout.rows[row].line, evidence, text, row < t->layout.row_count - 1 ? "remove it; else " : "");
}

// The row's first cell that matches, or NULL. A word that recurs in its column is a label, as "Total" is among kinds of
// eclipse, and counts only if `may_recur`.
static const char *find_name(const oa_csv_layout *layout, int row, const oa_csv_pattern *pattern, bool may_recur) {
  const char *name = layout->rows[row].cells;
  int column = 0;
  for (; column < layout->width && !oa_matches(pattern, name); column++) name = oa_next_cell(name);
  if (column == layout->width) return NULL;
  for (int other = 0; !may_recur && other < layout->row_count; other++) {
    const char *cell = layout->rows[other].cells;
    for (int i = 0; i < column; i++) cell = oa_next_cell(cell);
    if (other != row && strcmp(cell, name) == 0) return NULL;
  }
  return name;
}

// Among a few rows, a label such as "Average" may well stand only once. So there it must be last, or speak of a sum.
void oa_refuse_named_totals(const oa_csv_table *t) {
  const oa_csv_layout *layout = &t->layout;
  if (layout->row_count < 2 || layout->width < 2) return;
  const oa_csv_pattern *summary = oa_summary_pattern(t->ctx), *hint = oa_summary_hint_pattern(t->ctx);
  int last = layout->row_count - 1;
  for (int row = last; row >= 0 && !oa_failed(t->ctx); row = next_candidate(layout, row)) {
    const char *name = find_name(layout, row, summary, false);
    if (name && (row == last || last >= 2 * FOOTER_ROWS || oa_matches(hint, name)))
      refuse_row(t, row, "its name", name);
  }
}

// Whether a value adds up those above it or, in the first row, those below. Few or signed values can do so by chance,
// and so does a column that doubles at each row. A row whose name hints at a total needs less: the sum of two rows or
// more right next to it, which may be only its group.
static bool is_sum(oa_matrix *values, int row, int place, bool is_hinted) {
  int64_t width = oa_size(values, 1), at = row * width + place, step = row == 0 ? width : -width, terms = 0;
  double total = oa_read_float(oa_data(values), at, values->dtype), sum = 0;
  for (int64_t index = at + step, end = oa_elements(values); index >= 0 && index < end; index += step) {
    double value = oa_read_float(oa_data(values), index, values->dtype);
    if (!is_hinted && (value < 0 || 2 * value >= total)) return false;
    if (value == 0 || isnan(value)) continue;
    terms++;
    sum += value;
    if (is_hinted && terms >= 2 && fabs(total - sum) < TOLERANCE * fabs(sum)) return true;
  }
  return terms >= LEAST_TERMS && fabs(total - sum) < TOLERANCE * sum;
}

// Some columns, such as rates, have no sum under them; but in a wide table a single one may be chance.
void oa_refuse_sums(const oa_csv_table *t, oa_matrix *values) {
  const oa_csv_pattern *hint = oa_summary_hint_pattern(t->ctx);
  bool is_lowest = true; // no row below has a number
  for (int row = t->layout.row_count - 1; row >= 0 && !oa_failed(t->ctx); row = next_candidate(&t->layout, row)) {
    const char *cell = t->layout.rows[row].cells, *name = find_name(&t->layout, row, hint, is_lowest), *summed = NULL;
    int numbers = 0, sums = 0, hinted_sums = 0;
    for (const oa_csv_column *column = t->columns; column < t->columns + t->layout.width;
         column++, cell = oa_next_cell(cell)) {
      if (column->place < 0 || column->has_labels || !*cell) continue;
      numbers++;
      if (is_sum(values, row, column->place, false) && sums++ == 0) summed = column->name;
      hinted_sums += name && is_sum(values, row, column->place, true);
    }
    if (2 * hinted_sums > numbers) refuse_row(t, row, "its name", name);
    if (summed && sums * COLUMNS_PER_SUM >= numbers) refuse_row(t, row, "the sum of the column", summed);
    is_lowest &= numbers == 0;
  }
}
