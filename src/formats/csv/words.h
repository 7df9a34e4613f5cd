// What a cell of words may be, by way of PCRE2 and utf8proc. Patterns and strings belong to the frame.
#ifndef OA_CSV_WORDS_H
#define OA_CSV_WORDS_H

#include "core/context.h"

typedef struct oa_csv_pattern oa_csv_pattern;

// NULL after an error.
oa_csv_pattern *oa_compile_pattern(oa_context *ctx, const char *source);
// The cell is valid UTF-8.
bool oa_matches(const oa_csv_pattern *pattern, const char *cell);
// In any script. Most labels have none, which spares them the slower pattern.
bool oa_has_digit(const char *cell);

// One spelling for all that Unicode counts as the same text: NFC, in which an accent is part of its letter.
const char *oa_compose(oa_context *ctx, const char *text);
// One spelling for what a reader would count as the same: blind to case, to the width of letters, to invisible
// characters, to the kinds of space, dash and apostrophe, and to a final full stop.
const char *oa_fold(oa_context *ctx, const char *text);

#endif
