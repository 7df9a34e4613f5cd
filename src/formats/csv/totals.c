#include "formats/csv/totals.h"

#include <math.h>

#include "core/stopping.h"
#include "formats/csv/words.h"

#define SUMS                                                                                                           \
  "total|totals|totale|totales|totalt|totaal|subtotal|sum|summe|zwischensumme|gesamt|gesamtsumme|ergebnis|"            \
  "Итого|Всего|合计|合計|总计|小计|小計|합계|소계"
static const char SUM_WORDS[] = "|" SUMS "|all|overall|", MEAN_WORDS[] = "|average|avg|mean|";
static const char PLAIN_TOTAL[] = "(?i)^\\W*+((grand|overall|sub)\\W?)?(" SUMS ")(\\s?\\(.*\\))?\\W*+$";

enum { LONGEST_NAME = 40 }; // A longer cell is prose.
enum { FOOTER_ROWS = 12 };  // the totals, and the statistics and notes that may follow them
enum { ENDINGS = 5 };       // Four rows such as "Min" and "Max" may stand between a group and its mean.
enum { NAMED_TERMS = 3, UNNAMED_TERMS = 10 }; // Fewer add up by chance, as the ids 1, 2 and 3 do.
enum { COLUMNS_PER_SUM = 8 };                 // Rates and years have no sum, but one among many columns may be chance.
static const double TOLERANCE = 1e-3;         // A spreadsheet adds its values before it rounds them.

typedef struct {
  double sum, least, most;
  int count, terms; // of the values, and of those that are not 0
} group;

typedef struct {
  const char *name; // its cell that speaks of a sum or a mean, or NULL
  bool is_mean;
  int numbers, terms; // its own, and those of the columns that it adds up from their start
} row_facts;

// A vote among a column's named rows, or among the columns. `terms` and `row` are of those that passed.
typedef struct {
  int tested, passed, terms, row;
} verdict;

static void refuse_row(const oa_csv_table *t, int row, const char *name) {
  oa_fail(t->ctx,
          "%s, line %d: this looks like a row of totals, going by its %s%.80s%s; remove it, or pass {footer = N} to "
          "leave out the last N rows, or {footer = 0} to read them all",
          t->file, t->layout.rows[row].line, name ? "name \"" : "sums", name ? name : "", name ? "\"" : "");
}

// A word that recurs in its column is a label, as "Total" is among kinds of eclipse.
static void refuse_lone_word(const oa_csv_table *t, const oa_csv_pattern *word, int row) {
  const char *name = t->layout.rows[row].cells;
  int column = 0, count = 0;
  for (; column < t->layout.width && !oa_matches(word, name); column++) name = oa_next_cell(name);
  for (int other = 0; column < t->layout.width && other < t->layout.row_count && count < 2; other++) {
    const char *cell = t->layout.rows[other].cells;
    for (int i = 0; i < column; i++) cell = oa_next_cell(cell);
    count += strcmp(cell, name) == 0;
  }
  if (count == 1) refuse_row(t, row, name);
}

void oa_refuse_plain_totals(const oa_csv_table *t) {
  const oa_csv_pattern *plain = oa_compile_pattern(t->ctx, PLAIN_TOTAL);
  int last = t->layout.row_count - 1;
  if (!plain || last == 0 || t->layout.width == 1) return;
  for (int row = last; row > 0 && row > last - FOOTER_ROWS; row--) refuse_lone_word(t, plain, row);
  refuse_lone_word(t, plain, 0);
}

static void add(group *g, double value) {
  if (g->count == 0 || value < g->least) g->least = value;
  if (g->count == 0 || value > g->most) g->most = value;
  g->sum += value;
  g->count++;
  g->terms += value != 0;
}

// Whether a spreadsheet may show `exact` so: nearly, or rounded to a few decimals that keep most of it.
static bool is_shown_as(double exact, double shown) {
  bool is_rounded = false;
  for (int scale = 1; scale <= 1000; scale *= 10) is_rounded |= (float)(round(exact * scale) / scale) == (float)shown;
  return fabs(shown - exact) <= (is_rounded ? 0.05 : TOLERANCE) * fabs(exact);
}

