#include "formats/csv/words.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>
#include <utf8proc.h>

// Ordering a run of accents takes quadratic time, so longer text keeps its spelling.
enum { LONGEST_RESPELLED = 1024 };

struct oa_csv_pattern {
  pcre2_code *code;
  pcre2_match_data *match;
};

static void *take_scratch(size_t size, void *ctx) { return oa_scratch(ctx, size, 1); }

static void leave_to_frame(void *memory, void *ctx) { (void)memory, (void)ctx; }

// The patterns are valid, so only memory can be lacking, and `oa_scratch` has then said so.
oa_csv_pattern *oa_compile_pattern(oa_context *ctx, const char *source) {
  oa_csv_pattern *pattern = oa_scratch(ctx, 1, sizeof *pattern);
  pcre2_general_context *memory = pcre2_general_context_create(take_scratch, leave_to_frame, ctx);
  pcre2_compile_context *settings = memory ? pcre2_compile_context_create(memory) : NULL;
  if (!settings) return NULL;
  pattern->code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                                PCRE2_UTF | PCRE2_UCP | PCRE2_NO_AUTO_CAPTURE, &(int){0}, &(size_t){0}, settings);
  pattern->match = pcre2_match_data_create(1, memory);
  return oa_failed(ctx) ? NULL : pattern;
}

bool oa_matches(const oa_csv_pattern *pattern, const char *cell) {
  return pcre2_match(pattern->code, (PCRE2_SPTR)cell, PCRE2_ZERO_TERMINATED, 0, PCRE2_NO_UTF_CHECK, pattern->match,
                     NULL) >= 0;
}

bool oa_has_digit(const char *cell) {
  for (int32_t code; *cell;) {
    cell += utf8proc_iterate((const uint8_t *)cell, -1, &code);
    if (code < 0x80 ? code >= '0' && code <= '9' : utf8proc_category(code) == UTF8PROC_CATEGORY_ND) return true;
  }
  return false;
}

// NULL for text that is too long or not UTF-8, and after an error.
static char *respell(oa_context *ctx, const char *text, utf8proc_option_t options) {
  options |= UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE;
  if (strlen(text) > LONGEST_RESPELLED) return NULL;
  ptrdiff_t count = utf8proc_decompose((const uint8_t *)text, 0, NULL, 0, options);
  int32_t *codes = count < 0 ? NULL : oa_scratch(ctx, count + 1, sizeof *codes);
  if (!codes) return NULL;
  utf8proc_reencode(codes, utf8proc_decompose((const uint8_t *)text, 0, codes, count, options), options); // in place
  return (char *)codes;
}

const char *oa_compose(oa_context *ctx, const char *text) {
  const char *end = text;
  while (*end && (uint8_t)*end < 0x80) end++;
  const char *composed = *end ? respell(ctx, text, 0) : NULL;
  return composed ? composed : text;
}

const char *oa_fold(oa_context *ctx, const char *text) {
  char *folded = respell(ctx, text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE | UTF8PROC_LUMP);
  char *stop = folded ? strrchr(folded, '.') : NULL;
  if (stop && !stop[1]) *stop = '\0';
  return folded ? folded : text;
}
