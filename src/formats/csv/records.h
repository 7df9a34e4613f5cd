// Cutting CSV text into records of cells, by way of libcsv.
#ifndef OA_CSV_RECORDS_H
#define OA_CSV_RECORDS_H

#include <string.h>

#include "core/context.h"

typedef struct {
  const char *cells; // one after another, each without quotes or outer spaces, and ended by a zero byte
  int line;          // where it starts, from 1
  int count;
  int extent; // the count without the empty cells at the end
} oa_csv_record;

typedef struct {
  oa_csv_record *items;
  int count;
  int faulty_line; // where the record with a stray or unclosed quote starts, which ended the reading; else 0
} oa_csv_records;

// At most `most` records of a text whose lines end with "\n" and count from `first_line`. They belong to the frame.
// Blank lines and records of empty cells are left out unless `keeps_empty`.
oa_csv_records oa_split_records(oa_context *ctx, const char *text, int first_line, char delimiter, int most,
                                bool keeps_empty);

// With its line end, if it has one.
static inline size_t oa_line_length(const char *text) {
  const char *end = strchr(text, '\n');
  return end ? (size_t)(end + 1 - text) : strlen(text);
}

static inline const char *oa_next_cell(const char *cell) { return cell + strlen(cell) + 1; }

#endif