// Walks down a column or, for totals that stand above their terms, up. A named row is tested against the rows since the
// previous one. Any row is tested against all before it, unless they are signed or double at each row.
static void walk(const oa_matrix *values, int place, double missing, bool is_upward, row_facts *rows, verdict *found) {
  int64_t count = oa_size(values, 0), width = oa_size(values, 1);
  group all = {0}, run = {0}, endings[ENDINGS]; // the run, as it was after each of its last values
  verdict own = {0};
  for (int64_t step = 0; step < count; step++) {
    int row = (int)(is_upward ? count - 1 - step : step);
    double value = oa_read_float(oa_data(values), row * width + place, values->dtype);
    if (isnan(value) || value == missing) continue;
    rows[row].numbers++;
    bool adds_all = all.least >= 0 && value > 2 * all.most && fabs(value - all.sum) < TOLERANCE * all.sum;
    if (adds_all) rows[row].terms += (int)oa_min(all.terms, UNNAMED_TERMS);
    add(&all, value);
    if (!rows[row].name) {
      add(&run, value);
      endings[run.count % ENDINGS] = run;
      continue;
    }
    bool is_mean = rows[row].is_mean, is_tested = is_mean ? run.least < run.most : run.terms >= 2, passes = false;
    for (int back = 0; is_tested && back < ENDINGS && back * ENDINGS < run.count; back++) {
      group g = endings[(run.count - back) % ENDINGS];
      passes |= is_shown_as(is_mean ? g.sum / g.count : g.sum, value);
    }
    own.tested += is_tested;
    if (passes) own = (verdict){own.tested, own.passed + 1, own.terms + (is_mean ? 0 : run.terms), row};
    run = (group){0};
  }
  found->tested += own.tested > 0;
  if (2 * own.passed <= own.tested) return;
  *found = (verdict){found->tested, found->passed + 1, (int)oa_max(found->terms, own.terms), own.row};
}

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (uint8_t)c >= 0x80; }

// Not by PCRE2, which would take as long as all the rest of the reading.
static void look_for_name(const char *cell, row_facts *row) {
  if (strlen(cell) > LONGEST_NAME) return;
  for (const char *next = cell; *next; next += *next != '\0') {
    char word[LONGEST_NAME + sizeof "||"] = "|", *end = word + 1;
    for (; is_letter(*next); next++) *end++ = (char)(*next >= 'A' && *next <= 'Z' ? *next - 'A' + 'a' : *next);
    if (end == word + 1) continue;
    *end = '|';
    bool is_mean = strstr(MEAN_WORDS, word);
    if (is_mean || strstr(SUM_WORDS, word)) *row = (row_facts){.name = cell, .is_mean = is_mean || row->is_mean};
  }
}

void oa_refuse_sums(const oa_csv_table *t, const oa_matrix *values, double missing) {
  row_facts *rows = oa_scratch(t->ctx, t->layout.row_count, sizeof *rows);
  for (int row = 0; row < t->layout.row_count && oa_may_go_on(t->ctx); row++) {
    const char *cell = t->layout.rows[row].cells;
    for (int i = 0; i < t->layout.width; i++, cell = oa_next_cell(cell)) {
      if (t->columns[i].place < 0 || t->columns[i].has_labels) look_for_name(cell, &rows[row]);
    }
  }
  for (int is_upward = 0; is_upward < 2 && !oa_failed(t->ctx); is_upward++) {
    verdict named = {0};
    for (int i = 0; i < t->layout.width && oa_may_go_on(t->ctx); i++) {
      int place = t->columns[i].place;
      if (place >= 0 && !t->columns[i].has_labels) walk(values, place, missing, is_upward, rows, &named);
    }
    bool has_long_sum = named.terms >= NAMED_TERMS && named.passed * COLUMNS_PER_SUM >= named.tested;
    if (has_long_sum || 2 * named.passed > named.tested) refuse_row(t, named.row, rows[named.row].name);
    for (int row = 0; row < t->layout.row_count; row++) {
      int needed = UNNAMED_TERMS * (int)oa_max(rows[row].numbers, COLUMNS_PER_SUM) / COLUMNS_PER_SUM;
      if (rows[row].terms >= needed) refuse_row(t, row, NULL);
      rows[row].numbers = rows[row].terms = 0;
    }
  }
}
