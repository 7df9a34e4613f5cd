#include "core/files/csv/totals.h"

#include <math.h>

#include "core/files/csv/words.h"

enum { LEAST_TERMS = 10, COLUMNS_PER_SUM = 8 };
static const double TOLERANCE = 1e-3; // a spreadsheet adds the values before it rounds them

static void refuse_last_row(const oa_csv_table *t, const char *evidence, const char *text) {
  oa_fail(t->ctx,
          "%s, line %d: this looks like a row of totals, going by %s \"%.80s\"; {footer = N} leaves out the last N "
          "rows, and {footer = 0} reads them all",
          t->file, t->layout.rows[t->layout.row_count - 1].line, evidence, text);
}

// A word that also stands further up its column is a label, as "Total" is among kinds of eclipse.
static bool stands_above(const oa_csv_layout *layout, int column, const char *word) {
  for (int row = 0; row < layout->row_count - 1; row++) {
    const char *cell = layout->rows[row].cells;
    for (int i = 0; i < column; i++) cell = oa_next_cell(cell);
    if (strcmp(cell, word) == 0) return true;
  }
  return false;
}

void oa_refuse_named_totals(const oa_csv_table *t) {
  const oa_csv_pattern *summary = t->layout.row_count > 1 && t->layout.width > 1 ? oa_summary_pattern(t->ctx) : NULL;
  const char *cell = t->layout.rows[t->layout.row_count - 1].cells;
  for (int column = 0; summary && column < t->layout.width; column++, cell = oa_next_cell(cell)) {
    if (!oa_matches(summary, cell)) continue;
    if (!stands_above(&t->layout, column, cell)) refuse_last_row(t, "its name", cell);
    return;
  }
}

// Few or signed values can add up to the last one by chance, and so does a column that doubles at each row. A row whose
// name hints at a total needs less: the sum of two rows or more right above it, which may be only its group.
static bool ends_in_sum(oa_matrix *values, int place, bool is_hinted) {
  int64_t width = oa_size(values, 1), end = oa_elements(values) - width + place, terms = 0;
  double last = oa_read_float(oa_data(values), end, values->dtype), sum = 0;
  for (int64_t index = end - width; index >= 0; index -= width) {
    double value = oa_read_float(oa_data(values), index, values->dtype);
    if (!is_hinted && (value < 0 || 2 * value >= last)) return false;
    if (value == 0 || isnan(value)) continue;
    terms++;
    sum += value;
    if (is_hinted && terms >= 2 && fabs(last - sum) < TOLERANCE * fabs(sum)) return true;
  }
  return terms >= LEAST_TERMS && fabs(last - sum) < TOLERANCE * sum;
}

// Some columns, such as rates, have no sum under them; but in a wide table a single one may be chance.
void oa_refuse_sums(const oa_csv_table *t, oa_matrix *values) {
  const oa_csv_pattern *hint = oa_summary_hint_pattern(t->ctx);
  const char *last_row = t->layout.rows[t->layout.row_count - 1].cells, *cell = last_row, *name = NULL, *summed = NULL;
  for (int i = 0; hint && !name && i < t->layout.width; i++, cell = oa_next_cell(cell)) {
    if (oa_matches(hint, cell)) name = cell;
  }
  int numbers = 0, sums = 0, hinted_sums = 0;
  cell = last_row;
  for (const oa_csv_column *column = t->columns; column < t->columns + t->layout.width;
       column++, cell = oa_next_cell(cell)) {
    if (column->place < 0 || column->has_labels || !*cell) continue;
    numbers++;
    if (ends_in_sum(values, column->place, false) && sums++ == 0) summed = column->name;
    hinted_sums += name && ends_in_sum(values, column->place, true);
  }
  if (2 * hinted_sums > numbers) refuse_last_row(t, "its name", name);
  if (summed && sums * COLUMNS_PER_SUM >= numbers) refuse_last_row(t, "the sum of the column", summed);
}
