// Finding the table in CSV text: its delimiter, the titles above it and its header. What the text leaves in doubt is
// refused, with the option that would settle it.
#ifndef OA_CSV_LAYOUT_H
#define OA_CSV_LAYOUT_H

#include "formats/csv/records.h"

#define OA_CSV_DELIMITERS ",;\t|: "

typedef enum { OA_FIND_HEADER, OA_HAS_HEADER, OA_HAS_NO_HEADER } oa_csv_header_choice;

// What the caller knows.
typedef struct {
  char delimiter; // or 0
  oa_csv_header_choice header;
  int64_t footer;    // records at the end that are no part of the table
  bool expects_gaps; // whether something stands in for a missing value
} oa_csv_hints;

typedef struct {
  char delimiter;
  const oa_csv_record *header; // or NULL
  const oa_csv_record *rows;   // at least one; each has `width` cells, and after them only empty ones
  int row_count, width;
  bool could_lack_header; // none was promised, and no name has a number below it
} oa_csv_layout;

// `file` is for errors.
bool oa_find_layout(oa_context *ctx, const char *file, const char *text, int first_line, oa_csv_hints hints,
                    oa_csv_layout *layout);
// Fails, because the record could be either names or data.
void oa_ask_about_header(oa_context *ctx, const char *file, const oa_csv_record *record);

#endif
