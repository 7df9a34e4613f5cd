#include "formats/csv/numerals.h"

#include <string.h>

#include "core/context.h"

typedef struct {
  const char *in;
  char *out;
} copier;

static bool skip(copier *copy, const char *token) {
  if (*copy->in != *token || strncmp(copy->in, token, strlen(token)) != 0) return false;
  copy->in += strlen(token);
  return true;
}

static void copy_sign(copier *copy) {
  if (!skip(copy, "+") && (skip(copy, "-") || skip(copy, "\u2212"))) *copy->out++ = '-';
}

static int copy_digits(copier *copy) {
  int count = 0;
  for (; *copy->in >= '0' && *copy->in <= '9'; count++) *copy->out++ = *copy->in++;
  return count;
}

// The groups after the first, all behind the same separator. Returns their number, or -1 if one has not three digits.
static int copy_groups(copier *copy, char decimal_mark) {
  const char *separators[] = {decimal_mark == '.' ? "," : ".", " ", "\u00A0", "\u202F", "\u2009", "'", "\u2019"};
  int count = 0;
  for (int i = 0; count == 0 && *copy->in && *copy->in != decimal_mark && i < OA_COUNT(separators); i++) {
    for (; skip(copy, separators[i]); count++) {
      if (copy_digits(copy) != 3) return -1;
    }
  }
  return count;
}

static bool is_one_of(const char *cell, const char *const *words) {
  for (; *words; words++) {
    if (*cell == **words && strcmp(cell, *words) == 0) return true;
  }
  return false;
}

bool oa_read_numeral(const char *cell, char decimal_mark, oa_csv_numeral *numeral) {
  static const char *const infinities[] = {"inf", "Inf", "INF", "Infinity", "infinity", NULL};
  if (strnlen(cell, OA_LONGEST_NUMERAL + 1) > OA_LONGEST_NUMERAL) return false;
  copier copy = {cell, numeral->text};
  numeral->has_exponent = false;
  copy_sign(&copy);
  if (is_one_of(copy.in, infinities)) {
    memcpy(copy.out, "inf", sizeof "inf");
    return true;
  }
  bool starts_with_zero = *copy.in == '0';
  int digits = copy_digits(&copy);
  int groups = digits >= 1 && digits <= 3 && !starts_with_zero ? copy_groups(&copy, decimal_mark) : 0;
  if (groups < 0) return false;
  if (skip(&copy, (char[]){decimal_mark, '\0'})) {
    *copy.out++ = '.';
    digits += copy_digits(&copy);
  }
  if (groups == 0 && (skip(&copy, "e") || skip(&copy, "E"))) {
    numeral->has_exponent = true;
    *copy.out++ = 'e';
    copy_sign(&copy);
    if (copy_digits(&copy) == 0) return false;
  }
  *copy.out = '\0';
  return digits > 0 && *copy.in == '\0';
}

bool oa_is_numeral(const char *cell) {
  oa_csv_numeral numeral;
  return oa_read_numeral(cell, '.', &numeral) || oa_read_numeral(cell, ',', &numeral);
}

bool oa_is_missing(const char *cell) {
  static const char *const words[] = {"",     "NA",  "N/A",  "n/a",  "#N/A", "<NA>", "NaN", "nan",
                                      "-nan", "NAN", "null", "NULL", "None", "?",    "-",   NULL};
  return is_one_of(cell, words);
}
