#include "formats/csv/records.h"

#include <csv.h>

#include "core/matrix.h"
#include "core/stopping.h"
#include "formats/text.h"

enum { BUFFER_STEP = 1 << 16 };

typedef struct {
  oa_csv_records records;
  oa_csv_record current;
  char *end; // of the cells so far
  int line;
  bool keeps_empty;
} splitter;

// The length of the space, tab or no-break space at `text`, or 0.
static size_t space_at(const char *text, size_t length) {
  if (length >= 1 && (*text == ' ' || *text == '\t')) return 1;
  return length >= 2 && memcmp(text, "\u00A0", 2) == 0 ? 2 : 0;
}

static void add_cell(void *contents, size_t length, void *data) {
  splitter *state = data;
  const char *cell = contents;
  for (size_t space; (space = space_at(cell, length)); length -= space) cell += space;
  size_t kept = 0;
  for (size_t i = 0, space; i < length; i += space ? space : 1) {
    space = space_at(cell + i, length - i);
    if (!space) kept = i + 1;
  }
  state->current.count++;
  if (kept > 0) {
    state->current.extent = state->current.count;
    memcpy(state->end, cell, kept);
    state->end += kept;
  }
  *state->end++ = '\0';
}

static void end_record(int terminator, void *data) {
  (void)terminator;
  splitter *state = data;
  if (state->current.count == 0) state->current.cells = "";
  if (state->current.extent > 0 || state->keeps_empty) state->records.items[state->records.count++] = state->current;
  state->current = (oa_csv_record){.cells = state->end, .line = state->line + 1};
}

// A line at a time, since libcsv does not count them.
static int parse(oa_context *ctx, splitter *state, const char *text, char delimiter, int most) {
  struct csv_parser parser;
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&parser, delimiter);
  csv_set_blk_size(&parser, BUFFER_STEP);
  for (size_t length; *text && state->records.count < most && oa_may_go_on(ctx); text += length, state->line++) {
    length = oa_line_length(text);
    if (csv_parse(&parser, text, length, add_cell, end_record, state) < length) break;
  }
  if (csv_error(&parser) == CSV_SUCCESS) csv_fini(&parser, add_cell, end_record, state);
  int outcome = csv_error(&parser);
  csv_free(&parser);
  return outcome;
}

oa_csv_records oa_split_records(oa_context *ctx, const char *text, int first_line, char delimiter, int most,
                                bool keeps_empty) {
  // A cell's zero byte takes the place of its delimiter or line end, so the cells need no more room than the text.
  size_t length = strlen(text);
  oa_matrix *cells = oa_new_on_host(ctx, OA_U8, OA_SHAPE((int64_t)length + 1));
  oa_csv_record *items = oa_scratch(ctx, oa_min(most, oa_count_line_ends(text, length) + 1), sizeof *items);
  if (oa_failed(ctx)) return (oa_csv_records){0};
  splitter state = {.records.items = items, .end = oa_data(cells), .line = first_line, .keeps_empty = keeps_empty};
  state.current = (oa_csv_record){.cells = state.end, .line = first_line};
  int outcome = parse(ctx, &state, text, delimiter, most);
  if (outcome == CSV_EPARSE) {
    state.records.faulty_line = state.current.line;
  } else if (outcome != CSV_SUCCESS) {
    oa_fail_memory(ctx, length, "cpu");
  }
  return state.records;
}
